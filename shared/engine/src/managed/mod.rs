//! Starts and follows EKS's update of one managed node group.

mod drive;
mod held;
mod lock;
pub(crate) mod moves;
mod observe;
mod prepare;
mod progress;

pub use drive::drive;
pub use prepare::prepare;
