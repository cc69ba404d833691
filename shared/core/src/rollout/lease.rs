//! Which worker may act on a record.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub const LEASE_LENGTH: SignedDuration = SignedDuration::from_secs(30);
/// A write needs this much lease: its 10 s timeout, and room for clocks that disagree.
pub const WRITE_MARGIN: SignedDuration = SignedDuration::from_secs(16);
/// What a write guard adds to a lease. Any longer, and a holder that hangs would use up a stop's time.
pub const LONGEST_FREEZE: SignedDuration = SignedDuration::from_mins(4);
/// The schedule's minute, and EventBridge's lateness.
const NEXT_TICK: SignedDuration = SignedDuration::from_secs(90);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub expires: Timestamp,
    /// When the holder will let go, because its invocation ends.
    pub stops_at: Timestamp,
    /// The holder's id, while it sends a write that must not arrive after another
    /// worker's. A frozen holder would still send it on waking, so others wait longer. Lambda tries
    /// an event again under the same id once the earlier attempt has ended, so that need not wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guarded_by: Option<String>,
}

impl Lease {
    /// When the worker with this id may take it, unless it is renewed.
    pub fn free_at(&self, worker: &str) -> Timestamp {
        let must_wait = self.guarded_by.as_deref().is_some_and(|guard| guard != worker);
        self.expires + if must_wait { LONGEST_FREEZE } else { SignedDuration::ZERO }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Approach {
    Take,
    /// No later tick could take over as soon, so stay.
    WaitUntil(Timestamp),
    Leave,
}

/// What a worker that can stay until `stops_at` does about a record.
pub fn approach(
    lease: Option<&Lease>,
    worker: &str,
    now: Timestamp,
    stops_at: Timestamp,
) -> Approach {
    if now >= stops_at {
        return Approach::Leave;
    }
    let Some(lease) = lease else { return Approach::Take };
    let is_our_guard = lease.guarded_by.as_deref() == Some(worker);
    let ends = lease.free_at(worker);
    if ends <= now {
        Approach::Take
    } else if is_our_guard || lease.stops_at < stops_at.min(now + NEXT_TICK) {
        Approach::WaitUntil(lease.stops_at.min(ends))
    } else {
        Approach::Leave
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn lease(expires: i64, stops_at: i64) -> Lease {
        Lease { expires: at(expires), stops_at: at(stops_at), guarded_by: None }
    }

    #[test]
    fn a_tick_stays_only_for_a_holder_that_is_about_to_stop() {
        let tick = |lease| approach(Some(&lease), "tick", at(100), at(980));
        assert_eq!(approach(None, "tick", at(100), at(980)), Approach::Take);
        assert_eq!(tick(lease(100, 800)), Approach::Take);
        assert_eq!(tick(lease(120, 800)), Approach::Leave);
        assert_eq!(tick(lease(125, 110)), Approach::WaitUntil(at(110)));
        assert_eq!(tick(lease(125, 150)), Approach::WaitUntil(at(125)));
    }

    #[test]
    fn a_guarded_lease_passes_to_a_retry_at_once_and_to_others_four_minutes_later() {
        let guarded = Lease { guarded_by: Some("holder".to_owned()), ..lease(100, 880) };
        let arrives = |id, now| approach(Some(&guarded), id, at(now), at(now + 880));
        assert_eq!(arrives("tick", 339), Approach::Leave);
        assert_eq!(arrives("tick", 340), Approach::Take);
        assert_eq!(arrives("holder", 90), Approach::WaitUntil(at(100)));
        assert_eq!(arrives("holder", 100), Approach::Take);
    }
}
