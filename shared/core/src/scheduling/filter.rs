//! The scheduler's filters, for one pod.

use super::{Shape, Simulation};
use crate::kube::{Labels, Node, PodTerm, Resources, Selector, SpreadConstraint, Text, Volume};
use foldhash::{HashMap, HashSet};
use std::{collections::BTreeMap, fmt};

/// Why a node does not take a pod. Those that no eviction could mend come first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Objection {
    /// A key of the node selector, and its value.
    Label(Text, Text),
    NodeAffinity,
    Taint(Text),
    Cordon,
    Volume(Text),
    Room,
    HostPort(u16),
    PodAffinity,
    AntiAffinity,
    Spread,
}

/// Follows the name of a node.
impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key, value) => write!(f, "lacks the label {key}={value}"),
            Self::NodeAffinity => f.write_str("does not match its node affinity"),
            Self::Taint(key) => write!(f, "has the taint {key}"),
            Self::Cordon => f.write_str("is cordoned"),
            Self::Volume(name) => write!(f, "cannot mount PersistentVolume/{name}"),
            Self::Room => f.write_str("has too little room"),
            Self::HostPort(port) => write!(f, "has host port {port} in use"),
            Self::PodAffinity => f.write_str("does not match its pod affinity"),
            Self::AntiAffinity => f.write_str("is ruled out by a pod anti-affinity"),
            Self::Spread => f.write_str("would break its topology spread"),
        }
    }
}

/// By topology key, some of its values.
type Domains<'a> = BTreeMap<&'a str, HashSet<&'a str>>;

pub struct Filter<'a> {
    simulation: &'a Simulation<'a>,
    pod: &'a Shape,
    volumes: Vec<&'a Volume>,
    repelled: Domains<'a>,
    /// Absent for the first of a set of pods that have an affinity for each other.
    attracted: Option<Domains<'a>>,
    /// For each spread constraint, the domains that can take no more.
    crowded: Domains<'a>,
}

impl<'a> Filter<'a> {
    pub(super) fn new(simulation: &'a Simulation<'a>, pod: &'a Shape) -> Self {
        let placement = &pod.spec.placement;
        let covers =
            |term, namespace: &Text| simulation.base.term_covers(term, &pod.namespace, namespace);
        let avoided = placement.anti_affinity.iter().flat_map(|term| {
            let pods = simulation.pods(move |it| covers(term, it), |it| term.selects(it));
            pods.map(move |(node, _)| (term, node))
        });

        // One and the same neighbour has to match every term.
        let terms = &placement.affinity;
        let in_namespace = |it: &Text| terms.iter().all(|term| covers(term, it));
        let has_labels = |it: &Labels| terms.iter().all(|term| term.selects(it));
        let attracted = (!terms.is_empty()).then(|| {
            let hosts = simulation.pods(in_namespace, has_labels);
            domains(hosts.flat_map(|(node, _)| terms.iter().map(move |term| (term, node))))
        });
        let likes_itself = in_namespace(&pod.namespace) && has_labels(&pod.labels);

        let spread = placement.spread.iter();
        Self {
            simulation,
            pod,
            volumes: simulation.base.volumes_of(pod).flatten().collect(),
            repelled: domains(avoided.chain(simulation.repelling(pod))),
            attracted: attracted.filter(|found| !(found.is_empty() && likes_itself)),
            crowded: spread.map(|it| (&*it.topology_key, crowded(simulation, pod, it))).collect(),
        }
    }

    /// What speaks against a node that has `room`, whichever pods run on it or elsewhere.
    pub fn lasting_objection(&self, node: &Node, room: Resources) -> Option<Objection> {
        let placement = &self.pod.spec.placement;
        // A snapshot may leave out what a node offers.
        let is_too_small = node.allocatable.pods > 0 && !self.pod.footprint().fits_in(room);
        if !placement.selects(node) {
            let mut wanted = placement.node_selector.iter();
            let lacking = wanted.find(|(key, value)| node.meta.labels.get(key) != Some(value));
            Some(lacking.map_or(Objection::NodeAffinity, |(key, value)| {
                Objection::Label(key.into(), value.into())
            }))
        } else if node.unschedulable && !placement.tolerates_cordon() {
            Some(Objection::Cordon)
        } else if let Some(taint) = placement.untolerated(node) {
            Some(Objection::Taint(taint.key.clone()))
        } else if let Some(volume) = self.volumes.iter().find(|volume| !volume.reaches(node)) {
            Some(Objection::Volume(volume.meta.name.clone()))
        } else {
            is_too_small.then_some(Objection::Room)
        }
    }

