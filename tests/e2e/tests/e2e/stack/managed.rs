//! The main job: the real template, `sam deploy` and function binaries, on ministack and a
//! real control plane.

use super::{
    add_workers,
    site::{Site, VERSION, world},
};
use expect_test::expect;
use noderoll_core::{Minor, TemplateVersion, fleet::AuthenticationMode, kube::NODEGROUP_LABEL};
use noderoll_harness::{kubernetes::objects, process::repository, stack::Deployed};
use noderoll_sim::world::{Flaw, Group, Managed, Script, TemplateSpec, World};
use serde_json::json;
use std::time::Duration;

/// The version updates that EKS has been asked for.
fn requests(world: &World) -> usize {
    world.updates().iter().filter(|record| record.change.is_some()).count()
}

impl Site {
    /// Deploys, and expects a green stack with `new_updates` more updates and nodes at `version`.
    async fn succeeds(&self, parameters: &[(&str, &str)], new_updates: usize, version: u64) {
        let earlier = requests(&self.world);
        let deployed = self.sam_deploy(parameters).await;
        assert!(
            matches!(&*deployed.status, "CREATE_COMPLETE" | "UPDATE_COMPLETE"),
            "{parameters:?}: {deployed:#?}"
        );
        assert!(
            deployed.sam_output.contains("Successfully created/updated stack"),
            "{}",
            deployed.sam_output
        );
        assert_eq!(requests(&self.world), earlier + new_updates, "{parameters:?}");
        assert!(
            self.world.versions("workers").iter().all(|running| *running == version),
            "{parameters:?}"
        );
        for update in self.world.updates() {
            assert!(
                update.finished.is_some_and(|at| at <= deployed.decided),
                "green before {update:?}"
            );
        }
        let reported = &self.stack.outputs().await.unwrap()["UpdateID"];
        let latest = self.world.updates().into_iter().rfind(|update| update.change.is_some());
        assert_eq!(latest.is_some_and(|latest| latest.update.id == *reported), new_updates > 0);
    }

