//! The real template, function binaries and Kubernetes, with the model's instances as its nodes.

use noderoll_bed::{
    kubernetes::{Kubernetes, Options, User, objects},
    process::eventually,
    roll::{Example, Joined, Observer},
    stack::DeployedStack,
};
use noderoll_core::{
    fleet::{AuthenticationMode, ScalingGroup},
    target::TemplateVersion,
};
use noderoll_sim::world::{Cause, Flaw, Group, Happening, Settings, TemplateSpec, World};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

const REPLICAS: usize = 6;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn ids(world: &World, group: &str) -> Vec<String> {
    world.running(group).into_iter().map(|machine| machine.id).collect()
}

fn world() -> World {
    World::new(Settings { kubernetes: false, ..Settings::real_time() })
}

struct Site {
    world: World,
    before: Vec<ScalingGroup>,
    observer: Observer,
    joined: Joined,
    stack: DeployedStack,
    bed: Arc<Kubernetes>,
}

impl Site {
    async fn start(world: &World) -> Self {
        let delay = Duration::from_millis(300);
        let options = Options { start_delay: delay, stop_delay: delay, ..Options::default() };
        let (bed, stack) =
            tokio::join!(Kubernetes::start(options), DeployedStack::start(world.cloud()));
        let bed = Arc::new(bed.unwrap());
        let joined = Joined::start(world, &bed).await.unwrap();
        let web = objects::deployment("default", "web", REPLICAS as u32);
        let budget = objects::budget("default", "web", json!({"maxUnavailable": 1}));
        bed.apply_all([web, budget]).await.unwrap();
        bed.wait_for_budget("default", "web", REPLICAS as u64).await.unwrap();
        let observer = Observer::start(&bed.admin).await.unwrap();
        Self {
            world: world.clone(),
            before: world.groups(),
            observer,
            joined,
            stack: stack.unwrap(),
            bed,
        }
    }

    /// Stores the kubeconfig of noderoll's own least-privileged user, and gives the secret's ARN.
    async fn kubeconfig_secret(&self) -> String {
        let secret =
            json!({"Name": "kubeconfig", "SecretString": self.bed.kubeconfig_text(User::Noderoll)});
        let request = reqwest::Client::new().post(&self.stack.ministack.url);
        let request = request.header("x-amz-target", "secretsmanager.CreateSecret");
        let created: Value = request.json(&secret).send().await.unwrap().json().await.unwrap();
        created["ARN"].as_str().unwrap().to_owned()
    }

    /// Deploys noderoll with no group of its own, and reads an example that uses it.
    async fn example(&self, name: &str, cluster: (&str, &str)) -> Example {
        let deployed = self.stack.deploy(&[cluster, ("AutoScalingGroupScope", "*")]).await.unwrap();
        assert_eq!(deployed.status, "CREATE_COMPLETE", "{deployed:#?}");
        Example::read(&self.stack.ministack, name).unwrap()
    }

    async fn deploy(&self, example: &Example, values: &[(&str, &str)], expected: &str) -> String {
        let deployed = example.deploy(values).await;
        let log = || self.stack.ministack.process.log();
        let (status, reasons) = deployed.unwrap_or_else(|error| panic!("{error:?}\n{}", log()));
        assert_eq!(status, expected, "{reasons}");
        reasons
    }

