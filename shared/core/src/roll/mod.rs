//! Replacing the instances of one Auto Scaling group.
//!
//! [`decide`] turns the stored [`State`] and a fresh [`View`] into a [`Plan`]. The caller saves
//! the state, carries out the plan's actions and hands each reply to [`acknowledge`].

mod assess;
mod balancers;
mod begin;
mod canary;
mod census;
mod choose;
mod fit;
mod gate;
mod goal;
mod ledger;
mod mark;
mod plan;
mod planner;
mod protection;
mod quorum;
mod replace;
mod restore;
mod retire;
mod roster;
mod settings;
mod state;
mod surplus;
mod view;
mod windows;
mod workloads;
mod zones;

pub use assess::{Assessment, Survey, assess};
pub use census::{Census, News};
pub use goal::{Goal, Launch};
pub use mark::{MARK_ANNOTATION, Registration, STEER_TAINT};
pub use plan::{Action, Plan, Reply, acknowledge};
pub use planner::{decide, decide_unseen};
pub use settings::{OnFailure, Settings};
pub use state::{Spec, State, Undo};
pub use view::{Drain, Memory, Setback, Tenure, View};
pub use windows::check_windows_mapping;

use jiff::{SignedDuration, Timestamp};

/// How long a read of Auto Scaling may lag a write, or a write whose reply was lost may take.
const READ_LAG_SECONDS: u32 = 20;

fn after(moment: Timestamp, seconds: u32) -> Timestamp {
    moment.checked_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}
