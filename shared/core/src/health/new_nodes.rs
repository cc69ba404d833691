//! What the nodes that are still to come will be like, and which pods they would take.

use super::{Health, Role, Shortfall, cache::Template};
use crate::{
    Code,
    kube::{HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, Kind, Node, Resources},
    scheduling::{Objection, Simulation},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// Taints that Kubernetes or a rollout puts on a node, and that its successor will not have.
const PASSING_TAINTS: [&str; 2] = ["node.kubernetes.io/", "noderoll.io/"];

pub(super) struct NewNode {
    pub node: Arc<Node>,
    /// What its DaemonSets leave.
    pub room: Resources,
}

/// Nobody can say in which zone the next node will start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reach {
    Zones(Vec<String>),
    EveryZone,
}

/// What would give a pod without a node its place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Remedy {
    /// The drained nodes still count in its topology spread.
    Removal,
    NewNode(Reach),
}

impl<'a> Health<'a> {
    /// A copy of each kind of new node for each zone. Until there is one, outdated nodes stand in.
    pub(super) fn new_nodes(&self) -> &'a [NewNode] {
        self.nodes.new_nodes.get_or_init(|| {
            let new = self.nodes_that(|role| role == Role::New);
            let mut samples: Vec<&Node> = new.filter(|it| it.ready && !it.unschedulable).collect();
            let types: BTreeSet<_> = samples.iter().map(|node| instance_type(node)).collect();
            let is_unseen = |node: &&Node| {
                types.is_empty()
                    || (self.nodes.mixes_types && !types.contains(&instance_type(node)))
            };
            samples.extend(self.nodes_that(|role| role >= Role::Outdated).filter(is_unseen));

            let mut kinds = BTreeSet::new();
            samples.retain(|node| {
                kinds.insert((instance_type(node), &node.taints, node.meta.labels.iter().count()))
            });
            let by_zone: BTreeMap<&str, &Node> =
                self.nodes_that(|_| true).filter_map(|node| Some((node.zone()?, node))).collect();
            let mut new_nodes = Vec::new();
            for sample in samples {
                let zones = self.nodes.zones.iter().map(String::as_str);
                let own = self.nodes.zones.is_empty().then(|| sample.zone().unwrap_or_default());
                for zone in zones.chain(own) {
                    let node = Arc::new(successor(sample, zone, by_zone.get(zone).copied()));
                    new_nodes.push(NewNode { node, room: self.room_when_empty(sample) });
                }
            }
            new_nodes
        })
    }

    pub(super) fn room_when_empty(&self, node: &Node) -> Resources {
        self.pods.layout.room_when_empty(node)
    }

    /// Why no new node would take the pod, even an empty one. The nearest miss is given.
    pub(super) fn objection_of_new_nodes(&self, pod: &Template) -> Option<Objection> {
        let simulation = Simulation::new(&self.pods.layout);
        let filter = simulation.filter(&pod.shape);
        let objections =
            self.new_nodes().iter().map(|it| filter.lasting_objection(&it.node, it.room));
        objections.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// The user has waived the very reason for which no new node takes the pod.
    pub(super) fn accepts_loss_of(&self, pod: &Template) -> bool {
        let is_waived = pod.may_be_stranded || self.waivers.covers(Code::PodPinned, &pod.workload);
        let gives_up_data = pod.shape.claims.iter().any(|claim| {
            let claim = format!("{}/{}/{claim}", Kind::Pvc, pod.shape.namespace);
            self.waivers.covers(Code::LocalVolume, &claim)
        });
        (is_waived || gives_up_data)
            && (self.objection_of_new_nodes(pod))
                .is_some_and(|why| is_waived || matches!(why, Objection::Volume(_)))
    }

    /// The cluster as it will be when the drained nodes are gone.
    pub(super) fn without_drained_nodes(&self) -> Simulation<'a> {
        let mut simulation = Simulation::preempting(&self.pods.layout);
        let drained = self.nodes.roles.iter().filter(|(_, role)| **role >= Role::Draining);
        drained.for_each(|(name, _)| simulation.remove_node(name));
        simulation
    }

    /// Where one more node would take the pod, once `vacated` is gone too.
    pub(super) fn reach_of(&self, pod: &Template, vacated: Option<&'a str>) -> Option<Reach> {
        let mut zones = BTreeMap::new();
        for NewNode { node, room } in self.new_nodes() {
            let mut simulation = self.without_drained_nodes();
            vacated.into_iter().for_each(|name| simulation.remove_node(name));
            simulation.add_node(node);
            let filter = simulation.filter(&pod.shape);
            let fits = filter.lasting_objection(node, *room).is_none()
                && filter.objection_of_neighbours(node).is_none();
            *zones.entry(node.zone()).or_default() |= fits;
        }
        let is_everywhere = zones.values().all(|fits: &bool| *fits);
        zones.retain(|_, fits| *fits);
        let named =
            || Reach::Zones(zones.keys().flatten().map(|zone| (*zone).to_owned()).collect());
        (!zones.is_empty()).then(|| if is_everywhere { Reach::EveryZone } else { named() })
    }

    /// Absent too if the pod seems to have a place already: then we do not know what it lacks.
    pub fn remedy_for(&self, shortfall: &Shortfall) -> Option<Remedy> {
        let pod = shortfall.pod.as_ref().filter(|it| it.node.is_none() && it.trouble.is_some())?;
        let has_place = |simulation: Simulation| {
            let filter = simulation.filter(&pod.template.shape);
            let mut nodes = self.nodes_that(|role| role <= Role::Outdated);
            nodes.any(|node| node.ready && filter.objection(node).is_none())
        };
        if has_place(Simulation::new(&self.pods.layout)) {
            None
        } else if has_place(self.without_drained_nodes()) {
            Some(Remedy::Removal)
        } else {
            self.reach_of(&pod.template, None).map(Remedy::NewNode)
        }
    }

    /// Karpenter or Auto Mode is at work, and may start a node unlike any that exists.
    pub fn has_provisioner(&self) -> bool {
        self.nodes_that(|_| true)
            .any(|node| node.meta.labels.contains_key(crate::kube::NODE_POOL_LABEL))
            || self.pods.has_workload(is_karpenter)
    }

    pub fn has_autoscaler(&self) -> bool {
        self.has_provisioner() || self.pods.has_workload(is_cluster_autoscaler)
    }
}