    /// `lowest` is, for each group, the fewest nodes that it was allowed to be down to.
    async fn assert_unharmed(&self, lowest: &[(&str, usize)]) {
        let instances: u32 = self.before.iter().map(|group| group.sizes.desired).sum();
        let settled = async || {
            let nodes = self.bed.list("v1", "Node", "").await?;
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
        self.bed.wait_for_deployment("default", "web").await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn windows_workers_follow_their_launch_configuration() {
    let world = world();
    for name in ["launch-1", "launch-2"] {
        world.add_configuration(name, TemplateSpec::image(name));
    }
    world.add_group(Group::new("windows", 3).configuration("launch-1").bounds(1, 4).windows());
    world.edit_cluster(|cluster| cluster.authentication_mode = AuthenticationMode::ConfigMap);
    let site = Site::start(&world).await;
    site.bed.apply(objects::daemon_set("kube-system", "kube-proxy")).await.unwrap();
    let cluster = world.cluster_name();
    let example = site.example("windows-workers", ("EksClusterName", &cluster)).await;
    let values = |launch| [("ClusterName", &*cluster), ("Workers", "windows"), ("Launch", launch)];
    site.deploy(&example, &values("launch-1"), "CREATE_COMPLETE").await;

    world.set_group_configuration("windows", "launch-2");
    let reasons = site.deploy(&example, &values("launch-2"), "UPDATE_ROLLBACK_COMPLETE").await;
    assert!(reasons.contains("eks:kube-proxy-windows"), "{reasons}");

    let roles =
        "- rolearn: arn:aws:iam::111122223333:role/windows\n  groups: [eks:kube-proxy-windows]";
    let mapping = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": "kube-system", "name": "aws-auth"},
        "data": {"mapRoles": roles},
    });
    site.bed.apply(mapping).await.unwrap();
    site.deploy(&example, &values("launch-2"), "UPDATE_COMPLETE").await;
    assert!(world.running("windows").iter().all(|machine| machine.image == "launch-2"));
    site.assert_unharmed(&[("windows", 3)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kops_cluster_loses_its_only_master_first_and_then_its_workers() {
    const MASTER: &str = "master-us-east-1a.masters.shop.example.com";
    const NODES: &str = "nodes.shop.example.com";
    let world = world();
    world.without_eks();
    for (name, size) in [(MASTER, 1), (NODES, 2)] {
        world.add_template(name, &["ami-1", "ami-2"]);
        let group =
            Group::new(name, size).bounds(size, size).zones(&["us-east-1a"]).hook("drain", 1);
        let group = group.tag("aws-node-termination-handler/managed", "");
        world.add_group(if name == MASTER { group.control_plane() } else { group });
    }
    // The old master is off before its successor is up, so the API server really goes away.
    world.edit_timings(|timings| timings.boot = seconds(4));
    let site = Site::start(&world).await;
    let secret = site.kubeconfig_secret().await;
    let example = site.example("kops", ("KubeconfigSecret", &secret)).await;
    let values = |version| {
        [
            ("KubeconfigSecret", &*secret),
            ("Master", MASTER),
            ("Workers", NODES),
            ("MasterLaunchLatestVersionNumber", version),
            ("WorkerLaunchLatestVersionNumber", version),
        ]
    };
    site.deploy(&example, &values("1"), "CREATE_COMPLETE").await;
    for name in [MASTER, NODES] {
        world.set_group_version(name, TemplateVersion::Number(2));
    }
    site.deploy(&example, &values("2"), "UPDATE_COMPLETE").await;
    assert_eq!((world.versions(MASTER), world.versions(NODES)), (vec![2], vec![2, 2]));
    site.assert_unharmed(&[(MASTER, 0), (NODES, 2)]).await;
    let order: Vec<_> = site.joined.landings().into_iter().map(|landing| landing.group).collect();
    assert_eq!(order, [MASTER, NODES, NODES]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_control_plane_pool_stays_whole_behind_two_load_balancers() {
    let world = world();
    world.add_template("pool", &["ami-1", "ami-2"]);
    let arns = ["internal", "external"].map(|name| world.add_target_group(name, seconds(1)));
    let pool = Group::new("pool", 3).bounds(3, 3).behind(&arns[0]).behind(&arns[1]);
    world.add_group(
        pool.tag("node.kubernetes.io/role", "master").label("node.kubernetes.io/role", "master"),
    );
    let site = Site::start(&world).await;
    let secret = site.kubeconfig_secret().await;
    let example = site.example("control-plane-pool", ("KubeconfigSecret", &secret)).await;
    let values = |version| {
        [("KubeconfigSecret", &*secret), ("Pool", "pool"), ("LaunchLatestVersionNumber", version)]
    };
    site.deploy(&example, &values("1"), "CREATE_COMPLETE").await;
    world.set_group_version("pool", TemplateVersion::Number(2));
    site.deploy(&example, &values("2"), "UPDATE_COMPLETE").await;
    assert_eq!(world.versions("pool"), [2; 3]);
    site.assert_unharmed(&[("pool", 3)]).await;
    let mut registered = std::collections::BTreeSet::new();
    for entry in world.timeline() {
        match entry.what {
            Happening::Target { target_group, instance, state } if state == "draining" => {
                registered.insert((target_group, instance));
            }
            Happening::Leaving { instance, .. } => {
                assert!(
                    arns.iter().all(|arn| registered.contains(&(arn.clone(), instance.clone())))
                );
            }
            Happening::Resized { sizes, .. } => assert!(sizes.desired <= 4),
            _ => {}
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_images_are_rolled_back_and_the_stack_gets_the_reason() {
    let world = world();
    world.add_template("workers", &["ami-1"]);
    for flaw in [Flaw::NeverJoins, Flaw::BreaksPods] {
        world.add_template_version("workers", TemplateSpec::image("ami-bad").flawed(flaw));
    }
    world.add_group(Group::new("workers", 3).bounds(3, 3));
    let old = ids(&world, "workers");
    let site = Site::start(&world).await;
    let version = "EKSNodeGroupTemplateVersion";
    let first = [
        ("EksClusterName", &*world.cluster_name()),
        ("AutoScalingGroups", "workers"),
        ("PodReadyTimeoutSeconds", "3"),
        (version, "1"),
    ];
    assert_eq!(site.stack.deploy(&first).await.unwrap().status, "CREATE_COMPLETE");
    for (number, join_seconds, reason) in
        [("2", "3", "has not joined the cluster"), ("3", "120", "is not ready on the new Node/")]
    {
        let parameters = [(version, number), ("JoinTimeoutSeconds", join_seconds)];
        let failed = site.stack.deploy(&parameters).await.unwrap();
        assert_eq!(failed.status, "UPDATE_ROLLBACK_COMPLETE", "{failed:#?}");
        let told = failed.failures.contains(reason) && failed.failures.contains("Rolled back");
        assert!(told, "{failed:#?}");
        assert_eq!(ids(&world, "workers"), old);
        assert_eq!(world.group("workers").source, site.before[0].source);
    }
    site.assert_unharmed(&[("workers", 3)]).await;
}
