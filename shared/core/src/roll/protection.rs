//! Scale-in protection, so that nobody else's smaller size costs an undrained node.
//!
//! Others write sizes that know nothing of our surge, and noticing that afterwards is too late.

use super::{Action, READ_LAG_SECONDS, Reply, after, planner::Turn};
use crate::{fleet::Member, outcome::Leftover};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};

/// The most that SetInstanceProtection takes.
const BATCH: usize = 50;
/// For an instance to come into service, since only then can its protection be taken off.
const PENDING_SECONDS: u32 = 180;

/// Which protection is ours.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protection {
    /// We made the group protect new instances. Then every member's protection is ours.
    of_launches: bool,
    /// The members for which the opposite holds.
    exceptions: BTreeSet<String>,
}

/// What we have set and when, whatever a lagging read says.
#[derive(Debug, Default)]
pub(super) struct Writes {
    launches: Option<(bool, Timestamp)>,
    instances: HashMap<String, (bool, Timestamp)>,
}

impl Writes {
    pub fn book(&mut self, action: &Action, reply: Reply, now: Timestamp) {
        match action {
            Action::ProtectLaunches(on) => {
                self.launches = (reply == Reply::Done).then_some((*on, now))
            }
            Action::Protect { instances, on } if reply == Reply::Done => {
                self.instances.extend(instances.iter().map(|id| (id.clone(), (*on, now))));
            }
            _ => {}
        }
    }
}

impl Turn<'_> {
    /// True once every instance in service is protected, and every new one will be.
    pub fn protect(&mut self) -> bool {
        let (group, writes) = (self.view.group, &self.memory.protection);
        let is_unread = |write: Option<&(bool, Timestamp)>| {
            write.is_some_and(|(on, at)| *on && self.view.read_at < after(*at, READ_LAG_SECONDS))
        };
        let ours = self.run.protection.get_or_insert_default();
        if !ours.of_launches && !group.protects_new {
            let theirs =
                group.members.iter().filter(|it| it.protected && !ours.exceptions.contains(&it.id));
            ours.exceptions = theirs.map(|member| member.id.clone()).collect();
            ours.of_launches = true;
        }
        let covers_launches = group.protects_new || is_unread(writes.launches.as_ref());
        self.plan.actions.extend((!covers_launches).then_some(Action::ProtectLaunches(true)));

        let members = self.roster.seats.iter().map(|seat| seat.member);
        let open = members.filter(|it| {
            !it.protected && it.state == "InService" && !is_unread(writes.instances.get(&it.id))
        });
        let open: Vec<String> = open.map(|member| member.id.clone()).collect();
        for id in &open {
            match ours.of_launches {
                true => ours.exceptions.remove(id),
                false => ours.exceptions.insert(id.clone()),
            };
        }
        self.set_protection(&open, true);
        covers_launches && open.is_empty()
    }

    fn set_protection(&mut self, ids: &[String], on: bool) {
        let batches = ids.chunks(BATCH).map(|ids| Action::Protect { instances: ids.to_vec(), on });
        self.plan.actions.extend(batches);
    }

    /// Auto Scaling would end an instance, if protection let it.
    pub fn is_above_desired(&self) -> bool {
        let units = self.roster.seats.iter().map(|seat| seat.units()).filter(|units| *units > 0);
        units
            .min()
            .is_some_and(|least| self.roster.capacity() >= self.run.ledger.held.desired + least)
    }

    /// Raises the desired capacity to `wanted`, and past any scale-in that protection stopped, so
    /// that those instances can go by name, drained.
    pub fn hold_capacity(&mut self, wanted: u32) {
        let is_undercut = self.run.protection.is_some() && self.is_above_desired();
        self.raise_to(if is_undercut { wanted.max(self.roster.capacity()) } else { wanted });
    }

    /// Takes our protection off once `is_time` and nothing would be terminated. True until then.
    pub fn unprotect(&mut self, is_time: bool, left: &mut Vec<Leftover>) -> bool {
        let Some(ours) = &self.run.protection else { return false };
        let (group, writes) = (self.view.group, &self.memory.protection);
        // A read can lag our own write, unless we were never allowed to make it.
        let is_believed = self.was_refused();
        let launches_off = writes.launches.filter(|(on, _)| !on).map(|(_, at)| at);
        let launches =
            ours.of_launches && launches_off.is_none() && (group.protects_new || !is_believed);
        let is_within =
            |seconds| launches_off.is_some_and(|at| self.view.read_at < after(at, seconds));
        let is_left = |it: &&Member| {
            let may_be = if it.state.starts_with("Pending") {
                is_within(PENDING_SECONDS)
            } else {
                !is_believed
            };
            ours.of_launches != ours.exceptions.contains(&it.id)
                && (it.protected || may_be)
                && !(it.is_leaving() || it.is_warm() || self.memory.terminated.contains(&it.id))
                && writes.instances.get(&it.id).is_none_or(|(on, _)| *on)
        };
        let members: Vec<&Member> = group.members.iter().filter(is_left).collect();
        // Someone else's launch may have been protected, and not show yet.
        let has_neighbours = self.run.ledger.is_shared || group.is_autoscaled();
        let may_miss_one = (has_neighbours || self.is_short()) && is_within(READ_LAG_SECONDS);

        if launches || !members.is_empty() {
            left.push(Leftover::ScaleInProtection { instances: members.len(), launches });
        } else if !may_miss_one {
            self.run.protection = None;
            return false;
        }
        self.plan.soon();
        if is_time && self.settled && !self.is_above_desired() {
            self.plan.actions.extend(launches.then_some(Action::ProtectLaunches(false)));
            let settable =
                members.iter().filter(|it| it.state == "InService" || it.is_on_standby());
            self.set_protection(&settable.map(|it| it.id.clone()).collect::<Vec<_>>(), false);
        }
        true
    }
}
