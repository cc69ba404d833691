//! Against a real control plane. The harness is `noderoll_harness::kubernetes::Kubernetes`.

mod access;
mod budgets;
mod drain;
mod eviction;
mod inventory;
mod nodeevents;
mod plan;
pub mod run;
mod scheduling;
mod twins;
