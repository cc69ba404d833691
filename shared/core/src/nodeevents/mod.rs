//! What an instance's lifecycle hooks, Spot warnings and scheduled changes mean for its node.

mod departure;
pub mod marks;
mod notice;
pub mod queue;
mod settings;
mod turn;

pub use departure::{Departure, Hook, Response, respond};
pub use notice::{Cause, Notice, Unreadable, read_message};
pub use settings::{Reaction, Settings};
pub use turn::{Aftermath, Turn, Wait};
