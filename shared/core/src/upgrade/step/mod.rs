//! The planner of a hop, an add-on's update, a node pool's drift and a restart of Fargate pods.

mod decide;
mod eks_update;
mod ending;
mod nodes;
mod state;

pub use decide::{acknowledge, decide};
pub use state::{Action, Memory, Observation, Reply, Stage, State};
