//! Runs the drains that the planner asks for, beside the planner's own loop.

use super::calls::Calls;
use crate::{drain::Drainer, informer::lock};
use futures::{
    StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
    future::{AbortHandle, AbortRegistration, Abortable},
    stream::FuturesUnordered,
};
use noderoll_core::{
    Outcome, after,
    drain::{Job, Options, Status},
    kube::Text,
    roll::{Drain, LAST_LOOK_SECONDS},
};
use noderoll_ports::{Clock, Fence, LeaseLost};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{sync::Notify, time::timeout};

const FIRST_LISTING: Duration = Duration::from_secs(60);

type Reports = Arc<Mutex<BTreeMap<String, Drain>>>;
/// By node, the controllers whose pods came back in its latest drain.
type Returning = Arc<Mutex<BTreeMap<String, BTreeSet<Text>>>>;

pub(crate) struct Drains {
    jobs: UnboundedSender<(Job, AbortRegistration)>,
    running: BTreeMap<String, AbortHandle>,
    reports: Reports,
    returning: Returning,
}

pub(crate) struct Runner {
    jobs: UnboundedReceiver<(Job, AbortRegistration)>,
    reports: Reports,
    returning: Returning,
}

pub(crate) fn drains() -> (Drains, Runner) {
    let (sender, jobs) = unbounded();
    let (reports, returning) = (Reports::default(), Returning::default());
    let runner = Runner { jobs, reports: Arc::clone(&reports), returning: Arc::clone(&returning) };
    (Drains { jobs: sender, running: BTreeMap::new(), reports, returning }, runner)
}

impl Drains {
    pub fn report_to(&self, drains: &mut BTreeMap<String, Drain>) {
        drains.append(&mut lock(&self.reports));
    }

    /// Call with no await since [`Self::report_to`], so that no report outlives its drain.
    pub fn follow(
        &mut self,
        drains: &mut BTreeMap<String, Drain>,
        options: impl Fn(&str) -> Options,
    ) {
        self.running.retain(|node, handle| {
            let wanted = matches!(drains.get(node), Some(Drain::Running(_)));
            if !wanted {
                handle.abort();
            }
            wanted
        });
        for (node, drain) in drains {
            if let Drain::Due(deadline) | Drain::Recheck(deadline) = *drain {
                let (handle, registration) = AbortHandle::new_pair();
                let returning = lock(&self.returning).remove(node);
                let returning = returning.filter(|_| matches!(drain, Drain::Recheck(_)));
                let options = Options { returning: returning.unwrap_or_default(), ..options(node) };
                let job = Job { node: node.clone(), deadline, options, ..Job::default() };
                if self.jobs.unbounded_send((job, registration)).is_ok() {
                    self.running.insert(node.clone(), handle);
                    *drain = Drain::Running(None);
                }
            }
        }
    }
}

impl Runner {
    /// Runs the drains until `step` has its outcome.
    pub async fn beside(
        self,
        Calls { cloud, drainer, fence, cache }: Calls<'_>,
        step: impl Future<Output = Result<Outcome, LeaseLost>>,
    ) -> Result<Outcome, LeaseLost> {
        // Without this wait a slow listing would be taken for an outage.
        timeout(FIRST_LISTING, cache.synced()).await.ok();
        tokio::select! {
            biased;
            outcome = step => outcome,
            lost = self.run(drainer, &*cloud.clock, fence, &cache.notify) => Err(lost),
        }
    }

    /// Ends only when the lease is lost.
    async fn run(
        mut self,
        drainer: &Drainer,
        clock: &dyn Clock,
        fence: &dyn Fence,
        notify: &Notify,
    ) -> LeaseLost {
        let (reports, returning) = (&self.reports, &self.returning);
        let drain = |job: Job| async move {
            let post = |drain| drop(lock(reports).insert(job.node.clone(), drain));
            let tell = |status: &Status| post(Drain::Running(status.blocker.clone()));
            let report = drainer.drain(&job, fence, &tell).await?;
            if !report.returning.is_empty() {
                lock(returning).insert(job.node.clone(), report.returning.clone());
            }
            post(match report.is_done() {
                true => Drain::Done { at: clock.now(), returned: report.returned },
                // The rollout's own deadline ends these repeats.
                false if report.inconclusive => Drain::Due(after(clock.now(), LAST_LOOK_SECONDS)),
                false => Drain::Blocked(report.cause()),
            });
            notify.notify_one();
            Ok(())
        };
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some((job, registration)) = self.jobs.next() => {
                    running.push(Abortable::new(drain(job), registration));
                }
                Some(ended) = running.next() => {
                    if let Ok(Err(lost)) = ended {
                        return lost;
                    }
                }
                else => return LeaseLost,
            }
        }
    }
}
