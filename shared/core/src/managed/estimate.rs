//! How long EKS will take to replace a group's nodes.

use super::{GroupReading, batch_size};
use crate::fleet::UpdateStatus;
use jiff::Timestamp;

/// Users report about five minutes for a node: its drain, EKS's own minute, and the next boot.
const REPORTED_BATCH_SECONDS: u64 = 300;
/// The set-up, scale-up and scale-down, in batches. Two nodes are reported to take 25 minutes.
const FIXED_BATCHES: u64 = 3;
/// EKS's own minute, and a boot.
const FASTEST_BATCH_SECONDS: u64 = 120;
/// EKS fails a drain or a boot after 15 minutes each, so a later launch is not the update's.
const LONGEST_GAP_SECONDS: i64 = 1800;

pub fn estimate_seconds(seen: &GroupReading, nodes: u32, batch: u32) -> u64 {
    let pace = own_batch_seconds(seen).unwrap_or(REPORTED_BATCH_SECONDS);
    (FIXED_BATCHES + u64::from(nodes.div_ceil(batch))) * pace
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
        assert_eq!(estimate_seconds(&reading(1, &[(9, 0), (9, 1)], &[]), 2, 1), 25 * 60);
    }

    #[test]
    fn a_past_update_sets_the_pace_and_later_launches_do_not() {
        let launches = [1100, 1700, 2300, 2900, 3500, 90_000, 90_001, 90_002, 90_003, 90_004];
        let seen = |status| reading(1, &launches.map(|at| (9, at)), &[(1000, 1, status)]);
        assert_eq!(estimate_seconds(&seen(UpdateStatus::Successful), 10, 2), 8 * 600);
        assert_eq!(estimate_seconds(&seen(UpdateStatus::Failed), 10, 2), 8 * 300);
    }
}
