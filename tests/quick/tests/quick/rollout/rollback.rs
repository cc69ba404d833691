//! Rollback and Delete never hang, never fail and never leave the schedule on.

use super::*;
use noderoll_core::Amount;
use noderoll_ports::Clock;
use noderoll_sim::world::{Script, Trouble};

async fn cancel_after(stack: &Stack, pause: Duration) {
    sleep(pause).await;
    stack.cancel();
}

#[tokio::test(start_paused = true)]
async fn a_rollback_reports_the_update_that_it_cannot_stop_and_starts_none() {
    let (world, stack) = created().await;
    let deployed = deploy_while(&stack, version("2"), cancel_after(&stack, 2 * MINUTE)).await;
    assert_eq!(deployed.status, "UPDATE_ROLLBACK_COMPLETE");
    assert!(deployed.rollback_reason.unwrap().contains("cannot be stopped"));
    assert_eq!(world.updates()[0].finished, None);
    sleep(30 * MINUTE).await;
    assert_eq!(requests(&world).len(), 1);
    assert_comes_to_rest(&stack).await;
    let to_the_old_handle =
        stack.received().into_iter().filter(|put| put.url.contains("/handle1/"));
    assert_eq!(to_the_old_handle.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_eks_would_not_take_back_is_put_back_later() {
    for by_next_rollout in [false, true] {
        let (world, stack) = created().await;
        let changes = json!({"LaunchTemplateVersion": "2", "MaxUnavailable": "2"});
        let deployed = deploy_while(&stack, changes, cancel_after(&stack, 2 * MINUTE)).await;
        assert!(deployed.rollback_reason.unwrap().contains("maxUnavailable 2 instead of 1"));
        assert_comes_to_rest(&stack).await;
        if by_next_rollout {
            assert_green(
                &stack.deploy(json!({"LaunchTemplateVersion": "3", "MaxUnavailable": "3"})).await,
            );
        } else {
            sleep(25 * 60 * MINUTE).await;
        }
        assert_eq!(world.node_group("workers").update_config.max_unavailable, Amount::Count(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollback_is_known_even_when_describe_stacks_fails() {
    let (world, stack) = created().await;
    world.inject(Trouble::outage("cloudformation:*"));
    assert_red(&stack.deploy(version("2")).await, &["cloudformation:DescribeStacks"]);
    assert_eq!(world.updates(), []);
}

#[tokio::test(start_paused = true)]
async fn going_back_on_purpose_is_not_taken_for_a_rollback() {
    let (world, stack) = created().await;
    assert_green(&stack.deploy(version("11")).await);
    world.inject(Trouble::deny("cloudformation:*"));
    assert!(!stack.deploy(version("1")).await.succeeded());
    world.heal();
    assert_green(&stack.deploy(version("1")).await);
    assert_eq!(world.versions("workers"), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_arrives_after_its_stack_gave_up_starts_nothing() {
    let (world, stack) = created().await;
    world.inject(Trouble::deny("eks:*"));
    let first = tokio::select! {
        biased;
        () = sleep(Duration::from_millis(1)) => None,
        deployed = stack.deploy(version("2")) => Some(deployed),
    };
    assert!(first.is_none());
    assert_green(&stack.delete().await);
    world.heal();
    stack.repeat_request(1);
    assert_comes_to_rest(&stack).await;
    assert_eq!(world.updates(), []);
}

#[tokio::test(start_paused = true)]
async fn a_failed_create_is_deleted_cleanly() {
    let world = World::new(Settings::default());
    add_workers(&world);
    world.script_update("workers", Script::fail_after(0, "Unknown", "no"));
    let stack = Stack::new(&world);
    let deployed =
        stack.deploy(json!({"NodeGroups": "workers", "LaunchTemplateVersion": "2"})).await;
    assert_eq!(deployed.status, "ROLLBACK_COMPLETE");
    assert_comes_to_rest(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn delete_stops_an_open_rollout() {
    let (_, stack) = created().await;
    assert_green(&stack.deploy(json!({"LaunchTemplateVersion": "2", "Wait": "false"})).await);
    let deleted = stack.delete().await;
    assert_green(&deleted);
    assert!(deleted.reason.contains("cannot be stopped"), "{}", deleted.reason);
    assert_comes_to_rest(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn delete_succeeds_in_time_whatever_is_broken() {
    for trouble in [
        Trouble::outage("dynamodb:*"),
        Trouble::deny("dynamodb:*"),
        Trouble::outage("eks:*"),
        Trouble::deny("events:*"),
    ] {
        let (world, stack) = created().await;
        assert_green(&stack.deploy(json!({"LaunchTemplateVersion": "2", "Wait": "false"})).await);
        world.inject(trouble);
        let asked = world.now();
        assert_green(&stack.delete().await);
        assert!(world.now() < asked + 30 * MINUTE);
    }
}
