//! The parts of Kubernetes objects that decisions need, small enough to hold a whole cluster.

mod budget;
mod decode;
mod encode;
mod kind;
mod labels;
mod meta;
mod node;
mod placement;
mod pod;
pub(crate) mod pool;
mod resources;
mod storage;
mod text;
mod webhook;
mod wire;
mod workload;

pub use budget::*;
pub use decode::*;
pub use encode::*;
pub use kind::*;
pub use labels::*;
pub use meta::*;
pub use node::*;
pub use placement::*;
pub use pod::*;
pub use resources::*;
pub use storage::*;
pub use text::*;
pub use webhook::*;
pub use workload::*;
