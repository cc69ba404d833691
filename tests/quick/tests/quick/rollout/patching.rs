//! Patching on a schedule.

use super::*;
use noderoll_core::{Code, Status, rollout::Record};
use noderoll_ports::Clock;
use noderoll_sim::{
    stack::Function,
    world::{App, Group},
};

const NEWEST: &str = "1.34.3-20261210";

/// Opens a window, twice over as the scheduler may, and gives the rollout once it has ended.
async fn patch(stack: &Stack, minutes: u32) -> Record {
    let event = json!({"occasion": "patch", "resource": stack.resource_id(), "opened": stack.world().now(), "minutes": minutes});
    stack.invoke(Function::Status, event.clone());
    stack.invoke(Function::Status, event);
    sleep(180 * MINUTE).await;
    assert_comes_to_rest(stack).await;
    let latest = stack.host("the test").store.rollouts().await.unwrap().0.remove(0);
    assert_eq!(latest.owner, "schedule");
    latest
}

#[tokio::test(start_paused = true)]
async fn only_the_release_moves_and_custom_amis_are_passed_over() {
    let (world, stack) = created().await;
    world.add_template("own", &["ami-own"]);
    world.add_managed(Managed::new("own", 1).template("own", 1));
    assert_green(&stack.deploy(json!({"NodeGroups": "own,workers"})).await);
    world.publish_release(NEWEST);

    let first = patch(&stack, 120).await;
    assert!(first.outcome.unwrap().is_success());
    assert!(first.findings.iter().any(|finding| finding.code == Code::CustomAmiNotPatched));
    assert_eq!(
        (world.node_group("workers").release, world.versions("workers")),
        (NEWEST.into(), vec![1; 3])
    );

    assert!(patch(&stack, 120).await.outcome.unwrap().is_success());
    assert_eq!(requests(&world).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn preflight_refuses_a_patch_as_it_would_a_deploy() {
    let (world, stack) = created().await;
    world.publish_release(NEWEST);
    world.add_app(App::deployment("ledger", 1).recreate().min_available(1));
    let outcome = patch(&stack, 120).await.outcome.unwrap();
    assert_eq!((outcome.status, outcome.cause.code), (Status::Failed, Code::BudgetNeverAllows));
    assert_eq!(outcome.cause.objects[0], "PodDisruptionBudget/default/ledger");
    assert_eq!((world.updates(), stack.metric("RolloutsFailed")), (vec![], vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_managed_update_that_would_outlast_the_window_is_not_started() {
    let (world, stack) = created().await;
    world.add_managed(Managed::new("large", 20).template("workers", 1));
    assert_green(&stack.deploy(json!({"NodeGroups": "workers,large"})).await);
    world.publish_release(NEWEST);
    let stopped = patch(&stack, 60).await;
    let (reason, outcome) = (stopped.reason().unwrap(), stopped.outcome.unwrap());
    assert_eq!((outcome.status, outcome.cause.code), (Status::Stopped, Code::WindowClosed));
    assert!(
        reason.contains("Nodegroup/large was not touched") && reason.contains("workers"),
        "{reason}"
    );
    assert_eq!(requests(&world).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_self_managed_group_follows_its_ssm_image_until_the_window_closes() {
    let world = World::new(Settings::default());
    world.set_parameter("/image", "ami-old");
    world.add_template("pool", &["resolve:ssm:/image"]);
    world.add_group(Group::new("pool", 20));
    let (stack, sizes) = (Stack::new(&world), world.group("pool").sizes);
    assert_green(&stack.deploy(json!({"AutoScalingGroups": "pool", "MaxSurge": "1"})).await);
    world.set_parameter("/image", "ami-new");

    let stopped = patch(&stack, 15).await;
    assert_eq!(stopped.outcome.unwrap().status, Status::Stopped);
    let patched = || {
        world
            .running("pool")
            .into_iter()
            .filter(|machine| machine.image == "ami-new")
            .collect::<Vec<_>>()
    };
    assert!((1..20).contains(&patched().len()));
    let closed = stopped.wind_down_at.unwrap();
    let is_launch = |call: &&noderoll_sim::world::CallRecord| {
        &*call.action == "autoscaling:UpdateAutoScalingGroup"
    };
    assert!(world.writes().iter().any(|call| is_launch(&call) && call.at < closed));
    assert!(patched().iter().all(|machine| machine.launched < closed + Duration::from_secs(10)));
    assert_eq!(world.group("pool").sizes, sizes);

    assert!(patch(&stack, 170).await.outcome.unwrap().is_success());
    assert_eq!(patched().len(), 20);
}
