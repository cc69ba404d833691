//! Everything in the world, and the agenda of what happens next.
//!
//! The data lives here and imports nothing from `aws` and `kube`, which give it its behaviour.

mod account;
mod autoscaling;
mod aws;
mod calls;
mod ec2;
mod eks;
mod events;
mod kube;
mod nodes;
mod store;
mod versions;
mod workloads;

pub use account::*;
pub(crate) use autoscaling::*;
pub(crate) use aws::*;
pub use calls::*;
pub use ec2::*;
pub use eks::*;
pub use events::*;
pub(crate) use kube::*;
pub(crate) use nodes::*;
pub(crate) use store::*;
pub use versions::*;
pub(crate) use workloads::*;

use super::settings::{Settings, Timings};
use jiff::Timestamp;
use std::{collections::BTreeMap, time::Duration};

type Task = Box<dyn FnOnce(&mut State) + Send>;

pub(crate) struct State {
    pub now: Timestamp,
    pub timings: Timings,
    pub rng: fastrand::Rng,
    pub aws: Aws,
    pub kube: Kube,
    pub timeline: Timeline,
    /// Steps due at the same moment run in the order in which they were planned.
    agenda: BTreeMap<(Timestamp, u64), Task>,
    serial: u64,
}

impl State {
    pub fn new(settings: Settings) -> Self {
        Self {
            now: settings.epoch,
            timings: settings.timings,
            rng: fastrand::Rng::with_seed(settings.seed),
            aws: Aws::new(&settings),
            kube: Kube::new(&settings),
            timeline: Timeline::default(),
            agenda: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A step too far away for the calendar never happens.
    pub fn after(&mut self, delay: Duration, step: impl FnOnce(&mut State) + Send + 'static) {
        if let Ok(due) = self.now.checked_add(delay) {
            let serial = self.next_serial();
            self.agenda.insert((due, serial), Box::new(step));
        }
    }

    /// Plans a step about one named thing.
    pub fn later(&mut self, delay: Duration, name: &str, step: fn(&mut State, &str)) {
        let name = name.to_owned();
        self.after(delay, move |state| step(state, &name));
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.agenda.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn advance_to(&mut self, moment: Timestamp) {
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= moment) {
            let ((due, _), step) = entry.remove_entry();
            self.now = due;
            step(self);
        }
        self.now = self.now.max(moment);
    }

    /// Runs the steps that were planned without delay.
    pub fn catch_up(&mut self) {
        self.advance_to(self.now);
    }

    pub fn jittered(&mut self, usual: Duration) -> Duration {
        let spread = self.timings.jitter.clamp(0.0, 1.0) * (self.rng.f64() * 2.0 - 1.0);
        Duration::try_from_secs_f64(usual.as_secs_f64() * (1.0 + spread)).unwrap_or(usual)
    }
}
