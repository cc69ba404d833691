//! A cluster's nodes, and what is bound to each.

use crate::kube::{
    HOSTNAME_LABEL, HostPort, Key, Kind, Labels, NAMESPACE_NAME_LABEL, Node, Object, Pod, PodSpec,
    PodTerm, Pvc, Resources, Text, Volume,
};
use foldhash::HashMap;
use std::{collections::BTreeMap, hash::Hash, sync::Arc};

/// What the scheduler sees of a pod, and of the pod that would replace it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Shape {
    pub namespace: Text,
    pub labels: Labels,
    pub spec: Arc<PodSpec>,
    pub claims: Vec<Text>,
    /// A DaemonSet's pod or a static one, which ends with its node.
    pub belongs_to_node: bool,
}

impl Shape {
    pub fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.meta.namespace.clone(),
            labels: pod.meta.labels.clone(),
            spec: Arc::clone(&pod.spec),
            claims: pod.lasting_claims().to_vec(),
            belongs_to_node: pod.is_daemon() || pod.is_mirror(),
        }
    }

    pub fn footprint(&self) -> Resources {
        Resources { pods: 1, ..self.spec.requests }
    }

    /// How many such pods can share a value of the topology `key`, if that is limited.
    /// `has_empty_domain` says that some value has none of them, as an emptied node's name has.
    pub fn most_together(&self, key: &str, has_empty_domain: bool) -> Option<u32> {
        let placement = &self.spec.placement;
        let mut terms = placement.anti_affinity.iter();
        if terms.any(|it| it.topology_key == key && it.selects(&self.labels))
            || (key == HOSTNAME_LABEL && !placement.host_ports.is_empty())
        {
            return Some(1);
        }
        let constraints = placement.spread.iter().filter(|it| {
            it.topology_key == key
                && !it.honours_taints
                && it.selector.as_ref().is_some_and(|selector| selector.matches(&self.labels))
        });
        constraints.map(|it| it.max_skew.max(1)).min().filter(|_| has_empty_domain)
    }
}

/// What the pods on one node take from it.
#[derive(Debug, Clone, Default)]
pub struct Load {
    pub used: Resources,
    /// The part that the node's own pods take, as they would on any node like it.
    pub overhead: Resources,
    /// The part that pods of negative priority hold until someone needs it.
    pub placeholders: Resources,
    pub(super) ports: Vec<HostPort>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Binding {
    pub node: Text,
    pub terminating: bool,
}

/// Hash maps here only feed sums and sets, so their order never shows.
#[derive(Debug, Default)]
pub struct Layout {
    pub(super) nodes: BTreeMap<Text, Arc<Node>>,
    by_name: HashMap<Text, Arc<Node>>,
    pub(super) by_zone: BTreeMap<Text, BTreeMap<Text, Arc<Node>>>,
    loads: HashMap<Text, Load>,
    /// By namespace, then by labels.
    pub(super) pods: HashMap<Text, HashMap<Labels, Vec<Binding>>>,
    /// The pods that have each anti-affinity: by [`reach`], then by their namespace and the term.
    pub(super) repelling: HashMap<Text, HashMap<(Text, PodTerm), Vec<Binding>>>,
    claims: HashMap<Key, Arc<Pvc>>,
    volumes: HashMap<Text, Arc<Volume>>,
    namespaces: HashMap<Text, Labels>,
}

impl Layout {
    /// Takes nodes, claims, volumes and namespaces. Pods go through [`Self::bind`].
    pub fn put(&mut self, object: &Object) {
        let name = object.meta().name.clone();
        match object {
            Object::Node(node) => {
                self.remove_node(&name);
                if let Some(zone) = node.zone() {
                    self.by_zone
                        .entry(zone.into())
                        .or_default()
                        .insert(name.clone(), Arc::clone(node));
                }
                self.by_name.insert(name.clone(), Arc::clone(node));
                self.nodes.insert(name, Arc::clone(node));
            }
            Object::Pvc(claim) => drop(self.claims.insert(claim.meta.key(), Arc::clone(claim))),
            Object::Volume(volume) => drop(self.volumes.insert(name, Arc::clone(volume))),
            Object::Namespace(it) => drop(self.namespaces.insert(name, it.meta.labels.clone())),
            _ => {}
        }
    }

    pub fn remove_node(&mut self, name: &str) {
        let Some(node) = self.by_name.remove(name) else { return };
        self.nodes.remove(name);
        node.zone().and_then(|zone| self.by_zone.get_mut(zone)?.remove(name));
    }

    pub fn clear(&mut self, kind: Kind) {
        match kind {
            Kind::Pvc => self.claims.clear(),
            Kind::Volume => self.volumes.clear(),
            Kind::Pod => (self.loads, self.pods, self.repelling) = Default::default(),
            _ => {}
        }
    }

