//! The binaries and adapters on their own, or against one emulator. No Kubernetes runs.

mod access;
pub mod adapters;
mod commands;
mod examples;
mod fuzz;
mod group_move;
mod limits;
pub mod plan;
mod protocol;
mod registrar;
mod rehearse;
pub mod table;
mod template;
