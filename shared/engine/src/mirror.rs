//! A local view of some Kubernetes objects, kept current by a watch.

use futures::{StreamExt, stream::BoxStream};
use noderoll_core::kube::{Key, Meta, Object, Text, Typed};
use noderoll_ports::{
    Call, CallError,
    cluster::{Change, Cluster, Query},
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};
use tokio::{sync::Notify, task::JoinHandle};

/// Wakes one task. A ring while the task is busy is remembered.
#[derive(Clone, Default)]
pub struct Bell(Arc<Notify>);

impl Bell {
    pub async fn rung(&self) {
        self.0.notified().await;
    }

    pub fn ring(&self) {
        self.0.notify_one();
    }
}

/// Rung in the order of their arrival, so that a run in virtual time replays exactly.
#[derive(Default)]
struct Bells(Vec<Weak<Notify>>);

impl Bells {
    fn add(&mut self, bell: &Bell) {
        if !self.0.iter().any(|held| held.as_ptr() == Arc::as_ptr(&bell.0)) {
            self.0.retain(|held| held.strong_count() > 0);
            self.0.push(Arc::downgrade(&bell.0));
        }
    }

    fn ring(&self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|bell| bell.notify_one());
    }
}

/// The watch ends when this is dropped.
pub struct Mirror<T> {
    view: Arc<Mutex<View<T>>>,
    task: JoinHandle<()>,
}

pub struct View<T> {
    objects: BTreeMap<Key, Arc<T>>,
    /// Rises when an object comes or goes or its spec changes, but not with its status.
    edition: u64,
    live: bool,
    trouble: Option<CallError>,
    on_any: Bells,
    on_next_sync: Bells,
    on_next_change: BTreeMap<Key, Bells>,
}

impl<T: Typed + Send + Sync + 'static> Mirror<T> {
    pub fn start(cluster: &dyn Cluster, query: Query) -> Self {
        Self::of(cluster.watch(query))
    }

    pub fn of(mut changes: BoxStream<'static, Change>) -> Self {
        let view = Arc::new(Mutex::new(View {
            objects: BTreeMap::new(),
            edition: 0,
            live: false,
            trouble: None,
            on_any: Bells::default(),
            on_next_sync: Bells::default(),
            on_next_change: BTreeMap::new(),
        }));
        let shared = Arc::clone(&view);
        let task = tokio::spawn(async move {
            while let Some(change) = changes.next().await {
                lock(&shared).apply(change);
            }
        });
        Self { view, task }
    }

    /// Waits for the first listing. While the watch is broken, gives its error at once.
    pub async fn synced(&self) -> Call<()> {
        let bell = Bell::default();
        loop {
            {
                let mut view = self.view();
                if view.live || view.trouble.is_some() {
                    return view.trouble.clone().map_or(Ok(()), Err);
                }
                view.on_next_sync.add(&bell);
            }
            bell.rung().await;
        }
    }

    /// A lock: never hold it over an await.
    pub fn view(&self) -> MutexGuard<'_, View<T>> {
        lock(&self.view)
    }

    /// Rings at every change from now on, and when the watch breaks or recovers.
    pub fn ring_on_change(&self, bell: &Bell) {
        self.view().on_any.add(bell);
    }
}

impl<T> Drop for Mirror<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<T: Typed> View<T> {
    /// The namespace of a node is empty.
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<T>> {
        self.objects.get(&(namespace.into(), name.into()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.objects.values()
    }

    pub fn within<'a>(&'a self, namespace: &'a Text) -> impl Iterator<Item = &'a Arc<T>> {
        let from = self.objects.range((namespace.clone(), Text::default())..);
        from.take_while(move |(key, _)| key.0 == *namespace).map(|(_, object)| object)
    }

    /// It has been listed, and the watch has not broken since.
    pub fn is_live(&self) -> bool {
        self.live
    }

    pub fn edition(&self) -> u64 {
        self.edition
    }

    pub fn trouble(&self) -> Option<&CallError> {
        self.trouble.as_ref()
    }

    /// Gives one object, and rings once at its next change. Other changes cost the caller nothing.
    pub fn follow(&mut self, key: &Key, bell: &Bell) -> Option<Arc<T>> {
        self.on_next_change.entry(key.clone()).or_default().add(bell);
        self.objects.get(key).cloned()
    }

    /// Rings for those who follow `key`, as if it had changed.
    pub fn touch(&mut self, key: &Key) {
        self.on_next_change.remove(key).inspect(|bells| bells.ring());
    }

    fn has_spec_of(&self, meta: &Meta) -> bool {
        let held = self.objects.get(&meta.key()).map(|held| held.meta());
        held.is_some_and(|held| (&held.uid, held.generation) == (&meta.uid, meta.generation))
    }

    fn apply(&mut self, change: Change) {
        let entry = |object: &Object| Some((object.meta().key(), T::of(object)?));
        let only_status = matches!(&change, Change::Put(object) if self.has_spec_of(object.meta()));
        self.edition += u64::from(!only_status);
        match change {
            Change::Reset(objects) => {
                self.objects = objects.iter().filter_map(entry).collect();
                (self.live, self.trouble) = (true, None);
                std::mem::take(&mut self.on_next_change).values().for_each(Bells::ring);
            }
            Change::Put(object) => {
                self.objects.extend(entry(&object));
                self.touch(&object.meta().key());
            }
            Change::Removed(object) => {
                self.objects.remove(&object.meta().key());
                self.touch(&object.meta().key());
            }
            Change::Interrupted(error) => (self.live, self.trouble) = (false, Some(error)),
        }
        std::mem::take(&mut self.on_next_sync).ring();
        self.on_any.ring();
    }
}

/// No lock of ours guards anything that a panic could leave half written.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
