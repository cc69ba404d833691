//! One cache of a cluster's nodes and pods, for all the steps that a worker runs in it.

use super::{
    fan_out::PodFanOut,
    watched::{Informer, Store, Watched, lock},
};
use futures::stream::BoxStream;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    cache::{ClusterCache, News},
    drain::Edit,
    fleet::ScalingGroup,
    health::Monitor,
    kube::{Kind, Pod, PodId, Text, Typed, Workload},
};
use noderoll_ports::{
    Call, Fault,
    cluster::{Change, Cluster, Query, Subject},
};
use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, Weak},
};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

const WATCHED_KINDS: [Kind; 3] = [Kind::Node, Kind::DaemonSet, Kind::Pod];
/// These change seldom, so they are listed and not watched.
const LISTED_KINDS: [Kind; 4] = [Kind::Namespace, Kind::Service, Kind::Pvc, Kind::Volume];
const LIST_EVERY: SignedDuration = SignedDuration::from_mins(5);
const LIST_VOLUMES_AFTER: SignedDuration = SignedDuration::from_secs(5);

/// Share one among a cluster's steps. Its watches run while any of them has a [`Subscription`]
/// or [`Watches`].
#[derive(Clone, Default)]
pub struct SharedInformer(Arc<Mutex<Weak<Running>>>);

struct Running {
    cluster: Arc<dyn Cluster>,
    informer: Informer<ClusterStore>,
    /// Fifty listings of a large cluster at once would not fit in memory.
    listing: Semaphore,
    exclusive: Arc<Semaphore>,
}

#[derive(Default)]
pub(crate) struct ClusterStore {
    pub cache: ClusterCache,
    /// By subscriber: whom to notify, and the least news that is worth it.
    subscribers: BTreeMap<Text, (Arc<Notify>, News)>,
    subscriber_of_instance: HashMap<String, Text>,
    fan_out: PodFanOut,
    has_served: bool,
    /// When all of [`LISTED_KINDS`], and when the volumes, were last listed.
    listed: (Timestamp, Timestamp),
}

/// One step's use of the cache.
pub(crate) struct Subscription {
    running: Arc<Running>,
    name: Text,
    pub notify: Arc<Notify>,
    /// The cache was filled before this step arrived, and may lag behind its last worker's writes.
    pub is_second_hand: bool,
}

/// Keeps the watches running.
pub(crate) struct Watches(Arc<Running>);

impl SharedInformer {
    pub(crate) fn watch(&self, cluster: &Arc<dyn Cluster>) -> Watches {
        let mut shared = lock(&self.0);
        let running = shared.upgrade().unwrap_or_else(|| {
            let informer =
                Informer::of(WATCHED_KINDS.map(|kind| (kind, cluster.watch(Query::all(kind)))));
            let (listing, exclusive) = (Semaphore::new(1), Semaphore::new(1).into());
            Arc::new(Running { cluster: Arc::clone(cluster), informer, listing, exclusive })
        });
        *shared = Arc::downgrade(&running);
        Watches(running)
    }

    pub(crate) fn subscribe(&self, cluster: &Arc<dyn Cluster>, name: &str) -> Subscription {
        let (Watches(running), notify) = (self.watch(cluster), Arc::<Notify>::default());
        let is_second_hand = {
            let store = &mut running.informer.lock().store;
            store.subscribers.insert(name.into(), (notify.clone(), News::Nodes));
            std::mem::replace(&mut store.has_served, true)
        };
        Subscription { running, name: name.into(), notify, is_second_hand }
    }
}

