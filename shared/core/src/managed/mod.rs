//! Managed node groups: EKS replaces the nodes, and we check, follow and explain.

mod change;
mod decide;
mod estimate;
mod explain;
mod health;
mod progress;
mod proof;
mod state;
#[cfg(test)]
pub(crate) mod tests;

pub use change::*;
pub use decide::*;
pub use estimate::{REPORTED_BATCH_PAUSE, REPORTED_PHASES, schedule};
pub use explain::*;
pub(crate) use progress::EKS_LIMIT_SECONDS;
pub use progress::Tracker;
pub use proof::*;
pub use state::*;
