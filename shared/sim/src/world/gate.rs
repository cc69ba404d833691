//! The one way in for calls: it records them, delays them and applies faults.

use super::{
    Settings, Trouble, World, lock,
    state::State,
    trouble::{Effect, matches},
};
use jiff::Timestamp;
use noderoll_ports::{Call, CallError, Fault};
use std::{any::Any, collections::BTreeMap, sync::Arc, time::Duration};
use tokio::{sync::watch, time::sleep};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallRecord {
    pub at: Timestamp,
    pub action: Arc<str>,
    pub is_write: bool,
    /// See [`World::as_caller`].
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

/// Holds one call until it is dropped.
///
/// Drop the caller's future first for a crash, or wait a while first for a stall.
pub struct Trap(watch::Receiver<Option<CallRecord>>);

impl Trap {
    /// Waits until the call is caught, which may be never.
    pub async fn sprung(&self) -> CallRecord {
        let mut caught = self.0.clone();
        let call = caught.wait_for(Option::is_some).await.ok().and_then(|call| call.clone());
        match call {
            Some(call) => call,
            None => std::future::pending().await,
        }
    }

    pub fn caught(&self) -> Option<CallRecord> {
        self.0.borrow().clone()
    }
}

type Jaws = watch::Sender<Option<CallRecord>>;

struct SetTrap {
    /// Without one, every write counts.
    pattern: Option<String>,
    remaining: u64,
    side: Side,
    jaws: Jaws,
}

/// What is in store for one call.
#[derive(Default)]
struct Passage {
    /// Its place in the log.
    index: usize,
    fault: Option<Fault>,
    loses_reply: bool,
    delay: Duration,
    traps: Vec<(Side, Jaws, CallRecord)>,
}

pub(super) struct Gate {
    /// Apart from the world's, so that faults do not change what the world draws.
    rng: fastrand::Rng,
    troubles: Vec<Trouble>,
    traps: Vec<SetTrap>,
    stalled: BTreeMap<Arc<str>, Jaws>,
    counts: BTreeMap<Arc<str>, u64>,
    log: Vec<CallRecord>,
    answers: BTreeMap<(String, String), (Duration, Box<dyn Any + Send>)>,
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
            answers: BTreeMap::new(),
        }
    }

    fn admit(&mut self, world: &World, action: &str, is_write: bool) -> Passage {
        let known = self.counts.get_key_value(action).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| action.into());
        *self.counts.entry(name.clone()).or_default() += 1;
        let call = CallRecord {
            at: world.shared.now(),
            action: name,
            is_write,
            caller: world.caller.clone(),
            subject: world.subject.clone(),
            served: None,
            refusal: None,
        };

        let mut passage = Passage { index: self.log.len(), ..Passage::default() };
        for trouble in self.troubles.iter_mut().filter(|trouble| trouble.covers(action)) {
            let applies = match trouble.effect {
                Effect::Fail(_) => passage.fault.is_none(),
                Effect::LoseReply => is_write && passage.fault.is_none(),
                Effect::Slow(_) => true,
                Effect::Stale(_) => false,
            };
            if applies && trouble.strikes(world.elapsed(), &mut self.rng) {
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
        self.log.push(call);
        passage
    }

    /// How old an answer may be this time, or `None` if no trouble could ever want one.
    fn lag(&mut self, action: &str, elapsed: Duration) -> Option<Duration> {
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

impl World {
    /// Makes one call. `action` is the IAM action, or the Kubernetes verb and resource.
    ///
    /// `serve` runs at most once, halfway through the round trip, and may use the world.
    pub async fn gate<T>(
        &self,
        action: &str,
        is_write: bool,
        serve: impl FnOnce() -> Call<T>,
    ) -> Call<T> {
        let one_way = lock(&self.shared.state).timings.call / 2;
        let passage = lock(&self.shared.gate).admit(self, action, is_write);
        self.wait_while_stalled().await;
        self.spring(&passage, Side::Before).await;
        travel(one_way + passage.delay).await;
        let result = match passage.fault {
            Some(fault) => Err(CallError::new(action, fault, injected_message(fault, action))),
            None => serve(),
        };
        if let Some(call) = lock(&self.shared.gate).log.get_mut(passage.index) {
            call.served = Some(self.shared.now());
            call.refusal = result.as_ref().err().map(|error| error.fault);
        }
        self.spring(&passage, Side::After).await;
        travel(one_way).await;
        self.wait_while_stalled().await;
        if passage.loses_reply {
            return Err(CallError::new(action, Fault::Unavailable, "the request timed out"));
        }
        result
    }

    /// Makes a read that is only eventually consistent. `key` tells its arguments apart.
    pub async fn gate_lagging<T: Clone + Send + 'static>(
        &self,
        action: &str,
        key: &str,
        serve: impl FnOnce() -> Call<T>,
    ) -> Call<T> {
        self.gate(action, false, || {
            let now = self.elapsed();
            let Some(lag) = lock(&self.shared.gate).lag(action, now) else { return serve() };
            let key = (action.to_owned(), key.to_owned());
            let earlier = (lock(&self.shared.gate).answers.get(&key))
                .filter(|(given, _)| now < *given + lag)
                .and_then(|(_, answer)| answer.downcast_ref::<Call<T>>().cloned());
            earlier.unwrap_or_else(|| {
                let answer = serve();
                lock(&self.shared.gate).answers.insert(key, (now, Box::new(answer.clone())));
                answer
            })
        })
        .await
    }

    pub fn inject(&self, trouble: Trouble) {
        lock(&self.shared.gate).troubles.push(trouble.injected_at(self.elapsed()));
    }

    /// Ends every injected trouble.
    pub fn heal(&self) {
        lock(&self.shared.gate).troubles.clear();
    }

    /// Catches the `nth` write from now, counting from 1.
    pub fn trap_write(&self, nth: u64, side: Side) -> Trap {
        self.set_trap(None, nth, side)
    }

    /// Catches the `nth` call from now that matches a [`Trouble`] pattern, counting from 1.
    pub fn trap_call(&self, pattern: &str, nth: u64, side: Side) -> Trap {
        self.set_trap(Some(pattern.to_owned()), nth, side)
    }

    /// Every call so far, those that failed included.
    pub fn calls(&self) -> Vec<CallRecord> {
        lock(&self.shared.gate).log.clone()
    }

    pub fn writes(&self) -> Vec<CallRecord> {
        lock(&self.shared.gate).log.iter().filter(|call| call.is_write).cloned().collect()
    }

    pub fn call_counts(&self) -> BTreeMap<String, u64> {
        lock(&self.shared.gate).counts.iter().map(|(name, n)| (name.to_string(), *n)).collect()
    }

    /// The number of calls that match a [`Trouble`] pattern.
    pub fn count(&self, pattern: &str) -> u64 {
        let gate = lock(&self.shared.gate);
        gate.counts.iter().filter(|(name, _)| matches(pattern, name)).map(|(_, n)| n).sum()
    }

    fn set_trap(&self, pattern: Option<String>, nth: u64, side: Side) -> Trap {
        assert!(nth > 0, "calls are counted from 1");
        let (jaws, caught) = watch::channel(None);
        lock(&self.shared.gate).traps.push(SetTrap { pattern, remaining: nth, side, jaws });
        Trap(caught)
    }

    async fn spring(&self, passage: &Passage, reached: Side) {
        for (_, jaws, call) in passage.traps.iter().filter(|(side, ..)| *side == reached) {
            if let Some(caller) = &self.caller {
                lock(&self.shared.gate).stalled.insert(caller.clone(), jaws.clone());
            }
            jaws.send_replace(Some(call.clone()));
            jaws.closed().await;
        }
    }

    /// How far a watch falls behind this time.
    pub(super) fn watch_lag(&self, action: &str) -> Duration {
        lock(&self.shared.gate).lag(action, self.elapsed()).unwrap_or_default()
    }

    async fn wait_while_stalled(&self) {
        let Some(caller) = &self.caller else { return };
        let jaws = lock(&self.shared.gate).stalled.get(caller).cloned();
        if let Some(jaws) = jaws {
            jaws.closed().await;
        }
    }

    pub(super) async fn read<T: Clone + Send + 'static>(
        &self,
        action: &str,
        key: &str,
        serve: impl FnOnce(&mut State) -> Answer<T>,
    ) -> Call<T> {
        self.gate_lagging(action, key, || self.with(serve).map_err(|no| no.of(action))).await
    }

    pub(super) async fn write<T>(
        &self,
        action: &str,
        serve: impl FnOnce(&mut State) -> Answer<T>,
    ) -> Call<T> {
        self.gate(action, true, || self.with(serve).map_err(|no| no.of(action))).await
    }
}

