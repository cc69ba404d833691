//! Where the records are: in a stack's table, or in the cluster.

use crate::{
    connect::{Account, KubeconfigArgs},
    output::{Globals, Problem},
};
use async_trait::async_trait;
use clap::builder::NonEmptyStringValueParser;
use noderoll_aws::stack::{CloudFormation, DynamoTable, Installation};
use noderoll_engine::{
    foreground::Foreground,
    rollout::{Engine, store::Store},
};
use noderoll_kubernetes::{
    cluster::{ConfigMapTable, KubeCluster},
    connect::Connection,
};
use noderoll_ports::{Call, Fault, SystemClock, cluster::Cluster, stack::Connector};
use std::sync::Arc;

pub const STACK_VARIABLE: &str = "NODEROLL_STACK";
const UNKNOWN_CALLER: &str = "an unknown caller";

#[derive(clap::Args)]
pub struct SiteArgs {
    /// The stack that was deployed from noderoll's template [env: NODEROLL_STACK]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["cluster", "kubeconfig", "context"])]
    stack: Option<String>,
    /// The EKS cluster, for the rollouts of noderoll run
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    cluster: Option<String>,
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
}

pub enum Site {
    Stack(Box<Deployed>),
    Cluster(Box<InCluster>),
}

pub struct Deployed {
    pub account: Account,
    pub cloudformation: CloudFormation,
    pub stack: Installation,
    pub store: Store,
}

pub struct InCluster {
    pub cluster: Arc<KubeCluster>,
    pub table: Arc<ConfigMapTable>,
    pub store: Store,
}

impl SiteArgs {
    pub async fn connect(&self, globals: &Globals) -> Result<Site, Problem> {
        if self.cluster.is_some() || self.kubeconfig.is_given() {
            let (connection, place) =
                self.kubeconfig.connect_alone(self.cluster.as_deref(), globals).await?;
            let site = InCluster::new(connection);
            // A kubeconfig seldom names the account, and the records do.
            let latest = match place.account {
                None => {
                    site.store.rollouts().await.ok().and_then(|(all, _)| all.into_iter().next())
                }
                Some(_) => None,
            };
            globals.announce(place.or(latest.map(|it| it.acts_on).unwrap_or_default()));
            return Ok(Site::Cluster(Box::new(site)));
        }
        let usual = || std::env::var(STACK_VARIABLE).ok().filter(|name| !name.is_empty());
        let Some(stack) = self.stack.clone().or_else(usual) else {
            let fix = "Pass --stack for a stack's rollouts, or --cluster or --kubeconfig for those of noderoll run.";
            return Err(Problem::BadInput(fix.to_owned()));
        };
        Ok(Site::Stack(Box::new(Deployed::find(&stack, globals).await?)))
    }
}

impl Site {
    pub fn store(&self) -> &Store {
        match self {
            Self::Stack(deployed) => &deployed.store,
            Self::Cluster(in_cluster) => &in_cluster.store,
        }
    }

    /// As whoever keeps the records knows them.
    pub async fn caller(&self) -> String {
        match self {
            Self::Stack(deployed) => deployed.caller(),
            Self::Cluster(in_cluster) => in_cluster.caller().await,
        }
    }
}

impl Deployed {
    pub async fn find(name: &str, globals: &Globals) -> Result<Self, Problem> {
        let account = Account::open(globals).await?;
        let cloudformation = CloudFormation::new(&account.config);
        let stack = match cloudformation.installation(name).await {
            Err(error) if error.fault == Fault::NotFound => {
                return Err(account.unknown("stack", name, account.directory().stacks().await));
            }
            found => found?.ok_or_else(|| {
                Problem::BadInput(format!(
                    "Stack {name} has no noderoll table. Name the stack made from noderoll's \
                     template."
                ))
            })?,
        };
        let cluster = ["EksClusterName", "KubernetesClusterName"]
            .iter()
            .find_map(|it| stack.parameters.get(*it));
        globals.announce(account.place(cluster.map(String::as_str)));
        let table = Arc::new(DynamoTable::new(&account.config, stack.table.clone()));
        Ok(Self {
            store: Store::for_this_process(table, Arc::new(SystemClock)),
            account,
            cloudformation,
            stack,
        })
    }

    pub fn caller(&self) -> String {
        self.account.identity.as_ref().map_or(UNKNOWN_CALLER, |it| &it.arn).to_owned()
    }
}

impl InCluster {
    pub fn new(connection: Connection) -> Self {
        let table = Arc::new(ConfigMapTable::new(&connection));
        let store = Store::for_this_process(table.clone(), Arc::new(SystemClock));
        Self { cluster: Arc::new(KubeCluster::new(connection)), table, store }
    }

    pub async fn caller(&self) -> String {
        self.cluster.caller().await.ok().flatten().map_or(UNKNOWN_CALLER.to_owned(), |it| it.name)
    }

    /// The engine, in this process and with the caller's credentials.
    pub fn host(&self, account: &Account) -> Foreground {
        Foreground::new(Engine {
            worker_id: self.store.first_revision().writer,
            cloud: account.cloud.clone(),
            store: self.store.clone(),
            connector: Arc::new(Connected(self.cluster.clone())),
            may_roll_blind: false,
            scopes: None,
            links: Default::default(),
        })
    }
}

/// Every record here is about the cluster that holds it.
struct Connected(Arc<dyn Cluster>);

#[async_trait]
impl Connector for Connected {
    async fn connect(&self, _: Option<&str>, _: Option<&str>) -> Call<Arc<dyn Cluster>> {
        Ok(self.0.clone())
    }
}
