//! Crashes, lost replies, stale reads and late calls.

use super::*;
use noderoll_core::Amount;
use noderoll_sim::world::{Side, Trouble};
use tokio::time::{sleep, timeout};

fn scenario(seed: u64, flaw: Option<Flaw>) -> DriverHarness {
    DriverHarness::to_version(&balanced_workers(seed, 4, flaw), WORKERS, 2).surge(Amount::Count(2))
}

const FLAWS: [Option<Flaw>; 3] = [None, Some(Flaw::NeverJoins), Some(Flaw::BreaksPods)];

async fn assert_as_undisturbed(
    harness: &DriverHarness,
    outcome: &Outcome,
    flaw: Option<Flaw>,
    case: &str,
) {
    let (expected, version) = match flaw {
        None => (Status::Succeeded, 2),
        Some(_) => (Status::RolledBack, 1),
    };
    assert_eq!(outcome.status, expected, "{case}: {outcome:?}");
    assert_eq!(harness.world.versions(WORKERS), [version; 4], "{case}");
    let damage = harness.damage().await;
    assert_eq!(damage, [""; 0], "{case}");
    assert_eq!(harness.world.account().lowest_schedulable[WORKERS], 4, "{case}");
}

#[tokio::test(start_paused = true)]
async fn a_crash_before_or_after_any_write_changes_nothing() {
    for flaw in FLAWS {
        for side in [Side::Before, Side::After] {
            for nth in 1.. {
                let harness = scenario(0, flaw);
                harness
                    .world
                    .inject(Trouble::stale("autoscaling:Describe*", seconds(10)).chance(0.3));
                let trap = harness.world.trap_write(nth, side);
                let call = tokio::select! {
                                   biased;
                                   call = trap.sprung() => call,
                                   _ = harness.run() => {
                assert!(nth > 20);
                break;
                }
                               };
                drop(trap);
                let case = format!("{flaw:?}, {side:?} write {nth}, {}", call.action);
                assert_as_undisturbed(&harness, &harness.run().await, flaw, &case).await;
                // One more may go to even out the zones.
                let most = if flaw.is_none() { 5 } else { 1 };
                assert!(launches(&harness.world) <= most, "{case}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_lost_replies_stale_reads_and_crashes_together_change_nothing() {
    for seed in 0..30 {
        let flaw = FLAWS[seed as usize % FLAWS.len()];
        let harness = scenario(seed, flaw);
        harness.submit().await;
        harness.world.edit_timings(|timings| timings.jitter = 0.3);
        harness.world.inject(Trouble::throttle("*").chance(0.08));
        harness.world.inject(Trouble::outage("*").chance(0.03));
        harness.world.inject(Trouble::lose_reply("*").chance(0.2));
        harness.world.inject(Trouble::stale("*", seconds(10)).chance(0.3));
        let mut rng = fastrand::Rng::with_seed(seed);
        let outcome = loop {
            match timeout(Duration::from_millis(rng.u64(1..200_000)), harness.run()).await {
                Ok(outcome) => break outcome,
                Err(_) => sleep(seconds(rng.u64(0..90))).await,
            }
        };
        assert_as_undisturbed(&harness, &outcome, flaw, &format!("seed {seed}")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_decrement_that_a_stalled_worker_sends_late_is_repaired() {
    let harness = scenario(0, None);
    let stalled = harness.world.as_caller("stalled");
    let trap = harness.world.trap_call("*TerminateInstanceInAutoScalingGroup", 3, Side::Before);
    let mut sleeper = Box::pin(harness.run_in(&stalled));
    tokio::select! {
        biased;
        _ = trap.sprung() => {}
        outcome = &mut sleeper => panic!("{outcome:?}"),
    }
    // The sleeper is never polled again, so its call is made by hand, once its successor has made it.
    let leaving = |what: &WorldEvent| matches!(what, WorldEvent::Leaving { .. });
    let outcome = harness.run_while(async {
        happens(&harness.world, 3, leaving).await;
        let mut last = harness.world.timeline().into_iter().filter(|entry| leaving(&entry.what));
        let WorldEvent::Leaving { instance, .. } = last.next_back().unwrap().what else { return };
        harness.world.cloud().scaling.terminate(&instance, true).await.unwrap();
    });
    assert_succeeded(&outcome.await);
    sleep(seconds(600)).await;
    assert_eq!(harness.world.versions(WORKERS), [2; 4]);
    assert_eq!(harness.world.group(WORKERS).sizes, harness.before.sizes);
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_ends_is_no_verdict_and_one_that_does_not_is_reported() {
    for pattern in ["autoscaling:*", "* nodes", "*"] {
        let harness = scenario(0, None);
        harness.submit().await;
        harness.world.inject(Trouble::outage(pattern).after(seconds(100)).lasting(seconds(600)));
        assert_as_undisturbed(&harness, &harness.run().await, None, pattern).await;

        let harness = scenario(0, None);
        harness.submit().await;
        harness.world.inject(Trouble::outage(pattern).after(seconds(100)));
        let code = if pattern == "* nodes" { Code::Stalled } else { Code::CallFailed };
        assert_failed(&harness.run().await, code, "did not answer");
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_replays_exactly() {
    let mut runs = Vec::new();
    for _ in 0..2 {
        let harness = scenario(7, None);
        harness.submit().await;
        harness.world.inject(Trouble::lose_reply("*").chance(0.2));
        harness.run().await;
        runs.push(harness.world.calls());
    }
    assert!(runs[0] == runs[1]);
}