impl Subscription {
    /// Never hold it over an await.
    pub fn lock(&self) -> MutexGuard<'_, Watched<ClusterStore>> {
        self.running.informer.lock()
    }

    pub async fn synced(&self) -> Call<()> {
        self.running.informer.synced().await
    }

    /// A node's pods, and then their changes.
    pub fn pods_on(&self, node: &str) -> BoxStream<'static, Change> {
        let mut watched = self.lock();
        let broken = watched.stale.get(&Kind::Pod).cloned().flatten();
        watched.store.fan_out.subscribe(Arc::clone(&self.running.cluster), node, broken)
    }

    /// The ready pods of a pod's workload, less those in `without`, if the cache is current.
    pub fn ready_pods(&self, pod: &Pod, without: &[PodId]) -> Option<u32> {
        let watched = self.lock();
        (!watched.stale.contains_key(&Kind::Pod))
            .then(|| watched.store.cache.pods.ready_without(pod, without))
    }

    pub async fn list_nodes(&self) -> Call<()> {
        let _permit = self.running.listing.acquire().await;
        let nodes = self.running.cluster.list(&Query::all(Kind::Node)).await?;
        self.lock().store.cache.merge_nodes(&nodes);
        Ok(())
    }

    /// Writes to a node. The cache shows that at once, however late the watch is.
    pub async fn edit_node(&self, node: &str, edit: &Edit) -> Call<()> {
        let written = self.running.cluster.edit(Subject::Node(node), edit).await;
        let cache = &mut self.lock().store.cache;
        match &written {
            Ok(object) => cache.written(object),
            Err(error) if error.fault == Fault::NotFound => cache.forget_node(node),
            Err(_) => {}
        }
        written.map(drop)
    }

    /// For a step that decides from the cache and then changes it.
    pub async fn exclusively(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.running.exclusive).acquire_owned().await.ok()
    }

    /// Lists the kinds that are not watched, when that is due.
    pub async fn refresh(&self, now: Timestamp) -> Call<()> {
        let _permit = self.running.listing.acquire().await;
        let (due, listed) = match &*self.lock() {
            watched if watched.is_starting() => return Ok(()),
            Watched { store: ClusterStore { listed, cache, .. }, .. } => match *listed {
                (all, _) if now >= all + LIST_EVERY => (&LISTED_KINDS[..], (now, now)),
                (all, volumes)
                    if cache.pods.lacks_volumes() && now >= volumes + LIST_VOLUMES_AFTER =>
                {
                    (&LISTED_KINDS[2..], (all, now))
                }
                _ => return Ok(()),
            },
        };
        for &kind in due {
            match self.running.cluster.list(&Query::all(kind)).await {
                Ok(objects) => self.lock().store.cache.reset(kind, objects),
                // Preflight reports the denial, and these kinds only refine what we know.
                Err(error)
                    if error.fault == Fault::Denied
                        && matches!(kind, Kind::Namespace | Kind::Service) => {}
                Err(error) => return Err(error),
            }
        }
        self.lock().store.listed = listed;
        Ok(())
    }

    /// Reads what the health check needs and no watch brings.
    pub async fn refresh_for(&self, monitor: &mut Monitor, now: Timestamp) -> Call<()> {
        self.refresh(now).await?;
        for workload in std::mem::take(&mut monitor.read_replicas) {
            let [kind, namespace, name] = workload.splitn(3, '/').collect::<Vec<_>>()[..] else {
                continue;
            };
            let Some(kind) = Kind::identify("apps/v1", kind) else { continue };
            let found =
                self.running.cluster.list(&Query::all(kind).within(namespace).named(name)).await?;
            let found = found.iter().filter_map(Workload::of).find(|it| it.meta.deleted.is_none());
            monitor.baseline.lower(&workload, found.map_or(0, |it| it.replicas));
        }
        Ok(())
    }

    /// Says what is worth a notification from now on. News of `group`'s nodes will wake no other step.
    pub fn heed(&self, interest: News, group: &ScalingGroup) {
        let store = &mut self.lock().store;
        store.subscribers.entry(self.name.clone()).and_modify(|(_, least)| *least = interest);
        if store.subscribers.len() > 1 {
            store
                .subscriber_of_instance
                .extend(group.members.iter().map(|it| (it.id.clone(), self.name.clone())));
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let store = &mut self.lock().store;
        store.subscribers.remove(&self.name);
        store.subscriber_of_instance.retain(|_, name| *name != self.name);
    }
}

impl Store for ClusterStore {
    fn apply(&mut self, kind: Kind, change: Change) {
        if kind == Kind::Pod {
            self.fan_out.pass_on(&change);
        }
        let (mut news, mut owner) = (News::Nodes, None);
        match change {
            Change::Reset(objects) => self.cache.reset(kind, objects),
            Change::Put(object) => {
                news = self.cache.put(&object);
                // A workload's pods can be anywhere, but a node matters only to its own group.
                let instance =
                    (news == News::Nodes).then(|| self.cache.instance_under(&object)).flatten();
                owner = instance.and_then(|id| self.subscriber_of_instance.get(id));
            }
            Change::Removed(object) => return self.cache.remove(&object),
            Change::Interrupted(_) => {}
        }
        for (name, (notify, least)) in &self.subscribers {
            if news >= *least && owner.is_none_or(|owner| owner == name) {
                notify.notify_one();
            }
        }
    }
}
