//! Replaces the instances of one Auto Scaling group. The decisions are in `core::roll`.

pub(crate) mod calls;
pub(crate) mod drains;
pub(crate) mod drive;
pub(crate) mod observe;
mod prepare;
pub(crate) mod resolve;

pub use drive::drive;
pub(crate) use prepare::USUAL_DEREGISTRATION_SECONDS;
pub use prepare::{Request, prepare};
