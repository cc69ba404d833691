//! A rollout's record, and the decisions about it that hold for every kind of group.

mod blind;
mod cluster_ref;
mod control;
mod foreground;
mod groups;
mod history;
mod intent;
mod lease;
mod overlap;
mod owner_values;
mod patching;
mod plan;
mod reason;
mod record;
mod scopes;
mod spec;
mod steps;
mod waiter;

pub use blind::*;
pub use cluster_ref::*;
pub use control::*;
pub use foreground::*;
pub use groups::*;
pub use history::*;
pub use intent::*;
pub use lease::*;
pub use overlap::*;
pub use owner_values::*;
pub use patching::*;
pub use plan::*;
pub use record::*;
pub use scopes::*;
pub use spec::*;
pub use steps::*;
pub use waiter::*;
