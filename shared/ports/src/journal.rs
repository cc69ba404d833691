//! A driver's view of the record that it works under.

use crate::{Call, CallError};
use async_trait::async_trait;
use noderoll_core::{Cause, Directive, NodeEvent, Progress, health::Entries};
use std::sync::Arc;
use tokio::sync::{Notify, watch};

/// Another worker may own the record now. Return at once and write nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the lease was lost")]
pub struct LeaseLost;

/// Why work with fenced writes stopped.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Lease(#[from] LeaseLost),
    #[error(transparent)]
    Call(#[from] CallError),
}

/// A lost lease ends everything, while a failed call is reported or tried again.
pub fn unless_lease_lost<T>(result: Result<T, StepError>) -> Result<Call<T>, LeaseLost> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(StepError::Call(error)) => Ok(Err(error)),
        Err(StepError::Lease(lost)) => Err(lost),
    }
}

/// While a clone of this lives, the lease is slow to pass to another worker.
#[derive(Clone, Default)]
#[must_use = "hold it until the write has been answered"]
pub struct WriteGuard(Arc<Notify>);

impl WriteGuard {
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Returns once a clone has been dropped since the last call.
    pub async fn let_go(&self) {
        self.0.notified().await;
    }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

#[async_trait]
pub trait Fence: Send + Sync {
    /// Call just before each outside write: the lease then outlasts the call's timeout.
    async fn check(&self) -> Result<(), LeaseLost> {
        Ok(())
    }

    /// As [`Self::check`], for writes that would do harm if they arrived after another worker's.
    async fn guard_write(&self) -> Result<WriteGuard, LeaseLost> {
        self.check().await.map(|()| WriteGuard::default())
    }
}

/// A driver can be dropped at any await and started again from the last saved state.
#[async_trait]
pub trait Journal<State>: Fence {
    /// Stores intent. When it returns, the state survives a crash.
    async fn save(&self, state: &State) -> Result<(), LeaseLost>;

    /// Stores a change of the health check's baseline, beside the record.
    async fn add_to_baseline(&self, entries: &Entries) -> Result<(), LeaseLost>;

    /// Every change so far, or why one of them cannot be read.
    async fn baseline(&self) -> Result<Result<Vec<Entries>, Cause>, LeaseLost>;

    fn directive(&self) -> watch::Receiver<Directive>;

    /// `progress` is stored with the next save or renewal, and `events` in the history.
    fn report(&self, progress: Progress, events: Vec<NodeEvent>);
}
