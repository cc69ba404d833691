//! The ports, implemented on AWS.

pub mod access;
pub mod cloud;
mod config;
mod directory;
mod error;
mod network;
pub mod nodeevents;
pub mod registry;
pub mod stack;

pub use aws_config::SdkConfig;
pub use config::{CALL_TIMEOUT, load_config, require_profile};
pub use directory::{Directory, Identity};
pub use error::{During, fault_of};
