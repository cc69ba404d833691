//! Self-managed groups: the example stacks, and images that do not work.

use super::site::{Site, VERSION, ids, seconds, world};
use noderoll_core::{TemplateVersion, fleet::AuthenticationMode};
use noderoll_harness::kubernetes::objects;
use noderoll_sim::world::{Flaw, Group, TemplateSpec, WorldEvent};
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn windows_workers_follow_their_launch_configuration() {
    let world = world();
    for name in ["launch-1", "launch-2"] {
        world.add_configuration(name, TemplateSpec::image(name));
    }
    world.add_group(Group::new("windows", 3).configuration("launch-1").bounds(1, 4).windows());
    world.edit_cluster(|cluster| cluster.authentication_mode = AuthenticationMode::ConfigMap);
    let site = Site::start(&world).await;
    site.harness.apply(objects::daemon_set("kube-system", "kube-proxy")).await.unwrap();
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
    site.harness.apply(mapping).await.unwrap();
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
            WorldEvent::Target { target_group, instance, state } if state == "draining" => {
                registered.insert((target_group, instance));
            }
            WorldEvent::Leaving { instance, .. } => {
                assert!(
                    arns.iter().all(|arn| registered.contains(&(arn.clone(), instance.clone())))
                );
            }
            WorldEvent::Resized { sizes, .. } => assert!(sizes.desired <= 4),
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

    let first = [
        ("EksClusterName", &*world.cluster_name()),
        ("AutoScalingGroups", "workers"),
        ("PodReadyTimeoutSeconds", "15"),
        (VERSION, "1"),
    ];
    assert_eq!(site.stack.deploy(&first).await.unwrap().status, "CREATE_COMPLETE");
    let refused = site.stack.deploy(&[(VERSION, "2"), ("JoinTimeoutSeconds", "3")]).await.unwrap();
    let role =
        refused.failures.split_once("NodeRoleScope=").and_then(|(_, rest)| rest.split(' ').next());
    let role = role.unwrap_or_else(|| panic!("{refused:#?}"));
    assert!(role.contains("workers") && world.machines().len() == 3, "{refused:#?}");

    for (number, join_seconds, reason) in
        [("2", "3", "has not joined the cluster"), ("3", "120", "is not ready on the new Node/")]
    {
        let parameters =
            [(VERSION, number), ("JoinTimeoutSeconds", join_seconds), ("NodeRoleScope", role)];
        let failed = site.stack.deploy(&parameters).await.unwrap();
        assert_eq!(failed.status, "UPDATE_ROLLBACK_COMPLETE", "{failed:#?}");
        let told = failed.failures.contains(reason) && failed.failures.contains("Rolled back");
        assert!(told, "{failed:#?}");
        assert_eq!(ids(&world, "workers"), old);
        assert_eq!(world.group("workers").source, site.before[0].source);
    }
    site.assert_unharmed(&[("workers", 3)]).await;
}
