//! What to do about each pod on a node that is being emptied.

mod ledger;
pub mod moves;
mod options;
mod report;
mod request;
mod siblings;
#[cfg(test)]
mod tests;
mod turns;

pub use ledger::{Action, Answer, Ledger, Plan};
pub use options::{Job, LONGEST_SECONDS, Options};
pub use report::{Moved, Report, Status, Verdict, Why};
pub use request::{Edit, Eviction, Removal};
pub use siblings::{Departures, Family};
pub use turns::Turns;

/// Marks a node whose instance is going away. Whoever else cordoned it must not uncordon it.
pub const LEAVING: &str = "noderoll.io/leaving";
