//! A store of whole objects of one kind, for the few that a drain follows.

use super::watched::{Informer, Store, Waiters};
use foldhash::HashMap;
use noderoll_core::kube::{Key, Kind, Meta, Object, Typed};
use noderoll_ports::cluster::{Change, Cluster, Query};
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::Notify;

pub type ObjectInformer<T> = Informer<Objects<T>>;

#[derive(Default)]
pub struct Objects<T> {
    objects: HashMap<Key, Arc<T>>,
    /// Rises when an object comes or goes or its spec changes, but not with its status.
    pub(crate) generation: u64,
    on_any: Waiters,
    on_next_change: HashMap<Key, Waiters>,
}

impl<T: Typed + Default + Send + Sync + 'static> ObjectInformer<T> {
    pub fn start(cluster: &dyn Cluster, query: Query) -> Self {
        Self::of([(query.kind, cluster.watch(query))])
    }

    /// Notifies of every change from now on, and when the watch breaks or recovers.
    pub(crate) fn subscribe(&self, notify: &Arc<Notify>) {
        self.lock().store.on_any.add(notify);
    }

    /// The namespace of a node is empty.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.lock().store.objects.get(&(namespace.into(), name.into())).cloned()
    }

    /// By namespace and name.
    pub fn all(&self) -> Vec<Arc<T>> {
        let mut all: Vec<Arc<T>> = self.lock().store.all().cloned().collect();
        all.sort_unstable_by(|one, other| {
            let (one, other) = (one.meta(), other.meta());
            (&one.namespace, &one.name).cmp(&(&other.namespace, &other.name))
        });
        all
    }
}

impl<T: Typed> Objects<T> {
    /// In no order.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<T>> {
        self.objects.values()
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Arc<T>> {
        self.objects.get(key)
    }

    /// Gives one object, and notifies once of its next change. Others cost the caller nothing.
    pub(crate) fn follow(&mut self, key: &Key, notify: &Arc<Notify>) -> Option<Arc<T>> {
        self.on_next_change.entry(key.clone()).or_default().add(notify);
        self.objects.get(key).cloned()
    }

    /// Notifies those who follow `key`, as if it had changed.
    pub(crate) fn touch(&mut self, key: &Key) {
        self.on_next_change.remove(key).inspect(|waiters| waiters.notify());
    }

    fn has_spec_of(&self, meta: &Meta) -> bool {
        let held = self.objects.get(&meta.key()).map(|held| held.meta());
        held.is_some_and(|held| (&held.uid, held.generation) == (&meta.uid, meta.generation))
    }
}

impl<T: Typed + Default + Send + Sync + 'static> Store for Objects<T> {
    fn apply(&mut self, _: Kind, change: Change) {
        let entry = |object: &Object| Some((object.meta().key(), T::of(object)?));
        let only_status = matches!(&change, Change::Put(object) if self.has_spec_of(object.meta()));
        self.generation += u64::from(!only_status);
        match change {
            Change::Reset(objects) => {
                self.objects = objects.iter().filter_map(entry).collect();
                // In a fixed order, so that a run on the model replays.
                BTreeMap::from_iter(self.on_next_change.drain()).values().for_each(Waiters::notify);
            }
            Change::Put(object) => {
                self.objects.extend(entry(&object));
                self.touch(&object.meta().key());
            }
            Change::Removed(object) => {
                self.objects.remove(&object.meta().key());
                self.touch(&object.meta().key());
            }
            Change::Interrupted(_) => {}
        }
        self.on_any.notify();
    }
}
