//! Sees an open rollout to its end: shows its progress, and turns signals into a stop.

use crate::{
    meter::Meter,
    output::Problem,
    rollouts::site::InCluster,
    signals::{Received, Signals},
    terminal::tell,
};
use jiff::Timestamp;
use noderoll_core::{
    rollout::{Record, Steer},
    span,
};
use noderoll_engine::foreground::Foreground;
use std::{convert::Infallible, future::pending, time::Duration};
use tokio::time::{sleep, timeout};

const REFRESH: Duration = Duration::from_secs(1);
/// To hand the lease back. Without that, the next process waits for it to expire.
const LEAVING: Duration = Duration::from_secs(5);

/// Gives the finished record. After an error the rollout is still open.
pub async fn finish(
    site: &InCluster,
    host: &Foreground,
    record: Record,
    signals: &mut Signals,
) -> Result<Record, Problem> {
    let id = &record.id;
    match host.free_at(&record) {
        Some(free_at) => tell(&format!(
            "Another process was working on rollout {id} just now. If that has ended, this one must \
             wait {}, until {free_at:.0}, and then carries on. Until then it only watches.",
            span(free_at.duration_since(Timestamp::now()).as_secs().unsigned_abs() + 1)
        )),
        None => {
            tell(&format!("Working on rollout {id}. Ctrl-C stops it and puts its settings back."))
        }
    }
    let leave = async {
        obey(site, host, id, signals).await;
        host.leave();
        sleep(LEAVING).await;
    };
    let ended = tokio::select! {
        biased;
        ended = host.finish(id) => ended.map_err(Problem::from),
        () = leave => Ok(record.clone()),
        never = show_progress(site, id) => match never {},
    };
    let why = match ended {
        Ok(ended) if ended.finished.is_some() => {
            if let Ok(Err(error)) =
                timeout(LEAVING, site.table.delete_expired(Timestamp::now())).await
            {
                tell(&format!("warning: Records over 90 days old were kept: {error}"));
            }
            return Ok(ended);
        }
        Ok(_) => "Interrupted".to_owned(),
        Err(problem) => problem.to_string(),
    };
    Err(Problem::Failed(format!(
        "{}. Rollout {id} stays open: the same command carries on, and noderoll abort puts its settings back.",
        why.trim_end_matches('.')
    )))
}

/// Returns when the process is to leave with the rollout still open.
async fn obey(site: &InCluster, host: &Foreground, id: &str, signals: &mut Signals) {
    signals.next().await;
    // A process that only watches has no say over another's work.
    if !host.is_ours() {
        return;
    }
    tell("Stopping, and putting settings back. Another Ctrl-C leaves that undone.");
    let abort = async {
        while let Err(error) = site.store.steer(id, Steer::Abort, &site.caller().await).await {
            tell(&format!("warning: The stop is not stored yet: {error}"));
            sleep(REFRESH).await;
        }
        pending().await
    };
    // CI follows its first signal with others within seconds, and they ask for nothing new.
    let insists = async { while signals.next().await != Received::CtrlC {} };
    tokio::select! {
        () = abort => {}
        () = insists => {}
    }
}

async fn show_progress(site: &InCluster, id: &str) -> Infallible {
    let (mut meter, mut is_failing) = (Meter::new(), false);
    loop {
        let found = site.store.find(id).await;
        match &found {
            Ok(Some(record)) if record.outcome.is_none() => meter.show(record, Timestamp::now()),
            Err(error) if error.is_temporary() && !is_failing => {
                tell(&format!("warning: The record is out of reach, so the work waits: {error}"));
            }
            _ => {}
        }
        is_failing = found.is_err();
        sleep(REFRESH).await;
    }
}