    pub fn bind(&mut self, pod: &Shape, node: &Text, terminating: bool) {
        let load = self.loads.entry(node.clone()).or_default();
        load.change(pod, |held, size| held + size);
        load.ports.extend_from_slice(&pod.spec.placement.host_ports);
        let binding = Binding { node: node.clone(), terminating };
        for term in &pod.spec.placement.anti_affinity {
            let key = (pod.namespace.clone(), term.clone());
            self.repelling
                .entry(reach(term, pod))
                .or_default()
                .entry(key)
                .or_default()
                .push(binding.clone());
        }
        let by_labels = self.pods.entry(pod.namespace.clone()).or_default();
        // Every pod of a StatefulSet has labels of its own.
        by_labels.entry(pod.labels.clone()).or_insert_with(|| Vec::with_capacity(1)).push(binding);
    }

    /// Undoes a [`Self::bind`] that had the same arguments.
    pub fn unbind(&mut self, pod: &Shape, node: &Text, terminating: bool) {
        let Some(load) = self.loads.get_mut(node) else { return };
        load.change(pod, Resources::saturating_sub);
        pod.spec.placement.host_ports.iter().for_each(|port| remove_one(&mut load.ports, port));
        if load.used.pods == 0 {
            self.loads.remove(node);
        }
        let binding = Binding { node: node.clone(), terminating };
        for term in &pod.spec.placement.anti_affinity {
            unlist(
                self.repelling.entry(reach(term, pod)).or_default(),
                &(pod.namespace.clone(), term.clone()),
                &binding,
            );
        }
        if let Some(by_labels) = self.pods.get_mut(&pod.namespace) {
            unlist(by_labels, &pod.labels, &binding);
        }
    }

    /// By name.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.values()
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.by_name.get(name)
    }

    /// What the node's own pods leave of it.
    pub fn room_when_empty(&self, node: &Node) -> Resources {
        let overhead = self.load(&node.meta.name).map(|load| load.overhead);
        node.allocatable.saturating_sub(overhead.unwrap_or_default())
    }

    pub fn load(&self, node: &str) -> Option<&Load> {
        self.loads.get(node)
    }

    /// One entry for each claim: its volume, if it is known to have one.
    pub fn volumes_of<'a>(&'a self, pod: &'a Shape) -> impl Iterator<Item = Option<&'a Volume>> {
        pod.claims.iter().map(|name| {
            let claim = self.claims.get(&(pod.namespace.clone(), name.clone()))?;
            self.volumes.get(claim.volume.as_ref()?).map(Arc::as_ref)
        })
    }

    /// Whether a term of a pod in namespace `own` is about the pods in `namespace`.
    pub(super) fn term_covers(&self, term: &PodTerm, own: &Text, namespace: &Text) -> bool {
        let labels = || {
            let listed = self.namespaces.get(namespace).cloned();
            listed.unwrap_or_else(|| [(NAMESPACE_NAME_LABEL, namespace.clone())].into())
        };
        match &term.namespace_selector {
            None if term.namespaces.is_empty() => own == namespace,
            selector => {
                term.namespaces.contains(namespace)
                    || selector.as_ref().is_some_and(|selector| selector.matches(&labels()))
            }
        }
    }
}

impl Load {
    fn change(&mut self, pod: &Shape, apply: fn(Resources, Resources) -> Resources) {
        self.used = apply(self.used, pod.footprint());
        if pod.belongs_to_node {
            self.overhead = apply(self.overhead, pod.footprint());
        } else if pod.spec.priority < 0 {
            self.placeholders = apply(self.placeholders, pod.footprint());
        }
    }
}

/// The one namespace that a pod's term is about, or else the empty text.
fn reach(term: &PodTerm, pod: &Shape) -> Text {
    let is_own = term.namespace_selector.is_none() && term.namespaces.is_empty();
    if is_own { pod.namespace.clone() } else { Text::default() }
}

fn remove_one<T: PartialEq>(list: &mut Vec<T>, item: &T) {
    if let Some(at) = list.iter().position(|other| other == item) {
        list.swap_remove(at);
    }
}

fn unlist<K: Eq + Hash>(lists: &mut HashMap<K, Vec<Binding>>, key: &K, binding: &Binding) {
    let Some(list) = lists.get_mut(key) else { return };
    // A DaemonSet's list is as long as the cluster, and comparing addresses reads no name.
    let is_same = |it: &Binding| Text::ptr_eq(&it.node, &binding.node) && it == binding;
    match list.iter().position(is_same) {
        Some(at) => drop(list.swap_remove(at)),
        None => remove_one(list, binding),
    }
    if list.is_empty() {
        lists.remove(key);
    }
}
