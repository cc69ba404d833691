//! What AWS reports about clusters, groups and instances, without SDK types.

mod addon;
mod compute;
mod eks;
mod instance_type;
mod scaling;

pub use addon::*;
pub use compute::*;
pub use eks::*;
pub use instance_type::InstanceType;
pub use scaling::*;
