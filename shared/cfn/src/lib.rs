//! The custom resource protocol and the WaitCondition signal.

mod body;
mod courier;
mod request;
mod serve;

pub use body::{Reply, signal_body};
pub use courier::{Courier, deliver};
pub use request::{Kind, Request, ReturnAddress};
pub use serve::{Answer, Failure, serve};
