//! Tells our own changes of a group's sizes from everyone else's.
//!
//! Auto Scaling has no conditional write and no token for a termination, and its reads lag. So
//! each change is written down before it is sent, and nothing more is changed until the sizes
//! that we read are the sizes that we expect.

use super::{READ_LAG_SECONDS, after};
use crate::fleet::{ScalingGroup, Sizes};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const AUTOSCALER_TAG: &str = "k8s.io/cluster-autoscaler/";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub desired: u32,
    pub max: u32,
}

impl From<Sizes> for Size {
    fn from(sizes: Sizes) -> Self {
        Self { desired: sizes.desired, max: sizes.max }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// What the group's owners want, and what it returns to.
    pub home: Size,
    /// What the group holds, as far as we know.
    pub held: Size,
    pub changed: Timestamp,
    /// Sent, or about to be, and not yet answered.
    resizing: Option<Size>,
    decrementing: BTreeMap<String, u32>,
    /// Given up on, though they may still arrive.
    late_resize: Option<Size>,
    late_decrements: u32,
}

impl Ledger {
    pub fn open(sizes: Sizes) -> Self {
        Self {
            home: sizes.into(),
            held: sizes.into(),
            changed: Timestamp::UNIX_EPOCH,
            resizing: None,
            decrementing: BTreeMap::new(),
            late_resize: None,
            late_decrements: 0,
        }
    }

    pub fn will_resize(&mut self, size: Size, now: Timestamp) {
        self.resizing = Some(size);
        self.changed = now;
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
            self.held = size;
        }
    }

    pub fn decremented(&mut self, instance: &str, happened: Option<bool>, now: Timestamp) {
        self.changed = now;
        if let Some(happened) = happened
            && let Some(units) = self.decrementing.remove(instance)
            && happened
        {
            self.held.desired = self.held.desired.saturating_sub(units);
        }
    }

    pub fn is_unanswered(&self) -> bool {
        self.resizing.is_some() || !self.decrementing.is_empty()
    }

    /// Accounts for the sizes just read. False while they may be stale, or a write may yet land.
    pub fn reconcile(&mut self, group: &ScalingGroup, now: Timestamp) -> bool {
        let seen = Size::from(group.sizes);
        let lag_is_over = now >= after(self.changed, READ_LAG_SECONDS);
        if !self.settle_resize(seen, lag_is_over) || !self.settle_decrements(group, lag_is_over) {
            return false;
        }
        if seen != self.held {
            if !lag_is_over {
                return false;
            }
            let autoscaled = group.tags.keys().any(|key| key.starts_with(AUTOSCALER_TAG));
            self.adopt(seen, autoscaled);
            self.changed = now;
        }
        self.home.max = self.home.max.max(group.sizes.min);
        self.home.desired = self.home.desired.clamp(group.sizes.min, self.home.max);
        true
    }

    fn settle_resize(&mut self, seen: Size, lag_is_over: bool) -> bool {
        let Some(size) = self.resizing else { return true };
        if seen == size || (seen.max == size.max && size.max != self.held.max) {
            self.held = size;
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
        let expected = self.held.desired.saturating_sub(landed);
        let seen = group.sizes.desired;
        if !lag_is_over && (missed > 0 || seen != expected) {
            return false;
        }
        // An instance may have left for another reason, and so without a decrement.
        let explained = (expected..=self.held.desired).contains(&seen);
        self.held.desired = if explained { seen } else { expected };
        self.late_decrements += missed;
        self.decrementing.clear();
        true
    }

    fn adopt(&mut self, seen: Size, autoscaled: bool) {
        let fall = self.held.desired.saturating_sub(seen.desired);
        let late = self.late_resize;
        if seen.max != self.held.max && late.is_none_or(|size| size.max != seen.max) {
            self.home.max = seen.max;
        }
        let was = std::mem::replace(&mut self.held, seen);
        if seen.desired == was.desired {
            return;
        }
        if late.is_some_and(|size| size.desired == seen.desired) {
            self.late_resize = None;
        } else if (1..=self.late_decrements).contains(&fall) {
            self.late_decrements -= fall;
        } else if autoscaled {
            // An autoscaler adds to what it finds, our surge included. A person names a size.
            self.home.desired = (self.home.desired + seen.desired).saturating_sub(was.desired);
        } else {
            self.home.desired = seen.desired;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::{LaunchSource, Member};

    fn at(seconds: u32) -> Timestamp {
        after(Timestamp::UNIX_EPOCH, 1000 + seconds)
    }

    fn group(desired: u32, max: u32, members: &[&str]) -> ScalingGroup {
        let member = |id: &&str| Member { id: (*id).into(), ..Member::default() };
        ScalingGroup {
            name: "g".into(),
            source: LaunchSource::Configuration("c".into()),
            sizes: Sizes { min: 1, max, desired },
            zones: vec![],
            subnets: vec![],
            target_groups: vec![],
            suspended: [].into(),
            tags: [].into(),
            has_warm_pool: false,
            deleting: false,
            members: members.iter().map(member).collect(),
        }
    }

    /// Home is 3 of at most 10, and we have added 2.
    fn surged() -> Ledger {
        let mut ledger = Ledger::open(group(3, 10, &[]).sizes);
        ledger.will_resize(Size { desired: 5, max: 10 }, at(0));
        ledger.resized(Some(true), at(0));
        ledger
    }

    #[test]
    fn a_stale_read_is_not_taken_for_a_resize() {
        let mut ledger = surged();
        assert!(!ledger.reconcile(&group(3, 10, &[]), at(5)));
        assert!(ledger.reconcile(&group(5, 10, &[]), at(6)));
        assert_eq!(ledger.home, Size { desired: 3, max: 10 });
    }

    #[test]
    fn a_person_names_a_size_and_an_autoscaler_adds_to_ours() {
        let mut resized = group(7, 10, &[]);
        let mut ledger = surged();
        assert!(ledger.reconcile(&resized, at(60)));
        assert_eq!(ledger.home.desired, 7);

        resized.tags.insert("k8s.io/cluster-autoscaler/enabled".into(), String::new());
        let mut ledger = surged();
        assert!(ledger.reconcile(&resized, at(60)));
        assert_eq!(ledger.home.desired, 5);
    }

    #[test]
    fn a_decrement_whose_reply_was_lost_is_counted_once() {
        let mut ledger = surged();
        ledger.will_decrement("i-a", 1, at(60));
        ledger.decremented("i-a", None, at(61));
        assert!(!ledger.reconcile(&group(5, 10, &["i-a"]), at(62)));
        assert!(ledger.reconcile(&group(4, 10, &[]), at(63)));
        assert_eq!((ledger.held.desired, ledger.home.desired), (4, 3));
    }

    #[test]
    fn a_decrement_that_arrives_late_does_not_shrink_the_home_size() {
        let mut ledger = surged();
        ledger.will_decrement("i-a", 1, at(60));
        assert!(ledger.reconcile(&group(5, 10, &["i-a"]), at(90)));
        for id in ["i-a", "i-b"] {
            ledger.will_decrement(id, 1, at(90));
            ledger.decremented(id, Some(true), at(90));
        }
        assert!(ledger.reconcile(&group(2, 10, &[]), at(120)));
        assert_eq!((ledger.held.desired, ledger.home.desired), (2, 3));
    }

    #[test]
    fn a_maximum_that_someone_else_set_is_kept() {
        let mut ledger = surged();
        assert!(ledger.reconcile(&group(5, 20, &[]), at(60)));
        assert_eq!(ledger.home, Size { desired: 3, max: 20 });
    }
}
