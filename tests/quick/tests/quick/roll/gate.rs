//! Bad images, blocked drains and missing capacity.

use super::*;
use noderoll_core::{Amount, Phase, TemplateVersion, roll::OnFailure};
use noderoll_sim::world::Trouble;
use tokio::time::sleep;

fn code_of(flaw: Flaw) -> Code {
    if flaw == Flaw::BreaksPods { Code::PodNotReady } else { Code::NodeNotJoined }
}

#[tokio::test(start_paused = true)]
async fn a_bad_image_is_rolled_back_at_the_cost_of_no_old_node() {
    for (flaw, reason) in [
        (Flaw::NeverJoins, "has not joined the cluster"),
        (Flaw::NeverReady, "is not Ready"),
        (Flaw::BreaksDaemons, "no ready pod of DaemonSet/default/agent"),
        (Flaw::FailsHealthChecks, "is unhealthy in TargetGroup/web"),
        (Flaw::BreaksPods, "is not ready on the new Node/"),
    ] {
        let world = balanced_workers(0, 4, Some(flaw));
        let old = ids(&world, WORKERS);
        let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(3));
        assert_rolled_back(&harness.run().await, code_of(flaw), reason);
        assert_eq!((ids(&world, WORKERS), launches(&world)), (old, 1), "{flaw:?}");
        assert_eq!(world.group(WORKERS).source, harness.before.source);
        assert_whole(&harness).await;
        assert!(world.pods_of("web").iter().all(|pod| pod.ready));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_surge_a_bad_image_costs_one_old_node() {
    for flaw in [Flaw::NeverJoins, Flaw::BreaksPods] {
        let world = empty_world(0, Some(flaw));
        world.add_group(Group::new(WORKERS, 6));
        world.add_app(App::deployment("web", 18));
        let old = ids(&world, WORKERS);
        let mut harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(0));
        harness.max_unavailable = Some(Amount::Count(3));
        assert_rolled_back(
            &harness.run().await,
            code_of(flaw),
            "Rolled back to launch template workers version 1",
        );
        assert_eq!(world.versions(WORKERS), [1; 6]);
        assert_eq!(ids(&world, WORKERS).iter().filter(|id| old.contains(id)).count(), 5);
        assert_whole(&harness).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_the_canary_keeps_closed_is_blamed_on_the_canary() {
    let world = workers(3, Some(Flaw::BreaksPods));
    let mut harness = DriverHarness::to_version(&world, WORKERS, 2);
    harness.drain.timeout_seconds = 60;
    assert_rolled_back(&harness.run().await, Code::PodNotReady, "is not ready on the new Node/");
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn a_version_that_the_groups_own_stack_set_has_to_be_reverted_there() {
    let world = workers(3, Some(Flaw::BreaksPods));
    world.set_group_version(WORKERS, TemplateVersion::Number(2));
    let old = ids(&world, WORKERS);
    let harness = DriverHarness::following(&world, WORKERS);
    assert_failed(&harness.run().await, Code::PodNotReady, "revert the stack that owns the group");
    assert_eq!(ids(&world, WORKERS), old);
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn a_late_alarm_moves_the_nodes_back_unless_told_to_halt() {
    for on_failure in [OnFailure::Rollback, OnFailure::Halt] {
        let world = balanced_workers(0, 6, None);
        world.set_alarm("errors", false);
        let mut harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(2));
        (harness.settings.alarms, harness.settings.on_failure) =
            (vec!["errors".to_owned()], on_failure);
        let outcome = harness.run_while(async {
            harness.until(|progress| progress.replaced == 3).await;
            world.set_alarm("errors", true);
        });
        let outcome = outcome.await;
        if on_failure == OnFailure::Rollback {
            assert_rolled_back(&outcome, Code::AlarmFiring, "Alarm/errors");
            assert_eq!(world.versions(WORKERS), [1; 6]);
        } else {
            assert_failed(&outcome, Code::AlarmFiring, "Alarm/errors");
            assert!(world.versions(WORKERS).ends_with(&[2, 2]), "only a rollback moves nodes back");
        }
        assert_eq!(world.group(WORKERS).source, harness.before.source);
        assert_whole(&harness).await;
        assert_eq!(world.account().lowest_schedulable[WORKERS], 6);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_else_is_touched_while_the_canary_bakes() {
    let world = workers(4, None);
    let mut harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(4));
    harness.settings.bake_seconds = 7200;
    let outcome = harness.run_while(async {
        harness.reaches(Phase::Baking).await;
        sleep(seconds(7190)).await;
        assert_eq!(world.versions(WORKERS), [1, 1, 1, 1, 2]);
        assert_eq!(count(&world, is_cordon), 1);
    });
    assert_succeeded(&outcome.await);
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn a_canary_whose_pods_keep_failing_fails_its_bake() {
    let world = workers(3, None);
    let mut harness = DriverHarness::to_version(&world, WORKERS, 2);
    harness.settings.bake_seconds = 600;
    let outcome = harness.run_while(async {
        for _ in 0..3 {
            harness.reaches(Phase::Baking).await;
            let canary = world.running(WORKERS).into_iter().find(|m| m.image == "ami-2").unwrap();
            let pods = world.pods_on(&canary.node_name);
            let pod = pods.iter().find(|pod| !pod.is_daemon()).unwrap();
            world.set_pod_ready(pod, false);
            sleep(seconds(1)).await;
            world.set_pod_ready(pod, true);
        }
    });
    assert_rolled_back(&outcome.await, Code::CanaryUnstable, "did not stay well while baking");
}

#[tokio::test(start_paused = true)]
async fn what_was_broken_before_is_not_held_against_the_new_nodes() {
    let world = workers(3, None);
    world.add_app(App::daemon_set("crashing").never_ready());
    world.add_app(App::deployment("broken", 3).never_ready());
    assert_succeeded(&DriverHarness::to_version(&world, WORKERS, 2).run().await);
}

#[tokio::test(start_paused = true)]
async fn one_bad_host_after_the_canary_is_replaced() {
    let world = workers(4, None);
    let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(1));
    let outcome = harness.run_while(async {
        harness.reaches(Phase::Replacing).await;
        world.set_flaw("ami-2", Some(Flaw::NeverJoins));
        sleep(seconds(60)).await;
        world.set_flaw("ami-2", None);
    });
    assert_succeeded(&outcome.await);
    assert_eq!(world.versions(WORKERS), [2; 4]);
    assert_eq!(world.machines().iter().filter(|machine| machine.flaw.is_some()).count(), 1);
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn a_launch_failure_is_reported_in_auto_scalings_words_and_halts() {
    const REASON: &str = "We currently do not have sufficient m6i.2xlarge capacity";
    let world = workers(3, None);
    world.fail_launches(WORKERS, Some(REASON));
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    let outcome = harness.run_while(async {
        harness.until(|p| p.blocker.as_ref().is_some_and(|text| text.contains(REASON))).await;
        assert!(world.elapsed() < seconds(10));
    });
    assert_failed(&outcome.await, Code::LaunchFailed, REASON);
    assert!(world.elapsed() < seconds(90));
    world.fail_launches(WORKERS, None);
    assert_whole(&harness).await;
    assert_eq!(world.versions(WORKERS), [1; 3]);
}

/// https://github.com/hellofresh/eks-rolling-update/issues/29
#[tokio::test(start_paused = true)]
async fn after_a_blocked_drain_the_sizes_are_restored_and_a_rerun_finishes() {
    let world = balanced_workers(0, 3, None);
    let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(3));
    let outcome = harness.run_while(async {
        harness.until(|progress| progress.replaced == 1).await;
        let old = world.running(WORKERS).into_iter().find(|m| m.image == "ami-1").unwrap();
        world.add_app(App::deployment("ledger", 1).min_available(1).on_node(&old.node_name));
    });
    assert_failed(&outcome.await, Code::DrainBlocked, "PodDisruptionBudget/default/ledger");
    assert_whole(&harness).await;
    assert_eq!(world.versions(WORKERS), [1, 2, 2]);

    world.scale("ledger", 0);
    let rerun = DriverHarness::to_version(&world, WORKERS, 2);
    assert_eq!(rerun.prepare().await.replace.len(), 1);
    assert_succeeded(&rerun.run().await);
    assert_eq!(
        (world.versions(WORKERS), world.group(WORKERS).sizes),
        (vec![2; 3], harness.before.sizes)
    );
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_halts_within_minutes_and_is_named() {
    for action in [
        "autoscaling:UpdateAutoScalingGroup",
        "autoscaling:SuspendProcesses",
        "elasticloadbalancing:DeregisterTargets",
        "patch nodes",
        "watch pods",
    ] {
        let world = balanced_workers(0, 3, None);
        world.inject(Trouble::deny(action));
        let harness = DriverHarness::to_version(&world, WORKERS, 2);
        let outcome = harness.run().await;
        assert_failed(&outcome, Code::CallRefused, action);
        assert!(world.elapsed() < seconds(600), "{action}: {:?}", world.elapsed());
        let admitted = surge_left(&outcome).is_some();
        assert_eq!(harness.damage().await.len(), usize::from(admitted), "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_surge_that_cannot_be_given_back_is_reported() {
    let world = workers(3, None);
    world.inject(Trouble::deny("autoscaling:TerminateInstanceInAutoScalingGroup"));
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    let outcome = harness.run().await;
    assert_failed(&outcome, Code::CallRefused, "Left behind: desired capacity 6 instead of 3");
    assert_eq!(surge_left(&outcome), Some((6, 3)));
    assert_eq!(harness.damage().await.len(), 1);
}
