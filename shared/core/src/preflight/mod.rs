//! What would stop a rollout, or hurt during it, found before anything is touched.
//!
//! A blocker is certain to fail or to lose something for good, on a node that is to be replaced.

mod allowance;
mod budgets;
mod changes;
mod coverage;
mod destination;
mod gaps;
mod groups;
mod jobs;
mod nodes;
mod obstacle;
mod outages;
mod outlook;
mod pace;
mod pods;
mod policy;
mod room;
mod scene;
mod subject;
mod subnets;
mod volumes;
mod webhooks;
mod zones;

pub use coverage::Coverage;
pub use gaps::gaps;
pub(crate) use groups::{LAST_AL2, al2};
pub use groups::{check_groups, check_insights, check_versions};
pub use obstacle::obstacle;
pub use outlook::Outlook;
pub use policy::{Mode, Policy};
pub use scene::Inventory;
pub use subject::{Group, Subject};
pub use subnets::check_subnets;
pub use webhooks::{guarded_services, unserved_services};

use crate::{Finding, Waivers, fleet::Instance};
use jiff::Timestamp;

/// Objects in one finding. Its message gives the full count.
const MOST_OBJECTS: usize = 100;
/// Names in one message, which has to fit a stack's status reason.
const NAMED: usize = 3;

/// Every Kubernetes check whose input `inventory` holds. `instances` are some of the groups'.
pub fn check_cluster(
    subject: &Subject,
    inventory: &Inventory,
    instances: &[Instance],
    now: Timestamp,
) -> (Vec<Finding>, Outlook) {
    let annotated = Waivers::annotated(inventory.values().flatten());
    let mut outlook = Outlook { annotated, ..Outlook::unchecked(subject) };
    let Some(scene) = scene::Scene::new(subject, inventory, &outlook.annotated, now) else {
        return (Vec::new(), outlook);
    };
    let mut findings = nodes::check(&scene);
    let guarded = budgets::check(&scene, &mut findings, &mut outlook);
    findings.extend(pods::check(&scene, &mut outlook));
    let checks = [volumes::check, room::check, zones::check, webhooks::check, outages::check];
    findings.extend(checks.iter().flat_map(|check| check(&scene)));
    for group in &subject.groups {
        let moved = group
            .destination
            .as_ref()
            .map(|it| destination::check(&scene, group, it, &mut outlook));
        findings.extend(moved.into_iter().flatten());
    }
    findings.extend(jobs::check(&scene, &outlook));
    findings.extend(pace::check(&scene, &guarded, instances, &mut outlook));
    for subject in &subject.beside {
        let Some(scene) = scene::Scene::new(subject, inventory, &outlook.annotated, now) else {
            continue;
        };
        let (mut more, unused) = (Vec::new(), &mut Outlook::default());
        budgets::check(&scene, &mut more, unused);
        more.extend(pods::check(&scene, unused));
        let checks = [volumes::check, webhooks::check, outages::check];
        more.extend(checks.iter().flat_map(|check| check(&scene)));
        more.extend(jobs::check(&scene, unused));
        more.retain(|finding| !findings.contains(finding));
        findings.append(&mut more);
    }
    for finding in &mut findings {
        finding.objects.truncate(MOST_OBJECTS);
        finding.objects.shrink_to_fit();
    }
    (findings, outlook)
}

#[cfg(test)]
mod tests;
