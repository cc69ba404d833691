//! What replaces pods: ReplicaSets under Deployments, StatefulSets, DaemonSets and the rest.

use crate::world::state::{Control, Controller, State, is_live};
use noderoll_core::kube::{Effect, Key, Kind, Meta, Phase, Pod, Workload, WorkloadStatus};
use std::sync::Arc;
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

impl State {
    pub(super) fn controller_of(&self, pod: &Pod) -> &Controller {
        &self.kube.controllers.all[self.kube.pods[&pod.meta.key()].controller]
    }

    pub(super) fn run_controllers(&mut self) {
        for index in self.kube.controllers.changed.clone() {
            let controller = &mut self.kube.controllers.all[index];
            let (control, live, desired) =
                (controller.control, controller.live, controller.desired);
            for gone in std::mem::take(&mut controller.vacancies) {
                if control == Control::Stateful {
                    self.create_pod(index, |pod| {
                        (pod.meta.name, pod.meta.labels) =
                            (gone.meta.name.clone(), gone.meta.labels.clone());
                        (pod.spec, pod.claims) =
                            (gone.spec.clone(), gone.lasting_claims().to_vec());
                    });
                } else if let Some(host) =
                    gone.node.as_ref().and_then(|it| self.kube.hosts.index(it))
                {
                    self.place_daemon(index, host);
                }
            }
            if control == Control::Replicas {
                (live..desired).for_each(|_| self.create_pod(index, |_| ()));
                self.scale_down(index, live.saturating_sub(desired));
            }
        }
    }

    pub(super) fn create_pod(&mut self, index: usize, adjust: impl FnOnce(&mut Pod)) {
        let (namespace, stem) = self.kube.controllers.all[index].prototype.meta.key();
        // A pod that came from a snapshot may have the name already.
        let name = loop {
            let key = (namespace.clone(), format!("{stem}-{:05x}", self.next_serial()).into());
            if !self.kube.pods.contains_key(&key) {
                break key.1;
            }
        };
        let controller = &mut self.kube.controllers.all[index];
        let model = &controller.prototype;
        let meta = Meta { name, created: Some(self.now), ..model.meta.clone() };
        let mut pod = Pod { meta, ..model.clone() };
        adjust(&mut pod);
        let moves = controller.inherited_moves.pop_front().unwrap_or(0);
        let pod = self.add_pod(pod, index, moves);
        match pod.node {
            Some(_) => self.start_pod(pod),
            None => self.kube.queue.arrivals.push_back(pod),
        }
    }

    /// The ReplicaSet controller's order: the least established pod first, then the cheapest.
    fn scale_down(&mut self, index: usize, surplus: u32) {
        if surplus == 0 {
            return;
        }
        let controller = &self.kube.controllers.all[index];
        let namespace = &controller.prototype.meta.namespace;
        let mut pods: Vec<Arc<Pod>> = (controller.pods.iter())
            .map(|name| self.kube.pods[&(namespace.clone(), name.clone())].pod.clone())
            .filter(|pod| is_live(pod))
            .collect();
        pods.sort_by_key(|pod| {
            let cost = pod.meta.annotations.get(DELETION_COST).and_then(|cost| cost.parse().ok());
            let newest = std::cmp::Reverse(pod.meta.created);
            (
                pod.node.is_some(),
                pod.phase != Phase::Pending,
                pod.ready,
                cost.unwrap_or(0i32),
                newest,
            )
        });
        let is_self_scaled = std::mem::take(&mut self.kube.controllers.all[index].is_self_scaled);
        for pod in pods.iter().take(surplus as usize) {
            if is_self_scaled { self.delete_pod(pod, None) } else { self.force_out(pod, None) }
        }
        self.kube.controllers.all[index].inherited_moves.clear();
    }

    pub(super) fn place_daemons_on(&mut self, host: usize) {
        let present: Vec<usize> = self
            .pods_on_host(host)
            .iter()
            .map(|pod| self.kube.pods[&pod.meta.key()].controller)
            .collect();
        for index in self.kube.controllers.daemons.clone() {
            if !present.contains(&index) {
                self.place_daemon(index, host);
            }
        }
    }

    /// DaemonSet pods ignore the taints that Kubernetes itself puts on nodes.
    pub(super) fn place_daemon(&mut self, index: usize, host: usize) {
        let host = &self.kube.hosts.all[host];
        let placement = &self.kube.controllers.all[index].prototype.spec.placement;
        let admitted = host.node.taints.iter().all(|taint| {
            taint.effect == Effect::PreferNoSchedule
                || taint.key.starts_with("node.kubernetes.io/")
                || placement.tolerates(taint)
        });
        if host.alive && admitted && placement.selects(&host.node) {
            let node = host.node.meta.name.clone();
            self.create_pod(index, |pod| pod.node = Some(node));
        }
    }

    /// The newest ReplicaSet, taken to be the largest, absorbs the whole change.
    pub(super) fn rescale(&mut self, deployment: &Key, from: u32, to: u32) {
        let controllers = &mut self.kube.controllers;
        let sets = controllers.by_deployment.get(deployment).into_iter().flatten();
        if let Some(&index) = sets.max_by_key(|index| controllers.all[**index].desired) {
            let desired = &mut controllers.all[index].desired;
            *desired = desired.saturating_add(to).saturating_sub(from);
            controllers.changed.insert(index);
            self.kube.budgets.touch_those_of(index);
            self.stir();
        }
    }

    pub(super) fn publish_workloads(&mut self) {
        for index in std::mem::take(&mut self.kube.controllers.changed) {
            let controllers = &mut self.kube.controllers;
            let controller = &mut controllers.all[index];
            if controller.control == Control::Daemon {
                controller.desired = controller.live;
            }
            let controller = &controllers.all[index];
            let mut statuses = Vec::new();
            if let Some((kind, key)) = controller.workload.clone() {
                statuses.push((
                    kind,
                    key,
                    Some(controller.desired),
                    controller.live,
                    controller.ready,
                ));
            }
            if let Some(key) = &controller.deployment {
                let sets = || controllers.by_deployment[key].iter().map(|i| &controllers.all[*i]);
                let (live, ready) = (sets().map(|s| s.live).sum(), sets().map(|s| s.ready).sum());
                statuses.push((Kind::Deployment, key.clone(), None, live, ready));
            }
            for (kind, key, replicas, live, ready) in statuses {
                let Some(was) = self.kube.store.get::<Workload>(kind, &key) else { continue };
                let status = WorkloadStatus {
                    observed_generation: was.meta.generation,
                    replicas: live,
                    ready,
                    available: ready,
                    updated: live,
                };
                let replicas = replicas.unwrap_or(was.replicas);
                if (replicas, status) != (was.replicas, was.status) {
                    self.kube.store.put(Workload { replicas, status, ..Workload::clone(&was) });
                }
            }
        }
    }
}
