//! Empties nodes. Any future here can be dropped at any await, and started again.

mod budgets;
mod moves;
mod run;
mod siblings;
mod volumes;
mod work;

pub use moves::undone;

use crate::mirror::Mirror;
use async_trait::async_trait;
use budgets::Budgets;
use futures::stream::BoxStream;
use jiff::Timestamp;
use noderoll_core::{
    drain::{Departures, Job, Report, Status},
    kube::{Pod, PodId, Text, Typed, VolumeAttachment},
};
use noderoll_ports::{
    Call, CallError, Clock, Fault, Journal, LeaseLost, Pinned,
    cluster::{Change, Cluster, Query},
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};
use tokio::{sync::Semaphore, time::sleep};

/// Over all the drains of one worker. The API server's default limit is 200 writes at once.
const EVICTIONS_AT_ONCE: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A refusal can be a token that has just expired, so the first few are not believed.
const REFUSALS: u32 = 3;

/// Awaited just before each write.
#[async_trait]
pub trait Fence: Send + Sync {
    async fn check(&self) -> Result<(), LeaseLost>;

    /// For a write that someone would have to undo if it arrived late.
    async fn pin(&self) -> Result<Pinned, LeaseLost> {
        self.check().await.map(|()| Pinned::default())
    }
}

pub struct Fenced<'a, State>(pub &'a dyn Journal<State>);

#[async_trait]
impl<State> Fence for Fenced<'_, State> {
    async fn check(&self) -> Result<(), LeaseLost> {
        self.0.fence().await
    }

    async fn pin(&self) -> Result<Pinned, LeaseLost> {
        self.0.pin().await
    }
}

/// For a caller that holds no lease.
pub struct Unfenced;

#[async_trait]
impl Fence for Unfenced {
    async fn check(&self) -> Result<(), LeaseLost> {
        Ok(())
    }
}

/// Share one among all drains: its watches of budgets and volumes start on first use.
#[derive(Clone)]
pub struct Drainer {
    cluster: Arc<dyn Cluster>,
    clock: Arc<dyn Clock>,
    shared: Arc<Shared>,
    pods_on: Arc<PodFeed>,
    ready_pods: Arc<ReadyCount>,
}

/// The ready pods of a pod's workload, less those that are given, if a watch shows them.
type ReadyCount = dyn Fn(&Pod, &[PodId]) -> Option<u32> + Send + Sync;

/// Gives a node's pods, and then their changes.
type PodFeed = dyn Fn(&str) -> BoxStream<'static, Change> + Send + Sync;

struct Shared {
    budgets: OnceLock<Budgets>,
    attachments: OnceLock<Mirror<VolumeAttachment>>,
    evictions: Semaphore,
    departures: Mutex<Departures>,
    readings: Mutex<siblings::Readings>,
    /// By UID, when a reading last showed a pod to be its workload's last ready one.
    held: Mutex<HashMap<Text, Timestamp>>,
    /// The server has asked for no evictions until then.
    quiet_until: Mutex<Timestamp>,
}

impl Drainer {
    pub fn new(cluster: Arc<dyn Cluster>, clock: Arc<dyn Clock>) -> Self {
        let shared = Shared {
            budgets: OnceLock::new(),
            attachments: OnceLock::new(),
            evictions: Semaphore::new(EVICTIONS_AT_ONCE),
            departures: Mutex::default(),
            readings: Mutex::default(),
            held: Mutex::default(),
            quiet_until: Mutex::new(Timestamp::MIN),
        };
        let watched = Arc::clone(&cluster);
        let pods_on = Arc::new(move |node: &str| watched.watch(Query::pods_on(node)));
        Self {
            cluster,
            clock,
            shared: Arc::new(shared),
            pods_on,
            ready_pods: Arc::new(|_, _| None),
        }
    }

    /// The same drainer, with a source of pods in place of a watch for each node.
    pub(crate) fn fed_by(
        &self,
        feed: impl Fn(Arc<dyn Cluster>, &str) -> BoxStream<'static, Change> + Send + Sync + 'static,
        ready_pods: impl Fn(&Pod, &[PodId]) -> Option<u32> + Send + Sync + 'static,
    ) -> Self {
        let cluster = Arc::clone(&self.cluster);
        Self {
            pods_on: Arc::new(move |node: &str| feed(cluster.clone(), node)),
            ready_pods: Arc::new(ready_pods),
            ..self.clone()
        }
    }

    pub fn cluster(&self) -> &dyn Cluster {
        &*self.cluster
    }

    /// Cordons the node if it is not cordoned, and never uncordons it.
    /// `tell` hears each change of status.
    pub async fn drain(
        &self,
        job: &Job,
        fence: &dyn Fence,
        tell: &(dyn Fn(&Status) + Sync),
    ) -> Result<Report, LeaseLost> {
        run::drain(self, job, fence, tell).await
    }

    fn budgets(&self) -> &Budgets {
        self.shared.budgets.get_or_init(|| Budgets::start(self.cluster()))
    }

    async fn read<T: Typed>(&self, query: Query) -> Call<Vec<Arc<T>>> {
        Ok(self.cluster.list(&query).await?.iter().filter_map(T::of).collect())
    }

    async fn read_one<T: Typed>(&self, query: Query) -> Call<Option<Arc<T>>> {
        Ok(self.read(query).await?.pop())
    }

    async fn sleep_until(&self, moment: Timestamp) {
        sleep(self.clock.until(moment)).await;
    }

    /// Repeats `attempt` until it works, is refused for good, or `deadline` has passed.
    pub(crate) async fn persist<T, F: Future<Output = Result<T, Halt>>>(
        &self,
        deadline: Timestamp,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Halt> {
        let (mut pause, mut refusals) = (FIRST_PAUSE, 0);
        loop {
            let error = match attempt().await {
                Err(Halt::Call(error)) => error,
                ended => return ended,
            };
            refusals += u32::from(!may_pass(&error));
            if refusals >= REFUSALS || self.clock.now() >= deadline {
                return Err(error.into());
            }
            tracing::warn!(%error, "trying again");
            sleep(pause.min(self.clock.until(deadline))).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

fn may_pass(error: &CallError) -> bool {
    error.is_temporary() || error.fault == Fault::Conflict
}

/// Why a step with fenced writes stopped.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error(transparent)]
    Lease(#[from] LeaseLost),
    #[error(transparent)]
    Call(#[from] CallError),
}

/// Parts a lost lease, which ends everything, from a failed call, which is reported.
pub(crate) fn part<T>(result: Result<T, Halt>) -> Result<Call<T>, LeaseLost> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Halt::Call(error)) => Ok(Err(error)),
        Err(Halt::Lease(lost)) => Err(lost),
    }
}
