//! Keeping the zones even.
//!
//! Auto Scaling launches into a zone with the fewest instances, and we cannot name one. If the
//! group ends uneven, AZRebalance terminates a node undrained as soon as it is resumed.

use super::group::{Group, InstanceStatus};
use crate::fleet::{Member, ScalingGroup};
use std::{cmp::Reverse, collections::BTreeMap};

pub(crate) const REBALANCE: &str = "AZRebalance";

/// How many instances are in each of a group's zones.
pub(crate) struct Spread<'a>(BTreeMap<&'a str, u32>);

impl<'a> Spread<'a> {
    pub fn of(group: &Group<'a>, counts: impl Fn(&InstanceStatus) -> bool) -> Self {
        let instances = group.instances.iter().filter(|it| counts(it) && !it.member.is_warm());
        Self::of_members(&group.seen.group, instances.map(|it| it.member))
    }

    pub fn of_members(group: &'a ScalingGroup, members: impl Iterator<Item = &'a Member>) -> Self {
        let mut spread = Self(group.zones.iter().map(|zone| (zone.as_str(), 0)).collect());
        members.for_each(|member| spread.add(member));
        spread
    }

    pub fn count(&self, it: &InstanceStatus) -> u32 {
        self.0.get(it.member.zone.as_str()).copied().unwrap_or_default()
    }

    pub fn is_fullest(&self, it: &InstanceStatus) -> bool {
        self.0.values().all(|count| *count <= self.count(it))
    }

    pub fn remove(&mut self, it: &InstanceStatus<'a>) {
        self.0.entry(&it.member.zone).and_modify(|count| *count = count.saturating_sub(1));
    }

    pub fn add(&mut self, member: &'a Member) {
        *self.0.entry(&member.zone).or_default() += 1;
    }

    /// How many launches it takes until one is in any of `zones`, however ties are broken.
    pub fn launches_to_reach(&self, zones: &[String]) -> u32 {
        let is_wanted = |zone: &str| zones.iter().any(|it| it == zone);
        let least =
            self.0.iter().filter(|(zone, _)| is_wanted(zone)).map(|(_, count)| *count).min();
        let others = self.0.iter().filter(|(zone, _)| !is_wanted(zone));
        1 + others.map(|(_, count)| (least.unwrap_or(0) + 1).saturating_sub(*count)).sum::<u32>()
    }

    /// How many instances AZRebalance would move.
    pub fn misplaced(mut self) -> u32 {
        let mut moves = 0;
        while self.0.values().max().copied() > self.0.values().min().map(|least| least + 1) {
            self.0.values_mut().max().into_iter().for_each(|count| *count -= 1);
            self.0.values_mut().min().into_iter().for_each(|count| *count += 1);
            moves += 1;
        }
        moves
    }
}

/// The serving nodes that are still to go.
pub(super) struct ZoneQueue<'g> {
    waiting: BTreeMap<&'g str, Vec<&'g InstanceStatus<'g>>>,
    /// The nodes that stay.
    kept: Spread<'g>,
    is_canary: bool,
}

impl<'g> ZoneQueue<'g> {
    pub fn new(group: &'g Group, instances: Vec<&'g InstanceStatus<'g>>, is_canary: bool) -> Self {
        let mut waiting = BTreeMap::<&str, Vec<_>>::new();
        instances.into_iter().for_each(|it| waiting.entry(&it.member.zone).or_default().push(it));
        Self { waiting, kept: Spread::of(group, |it| !it.unwanted), is_canary }
    }

    /// Old nodes go from each zone in turn, and those of the zones that already have the most new
    /// ones go last, when they are no longer replaced. The node whose pods prove the canary is from
    /// the canary's own zone, because its pods may be bound to that zone.
    pub fn pop(&mut self, most_units: u32) -> Option<&'g InstanceStatus<'g>> {
        let fits = |it: &&InstanceStatus| it.units() <= most_units;
        let zone =
            self.waiting.values_mut().filter(|zone| zone.iter().any(fits)).min_by_key(|zone| {
                let (old, kept) = (zone.len() as u32, self.kept.count(zone[0]));
                match self.is_canary {
                    true => (Reverse(old + kept), Reverse(kept), 0),
                    false => (Reverse(old), Reverse(0), kept),
                }
            })?;
        Some(zone.remove(zone.iter().rposition(fits)?))
    }
}
