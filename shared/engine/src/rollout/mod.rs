//! Works through a record's steps under a lease. It knows its host only as a [`Host`].

mod copy;
mod engine;
mod guard;
mod history;
mod host;
pub(crate) mod leftovers;
mod migrate;
mod plan;
mod prepare;
pub(crate) mod put_off;
mod salvage;
mod scopes;
mod steer;
mod step;
pub mod store;
mod worker;

pub(crate) use copy::drop_copy;
pub(crate) use engine::Link;
pub use engine::{Engine, prove_access};
pub use host::{Host, Unwatched};
pub use plan::plan_for;
pub use prepare::{GroupPlan, prepare};
pub(crate) use prepare::{checked, plan_group};
pub(crate) use salvage::{lost, replace_damaged};
pub use scopes::{Scopes, node_roles};
pub use worker::attend;
