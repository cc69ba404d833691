//! Replaces the instances of one Auto Scaling group. The decisions are in `core::roll`.

mod drains;
mod drive;
mod observe;
mod prepare;
mod resolve;

pub use drive::drive;
pub use prepare::{Request, prepare};
