//! What would stop a rollout, or hurt during it, found before anything is touched.
//!
//! A blocker is certain to fail or to lose something for good, on a node that is to be replaced.

mod allowance;
mod budgets;
mod coverage;
mod groups;
mod nodes;
mod obstacle;
mod pods;
mod policy;
mod room;
mod scene;
mod subject;
mod volumes;
mod webhooks;

pub use groups::{check_groups, check_insights, check_subnets, check_versions};
pub use obstacle::obstacle;
pub use policy::{Mode, Policy};
pub use scene::Inventory;
pub use subject::{Group, Subject};
pub use webhooks::{guarded_services, unserved_services};

use crate::Finding;
use jiff::Timestamp;

/// A finding's message gives the full count.
const MOST_OBJECTS: usize = 100;
/// Names in one message, which has to fit a stack's status reason.
const NAMED: usize = 3;

/// Every Kubernetes check whose input `inventory` holds.
pub fn check_cluster(subject: &Subject, inventory: &Inventory, now: Timestamp) -> Vec<Finding> {
    let Some(scene) = scene::Scene::new(subject, inventory, now) else { return Vec::new() };
    let checks =
        [nodes::check, budgets::check, pods::check, volumes::check, room::check, webhooks::check];
    let mut findings: Vec<Finding> = checks.iter().flat_map(|check| check(&scene)).collect();
    for finding in &mut findings {
        finding.objects.truncate(MOST_OBJECTS);
        finding.objects.shrink_to_fit();
    }
    findings
}

#[cfg(test)]
mod tests;
