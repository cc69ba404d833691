//! A driver's view of the record that it works under.

use async_trait::async_trait;
use noderoll_core::{
    health::Entries,
    outcome::Cause,
    progress::{Directive, NodeEvent, Progress},
};
use std::sync::Arc;
use tokio::sync::{Notify, watch};

/// Another worker may own the record now. Return at once and write nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the lease was lost")]
pub struct LeaseLost;

/// While a clone of this lives, the lease is slow to pass to another worker.
#[derive(Clone, Default)]
#[must_use = "hold it until the write has been answered"]
pub struct Pinned(Arc<Notify>);

impl Pinned {
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Returns once a clone has been dropped since the last call.
    pub async fn let_go(&self) {
        self.0.notified().await;
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

/// A driver can be dropped at any await and started again from the last saved state.
#[async_trait]
pub trait Journal<State>: Send + Sync {
    /// Stores intent. When it returns, the state survives a crash.
    async fn save(&self, state: &State) -> Result<(), LeaseLost>;

    /// Stores a change of the health check's baseline, beside the record.
    async fn add_to_baseline(&self, entries: &Entries) -> Result<(), LeaseLost>;

    /// Every change so far, or why one of them cannot be read.
    async fn baseline(&self) -> Result<Result<Vec<Entries>, Cause>, LeaseLost>;

    /// Call just before each outside write: the lease then outlasts the call's timeout.
    async fn fence(&self) -> Result<(), LeaseLost>;

    /// As [`Self::fence`], for writes that would do harm if they arrived after another worker's.
    async fn pin(&self) -> Result<Pinned, LeaseLost>;

    fn directive(&self) -> watch::Receiver<Directive>;

    /// Stored with the next save or renewal.
    fn report(&self, progress: Progress);

    /// Goes to the history, which is kept apart from the record.
    fn note(&self, event: NodeEvent);
}
