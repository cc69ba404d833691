//! Which groups a tag stands for.

use crate::{
    Code, Finding, GroupName,
    fleet::ScalingGroup,
    ownership::{Joined, clusters_named, is_tagged_for, managing_node_group},
    some_of,
};
use std::collections::BTreeSet;

/// What to roll of the groups that have a tag, and a warning about those that cannot be placed.
///
/// A tag can span clusters, and other clusters are left alone. Without the cluster's name, a group
/// is ours if it has a node here, or is tagged for the same cluster as one that has.
pub fn tagged_groups(
    tagged: &[ScalingGroup],
    cluster: Option<&str>,
    joined: Option<&Joined>,
) -> (BTreeSet<GroupName>, Option<Finding>) {
    let is_proven = |group: &ScalingGroup| joined.is_some_and(|joined| joined.has_node_in(group));
    let proven = tagged.iter().filter(|group| is_proven(group));
    let our_names: BTreeSet<&str> = proven.flat_map(|group| clusters_named(&group.tags)).collect();
    let (mut ours, mut doubtful) = (BTreeSet::new(), Vec::new());
    for group in tagged.iter().filter(|group| !group.deleting) {
        let is_ours = match cluster {
            Some(cluster) => Some(is_tagged_for(&group.tags, cluster).unwrap_or(true)),
            // With no cluster to read, each group is refused for that reason.
            None if joined.is_none() || is_proven(group) => Some(true),
            None if our_names.is_empty() => None,
            None => clusters_named(&group.tags).map(|name| our_names.contains(name)).max(),
        };
        let name = GroupName::SelfManaged(group.name.clone());
        match (is_ours, managing_node_group(&group.tags)) {
            (Some(false), _) => {}
            (Some(true), None) => drop(ours.insert(name)),
            (Some(true), Some(managed)) if cluster.is_some() => {
                ours.insert(GroupName::Managed(managed.to_owned()));
            }
            _ => doubtful.push(name.to_string()),
        }
    }
    let left_out = (!doubtful.is_empty()).then(|| {
        let message = format!(
            "Left alone, because they belong to EKS or nothing shows that they are this cluster's: {}.",
            some_of(&doubtful, 3)
        );
        let fix = "Give the cluster's name, or name these groups.";
        Finding::warning(Code::GroupNotInCluster, message, fix).about(doubtful)
    });
    (ours, left_out)
}
