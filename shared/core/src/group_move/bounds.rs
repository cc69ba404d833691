//! A group's minimum and maximum, which a move uses to keep autoscalers from resizing it.
//!
//! Each write names the sizes that it wants, so it is safe to repeat. EKS applies one some time
//! after it has accepted it, so a write counts only once the Auto Scaling group shows it.

use crate::{
    READ_LAG_SECONDS, after,
    fleet::{SizeChange, Sizes},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Bounds {
    /// What the group's owners want.
    pub original: Sizes,
    /// What the group has, as far as we know.
    pub held: Sizes,
    /// The highest minimum that we have set.
    pub raised: u32,
    /// What our latest write asked for, and whether its effect is still to be seen.
    asked: Sizes,
    is_open: bool,
    pub writes: u32,
    pub asked_at: Timestamp,
    /// The write before the latest asked for the same sizes, and had no effect.
    pub is_repeated: bool,
    changed: Timestamp,
    /// When a write that narrowed the bounds was last seen to have worked.
    narrowed: Timestamp,
}

fn limits(sizes: Sizes) -> (u32, u32) {
    (sizes.min, sizes.max)
}

impl Bounds {
    pub fn new(sizes: Sizes) -> Self {
        let (raised, is_open, writes, changed, narrowed) = Default::default();
        Self {
            original: sizes,
            held: sizes,
            raised,
            asked: sizes,
            is_open,
            writes,
            asked_at: changed,
            is_repeated: false,
            changed,
            narrowed,
        }
    }

    /// Whether `seen` needs no explanation from EKS.
    pub fn expects(&self, seen: Sizes) -> bool {
        !self.is_open && limits(seen) == limits(self.held)
    }

    /// Accounts for the sizes just read. False while they may be stale, or a write may yet land.
    pub fn reconcile(&mut self, seen: Sizes, is_updating: bool, read_at: Timestamp) -> bool {
        let may_lag = read_at < after(self.changed, READ_LAG_SECONDS);
        let is_ours = limits(seen) == limits(self.asked)
            && (limits(seen) != limits(self.held)
                || (self.is_open && seen.desired == self.asked.desired));
        if is_updating
            || (may_lag && !(is_ours && self.is_open) && (self.is_open || seen != self.held))
        {
            return false;
        }
        if is_ours {
            self.changed = read_at;
            self.narrowed = if self.narrows(seen) { read_at } else { self.narrowed };
            self.raised = self.raised.max(if seen.min > self.held.min { seen.min } else { 0 });
        } else {
            // Whatever someone else sets is what the group returns to.
            let theirs = |seen, held, original| if seen == held { original } else { seen };
            self.original.min = theirs(seen.min, self.held.min, self.original.min);
            self.original.max = theirs(seen.max, self.held.max, self.original.max);
        }
        (self.held, self.is_open) = (seen, false);
        true
    }

    /// A lower desired capacity has been asked for, and may yet land.
    pub fn is_shrinking(&self) -> bool {
        self.is_open && self.asked.desired < self.held.desired
    }

    /// The same sizes have been asked for again, and are still to be seen.
    pub fn is_retrying(&self) -> bool {
        self.is_open && self.is_repeated
    }

    fn narrows(&self, sizes: Sizes) -> bool {
        sizes.min > self.held.min || (sizes.min == self.held.min && sizes.max < self.held.max)
    }

    /// The write that gives the group `sizes`, unless it is too early for that.
    pub fn ask(&mut self, sizes: Sizes, now: Timestamp) -> Option<SizeChange> {
        // A stale reading from before the bounds were narrowed would pass for this write's effect.
        if !self.narrows(sizes) && now < after(self.narrowed, READ_LAG_SECONDS) {
            return None;
        }
        let held = self.held;
        (self.is_repeated, self.asked_at) = (self.asked == sizes, now);
        (self.asked, self.is_open, self.changed) = (sizes, true, now);
        self.writes += 1;
        // EKS checks new bounds against its own copy of the desired size, which can be out of date.
        let names_size =
            sizes.desired != held.desired || sizes.min > held.min || sizes.max < held.max;
        Some(SizeChange {
            min: (sizes.min != held.min).then_some(sizes.min),
            max: (sizes.max != held.max).then_some(sizes.max),
            desired: names_size.then_some(sizes.desired),
        })
    }

    /// `is_refused` says that the write had no effect, and will have none.
    pub fn answered(&mut self, is_refused: bool, now: Timestamp) {
        (self.is_open, self.changed) = (!is_refused, now);
    }

    pub fn decremented(&mut self, units: u32, now: Timestamp) {
        (self.held.desired, self.changed) = (self.held.desired.saturating_sub(units), now);
    }

    /// What we have added to the desired capacity.
    pub fn added(&self) -> u32 {
        self.raised.saturating_sub(self.original.desired)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u32) -> Timestamp {
        after(Timestamp::UNIX_EPOCH, 1000 + seconds)
    }

    fn sizes(min: u32, desired: u32, max: u32) -> Sizes {
        Sizes { min, max, desired }
    }

    /// One node of at most nine, which we have asked to be four.
    fn growing() -> Bounds {
        let mut bounds = Bounds::new(sizes(0, 1, 9));
        let change = bounds.ask(sizes(4, 4, 9), at(0));
        assert_eq!(change, Some(SizeChange { min: Some(4), max: None, desired: Some(4) }));
        bounds
    }

    #[test]
    fn a_write_counts_once_it_is_seen_and_a_stale_reading_undoes_nothing() {
        let mut bounds = growing();
        assert!(!bounds.reconcile(sizes(0, 1, 9), false, at(5)));
        assert!(!bounds.reconcile(sizes(0, 1, 9), true, at(60)), "EKS is still applying it");
        assert!(bounds.reconcile(sizes(4, 5, 9), false, at(61)));
        assert!(!bounds.reconcile(sizes(0, 1, 9), false, at(70)));
        assert_eq!((bounds.original, bounds.added()), (sizes(0, 1, 9), 3));
        assert_eq!(
            bounds.ask(sizes(0, 5, 9), at(70)),
            None,
            "that reading would seem to confirm it"
        );
    }

    #[test]
    fn a_write_that_lands_after_we_gave_up_on_it_is_still_ours() {
        let mut bounds = growing();
        assert!(bounds.reconcile(sizes(0, 1, 9), false, at(30)));
        assert_eq!(bounds.added(), 0);
        assert!(bounds.reconcile(sizes(4, 4, 9), false, at(40)));
        assert_eq!((bounds.original, bounds.added()), (sizes(0, 1, 9), 3));
    }

    #[test]
    fn bounds_that_someone_else_sets_are_the_ones_to_return_to() {
        let mut bounds = growing();
        assert!(bounds.reconcile(sizes(4, 4, 9), false, at(1)));
        assert!(bounds.reconcile(sizes(4, 4, 20), false, at(60)));
        assert!(bounds.reconcile(sizes(2, 4, 20), false, at(61)));
        assert_eq!(bounds.original, sizes(2, 1, 20));
    }
}
