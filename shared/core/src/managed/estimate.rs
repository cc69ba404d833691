//! How long EKS will take to replace a group's nodes.

use super::{GroupReading, batch_size};
use crate::{
    fleet::UpdateStatus,
    pace::{Schedule, USUAL_BOOT, USUAL_POD_START},
};
use jiff::Timestamp;
use std::time::Duration;

/// Users report about five minutes for a node. This is what is left after its drain and a boot,
/// and includes the minute that EKS documents.
pub const REPORTED_BATCH_PAUSE: Duration = Duration::from_secs(200);
/// The set-up and the scale-down. With them, two nodes take the 25 minutes that users report.
pub const REPORTED_PHASES: Duration = Duration::from_secs(990);
/// The set-up, the scale-up and the scale-down, in batches of the group's own pace.
const FIXED_BATCHES: u32 = 3;
/// EKS's own minute, and a boot.
const FASTEST_BATCH_SECONDS: u64 = 120;
/// EKS fails a drain or a boot after 15 minutes each, so a later launch is not the update's.
const LONGEST_GAP_SECONDS: i64 = 1800;

/// The `surge` that EKS launches first stands in for the last old nodes, which wait for no boot.
pub fn schedule(seen: &GroupReading, nodes: u32, batch: u32, surge: u32) -> Schedule {
    let (batches, usual) =
        (nodes.div_ceil(batch), Schedule { boot: USUAL_BOOT, ..Schedule::default() });
    match own_batch_seconds(seen).map(Duration::from_secs) {
        Some(pace) => Schedule { fixed: pace * (FIXED_BATCHES + batches), ..usual },
        None => Schedule {
            boots: surge.min(1) + nodes.saturating_sub(surge).div_ceil(batch),
            drains: batches,
            least_drain: USUAL_POD_START,
            fixed: REPORTED_PHASES + REPORTED_BATCH_PAUSE * batches,
            ..usual
        },
    }
}

/// The median time of a batch in the last update that succeeded. EKS does not say when an update
/// ended, but the instances that it launched show its pace.
fn own_batch_seconds(seen: &GroupReading) -> Option<u64> {
    let good = seen.replacements().filter(|update| update.status == UpdateStatus::Successful);
    let began = good.map(|update| update.created).max()?;
    let mut launches: Vec<Timestamp> =
        seen.launched.values().copied().filter(|at| *at >= began).collect();
    launches.sort();
    let seconds = |from: Timestamp, to: Timestamp| to.duration_since(from).as_secs();
    let unbroken = std::iter::once(&began).chain(&launches).zip(&launches);
    let count =
        unbroken.take_while(|(from, to)| seconds(**from, **to) <= LONGEST_GAP_SECONDS).count();
    // The scale-up launches several at once, before any drain.
    let batch = batch_size(&seen.group, None) as usize;
    let zones: usize = seen.scaling.iter().map(|group| group.zones.len()).sum();
    let paced = launches.get(batch.max(2 * zones)..count)?;
    let mut gaps: Vec<i64> = paced.windows(batch + 1).map(|it| seconds(it[0], it[batch])).collect();
    gaps.sort_unstable();
    let median = gaps.get(gaps.len() / 2).filter(|_| gaps.len() >= 2)?;
    Some(median.unsigned_abs().max(FASTEST_BATCH_SECONDS))
}

#[cfg(test)]
mod tests {
    use super::{super::tests::reading, *};

    #[test]
    fn without_a_past_update_two_nodes_take_the_reported_25_minutes() {
        assert_eq!(schedule(&reading(1, &[(9, 0), (9, 1)], &[]), 2, 1, 2).seconds(), 25 * 60);
    }

    #[test]
    fn a_past_update_sets_the_pace_and_later_launches_do_not() {
        let launches = [1100, 1700, 2300, 2900, 3500, 90_000, 90_001, 90_002, 90_003, 90_004];
        let seen = |status| reading(1, &launches.map(|at| (9, at)), &[(1000, 1, status)]);
        assert_eq!(schedule(&seen(UpdateStatus::Successful), 10, 2, 2).seconds(), 8 * 600);
        assert_eq!(schedule(&seen(UpdateStatus::Failed), 10, 2, 2).seconds(), 990 + 5 * 300);
    }
}
