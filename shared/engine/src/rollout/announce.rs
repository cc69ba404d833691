//! History, events and metrics. None of it may hold a rollout up or change its verdict.

use super::tenure::Tenure;
use noderoll_core::{
    code::Code,
    outcome::Status,
    progress::Phase,
    rollout::{Happening, Record},
};
use noderoll_ports::retry_for;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

pub const PHASE_EVENT: &str = "Rollout Phase Changed";
pub const FINISHED_EVENT: &str = "Rollout Finished";
const FLUSH_EVERY: Duration = Duration::from_secs(5);
const MEASURE_EVERY: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn continually(tenure: &Tenure<'_>) {
    if !tenure.read(Record::is_rollout) {
        return std::future::pending().await;
    }
    let mut due = Instant::now();
    loop {
        if Instant::now() >= due {
            due += MEASURE_EVERY;
            measure(tenure);
        }
        sleep(FLUSH_EVERY).await;
        flush(tenure).await;
    }
}

pub async fn briefly(tenure: &Tenure<'_>) {
    if tenure.read(Record::is_rollout) && timeout(PATIENCE, flush(tenure)).await.is_err() {
        tracing::warn!(rollout = tenure.id, "some history was not stored");
    }
}

pub async fn finished(tenure: &Tenure<'_>) {
    briefly(tenure).await;
    let record = tenure.read(Record::clone);
    let Some(outcome) = &record.outcome else { return };
    tracing::info!(
        rollout = record.id,
        success = outcome.is_success(),
        reason = record.reason(),
        "finished"
    );
    if !record.is_rollout() {
        return;
    }
    let (replaced, total) = record.nodes();
    let seconds = tenure.services.now().duration_since(record.created).as_secs();
    let detail = json!({
        "outcome": outcome.status,
        "code": outcome.cause.code,
        "objects": outcome.cause.objects,
        "left_behind": outcome.left_behind,
        "reason": record.reason(),
        "replaced": replaced,
        "total": total,
        "seconds": seconds,
    });
    publish(tenure, FINISHED_EVENT, detail).await;
    // Running out of time is a failure too, but a stop that someone asked for is not.
    let failed = match outcome.status {
        Status::Succeeded => false,
        Status::Stopped => outcome.cause.code == Code::TimedOut,
        Status::Failed | Status::RolledBack => true,
    };
    tenure.services.events.measure(&[
        ("RolloutsFailed", failed.into()),
        ("NodesReplaced", replaced.into()),
        ("RolloutSeconds", seconds),
    ]);
}

fn measure(tenure: &Tenure<'_>) {
    let (phase, progressed) = tenure.read(|record| (record.progress.phase, record.progressed));
    let idle = tenure.services.now().duration_since(progressed).as_secs();
    let on_purpose = matches!(phase, Phase::Paused | Phase::Baking);
    tenure
        .services
        .events
        .measure(&[("SecondsWithoutProgress", if on_purpose { 0 } else { idle })]);
}

async fn flush(tenure: &Tenure<'_>) {
    let happenings = tenure.unsent();
    if let Err(error) = tenure.services.store.append_history(&tenure.id, &happenings).await {
        return tracing::warn!(rollout = tenure.id, %error, "history was not stored");
    }
    tenure.mark_sent(happenings.len());
    for happening in happenings {
        let Happening::Progress { at, group, progress, new_phase } = happening else { continue };
        let (replaced, total, blocker) = (progress.replaced, progress.total, &progress.blocker);
        tracing::info!(rollout = tenure.id, group, phase = ?progress.phase, replaced, total, blocker);
        if new_phase {
            let mut detail = json!(progress);
            (detail["group"], detail["at"]) = (json!(group), json!(at));
            publish(tenure, PHASE_EVENT, detail).await;
        }
    }
}

async fn publish(tenure: &Tenure<'_>, detail_type: &str, mut detail: Value) {
    detail["rollout"] = json!(tenure.id);
    detail["cluster"] = tenure.read(|record| json!(record.order.cluster));
    let events = &tenure.services.events;
    if let Err(error) = retry_for(PATIENCE, || events.publish(detail_type, detail.clone())).await {
        tracing::warn!(rollout = tenure.id, %error, "an event was not published");
    }
}