/// A service's own "no". AWS's messages read `Code: text`.
#[derive(Debug)]
pub(super) struct Refusal(pub Fault, pub String);

pub(super) type Answer<T> = Result<T, Refusal>;

impl Refusal {
    pub fn new(fault: Fault, code: &str, text: impl std::fmt::Display) -> Self {
        Self(fault, format!("{code}: {text}"))
    }

    pub fn of(self, action: &str) -> CallError {
        CallError::new(action, self.0, self.1)
    }
}

async fn travel(time: Duration) {
    if time.is_zero() { tokio::task::yield_now().await } else { sleep(time).await }
}

fn injected_message(fault: Fault, action: &str) -> String {
    match fault {
        Fault::Throttled => "Throttling: Rate exceeded".to_owned(),
        Fault::Unavailable => "ServiceUnavailable: The service is unavailable".to_owned(),
        Fault::Denied => format!("AccessDenied: Not authorized to perform {action}"),
        Fault::NotFound => "NotFound: The resource does not exist".to_owned(),
        Fault::Conflict => "Conflict: The resource is busy".to_owned(),
        Fault::Rejected => "ValidationError: The request is not valid".to_owned(),
        Fault::Unreadable => "the item is damaged".to_owned(),
        Fault::NotInSnapshot => "no file answers it".to_owned(),
    }
}
