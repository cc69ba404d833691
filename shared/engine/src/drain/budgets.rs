//! One watch of the cluster's disruption budgets, for any number of drains.

use super::Drainer;
use crate::mirror::{Bell, Mirror, View, lock};
use jiff::Timestamp;
use noderoll_core::{
    drain::{Action, Ledger, Plan, Turns},
    kube::{Budget, Key, Kind, Labels, Node, Pod, Text},
};
use noderoll_ports::{
    Call,
    cluster::{Cluster, Query},
};
use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

pub(super) struct Budgets {
    pub mirror: Mirror<Budget>,
    turns: Mutex<Turns>,
    matches: Mutex<Matches>,
}

/// The budgets that select each set of labels, so that they are searched once for a workload and
/// not once for each of its pods.
#[derive(Default)]
struct Matches {
    edition: u64,
    found: HashMap<(Text, Labels), Vec<Key>>,
}

impl Matches {
    fn of(&mut self, pod: &Pod, view: &View<Budget>) -> Vec<Key> {
        if std::mem::replace(&mut self.edition, view.edition()) != view.edition() {
            self.found.clear();
        }
        let search = || {
            let covering = view.within(&pod.meta.namespace).filter(|budget| budget.covers(pod));
            covering.map(|budget| budget.meta.key()).collect()
        };
        let likeness = (pod.meta.namespace.clone(), pod.meta.labels.clone());
        self.found.entry(likeness).or_insert_with(search).clone()
    }
}

impl Budgets {
    pub fn start(cluster: &dyn Cluster) -> Self {
        let mirror = Mirror::start(cluster, Query::all(Kind::Budget));
        Self { mirror, turns: Mutex::default(), matches: Mutex::default() }
    }
}

impl Drainer {
    /// Looks whether the pods that other drains left on their nodes still count against a budget.
    pub(super) async fn review_staying(&self, node: &str) -> Call<()> {
        let turns = &self.budgets().turns;
        let pods: Vec<_> = lock(turns).staying_beside(node).cloned().collect();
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
                lock(turns).forget_staying(&pod);
            }
        }
        Ok(())
    }
}

/// The right to ask one budget. Dropping it gives it back, also when a drain is dropped.
pub(super) struct Turn<'a> {
    budgets: &'a Budgets,
    key: Key,
    pub granted: Option<bool>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.budgets.turns).give_back(&self.key, self.granted);
        self.budgets.mirror.view().touch(&self.key);
    }
}

/// The budgets of one node's pods. Only changes to those ring the drain's bell.
pub(super) struct Covers<'a> {
    budgets: &'a Budgets,
    bell: Bell,
    by_pod: BTreeMap<Text, Vec<Key>>,
}

impl<'a> Covers<'a> {
    pub fn new(budgets: &'a Budgets, bell: &Bell) -> Self {
        Self { budgets, bell: bell.clone(), by_pod: BTreeMap::new() }
    }

    pub fn plan(
        &mut self,
        ledger: &mut Ledger,
        pods: &[Arc<Pod>],
        room: usize,
        now: Timestamp,
    ) -> Plan {
        let mut turns = lock(&self.budgets.turns);
        let mut view = self.budgets.mirror.view();
        let budgets_of = |pod: &Pod| {
            let search = || lock(&self.budgets.matches).of(pod, &view);
            let keys = self.by_pod.entry(pod.meta.uid.clone()).or_insert_with(search);
            let known = keys.iter().filter_map(|key| view.follow(key, &self.bell));
            known.filter(|budget| budget.covers(pod)).collect()
        };
        ledger.plan(pods, budgets_of, &mut turns, room, now)
    }

    /// Searches again, for when the server knows of a budget that we had not matched.
    pub fn afresh(&mut self, pod: &Pod) -> Vec<Arc<Budget>> {
        self.by_pod.remove(&pod.meta.uid);
        let view = self.budgets.mirror.view();
        let keys = lock(&self.budgets.matches).of(pod, &view);
        keys.iter().filter_map(|(namespace, name)| view.get(namespace, name)).cloned().collect()
    }

    pub fn turn(&self, action: &Action) -> Option<Turn<'a>> {
        let Action::Evict { turn: Some(key), .. } = action else { return None };
        Some(Turn { budgets: self.budgets, key: key.clone(), granted: None })
    }
}
