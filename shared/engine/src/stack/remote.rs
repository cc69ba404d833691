//! Starts rollouts from outside a worker, with only the table and EventBridge.

use crate::rollout::store::{COPIES, OPEN, Store};
use noderoll_core::rollout::Record;
use noderoll_ports::{
    Call, retry_for,
    stack::{Events, WAKE_EVENT},
};
use serde_json::json;
use std::{sync::Arc, time::Duration};

const PATIENCE: Duration = Duration::from_secs(60);
const WAKE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Remote {
    pub store: Store,
    pub events: Arc<dyn Events>,
}

impl Remote {
    /// Stores `record` unless a repeat of its request already has.
    ///
    /// The schedule goes on first, so that a crash leaves no unattended record, and again
    /// afterwards, because an idle tick may have switched it off in between.
    pub async fn admit(&self, record: &Record) -> Call<()> {
        let switch_on = || retry_for(PATIENCE, || self.events.switch_schedule(true));
        switch_on().await?;
        for partition in [COPIES, OPEN] {
            retry_for(PATIENCE, || self.store.write((partition, &record.id), record, None)).await?;
        }

        if let Err(error) = switch_on().await {
            // Whoever takes the lease switches it on too.
            tracing::warn!(%error, "could not confirm the schedule");
        }
        Ok(())
    }

    /// Calls `status` now instead of within the minute.
    pub async fn wake(&self) {
        let published = retry_for(WAKE_PATIENCE, || self.events.publish(WAKE_EVENT, json!({})));
        if let Err(error) = published.await {
            tracing::warn!(%error, "the work waits for the next tick");
        }
    }
}
