//! Whose a group or an instance is. Nothing else reads ownership tags.

use crate::{fleet::ScalingGroup, kube::Node};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

const CLUSTER_TAG: &str = "kubernetes.io/cluster/";
/// Auto Scaling puts it on each instance, with the name of its group.
pub const GROUP_TAG: &str = "aws:autoscaling:groupName";

/// The key that Kubernetes itself looks for on its instances.
pub fn cluster_tag(cluster: &str) -> String {
    format!("{CLUSTER_TAG}{cluster}")
}

/// The clusters that an instance's or a group's tags name.
pub fn clusters_named(tags: &BTreeMap<String, String>) -> impl Iterator<Item = &str> {
    tags.iter().filter_map(|(key, value)| match key.as_str() {
        "KubernetesCluster" | "eks:cluster-name" | "aws:eks:cluster-name" => Some(&**value),
        key => key.strip_prefix(CLUSTER_TAG),
    })
}

/// Absent if the tags name no cluster at all.
pub fn is_tagged_for(tags: &BTreeMap<String, String>, cluster: &str) -> Option<bool> {
    clusters_named(tags).map(|named| named == cluster).max()
}

/// The managed node group that owns a group or an instance, if EKS made it.
pub fn managing_node_group(tags: &BTreeMap<String, String>) -> Option<&str> {
    tags.get("eks:nodegroup-name").map(String::as_str)
}

/// The instances that are nodes of the cluster: the only proof, since anyone can write a tag.
pub struct Joined<'a>(BTreeSet<&'a str>);

impl<'a> Joined<'a> {
    pub fn new(nodes: &'a [Arc<Node>]) -> Self {
        Self(nodes.iter().filter_map(|node| node.instance_id()).collect())
    }

    pub fn has_node_in(&self, group: &ScalingGroup) -> bool {
        group.members.iter().any(|member| self.0.contains(member.id.as_str()))
    }
}
