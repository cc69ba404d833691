//! Tells the health check what an update makes of each of a group's nodes.

use super::{explain::configuration, proof::GroupReading};
use crate::{
    cache::ClusterCache,
    health::{Nodes, Role},
    kube::NODEGROUP_LABEL,
    recovery::{Changed, HealthCheck},
};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

/// Counts what runs on the group's nodes, before EKS moves it.
pub(super) fn take_baseline(check: &mut HealthCheck, seen: &GroupReading, now: Timestamp) {
    let Some(cache) = check.cache() else { return };
    let old: HashSet<&str> = seen.stragglers().map(|it| it.id.as_str()).collect();
    let running = seen.running_update().filter(|_| !old.is_empty());
    let nodes = roles(cache, seen, |id| running.is_some() && !old.contains(id));
    check.count(&nodes, running.map(|update| update.created), now);
}

pub(super) fn replaced<'a>(cache: Option<&'a ClusterCache>, seen: &GroupReading) -> Changed<'a> {
    let nodes = cache.map(|cache| roles(cache, seen, |_| true)).unwrap_or_default();
    Changed { nodes, runs: Some(configuration(&seen.group)) }
}

/// A Node outlives its instance for a while, and its pods may still look ready.
fn roles<'a>(
    cache: &'a ClusterCache,
    seen: &GroupReading,
    is_new: impl Fn(&str) -> bool,
) -> Nodes<'a> {
    let labelled = cache.nodes().filter(|it| {
        it.node.meta.labels.get(NODEGROUP_LABEL) == Some(&seen.group.name)
            && !seen.scaling.is_empty()
    });
    let mut roles: HashMap<_, _> = labelled.map(|it| (it.name(), Role::Ending)).collect();
    roles.extend(seen.members().filter_map(|member| {
        let role = if is_new(&member.id) { Role::New } else { Role::Outdated };
        Some((cache.node_of(&member.id)?.name(), role))
    }));
    Nodes::new(roles, &[], false)
}
