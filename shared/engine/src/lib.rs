//! Observes, asks `core` to decide, saves and acts.
//!
//! [`rollout`] runs a record's steps for any host. [`stack`] is the host on Lambda and CloudFormation,
//! and [`foreground`] the one in a terminal.

pub mod access;
pub mod drain;
pub mod foreground;
mod group_move;
pub mod informer;
mod lock;
mod managed;
mod nodeevents;
pub mod preflight;
mod recovery;
pub mod registry;
pub mod roll;
pub mod rollout;
pub mod stack;
mod step;
pub mod upgrade;

/// Enough of a group to tell its operating system, role, types and boot time.
const SAMPLED_INSTANCES: usize = 20;
