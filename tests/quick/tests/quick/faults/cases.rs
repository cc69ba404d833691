//! Faults that the seeded runs meet too rarely to be left to the quick set.

use noderoll_quick::faults::{Case, Cue, Mishap, Scenario, run};
use noderoll_sim::world::{Entry, Side, Trouble, WorldEvent};
use std::time::Duration;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn case(scenario: Scenario, mishaps: impl IntoIterator<Item = (u64, Mishap)>) -> Case {
    let mishaps = mishaps.into_iter().map(|(at, mishap)| (seconds(at), mishap)).collect();
    Case { mishaps, ..Case::undisturbed(scenario) }
}

fn outage(pattern: &str, length: u64) -> Mishap {
    Mishap::Trouble(Trouble::outage(pattern).lasting(seconds(length)))
}

#[track_caller]
fn assert_ends(case: &Case, status: &str) {
    let run = run(case);
    assert!(run.violations.is_empty() && run.end.starts_with(status), "{}", run.story(false));
}

#[test]
fn a_request_that_its_rollback_overtakes_starts_nothing() {
    for scenario in [Scenario::Managed, Scenario::SingleReplica] {
        let mishaps = [(0, outage("autoscaling:*", 30)), (5, Mishap::CancelUpdate)];
        assert_ends(&case(scenario, mishaps), "UPDATE_ROLLBACK_COMPLETE");
    }
}

#[test]
fn an_outage_at_the_start_is_no_verdict() {
    for pattern in ["* nodes", "events:*", "dynamodb:*", "cloudformation:*"] {
        assert_ends(&case(Scenario::SingleReplica, [(0, outage(pattern, 100))]), "UPDATE_COMPLETE");
    }
}

#[test]
fn the_groups_lease_is_released_after_an_outage() {
    assert_ends(&case(Scenario::SingleReplica, [(20, outage("* leases", 60))]), "UPDATE_COMPLETE");
}

#[test]
fn a_move_beside_eks_is_undone_whenever_the_stack_rolls_back() {
    for at in 30..36 {
        let mishaps = [(at, outage("* deployments", 60)), (at, Mishap::CancelUpdate)];
        assert_ends(&case(Scenario::ManagedMove, mishaps), "UPDATE_ROLLBACK_COMPLETE");
    }
}

#[test]
fn no_worker_takes_over_from_one_that_may_still_send_a_write() {
    let writes =
        ["autoscaling:Suspend*", "autoscaling:Update*", "autoscaling:Terminate*", "patch *"];
    // The longer freeze lasts until Lambda ends the invocation.
    for (write, length) in writes.into_iter().flat_map(|write| [(write, 240), (write, 2000)]) {
        let stall = Mishap::Stall(Cue::Call(write, Side::Before), seconds(length));
        assert_ends(&case(Scenario::SlowSurge, [(0, stall)]), "UPDATE_COMPLETE");
    }
}

#[test]
fn a_worker_that_wakes_after_its_write_guard_has_run_out_drops_the_call_that_it_was_about_to_send()
{
    let stall = Mishap::Stall(Cue::Call("autoscaling:Suspend*", Side::Before), seconds(600));
    assert_ends(&case(Scenario::Surge, [(0, stall)]), "CREATE_COMPLETE");
}

#[test]
fn a_drain_whose_time_ran_out_during_a_freeze_gets_another_look() {
    let stall = Mishap::Stall(Cue::Call("update leases", Side::Before), seconds(200));
    assert_ends(&case(Scenario::ForcedDrain, [(0, stall)]), "UPDATE_COMPLETE");
}

#[test]
fn an_outage_past_a_drains_deadline_is_no_verdict() {
    for at in (40..100).step_by(10) {
        let run = run(&case(Scenario::BlockedDrain, [(at, outage("* pods", 100))]));
        assert!(run.violations.is_empty(), "{}", run.story(false));
    }
}

#[test]
fn an_instance_that_is_given_back_while_it_boots_takes_no_pod_with_it() {
    for seed in 1..=60 {
        let stopped = case(Scenario::LoadBalancer, [(48 + seed % 12, Mishap::CancelUpdate)]);
        let run = run(&Case { seed, ..stopped });
        let ended_unjoined = |entry: &&Entry| match &entry.what {
            WorldEvent::Leaving { instance, .. } => (run.timeline.iter()).any(|it| {
                it.at > entry.at && it.what == WorldEvent::Joined { instance: instance.clone() }
            }),
            _ => false,
        };
        assert_eq!(run.timeline.iter().find(ended_unjoined), None, "{}", run.story(false));
    }
}

