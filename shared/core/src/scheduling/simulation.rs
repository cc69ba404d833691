//! A layout with changes tried on top of it.

use super::{Filter, Layout, Shape, layout::Binding};
use crate::kube::{HostPort, Labels, Node, PodTerm, Resources, Text, ZONE_LABEL};
use foldhash::HashSet;
use std::sync::Arc;

pub struct Simulation<'a> {
    pub(super) base: &'a Layout,
    added: Layout,
    /// Nodes that are taken to be gone, with their pods.
    removed: HashSet<&'a str>,
    /// Other pods may take the room of placeholders.
    preempts: bool,
    /// Removed nodes lose only their pods, and still count for topology spread.
    keeps_nodes: bool,
}

impl<'a> Simulation<'a> {
    pub fn new(base: &'a Layout) -> Self {
        let (added, removed) = Default::default();
        Self { base, added, removed, preempts: false, keeps_nodes: false }
    }

    pub fn preempting(base: &'a Layout) -> Self {
        Self { preempts: true, ..Self::new(base) }
    }

    pub fn keep_removed_nodes(&mut self) {
        self.keeps_nodes = true;
    }

    pub fn filter<'t>(&'t self, pod: &'t Shape) -> Filter<'t> {
        Filter::new(self, pod)
    }

    pub fn add_node(&mut self, node: &Arc<Node>) {
        self.added.put(&Arc::clone(node).into());
    }

    pub fn remove_node(&mut self, name: &'a str) {
        self.removed.insert(name);
    }

    pub fn restore_node(&mut self, name: &str) {
        self.removed.remove(name);
    }

    pub fn is_removed(&self, name: &str) -> bool {
        self.removed.contains(name)
    }

    pub fn bind(&mut self, pod: &Shape, node: &Text) {
        self.added.bind(pod, node, false);
    }

    pub fn unbind(&mut self, pod: &Shape, node: &Text) {
        self.added.unbind(pod, node, false);
    }

    /// What is left on the node for a pod of this priority.
    pub fn room_on(&self, node: &Node, priority: i32) -> Resources {
        let loads = self.layers().filter_map(|layer| layer.load(&node.meta.name));
        let used = loads.map(|load| match self.preempts && priority >= 0 {
            true => load.used.saturating_sub(load.placeholders),
            false => load.used,
        });
        node.allocatable.saturating_sub(used.sum())
    }

    fn layers(&self) -> impl Iterator<Item = &Layout> {
        [self.base, &self.added].into_iter()
    }

    pub(super) fn ports_on(&self, node: &str) -> impl Iterator<Item = &HostPort> {
        self.layers().filter_map(move |layer| layer.load(node)).flat_map(|load| &load.ports)
    }

    /// Of the nodes that `counts` accepts, at least one for each value of the label `key`.
    pub(super) fn samples<'t>(
        &'t self,
        key: &str,
        counts: impl Fn(&'t Node) -> bool + Copy,
    ) -> impl Iterator<Item = &'t Node> {
        let counts = move |node: &&'t Node| {
            (self.keeps_nodes || !self.is_removed(&node.meta.name)) && counts(node)
        };
        let is_zone = key == ZONE_LABEL;
        let zones = self.layers().filter(move |_| is_zone).flat_map(|layer| layer.by_zone.values());
        let all = self.layers().filter(move |_| !is_zone).flat_map(Layout::nodes);
        let one_each = zones.filter_map(move |nodes| nodes.values().map(Arc::as_ref).find(counts));
        one_each.chain(all.map(Arc::as_ref).filter(counts))
    }

    fn hosts<'t>(&'t self, bindings: &'t [Binding]) -> impl Iterator<Item = (&'t Node, bool)> {
        bindings.iter().filter(|it| !self.is_removed(&it.node)).filter_map(|it| {
            Some((self.layers().find_map(|layer| layer.node(&it.node))?.as_ref(), it.terminating))
        })
    }

    /// For each pod that both tests accept: its node, and whether the pod is terminating.
    pub(super) fn pods(
        &self,
        in_namespace: impl Fn(&Text) -> bool,
        has_labels: impl Fn(&Labels) -> bool,
    ) -> impl Iterator<Item = (&Node, bool)> {
        (self.layers().flat_map(|layer| &layer.pods))
            .filter(move |(namespace, _)| in_namespace(namespace))
            .flat_map(|(_, by_labels)| by_labels)
            .filter(move |(labels, _)| has_labels(labels))
            .flat_map(|(_, bindings)| self.hosts(bindings))
    }

    /// Each anti-affinity of a bound pod that is about `pod`, with that bound pod's node.
    pub(super) fn repelling<'t>(
        &'t self,
        pod: &'t Shape,
    ) -> impl Iterator<Item = (&'t PodTerm, &'t Node)> {
        let within_reach =
            |layer: &'t Layout| [&*pod.namespace, ""].map(|it| layer.repelling.get(it));
        (self.layers().flat_map(within_reach).flatten().flatten())
            .filter(|((own, term), _)| {
                self.base.term_covers(term, own, &pod.namespace) && term.selects(&pod.labels)
            })
            .flat_map(|((_, term), bindings)| self.hosts(bindings).map(move |(on, _)| (term, on)))
    }
}

impl PodTerm {
    pub(super) fn selects(&self, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}
