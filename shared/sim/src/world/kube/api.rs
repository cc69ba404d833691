//! The writes that the API server accepts.

use super::nodes::set_cordon;
use crate::world::state::{Answer, Refusal, State, cluster_key};
use noderoll_core::{
    drain::{Edit, Eviction, Removal},
    kube::{Effect, Key, Kind, Labels, Node, Object, Pod, Workload},
};
use noderoll_ports::{
    Fault,
    cluster::{Lease, Subject},
};
use std::{collections::BTreeMap, sync::Arc};

pub(super) fn address(subject: Subject<'_>) -> (Kind, Key) {
    match subject {
        Subject::Node(name) => (Kind::Node, cluster_key(&name.into())),
        Subject::Pod { namespace, name } => (Kind::Pod, (namespace.into(), name.into())),
        Subject::Deployment { namespace, name } => {
            (Kind::Deployment, (namespace.into(), name.into()))
        }
    }
}

pub(super) fn modified() -> Refusal {
    let text = "the object has been modified; apply your changes to the latest version";
    Refusal(Fault::Conflict, text.to_owned())
}

fn merge(labels: &mut Labels, changes: &BTreeMap<String, Option<String>>) {
    for (key, value) in changes {
        match value {
            Some(value) => labels.insert(key, value),
            None => labels.remove(key),
        }
    }
}

fn edit_node(node: &mut Node, edit: &Edit) {
    if let Some(cordon) = edit.cordon.filter(|cordon| *cordon != node.unschedulable) {
        set_cordon(node, cordon);
    }
    node.taints.retain(|taint| !edit.remove_taints.iter().any(|key| taint.key == *key));
    for taint in &edit.add_taints {
        if !node.taints.iter().any(|held| held.key == taint.key && held.effect == taint.effect) {
            node.taints.push(taint.clone());
        }
    }
}

impl State {
    fn named_pod(&self, removal: &Removal) -> Option<Arc<Pod>> {
        let key = ((&removal.namespace).into(), (&removal.name).into());
        self.kube.pods.get(&key).map(|tracked| tracked.pod.clone())
    }

    pub(super) fn serve_eviction(&mut self, removal: &Removal) -> Eviction {
        match self.named_pod(removal) {
            None => Eviction::Gone,
            Some(pod) if pod.meta.uid == removal.uid => self.evict(&pod, removal.grace_seconds),
            // The server asks the successor's budget before it looks at the UID.
            Some(successor) => match self.consult_budgets(&successor) {
                Eviction::Accepted => Eviction::Gone,
                refusal => refusal,
            },
        }
    }

    pub(super) fn serve_deletion(&mut self, removal: &Removal) {
        if let Some(pod) = self.named_pod(removal).filter(|pod| pod.meta.uid == removal.uid) {
            self.force_out(&pod, removal.grace_seconds);
        }
    }

    pub(super) fn serve_edit(&mut self, subject: Subject<'_>, edit: &Edit) -> Answer<Object> {
        let (kind, key) = address(subject);
        let was = self.kube.store.object(kind, &key).cloned().ok_or_else(|| {
            Refusal(Fault::NotFound, format!("{} \"{}\" not found", kind.plural(), key.1))
        })?;
        if edit.if_version.as_ref().is_some_and(|version| was.meta().resource_version != *version) {
            return Err(modified());
        }
        let mut object = was.clone();
        merge(&mut object.meta_mut().labels, &edit.labels);
        merge(&mut object.meta_mut().annotations, &edit.annotations);
        match &mut object {
            Object::Node(node) => edit_node(Arc::make_mut(node), edit),
            Object::Workload(workload) => {
                Arc::make_mut(workload).replicas = edit.replicas.unwrap_or(workload.replicas);
            }
            _ => {}
        }
        // A write that changes nothing keeps its resource version.
        Ok(match (object, &was) {
            (object, _) if object == was => object,
            (Object::Node(node), _) => self.store_node(Arc::unwrap_or_clone(node), edit).into(),
            (Object::Pod(pod), _) => self.put_pod(Arc::unwrap_or_clone(pod)).into(),
            (Object::Workload(is), Object::Workload(was)) => {
                let mut is: Workload = Arc::unwrap_or_clone(is);
                is.meta.generation += i64::from(is.replicas != was.replicas);
                self.rescale(&key, was.replicas, is.replicas);
                self.kube.store.put(is)
            }
            (object, _) => self.kube.store.put(object),
        })
    }

    /// A new `NoExecute` taint deletes the pods that do not tolerate it, whatever their budgets.
    fn store_node(&mut self, node: Node, edit: &Edit) -> Arc<Node> {
        let index = self.kube.hosts.by_name[&node.meta.name];
        let node = self.put_node(index, node);
        for taint in edit.add_taints.iter().filter(|taint| taint.effect == Effect::NoExecute) {
            for pod in self.pods_on_host(index) {
                if !pod.is_mirror() && !pod.spec.placement.tolerates(taint) {
                    self.force_out(&pod, None);
                }
            }
        }
        node
    }

    pub(super) fn serve_lease(&mut self, lease: &Lease) -> Answer<Lease> {
        let key = (lease.namespace.clone(), lease.name.clone());
        if self.kube.leases.get(&key).and_then(|held| held.version.as_ref())
            != lease.version.as_ref()
        {
            return Err(modified());
        }
        let stored = Lease { version: Some(self.next_serial().to_string()), ..lease.clone() };
        self.kube.leases.insert(key, stored.clone());
        Ok(stored)
    }
}
