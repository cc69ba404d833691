//! Starts and follows EKS's update of one managed node group.

mod drive;
mod health;
mod held;
mod lock;
mod moves;
mod observe;
mod prepare;
mod progress;

pub use drive::drive;
pub use prepare::prepare;
