//! What AWS reports about clusters, groups and instances, without SDK types.

mod compute;
mod eks;
mod instance_type;
mod scaling;

pub use compute::*;
pub use eks::*;
pub use instance_type::InstanceType;
pub use scaling::*;
