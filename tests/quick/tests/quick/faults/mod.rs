//! The quick set of faults. `scripts/faults` runs the full one.

mod cases;

use noderoll_quick::faults::{
    Blow, Case, FIRST_MOVE_SEED, FIRST_UPGRADE_SEED, Hosts, Report, Scenario, random_runs, run,
    sweep,
};
use std::collections::BTreeMap;

const BLOWS: [Blow; 3] = [Blow::CrashBefore, Blow::CrashAfter, Blow::LostReply];
/// Most of these only renew a lease, confirm the schedule or add to the history.
const REPETITIVE: [&str; 4] =
    ["dynamodb:PutItem", "update configmaps", "events:", "create pods/eviction"];
const SAMPLE_EVERY: u32 = 7;

#[track_caller]
fn assert_sound(report: &Report) {
    assert!(report.runs > 10 && report.failed == 0, "{report}");
}

fn sweep_quickly(hosts: Hosts, scenarios: &[Scenario]) {
    for scenario in scenarios {
        let mut seen = BTreeMap::new();
        let report = sweep((*scenario, hosts), &BLOWS, 1, |call| {
            let count = seen.entry(call.action.clone()).or_insert(0);
            *count += 1;
            *count % SAMPLE_EVERY == 1 || !REPETITIVE.iter().any(|r| call.action.starts_with(r))
        });
        assert_sound(&report);
    }
}

#[test]
fn a_managed_rollout_ends_the_same_after_any_crash_or_lost_reply() {
    sweep_quickly(Hosts::Stack, &Scenario::ALL[..6]);
}

#[test]
fn a_self_managed_rollout_ends_the_same_after_any_crash_or_lost_reply() {
    sweep_quickly(Hosts::Stack, &Scenario::ALL[6..14]);
}

#[test]
fn a_control_plane_several_groups_and_a_node_event_end_the_same_too() {
    sweep_quickly(Hosts::Stack, &Scenario::ALL[14..]);
}

#[test]
fn a_run_that_is_killed_at_any_write_and_given_again_hours_later_ends_the_same() {
    use Scenario::*;
    sweep_quickly(Hosts::Terminal, &[MaxUnavailable, Surge, BreaksPods, SingleReplica]);
}

#[test]
fn seeded_mixes_of_every_fault_break_nothing() {
    assert_sound(&random_runs(1..321, 1));
}

#[test]
fn nor_do_they_for_the_command_alone_or_against_a_stack() {
    for first in [Hosts::Terminal, Hosts::Both].map(Hosts::first_seed) {
        assert_sound(&random_runs(first..first + 120, 1));
    }
}

#[test]
fn a_move_ends_the_same_after_any_crash_or_lost_reply() {
    sweep_quickly(Hosts::Stack, &Scenario::MOVES);
    sweep_quickly(Hosts::Terminal, &[Scenario::MoveToManaged]);
}

#[test]
fn seeded_faults_break_no_move_on_any_host() {
    for first in Hosts::ALL.map(|hosts| hosts.first_seed() + FIRST_MOVE_SEED) {
        assert_sound(&random_runs(first..first + 60, 1));
    }
}

#[test]
fn an_upgrade_of_the_cluster_ends_the_same_after_any_crash_or_lost_reply() {
    sweep_quickly(Hosts::Stack, &Scenario::UPGRADES[1..4]);
    sweep_quickly(Hosts::Terminal, &Scenario::UPGRADES[4..]);
}

#[test]
fn seeded_faults_break_no_upgrade_on_any_host() {
    for first in Hosts::ALL.map(|hosts| hosts.first_seed() + FIRST_UPGRADE_SEED) {
        assert_sound(&random_runs(first..first + 48, 1));
    }
}

#[test]
fn an_undo_copes_with_an_autoscaler_blocked_drains_and_a_lagging_watch() {
    for seed in [2_502_950, 2_503_999, 2_504_077, 1_506_198] {
        let report = random_runs(seed..seed + 1, 1);
        assert_eq!((report.runs, report.failed), (1, 0), "{report}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let story = |seed| run(&Case::of_seed(seed)).story(true);
    for seed in (1..=32).chain((0..8).map(|more| Hosts::Both.first_seed() + more)) {
        let elsewhere = std::thread::spawn(move || story(seed));
        assert!(story(seed) == elsewhere.join().unwrap(), "seed {seed}");
    }
    assert!(story(1) != story(1 + Scenario::ALL.len() as u64));
}
