//! Empties nodes. Any future here can be dropped at any await, and started again.

mod budgets;
mod moves;
mod run;
mod siblings;
mod unready;
mod volumes;
mod work;

pub use moves::{MovesOff, undone};

use crate::informer::{ObjectInformer, Subscription};
use budgets::{Covers, Pdbs};
use jiff::Timestamp;
use noderoll_core::{
    closed_budgets::ClosedBudgets,
    drain::{Answer, EvictionTracker, InFlightPods, Job, Preview, Report, Status},
    kube::{Kind, Pod, PodId, Text, Typed, VolumeAttachment},
};
use noderoll_ports::{
    Call, Clock, Fence, LeaseLost, StepError, backoff,
    cluster::{Cluster, Query},
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};
use tokio::{sync::Semaphore, time::sleep};

/// Over all the drains of one worker. The API server's default limit is 200 writes at once.
const EVICTIONS_AT_ONCE: usize = 64;
/// A refusal can be a token that has just expired, so the first few are not believed.
const REFUSALS: u32 = 3;

/// For a caller that holds no lease.
pub struct Unfenced;

impl Fence for Unfenced {}

/// Share one among all drains: its watches of budgets and volumes start on first use.
#[derive(Clone)]
pub struct Drainer {
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) clock: Arc<dyn Clock>,
    shared: Arc<Shared>,
    /// Without it, each drain watches its own node.
    cache: Option<Arc<Subscription>>,
}

struct Shared {
    budgets: OnceLock<Pdbs>,
    closed_budgets: Mutex<ClosedBudgets>,
    attachments: OnceLock<ObjectInformer<VolumeAttachment>>,
    evictions: Semaphore,
    in_flight_pods: Mutex<InFlightPods>,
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
            closed_budgets: Mutex::default(),
            attachments: OnceLock::new(),
            evictions: Semaphore::new(EVICTIONS_AT_ONCE),
            in_flight_pods: Mutex::default(),
            readings: Mutex::default(),
            held: Mutex::default(),
            quiet_until: Mutex::new(Timestamp::MIN),
        };
        Self { cluster, clock, shared: Arc::new(shared), cache: None }
    }

    pub(crate) fn fed_by(&self, cache: &Arc<Subscription>) -> Self {
        Self { cache: Some(Arc::clone(cache)), ..self.clone() }
    }

    fn pods_on(&self, node: &str) -> ObjectInformer<Pod> {
        match &self.cache {
            Some(cache) => ObjectInformer::of([(Kind::Pod, cache.pods_on(node))]),
            None => ObjectInformer::start(self.cluster(), Query::pods_on(node)),
        }
    }

    fn ready_pods(&self, pod: &Pod, without: &[PodId]) -> Option<u32> {
        self.cache.as_ref()?.ready_pods(pod, without)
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

    /// What a drain would do if it began now. It changes nothing.
    pub async fn preview(&self, job: &Job) -> Call<Preview> {
        self.budgets().informer.synced().await?;
        let (pods, now) = (self.read::<Pod>(Query::pods_on(&job.node)).await?, self.clock.now());
        let mut covers = Covers::new(self.budgets(), &Arc::default());
        let mut tracker = EvictionTracker::new(job, now);
        for pod in pods.iter().filter(|pod| job.options.may_move(pod)) {
            if self.movable(pod, &job.node).await?.is_err() {
                tracker.answered(pod, Answer::NotMoved(None), &[], now);
            }
        }
        let mut plan = covers.plan(&mut tracker, &pods, 0, now);
        self.explain_all(&mut plan).await;
        Ok(Preview::of(&job.node, plan.waiting))
    }

    fn budgets(&self) -> &Pdbs {
        self.shared.budgets.get_or_init(|| Pdbs::start(self.cluster()))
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
    pub(crate) async fn persist<T, F: Future<Output = Result<T, StepError>>>(
        &self,
        deadline: Timestamp,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, StepError> {
        let (mut pauses, mut refusals) = (backoff(), 0);
        loop {
            let error = match attempt().await {
                Err(StepError::Call(error)) => error,
                ended => return ended,
            };
            refusals += u32::from(!error.may_pass());
            if refusals >= REFUSALS || self.clock.now() >= deadline {
                return Err(error.into());
            }
            tracing::warn!(%error, "trying again");
            sleep(pauses.next().unwrap_or_default().min(self.clock.until(deadline))).await;
        }
    }
}
