//! The cluster's nodes, DaemonSets and pods, indexed for the questions that a turn asks.
//!
//! Pods are reduced to a few words each, and a turn never walks all of them.

use super::{
    after,
    mark::{Mark, Unreadable},
};
use crate::{
    drain::LEAVING,
    kube::{Effect, Key, Kind, Node, Object, Pod, Restarts, Text, Workload},
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

/// Taints that say a node is not set up yet, whatever its Ready condition says.
const STARTING_TAINTS: [&str; 2] =
    ["node.kubernetes.io/not-ready", "node.cloudprovider.kubernetes.io/uninitialized"];

/// A pod is steady again this long after a restart, for each restart that it has had.
const SETTLE_SECONDS: u32 = 60;
const LONGEST_SETTLE_SECONDS: u32 = 300;

#[derive(Debug, Default)]
pub struct Census {
    nodes: BTreeMap<Text, Arc<KnownNode>>,
    by_instance: HashMap<String, Arc<KnownNode>>,
    daemon_sets: BTreeMap<Key, (String, Arc<Workload>)>,
    pods: HashMap<u64, Resident>,
    by_node: HashMap<Text, Vec<u64>>,
    /// For each workload, how many ready pods it has on each node.
    ready: HashMap<Text, BTreeMap<Text, u32>>,
    waiting: BTreeMap<u64, Ailing>,
    /// Pods that have restarted, by when they count as steady again.
    restarted: BTreeMap<(Timestamp, u64), Ailing>,
}

#[derive(Debug)]
pub struct KnownNode {
    pub node: Arc<Node>,
    pub mark: Result<Option<Mark>, Unreadable>,
    /// A node event has announced its end.
    pub(super) leaving: bool,
    /// Ready, and fully set up.
    pub(super) usable: bool,
}

impl KnownNode {
    fn of(node: &Arc<Node>) -> Self {
        let starting =
            node.taints.iter().any(|taint| STARTING_TAINTS.contains(&taint.key.as_str()));
        Self {
            node: Arc::clone(node),
            mark: Mark::read(node),
            leaving: node.meta.annotations.contains_key(LEAVING),
            usable: node.ready && !starting,
        }
    }

    pub fn name(&self) -> &str {
        &self.node.meta.name
    }

    pub fn mark(&self) -> Option<&Mark> {
        self.mark.as_ref().ok()?.as_ref()
    }
}

#[derive(Debug)]
struct Resident {
    node: Option<Text>,
    /// `Kind/namespace/name` of a controller that keeps its pods running.
    workload: Option<Text>,
    daemon: bool,
    ready: bool,
    has_been_ready: bool,
    settles_at: Option<Timestamp>,
}

/// A workload's pod that is not ready, or has restarted.
#[derive(Debug)]
pub struct Ailing {
    pub pod: String,
    pub workload: Text,
    pub node: Option<Text>,
    pub trouble: Option<Text>,
    pub ready: bool,
    pub restarts: Option<Restarts>,
    /// It has restarted or lost its readiness, so it is not merely starting.
    pub faltered: bool,
}

/// Which decisions a change bears on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    None,
    Workloads,
    Nodes,
}

impl Census {
    /// Replaces everything of one kind.
    pub fn reset(&mut self, kind: Kind, objects: Vec<Object>) {
        match kind {
            Kind::Node => {
                let names: BTreeSet<&Text> = objects.iter().map(|o| &o.meta().name).collect();
                self.nodes.retain(|name, _| names.contains(name));
                self.by_instance.retain(|_, known| names.contains(&known.node.meta.name));
            }
            Kind::Pod => {
                self.pods.clear();
                self.by_node.clear();
                self.ready.clear();
                self.waiting.clear();
                self.restarted.clear();
            }
            _ => self.daemon_sets.clear(),
        }
        for object in objects {
            self.put(&object);
        }
    }

