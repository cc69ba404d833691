//! Setting, disturbing and inspecting the Kubernetes side. None of this counts as a call.

use super::port::Port;
use crate::world::{World, state::State};
use noderoll_core::kube::{Kind, Node, Object, Pdb, Phase, Pod, Typed};
use noderoll_ports::cluster::{Cluster, Edit, Event, Eviction, Lease, Query, Subject};
use std::{collections::BTreeMap, sync::Arc};

impl World {
    pub fn cluster(&self) -> Arc<dyn Cluster> {
        Arc::new(Port(self.clone()))
    }

    /// A budget with a selector of its own. See also [`super::App::budget`].
    pub fn add_budget(&self, budget: Pdb) {
        self.with(|state| state.add_budget(budget));
    }

    pub fn remove_budget(&self, namespace: &str, name: &str) {
        self.with(|state| state.remove_budget(namespace, name));
    }

    /// Adds a node that has no instance, a budget, or an object that is only there to be read.
    pub fn add_object(&self, object: impl Into<Object>) {
        self.with(|state| match object.into() {
            Object::Node(node) => state.establishing(|state| {
                let host = state.add_host(Arc::unwrap_or_clone(node), None);
                state.place_daemons_on(host);
            }),
            Object::Pdb(budget) => state.add_budget(Arc::unwrap_or_clone(budget)),
            Object::Pod(_) => panic!("a pod needs an App, such as App::bare"),
            other => drop(state.kube.store.put(other)),
        });
    }

    pub fn set_aws_auth(&self, data: Option<BTreeMap<String, String>>) {
        self.with(|state| state.kube.aws_auth = data);
    }

    /// Somebody else cordons a node, scales a Deployment, or the like.
    pub fn edit(&self, subject: Subject<'_>, edit: &Edit) {
        self.with(|state| state.serve_edit(subject, edit)).expect("an object that takes the edit");
    }

    /// Every eviction in the namespace gets this answer, until it is `None` again.
    pub fn answer_evictions(&self, namespace: &str, answer: Option<Eviction>) {
        self.with(|state| match answer {
            Some(answer) => state.kube.eviction_answers.insert(namespace.into(), answer),
            None => state.kube.eviction_answers.remove(namespace),
        });
    }

    /// Somebody else deletes a pod.
    pub fn delete_pod(&self, pod: &Pod) {
        self.with_pod(pod, |state, pod| state.delete_pod(&pod, None));
    }

    pub fn set_pod_ready(&self, pod: &Pod, ready: bool) {
        self.with_pod(pod, |state, pod| {
            state.put_pod(Pod { ready, ready_since: Some(state.now), ..pod });
        });
    }

    /// The pod runs to its end, and its Job wants one fewer.
    pub fn finish_pod(&self, pod: &Pod) {
        self.with_pod(pod, |state, pod| {
            let index = state.kube.pods[&pod.meta.key()].controller;
            if pod.meta.is_owned_by("Job") {
                state.kube.controllers.all[index].desired -= 1;
            }
            state.put_pod(Pod { phase: Phase::Succeeded, ready: false, ..pod });
        });
    }

    /// Its kubelet falls silent or comes back, while the instance runs on.
    pub fn set_node_ready(&self, node: &str, ready: bool) {
        self.with(|state| state.set_node_ready(state.kube.hosts.by_name[node], ready));
    }

    /// A control-plane node's etcd check fails or recovers, while the node stays Ready.
    pub fn set_etcd_healthy(&self, node: &str, healthy: bool) {
        self.with(|state| {
            let (index, plane) = (state.kube.hosts.by_name[node], &mut state.kube.control_plane);
            match healthy {
                true => plane.ailing.remove(&index),
                false => plane.ailing.insert(index),
            };
            state.check_api();
        });
    }

    /// Every open watch loses its connection.
    pub fn break_watches(&self) {
        self.with(|state| state.kube.store.break_watches());
    }

    pub fn objects<T: Typed>(&self, query: &Query) -> Vec<Arc<T>> {
        self.with(|state| state.kube.store.list(query)).iter().filter_map(T::of).collect()
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.objects(&Query::all(Kind::Node))
    }

    pub fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.objects(&Query::all(Kind::Node).named(name)).pop()
    }

    pub fn pods_on(&self, node: &str) -> Vec<Arc<Pod>> {
        self.objects(&Query::pods_on(node))
    }

    /// The pods of an [`super::App`].
    pub fn pods_of(&self, app: &str) -> Vec<Arc<Pod>> {
        self.objects(&Query::all(Kind::Pod).labelled("app", Some(app)))
    }

    pub fn leases(&self) -> Vec<Lease> {
        self.with(|state| state.kube.leases.values().cloned().collect())
    }

    /// Oldest first.
    pub fn events(&self) -> Vec<Event> {
        let mut events: Vec<_> = self.with(|state| state.kube.events.values().cloned().collect());
        events.sort_by_key(|event| event.at);
        events
    }

    fn with_pod(&self, pod: &Pod, act: impl FnOnce(&mut State, Pod)) {
        self.with(|state| {
            let pod = state.current(pod).expect("a pod that exists");
            act(state, Arc::unwrap_or_clone(pod));
        });
    }
}
