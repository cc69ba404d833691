//! Runs the real handlers on the model under faults, and checks what must always hold.
//!
//! The checks judge by the model: its state, its timeline and its log of calls. They read a
//! rollout's own record for what it reported, such as a leftover that it admits.

mod campaign;
mod checker;
mod checks;
mod ending;
mod leftovers;
mod mishap;
mod moves;
mod neighbours;
mod never_worse;
mod operator;
mod plot;
mod queue;
mod run;
mod scenario;
mod story;
mod upgrades;

pub use campaign::{Blow, Report, random_runs, sweep};
pub use checks::{Check, Violation};
pub use mishap::{Case, Cue, FIRST_MOVE_SEED, FIRST_UPGRADE_SEED, Hosts, Mishap};
pub use plot::{Neighbour, Plot};
pub use run::{Run, run};
pub use scenario::Scenario;

use noderoll_core::Code;
use std::time::Duration;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A stack's reason carries its code in brackets.
fn has_code(reason: &str, code: Code) -> bool {
    reason.contains(&format!("[{code}]"))
}
