//! Whether a node's pods have somewhere to go now, on the nodes that will stay.

use super::{
    Health, PodCache, Reach, Role, SKEW,
    cache::{CachedPod, Control, Template},
};
use crate::{
    Cause, Code,
    drain::Arrivals,
    kube::{Node, Text},
    scheduling::{Objection, Simulation},
    waiver,
};
use foldhash::HashMap;
use jiff::Timestamp;
use std::{cmp::Reverse, fmt, ops::Range};

/// A pod that would have no node if its own were drained.
#[derive(Debug, Clone)]
pub struct Unplaceable {
    pub workload: Text,
    pub node: Text,
    /// Where one more new node would take it.
    pub reach: Option<Reach>,
    /// Why no new node ever will.
    pub objection: Option<Objection>,
}

/// A sentence without its full stop.
impl fmt::Display for Unplaceable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "A pod of {} on Node/{} has nowhere to go: ", self.workload, self.node)?;
        match (&self.objection, &self.reach) {
            (Some(objection), _) => write!(f, "a new node {objection}, and no other will take it"),
            (None, Some(Reach::Zones(zones))) => {
                write!(f, "no node that stays in {} has room for it", zones.join(" or "))
            }
            (None, _) => f.write_str("no node that stays has room for it"),
        }
    }
}

impl Unplaceable {
    /// The failure that it is for the step `subject`. `new_nodes` says what those are.
    pub fn cause(&self, subject: &str, new_nodes: impl fmt::Display) -> Cause {
        let (code, object, fix) = match self.objection {
            Some(_) => (
                Code::PodPinned,
                &*self.workload,
                format!("Check {new_nodes}, or give the pod up:"),
            ),
            None => (
                Code::NoRoom,
                subject,
                "Add a node that suits it, or if an autoscaler will,".into(),
            ),
        };
        Cause::new(code, format!("{self}. {fix} waive {}.", waiver(code, object)))
            .about([self.workload.to_string(), format!("Node/{}", self.node)])
    }
}

/// The nodes that stay, with room set aside for every pod that is on its way.
pub struct Room<'a> {
    health: Health<'a>,
    pub(super) simulation: Simulation<'a>,
    pub(super) hosts: Vec<&'a Node>,
    /// Hosts are tried in turn, since the scheduler spreads pods too.
    next_host: usize,
    /// By host, the pods that were given its room.
    guests: HashMap<&'a str, Vec<&'a CachedPod>>,
    /// By workload, the pods that it can do without and that were left without a place.
    unplaced: HashMap<&'a str, u32>,
}

impl PodCache {
    /// A workload with a pod that was made within that time, has no node, and would fit this one.
    pub fn waiting_for(&self, node: &Node, made: Range<Timestamp>) -> Option<&Text> {
        let (simulation, made) = (Simulation::new(&self.layout), made.start - SKEW..made.end);
        let mut pods =
            self.all_waiting().filter(|it| it.node.is_none() && made.contains(&it.created));
        let pod =
            pods.find(|it| simulation.filter(&it.template.shape).objection(node).is_none())?;
        Some(&pod.template.workload)
    }
}

impl<'a> Health<'a> {
    pub fn room(self) -> Room<'a> {
        let mut room = Room::new(self);
        let is_owed = |pod: &CachedPod| {
            let workload = &pod.template.workload;
            (self.baseline.get(workload))
                .is_some_and(|it| it.ready > self.pods.ready_pods(workload))
        };
        // Any other pod that the scheduler has turned down may lack something that we do not see.
        let unscheduled = self.pods.unscheduled().filter(|pod| !pod.failing || is_owed(pod));
        let draining = self.nodes_that(|role| role >= Role::Draining);
        let evicted = draining.flat_map(|node| self.replaced_on(&node.meta.name));
        for pod in unscheduled.filter(|pod| !pod.template.shape.belongs_to_node).chain(evicted) {
            room.place(pod);
        }
        room
    }

    /// The pods that come back elsewhere when the node is drained.
    pub(super) fn replaced_on(self, node: &str) -> impl Iterator<Item = &'a CachedPod> + use<'a> {
        self.pods.movable_on(node).filter(|pod| pod.template.control != Control::Nothing)
    }

    pub(super) fn unplaceable(&self, pod: &Template, node: &'a Text) -> Unplaceable {
        Unplaceable {
            workload: pod.workload.clone(),
            node: node.clone(),
            reach: self.reach_of(pod, Some(node)),
            objection: self.objection_of_new_nodes(pod),
        }
    }
}

