//! Nodes: they join, die and vanish with their instances.

use crate::world::state::{Flaw, Host, State, WorldEvent, cluster_key, is_movable, is_serving};
use noderoll_core::kube::{
    Address, Effect, Kind, Meta, Node, Pod, Resources, Taint, Text, Typed, UNSCHEDULABLE_TAINT,
};
use std::sync::Arc;

/// Sets the field, and the taint with which the node controller mirrors it.
pub(super) fn set_cordon(node: &mut Node, cordoned: bool) {
    node.unschedulable = cordoned;
    node.taints.retain(|taint| taint.key != UNSCHEDULABLE_TAINT);
    node.taints.extend(cordoned.then(|| Taint::new(UNSCHEDULABLE_TAINT, "", Effect::NoSchedule)));
}

impl State {
    pub fn node_joins(&mut self, id: &str) {
        if !self.kube.enabled {
            return;
        }
        let machine = &self.aws.machines[id];
        let (taints, allocatable) = self.node_shape(machine);
        let ip = machine.node_name.split('.').next().unwrap_or_default();
        let ip = ip.trim_start_matches("ip-").replace('-', ".");
        let ready = machine.flaw != Some(Flaw::NeverReady);
        let not_ready = Taint::new("node.kubernetes.io/not-ready", "", Effect::NoSchedule);
        let node = Node {
            meta: Meta {
                labels: machine.labels.iter().collect(),
                created: Some(self.now),
                ..Meta::named("", &machine.node_name)
            },
            provider_id: machine.provider_id().into(),
            taints: taints.into_iter().chain((!ready).then_some(not_ready)).collect(),
            ready,
            ready_since: Some(self.now),
            addresses: vec![Address { kind: "InternalIP".into(), address: ip.into() }],
            kubelet_version: format!("v{}.0", machine.kubelet).into(),
            os: if machine.windows { "windows" } else { "linux" }.into(),
            allocatable,
            ..Node::default()
        };
        let index = self.add_host(node, Some(id));
        self.place_daemons_on(index);
        let machine = &self.aws.machines[id];
        let lifted = self.aws.groups[&machine.group].startup_taints.clone();
        if ready && !lifted.is_empty() && machine.flaw != Some(Flaw::BreaksDaemons) {
            self.after(self.timings.pod_start, move |state| {
                let Some(host) = state.kube.hosts.all.get(index).filter(|it| it.alive) else {
                    return;
                };
                let mut node = Node::clone(&host.node);
                node.taints.retain(|taint| !lifted.contains(taint));
                state.put_node(index, node);
                state.place_daemons_on(index);
            });
        }
    }

    pub(super) fn add_host(&mut self, node: Node, instance: Option<&str>) -> usize {
        let machine = instance.map(|id| &self.aws.machines[id]);
        let hosts = &mut self.kube.hosts;
        let index = hosts.all.len();
        hosts.by_name.insert(node.meta.name.clone(), index);
        hosts.all.push(Host {
            node: Arc::default(),
            instance: instance.map(str::to_owned),
            group: machine.map(|machine| Text::from(&machine.group)).unwrap_or_default(),
            flaw: machine.and_then(|machine| machine.flaw),
            alive: node.ready,
            used: Resources::default(),
            movable: 0,
            rank: None,
        });
        let is_control_plane = node.is_control_plane();
        self.put_node(index, node);
        if is_control_plane {
            self.add_api_server(index);
        }
        index
    }

    pub(super) fn put_node(&mut self, index: usize, node: Node) -> Arc<Node> {
        let node = self.kube.store.put_as(node);
        let host = &mut self.kube.hosts.all[index];
        let earlier = std::mem::replace(&mut host.node, node.clone());
        if let Some(instance) = host.instance.clone()
            && earlier.unschedulable != node.unschedulable
        {
            self.record(match node.unschedulable {
                true => WorldEvent::Cordoned { instance },
                false => WorldEvent::Uncordoned { instance },
            });
            self.note_if_emptied(index);
        }
        self.kube.hosts.rerank(index);
        self.count_node(index, &earlier);
        self.kube.queue.opened.insert(index);
        self.stir();
        node
    }

    pub(super) fn note_if_emptied(&mut self, index: usize) {
        let host = &self.kube.hosts.all[index];
        if let Some(instance) = &host.instance
            && host.alive
            && host.node.unschedulable
            && host.movable == 0
        {
            self.record(WorldEvent::Emptied { instance: instance.clone() });
        }
    }

