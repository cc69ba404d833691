//! Drains a node whose instance AWS is about to take away.

mod drain;
mod drive;

pub use drain::{record_event, see_through};
pub use drive::drive;
