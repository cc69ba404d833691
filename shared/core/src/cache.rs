//! The cluster's nodes with our marks on them, its DaemonSets, and its pods.

use crate::{
    cordon::Holder,
    fleet::Instance,
    health::{Change, PodCache},
    kube::{Effect, Key, Kind, Node, Object, Text, Workload},
    mark::{RolloutMark, Unreadable},
};
use foldhash::HashMap;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// Taints that say a node is not set up yet, whatever its Ready condition says.
const STARTING_TAINTS: [&str; 2] =
    ["node.kubernetes.io/not-ready", "node.cloudprovider.kubernetes.io/uninitialized"];

#[derive(Debug, Default)]
pub struct ClusterCache {
    nodes: BTreeMap<Text, Arc<CachedNode>>,
    by_instance: HashMap<String, Arc<CachedNode>>,
    closed: HashMap<Text, Arc<CachedNode>>,
    daemon_sets: BTreeMap<Key, (String, Arc<Workload>)>,
    pub pods: PodCache,
}

#[derive(Debug)]
pub struct CachedNode {
    pub node: Arc<Node>,
    pub mark: Result<Option<RolloutMark>, Unreadable>,
    /// A node event has announced its end.
    pub(crate) leaving: bool,
    /// Ready, and fully set up.
    pub(crate) usable: bool,
}

impl CachedNode {
    fn of(node: &Arc<Node>) -> Self {
        let starting =
            node.taints.iter().any(|taint| STARTING_TAINTS.contains(&taint.key.as_str()));
        Self {
            node: Arc::clone(node),
            mark: RolloutMark::read(node),
            leaving: Holder::NodeEvent.holds(node),
            usable: node.ready && !starting,
        }
    }

    /// A taint that some agent removes once it has set the node up.
    pub(crate) fn startup_taint(&self) -> Option<&str> {
        self.node.taints.iter().find(|taint| taint.awaits_agent()).map(|taint| taint.key.as_str())
    }

    pub fn is_retiring(&self) -> bool {
        self.mark().is_some_and(|mark| mark.retiring.is_some())
    }

    pub fn name(&self) -> &str {
        &self.node.meta.name
    }

    pub fn mark(&self) -> Option<&RolloutMark> {
        self.mark.as_ref().ok()?.as_ref()
    }
}

/// Which decisions a change bears on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    None,
    Workloads,
    Nodes,
}

impl ClusterCache {
    /// Replaces everything of one kind.
    pub fn reset(&mut self, kind: Kind, objects: Vec<Object>) {
        match kind {
            Kind::Node => {
                let names: BTreeSet<&Text> = objects.iter().map(|o| &o.meta().name).collect();
                let gone = self.nodes.keys().filter(|name| !names.contains(name));
                gone.cloned().collect::<Vec<_>>().iter().for_each(|name| self.forget_node(name));
            }
            Kind::DaemonSet => self.daemon_sets.clear(),
            _ => return self.pods.reset(kind, objects),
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
            Object::Pod(pod) => match self.pods.put(pod) {
                Change::Nothing => News::None,
                Change::Workload => News::Workloads,
                Change::Node => News::Nodes,
            },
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
            Object::Pod(pod) => self.pods.remove(pod),
            _ => drop(self.daemon_sets.remove(&object.meta().key())),
        }
    }

    pub fn forget_node(&mut self, name: &str) {
        self.pods.remove_node(name);
        self.closed.remove(name);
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
        let is_older =
            |held: &Node| revision_of(node).is_some_and(|it| Some(it) < revision_of(held));
        if held.is_some_and(|held| held == node || is_older(held)) {
            return News::None;
        }
        let same = held.is_some_and(|held| {
            (held.ready, &held.provider_id, &held.taints)
                == (node.ready, &node.provider_id, &node.taints)
        });
        self.forget_node(&node.meta.name);
        let known = Arc::new(CachedNode::of(node));
        if let Some(id) = node.instance_id() {
            self.by_instance.insert(id.to_owned(), Arc::clone(&known));
        }
        if known.leaving || known.is_retiring() {
            self.closed.insert(node.meta.name.clone(), Arc::clone(&known));
        }
        self.nodes.insert(node.meta.name.clone(), known);
        self.pods.put_node(node);
        if same { News::None } else { News::Nodes }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &CachedNode> {
        self.nodes.values().map(Arc::as_ref)
    }

    /// Those that a rollout or a node event has taken out of service, in no order.
    pub(crate) fn closed_nodes(&self) -> impl Iterator<Item = &CachedNode> {
        self.closed.values().map(Arc::as_ref)
    }

    pub fn node_of(&self, instance: &str) -> Option<&CachedNode> {
        self.by_instance.get(instance).map(Arc::as_ref)
    }

    pub fn node_named(&self, name: &str) -> Option<&CachedNode> {
        self.nodes.get(name).map(Arc::as_ref)
    }

    /// The instance that a node is, or that a pod runs on.
    pub fn instance_under<'a>(&'a self, object: &'a Object) -> Option<&'a str> {
        match object {
            Object::Node(node) => node.instance_id(),
            Object::Pod(pod) => self.nodes.get(pod.node.as_ref()?)?.node.instance_id(),
            _ => None,
        }
    }

    /// Also finds a node that has no provider id yet.
    pub(crate) fn node_by_name_of(&self, instance: &Instance) -> Option<&CachedNode> {
        let mut named = instance.node_names().filter_map(|name| self.node_named(name));
        named.find(|known| known.node.runs_on(instance))
    }

    /// The DaemonSets that should have a ready pod on the node and do not, even if their
    /// controller has yet to create one.
    pub(crate) fn absent_daemons<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a str> {
        let name = node.meta.name.as_str();
        let due = self.daemon_sets.values().filter(|(_, set)| belongs_on(set, node));
        (due.map(|(reference, _)| reference.as_str()))
            .chain(self.pods.daemon_sets_on(name).map(Text::as_str))
            .filter(move |set| !self.pods.is_ready_on(set, name))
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

fn revision(resource_version: &str) -> Option<u128> {
    resource_version.parse().ok()
}