    pub fn objection(&self, node: &Node) -> Option<Objection> {
        let room = self.simulation.room_on(node, self.pod.spec.priority);
        self.lasting_objection(node, room).or_else(|| self.objection_of_neighbours(node))
    }

    pub fn objection_of_neighbours(&self, node: &Node) -> Option<Objection> {
        let (placement, labels) = (&self.pod.spec.placement, &node.meta.labels);
        let is_in = |domains: &Domains, key: &str| {
            domains.get(key).zip(labels.get(key)).is_some_and(|(all, own)| all.contains(own))
        };
        let is_lonely = |term: &PodTerm| match &self.attracted {
            Some(domains) => !is_in(domains, &term.topology_key),
            None => !labels.contains_key(&term.topology_key),
        };
        let mut ports = placement.host_ports.iter();
        if let Some(port) = ports
            .find(|port| self.simulation.ports_on(&node.meta.name).any(|it| it.clashes_with(port)))
        {
            Some(Objection::HostPort(port.port))
        } else if placement.affinity.iter().any(is_lonely) {
            Some(Objection::PodAffinity)
        } else if self.repelled.keys().any(|key| is_in(&self.repelled, key)) {
            Some(Objection::AntiAffinity)
        } else {
            let is_skewed = |key: &&str| !labels.contains_key(key) || is_in(&self.crowded, key);
            self.crowded.keys().any(is_skewed).then_some(Objection::Spread)
        }
    }
}

fn domains<'a>(hosts: impl Iterator<Item = (&'a PodTerm, &'a Node)>) -> Domains<'a> {
    let mut domains = Domains::new();
    for (term, node) in hosts {
        if let Some(value) = node.meta.labels.get(&term.topology_key) {
            domains.entry(&term.topology_key).or_default().insert(value);
        }
    }
    domains
}

/// The domains in which one more such pod would pass the constraint's skew.
fn crowded<'a>(
    simulation: &'a Simulation,
    pod: &Shape,
    constraint: &SpreadConstraint,
) -> HashSet<&'a str> {
    let placement = &pod.spec.placement;
    let domain_of = |node: &'a Node| {
        let counts =
            placement.spread.iter().all(|it| node.meta.labels.contains_key(&it.topology_key))
                && (constraint.ignores_node_affinity || placement.selects(node))
                && !(constraint.honours_taints && placement.untolerated(node).is_some());
        node.meta.labels.get(&constraint.topology_key).filter(|_| counts)
    };
    let Some(selector) = &constraint.selector else { return HashSet::default() };
    let alike =
        pod.labels.filtered(|key, _| constraint.match_label_keys.iter().any(|it| it == key));
    // The scheduler counts no pod for a selector that would match them all.
    let counts_any = *selector != Selector::default() || !alike.is_empty();
    let is_sibling = |it: &Labels| counts_any && selector.matches(it) && it.includes(&alike);

    let mut counts = HashMap::<&str, u32>::default();
    let siblings = simulation.pods(|namespace| *namespace == pod.namespace, is_sibling);
    for domain in siblings.filter(|(_, ends)| !ends).filter_map(|(node, _)| domain_of(node)) {
        *counts.entry(domain).or_default() += 1;
    }
    let samples = simulation.samples(&constraint.topology_key, |node| domain_of(node).is_some());
    let is_anywhere_absent = samples.filter_map(domain_of).any(|it| !counts.contains_key(it));
    let has_enough_domains = !is_anywhere_absent && counts.len() >= constraint.min_domains as usize;
    let least = counts.values().copied().min().filter(|_| has_enough_domains).unwrap_or(0);
    let itself = u32::from(selector.matches(&pod.labels));
    counts.retain(|_, count| *count + itself - least > constraint.max_skew);
    counts.into_keys().collect()
}
