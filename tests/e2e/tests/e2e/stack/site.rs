//! The real template, function binaries and Kubernetes, with the model's instances as its nodes.

use noderoll_core::fleet::ScalingGroup;
use noderoll_harness::{
    kubernetes::{Kubernetes, Options, User, objects},
    nodeevents::store_secret,
    process::{eventually, repository},
    roll::{Example, Joined, Observer},
    stack::DeployedStack,
};
use noderoll_sim::world::{Cause, Settings, World};
use serde_json::json;
use std::{sync::Arc, time::Duration};

pub const VERSION: &str = "EKSNodeGroupTemplateVersion";
const REPLICAS: usize = 6;

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn ids(world: &World, group: &str) -> Vec<String> {
    world.running(group).into_iter().map(|machine| machine.id).collect()
}

pub fn world() -> World {
    World::new(Settings { kubernetes: false, ..Settings::real_time() })
}

pub struct Site {
    pub world: World,
    pub before: Vec<ScalingGroup>,
    observer: Observer,
    pub joined: Joined,
    pub stack: DeployedStack,
    pub harness: Arc<Kubernetes>,
}

impl Site {
    pub async fn start(world: &World) -> Self {
        let delay = Duration::from_millis(300);
        let options = Options {
            start_delay: delay,
            stop_delay: delay,
            version: Some(world.cluster_version()),
            ..Options::default()
        };
        let (harness, stack) =
            tokio::join!(Kubernetes::start(options), DeployedStack::start(world.cloud()));
        let harness = Arc::new(harness.unwrap());
        let joined = Joined::start(world, &harness).await.unwrap();
        let web = objects::deployment("default", "web", REPLICAS as u32);
        let budget = objects::budget("default", "web", json!({"maxUnavailable": 1}));
        harness.apply_all([web, budget]).await.unwrap();
        harness.wait_for_budget("default", "web", REPLICAS as u64).await.unwrap();
        let observer = Observer::start(&harness.admin).await.unwrap();
        Self {
            world: world.clone(),
            before: world.groups(),
            observer,
            joined,
            stack: stack.unwrap(),
            harness,
        }
    }

    /// Stores the kubeconfig of noderoll's own least-privileged user, and gives the secret's ARN.
    pub async fn kubeconfig_secret(&self) -> String {
        let kubeconfig = self.harness.kubeconfig_text(User::Noderoll);
        store_secret(&self.stack.ministack, "kubeconfig", &kubeconfig).await.unwrap()
    }

    /// Runs the manual's `kubectl apply -f rbac.yaml`.
    pub async fn apply_rbac(&self) {
        let mut kubectl = tokio::process::Command::from(self.harness.kubectl().unwrap());
        let applied = kubectl.args(["apply", "-f", "rbac.yaml"]).current_dir(repository()).output();
        assert!(applied.await.unwrap().status.success());
    }

    /// Deploys noderoll with no group of its own, and reads an example that uses it.
    pub async fn example(&self, name: &str, cluster: (&str, &str)) -> Example {
        let deployed = self.stack.deploy(&[cluster, ("AutoScalingGroupScope", "*")]).await.unwrap();
        assert_eq!(deployed.status, "CREATE_COMPLETE", "{deployed:#?}");
        Example::read(&self.stack.ministack, name).unwrap()
    }

    pub async fn deploy(
        &self,
        example: &Example,
        values: &[(&str, &str)],
        expected: &str,
    ) -> String {
        let deployed = example.deploy(values).await;
        let log = || self.stack.ministack.process.log();
        let (status, reasons) = deployed.unwrap_or_else(|error| panic!("{error:?}\n{}", log()));
        assert_eq!(status, expected, "{reasons}");
        reasons
    }

    /// The fewest pods of `web` that were ready.
    pub fn lowest_web(&self) -> usize {
        self.observer.pods()["web"]
    }

    pub fn has_moved_a_pod(&self) -> bool {
        self.observer.pods()["web"] < REPLICAS
    }

    /// `lowest` is, for each group, the fewest nodes that it was allowed to be down to.
    pub async fn assert_unharmed(&self, lowest: &[(&str, usize)]) {
        let instances: u32 = self.before.iter().map(|group| group.sizes.desired).sum();
        let settled = async || {
            let nodes = self.harness.list("v1", "Node", "").await?;
            Ok((nodes.len() == instances as usize).then_some(nodes))
        };
        for node in eventually("the last old node to go", settled).await.unwrap() {
            let (meta, spec) = (&node["metadata"], &node["spec"]);
            let kept = format!("{}{}{spec}", meta["labels"], meta["annotations"]);
            for mark in ["noderoll", "scale-down", "exclude-from", "unschedulable"] {
                assert!(!kept.contains(mark), "{kept}");
            }
        }
        for (before, after) in self.before.iter().zip(self.world.groups()) {
            assert_eq!((before.sizes, &before.suspended), (after.sizes, &after.suspended));
        }
        let causes: Vec<_> = self.world.machines().iter().filter_map(|m| m.cause).collect();
        assert!(
            !causes.iter().any(|c| matches!(c, Cause::ScaleIn | Cause::Rebalance)),
            "{causes:?}"
        );
        let landings = self.joined.landings();
        assert!(
            !landings.is_empty() && landings.iter().all(|l| l.pods_left.is_empty()),
            "{landings:?}"
        );
        let lowest = lowest.iter().map(|(group, nodes)| ((*group).to_owned(), *nodes));
        assert_eq!(self.observer.nodes(), lowest.collect());
        assert_eq!(self.observer.pods()["web"], REPLICAS - 1, "the budget allows one pod down");
        self.harness.wait_for_deployment("default", "web").await.unwrap();
    }
}
