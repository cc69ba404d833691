//! Reaches AWS and the cluster as the caller, and says which they are.

use crate::output::{Globals, Problem};
use noderoll_aws::{Directory, Identity, SdkConfig, load_config, require_profile};
use noderoll_core::{candidates, fleet::EksCluster, rollout::ClusterRef};
use noderoll_kubernetes::connect::{Connection, Signer};
use noderoll_ports::{Call, CallError, Fault, cloud::Cloud};
use std::path::PathBuf;

#[derive(clap::Args, Default)]
pub struct KubeconfigArgs {
    /// Reach the cluster through this file. An EKS cluster needs none
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// In place of the kubeconfig's current context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

pub struct Account {
    pub config: SdkConfig,
    pub cloud: Cloud,
    /// Absent if STS is out of reach, as it can be from a private subnet.
    pub identity: Option<Identity>,
}

impl Account {
    pub async fn open(globals: &Globals) -> Result<Self, Problem> {
        if let Some(profile) = &globals.profile {
            require_profile(profile).await.map_err(Problem::BadInput)?;
        }
        let config = load_config(globals.profile.as_deref(), globals.region.as_deref()).await;
        if config.region().is_none() {
            return Err(Problem::BadInput(
                "No AWS region is set. Pass --region or set AWS_REGION.".into(),
            ));
        }
        // A network without a way to STS must stop no command, so the account may stay unknown.
        let identity = match Directory(config.clone()).identity().await {
            Err(error) if error.fault == Fault::Credentials => {
                return Err(error.into());
            }
            identity => identity.ok(),
        };
        Ok(Self { cloud: noderoll_aws::cloud::cloud(&config), config, identity })
    }

    pub fn directory(&self) -> Directory {
        Directory(self.config.clone())
    }

    pub fn place(&self, cluster: Option<&str>) -> ClusterRef {
        ClusterRef {
            account: self.identity.as_ref().map(|it| it.account.clone()),
            region: self.config.region().map(ToString::to_string),
            cluster: cluster.map(str::to_owned),
        }
    }

    /// For a name that AWS does not know. `names` are those that it does.
    pub fn unknown(&self, noun: &str, name: &str, names: Call<Vec<String>>) -> Problem {
        let ClusterRef { account, region, .. } = self.place(None);
        let account = account.map(|account| format!("account {account} and ")).unwrap_or_default();
        let others = names.map_or("Check the name.".to_owned(), |names| candidates(name, names));
        Problem::Failed(format!(
            "There is no {noun} {name} in {account}region {}. {others}",
            region.unwrap_or_default()
        ))
    }

    pub async fn cluster(&self, name: &str) -> Result<EksCluster, Problem> {
        match self.cloud.eks.cluster(name).await {
            Err(error) if error.fault == Fault::NotFound => {
                Err(self.unknown("EKS cluster", name, self.directory().clusters().await))
            }
            described => Ok(described?),
        }
    }
}

impl KubeconfigArgs {
    pub fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    fn read(&self) -> Call<Connection> {
        Connection::like_kubectl(self.kubeconfig.as_deref(), self.context.as_deref())
    }

    /// The inner error means that there is no way to the cluster, and no flag named one. Some
    /// commands can go on without it.
    pub async fn connect(
        &self,
        account: &Account,
        eks: Option<&str>,
        globals: &Globals,
    ) -> Result<Call<Connection>, Problem> {
        let connection = match eks {
            _ if self.is_given() => Ok(self.read().map_err(unusable)?),
            None => self.read(),
            Some(name) => {
                let described = account.cluster(name).await?;
                // The current context may be another cluster, whose checks would all pass.
                let host =
                    described.endpoint.as_deref().map(|url| url.trim_start_matches("https://"));
                self.read().ok().filter(|it| serves(it, host)).map(Ok).unwrap_or_else(|| {
                    let signer = Signer::new(
                        account.config.credentials_provider(),
                        account.config.region(),
                    )?;
                    Connection::eks(&described, signer)
                })
            }
        };
        let named = connection.as_ref().map(place_of).unwrap_or_default();
        globals.announce(account.place(eks).or(named));
        Ok(connection)
    }

    /// For a command that needs AWS only to find an EKS cluster. Also gives the account, region
    /// and cluster, as far as they are known.
    pub async fn connect_alone(
        &self,
        eks: Option<&str>,
        globals: &Globals,
    ) -> Result<(Connection, ClusterRef), Problem> {
        if eks.is_some() && !self.is_given() {
            let connection = self.connect(&Account::open(globals).await?, eks, globals).await??;
            return Ok((connection, globals.acts_on()));
        }
        let connection = self.read().map_err(unusable)?;
        let place = place_of(&connection);
        Ok((connection, place))
    }
}

fn place_of(connection: &Connection) -> ClusterRef {
    ClusterRef::named(connection.name.as_deref().or(connection.url().host()).unwrap_or_default())
}

pub fn unusable(error: CallError) -> Problem {
    Problem::BadInput(error.message)
}

fn serves(connection: &Connection, host: Option<&str>) -> bool {
    connection.url().authority().zip(host).is_some_and(|(own, host)| *own == *host)
}
