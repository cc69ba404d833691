//! Moving the workloads of some groups, the sources, to another, the destination.
//!
//! The destination grows, a canary proves it, and the sources are drained a window at a time. Their
//! nodes stay until the last bake has passed, so until then `undo` can return the pods with no boot
//! to wait for. `planner` picks the stage. Nodes come into service and leave it as in a
//! [`crate::roll`], whose code does that.

mod action;
mod assess;
mod bake;
mod begin;
mod bounds;
mod choose;
mod close;
mod destination;
mod ending;
mod finish;
mod forward;
mod grow;
mod hold;
mod memory;
mod planner;
mod route;
mod sides;
mod state;
mod undo;

pub use action::{Action, Output, acknowledge};
pub use assess::{Assessment, FoundGroup, assess};
pub use destination::Destination;
pub use memory::Memory;
pub use planner::decide;
pub use route::{MoveTo, Route};
pub use sides::Reading;
pub use state::{State, Unfinished};
