//! What the nodes of an empty destination will be like, going by its description.

use super::assess::FoundGroup;
use crate::{
    fleet::{InstanceType, NodeGroup},
    kube::{
        ARCHITECTURE_LABEL, Effect, HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, NODEGROUP_LABEL, Node,
        Resources, Taint,
    },
};
use std::collections::BTreeMap;

/// The tags with which Cluster Autoscaler, kops and eksctl describe a group that has no node.
const LABEL_TAG: &str = "k8s.io/cluster-autoscaler/node-template/label/";
const TAINT_TAG: &str = "k8s.io/cluster-autoscaler/node-template/taint/";
/// Labels that name a node's own group.
const GROUP_LABELS: [&str; 3] =
    ["eks.amazonaws.com/", "alpha.eksctl.io/nodegroup-name", "kops.k8s.io/instancegroup"];
const CAPACITY_TYPE_LABEL: &str = "eks.amazonaws.com/capacityType";
const OS_LABEL: &str = "kubernetes.io/os";
/// The kubelet's default, and the most that EKS gives all but the largest types.
const USUAL_MOST_PODS: u64 = 110;

#[derive(Debug, Clone, PartialEq)]
pub struct Destination {
    pub group: FoundGroup,
    /// The sources that are managed.
    pub sources: Vec<NodeGroup>,
}

impl Destination {
    /// A node with only the labels that it is sure to have. `old` is one of the sources'.
    pub fn sure_node(&self, old: &Node, instance_type: Option<&str>) -> Node {
        let is_placement = |key: &str| {
            key.contains("topology.")
                || key.starts_with("failure-domain.")
                || key.ends_with("/os")
                || key == HOSTNAME_LABEL
        };
        self.node(old, instance_type, is_placement)
    }

    /// The same, with each label of `old` that user data or an agent may add.
    pub fn likely_node(&self, old: &Node, instance_type: Option<&str>) -> Node {
        let managed = self.group.node_group.as_ref();
        let is_described =
            managed.map_or(self.tags(LABEL_TAG).next().is_some(), |it| it.template.is_none());
        self.node(old, instance_type, |key| {
            let is_left_out = managed.is_some()
                && self.sources.iter().any(|it| it.nodes.labels.contains_key(key));
            // An agent's labels have a prefix, and its user's need none.
            let is_own = GROUP_LABELS.iter().any(|start| key.starts_with(start))
                || (is_described && !key.contains('/'));
            !(is_left_out || is_own)
        })
    }

    fn node(&self, old: &Node, instance_type: Option<&str>, keeps: impl Fn(&str) -> bool) -> Node {
        let mut labels: BTreeMap<&str, &str> =
            old.meta.labels.iter().filter(|(key, _)| keeps(key)).collect();
        let managed = self.group.node_group.as_ref();
        labels.entry(OS_LABEL).or_insert(if old.is_windows() { "windows" } else { "linux" });
        for (key, beta, value) in [
            (INSTANCE_TYPE_LABEL, "beta.kubernetes.io/instance-type", instance_type),
            (ARCHITECTURE_LABEL, "beta.kubernetes.io/arch", self.architecture(instance_type)),
        ] {
            labels.extend(value.into_iter().flat_map(|value| [(key, value), (beta, value)]));
        }
        labels.extend(self.tags(LABEL_TAG));
        if let Some(NodeGroup { name, nodes, .. }) = managed {
            labels.extend(nodes.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())));
            labels.extend([
                (NODEGROUP_LABEL, &**name),
                (CAPACITY_TYPE_LABEL, nodes.capacity_type.as_deref().unwrap_or("ON_DEMAND")),
            ]);
        }
        let tagged = self.tags(TAINT_TAG).filter_map(|(key, tag)| {
            let (value, effect) = tag.rsplit_once(':')?;
            let effect = [Effect::NoSchedule, Effect::NoExecute]
                .into_iter()
                .find(|it| format!("{it:?}") == effect)?;
            Some(Taint::new(key, value, effect))
        });
        let mut node = Node {
            taints: managed.map_or_else(|| tagged.collect(), |it| it.nodes.taints.clone()),
            ..old.clone()
        };
        (node.meta.labels, node.meta.annotations) =
            (labels.into_iter().collect(), Default::default());
        node
    }

    fn tags<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let tags = self.group.scaling_group.iter().flat_map(|group| &group.tags);
        tags.filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
    }

    pub fn architecture(&self, instance_type: Option<&str>) -> Option<&'static str> {
        let ami_type = self.group.node_group.as_ref().map_or("", |it| &it.ami_type);
        let by_image = [("ARM_64", "arm64"), ("x86_64", "amd64")]
            .into_iter()
            .find(|it| ami_type.contains(it.0));
        by_image
            .map(|it| it.1)
            .or_else(|| Some(InstanceType::named(instance_type?)?.architecture()))
    }

    /// The most that a node of the type can offer: what one of `nodes` does, or else its hardware.
    pub fn allocatable(instance_type: &str, nodes: &[&Node]) -> Option<Resources> {
        let twin =
            nodes.iter().find(|it| it.meta.labels.get(INSTANCE_TYPE_LABEL) == Some(instance_type));
        let pods = nodes.iter().map(|it| it.allocatable.pods).fold(USUAL_MOST_PODS, u64::max);
        let hardware =
            || Some(Resources { pods, ..InstanceType::named(instance_type)?.hardware()? });
        twin.map(|it| it.allocatable).or_else(hardware)
    }
}
