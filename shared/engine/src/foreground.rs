//! The engine's host in a terminal or a CI job: one process, with its record in the cluster.

use crate::rollout::{
    Engine, Host, attend, replace_damaged,
    store::{COPIES, OPEN},
};
use async_trait::async_trait;
use jiff::Timestamp;
use noderoll_core::{
    GroupName,
    rollout::{ClusterRef, Overlap, Plan, Record, RolloutSpec, Waiter},
};
use noderoll_ports::{Call, CallError, Fault};
use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};
use tokio::time::sleep;

pub const OWNER: &str = "run";
const RECHECK: Duration = Duration::from_secs(1);
const CHECK_CREDENTIALS_EVERY: Duration = Duration::from_secs(5);
/// Longer than any rollout. A process has no limit of its own.
const STAY: Duration = Duration::from_secs(30 * 86_400);

pub struct Foreground {
    pub engine: Engine,
    is_ours: AtomicBool,
    is_leaving: AtomicBool,
}

/// An open rollout that bears on a request.
pub enum Earlier {
    /// It has only to clean up, which comes first.
    Ending(Record),
    Going(Record, Overlap),
}

impl Foreground {
    pub fn new(engine: Engine) -> Self {
        Self { engine, is_ours: false.into(), is_leaving: false.into() }
    }

    /// `groups` are those that the request is known to cover.
    pub async fn earlier(&self, spec: &RolloutSpec, groups: &[GroupName]) -> Call<Option<Earlier>> {
        let store = &self.engine.store;
        let mut listing = store.list::<Record>(OPEN).await?;
        if !listing.unreadable.is_empty() {
            for unreadable in listing.unreadable {
                match unreadable.is_newer() {
                    true => return Err(unreadable.error),
                    false => replace_damaged(store, &unreadable).await?,
                }
            }
            listing = store.list(OPEN).await?;
        }
        for record in listing.stored.into_iter().map(|stored| stored.value) {
            match record.overlap(spec, groups) {
                None if record.outcome.is_none() => {}
                Some(overlap) if !store.is_ending(&record).await? => {
                    return Ok(Some(Earlier::Going(record, overlap)));
                }
                _ => return Ok(Some(Earlier::Ending(record))),
            }
        }
        Ok(None)
    }

    /// Stores a record for the plan, unless an identical command just has.
    pub async fn open(
        &self,
        spec: &RolloutSpec,
        plan: &Plan,
        by: &str,
        acts_on: ClusterRef,
    ) -> Call<Record> {
        let (store, now) = (&self.engine.store, self.engine.now());
        let id = store.id_for(spec).await?;
        let record =
            Record::new(id, OWNER.to_owned(), now, spec.clone(), plan, (Waiter::Nobody, None));
        let record = Record { started_by: Some(by.to_owned()), acts_on, ..record };
        store.write((COPIES, &record.id), &record, None).await?;
        self.is_ours
            .store(store.write((OPEN, &record.id), &record, None).await?, Ordering::Relaxed);
        Ok(record)
    }

    /// This process began the rollout or has worked on it, and does not merely wait for another.
    pub fn is_ours(&self) -> bool {
        self.is_ours.load(Ordering::Relaxed)
    }

    /// Makes [`Self::finish`] return with the rollout still open.
    pub fn leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    /// When this process may take the rollout, if that is not yet.
    pub fn free_at(&self, record: &Record) -> Option<Timestamp> {
        let free_at = record.lease.as_ref()?.free_at(&self.engine.worker_id);
        (free_at > self.engine.now()).then_some(free_at)
    }

    /// Works on the rollout whenever no other process does, and gives its last record. That has
    /// no outcome if the process was told to leave. After an error the rollout stays open too.
    pub async fn finish(&self, id: &str) -> Call<Record> {
        let mut work = std::pin::pin!(self.work(id));
        tokio::select! {
            biased;
            record = &mut work => record,
            error = self.lose_credentials(id) => {
                self.leave();
                work.await.and_then(|record| record.finished.and(Some(record)).ok_or(error))
            }
        }
    }

    async fn work(&self, id: &str) -> Call<Record> {
        let Engine { store, .. } = &self.engine;
        loop {
            let attempt = async {
                attend(&self.engine, self, id, self.engine.now() + STAY, |_| false).await?;
                let gone = || {
                    CallError::new(
                        format!("reading rollout {id}"),
                        Fault::NotFound,
                        "its record was deleted",
                    )
                };
                store.find(id).await?.ok_or_else(gone)
            };
            match attempt.await {
                Ok(record) if record.finished.is_some() || self.is_leaving() => return Ok(record),
                Err(error) if !error.is_temporary() || self.is_leaving() => return Err(error),
                _ => sleep(RECHECK).await,
            }
        }
    }

    /// The engine waits out bad credentials, as it would an outage. But nobody can give a running
    /// process new ones, and meanwhile it would keep every other from the rollout.
    async fn lose_credentials(&self, id: &str) -> CallError {
        let (Engine { cloud, store, .. }, mut has_failed) = (&self.engine, false);
        loop {
            sleep(CHECK_CREDENTIALS_EVERY).await;
            let record =
                store.find(id).await.ok().flatten().filter(|it| it.progress.blocker.is_some());
            let cluster =
                record.as_ref().and_then(|it| it.spec.cluster.as_deref()).unwrap_or_default();
            let error = match record.as_ref().and_then(Record::step).map(|step| step.groups()[0]) {
                Some(GroupName::Managed(name)) => cloud.eks.node_group(cluster, name).await.err(),
                Some(GroupName::SelfManaged(name)) => {
                    cloud.scaling.active_refresh(name).await.err()
                }
                Some(_) => cloud.eks.cluster(cluster).await.err(),
                None => None,
            };
            match error.filter(|error| error.fault == Fault::Credentials) {
                Some(error) if has_failed => return error,
                error => has_failed = error.is_some(),
            }
        }
    }
}

#[async_trait]
impl Host for Foreground {
    fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Relaxed)
    }

    fn still_running(&self, _: &Record) {
        self.is_ours.store(true, Ordering::Relaxed);
    }
}
