//! Replacing the instances of one Auto Scaling group.
//!
//! [`decide`] turns the stored [`State`] and a fresh [`Observation`] into actions, and the reply to
//! each goes to [`acknowledge`]. `planner` picks the stage: `begin`, `replace` or `restore`. Those
//! call the modules of one concern each, which take what they read as `&` and change as `&mut`.
//! `group_move` builds on those that are `pub(crate)`.

mod action;
pub(crate) mod assess;
pub(crate) mod balancers;
pub(crate) mod begin;
pub(crate) mod canary;
mod capacity;
pub(crate) mod choose;
pub(crate) mod ending;
mod fit;
mod goal;
pub(crate) mod group;
pub(crate) mod joins;
mod memory;
mod observation;
mod planner;
pub(crate) mod protection;
mod quorum;
pub(crate) mod readiness;
mod replace;
pub(crate) mod reply;
pub(crate) mod report;
pub(crate) mod restore;
pub(crate) mod retire;
pub(crate) mod room;
mod settings;
pub(crate) mod spec;
pub(crate) mod state;
pub(crate) mod surplus;
pub(crate) mod undo;
mod windows;
pub(crate) mod workloads;
pub(crate) mod zones;

pub use action::{Action, Output, Reply};
pub use assess::{Assessment, assess};
pub use fit::Survey;
pub use goal::{Goal, Launch, UnknownImage};
pub use memory::{Drain, Memory};
pub use observation::{Cluster, Observation};
pub use planner::decide;
pub use reply::acknowledge;
pub use retire::LAST_LOOK_SECONDS;
pub use settings::{OnFailure, Settings};
pub use spec::GroupSpec;
pub use state::State;
pub use undo::Undo;
pub use windows::check_windows_mapping;