impl<'a> Room<'a> {
    pub(super) fn new(health: Health<'a>) -> Self {
        let staying = health.nodes_that(|role| role <= Role::Other);
        Self {
            health,
            simulation: health.without_drained_nodes(),
            hosts: staying.filter(|node| node.ready && !node.unschedulable).collect(),
            next_host: 0,
            guests: HashMap::default(),
            unplaced: HashMap::default(),
        }
    }

    /// For a drain that leaves its node in the cluster, where it still counts for topology spread.
    #[must_use]
    pub fn beside_drained_nodes(mut self) -> Self {
        self.simulation.keep_removed_nodes();
        self
    }

    /// Sets room aside for the node's pods, or for none of them. A pod may go without if `can_wait`
    /// accepts where the next new node would take it.
    pub fn vacate(
        &mut self,
        node: &'a Text,
        can_wait: fn(&Reach) -> bool,
    ) -> Result<(), Unplaceable> {
        self.vacate_of(node, self.health.replaced_on(node).collect(), can_wait)
    }

    /// As [`Self::vacate`], for only some of the node's pods.
    pub fn vacate_arrivals(
        &mut self,
        node: &'a Text,
        arrivals: &Arrivals,
    ) -> Result<(), Unplaceable> {
        let pods = self.health.replaced_on(node);
        let pods = pods.filter(|pod| arrivals.includes(&pod.template.workload, pod.created));
        self.vacate_of(node, pods.collect(), |_| false)
    }

    fn vacate_of(
        &mut self,
        node: &'a Text,
        mut pods: Vec<&'a CachedPod>,
        can_wait: fn(&Reach) -> bool,
    ) -> Result<(), Unplaceable> {
        pods.extend(self.guests.get(node.as_str()).into_iter().flatten());
        // A pod with an affinity follows the pod that it wants to be near.
        pods.sort_by_key(|CachedPod { template, .. }| {
            let (spec, claims) = (&template.shape.spec, &template.shape.claims);
            (!spec.placement.affinity.is_empty(), claims.is_empty(), Reverse(spec.requests))
        });
        self.simulation.remove_node(node);
        let (mut placed, unplaced) = (Vec::new(), self.unplaced.clone());
        for pod in pods {
            if let Some(host) = self.place(pod) {
                placed.push((pod, host));
            } else if !self.can_do_without(pod) {
                let unplaceable = self.health.unplaceable(&pod.template, node);
                if unplaceable.reach.as_ref().is_some_and(can_wait) {
                    continue;
                }
                for (pod, host) in placed {
                    self.simulation.unbind(&pod.template.shape, &host.meta.name);
                    self.guests.entry(&host.meta.name).or_default().pop();
                }
                self.simulation.restore_node(node);
                self.unplaced = unplaced;
                return Err(unplaceable);
            }
        }
        Ok(())
    }

    pub(super) fn place(&mut self, pod: &'a CachedPod) -> Option<&'a Node> {
        let filter = self.simulation.filter(&pod.template.shape);
        let at = (self.next_host..self.hosts.len()).chain(0..self.next_host).find(|at| {
            let host = self.hosts[*at];
            filter.objection(host).is_none() && !self.simulation.is_removed(&host.meta.name)
        })?;
        let host = self.hosts[at];
        self.next_host = at + 1;
        self.simulation.bind(&pod.template.shape, &host.meta.name);
        self.guests.entry(&host.meta.name).or_default().push(pod);
        Some(host)
    }

    /// It is down already, or waived, or runs only on the room that a surge lent its workload.
    pub(super) fn can_do_without(&mut self, pod: &'a CachedPod) -> bool {
        let workload = &pod.template.workload;
        if (pod.failing && pod.node.is_some()) || self.health.accepts_loss_of(&pod.template) {
            return true;
        }
        let Some(entry) = self.health.baseline.get(workload).filter(|entry| entry.capped) else {
            return false;
        };
        let unplaced = self.unplaced.entry(workload).or_default();
        *unplaced += u32::from(pod.ready);
        self.health.pods.ready_pods(workload) >= entry.ready + *unplaced
    }
}
