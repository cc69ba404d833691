//! Keeps one census of a cluster current, for all the rollouts of a worker.

use super::relay::Relay;
use crate::{
    drain::Drainer,
    mirror::{Bell, lock},
};
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    fleet::ScalingGroup,
    kube::{Kind, Object, Text},
    roll::{Census, News},
};
use noderoll_ports::{
    Call, CallError, Fault,
    cluster::{Change, Cluster, Query},
};
use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};

const KINDS: [Kind; 3] = [Kind::Node, Kind::DaemonSet, Kind::Pod];

/// These change seldom, so they are listed and not watched. Volumes follow their claims.
const LISTED_KINDS: [Kind; 4] = [Kind::Namespace, Kind::Service, Kind::Claim, Kind::Volume];
const GLANCE: Duration = Duration::from_millis(20);
const LIST_EVERY: SignedDuration = SignedDuration::from_mins(5);
const LIST_VOLUMES_AFTER: SignedDuration = SignedDuration::from_secs(5);

/// Share one among a cluster's rollouts. Its watches run while any of them does.
#[derive(Clone, Default)]
pub struct Lookout(Arc<Mutex<Weak<Running>>>);

struct Running {
    watched: Arc<Mutex<Watched>>,
    /// Fifty listings of a large cluster at once would not fit in memory.
    listing: Semaphore,
    turn: Semaphore,
    _tasks: JoinSet<()>,
}

/// One group's use of the census.
pub(crate) struct Watches {
    running: Arc<Running>,
    group: Text,
    /// The census was listed before this rollout arrived, and may lag behind its last worker.
    pub is_second_hand: bool,
}

pub(crate) struct Watched {
    pub census: Census,
    /// Kinds that are not current, with the reason once there is one.
    stale: BTreeMap<Kind, Option<CallError>>,
    /// By group: its bell, and the least news that rings it.
    listeners: BTreeMap<Text, (Bell, News)>,
    group_of_instance: HashMap<String, Text>,
    relay: Relay,
    /// When all of [`LISTED_KINDS`] were last listed.
    listed: Timestamp,
}

impl Lookout {
    pub(crate) fn watch(&self, cluster: &dyn Cluster, group: &str, bell: &Bell) -> Watches {
        let mut shared = lock(&self.0);
        let earlier = shared.upgrade();
        let is_second_hand = earlier.is_some();
        let running = earlier.unwrap_or_else(|| Arc::new(Running::start(cluster)));
        *shared = Arc::downgrade(&running);
        lock(&running.watched).listeners.insert(group.into(), (bell.clone(), News::Nodes));
        Watches { running, group: group.into(), is_second_hand }
    }
}

impl Running {
    fn start(cluster: &dyn Cluster) -> Self {
        let watched = Arc::new(Mutex::new(Watched {
            census: Census::default(),
            stale: KINDS.map(|kind| (kind, None)).into(),
            listeners: BTreeMap::new(),
            group_of_instance: HashMap::new(),
            relay: Relay::default(),
            listed: Timestamp::UNIX_EPOCH,
        }));
        let mut tasks = JoinSet::new();
        for kind in KINDS {
            let (mut changes, watched) = (cluster.watch(Query::all(kind)), Arc::clone(&watched));
            tasks.spawn(async move {
                while let Some(change) = changes.next().await {
                    lock(&watched).apply(kind, change);
                }
            });
        }
        Self { watched, listing: Semaphore::new(1), turn: Semaphore::new(1), _tasks: tasks }
    }
}

