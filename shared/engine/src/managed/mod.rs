//! Starts and follows EKS's update of one managed node group.

mod drive;
mod moves;
mod observe;
mod prepare;
mod restore;
mod watch;

pub use drive::drive;
pub use prepare::prepare;
pub use restore::put_back_once;
