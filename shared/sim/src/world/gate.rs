//! The one way in for calls: it records them, delays them and applies faults.

use super::{
    handle::{World, lock},
    state::{Answer, CallRecord, Passage, SetTrap, Side, State},
    trouble::{Trouble, matches},
};
use noderoll_ports::{Call, CallError, Fault};
use std::{collections::BTreeMap, time::Duration};
use tokio::{sync::watch, time::sleep};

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
        let call = CallRecord {
            at: self.shared.now(),
            action: action.into(),
            is_write,
            caller: self.caller.clone(),
            subject: self.subject.clone(),
            served: None,
            refusal: None,
        };
        let passage = lock(&self.shared.gate).admit(call, self.elapsed());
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

async fn travel(time: Duration) {
    if time.is_zero() { tokio::task::yield_now().await } else { sleep(time).await }
}

fn injected_message(fault: Fault, action: &str) -> String {
    match fault {
        Fault::Throttled => "Throttling: Rate exceeded".to_owned(),
        Fault::Unavailable => "ServiceUnavailable: The service is unavailable".to_owned(),
        Fault::Credentials => "ExpiredToken: The security token has expired".to_owned(),
        Fault::Denied => format!("AccessDenied: Not authorized to perform {action}"),
        Fault::NotFound => "NotFound: The resource does not exist".to_owned(),
        Fault::Conflict => "Conflict: The resource is busy".to_owned(),
        Fault::Rejected => "ValidationError: The request is not valid".to_owned(),
        Fault::Unreadable => "the item is damaged".to_owned(),
        Fault::NotInSnapshot => "no file answers it".to_owned(),
    }
}
