//! The harness for tests that run on the model alone, in virtual time.

pub mod command;
pub mod events;
pub mod faults;
pub mod format_1;
pub mod harness;
pub mod kops;
pub mod registry;
pub mod skew;
