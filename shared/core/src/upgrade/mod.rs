//! Takes a whole EKS cluster to another Kubernetes version: its control plane, add-ons and nodes.
//!
//! [`Path`] says what to do in which order. Groups are rolled by their usual steps, and everything
//! else by [`decide`].

mod addons;
mod checks;
mod compute;
mod facts;
mod helm;
mod insights;
mod karpenter;
mod path;
mod removed_apis;
mod request;
mod skew;
mod standing;
mod step;
mod task;
#[cfg(test)]
mod tests;

pub use addons::AddonOffer;
pub use checks::{ControlPlane, check_addons, check_controllers, rollback_until};
pub use compute::{Compute, Found, Renewal, confirm_nodes};
pub use facts::{ClusterFacts, Component, Software, Topic};
pub use helm::check_releases;
pub use insights::check_insights;
pub use karpenter::{NodeClass, NodePool, check_drift, check_pools};
pub use path::{Leg, Path};
pub use removed_apis::{ApiUse, Evidence, REMOVED_APIS, RemovedApi, check_removed_apis};
pub use request::{AddonChoice, ClusterVersion, Goal, Request};
pub(crate) use skew::most_skew;
pub use standing::Standing;
pub use step::{Action, Memory, Observation, Reply, Stage, State, acknowledge, decide};
pub use task::Task;
