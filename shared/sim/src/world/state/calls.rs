//! The log of calls, and the faults that are set for later ones.

use crate::world::{
    settings::Settings,
    trouble::{Effect, Trouble, matches},
};
use jiff::Timestamp;
use noderoll_ports::{CallError, Fault};
use std::{any::Any, collections::BTreeMap, sync::Arc, time::Duration};
use tokio::sync::watch;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallRecord {
    pub at: Timestamp,
    pub action: Arc<str>,
    pub is_write: bool,
    /// See `World::as_caller`.
    pub caller: Option<Arc<str>>,
    /// What a write names, and then what it asks for.
    pub subject: Option<Arc<str>>,
    /// When the service acted on it or refused it. Absent if it never arrived.
    pub served: Option<Timestamp>,
    pub refusal: Option<Fault>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The request has not reached the service.
    Before,
    /// The service has acted, and the reply has not arrived.
    After,
}

pub(crate) type Jaws = watch::Sender<Option<CallRecord>>;

pub(crate) struct SetTrap {
    /// Without one, every write counts.
    pub pattern: Option<String>,
    pub remaining: u64,
    pub side: Side,
    pub jaws: Jaws,
}

/// What is in store for one call.
#[derive(Default)]
pub(crate) struct Passage {
    /// Its place in the log.
    pub index: usize,
    pub fault: Option<Fault>,
    pub loses_reply: bool,
    pub delay: Duration,
    pub traps: Vec<(Side, Jaws, CallRecord)>,
}

pub(crate) struct Gate {
    /// Apart from the world's, so that faults do not change what the world draws.
    pub rng: fastrand::Rng,
    pub troubles: Vec<Trouble>,
    pub traps: Vec<SetTrap>,
    pub stalled: BTreeMap<Arc<str>, Jaws>,
    pub counts: BTreeMap<Arc<str>, u64>,
    pub log: Vec<CallRecord>,
    logs_calls: bool,
    pub answers: BTreeMap<(String, String), (Duration, Box<dyn Any + Send>)>,
}

impl Gate {
    pub fn new(settings: &Settings) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(!settings.seed),
            troubles: Vec::new(),
            traps: Vec::new(),
            stalled: BTreeMap::new(),
            counts: BTreeMap::new(),
            log: Vec::new(),
            logs_calls: settings.logs_calls,
            answers: BTreeMap::new(),
        }
    }

    pub fn admit(&mut self, mut call: CallRecord, elapsed: Duration) -> Passage {
        // The log is long, so its entries share one copy of each action's name.
        let count = self.counts.entry(call.action);
        call.action = count.key().clone();
        *count.or_default() += 1;
        let (action, is_write) = (&*call.action, call.is_write);

        let mut passage = Passage { index: self.log.len(), ..Passage::default() };
        for trouble in self.troubles.iter_mut().filter(|trouble| trouble.covers(action)) {
            let applies = match trouble.effect {
                Effect::Fail(_) => passage.fault.is_none(),
                Effect::LoseReply => is_write && passage.fault.is_none(),
                Effect::Slow(_) => true,
                Effect::Stale(_) => false,
            };
            if applies && trouble.strikes(elapsed, &mut self.rng) {
                match trouble.effect {
                    Effect::Fail(fault) => passage.fault = Some(fault),
                    Effect::LoseReply => passage.loses_reply = true,
                    Effect::Slow(delay) => passage.delay += delay,
                    Effect::Stale(_) => {}
                }
            }
        }
        self.traps.retain_mut(|trap| {
            let counts = trap.pattern.as_ref().map_or(is_write, |pattern| matches(pattern, action));
            trap.remaining -= u64::from(counts);
            if trap.remaining == 0 {
                passage.traps.push((trap.side, trap.jaws.clone(), call.clone()));
            }
            trap.remaining > 0
        });
        self.log.extend(self.logs_calls.then_some(call));
        passage
    }

    /// How old an answer may be this time, or `None` if no trouble could ever want one.
    pub fn lag(&mut self, action: &str, elapsed: Duration) -> Option<Duration> {
        let mut longest = None;
        for trouble in self.troubles.iter_mut().filter(|trouble| trouble.covers(action)) {
            if let Effect::Stale(lag) = trouble.effect {
                let struck = trouble.strikes(elapsed, &mut self.rng);
                longest = longest.max(Some(if struck { lag } else { Duration::ZERO }));
            }
        }
        longest
    }
}

/// A service's own "no". AWS's messages read `Code: text`.
#[derive(Debug)]
pub(crate) struct Refusal(pub Fault, pub String);

pub(crate) type Answer<T> = Result<T, Refusal>;

impl Refusal {
    pub fn new(fault: Fault, code: &str, text: impl std::fmt::Display) -> Self {
        Self(fault, format!("{code}: {text}"))
    }

    pub fn of(self, action: &str) -> CallError {
        CallError::new(action, self.0, self.1)
    }
}
