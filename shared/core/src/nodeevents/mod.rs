//! What an instance's lifecycle hooks, Spot warnings and scheduled changes mean for its node.

mod interruption;
pub(crate) mod marks;
mod notice;
pub mod queue;
mod settings;
mod turn;

pub use interruption::{Hook, Interruption, Response, respond};
pub use notice::{Cause, Notice, Unreadable, read_message};
pub use settings::{Reaction, Settings};
pub use turn::{Action, Drained};