/// Takes a workload's reference.
pub fn is_karpenter(workload: &str) -> bool {
    workload.ends_with("/karpenter")
}

pub fn is_cluster_autoscaler(workload: &str) -> bool {
    workload.ends_with("cluster-autoscaler")
}

fn instance_type(node: &Node) -> Option<&str> {
    node.meta.labels.get(INSTANCE_TYPE_LABEL)
}

/// A new node like `sample` in `zone`. `neighbour` is a node in that zone, which shows labels such
/// as the zone's id.
pub fn successor(sample: &Node, zone: &str, neighbour: Option<&Node>) -> Node {
    const NAME: &str = "(new)";
    let labels = sample.meta.labels.iter().map(|(key, value)| match key {
        _ if key == HOSTNAME_LABEL || sample.meta.name == value => (key, NAME),
        _ if Some(value) == sample.zone() => (key, zone),
        _ if key.contains("zone") => {
            (key, neighbour.and_then(|node| node.meta.labels.get(key)).unwrap_or(value))
        }
        _ => (key, value),
    });
    let mut node = Node { unschedulable: false, ready: true, ..sample.clone() };
    (node.meta.name, node.meta.labels) = (NAME.into(), labels.collect());
    node.taints.retain(|taint| !PASSING_TAINTS.iter().any(|start| taint.key.starts_with(start)));
    node
}