#[test]
fn a_slow_copy_of_a_request_does_not_signal_for_the_first() {
    for length in 55..80 {
        let stall =
            Mishap::Stall(Cue::Call("autoscaling:Describe*", Side::Before), seconds(length));
        let mishaps = [(0, stall), (1, Mishap::RepeatEvent(1))];
        assert_ends(&case(Scenario::ControlPlane, mishaps), "UPDATE_COMPLETE");
    }
}

#[test]
fn sizes_that_were_read_before_a_freeze_are_not_taken_for_fresh() {
    let stale = || Mishap::Trouble(Trouble::stale("autoscaling:*", seconds(10)));
    for at in 2..30 {
        let stall = Mishap::Stall(Cue::Call("autoscaling:DescribeAuto*", Side::After), seconds(25));
        assert_ends(&case(Scenario::Surge, [(0, stale()), (at, stall)]), "CREATE_COMPLETE");
    }
}

#[test]
fn a_raise_that_evens_out_the_zones_is_waited_for_however_late_it_arrives() {
    let stall = Mishap::Stall(Cue::Call("autoscaling:Update*", Side::Before), seconds(200));
    assert_ends(&case(Scenario::LoadBalancer, [(30, stall)]), "UPDATE_COMPLETE");
}

#[test]
fn the_zones_are_evened_out_even_if_kubernetes_is_away_at_the_end() {
    let crash = Mishap::Crash(Cue::Call("autoscaling:Terminate*", Side::After));
    for at in (40..100).step_by(4) {
        let mishaps = [(at, crash.clone()), (at + 30, outage("watch pods", 90))];
        assert_ends(&case(Scenario::LoadBalancer, mishaps), "UPDATE_COMPLETE");
    }
}

#[test]
fn a_crash_within_a_write_costs_only_the_pause_before_lambdas_retry() {
    let usual = run(&Case::undisturbed(Scenario::Surge)).took;
    let crash = Mishap::Crash(Cue::Call("autoscaling:Suspend*", Side::Before));
    let took = run(&case(Scenario::Surge, [(0, crash)])).took;
    assert!(usual + seconds(30) < took && took < usual + seconds(90), "{usual:?} and {took:?}");
}

#[test]
fn a_halt_reopens_the_node_that_a_zonal_pod_needs_and_gives_back_the_others() {
    let run = run(&Case::of_seed(445));
    let story = run.story(false);
    assert!(story.contains("[pod-not-ready]") && !story.contains("Left behind"), "{story}");
}

#[test]
fn seeds_that_once_broke_a_check_pass() {
    let seeds = [
        (79347, "protection comes off only on a fresh reading"),
        (31349, "a policy's change just before our decrement"),
        (42141, "a scheduled action just before our decrement"),
        (43829, "a stop leaves no untried node, though a policy added one"),
        (61017, "nor one whose pods crash now and then"),
        (78447, "a node that was drained early reopens for a zonal pod"),
        (81059, "two workers count on the same room"),
        (88443, "the surge that came up on the old version is what goes back"),
        (93053, "a stop drains no node while the surge that is to stay is booting"),
        (20057, "a Spot loss takes the node of a single replica's move, after a crash"),
        (17795, "a link finds a finished rollout open again"),
        (29548, "a freeze outlasts the patience for releasing the Lease"),
        (2_000_988, "a plan is made while the other host has suspended Launch"),
        (2_007_344, "a read lags behind the other host's last change, in an outage"),
        (2_009_247, "a lost rollout's canary had made the zones look more even"),
        (2_752_454, "the other host upgrades the cluster while a plan is reading it"),
    ];
    for (seed, what) in seeds {
        let run = run(&Case::of_seed(seed));
        assert!(run.violations.is_empty(), "{what}: {}", run.story(false));
    }
}

#[test]
fn a_copy_of_a_request_that_froze_until_the_stack_had_finished_gives_the_same_answer() {
    let stall = Mishap::Stall(Cue::Call("cloudformation:*", Side::Before), seconds(240));
    let run = run(&case(Scenario::LateAnswer, [(0, stall), (1, Mishap::RepeatEvent(1))]));
    let answers = run.received.iter().filter(|put| put.url.contains("/answer/1?"));
    let answers: Vec<_> =
        answers.map(|put| (&*put.stack_status, put.body["Status"].as_str())).collect();
    assert_eq!(answers, ["UPDATE_IN_PROGRESS", "UPDATE_COMPLETE"].map(|it| (it, Some("SUCCESS"))));
}
