//! Keeping the zones even.
//!
//! Auto Scaling launches into a zone with the fewest instances, and we cannot name one. If the
//! group ends uneven, AZRebalance terminates a node undrained as soon as it is resumed.

use super::{planner::Turn, roster::Seat};
use crate::fleet::{Member, ScalingGroup};
use std::{cmp::Reverse, collections::BTreeMap};

/// It would terminate nodes of its own choice to even out the zones.
pub(super) const REBALANCE: &str = "AZRebalance";

/// Instances in each of a group's zones.
pub(super) struct Spread<'a>(BTreeMap<&'a str, u32>);

impl<'a> Spread<'a> {
    pub fn of(group: &'a ScalingGroup, members: impl Iterator<Item = &'a Member>) -> Self {
        let mut zones: BTreeMap<_, _> = group.zones.iter().map(|zone| (zone.as_str(), 0)).collect();
        members.for_each(|member| *zones.entry(&member.zone).or_default() += 1);
        Self(zones)
    }

    pub fn is_even(&self) -> bool {
        self.0
            .values()
            .max()
            .zip(self.0.values().min())
            .is_none_or(|(most, least)| most - least <= 1)
    }

    pub fn count(&self, seat: &Seat) -> u32 {
        self.0.get(seat.member.zone.as_str()).copied().unwrap_or_default()
    }

    pub fn is_fullest(&self, seat: &Seat) -> bool {
        self.0.values().all(|count| *count <= self.count(seat))
    }

    pub fn remove(&mut self, seat: &Seat) {
        if let Some(count) = self.0.get_mut(seat.member.zone.as_str()) {
            *count = count.saturating_sub(1);
        }
    }

    pub fn add(&mut self, seat: &Seat<'a>) {
        *self.0.entry(&seat.member.zone).or_default() += 1;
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
        while !self.is_even() {
            self.0.values_mut().max().into_iter().for_each(|count| *count -= 1);
            self.0.values_mut().min().into_iter().for_each(|count| *count += 1);
            moves += 1;
        }
        moves
    }
}

/// The serving nodes that are still to go.
pub(super) struct ZoneQueue<'a> {
    waiting: BTreeMap<&'a str, Vec<&'a Seat<'a>>>,
    /// The nodes that stay.
    kept: Spread<'a>,
    on_trial: bool,
}

impl<'a> ZoneQueue<'a> {
    /// Old nodes go from each zone in turn, and those of the zones that already have the most new
    /// ones go last, when they are no longer replaced. The canary's donor is from the canary's own
    /// zone, because its pods may be bound to that zone.
    pub fn pop(&mut self, most_units: u32) -> Option<&'a Seat<'a>> {
        let fits = |seat: &&Seat| seat.units() <= most_units;
        let zones = self.waiting.values_mut().filter(|seats| seats.iter().any(fits));
        let seats = zones.min_by_key(|seats| {
            let (old, kept) = (seats.len() as u32, self.kept.count(seats[0]));
            if self.on_trial {
                (Reverse(old + kept), Reverse(kept), 0)
            } else {
                (Reverse(old), Reverse(0), kept)
            }
        })?;
        Some(seats.remove(seats.iter().rposition(fits)?))
    }
}

impl<'a> Turn<'a> {
    pub fn spread(&self, of: impl Fn(&Seat) -> bool) -> Spread<'a> {
        let seats = self.roster.seats.iter().filter(|seat| of(seat) && !seat.member.is_warm());
        Spread::of(self.view.group, seats.map(|seat| seat.member))
    }

    pub fn queue_by_zone(&self) -> ZoneQueue<'a> {
        let on_trial = self.trial().is_some();
        let mut seats: Vec<&Seat> = self.roster.unwanted().filter(|seat| seat.serves()).collect();
        let mut prefer = |is_better: &dyn Fn(&Seat) -> bool| {
            if seats.iter().any(|seat| is_better(seat)) {
                seats.retain(|seat| is_better(seat));
            }
        };
        // What may stop the rollout is tried while it has cost least.
        prefer(&|seat| self.is_in_doubt(seat));
        prefer(&|seat| !on_trial || self.could_prove_canary(seat));
        seats.reverse();
        if on_trial {
            // The more workloads the canary is given, the more its trial shows.
            seats.sort_by_cached_key(|seat| self.workloads_of(seat));
        }
        let mut waiting: BTreeMap<&str, Vec<&Seat>> = BTreeMap::new();
        for seat in seats {
            waiting.entry(&seat.member.zone).or_default().push(seat);
        }
        ZoneQueue { waiting, kept: self.spread(|seat| !seat.unwanted), on_trial }
    }
}
