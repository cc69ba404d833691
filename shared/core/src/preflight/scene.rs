//! The cluster as the checks see it: which nodes go, and which pods must leave them.

use super::{Group, Subject, allowance::must_stay, coverage::Coverage};
use crate::{Code, Waivers, drain::moves, kube::*, waiver};
use foldhash::HashMap;
use jiff::Timestamp;
use std::{collections::BTreeMap, sync::Arc};

/// The objects of each kind that could be read. A kind that could not has no entry.
pub type Inventory = BTreeMap<Kind, Vec<Object>>;

/// The objects of one `Object` variant among `kinds`.
macro_rules! listed {
    ($inventory:expr, $variant:ident: $($kind:ident),+) => {
        [$(Kind::$kind),+].into_iter().flat_map(|kind| $inventory.get(&kind)).flatten().filter_map(
            |object| match object {
                Object::$variant(object) => Some(&**object),
                _ => None,
            },
        )
    };
}
pub(super) use listed;

/// A pod that must leave its node.
#[derive(Clone, Copy)]
pub(super) struct Displaced<'a> {
    pub pod: &'a Pod,
    pub node: &'a Node,
    pub group: &'a Group,
}

/// The hash maps are only looked up, so their order never shows.
pub(super) struct Scene<'a> {
    pub subject: &'a Subject,
    pub inventory: &'a Inventory,
    pub now: Timestamp,
    /// By name.
    pub nodes: Vec<&'a Node>,
    /// By namespace and name.
    pub displaced: Vec<Displaced<'a>>,
    pub coverage: Coverage<&'a Pdb>,
    /// Those that were given, and those of annotations.
    pub waivers: Waivers,
    doomed: HashMap<&'a str, (&'a Node, &'a Group)>,
    on_node: HashMap<&'a str, Vec<&'a Pod>>,
    workloads: HashMap<(WorkloadKind, &'a str, &'a str), &'a Workload>,
    autoscalers: HashMap<(&'a str, &'a str, &'a str), &'a Hpa>,
    claims: HashMap<(&'a str, &'a str), &'a Arc<Pvc>>,
    volumes: HashMap<&'a str, &'a Volume>,
}

impl<'a> Scene<'a> {
    /// Nothing can be checked without the nodes.
    pub fn new(
        subject: &'a Subject,
        inventory: &'a Inventory,
        annotated: &Waivers,
        now: Timestamp,
    ) -> Option<Self> {
        inventory.get(&Kind::Node)?;
        let mut nodes: Vec<&Node> = listed!(inventory, Node: Node).collect();
        nodes.sort_by_key(|node| node.meta.name.as_str());
        let doomed = doomed(subject, &nodes);
        let mut on_node = HashMap::<&str, Vec<&Pod>>::default();
        let mut displaced = Vec::new();
        for pod in listed!(inventory, Pod: Pod).filter(|pod| !pod.is_finished()) {
            let Some(name) = pod.node.as_deref() else { continue };
            on_node.entry(name).or_default().push(pod);
            if let Some(&(node, group)) = doomed.get(name).filter(|_| must_leave(pod)) {
                displaced.push(Displaced { pod, node, group });
            }
        }
        displaced.sort_by_key(|it| (it.pod.meta.namespace.as_str(), it.pod.meta.name.as_str()));
        let mut waivers = annotated.clone();
        waivers.extend(&subject.drain.waivers);
        Some(Self {
            subject,
            inventory,
            now,
            nodes,
            displaced,
            coverage: Coverage::new(listed!(inventory, Pdb: Pdb)),
            waivers,
            doomed,
            on_node,
            workloads: (listed!(inventory, Workload: Deployment, ReplicaSet, StatefulSet))
                .map(|it| ((it.kind, &*it.meta.namespace, &*it.meta.name), it))
                .collect(),
            autoscalers: (listed!(inventory, Hpa: Hpa))
                .map(|it| ((&*it.target_kind, &*it.meta.namespace, &*it.target_name), it))
                .collect(),
            claims: (inventory.get(&Kind::Pvc).into_iter().flatten())
                .filter_map(|it| if let Object::Pvc(claim) = it { Some(claim) } else { None })
                .map(|it| ((&*it.meta.namespace, &*it.meta.name), it))
                .collect(),
            volumes: listed!(inventory, Volume: Volume).map(|it| (&*it.meta.name, it)).collect(),
        })
    }

