//! Replaces the instances of one Auto Scaling group. The decisions are in `core::roll`.

mod act;
mod drains;
mod drive;
mod leases;
mod observe;
mod prepare;
mod relay;
mod resolve;
mod watch;

pub use drive::drive;
pub use prepare::{Prepared, Request, prepare};
pub use watch::Lookout;
pub(crate) use watch::Watches;
