//! The main job: the real template, `sam deploy` and function binaries, on ministack.

use super::add_workers;
use noderoll_bed::stack::{Deployed, DeployedStack};
use noderoll_core::target::Minor;
use noderoll_sim::world::{Script, Settings, TemplateSpec, World};
use std::time::Duration;

const VERSION: &str = "EKSNodeGroupTemplateVersion";

/// The version updates that EKS has been asked for.
fn requests(world: &World) -> usize {
    world.updates().iter().filter(|record| record.change.is_some()).count()
}

struct Journey {
    world: World,
    stack: DeployedStack,
}

impl Journey {
    /// Deploys, and expects a green stack with `new_updates` more updates and nodes at `version`.
    async fn succeeds(&self, parameters: &[(&str, &str)], new_updates: usize, version: u64) {
        let earlier = requests(&self.world);
        let deployed = self.deploy(parameters).await;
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

    async fn deploy(&self, parameters: &[(&str, &str)]) -> Deployed {
        let deployed = self.stack.deploy(parameters).await;
        deployed.unwrap_or_else(|error| panic!("{error:?}\n{}", self.stack.ministack.process.log()))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_deploy_waits_for_its_nodes() {
    let world = World::new(Settings::real_time());
    // Long enough that a stack which did not wait would be caught.
    world.edit_timings(|timings| timings.eks_step = Duration::from_millis(1500));
    add_workers(&world);
    let stack = DeployedStack::start(world.cloud()).await.unwrap();
    let journey = Journey { world: world.clone(), stack };

    let cluster = world.cluster_name();
    let first = [
        ("EksClusterName", &*cluster),
        ("EksNodeGroup", "workers"),
        ("EKSNodeGroupTemplateName", "workers"),
        (VERSION, "1"),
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
    let failed = journey.deploy(&[(VERSION, "4")]).await;
    assert_eq!(failed.status, "UPDATE_ROLLBACK_COMPLETE", "{failed:#?}");
    assert!(failed.failures.contains("PodEvictionFailure: Reached max retries"), "{failed:#?}");
    assert_eq!(requests(&world), earlier + 1, "the rollback started an update");
    assert!([4, 15].iter().all(|version| world.versions("workers").contains(version)));
    journey.succeeds(&[(VERSION, "4")], 1, 4).await;

    journey.stack.wait_for_schedule_off().await.unwrap();
    assert_eq!(journey.stack.delete().await.unwrap(), "DELETE_COMPLETE");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_deploy_rolls() {
    let world = World::new(Settings::real_time());
    add_workers(&world);
    let stack = DeployedStack::start(world.cloud()).await.unwrap();
    let first =
        [("EksClusterName", &*world.cluster_name()), ("EksNodeGroup", "workers"), (VERSION, "2")];
    Journey { world, stack }.succeeds(&first, 1, 2).await;
}
