//! The small traits between the engine and the outside world.

pub mod access;
mod call;
mod clock;
pub mod cloud;
pub mod cluster;
mod journal;
pub mod nodeevents;
pub mod registry;
pub mod stack;

pub use call::{Call, CallError, Fault, OrAbsent, retry_for};
pub use clock::{Clock, SystemClock};
pub use journal::{Journal, LeaseLost, Pinned};
