//! Every decision, with no clock, I/O or SDK type.

pub mod access;
pub mod alarms;
mod amount;
pub mod cache;
pub mod closed_budgets;
mod code;
pub mod cordon;
mod digest;
pub mod drain;
mod finding;
pub mod fleet;
pub mod group_move;
pub mod health;
pub mod inventory;
pub mod kube;
pub mod lock;
pub mod managed;
pub mod mark;
pub mod nodeevents;
mod outcome;
pub mod ownership;
pub mod pace;
#[cfg(test)]
mod planner_tests;
pub mod preflight;
mod progress;
mod properties;
pub mod recovery;
pub mod registry;
pub mod roll;
pub mod rollout;
pub mod scheduling;
mod secret;
pub mod stack;
pub mod step;
mod target;
mod text;
mod time;
pub mod upgrade;
mod waiver;
pub mod yaml;

// The vocabulary that every kind of step shares.
pub use amount::*;
pub use code::*;
pub use digest::*;
pub use finding::*;
pub use outcome::*;
pub use progress::*;
pub use properties::*;
pub use secret::*;
pub use target::*;
pub use text::*;
pub use time::*;
pub use waiver::*;
