//! Starts and steers rollouts from outside a worker, with only the table and EventBridge.

use crate::rollout::store::{COPIES, DONE, OPEN, Store, Unreadable};
use noderoll_core::{
    Cause,
    rollout::{Control, Record, Stop},
};
use noderoll_ports::{
    Call, Clock, retry_for,
    stack::{Events, WAKE_EVENT},
};
use serde_json::json;
use std::{sync::Arc, time::Duration};

const PATIENCE: Duration = Duration::from_secs(60);
const WAKE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Remote {
    pub store: Store,
    pub events: Arc<dyn Events>,
    pub clock: Arc<dyn Clock>,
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

    pub async fn set_paused(&self, id: &str, paused: bool) -> Call<()> {
        self.store.steer(id, |old| Control { paused, ..old }).await
    }

    /// An earlier stop keeps its own cause and limit.
    pub async fn ask_to_stop(&self, id: &str, cause: &Cause) -> Call<()> {
        let stop = Stop::new(self.clock.now(), cause.clone());
        self.store.steer(id, |old| Control { stop: old.stop.or(Some(stop.clone())), ..old }).await
    }

    /// Open and finished rollouts, newest first, and the records that cannot be read.
    pub async fn rollouts(&self) -> Call<(Vec<Record>, Vec<Unreadable>)> {
        let (open, closed) =
            (self.store.list::<Record>(OPEN).await?, self.store.list::<Record>(DONE).await?);
        let mut records: Vec<Record> = open.stored.into_iter().map(|stored| stored.value).collect();
        records.retain(|open| {
            open.is_rollout() && !closed.stored.iter().any(|done| done.value.id == open.id)
        });
        records.extend(closed.stored.into_iter().map(|stored| stored.value));
        records.sort_by_key(|record| std::cmp::Reverse(record.created));
        Ok((records, open.unreadable.into_iter().chain(closed.unreadable).collect()))
    }
}
