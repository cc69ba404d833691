//! Watches budgets and cordons, so that a pod that EKS cannot evict is named within seconds.

use crate::{
    informer::{Informer, Matches, Objects, Store},
    preflight::pods_on_some,
};
use futures::future::join_all;
use jiff::Timestamp;
use noderoll_core::{
    Finding,
    closed_budgets::ClosedBudgets,
    kube::{Key, Kind, Node, Object, Pdb, Pod, Text, Typed},
    preflight::obstacle,
};
use noderoll_ports::{
    Call,
    cluster::{Change, Cluster, Query},
};
use std::{collections::BTreeMap, slice::from_ref, sync::Arc};

/// The most budgets whose pods are listed in one look. Many can be closed for good, and each is
/// listed again after a hand-over.
const LISTINGS: usize = 16;

pub struct HeldPods(Informer<Watched>);

#[derive(Default)]
struct Watched {
    cordoned: BTreeMap<Text, Arc<Node>>,
    budgets: Objects<Pdb>,
    matches: Matches,
    closed: BTreeMap<Key, Arc<Pdb>>,
    listings: ClosedBudgets,
}

impl HeldPods {
    pub fn watch(cluster: &dyn Cluster, nodes: Query) -> Self {
        Self(Informer::of([nodes, Query::all(Kind::Pdb)].map(|it| (it.kind, cluster.watch(it)))))
    }

    /// The first pod that a closed budget keeps on a cordoned node.
    pub async fn find(&self, cluster: &dyn Cluster, now: Timestamp) -> Option<Finding> {
        let due: Vec<Arc<Pdb>> = {
            let Watched { closed, listings, .. } = &mut self.0.lock().store;
            closed.values().filter(|it| listings.is_due(it, LISTINGS, now)).cloned().collect()
        };
        let list = async |budget: &Arc<Pdb>| {
            let Ok(objects) = cluster.list(&Query::pods_under(budget)).await else {
                return self.0.lock().store.listings.forget(&budget.meta.key());
            };
            let pods = objects.iter().filter_map(Pod::of).filter(|pod| budget.covers(pod));
            self.0.lock().store.listings.note(budget, pods.collect());
        };
        join_all(due.iter().map(list)).await;

        let Watched { cordoned, closed, listings, .. } = &self.0.lock().store;
        let is_leaving = |pod: &&Arc<Pod>| {
            !pod.is_terminating() && pod.node.as_ref().is_some_and(|it| cordoned.contains_key(it))
        };
        closed.values().find_map(|budget| {
            let pods = listings.pods_of(budget);
            let mut leaving = pods.iter().filter(is_leaving);
            leaving.find_map(|pod| obstacle(from_ref(pod), from_ref(budget), pods, now))
        })
    }

    pub async fn cordoned(&self, chosen: impl Fn(&Node) -> bool) -> Call<Vec<String>> {
        self.0.synced().await?;
        let cordoned = &self.0.lock().store.cordoned;
        Ok(cordoned.values().filter(|it| chosen(it)).map(|it| it.meta.name.to_string()).collect())
    }

    /// What keeps one of `nodes` from emptying, other than a closed budget.
    pub async fn search(
        &self,
        cluster: &dyn Cluster,
        nodes: &[String],
        now: Timestamp,
    ) -> Call<Option<Finding>> {
        let pods = pods_on_some(cluster, nodes).await?;
        let Watched { budgets, matches, .. } = &mut self.0.lock().store;
        let overlap = pods.iter().find_map(|pod| {
            let keys = Some(matches.of(pod, budgets)).filter(|keys| keys.len() > 1)?;
            let several: Vec<_> = keys.iter().filter_map(|key| budgets.get(key)).cloned().collect();
            obstacle(from_ref(pod), &several, &[], now)
        });
        Ok(overlap.or_else(|| obstacle(&pods, &[], &[], now)))
    }
}

impl Watched {
    fn set(&mut self, object: &Object, exists: bool) {
        if let Some(node) = Node::of(object) {
            match exists && node.unschedulable {
                true => self.cordoned.insert(node.meta.name.clone(), node),
                false => self.cordoned.remove(&node.meta.name),
            };
        } else if let Some(budget) = Pdb::of(object).filter(|it| exists && it.is_closed()) {
            self.closed.insert(budget.meta.key(), budget);
        } else if self.closed.remove(&object.meta().key()).is_some() {
            self.listings.forget(&object.meta().key());
        }
    }
}

impl Store for Watched {
    fn apply(&mut self, kind: Kind, change: Change) {
        match &change {
            Change::Reset(objects) => {
                if kind == Kind::Node {
                    self.cordoned.clear()
                } else {
                    self.closed.clear()
                }
                objects.iter().for_each(|object| self.set(object, true));
            }
            Change::Put(object) => self.set(object, true),
            Change::Removed(object) => self.set(object, false),
            Change::Interrupted(_) => {}
        }
        if kind == Kind::Pdb {
            self.budgets.apply(kind, change);
        }
    }
}
