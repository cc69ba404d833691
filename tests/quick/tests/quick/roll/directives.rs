//! Pausing, winding down and stopping, at moments that fall in every phase.

use super::*;
use noderoll_core::{Amount, Directive, Phase};
use std::collections::BTreeSet;
use tokio::time::sleep;

/// Runs a good and a bad rollout once for each moment, and gives the phases that were hit.
async fn at_every_moment(
    steer: impl AsyncFn(&DriverHarness),
    check: impl Fn(&DriverHarness, &Outcome, bool),
) -> BTreeSet<String> {
    let mut phases = BTreeSet::new();
    for flaw in [None, Some(Flaw::BreaksPods)] {
        for moment in (0..).step_by(23) {
            let world = balanced_workers(0, 4, flaw);
            let mut harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(2));
            (harness.settings.bake_seconds, harness.settings.pod_ready_seconds) = (40, 60);
            let mut run = Box::pin(harness.run());
            if tokio::time::timeout(seconds(moment), &mut run).await.is_ok() {
                break;
            }
            phases.insert(format!("{:?}", harness.progress().phase));
            let (outcome, ()) = tokio::join!(biased; run, steer(&harness));
            check(&harness, &outcome, flaw.is_some());
            assert_eq!(harness.damage().await, [""; 0], "{flaw:?} at {moment} s: {outcome:?}");
            assert_eq!(world.account().lowest_schedulable[WORKERS], 4, "{flaw:?} at {moment} s");
            assert!(world.pods_of("web").iter().all(|pod| pod.ready), "{flaw:?} at {moment} s");
        }
    }
    phases
}

fn ends_honestly(harness: &DriverHarness, outcome: &Outcome, flawed: bool) {
    let versions = harness.world.versions(WORKERS);
    assert!(outcome.left_behind.is_empty(), "{outcome:?}");
    if outcome.is_success() {
        assert_eq!(versions, [2; 4]);
    } else {
        assert_eq!(harness.world.group(WORKERS).source, harness.before.source);
        assert!(versions.len() == 4 && (!flawed || versions == [1; 4]), "{versions:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_starts_no_node_and_uses_up_no_deadline() {
    let pause = async |harness: &DriverHarness| {
        harness.direct(Directive::Pause);
        sleep(seconds(1)).await;
        let started = count(&harness.world, is_cordon);
        sleep(seconds(2500)).await;
        assert_eq!(count(&harness.world, is_cordon), started);
        harness.direct(Directive::Proceed);
    };
    let ends_as_usual = |_: &DriverHarness, outcome: &Outcome, flawed| match flawed {
        true => assert_rolled_back(outcome, Code::PodNotReady, "is not ready on the new Node/"),
        false => assert_succeeded(outcome),
    };
    let phases = at_every_moment(pause, ends_as_usual).await;
    for phase in
        [Phase::Pending, Phase::Canary, Phase::Baking, Phase::Replacing, Phase::RollingBack]
    {
        assert!(phases.contains(&format!("{phase:?}")), "{phases:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn winding_down_leaves_the_group_whole() {
    at_every_moment(async |harness| harness.direct(Directive::WindDown), ends_honestly).await;
}

#[tokio::test(start_paused = true)]
async fn stopping_leaves_the_group_whole() {
    let stop = async |harness: &DriverHarness| {
        harness.direct(Directive::Stop { by: harness.world.clock().now() + seconds(1500) });
    };
    at_every_moment(stop, ends_honestly).await;
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_on_time_and_says_what_is_left() {
    let world = balanced_workers(0, 3, None);
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    let mut by = world.started();
    let outcome = harness.run_while(async {
        happens(&world, 1, is_cordon).await;
        by = world.clock().now() + seconds(45);
        harness.direct(Directive::Stop { by });
    });
    let outcome = outcome.await;
    assert!(world.clock().now() <= by);
    assert_eq!(surge_left(&outcome), Some((4, 3)), "{outcome:?}");
    assert_eq!(harness.damage().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_on_time_when_nothing_answers() {
    let world = workers(3, None);
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    let outcome = harness.run_while(async {
        sleep(seconds(30)).await;
        world.inject(noderoll_sim::world::Trouble::outage("*"));
        harness.direct(Directive::Stop { by: world.started() + seconds(600) });
    });
    assert!(matches!(outcome.await.left_behind[0].what, Leftover::Unchecked { .. }));
    assert!(world.elapsed() < seconds(601), "{:?}", world.elapsed());
}
