//! Carries out one pod's step: a move, an eviction or a deletion.

use super::{Drainer, budgets::Permit};
use crate::informer::{ObjectInformer, lock};
use jiff::Timestamp;
use noderoll_core::{
    drain::{Action, Answer, Eviction, Job, Removal},
    kube::Pod,
};
use noderoll_ports::{Call, CallError, Fault, Fence, LeaseLost};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::Notify;

/// The most that we heed of a server's `Retry-After`.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct PodActor<'a> {
    pub drainer: &'a Drainer,
    pub job: &'a Job,
    pub fence: &'a dyn Fence,
    pub pods: &'a ObjectInformer<Pod>,
    pub scaled_up: &'a Mutex<Vec<(Arc<Pod>, String)>>,
    pub notify: &'a Arc<Notify>,
}

impl<'a> PodActor<'a> {
    pub async fn perform(
        self,
        pod: Arc<Pod>,
        action: Action,
        mut permit: Option<Permit<'a>>,
    ) -> Result<(Arc<Pod>, Answer), LeaseLost> {
        let Self { drainer, job, fence, .. } = self;
        let answer = match action {
            Action::Move => {
                let waits = |deployment| {
                    lock(self.scaled_up).push((pod.clone(), deployment));
                    self.notify.notify_one();
                };
                Ok(drainer.move_pod(&pod, &job.node, self.pods, fence, &waits).await?)
            }
            Action::Delete(removal) => {
                fence.check().await?;
                drainer.cluster.delete_pod(&removal).await.map(|()| Answer::Deleted)
            }
            Action::Evict { removal, .. } => self.evict(&pod, &removal, &mut permit).await?,
        };
        let failed = |error: CallError| Answer::Failed {
            temporary: error.may_pass(),
            error: error.to_string(),
        };
        Ok((pod, answer.unwrap_or_else(failed)))
    }

    async fn evict(
        &self,
        pod: &Arc<Pod>,
        removal: &Removal,
        permit: &mut Option<Permit<'a>>,
    ) -> Result<Call<Answer>, LeaseLost> {
        let Self { drainer, job, fence, .. } = self;
        let shared = &drainer.shared;
        let _slot = shared.evictions.acquire().await;
        let quiet_until: Timestamp = *lock(&shared.quiet_until);
        if drainer.clock.now() < quiet_until {
            drainer.sleep_until(quiet_until).await;
        }
        let mut in_flight =
            match drainer.begin_eviction(pod, job.options.needs_ready_sibling(pod)).await {
                Ok(Some(in_flight)) => in_flight,
                held => return Ok(held.map(|_| Answer::LastReady)),
            };
        fence.check().await?;
        let eviction = drainer.cluster.evict(removal).await;
        in_flight.refused = match &eviction {
            Ok(answer) => !matches!(
                answer,
                Eviction::Accepted | Eviction::Gone | Eviction::NamespaceTerminating
            ),
            Err(error) => error.fault != Fault::Unavailable,
        };
        match (&eviction, permit) {
            (Ok(Eviction::SlowDown(pause)), _) => {
                let pause = *pause.min(&LONGEST_PAUSE);
                *lock(&shared.quiet_until) = drainer.clock.now() + pause;
            }
            (Ok(Eviction::Accepted), Some(permit)) => permit.granted = Some(true),
            (Ok(Eviction::Blocked(_)), Some(permit)) => permit.granted = Some(false),
            _ => {}
        }
        Ok(eviction.map(Answer::Eviction))
    }
}
