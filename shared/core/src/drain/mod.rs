//! What to do about each pod on a node that is being emptied.

pub mod moves;
mod options;
mod permits;
mod report;
mod request;
mod siblings;
#[cfg(test)]
mod tests;
mod tracker;

pub use options::{Arrivals, Job, LONGEST_SECONDS, Options, Selection};
pub use permits::PdbPermits;
pub use report::{Moved, Preview, Report, Status, Verdict, Why};
pub use request::{Edit, Eviction, Removal};
pub use siblings::{InFlightPods, Siblings};
pub use tracker::{Action, Answer, EvictionTracker, NextEvictions};
