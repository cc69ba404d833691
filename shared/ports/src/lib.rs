//! The small traits between the engine and the outside world.

pub mod access;
mod call;
mod clock;
pub mod cloud;
pub mod cluster;
mod journal;
pub mod registry;
pub mod stack;

pub use backon::ExponentialBackoff;
pub use call::{Call, CallError, Fault, OrAbsent, backoff, retry_for};
pub use clock::{Clock, SystemClock};
pub use journal::{Fence, Journal, LeaseLost, StepError, WriteGuard, unless_lease_lost};
