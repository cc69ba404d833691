//! A stack never turns green before its nodes are done, and never waits for nothing.

use super::*;
use jiff::SignedDuration;
use noderoll_ports::Clock;
use noderoll_sim::world::Script;

/// https://github.com/aws-cloudformation/cloudformation-coverage-roadmap/issues/1097
#[tokio::test(start_paused = true)]
async fn an_unchanged_handle_is_not_signalled_again_and_the_answer_waits_instead() {
    let (world, stack) = created().await;
    let deployed = stack.deploy(json!({"LaunchTemplateVersion": "11", "WaitChain": "false"})).await;
    assert_green(&deployed);
    assert!(deployed.decided >= world.updates()[0].finished.unwrap());
    assert_eq!(deployed.update_id.as_ref(), Some(&world.updates()[0].update.id));
    assert_comes_to_rest(&stack).await;
    let count = |part: &str| stack.received().iter().filter(|put| put.url.contains(part)).count();
    assert_eq!((count("/handle"), count("/answer/1")), (1, 1));
}

/// https://github.com/aws/aws-cdk/issues/24974
#[tokio::test(start_paused = true)]
async fn an_update_of_hours_is_waited_for() {
    let (world, stack) = created().await;
    world.script_update("workers", Script::stall_after(1, 180 * MINUTE));
    assert_green(&stack.deploy(version("2")).await);
    assert_eq!(world.versions("workers"), [2, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_wait_is_failed_by_us_shortly_before_it_would_time_out() {
    for (target, chain, limit) in
        [("2", "true", 39_600), ("11", "true", 39_600), ("11", "false", 3600)]
    {
        let (world, stack) = created().await;
        world.script_update("workers", Script::stall_after(1, 2000 * MINUTE));
        let timeout = world.now() + SignedDuration::from_secs(limit);
        let deployed =
            stack.deploy(json!({"LaunchTemplateVersion": target, "WaitChain": chain})).await;
        assert_red(&deployed, &["about to time out", "EKS was still working"]);
        assert!((timeout - 5 * MINUTE..timeout - MINUTE).contains(&deployed.decided));
        assert_comes_to_rest(&stack).await;
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_cannot_fit_the_wait_is_refused_and_each_way_out_works() {
    for way_out in
        [json!({"WaitChain": "true"}), json!({"MaxUnavailable": "10"}), json!({"Wait": "false"})]
    {
        let (world, stack) = created().await;
        world.add_managed(Managed::new("large", 30).template("workers", 1));
        let mut changes =
            json!({"NodeGroups": "large", "LaunchTemplateVersion": "11", "WaitChain": "false"});
        assert_red(
            &stack.deploy(changes.clone()).await,
            &["WaitChain", "MaxUnavailable", "Wait=false"],
        );
        assert_eq!(world.updates(), []);
        changes.as_object_mut().unwrap().extend(way_out.as_object().unwrap().clone());
        assert_green(&stack.deploy(changes).await);
        assert_eq!(requests(&world).len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn without_waiting_the_stack_says_so_and_the_rollout_goes_on() {
    let (world, stack) = created().await;
    let deployed = stack.deploy(json!({"LaunchTemplateVersion": "2", "Wait": "false"})).await;
    assert!(deployed.reason.contains("not following"), "{}", deployed.reason);
    assert_eq!(world.updates()[0].finished, None);
    sleep(30 * MINUTE).await;
    assert_eq!(world.versions("workers"), [2, 2, 2]);
    assert_comes_to_rest(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn a_stack_that_begins_to_wait_gets_the_running_rollouts_verdict() {
    let (world, stack) = created().await;
    assert_green(&stack.deploy(json!({"LaunchTemplateVersion": "2", "Wait": "false"})).await);
    assert_green(&stack.deploy(json!({"Wait": "true"})).await);
    assert_eq!(world.versions("workers"), [2, 2, 2]);
    assert_eq!(requests(&world).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stack_that_begins_to_wait_after_an_unseen_failure_is_not_green() {
    let (world, stack) = created().await;
    world.script_update("workers", Script::fail_after(1, "Unknown", "no"));
    assert_green(&stack.deploy(json!({"LaunchTemplateVersion": "2", "Wait": "false"})).await);
    sleep(30 * MINUTE).await;
    assert_red(&stack.deploy(json!({"Wait": "true"})).await, &["Flip WaitSlot"]);
}

#[tokio::test(start_paused = true)]
async fn a_newer_request_replaces_a_rollout_that_nobody_waits_for() {
    let (world, stack) = created().await;
    assert_green(&stack.deploy(json!({"LaunchTemplateVersion": "2", "Wait": "false"})).await);
    assert_green(&stack.deploy(json!({"LaunchTemplateVersion": "1", "Wait": "true"})).await);
    assert_eq!(world.versions("workers"), [1, 1, 1]);
    assert_eq!(requests(&world).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_change_of_settings_alone_starts_nothing_even_when_the_alias_has_moved() {
    let (world, stack) = created().await;
    assert_green(&stack.deploy(version("$Default")).await);
    world.set_default_version("workers", 2);
    let deployed = stack.deploy(json!({"Force": "true"})).await;
    assert_green(&deployed);
    assert!(deployed.update_id.is_some());
    assert_eq!(world.updates(), []);
}