impl Watches {
    /// Never hold it over an await.
    pub fn lock(&self) -> MutexGuard<'_, Watched> {
        lock(&self.running.watched)
    }

    /// A drainer that takes its pods from these watches.
    pub fn feed(&self, drainer: &Drainer) -> Drainer {
        let (watched, counted) =
            (Arc::clone(&self.running.watched), Arc::clone(&self.running.watched));
        drainer.fed_by(
            move |cluster, node| {
                let mut watched = lock(&watched);
                let broken = watched.stale.get(&Kind::Pod).cloned().flatten();
                watched.relay.subscribe(cluster, node, broken)
            },
            move |pod, without| {
                let watched = lock(&counted);
                let count = || watched.census.pods.ready_without(pod, without);
                (!watched.stale.contains_key(&Kind::Pod)).then(count)
            },
        )
    }

    pub async fn list_nodes(&self, cluster: &dyn Cluster) -> Call<()> {
        let _turn = self.running.listing.acquire().await;
        let nodes = cluster.list(&Query::all(Kind::Node)).await?;
        self.lock().census.merge_nodes(&nodes);
        Ok(())
    }

    /// For one who decides from the census and then changes it.
    pub async fn take_turn(&self) -> impl Sized {
        self.running.turn.acquire().await
    }

    /// Waits for the first listings. An error says that the census is not current.
    pub async fn listed(&self) -> Call<()> {
        while self.lock().is_starting() {
            sleep(GLANCE).await;
        }
        self.lock().error().cloned().map_or(Ok(()), Err)
    }

    /// Lists the kinds that are not watched, when that is due.
    pub async fn refresh(&self, cluster: &dyn Cluster, now: Timestamp) -> Call<()> {
        let _turn = self.running.listing.acquire().await;
        let is_due = {
            let watched = self.lock();
            let wait =
                if watched.census.pods.lacks_volumes() { LIST_VOLUMES_AFTER } else { LIST_EVERY };
            !watched.is_starting() && now.duration_since(watched.listed) >= wait
        };
        for kind in LISTED_KINDS.into_iter().filter(|_| is_due) {
            match cluster.list(&Query::all(kind)).await {
                Ok(objects) => self.lock().census.reset(kind, objects),
                // Preflight has said so, and they only refine what we know.
                Err(error)
                    if error.fault == Fault::Denied
                        && matches!(kind, Kind::Namespace | Kind::Service) => {}
                Err(error) => return Err(error),
            }
        }
        if is_due {
            self.lock().listed = now;
        }
        Ok(())
    }

    /// Says what is worth a turn from now on. News of these members will wake no other rollout.
    pub fn heed(&self, interest: News, group: Option<&ScalingGroup>) {
        let mut watched = self.lock();
        watched.listeners.entry(self.group.clone()).and_modify(|(_, least)| *least = interest);
        if watched.listeners.len() > 1 {
            let members = group.into_iter().flat_map(|group| &group.members);
            watched.group_of_instance.extend(members.map(|it| (it.id.clone(), self.group.clone())));
        }
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        let mut watched = self.lock();
        watched.listeners.remove(&self.group);
        watched.group_of_instance.retain(|_, group| *group != self.group);
    }
}

impl Watched {
    fn apply(&mut self, kind: Kind, change: Change) {
        if kind == Kind::Pod {
            self.relay.pass_on(&change);
        }
        match change {
            Change::Reset(objects) => {
                self.census.reset(kind, objects);
                self.stale.remove(&kind);
                self.ring_all();
            }
            Change::Put(object) => {
                let news = self.census.put(&object);
                self.tell(news, &object);
            }
            Change::Removed(object) => self.census.remove(&object),
            Change::Interrupted(error) => {
                if self.stale.insert(kind, Some(error)).flatten().is_none() {
                    self.ring_all();
                }
            }
        }
    }

    fn ring_all(&self) {
        self.listeners.values().for_each(|(bell, _)| bell.ring());
    }

    /// A workload's pods can be anywhere, but a node matters only to its own group.
    fn tell(&self, news: News, object: &Object) {
        let instance = (news == News::Nodes).then(|| self.census.instance_under(object)).flatten();
        let owner = instance.and_then(|id| self.group_of_instance.get(id));
        for (group, (bell, least)) in &self.listeners {
            if news >= *least && owner.is_none_or(|owner| owner == group) {
                bell.ring();
            }
        }
    }

    /// Neither a first listing nor an error has arrived for some kind.
    pub fn is_starting(&self) -> bool {
        self.stale.values().any(Option::is_none)
    }

    pub fn error(&self) -> Option<&CallError> {
        self.stale.values().flatten().next()
    }
}
