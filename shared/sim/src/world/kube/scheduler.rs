//! Binds pods to nodes. The filters are `core`'s, and only the scoring is the model's own.

use crate::world::state::{State, Tier, is_live};
use noderoll_core::{
    kube::{Effect, HOSTNAME_LABEL, Node, Pod},
    scheduling::{Filter, Shape, Simulation},
};
use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

/// The real scheduler also scores only some of the nodes that fit.
const SHORTLIST: usize = 8;

impl State {
    pub(super) fn run_scheduler(&mut self) {
        let opened = std::mem::take(&mut self.kube.queue.opened);
        if !opened.is_empty() {
            let mut parked = std::mem::take(&mut self.kube.queue.parked);
            parked.retain(|_, pods| {
                self.retry(pods, &opened);
                !pods.is_empty()
            });
            self.kube.queue.parked = parked;
        }
        while let Some(pod) = self.kube.queue.arrivals.pop_front() {
            let Some(pod) = self.current(&pod).filter(|pod| is_live(pod)) else { continue };
            if !self.schedule(&pod) {
                let pod =
                    self.put_pod(Pod { trouble: Some("Unschedulable".into()), ..Pod::clone(&pod) });
                self.park(pod);
            }
        }
    }

    /// How many more nodes like this one the unschedulable pods would fill.
    pub fn nodes_wanted_like(&self, node: &str) -> u32 {
        let layout = &self.kube.store.layout;
        let Some(sample) = layout.node(node) else { return 0 };
        let overhead = layout.load(&sample.meta.name).map(|load| load.overhead).unwrap_or_default();
        let (mut simulation, mut added) = (Simulation::new(layout), Vec::<Arc<Node>>::new());
        let parked = self.kube.queue.parked.values().flatten().filter_map(|pod| self.current(pod));
        for shape in
            parked.filter(|pod| is_live(pod) && pod.node.is_none()).map(|pod| Shape::of(&pod))
        {
            let mut next = Node { unschedulable: false, ..Node::clone(sample) };
            next.meta.name = format!("template-{}", added.len()).into();
            next.meta.labels.insert(HOSTNAME_LABEL, next.meta.name.clone());
            next.taints.retain(|taint| !taint.key.starts_with("node") && !taint.awaits_agent());
            next.allocatable = next.allocatable.saturating_sub(overhead);
            let (next, filter) = (Arc::new(next), simulation.filter(&shape));
            let Some(host) =
                added.iter().chain([&next]).find(|it| filter.objection(it).is_none()).cloned()
            else {
                continue;
            };
            if Arc::ptr_eq(&host, &next) {
                simulation.add_node(&next);
                added.push(next);
            }
            simulation.bind(&shape, &host.meta.name);
        }
        added.len() as u32
    }

    pub(super) fn park(&mut self, pod: Arc<Pod>) {
        let likeness = (self.kube.pods[&pod.meta.key()].controller, pod.claims.clone());
        self.kube.queue.parked.entry(likeness).or_default().push_back(pod);
    }

    fn retry(&mut self, pods: &mut VecDeque<Arc<Pod>>, opened: &BTreeSet<usize>) {
        while let Some(first) = pods.front() {
            if let Some(pod) = self.current(first).filter(|pod| is_live(pod)) {
                // A pod that comes or goes on one node can open a whole zone.
                let (shape, simulation) =
                    (Shape::of(&pod), Simulation::new(&self.kube.store.layout));
                let filter = simulation.filter(&shape);
                let minds_others = |host: &usize| {
                    filter.objection_of_neighbours(&self.kube.hosts.all[*host].node).is_some()
                };
                let placement = &pod.spec.placement;
                let hopeful = !(placement.anti_affinity.is_empty()
                    && placement.affinity.is_empty()
                    && placement.spread.is_empty())
                    || opened.iter().any(|host| self.fits(&filter, *host) || minds_others(host));
                if !hopeful || !self.schedule(&pod) {
                    return;
                }
            }
            pods.pop_front();
        }
    }

    fn schedule(&mut self, pod: &Pod) -> bool {
        if self.schedule_on_fargate(pod) {
            return true;
        }
        let Some(host) = self.choose_host(pod) else { return false };
        let node = Some(self.kube.hosts.all[host].node.meta.name.clone());
        let pod = self.put_pod(Pod { node, trouble: None, ..pod.clone() });
        self.start_pod(pod);
        true
    }

    /// Avoids taints that it can, then spreads over nodes, then zones, then by load.
    fn choose_host(&self, pod: &Pod) -> Option<usize> {
        let (hosts, placement) = (&self.kube.hosts, &pod.spec.placement);
        let (shape, simulation) = (Shape::of(pod), Simulation::new(&self.kube.store.layout));
        let filter = simulation.filter(&shape);
        let best_of =
            |tier| hosts.in_tier(tier).filter(|host| self.fits(&filter, *host)).take(SHORTLIST);
        let mut shortlist: Vec<_> = best_of(Tier::Open).collect();
        let may_not_mind = placement.tolerations.iter().any(|toleration| {
            toleration.effect.is_none_or(|effect| effect == Effect::PreferNoSchedule)
        });
        if shortlist.is_empty() || may_not_mind {
            shortlist.extend(best_of(Tier::Discouraged));
        }
        if placement.tolerates_cordon() {
            shortlist.extend(best_of(Tier::Cordoned));
        }
        let siblings = self.controller_of(pod);
        shortlist.into_iter().min_by_key(|index| {
            let host = &hosts.all[*index];
            let minded =
                host.node.taints.iter().filter(|taint| !placement.tolerates(taint)).count();
            let on_host = siblings.per_host.get(index).copied().unwrap_or(0);
            let in_zone = siblings.per_zone.get(host.node.zone().unwrap_or_default());
            (minded, on_host, in_zone.copied().unwrap_or(0), host.load())
        })
    }

    fn fits(&self, filter: &Filter, host: usize) -> bool {
        let node = &self.kube.hosts.all[host].node;
        node.ready && filter.objection(node).is_none()
    }
}
