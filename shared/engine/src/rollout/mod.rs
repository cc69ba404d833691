//! Starts, works on and ends rollouts: the two handlers, the record and its lease.

mod announce;
mod launch;
mod leftovers;
mod migrate;
mod node_roles;
mod nodeupdate;
mod patching;
mod prepare;
mod put_off;
mod remote;
mod salvage;
mod services;
mod stage;
mod status;
mod stop;
pub mod store;
mod tenure;
mod verdict;
mod worker;

pub use launch::{hand_over, plan_for};
pub use node_roles::NodeRoles;
pub use nodeupdate::handle;
pub use prepare::{GroupPlan, prepare};
pub use remote::Remote;
pub use services::{Services, prove_access};
pub use status::tick;