    /// Takes in a listing made beside the watch, which may already have told us newer things.
    pub fn merge_nodes(&mut self, listed: &[Object]) {
        let newest = listed.iter().filter_map(|o| revision(&o.meta().resource_version)).max();
        let names: BTreeSet<&Text> = listed.iter().map(|object| &object.meta().name).collect();
        let gone = self.nodes.iter().filter(|(name, known)| {
            !names.contains(name) && revision(&known.node.meta.resource_version) <= newest
        });
        for name in gone.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.forget_node(&name);
        }
        for object in listed {
            self.put(object);
        }
    }

    /// Takes in the reply to our own write, which the watch may not show for a while.
    pub fn written(&mut self, object: &Object) {
        if self.nodes.contains_key(&object.meta().name) {
            self.put(object);
        }
    }

    pub fn put(&mut self, object: &Object) -> News {
        match object {
            Object::Node(node) => self.put_node(node),
            Object::Pod(pod) => self.put_pod(pod),
            Object::Workload(set) => {
                self.daemon_sets.insert(set.meta.key(), (set.reference(), Arc::clone(set)));
                News::None
            }
            _ => News::None,
        }
    }

    pub fn remove(&mut self, object: &Object) {
        match object {
            Object::Node(node) => self.forget_node(&node.meta.name),
            Object::Pod(pod) => drop(self.forget_pod(pod_key(pod))),
            _ => drop(self.daemon_sets.remove(&object.meta().key())),
        }
    }

    pub fn forget_node(&mut self, name: &str) {
        if let Some(known) = self.nodes.remove(name)
            && let Some(id) = known.node.instance_id()
            && self.by_instance.get(id).is_some_and(|held| held.name() == name)
        {
            self.by_instance.remove(id);
        }
    }

    fn put_node(&mut self, node: &Arc<Node>) -> News {
        let held = self.nodes.get(&node.meta.name).map(|known| &known.node);
        let revision_of = |node: &Node| revision(&node.meta.resource_version);
        if held.is_some_and(|held| revision_of(node).is_some_and(|r| Some(r) < revision_of(held))) {
            return News::None;
        }
        let same = held.is_some_and(|held| {
            (held.ready, &held.provider_id, &held.taints)
                == (node.ready, &node.provider_id, &node.taints)
        });
        self.forget_node(&node.meta.name);
        let known = Arc::new(KnownNode::of(node));
        if let Some(id) = node.instance_id() {
            self.by_instance.insert(id.to_owned(), Arc::clone(&known));
        }
        self.nodes.insert(node.meta.name.clone(), known);
        if same { News::None } else { News::Nodes }
    }

    fn put_pod(&mut self, pod: &Pod) -> News {
        let key = pod_key(pod);
        let held = self.forget_pod(key);
        let was_ready = held.as_ref().is_some_and(|held| held.ready);
        if pod.is_finished() || pod.is_terminating() || pod.is_mirror() {
            return News::None;
        }
        let workload = controller_of(pod).map(|name| {
            self.ready.get_key_value(name.as_str()).map_or_else(|| name.into(), |(n, _)| n.clone())
        });
        let node = pod.node.as_ref().map(|node| {
            let shared = self.by_node.get_key_value(node).map_or(node, |(name, _)| name).clone();
            self.by_node.entry(shared.clone()).or_default().push(key);
            shared
        });
        let (daemon, ready) = (pod.is_daemon(), pod.ready && node.is_some());
        let has_been_ready = ready || held.as_ref().is_some_and(|held| held.has_been_ready);
        let settles_at = pod.restarts.map(|Restarts { count, last }| {
            after(last, count.saturating_mul(SETTLE_SECONDS).min(LONGEST_SETTLE_SECONDS))
        });
        if let Some(workload) = &workload {
            let ailing = || Ailing {
                pod: pod.reference(),
                workload: workload.clone(),
                node: node.clone(),
                trouble: pod.trouble.clone(),
                ready,
                restarts: pod.restarts,
                faltered: has_been_ready || pod.restarts.is_some(),
            };
            match &node {
                Some(node) if ready => {
                    *self
                        .ready
                        .entry(workload.clone())
                        .or_default()
                        .entry(node.clone())
                        .or_default() += 1;
                }
                _ if !daemon => drop(self.waiting.insert(key, ailing())),
                _ => {}
            }
            self.restarted.extend(settles_at.map(|at| ((at, key), ailing())));
        }
        self.pods
            .insert(key, Resident { node, workload, daemon, ready, has_been_ready, settles_at });
        let same = ready == was_ready && held.is_none_or(|held| held.settles_at == settles_at);
        match (same, daemon) {
            (true, _) => News::None,
            (false, true) => News::Nodes,
            (false, false) => News::Workloads,
        }
    }

    fn forget_pod(&mut self, key: u64) -> Option<Resident> {
        let held = self.pods.remove(&key)?;
        self.waiting.remove(&key);
        held.settles_at.and_then(|at| self.restarted.remove(&(at, key)));
        let Some(node) = &held.node else { return Some(held) };
        if let Some(keys) = self.by_node.get_mut(node) {
            keys.retain(|other| *other != key);
            if keys.is_empty() {
                self.by_node.remove(node);
            }
        }
        if let Some(workload) = held.workload.as_ref().filter(|_| held.ready)
            && let Some(nodes) = self.ready.get_mut(workload)
        {
            match nodes.get_mut(node) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(nodes.remove(node)),
            }
            if nodes.is_empty() {
                self.ready.remove(workload);
            }
        }
        Some(held)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &KnownNode> {
        self.nodes.values().map(Arc::as_ref)
    }

    pub fn node_of(&self, instance: &str) -> Option<&KnownNode> {
        self.by_instance.get(instance).map(Arc::as_ref)
    }

    /// The instance that a node is, or that a pod runs on.
    pub fn instance_under<'a>(&'a self, object: &'a Object) -> Option<&'a str> {
        match object {
            Object::Node(node) => node.instance_id(),
            Object::Pod(pod) => self.nodes.get(pod.node.as_ref()?)?.node.instance_id(),
            _ => None,
        }
    }

    /// A node has no provider id until the cloud controller has seen it.
    pub(super) fn unclaimed_node(&self, name: &str) -> Option<&KnownNode> {
        self.nodes.get(name).map(Arc::as_ref).filter(|known| known.node.provider_id.is_empty())
    }

    fn residents(&self, node: &str) -> impl Iterator<Item = &Resident> {
        self.by_node.get(node).into_iter().flatten().filter_map(|key| self.pods.get(key))
    }

    /// The pods that a drain would move.
    pub(super) fn load(&self, node: &str) -> usize {
        self.residents(node).filter(|pod| !pod.daemon).count()
    }

    /// One entry for each ready pod that a drain would move and a controller would replace.
    pub(super) fn workloads_on(&self, node: &str) -> impl Iterator<Item = &Text> {
        let movable = self.residents(node).filter(|pod| pod.ready && !pod.daemon);
        movable.filter_map(|pod| pod.workload.as_ref())
    }

    pub(super) fn ready_pods(&self, workload: &str) -> u32 {
        self.ready.get(workload).map_or(0, |nodes| nodes.values().sum())
    }

    /// How many ready pods the pod's controller has, the pod included.
    pub fn ready_beside(&self, pod: &Pod) -> u32 {
        controller_of(pod).map_or(0, |workload| self.ready_pods(&workload))
    }

    pub(super) fn is_ready_on(&self, workload: &str, nodes: &HashSet<&str>) -> bool {
        self.ready_on(workload, nodes).next().is_some()
    }

    /// The workload's ready pods on each of `nodes` that has any.
    pub(super) fn ready_on(
        &self,
        workload: &str,
        nodes: &HashSet<&str>,
    ) -> impl Iterator<Item = u32> {
        let held = self.ready.get(workload).into_iter().flatten();
        held.filter(|(node, _)| nodes.contains(node.as_str())).map(|(_, count)| *count)
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Ailing> {
        self.waiting.values()
    }

    /// The pods that restarted too lately to be steady at `moment`, ready or not.
    pub(super) fn unsettled(&self, moment: Timestamp) -> impl Iterator<Item = &Ailing> {
        self.restarted.range((moment, u64::MAX)..).map(|(_, pod)| pod)
    }

    /// The DaemonSets that should have a ready pod on the node and do not, even if their
    /// controller has yet to create one.
    pub(super) fn absent_daemons<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a str> {
        let name = node.meta.name.as_str();
        let due = self.daemon_sets.values().filter(|(_, set)| belongs_on(set, node));
        let created = self.residents(name).filter(|pod| pod.daemon);
        (due.map(|(reference, _)| reference.as_str()))
            .chain(created.filter_map(|pod| pod.workload.as_deref()))
            .filter(move |set| !self.ready.get(*set).is_some_and(|on| on.contains_key(name)))
    }
}

fn belongs_on(set: &Workload, node: &Node) -> bool {
    let placement = &set.template.spec.placement;
    // The controller adds tolerations for the taints that Kubernetes itself sets.
    let mut barriers = node.taints.iter().filter(|taint| {
        taint.effect != Effect::PreferNoSchedule && !taint.key.starts_with("node.kubernetes.io/")
    });
    set.meta.deleted.is_none()
        && set.template.node.as_ref().is_none_or(|name| *name == node.meta.name)
        && placement.selects(node)
        && barriers.all(|taint| placement.tolerates(taint))
}

/// `Kind/namespace/name` of a controller that keeps the pod running.
fn controller_of(pod: &Pod) -> Option<String> {
    let owner = pod.meta.owner.as_ref().filter(|_| pod.is_kept_running())?;
    Some(format!("{}/{}/{}", owner.kind, pod.meta.namespace, owner.name))
}

fn pod_key(pod: &Pod) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&pod.meta.namespace, &pod.meta.name).hash(&mut hasher);
    hasher.finish()
}

fn revision(resource_version: &str) -> Option<u128> {
    resource_version.parse().ok()
}
