//! Faults to apply to calls, scripted or seeded.

use noderoll_ports::Fault;
use std::time::Duration;

/// A fault for the calls that match a pattern.
///
/// A pattern is an action (`eks:DescribeUpdate`, `list pods`), or has a single `*` in it.
#[derive(Debug, Clone)]
pub struct Trouble {
    pattern: String,
    pub(super) effect: Effect,
    chance: f64,
    spared: u32,
    times: Option<u32>,
    starts: Duration,
    lasts: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Fail(Fault),
    LoseReply,
    Stale(Duration),
    Slow(Duration),
}

impl Trouble {
    fn new(pattern: &str, effect: Effect) -> Self {
        Self {
            pattern: pattern.to_owned(),
            effect,
            chance: 1.0,
            spared: 0,
            times: None,
            starts: Duration::ZERO,
            lasts: None,
        }
    }

    /// The call fails and has no effect.
    pub fn fail(pattern: &str, fault: Fault) -> Self {
        Self::new(pattern, Effect::Fail(fault))
    }

    pub fn throttle(pattern: &str) -> Self {
        Self::fail(pattern, Fault::Throttled)
    }

    pub fn outage(pattern: &str) -> Self {
        Self::fail(pattern, Fault::Unavailable)
    }

    pub fn deny(pattern: &str) -> Self {
        Self::fail(pattern, Fault::Denied)
    }

    /// A write happens, and its caller hears that the service did not answer.
    pub fn lose_reply(pattern: &str) -> Self {
        Self::new(pattern, Effect::LoseReply)
    }

    /// A read that may lag repeats an answer from up to `lag` ago. A watch falls that far behind.
    pub fn stale(pattern: &str, lag: Duration) -> Self {
        Self::new(pattern, Effect::Stale(lag))
    }

    /// The request takes this much longer to arrive.
    pub fn slow(pattern: &str, delay: Duration) -> Self {
        Self::new(pattern, Effect::Slow(delay))
    }

    /// Strikes each call with this probability, drawn from the world's seed.
    pub fn chance(self, chance: f64) -> Self {
        Self { chance, ..self }
    }

    /// Spares the first `calls` that match.
    pub fn skip(self, calls: u32) -> Self {
        Self { spared: calls, ..self }
    }

    pub fn times(self, times: u32) -> Self {
        Self { times: Some(times), ..self }
    }

    /// Starts this long after it is injected.
    pub fn after(self, delay: Duration) -> Self {
        Self { starts: delay, ..self }
    }

    pub fn lasting(self, span: Duration) -> Self {
        Self { lasts: Some(span), ..self }
    }

    pub(super) fn injected_at(self, elapsed: Duration) -> Self {
        Self { starts: self.starts + elapsed, ..self }
    }

    pub(super) fn covers(&self, action: &str) -> bool {
        matches(&self.pattern, action)
    }

    pub(super) fn strikes(&mut self, elapsed: Duration, rng: &mut fastrand::Rng) -> bool {
        let over = self.lasts.is_some_and(|span| elapsed >= self.starts + span);
        if elapsed < self.starts || over || self.times == Some(0) {
            return false;
        }
        if self.spared > 0 {
            self.spared -= 1;
            return false;
        }
        let struck = rng.f64() < self.chance;
        if let Some(times) = self.times.as_mut().filter(|_| struck) {
            *times -= 1;
        }
        struck
    }
}

pub(super) fn matches(pattern: &str, action: &str) -> bool {
    debug_assert!(pattern.find('*') == pattern.rfind('*'), "{pattern} has more than one star");
    match pattern.split_once('*') {
        Some((start, end)) => action.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == action,
    }
}