    async fn sam_deploy(&self, parameters: &[(&str, &str)]) -> Deployed {
        let deployed = self.stack.deploy(parameters).await;
        deployed.unwrap_or_else(|error| panic!("{error:?}\n{}", self.stack.ministack.process.log()))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_deploy_waits_for_its_nodes() {
    let world = world();
    // Long enough that a stack which did not wait would be caught.
    world.edit_timings(|timings| timings.eks_step = Duration::from_millis(1500));
    add_workers(&world);
    let journey = Site::start(&world).await;

    let cluster = world.cluster_name();
    let first = [
        ("EksClusterName", &*cluster),
        ("EksNodeGroup", "workers"),
        ("EKSNodeGroupTemplateName", "workers"),
        (VERSION, "1"),
        ("BakeSeconds", "0"),
    ];
    journey.succeeds(&first, 0, 1).await;
    journey.succeeds(&[(VERSION, "2")], 1, 2).await;
    journey.succeeds(&[(VERSION, "3"), ("MaxUnavailable", "2")], 1, 3).await;
    journey.succeeds(&[(VERSION, "13"), ("MaxUnavailable", "")], 1, 13).await;
    journey.succeeds(&[("WaitSlot", "b")], 0, 13).await;
    journey.succeeds(&[(VERSION, "$Latest")], 1, 14).await;
    world.add_template_version("workers", TemplateSpec::image(""));
    journey.succeeds(&[("WaitSlot", "a")], 1, 15).await;

    world.edit_cluster(|cluster| cluster.version = Minor(35));
    journey.succeeds(&[("KubernetesVersion", "1.35")], 1, 15).await;
    assert_eq!(world.node_group("workers").version, Minor(35));

    world.script_update(
        "workers",
        Script::fail_after(1, "PodEvictionFailure", "Reached max retries"),
    );
    let earlier = requests(&world);
    let failed = journey.sam_deploy(&[(VERSION, "4")]).await;
    assert_eq!(failed.status, "UPDATE_ROLLBACK_COMPLETE", "{failed:#?}");
    assert!(failed.failures.contains("PodEvictionFailure: Reached max retries"), "{failed:#?}");
    assert_eq!(requests(&world), earlier + 1, "the rollback started an update");
    assert!([4, 15].iter().all(|version| world.versions("workers").contains(version)));
    journey.succeeds(&[(VERSION, "4")], 1, 4).await;

    journey.stack.wait_for_schedule_off().await.unwrap();
    assert_eq!(journey.stack.delete().await.unwrap(), "DELETE_COMPLETE");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_readmes_first_deploy_moves_no_node_and_its_second_rolls_once_the_rbac_is_applied() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let line = |start: &str| readme.lines().find_map(|line| line.strip_prefix(start)).expect(start);
    let init = line("noderoll init ").split(" > parameters.yaml").next().unwrap();
    line("sam deploy --parameter-overrides file://parameters.yaml");
    let upgrade = [(
        "EksNodeGroup",
        line("sam deploy --parameter-overrides EksNodeGroup=").split(' ').next().unwrap(),
    )];
    let world = world();
    world.edit_cluster(|cluster| cluster.name = "shop".into());
    add_workers(&world);
    world.edit_cluster(|cluster| cluster.authentication_mode = AuthenticationMode::Api);
    world.add_template("pool", &["ami-1", "ami-2"]);
    world.add_group(Group::new("settled", 1).template("pool", 2));
    world.add_group(Group::new("behind", 1).template("pool", 1));
    world.set_group_version("behind", TemplateVersion::Number(2));
    let site = Site::start(&world).await;
    let printed = site.stack.noderoll(&format!("init {init}")).await.unwrap();
    assert!(printed.err.contains("AutoScalingGroup/behind is left out"), "{printed:?}");
    expect![[r#"
        AutoScalingGroupScope: "behind,settled"
        AutoScalingGroups: "settled:2"
        ClusterAccess: "rbac"
        EksClusterName: "shop"
        EksNodeGroup: "workers:1"
        NodeRoleScope: "behind,settled"
    "#]]
    .assert_eq(&printed.out);
    let first = site.stack.deploy_file(&printed.out).await.unwrap();
    assert_eq!(
        (&*first.status, world.groups()),
        ("CREATE_COMPLETE", site.before.clone()),
        "{first:#?}"
    );

    site.harness
        .delete("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", "noderoll")
        .await
        .unwrap();
    let refused = site.sam_deploy(&upgrade).await;
    assert_eq!(
        (&*refused.status, requests(&world)),
        ("UPDATE_ROLLBACK_COMPLETE", 0),
        "{refused:#?}"
    );
    assert!(refused.failures.contains("kubectl apply -f rbac.yaml"), "{refused:#?}");

    assert!(
        readme.find("kubectl apply -f rbac.yaml").unwrap() < readme.find("sam deploy --").unwrap()
    );
    site.apply_rbac().await;
    // The other groups have nodes too, and only a pod that moves is warned about.
    let mut db = objects::stateful_set("default", "db", 1);
    db["spec"]["template"]["spec"]["nodeSelector"] = json!({NODEGROUP_LABEL: "workers"});
    site.harness.apply(db).await.unwrap();
    site.harness.wait_for_pod("default", "db-0", "Running").await.unwrap();
    site.succeeds(&upgrade, 1, 7).await;
    let warnings = &site.stack.outputs().await.unwrap()["Warnings"];
    assert!(warnings.contains("StatefulSet/default/db"), "{warnings}");
}

#[tokio::test(flavor = "multi_thread")]
async fn pods_that_stay_down_after_ekss_success_turn_the_stack_red() {
    let world = world();
    world.add_template("workers", &["ami-1", "ami-2"]);
    world.add_template_version("workers", TemplateSpec::image("ami-3").flawed(Flaw::BreaksPods));
    world.add_managed(Managed::new("workers", 2).template("workers", 1));
    let (site, cluster) = (Site::start(&world).await, world.cluster_name());
    let good = [
        ("EksClusterName", &*cluster),
        ("EksNodeGroup", "workers:2"),
        ("BakeSeconds", "2"),
        ("PodReadyTimeoutSeconds", "20"),
    ];
    site.succeeds(&good, 1, 2).await;

    let failed = site.sam_deploy(&[("EksNodeGroup", "workers:3")]).await;
    assert_eq!(world.versions("workers"), [3, 3]);
    assert_eq!(failed.status, "UPDATE_ROLLBACK_COMPLETE", "{failed:#?}");
    for words in ["[pod-not-ready]", "Deployment/default/web", "cannot undo"] {
        assert!(failed.failures.contains(words), "{failed:#?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_groups_own_version_is_waited_for_from_link_to_link_also_without_rollbacks() {
    let world = world();
    add_workers(&world);
    let (site, cluster) = (Site::start(&world).await, world.cluster_name());
    site.stack.shorten_links().unwrap();
    let first = [
        ("EksClusterName", &*cluster),
        ("EksNodeGroup", "workers"),
        (VERSION, "1"),
        ("BakeSeconds", "0"),
    ];
    site.succeeds(&first, 0, 1).await;

    // Longer than a minute, so that a tick comes while the first link waits.
    world.script_update("workers", Script::stall_after(1, Duration::from_secs(75)));
    site.succeeds(&[("EksNodeGroup", "workers:2")], 1, 2).await;
    let handed_on = site.stack.updated("RolloutWait1").await.unwrap();
    assert!(handed_on < world.updates()[0].finished.unwrap());

    site.succeeds(&[("EksNodeGroup", "workers"), (VERSION, "7")], 1, 7).await;
    world.script_update("workers", Script::fail_after(1, "NodeCreationFailure", "No"));
    let failed = site.stack.deploy_with(&["--disable-rollback"], &[(VERSION, "8")]).await.unwrap();
    assert_eq!(failed.status, "UPDATE_FAILED", "{failed:#?}");
    world.script_update("workers", Script::stall_after(1, Duration::from_secs(10)));
    // ministack forgets the parameters of a failed update, and so would see no change in 7 alone.
    let back = site
        .stack
        .deploy_with(&["--disable-rollback"], &[(VERSION, "7"), ("BakeSeconds", "1")])
        .await
        .unwrap();
    assert_eq!(
        (&*back.status, world.versions("workers")),
        ("UPDATE_COMPLETE", vec![7; 3]),
        "{back:#?}"
    );
    assert!(world.updates().iter().all(|it| it.finished.is_some_and(|at| at <= back.decided)));
}
