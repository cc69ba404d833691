//! Replacing the instances of one Auto Scaling group.
//!
//! [`decide`] turns the stored [`State`] and a fresh [`Observation`] into actions, and the reply to
//! each goes to [`acknowledge`]. `planner` picks the stage: `begin`, `replace` or `restore`. Those
//! call the modules of one concern each, which take what they read as `&` and change as `&mut`.

mod action;
mod assess;
mod balancers;
mod begin;
mod canary;
mod capacity;
mod choose;
mod ending;
mod fit;
mod goal;
mod group;
mod joins;
mod memory;
mod observation;
mod planner;
mod protection;
mod quorum;
mod readiness;
mod replace;
mod reply;
mod restore;
mod retire;
mod room;
mod settings;
mod spec;
mod state;
mod surplus;
mod undo;
mod windows;
mod workloads;
mod zones;

pub use action::{Action, Output, Reply};
pub use assess::{Assessment, assess};
pub use fit::Survey;
pub use goal::{Goal, Launch, UnknownImage};
pub use memory::{Drain, Memory};
pub use observation::Observation;
pub use planner::decide;
pub use reply::acknowledge;
pub use retire::LAST_LOOK_SECONDS;
pub use settings::{OnFailure, Settings};
pub use spec::GroupSpec;
pub use state::State;
pub use undo::Undo;
pub use windows::check_windows_mapping;
