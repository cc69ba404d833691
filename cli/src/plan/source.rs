//! Where a read-only command looks: at AWS and the cluster, or at a snapshot.

use crate::output::{Globals, Problem};

use noderoll_core::{Finding, GroupName, rollout::RolloutSpec};
use noderoll_files::{BadFile, Snapshot};
use noderoll_kubernetes::{
    cluster::cluster,
    connect::{Connection, Signer},
};
use noderoll_ports::{Call, CallError, Fault, cloud::Cloud, cluster::Cluster};
use std::{path::PathBuf, sync::Arc};

#[derive(clap::Args)]
#[command(next_help_heading = "Source")]
pub struct SourceArgs {
    /// Read this folder, and call neither AWS nor Kubernetes
    #[arg(long, value_name = "DIR", conflicts_with_all = ["kubeconfig", "context"])]
    snapshot: Option<PathBuf>,
    #[command(flatten)]
    live: LiveArgs,
}

#[derive(clap::Args)]
pub struct LiveArgs {
    /// Reach the cluster through this file. An EKS cluster needs none
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// In place of the kubeconfig's current context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

pub struct Source {
    pub cloud: Cloud,
    pub cluster: Option<Arc<dyn Cluster>>,
    /// Why there is no connection to a live cluster.
    pub unreachable: Option<CallError>,
    /// What limits any result from this source.
    pub remarks: Vec<Finding>,
}

impl SourceArgs {
    /// A snapshot names the cluster for a spec that does not.
    pub async fn open(&self, spec: &mut RolloutSpec, globals: &Globals) -> Result<Source, Problem> {
        let Some(snapshot) = self.load(spec)? else {
            require_cluster(spec)?;
            return self.live.open(spec.cluster.as_deref(), globals).await;
        };
        let remarks = snapshot.remarks.clone();
        Ok(Source {
            cloud: snapshot.cloud(),
            cluster: snapshot.cluster(),
            unreachable: None,
            remarks,
        })
    }

    pub fn is_live(&self) -> bool {
        self.snapshot.is_none()
    }

    /// The snapshot, if the user gave one.
    pub fn load(&self, spec: &mut RolloutSpec) -> Result<Option<Arc<Snapshot>>, Problem> {
        let Some(folder) = &self.snapshot else { return Ok(None) };
        let snapshot = Snapshot::load(folder).map_err(bad_file)?;
        match (spec.cluster.as_deref(), snapshot.cluster_name()) {
            (Some(asked), Some(held)) if asked != held => {
                let problem = format!("The snapshot is of cluster {held}, not {asked}.");
                return Err(Problem::BadInput(problem));
            }
            (None, Some(held)) => spec.cluster = Some(held.to_owned()),
            (None, None) if snapshot.node_groups.is_empty() && names_node_group(spec) => {
                let problem = "The snapshot holds no output of aws eks describe-nodegroup.";
                return Err(Problem::BadInput(problem.to_owned()));
            }
            _ => require_cluster(spec)?,
        }
        Ok(Some(snapshot))
    }
}

impl LiveArgs {
    pub async fn open(&self, eks: Option<&str>, globals: &Globals) -> Result<Source, Problem> {
        let config = globals.aws().await?;
        let cloud = noderoll_aws::cloud::cloud(&config);
        let usual = Connection::like_kubectl(self.kubeconfig.as_deref(), self.context.as_deref());
        let connection: Call<Connection> = match eks {
            _ if self.kubeconfig.is_some() || self.context.is_some() => {
                Ok(usual.map_err(|error| Problem::BadInput(error.message))?)
            }
            None => usual,
            Some(name) => {
                let described = cloud.eks.cluster(name).await?;
                // The current context may be another cluster, whose checks would all pass.
                let host =
                    described.endpoint.as_deref().map(|url| url.trim_start_matches("https://"));
                usual.ok().filter(|it| serves(it, host)).map(Ok).unwrap_or_else(|| {
                    let signer = Signer::new(config.credentials_provider(), config.region())?;
                    Connection::eks(&described, signer)
                })
            }
        };
        let unreachable = connection.as_ref().err().cloned();
        Ok(Source {
            cloud,
            cluster: connection.ok().map(cluster),
            unreachable,
            remarks: Vec::new(),
        })
    }
}

fn serves(connection: &Connection, host: Option<&str>) -> bool {
    connection.url().authority().zip(host).is_some_and(|(own, host)| *own == *host)
}

fn names_node_group(spec: &RolloutSpec) -> bool {
    spec.groups.iter().any(|group| matches!(group, GroupName::Managed(_)))
}

fn require_cluster(spec: &RolloutSpec) -> Result<(), Problem> {
    match spec.cluster.is_none() && names_node_group(spec) {
        true => Err(Problem::BadInput("--nodegroup needs --cluster.".to_owned())),
        false => Ok(()),
    }
}

pub fn bad_file(error: BadFile) -> Problem {
    Problem::BadInput(error.to_string())
}

/// A gap in a snapshot is the caller's to fill, so it counts as bad input.
pub fn problem(error: CallError) -> Problem {
    match error.fault {
        Fault::NotInSnapshot => Problem::BadInput(format!(
            "{}. Check the name, or add the AWS CLI's output for {}.",
            error.message, error.action
        )),
        _ => error.into(),
    }
}
