//! Moves the workloads of some groups to another. The decisions are in `core::group_move`.

mod drive;
mod observe;
mod prepare;

pub use drive::drive;
pub use prepare::{begin, prepare};
