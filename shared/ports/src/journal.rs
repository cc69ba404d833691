//! A driver's view of the record that it works under.

use async_trait::async_trait;
use noderoll_core::progress::{Directive, NodeEvent, Progress};
use std::sync::Arc;
use tokio::sync::watch;

/// Another worker may own the record now. Return at once and write nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the lease was lost")]
pub struct LeaseLost;

/// While a clone of this lives, the lease does not pass to another worker.
#[derive(Clone, Default)]
#[must_use = "hold it until the write has been answered"]
pub struct Pinned(Arc<()>);

impl Pinned {
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

/// A driver can be dropped at any await and started again from the last saved state.
#[async_trait]
pub trait Journal<State>: Send + Sync {
    /// Stores intent. When it returns, the state survives a crash.
    async fn save(&self, state: &State) -> Result<(), LeaseLost>;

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
