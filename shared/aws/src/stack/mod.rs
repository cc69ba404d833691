//! The stack's own table, schedule and status.

mod courier;
mod events;
mod stacks;
mod table;

pub use courier::HttpCourier;
pub use events::EventBridge;
pub use stacks::{CloudFormation, Installation};
pub use table::DynamoTable;
