//! The `status` function: works on every open record, and switches the schedule off after the last.

use super::{chain, host::StackHost, patching::open_window, salvage};
use crate::rollout::{
    attend, leftovers, put_off,
    store::{OPEN, Unreadable},
};
use futures::future::{join, join_all};
use noderoll_core::rollout::{Approach, PatchWindow, Record};
use noderoll_ports::{Call, CallError, Fault, retry_for};
use serde::Deserialize;
use serde_json::Value;
use std::{convert::Infallible, time::Duration};
use tokio::time::sleep;

/// Kept back to hand the leases over before Lambda ends the invocation.
const HAND_OVER: Duration = Duration::from_secs(20);
const CONFIRM_SCHEDULE_EVERY: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(tag = "occasion", rename_all = "lowercase")]
enum Occasion {
    /// The minute's tick, or the event that says work is waiting.
    Work,
    Daily,
    Patch(PatchWindow),
}

impl Occasion {
    fn of(event: &Value) -> Call<Self> {
        if event.get("occasion").is_none() {
            return Ok(Self::Work);
        }
        let unreadable = |error: serde_json::Error| {
            CallError::new("reading the event", Fault::Rejected, error.to_string())
        };
        Self::deserialize(event).map_err(unreadable)
    }
}

pub async fn tick(host: &StackHost, event: &Value) -> Call<()> {
    let time_left = host.cloud.clock.until(host.deadline);
    let stops_at = host.now() + (time_left - HAND_OVER.min(time_left / 4));
    let occasion = Occasion::of(event)?;
    if let Occasion::Patch(window) = &occasion {
        open_window(host, window).await?;
    }
    if occasion == Occasion::Daily {
        put_off::reopen(host).await?;
    }
    let open: Vec<Record> =
        salvage::open_records(host).await?.stored.into_iter().map(|it| it.value).collect();
    // Skips the records that others hold: in a storm of events, every wake would read them all.
    let is_ours = |record: &&Record| host.approach(record, stops_at) != Approach::Leave;
    let attended = open
        .iter()
        .filter(is_ours)
        .map(|record| attend(host, host, &record.id, stops_at, |_| false));
    let (troubles, handed_on) = tokio::select! {
        biased;
        ended = join(join_all(attended), chain::hand_on(host, &open)) => ended,
        never = keep_schedule_on(host) => match never {},
    };
    settle_schedule(host).await?;
    if occasion == Occasion::Daily && !open.iter().any(Record::is_rollout) {
        leftovers::sweep(host).await?;
    }
    troubles.into_iter().chain([handed_on]).collect()
}

/// An idle tick or a stack update can switch the schedule off under us.
async fn keep_schedule_on(host: &StackHost) -> Infallible {
    loop {
        if let Err(error) = retry_for(PATIENCE, || host.events.switch_schedule(true)).await {
            tracing::warn!(%error, "could not switch the schedule on");
        }
        sleep(CONFIRM_SCHEDULE_EVERY).await;
    }
}

/// Work can arrive between the look and the switch, so there is a second look.
async fn settle_schedule(host: &StackHost) -> Call<()> {
    let switch = |on| retry_for(PATIENCE, move || host.events.switch_schedule(on));
    if is_idle(host).await? {
        // Even a switch that reports failure may have happened.
        let switched = switch(false).await;
        if is_idle(host).await == Ok(true) {
            return switched;
        }
    }
    switch(true).await
}

/// A damaged record is work too, for the next tick to salvage.
async fn is_idle(host: &StackHost) -> Call<bool> {
    let open = host.store.list::<Record>(OPEN).await?;
    Ok(open.stored.is_empty() && open.unreadable.iter().all(Unreadable::is_newer))
}
