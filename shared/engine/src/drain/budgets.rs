//! One watch of the cluster's disruption budgets, for any number of drains.

use super::Drainer;
use crate::informer::{Matches, ObjectInformer, lock};
use jiff::Timestamp;
use noderoll_core::{
    drain::{Action, EvictionTracker, NextEvictions, PdbPermits},
    kube::{Key, Kind, Node, Pdb, Pod, Text},
};
use noderoll_ports::{
    Call,
    cluster::{Cluster, Query},
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};
use tokio::sync::Notify;

pub(super) struct Pdbs {
    pub informer: ObjectInformer<Pdb>,
    permits: Mutex<PdbPermits>,
    matches: Mutex<Matches>,
}

impl Pdbs {
    pub fn start(cluster: &dyn Cluster) -> Self {
        let informer = ObjectInformer::start(cluster, Query::all(Kind::Pdb));
        Self { informer, permits: Mutex::default(), matches: Mutex::default() }
    }
}

impl Drainer {
    /// Looks whether the pods that other drains left on their nodes still count against a budget.
    pub(super) async fn review_staying(&self, node: &str) -> Call<()> {
        let permits = &self.budgets().permits;
        let pods: Vec<_> = lock(permits).staying_beside(node).cloned().collect();
        for pod in pods {
            let host = Query::all(Kind::Node).named(pod.node.as_deref().unwrap_or_default());
            let same = Query::all(Kind::Pod).within(&pod.meta.namespace).named(&pod.meta.name);
            let is_due =
                self.read_one::<Node>(host).await?.is_some_and(|it| it.unschedulable && it.ready)
                    && self
                        .read_one::<Pod>(same)
                        .await?
                        .is_some_and(|it| it.meta.uid == pod.meta.uid && !it.is_terminating());
            if !is_due {
                lock(permits).forget_staying(&pod);
            }
        }
        Ok(())
    }
}

/// The right to ask one budget. Dropping it gives it back, also when a drain is dropped.
pub(super) struct Permit<'a> {
    budgets: &'a Pdbs,
    key: Key,
    pub granted: Option<bool>,
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        lock(&self.budgets.permits).give_back(&self.key, self.granted);
        self.budgets.informer.lock().store.touch(&self.key);
    }
}

/// The budgets of one node's pods. Only changes to those wake the drain.
pub(super) struct Covers<'a> {
    budgets: &'a Pdbs,
    notify: Arc<Notify>,
    by_pod: BTreeMap<Text, Vec<Key>>,
}

impl<'a> Covers<'a> {
    pub fn new(budgets: &'a Pdbs, notify: &Arc<Notify>) -> Self {
        Self { budgets, notify: notify.clone(), by_pod: BTreeMap::new() }
    }

    pub fn plan(
        &mut self,
        tracker: &mut EvictionTracker,
        pods: &[Arc<Pod>],
        room: usize,
        now: Timestamp,
    ) -> NextEvictions {
        let mut permits = lock(&self.budgets.permits);
        let view = &mut self.budgets.informer.lock().store;
        let budgets_of = |pod: &Pod| {
            let search = || lock(&self.budgets.matches).of(pod, view);
            let keys = self.by_pod.entry(pod.meta.uid.clone()).or_insert_with(search);
            let known = keys.iter().filter_map(|key| view.follow(key, &self.notify));
            known.filter(|budget| budget.covers(pod)).collect()
        };
        tracker.plan(pods, budgets_of, &mut permits, room, now)
    }

    /// Matches the pod again, for when the server knows of a budget that we had not seen.
    pub fn rematch(&mut self, pod: &Pod) -> Vec<Arc<Pdb>> {
        self.by_pod.remove(&pod.meta.uid);
        let Pdbs { informer, matches, .. } = self.budgets;
        let keys = lock(matches).of(pod, &informer.lock().store);
        keys.iter().filter_map(|(namespace, name)| informer.get(namespace, name)).collect()
    }

    pub fn permit(&self, action: &Action) -> Option<Permit<'a>> {
        let Action::Evict { permit: Some(key), .. } = action else { return None };
        Some(Permit { budgets: self.budgets, key: key.clone(), granted: None })
    }
}
