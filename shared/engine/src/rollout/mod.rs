//! Starts, works on and ends rollouts: the two handlers, the record and its lease.

mod announce;
mod launch;
mod leftovers;
mod migrate;
mod nodeupdate;
mod patching;
mod permissions;
mod prepare;
mod remote;
mod services;
mod stage;
mod status;
mod stop;
pub mod store;
mod tenure;
mod verdict;
mod worker;

pub use launch::{hand_over, plan_for};
pub use nodeupdate::handle;
pub use prepare::{GroupPlan, prepare};
pub use remote::Remote;
pub use services::Services;
pub use status::tick;
