//! Tells our own changes of a group's sizes from everyone else's.
//!
//! Auto Scaling has no conditional write and no token for a termination, and its reads lag. So
//! each change is written down before it is sent, and nothing more is changed until the sizes
//! that we read are the sizes that we expect.

use super::{
    action::{Action, Output},
    group::Group,
};
use crate::{
    READ_LAG_SECONDS, after,
    fleet::{Activity, Resize, Resizer, ScalingGroup, Sizes},
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub desired: u32,
    pub max: u32,
}

impl From<Sizes> for Size {
    fn from(sizes: Sizes) -> Self {
        Self { desired: sizes.desired, max: sizes.max }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CapacityTracker {
    /// What the group's owners want, and what it returns to.
    pub original: Size,
    /// What the group holds, as far as we know.
    pub expected: Size,
    pub changed: Timestamp,
    /// Sent, or about to be, and not yet answered.
    resizing: Option<Size>,
    decrementing: BTreeMap<String, u32>,
    /// Given up on, though they may still arrive.
    late_resize: Option<Size>,
    late_decrements: u32,
    /// When we saw a change that is not ours, and began to look for whose it is.
    noticed: Option<Timestamp>,
    /// When the last change by a policy or a scheduled action that we have accounted for was made.
    #[serde(default)]
    accounted: Timestamp,
    /// Someone else has resized the group.
    #[serde(default)]
    pub is_shared: bool,
}

impl CapacityTracker {
    pub fn open(sizes: Sizes, now: Timestamp) -> Self {
        let accounted = now - SignedDuration::from_secs(READ_LAG_SECONDS.into());
        Self { original: sizes.into(), expected: sizes.into(), accounted, ..Self::default() }
    }

    /// The sizes with a raise that is on its way.
    pub(super) fn highest(&self) -> Size {
        let (now, next) = (self.expected, self.resizing.unwrap_or(self.expected));
        Size { desired: now.desired.max(next.desired), max: now.max.max(next.max) }
    }

    /// Takes an earlier rollout's surge for our own, as far as the sizes can still be its doing.
    pub(super) fn inherit(&mut self, original: Size, raised: Size, group: &ScalingGroup) {
        let is_surge = (original.desired..=raised.desired).contains(&group.sizes.desired);
        // An autoscaler's scale-up from a stale size leaves more instances than it asks for.
        if is_surge && !(group.is_autoscaled() && group.capacity() > group.sizes.desired) {
            self.original.desired = original.desired;
        } else {
            self.is_shared = true;
        }
        if (original.max..=raised.max).contains(&group.sizes.max) {
            self.original.max = original.max.max(self.original.desired);
        }
    }

    /// The group has fewer instances than it asks for.
    pub(super) fn is_short(&self, group: &Group) -> bool {
        group.capacity() < self.expected.desired
    }

    /// An instance is on its way.
    pub(super) fn is_growing(&self, group: &Group) -> bool {
        self.is_short(group) || group.awaited().next().is_some()
    }

    /// Auto Scaling would end an instance, if protection let it.
    pub(super) fn is_above_desired(&self, group: &Group) -> bool {
        let units = group.instances.iter().map(|it| it.units()).filter(|units| *units > 0);
        units.min().is_some_and(|least| group.capacity() >= self.expected.desired + least)
    }

    pub fn resize(&mut self, size: Size, now: Timestamp, out: &mut Output) {
        (self.resizing, self.changed, out.settled) = (Some(size), now, false);
        out.push(Action::Resize {
            max: (size.max != self.expected.max).then_some(size.max),
            desired: (size.desired != self.expected.desired).then_some(size.desired),
        });
    }

    pub fn raise_to(&mut self, desired: u32, now: Timestamp, out: &mut Output) {
        if out.settled && desired > self.expected.desired {
            self.resize(Size { desired, max: self.expected.max.max(desired) }, now, out);
        }
    }

    pub fn will_decrement(&mut self, instance: &str, units: u32, now: Timestamp) {
        self.decrementing.insert(instance.to_owned(), units);
        self.changed = now;
    }

    /// `happened` is `None` when the reply was lost.
    pub fn resized(&mut self, happened: Option<bool>, now: Timestamp) {
        self.changed = now;
        if let Some(happened) = happened
            && let Some(size) = self.resizing.take()
            && happened
        {
            self.expected = size;
        }
    }

    pub fn decremented(&mut self, instance: &str, happened: Option<bool>, now: Timestamp) {
        self.changed = now;
        if let Some(happened) = happened
            && let Some(units) = self.decrementing.remove(instance)
            && happened
        {
            self.expected.desired = self.expected.desired.saturating_sub(units);
        }
    }

    pub fn is_unanswered(&self) -> bool {
        self.resizing.is_some() || !self.decrementing.is_empty()
    }

    /// Accounts for the sizes just read. False while they may be stale, or a write may yet land.
    pub fn reconcile(
        &mut self,
        group: &ScalingGroup,
        activities: Option<&[Activity]>,
        now: Timestamp,
    ) -> bool {
        let seen = Size::from(group.sizes);
        let lag_is_over = now >= after(self.changed, READ_LAG_SECONDS);
        if !self.settle_resize(seen, lag_is_over) || !self.settle_decrements(group, lag_is_over) {
            return false;
        }
        if seen != self.expected {
            if !lag_is_over {
                return false;
            }
            let (from, to) = (self.expected.desired, seen.desired);
            let mut resizes = self.explain(to, activities.unwrap_or_default());
            // The activity that names it comes a moment after the change.
            let is_due = now >= after(*self.noticed.get_or_insert(now), READ_LAG_SECONDS)
                && activities.is_some();
            if resizes.is_empty() && from != to && !is_due && !self.is_late_write(seen) {
                return false;
            }
            if resizes.is_empty() {
                resizes.push(Resize { at: now, by: Resizer::Caller, from, to });
            }
            self.adopt(group, &resizes);
            self.changed = now;
        }
        self.noticed = None;
        self.original.max = self.original.max.max(group.sizes.min);
        self.original.desired = self.original.desired.clamp(group.sizes.min, self.original.max);
        true
    }

    fn settle_resize(&mut self, seen: Size, lag_is_over: bool) -> bool {
        let Some(size) = self.resizing else { return true };
        if seen == size || (seen.max == size.max && size.max != self.expected.max) {
            self.expected = size;
        } else if lag_is_over {
            self.late_resize = Some(size);
        } else {
            return false;
        }
        self.resizing = None;
        true
    }

    fn settle_decrements(&mut self, group: &ScalingGroup, lag_is_over: bool) -> bool {
        if self.decrementing.is_empty() {
            return true;
        }
        let staying = group.members.iter().filter(|member| !member.is_leaving());
        let missed: u32 = staying.filter_map(|member| self.decrementing.get(&member.id)).sum();
        let landed = self.decrementing.values().sum::<u32>() - missed;
        let expected = self.expected.desired.saturating_sub(landed);
        let seen = group.sizes.desired;
        if !lag_is_over && (missed > 0 || seen != expected) {
            return false;
        }
        // An instance may have left for another reason, and so without a decrement.
        let explained = (expected..=self.expected.desired).contains(&seen);
        self.expected.desired = if explained { seen } else { expected };
        self.late_decrements += missed;
        self.decrementing.clear();
        true
    }

    /// The changes that took the desired capacity from what we expect to `seen`, oldest first.
    fn explain(&self, seen: u32, activities: &[Activity]) -> Vec<Resize> {
        let all: BTreeSet<Resize> = activities.iter().flat_map(Activity::resizes).collect();
        let is_news = |it: &&Resize| it.by != Resizer::Caller && it.at > self.accounted;
        let automatic: Vec<Resize> = all.iter().filter(is_news).copied().collect();
        // A decrement of ours may have followed them, so only their sum shows in what we read.
        let adds_up = |resizes: &&[Resize]| {
            let sum: i64 = resizes.iter().map(|it| i64::from(it.to) - i64::from(it.from)).sum();
            i64::from(self.expected.desired) + sum == i64::from(seen)
        };
        if let Some(resizes) = (0..automatic.len()).map(|at| &automatic[at..]).find(adds_up) {
            return resizes.to_vec();
        }
        // Our own requests are listed too.
        let is_theirs = |it: &&Resize| {
            is_news(it) || (it.by == Resizer::Caller && it.from == self.expected.desired)
        };
        all.iter().filter(is_theirs).rfind(|it| it.to == seen).into_iter().copied().collect()
    }

    fn is_late_write(&self, seen: Size) -> bool {
        self.late_resize.is_some_and(|size| size.desired == seen.desired)
            || (1..=self.late_decrements)
                .contains(&self.expected.desired.saturating_sub(seen.desired))
    }

    fn adopt(&mut self, group: &ScalingGroup, resizes: &[Resize]) {
        let (seen, was, late) = (Size::from(group.sizes), self.expected, self.late_resize);
        if seen.max != was.max && late.is_none_or(|size| size.max != seen.max) {
            self.original.max = seen.max;
        }
        if late.is_some_and(|size| size.desired == seen.desired) {
            self.late_resize = None;
        } else if self.is_late_write(seen) {
            self.late_decrements -= was.desired - seen.desired;
        } else if seen.desired != was.desired {
            self.is_shared = true;
            resizes.iter().for_each(|resize| self.move_original(group, resize));
        }
        self.expected = seen;
    }

    fn move_original(&mut self, group: &ScalingGroup, &Resize { at, by, from, to }: &Resize) {
        let (original, rise) = (self.original.desired, to.saturating_sub(from));
        self.accounted = self.accounted.max(at);
        self.original.desired = match by {
            // A policy adds to what it finds. It would also take our surge for spare capacity.
            Resizer::Policy => original + rise,
            Resizer::Schedule => to,
            Resizer::Caller if !group.is_autoscaled() => to,
            // Cluster Autoscaler adds to a size that it read up to a minute ago, so a scale-up
            // can look like a fall. Every node is annotated, so no fall is a scale-down.
            Resizer::Caller if group.capacity() > to && rise == 0 => original.max(to),
            Resizer::Caller => original + rise,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::Member;

    fn at(seconds: u32) -> Timestamp {
        after(Timestamp::UNIX_EPOCH, 1000 + seconds)
    }

    fn group(desired: u32, max: u32, members: &[&str]) -> ScalingGroup {
        let member = |id: &&str| Member { id: (*id).into(), ..Member::default() };
        let (sizes, members) =
            (Sizes { min: 1, max, desired }, members.iter().map(member).collect());
        ScalingGroup { sizes, members, ..ScalingGroup::default() }
    }

    /// The size was 3 of at most 10, and we have added 2.
    fn surged() -> CapacityTracker {
        let mut capacity = CapacityTracker::open(group(3, 10, &[]).sizes, at(0));
        capacity.resize(Size { desired: 5, max: 10 }, at(0), &mut Output::default());
        capacity.resized(Some(true), at(0));
        capacity
    }

    #[test]
    fn a_stale_read_is_not_taken_for_a_resize() {
        let mut capacity = surged();
        assert!(!capacity.reconcile(&group(3, 10, &[]), Some(&[]), at(5)));
        assert!(capacity.reconcile(&group(5, 10, &[]), Some(&[]), at(6)));
        assert_eq!(capacity.original, Size { desired: 3, max: 10 });
    }

    /// The size to return to after someone changed our 5 to `desired`, with `instances` running.
    fn original_after(desired: u32, instances: usize, is_tagged: bool, who: &str) -> u32 {
        let mut group = group(desired, 10, &vec!["i"; instances]);
        let tag = ("k8s.io/cluster-autoscaler/enabled".to_owned(), String::new());
        group.tags.extend(is_tagged.then_some(tag));
        let cause = format!(
            "At 2026-12-01T09:00:00Z {who} changing the desired capacity from 5 to {desired}.  At \
             2026-12-01T09:00:09Z an instance was started in response to a difference."
        );
        let mut capacity = surged();
        assert!(
            !capacity.reconcile(&group, Some(&[]), at(60)),
            "it waits to learn whose change it is"
        );
        assert!(capacity.reconcile(
            &group,
            Some(&[Activity { cause, ..Activity::default() }]),
            at(61)
        ));
        capacity.original.desired
    }

    #[test]
    fn a_person_or_a_schedule_names_a_size_and_a_policy_only_adds() {
        let person = "a user request update of AutoScalingGroup constraints to min: 1, max: 10";
        assert_eq!([7, 2].map(|size| original_after(size, 5, false, person)), [7, 2]);
        let schedule = "a scheduled action update of AutoScalingGroup constraints to min: 1";
        assert_eq!([7, 2].map(|size| original_after(size, 5, true, schedule)), [7, 2]);
        let policy = "a monitor alarm busy in state ALARM triggered policy up";
        assert_eq!([6, 4].map(|size| original_after(size, 5, false, policy)), [4, 3]);
    }

    #[test]
    fn cluster_autoscaler_never_lowers_the_original_size() {
        let call = "a user request explicitly set group desired capacity";
        assert_eq!(original_after(7, 5, true, call), 5, "it added two to our surge");
        assert_eq!(original_after(4, 5, true, call), 4, "it added one to the size from before");
        assert_eq!(original_after(4, 4, true, call), 3, "it cancelled a launch");
    }

    #[test]
    fn a_decrement_whose_reply_was_lost_is_counted_once() {
        let mut capacity = surged();
        capacity.will_decrement("i-a", 1, at(60));
        capacity.decremented("i-a", None, at(61));
        assert!(!capacity.reconcile(&group(5, 10, &["i-a"]), Some(&[]), at(62)));
        assert!(capacity.reconcile(&group(4, 10, &[]), Some(&[]), at(63)));
        assert_eq!((capacity.expected.desired, capacity.original.desired), (4, 3));
    }

    #[test]
    fn a_decrement_that_arrives_late_does_not_shrink_the_original_size() {
        let mut capacity = surged();
        capacity.will_decrement("i-a", 1, at(60));
        assert!(capacity.reconcile(&group(5, 10, &["i-a"]), Some(&[]), at(90)));
        for id in ["i-a", "i-b"] {
            capacity.will_decrement(id, 1, at(90));
            capacity.decremented(id, Some(true), at(90));
        }
        assert!(capacity.reconcile(&group(2, 10, &[]), Some(&[]), at(120)));
        assert_eq!((capacity.expected.desired, capacity.original.desired), (2, 3));
    }

    #[test]
    fn a_change_just_before_our_decrement_is_not_taken_for_a_new_size() {
        let ours = "a user request update of AutoScalingGroup constraints changing the desired \
                    capacity from 4 to 5";
        let policy =
            "a monitor alarm triggered policy up changing the desired capacity from 5 to 6";
        let schedule = "a scheduled action changing the desired capacity from 5 to 3";
        for (theirs, seen, original) in [(policy, 5, 4), (schedule, 2, 3)] {
            let mut capacity = surged();
            capacity.will_decrement("i-a", 1, at(60));
            capacity.decremented("i-a", Some(true), at(60));
            let activities = [(0, ours), (58, theirs)].map(|(second, what)| Activity {
                cause: format!("At {} {what}.", at(second)),
                ..Activity::default()
            });
            assert!(capacity.reconcile(&group(seen, 10, &[]), Some(&activities), at(90)));
            assert_eq!(capacity.original.desired, original, "{theirs}");
        }
    }

    #[test]
    fn a_maximum_that_someone_else_set_is_kept() {
        let mut capacity = surged();
        assert!(capacity.reconcile(&group(5, 20, &[]), Some(&[]), at(60)));
        assert_eq!(capacity.original, Size { desired: 3, max: 20 });
    }
}
