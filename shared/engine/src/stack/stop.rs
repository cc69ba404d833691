//! Stops open rollouts and waits, within a limit, until they have cleaned up.

use super::{host::StackHost, salvage};
use crate::rollout::store::{Listing, OPEN};
use noderoll_core::{Cause, rollout::Record};
use noderoll_ports::{Call, retry_for};
use std::time::Duration;
use tokio::time::{sleep, timeout};

const RECHECK: Duration = Duration::from_secs(1);

pub struct Stopping {
    /// Nothing that was to stop is still open.
    pub complete: bool,
    /// What is left, in sentences.
    pub report: String,
}

pub async fn stop(
    host: &StackHost,
    chosen: impl Fn(&Record) -> bool + Sync,
    why: &Cause,
    limit: Duration,
) -> Stopping {
    let stopped = timeout(limit, retry_for(limit, || stop_and_wait(host, &chosen, why)));
    let (complete, report) = match stopped.await {
        Ok(Ok(report)) => (true, report),
        Ok(Err(error)) => (false, format!("A running rollout may not have stopped: {error}")),
        Err(_) => (
            false,
            "A rollout has not finished cleaning up: check its group's sizes, suspended processes \
             and cordons."
                .to_owned(),
        ),
    };
    Stopping { complete, report }
}

async fn stop_and_wait(
    host: &StackHost,
    chosen: &(impl Fn(&Record) -> bool + Sync),
    why: &Cause,
) -> Call<String> {
    let store = &host.store;
    let Listing { stored, unreadable } = salvage::open_records(host).await?;
    let open: Vec<Record> = stored.into_iter().map(|stored| stored.value).filter(chosen).collect();
    let mut reasons: Vec<String> = unreadable
        .iter()
        .map(|it| format!("A rollout may not have stopped: {}", it.error.cause()))
        .collect();
    if open.is_empty() {
        return Ok(reasons.join(" "));
    }
    for record in &open {
        host.store.ask_to_stop(&record.id, why).await?;
    }
    host.remote().wake().await;
    host.events.switch_schedule(true).await?;

    for record in &open {
        while store.read::<Record>(OPEN, &record.id).await?.is_some() {
            sleep(RECHECK).await;
        }
        reasons.extend(store.closed(&record.id).await?.and_then(|closed| closed.reason()));
    }
    Ok(reasons.join(" "))
}
