//! Every decision, with no clock, I/O or SDK type.

pub mod access;
pub mod amount;
pub mod code;
pub mod digest;
pub mod drain;
pub mod finding;
pub mod fleet;
pub mod health;
pub mod kube;
pub mod managed;
pub mod nodeevents;
pub mod outcome;
pub mod ownership;
pub mod preflight;
pub mod progress;
pub mod properties;
pub mod registry;
pub mod roll;
pub mod rollout;
pub mod scheduling;
pub mod secret;
pub mod target;
pub mod text;
pub mod waiver;
pub mod yaml;
