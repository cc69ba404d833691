//! The main job: the real template, `sam deploy` and function binaries, on ministack and a
//! real control plane.

use super::{
    add_workers,
    site::{Site, VERSION, world},
};
use noderoll_core::Minor;
use noderoll_harness::{process::repository, stack::Deployed};
use noderoll_sim::world::{Flaw, Managed, Script, TemplateSpec, World};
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
async fn the_readmes_deploys_roll_once_its_rbac_is_applied_and_not_before() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    let commands =
        readme.lines().filter_map(|line| line.strip_prefix("sam deploy --parameter-overrides "));
    let deploys: Vec<Vec<(&str, &str)>> = commands
        .map(|words| words.split(' ').map_while(|word| word.split_once('=')).collect())
        .collect();
    let world = world();
    world.edit_cluster(|cluster| cluster.name = "shop".into());
    add_workers(&world);
    let site = Site::start(&world).await;
    site.harness
        .delete("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", "noderoll")
        .await
        .unwrap();
    let refused = site.sam_deploy(&deploys[0]).await;
    assert_eq!((&*refused.status, requests(&world)), ("ROLLBACK_COMPLETE", 0), "{refused:#?}");
    assert!(refused.failures.contains("kubectl apply -f rbac.yaml"), "{refused:#?}");
    site.stack.delete().await.unwrap();

    assert!(
        readme.find("kubectl apply -f rbac.yaml").unwrap() < readme.find("sam deploy --").unwrap()
    );
    let mut kubectl = tokio::process::Command::from(site.harness.kubectl().unwrap());
    let applied = kubectl.args(["apply", "-f", "rbac.yaml"]).current_dir(repository()).output();
    assert!(applied.await.unwrap().status.success());
    site.succeeds(&deploys[0], 1, 6).await;
    site.harness
        .apply(noderoll_harness::kubernetes::objects::stateful_set("default", "db", 1))
        .await
        .unwrap();
    site.harness.wait_for_pod("default", "db-0", "Running").await.unwrap();
    site.succeeds(&deploys[1], 1, 7).await;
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

    let failed = site.sam_deploy(&[("EksNodeGroup", "workers:3"), ("WaitSlot", "b")]).await;
    assert_eq!(world.versions("workers"), [3, 3]);
    assert_eq!(failed.status, "UPDATE_ROLLBACK_COMPLETE", "{failed:#?}");
    for words in ["[pod-not-ready]", "Deployment/default/web", "cannot undo"] {
        assert!(failed.failures.contains(words), "{failed:#?}");
    }
}
