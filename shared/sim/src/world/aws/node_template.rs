//! What a group's new nodes will be like, judged by those that a snapshot shows.

use crate::world::{
    World,
    state::{AutoScalingGroup, ZONES, is_movable},
};
use foldhash::{HashMap, HashSet};
use noderoll_core::{
    fleet::{Instance, Member},
    kube::{INSTANCE_TYPE_LABEL, Node, Object, Pod, Taint, Typed},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// Taints that describe a node's present condition, which its replacement will not share.
const PASSING_TAINTS: [&str; 8] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "noderoll",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidate",
    "aws-node-termination-handler/",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/",
];

/// What else the snapshot says about instances, by id.
pub(super) struct Details {
    pub nodes: BTreeMap<String, Arc<Node>>,
    pub instances: BTreeMap<String, Instance>,
    /// By node, the taints that one of its pods does not tolerate, and so came after that pod.
    later_taints: HashSet<(String, String)>,
}

impl Details {
    pub fn new(objects: &[Object], instances: Vec<Instance>) -> Self {
        let nodes: Vec<_> = objects.iter().filter_map(Node::of).collect();
        let by_name: HashMap<&str, &Node> =
            nodes.iter().map(|it| (&*it.meta.name, &**it)).collect();
        let mut later_taints = HashSet::default();
        for pod in objects.iter().filter_map(Pod::of).filter(|pod| is_movable(pod)) {
            let Some(node) = pod.node.as_deref().and_then(|name| by_name.get(name)) else {
                continue;
            };
            let barriers = node.taints.iter().filter(|taint| !pod.spec.placement.tolerates(taint));
            later_taints
                .extend(barriers.map(|it| (node.meta.name.to_string(), it.key.to_string())));
        }
        let by_id = |node: &Arc<Node>| {
            Some((node.identified(&instances).instance_id()?.to_owned(), Arc::clone(node)))
        };
        Self {
            nodes: nodes.iter().filter_map(by_id).collect(),
            instances: instances.into_iter().map(|it| (it.id.clone(), it)).collect(),
            later_taints,
        }
    }

    fn registered_with(&self, node: &Node, taint: &Taint) -> bool {
        node.taints.contains(taint)
            && !PASSING_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix))
            && !self.later_taints.contains(&(node.meta.name.to_string(), taint.key.to_string()))
    }
}

/// New nodes get the labels and taints that all the group's nodes have now.
pub(super) fn learn_shape(group: &mut AutoScalingGroup, members: &[Member], details: &Details) {
    let instance = members.iter().find_map(|member| details.instances.get(&member.id));
    group.profile = instance.and_then(|instance| instance.instance_profile.clone());
    group.windows = instance.is_some_and(|instance| instance.windows);
    group.usual_type = members.first().map(|member| member.instance_type.to_string());
    let nodes: Vec<_> =
        members.iter().filter_map(|m| Some((m, &**details.nodes.get(&m.id)?))).collect();
    learn_from_nodes(group, &nodes, details);
}

impl World {
    /// For a group that has no node to learn from: its nodes will be like these, and in their zones.
    pub fn describe_nodes(&self, group: &str, nodes: &[Node]) {
        let member = |node: &Node| Member {
            zone: node.zone().unwrap_or(ZONES[0]).into(),
            instance_type: node.meta.labels.get(INSTANCE_TYPE_LABEL).unwrap_or_default().into(),
            ..Member::default()
        };
        let members = Vec::from_iter(nodes.iter().map(member));
        let Some(first) = members.first() else { return };
        self.with(|state| {
            let group = state.group_mut(group);
            group.view.zones =
                Vec::from_iter(BTreeSet::from_iter(members.iter().map(|it| it.zone.to_string())));
            group.usual_type = Some(first.instance_type.to_string()).filter(|it| !it.is_empty());
            learn_from_nodes(
                group,
                &Vec::from_iter(members.iter().zip(nodes)),
                &Details::new(&[], Vec::new()),
            );
        });
    }
}

fn learn_from_nodes(group: &mut AutoScalingGroup, nodes: &[(&Member, &Node)], details: &Details) {
    let Some((_, first)) = nodes.first() else { return };
    group.windows |= first.is_windows();
    for (key, value) in first.meta.labels.iter() {
        let values =
            || nodes.iter().map(|(member, node)| (&member.zone, node.meta.labels.get(key)));
        if first.zone() == Some(value) {
            group.zone_labels.push(key.to_owned());
        } else if values().all(|(_, other)| other == Some(value)) {
            group.labels.insert(key.to_owned(), value.to_owned());
        } else if values().all(|(_, other)| other.is_some()) {
            for (zone, value) in values() {
                let labels = group.varying_labels.entry(zone.to_string()).or_default();
                labels.insert(key.to_owned(), value.unwrap_or_default().to_owned());
            }
        }
    }
    let is_shared = |taint: &&Taint| nodes.iter().all(|(_, it)| details.registered_with(it, taint));
    group.taints =
        first.taints.iter().filter(is_shared).filter(|it| !it.awaits_agent()).cloned().collect();
    for taint in nodes.iter().flat_map(|(_, node)| &node.taints).filter(|it| it.awaits_agent()) {
        if !group.startup_taints.contains(taint) {
            group.startup_taints.push(taint.clone());
        }
    }
    group.allocatable.insert(String::new(), first.allocatable);
    let sizes =
        nodes.iter().map(|(member, node)| (member.instance_type.to_string(), node.allocatable));
    group.allocatable.extend(sizes);
}
