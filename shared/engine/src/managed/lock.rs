//! A managed group's Lease. Its start needs it, but EKS goes on whether or not it can be renewed.

use crate::{lock::GroupLock, rollout::Engine};
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    lock::LockStatus,
    managed::{Restore, State, UpdateStage},
    rollout::Record,
};
use noderoll_ports::{Call, CallError, Journal, LeaseLost, StepError, unless_lease_lost};
use std::time::Duration;
use tokio::time::timeout;

/// Once the update runs, a cluster that is slow or down must not make the verdict late.
const PATIENCE: Duration = Duration::from_secs(3);
const AFTER_FAILURE: SignedDuration = SignedDuration::from_secs(30);

pub struct UpdateLock<'a> {
    engine: &'a Engine,
    record: &'a Record,
    journal: &'a dyn Journal<State>,
    /// Absent until the cluster is reached, which for a blind rollout is never.
    lock: Option<GroupLock<'a, Option<Restore>>>,
    pub status: LockStatus,
    next_attempt: Timestamp,
}

impl<'a> UpdateLock<'a> {
    pub fn new(engine: &'a Engine, record: &'a Record, journal: &'a dyn Journal<State>) -> Self {
        let (lock, status, next_attempt) = Default::default();
        Self { engine, record, journal, lock, status, next_attempt }
    }

    pub async fn hold(
        &mut self,
        state: &State,
        errors: &mut Vec<CallError>,
    ) -> Result<(), LeaseLost> {
        let is_needed = matches!(state.stage, UpdateStage::Starting { .. });
        if self.record.is_blind() || (!is_needed && self.engine.now() < self.next_attempt) {
            return Ok(());
        }
        let patience = if is_needed { Duration::MAX } else { PATIENCE };
        self.status = match timeout(patience, self.take(state)).await.map(unless_lease_lost) {
            Ok(taken) => taken?.unwrap_or_else(|error| {
                let why = error.failure().text;
                errors.extend(is_needed.then_some(error));
                LockStatus::Unknown(why)
            }),
            Err(late) => LockStatus::Unknown(late.to_string()),
        };
        if self.status != LockStatus::Held {
            self.next_attempt = self.engine.now() + AFTER_FAILURE;
        }
        Ok(())
    }

    async fn take(&mut self, state: &State) -> Result<LockStatus, StepError> {
        let Self { engine, record, journal, .. } = *self;
        let cluster = engine.link(&record.spec).await?.drainer.cluster;
        let group = (&state.subject(), false);
        let new = || GroupLock::new(cluster, &*engine.cloud.clock, journal, &record.id, group);
        self.lock.get_or_insert_with(new).hold().await
    }

    pub fn inform(&self, state: &mut State) {
        if let Some(lock) = &self.lock {
            state.heed_lock(&self.record.id, (&self.status, &lock.changed_by), lock.undo.as_ref());
        }
    }

    pub async fn carry(&mut self, state: &State) -> Result<(), LeaseLost> {
        match self.lock.as_mut().filter(|_| self.status == LockStatus::Held) {
            Some(lock) => lock.carry(state.undo()).await,
            None => Ok(()),
        }
    }

    pub fn check_carried(&self, state: &State) -> Call<()> {
        let is_starting = matches!(state.stage, UpdateStage::Starting { .. });
        self.lock.as_ref().filter(|_| is_starting).map_or(Ok(()), GroupLock::check_carried)
    }

    pub async fn release(&self, state: &State) -> Result<(), LeaseLost> {
        match &self.lock {
            Some(lock) => lock.release(state.undo(), self.journal.directive()).await,
            None => Ok(()),
        }
    }
}