    /// The group that will replace this node.
    pub fn replacer(&self, node: &str) -> Option<&'a Group> {
        self.doomed.get(node).map(|(_, group)| *group)
    }

    pub fn doomed_in(&self, group: &Group) -> Vec<&'a Node> {
        let is_its = |node: &&Node| {
            self.replacer(&node.meta.name).is_some_and(|other| std::ptr::eq(other, group))
        };
        self.nodes.iter().copied().filter(is_its).collect()
    }

    /// The pods that take up room on a node.
    pub fn pods_on(&self, node: &Node) -> &[&'a Pod] {
        self.pods_on_named(&node.meta.name)
    }

    pub fn pods_on_named(&self, node: &str) -> &[&'a Pod] {
        self.on_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// What keeps the pod running: its Deployment, or else its ReplicaSet or StatefulSet.
    pub fn workload_of(&self, pod: &'a Pod) -> Option<&'a Workload> {
        let direct = self.owner_of(&pod.meta)?;
        Some(self.owner_of(&direct.meta).unwrap_or(direct))
    }

    pub fn owner_of(&self, meta: &'a Meta) -> Option<&'a Workload> {
        let owner = meta.owner.as_deref()?;
        self.workloads.get(&(WorkloadKind::of(owner)?, &*meta.namespace, &*owner.name)).copied()
    }

    /// The object that a user would edit to change the pod.
    pub fn source_of(&self, pod: &'a Pod) -> String {
        let owner = || pod.meta.owner_reference().unwrap_or_else(|| pod.reference());
        self.workload_of(pod).map_or_else(owner, Workload::reference)
    }

    pub fn is_waived(&self, code: Code, pod: &'a Pod) -> bool {
        self.waivers.covers_all(code) || self.is_named_in_waiver(code, pod)
    }

    pub fn is_named_in_waiver(&self, code: Code, pod: &'a Pod) -> bool {
        self.waivers.names_pod(code, pod)
            || self.waivers.contains(&waiver(code, &self.source_of(pod)))
    }

    pub fn volume_of(&self, claim: &Pvc) -> Option<&'a Volume> {
        self.volumes.get(claim.volume.as_deref()?).copied()
    }

    pub fn autoscaler_of(&self, workload: &'a Workload) -> Option<&'a Hpa> {
        let meta = &workload.meta;
        self.autoscalers.get(&(workload.kind.kind().name(), &*meta.namespace, &*meta.name)).copied()
    }

    fn claims_named(
        &self,
        user: &'a Meta,
        names: &'a [Text],
    ) -> impl Iterator<Item = &'a Arc<Pvc>> {
        names.iter().filter_map(|name| self.claims.get(&(&*user.namespace, &**name)).copied())
    }

    /// The volumes that the pod's successor will mount and only some nodes can reach.
    pub fn anchors_of(&self, pod: &'a Pod) -> Vec<&'a Volume> {
        // A claim that the pod owns is ephemeral: the successor gets a new one.
        (self.claims_named(&pod.meta, &pod.claims).filter(|claim| !claim.meta.is_owned_by("Pod")))
            .filter_map(|claim| self.volume_of(claim))
            .filter(|volume| !volume.node_terms.is_empty())
            .collect()
    }

    /// For the pod of a single replica: why its successor cannot be started first, if it cannot.
    pub fn why_unmovable(&self, pod: &Pod, workload: &'a Workload) -> Option<String> {
        if workload.kind != WorkloadKind::Deployment {
            return Some(format!("{} is not a Deployment", workload.reference()));
        } else if !moves::may_move(pod) {
            return Some(format!("{} is not ready", pod.reference()));
        }
        let claims = self.claims_named(&workload.meta, &workload.template.claims);
        moves::obstacle(workload, &claims.cloned().collect::<Vec<_>>())
    }

    /// Whether the pod is a single replica whose successor could be started first.
    pub fn is_movable(&self, pod: &'a Pod) -> bool {
        self.workload_of(pod).is_some_and(|workload| {
            workload.replicas == 1 && self.why_unmovable(pod, workload).is_none()
        })
    }

    /// Some budget selects the pod, and would keep at least one of `replicas` such pods up.
    pub fn is_kept_by_budget(&self, pod: &'a Pod, replicas: i32) -> bool {
        let mut budgets = self.coverage.of(pod).into_iter().map(|at| self.coverage.budgets[at]);
        budgets.any(|budget| must_stay(budget, replicas) > 0)
    }

    /// The pod will be moved, so no budget is asked about it.
    pub fn will_move(&self, pod: &'a Pod) -> bool {
        self.subject.drain.move_single_replicas
            && self.is_movable(pod)
            && !self.is_named_in_waiver(Code::SingleReplica, pod)
    }
}

/// DaemonSet and mirror pods end with their node.
pub(super) fn must_leave(pod: &Pod) -> bool {
    !(pod.is_finished() || pod.is_daemon() || pod.is_mirror())
}

fn doomed<'a>(subject: &'a Subject, nodes: &[&'a Node]) -> HashMap<&'a str, (&'a Node, &'a Group)> {
    let by_instance: HashMap<&str, &Group> = (subject.groups.iter())
        .flat_map(|group| group.replace.iter().map(move |id| (id.as_str(), group)))
        .collect();
    let by_label: HashMap<&str, &Group> = (subject.groups.iter())
        .filter(|group| group.is_known_only_by_label())
        .map(|group| (group.name.as_str(), group))
        .collect();
    let by_name: HashMap<&str, &Group> = (subject.groups.iter())
        .flat_map(|group| group.nodes.iter().map(move |name| (name.as_str(), group)))
        .collect();
    let replacer = |node: &Node| {
        (node.instance_id().and_then(|id| by_instance.get(id).copied()))
            .or_else(|| by_name.get(&*node.meta.name).copied())
            .or_else(|| by_label.get(node.meta.labels.get(NODEGROUP_LABEL)?).copied())
    };
    nodes.iter().filter_map(|node| Some((&*node.meta.name, (*node, replacer(node)?)))).collect()
}
