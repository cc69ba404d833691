//! A rollout's record, and the decisions about it that hold for every kind of group.

mod control;
mod groups;
mod history;
mod lease;
mod order;
mod patching;
mod plan;
mod reason;
mod record;
mod request;
mod waiter;

pub use control::*;
pub use groups::*;
pub use history::*;
pub use lease::*;
pub use order::*;
pub use patching::*;
pub use plan::*;
pub use record::*;
pub use request::*;
pub use waiter::*;