    fn host_of_instance(&self, id: &str) -> Option<usize> {
        self.kube.hosts.index(&self.aws.machines[id].node_name)
    }

    pub(super) fn pods_on_host(&self, index: usize) -> Vec<Arc<Pod>> {
        let name = &self.kube.hosts.all[index].node.meta.name;
        self.kube.store.on_node(name).filter_map(Pod::of).collect()
    }

    pub fn serves_app(&self, id: &str, app: &str) -> bool {
        let pods =
            self.host_of_instance(id).map(|host| self.pods_on_host(host)).unwrap_or_default();
        pods.iter().any(|pod| is_serving(pod) && pod.meta.labels.get("app") == Some(app))
    }

    /// Whether the instance's node has no pod to move, and nothing that tells an autoscaler to keep it.
    pub fn is_unneeded(&self, id: &str) -> bool {
        const KEEP: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
        self.host_of_instance(id).map(|index| &self.kube.hosts.all[index]).is_some_and(|host| {
            host.node.ready && host.movable == 0 && !host.node.meta.annotations.contains_key(KEEP)
        })
    }

    pub fn node_dies(&mut self, id: &str) {
        let index = self.host_of_instance(id);
        self.note_termination(id, index);
        let Some(index) = index else { return };
        let cause = self.aws.machines[id].cause;
        let pods = self.pods_on_host(index);
        self.set_node_ready(index, false);
        for pod in pods {
            self.displace(&pod);
            if is_serving(&pod) {
                self.note_loss(&pod, cause);
            }
        }
    }

    /// Its pods stop and start being Ready with it.
    pub(super) fn set_node_ready(&mut self, index: usize, ready: bool) {
        let host = &mut self.kube.hosts.all[index];
        host.alive = ready;
        let mut node = Node { ready, ready_since: Some(self.now), ..Node::clone(&host.node) };
        let unreachable = Taint::new("node.kubernetes.io/unreachable", "", Effect::NoSchedule);
        node.taints.retain(|taint| *taint != unreachable);
        node.taints.extend((!ready).then_some(unreachable));
        self.put_node(index, node);
        for pod in self.pods_on_host(index) {
            if ready {
                self.resume_pod(&pod);
            } else if pod.ready {
                self.put_pod(Pod { ready, ready_since: Some(self.now), ..Pod::clone(&pod) });
            }
        }
        self.check_api();
    }

    pub fn node_vanishes(&mut self, id: &str) {
        if let Some(index) = self.host_of_instance(id) {
            self.remove_host(index);
        }
    }

    pub(super) fn remove_host(&mut self, index: usize) {
        for pod in self.pods_on_host(index) {
            self.remove_pod(&pod.meta.key());
        }
        let name = self.kube.hosts.all[index].node.meta.name.clone();
        self.kube.hosts.by_name.remove(&name);
        self.kube.store.remove(Kind::Node, &cluster_key(&name));
        self.kube.queue.opened.insert(index);
        self.stir();
    }

    /// EKS also takes the node out of Service load balancers.
    pub fn eks_cordon(&mut self, id: &str, on: bool) {
        const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
        let Some(index) = self.host_of_instance(id) else { return };
        let node = &self.kube.hosts.all[index].node;
        // A cordon without its label is somebody else's to lift.
        if node.meta.labels.contains_key(EXCLUDED) == on && (!on || node.unschedulable) {
            return;
        }
        let mut node = Node::clone(node);
        set_cordon(&mut node, on);
        match on {
            true => node.meta.labels.insert(EXCLUDED, "true"),
            false => node.meta.labels.remove(EXCLUDED),
        }
        self.put_node(index, node);
    }

    /// One round of EKS's evictions. True if the node has nothing left to move.
    pub fn eks_drain(&mut self, id: &str, force: bool) -> bool {
        let Some(index) = self.host_of_instance(id) else { return true };
        self.evict_all(index, force) || !self.aws.machines[id].is_running()
    }

    pub(super) fn evict_all(&mut self, index: usize, force: bool) -> bool {
        for pod in self.pods_on_host(index) {
            if is_movable(&pod) && pod.meta.deleted.is_none() {
                match force {
                    true => self.force_out(&pod, None),
                    false => drop(self.evict(&pod, None)),
                }
            }
        }
        self.kube.hosts.all[index].movable == 0
    }
}
