//! A handle on the model, and the task that keeps its time.

use super::{
    settings::{Settings, Timings},
    state::{Gate, State},
};
use jiff::{SignedDuration, Timestamp};
use noderoll_ports::Clock;
use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// A handle on the model. Clones share it.
///
/// Methods that set a scene panic on a name that the scene does not have.
#[derive(Clone)]
pub struct World {
    pub(crate) shared: Arc<Shared>,
    pub(crate) caller: Option<Arc<str>>,
    pub(crate) subject: Option<Arc<str>>,
    pub(crate) skew: SignedDuration,
}

pub(crate) struct Shared {
    pub origin: Instant,
    pub epoch: Timestamp,
    pub state: Mutex<State>,
    pub gate: Mutex<Gate>,
    pub agenda_changed: Arc<Notify>,
}

impl World {
    /// Must be called inside a tokio runtime, which then keeps the model's time.
    pub fn new(settings: Settings) -> Self {
        // The engine draws the jitter of its retries from this thread's generator.
        fastrand::seed(settings.seed);
        let agenda_changed = Arc::new(Notify::new());
        let shared = Arc::new(Shared {
            origin: Instant::now(),
            epoch: settings.epoch,
            gate: Mutex::new(Gate::new(&settings)),
            state: Mutex::new(State::new(settings)),
            agenda_changed: agenda_changed.clone(),
        });
        tokio::spawn(keep_time(Arc::downgrade(&shared), agenda_changed));
        Self { shared, caller: None, subject: None, skew: SignedDuration::ZERO }
    }

    /// The same world for one process. Its calls carry this name, and a trap stalls them all.
    pub fn as_caller(&self, name: &str) -> Self {
        Self { caller: Some(name.into()), ..self.clone() }
    }

    /// The same world for one call, whose record then says what it was about.
    pub fn about(&self, subject: impl Into<Arc<str>>) -> Self {
        Self { subject: Some(subject.into()), ..self.clone() }
    }

    /// The same world for a process whose clock is wrong.
    pub fn with_skew(&self, skew: SignedDuration) -> Self {
        Self { skew, ..self.clone() }
    }

    pub fn clock(&self) -> Arc<dyn Clock> {
        Arc::new(self.clone())
    }

    pub fn started(&self) -> Timestamp {
        self.shared.epoch
    }

    pub fn elapsed(&self) -> Duration {
        self.shared.origin.elapsed()
    }

    /// Applies to whatever starts from now on.
    pub fn edit_timings(&self, edit: impl FnOnce(&mut Timings)) {
        self.with(|state| edit(&mut state.timings));
    }

    /// Brings the model up to the present, then acts on it.
    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.shared.state);
        state.advance_to(self.shared.now());
        let planned = state.next_due();
        let result = act(&mut state);
        state.catch_up();
        if state.next_due() != planned {
            self.shared.agenda_changed.notify_one();
        }
        result
    }
}

impl Clock for World {
    fn now(&self) -> Timestamp {
        self.shared.now() + self.skew
    }
}

impl Shared {
    pub fn now(&self) -> Timestamp {
        self.epoch + self.origin.elapsed()
    }

    /// Runs what is due and says when to come back.
    pub fn tick(&self) -> Option<Instant> {
        let mut state = lock(&self.state);
        state.advance_to(self.now());
        Some(self.origin + state.next_due()?.duration_since(self.epoch).unsigned_abs())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.agenda_changed.notify_one();
    }
}

/// Lets things happen while nobody is calling, so that watchers hear of them on time.
async fn keep_time(shared: Weak<Shared>, agenda_changed: Arc<Notify>) {
    while let Some(next) = shared.upgrade().map(|shared| shared.tick()) {
        match next {
            Some(due) => drop(timeout_at(due, agenda_changed.notified()).await),
            None => agenda_changed.notified().await,
        }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
