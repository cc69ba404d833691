//! Carries out one pod's step: a move, an eviction or a deletion.

use super::{Drainer, Fence, budgets::Turn, may_pass};
use crate::mirror::{Bell, Mirror, lock};
use jiff::Timestamp;
use noderoll_core::{
    drain::{Action, Answer, Eviction, Job, Removal},
    kube::Pod,
};
use noderoll_ports::{Call, CallError, Fault, LeaseLost};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub drainer: &'a Drainer,
    pub job: &'a Job,
    pub fence: &'a dyn Fence,
    pub pods: &'a Mirror<Pod>,
    pub scaled_up: &'a Mutex<Vec<(Arc<Pod>, String)>>,
    pub bell: &'a Bell,
}

impl<'a> Work<'a> {
    pub async fn perform(
        self,
        pod: Arc<Pod>,
        action: Action,
        mut turn: Option<Turn<'a>>,
    ) -> Result<(Arc<Pod>, Answer), LeaseLost> {
        let Self { drainer, job, fence, .. } = self;
        let answer = match action {
            Action::Move => {
                let waits = |deployment| {
                    lock(self.scaled_up).push((pod.clone(), deployment));
                    self.bell.ring();
                };
                Ok(drainer.move_pod(&pod, &job.node, self.pods, fence, &waits).await?)
            }
            Action::Delete(removal) => {
                fence.check().await?;
                drainer.cluster.delete_pod(&removal).await.map(|()| Answer::Deleted)
            }
            Action::Evict { removal, .. } => self.evict(&pod, &removal, &mut turn).await?,
        };
        let failed = |error: CallError| Answer::Failed {
            temporary: may_pass(&error),
            error: error.to_string(),
        };
        Ok((pod, answer.unwrap_or_else(failed)))
    }

    async fn evict(
        &self,
        pod: &Arc<Pod>,
        removal: &Removal,
        turn: &mut Option<Turn<'a>>,
    ) -> Result<Call<Answer>, LeaseLost> {
        let Self { drainer, job, fence, .. } = self;
        let shared = &drainer.shared;
        let _slot = shared.evictions.acquire().await;
        let quiet_until: Timestamp = *lock(&shared.quiet_until);
        if drainer.clock.now() < quiet_until {
            drainer.sleep_until(quiet_until).await;
        }
        let mut departure = match drainer.depart(pod, job.options.needs_ready_sibling(pod)).await {
            Ok(Some(departure)) => departure,
            held => return Ok(held.map(|_| Answer::LastReady)),
        };
        fence.check().await?;
        let eviction = drainer.cluster.evict(removal).await;
        departure.refused = match &eviction {
            Ok(answer) => !matches!(
                answer,
                Eviction::Accepted | Eviction::Gone | Eviction::NamespaceTerminating
            ),
            Err(error) => error.fault != Fault::Unavailable,
        };
        match (&eviction, turn) {
            (Ok(Eviction::SlowDown(pause)), _) => {
                let pause = *pause.min(&super::LONGEST_PAUSE);
                *lock(&shared.quiet_until) = drainer.clock.now() + pause;
            }
            (Ok(Eviction::Accepted), Some(turn)) => turn.granted = Some(true),
            (Ok(Eviction::Blocked(_)), Some(turn)) => turn.granted = Some(false),
            _ => {}
        }
        Ok(eviction.map(Answer::Eviction))
    }
}
