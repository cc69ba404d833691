//! The parts of Kubernetes objects that decisions need, small enough to hold a whole cluster.

mod budget;
mod decode;
mod encode;
mod job;
mod kind;
mod labels;
mod meta;
mod node;
mod placement;
mod pod;
pub(crate) mod pool;
mod resources;
mod storage;
mod webhook;
mod wire;
mod workload;

/// A string that many objects share.
pub use arcstr::ArcStr as Text;
pub use budget::*;
pub use decode::*;
pub use encode::*;
pub use job::*;
pub use kind::*;
pub use labels::*;
pub use meta::*;
pub use node::*;
pub use placement::*;
pub use pod::*;
pub use resources::*;
pub use storage::*;
pub use webhook::*;
pub use workload::*;
