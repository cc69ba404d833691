//! Where a read-only command looks: at AWS and the cluster, or at a snapshot.

use crate::{
    connect::{Account, KubeconfigArgs},
    output::{Globals, Problem},
};
use noderoll_aws::Directory;
use noderoll_core::{
    Code, Finding, GroupName, candidates,
    rollout::{Plan, RolloutSpec},
    sentences,
};
use noderoll_engine::rollout::prepare;
use noderoll_files::{BadFile, Snapshot};
use noderoll_kubernetes::{cluster::cluster, connect::Connection};
use noderoll_ports::{Call, CallError, Fault, cloud::Cloud, cluster::Cluster};
use std::{path::PathBuf, sync::Arc};

#[derive(clap::Args)]
#[command(next_help_heading = "Source")]
pub struct SourceArgs {
    /// Read this folder, and call neither AWS nor Kubernetes
    #[arg(long, value_name = "DIR", conflicts_with_all = ["kubeconfig", "context"])]
    snapshot: Option<PathBuf>,
    #[command(flatten)]
    live: KubeconfigArgs,
}

pub struct Source {
    pub cloud: Cloud,
    pub cluster: Option<Arc<dyn Cluster>>,
    /// Why there is no connection to a live cluster.
    pub unreachable: Option<CallError>,
    /// What limits any result from this source.
    pub remarks: Vec<Finding>,
    scaling_groups: ScalingGroups,
}

/// Where the names of all the Auto Scaling groups are found.
enum ScalingGroups {
    Live(Box<Directory>),
    Saved(Arc<Snapshot>),
}

impl SourceArgs {
    /// A snapshot names the cluster for a spec that does not.
    pub async fn open(&self, spec: &mut RolloutSpec, globals: &Globals) -> Result<Source, Problem> {
        if let Some(snapshot) = self.load(spec, globals)? {
            return Ok(Source::of(&snapshot));
        }
        require_cluster(spec)?;
        let account = Account::open(globals).await?;
        let connection = self.live.connect(&account, spec.cluster.as_deref(), globals).await?;
        Ok(Source::live(&account, connection))
    }

    pub fn is_live(&self) -> bool {
        self.snapshot.is_none()
    }

    /// The snapshot, if the user gave one.
    pub fn load(
        &self,
        spec: &mut RolloutSpec,
        globals: &Globals,
    ) -> Result<Option<Arc<Snapshot>>, Problem> {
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
                let ignored = snapshot.ignored_files().unwrap_or_default();
                return Err(Problem::BadInput(sentences([problem, &ignored])));
            }
            _ => require_cluster(spec)?,
        }
        globals.announce_snapshot(&snapshot, spec.cluster.as_deref());
        Ok(Some(snapshot))
    }
}

impl Source {
    pub fn of(snapshot: &Arc<Snapshot>) -> Self {
        Self {
            cloud: snapshot.cloud(),
            cluster: snapshot.cluster(),
            unreachable: None,
            remarks: snapshot.remarks.clone(),
            scaling_groups: ScalingGroups::Saved(Arc::clone(snapshot)),
        }
    }

    pub fn live(account: &Account, connection: Call<Connection>) -> Self {
        Self {
            cloud: account.cloud.clone(),
            unreachable: connection.as_ref().err().cloned(),
            cluster: connection.ok().map(cluster),
            remarks: Vec::new(),
            scaling_groups: ScalingGroups::Live(Box::new(account.directory())),
        }
    }

    /// The engine's plan. A group that does not exist comes with those that do.
    pub async fn plan(&self, spec: &RolloutSpec) -> Result<Plan, Problem> {
        let mut plan = match prepare(&self.cloud, self.cluster.as_ref(), spec).await {
            // A gap in a snapshot is the caller's to fill, so it counts as bad input.
            Err(CallError { fault: Fault::NotInSnapshot, message, action }) => {
                let mut others = None;
                for group in &spec.groups {
                    others = others.or(self.instead_of(spec, group).await);
                }
                let fix = format!("Check the name, or add the AWS CLI's output for {action}.");
                return Err(Problem::BadInput(sentences([
                    &format!("{message}."),
                    &others.unwrap_or_default(),
                    &self.snapshot().and_then(Snapshot::ignored_files).unwrap_or_default(),
                    &fix,
                ])));
            }
            planned => planned?,
        };
        for finding in plan.findings.iter_mut().filter(|it| it.code == Code::NoSuchGroup) {
            if let Some(group) =
                spec.groups.iter().find(|it| finding.objects.contains(&it.to_string()))
            {
                let others = self.instead_of(spec, group).await.unwrap_or_default();
                finding.message = sentences([&finding.message, &others]);
            }
        }
        plan.caveats = self.snapshot().map(Snapshot::caveats).unwrap_or_default();
        // These findings name objects only when it is unknown whether those are outdated.
        let is_unseen = |it: &&Finding| {
            matches!(it.code, Code::NotRun | Code::NodeMissing) && !it.objects.is_empty()
        };
        let unseen = plan.findings.iter().filter(is_unseen).map(|it| it.message.clone());
        plan.caveats.splice(..0, unseen.collect::<Vec<_>>());
        Ok(plan)
    }

    fn snapshot(&self) -> Option<&Snapshot> {
        match &self.scaling_groups {
            ScalingGroups::Live(_) => None,
            ScalingGroups::Saved(snapshot) => Some(snapshot),
        }
    }

    /// Absent if `group` exists, or the others cannot be listed.
    async fn instead_of(&self, spec: &RolloutSpec, group: &GroupName) -> Option<String> {
        let names = match (group, &self.scaling_groups) {
            (GroupName::Managed(_), _) => {
                self.cloud.eks.node_group_names(spec.cluster.as_ref()?).await.ok()?
            }
            (_, ScalingGroups::Live(directory)) => directory.scaling_groups().await.ok()?,
            (_, ScalingGroups::Saved(snapshot)) => {
                snapshot.scaling_groups.keys().cloned().collect()
            }
        };
        names.iter().all(|name| name != group.name()).then(|| candidates(group.name(), names))
    }
}

fn names_node_group(spec: &RolloutSpec) -> bool {
    spec.groups.iter().any(|group| matches!(group, GroupName::Managed(_)))
}

pub fn require_cluster(spec: &RolloutSpec) -> Result<(), Problem> {
    match spec.cluster.is_none() && names_node_group(spec) {
        true => Err(Problem::BadInput("--nodegroup needs --cluster.".to_owned())),
        false if spec.cluster.is_none() && spec.upgrade.is_asked() => {
            Err(Problem::BadInput("An upgrade of the cluster needs --cluster.".to_owned()))
        }
        false => Ok(()),
    }
}

pub fn bad_file(error: BadFile) -> Problem {
    Problem::BadInput(error.to_string())
}
