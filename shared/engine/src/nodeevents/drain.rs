//! Sees one interruption through: the drain, its hook's heartbeats, and the hook's completion.

use crate::drain::{Drainer, MovesOff};
use noderoll_core::{
    Cause, Code, Outcome, Severity, Status, digest,
    drain::{self, Job, Report, Verdict},
    nodeevents::{Hook, Interruption},
};
use noderoll_ports::{
    Clock, Fault, Fence, LeaseLost, OrAbsent, StepError,
    cloud::Cloud,
    cluster::{Cluster, Event},
    unless_lease_lost,
};
use std::{slice, time::Duration};
use tokio::time::sleep;

const COMPLETION_PATIENCE: Duration = Duration::from_secs(60);
const UNDO_PATIENCE: Duration = Duration::from_secs(180);
const BETWEEN_DRAINS: Duration = Duration::from_secs(5);
const LONGEST_BETWEEN_HEARTBEATS: u32 = 30;

pub async fn see_through(
    cloud: &Cloud,
    drainer: &Drainer,
    interruption: &Interruption,
    fence: &dyn Fence,
    tell: &(dyn Fn(&drain::Status) + Sync),
    stopped: impl Future<Output = ()>,
) -> Result<Outcome, LeaseLost> {
    let job = &interruption.job;
    let (ended, hook) = tokio::select! {
        biased;
        // Completing the hook would stop the node undrained.
        () = stopped => (Err("The drain was stopped, and any hook is left to time out."), None),
        cause = keep_alive(cloud, interruption, fence) => (Err(cause?), interruption.hook.as_ref()),
        report = drain(cloud, drainer, job, fence, tell) => (Ok(report?), interruption.hook.as_ref()),
    };
    let completed = match hook {
        Some(Hook { action, .. }) => {
            let complete = || async {
                fence.check().await?;
                Ok::<_, StepError>(cloud.scaling.complete(action).await.or_absent()?)
            };
            unless_lease_lost(
                drainer.persist(cloud.clock.now() + COMPLETION_PATIENCE, complete).await,
            )?
            .err()
        }
        None => None,
    };

    // No later step would take back a replica that the drain added.
    let is_left = |report: &Report| report.findings.iter().any(|it| it.code == Code::MoveNotUndone);
    if job.options.move_single_replicas && ended.as_ref().map_or(true, is_left) {
        let undo = || async {
            Ok::<_, StepError>(drainer.undo_moves(MovesOff::Node(&job.node), fence).await??)
        };
        if let Err(error) =
            unless_lease_lost(drainer.persist(cloud.clock.now() + UNDO_PATIENCE, undo).await)?
        {
            tracing::warn!(%error, "a Deployment may still have the replica that we added");
        }
    }
    let (cause, status) = match (&ended, completed) {
        (_, Some(error)) => (error.cause().between("The hook will time out:", ""), Status::Failed),
        (Err(why), _) => (Cause::new(Code::Stopped, *why), Status::Stopped),
        (Ok(report), _) if report.is_done() => {
            (Cause { message: summary(report), ..report.cause() }, Status::Succeeded)
        }
        (Ok(report), _) => (report.cause(), Status::Failed),
    };
    let outcome = cause.between(&interruption.why(), "").ends(status);
    if !ended.is_ok_and(|report| report.verdict == Verdict::NodeGone) {
        let kind = match outcome.is_success() {
            true => ("CordonAndDrain", false),
            false => ("CordonAndDrainError", true),
        };
        fence.check().await?;
        record_event(
            drainer.cluster(),
            &*cloud.clock,
            interruption,
            kind,
            outcome.cause.message.clone(),
        )
        .await;
    }
    Ok(outcome)
}

/// A node that is going anyway uses all its time, even if the API refuses us for a while.
async fn drain(
    cloud: &Cloud,
    drainer: &Drainer,
    job: &Job,
    fence: &dyn Fence,
    tell: &(dyn Fn(&drain::Status) + Sync),
) -> Result<Report, LeaseLost> {
    loop {
        let report = drainer.drain(job, fence, tell).await?;
        let time_left = cloud.clock.until(job.deadline);
        if report.is_done() || time_left.is_zero() || !(job.node_ends || job.options.force) {
            return Ok(report);
        }
        sleep(time_left.min(BETWEEN_DRAINS)).await;
    }
}

fn summary(report: &Report) -> String {
    let warnings = report.findings.iter().filter(|found| found.severity == Severity::Warning);
    warnings.fold(report.reason(), |text, warning| format!("{text} {}", warning.message))
}

/// Ends, with the cause, once there is no point in holding the instance back.
async fn keep_alive(
    cloud: &Cloud,
    interruption: &Interruption,
    fence: &dyn Fence,
) -> Result<&'static str, LeaseLost> {
    let Some(Hook { action, heartbeat_seconds }) = &interruption.hook else {
        return std::future::pending().await;
    };
    // Two heartbeats in a row may fail.
    let period = (heartbeat_seconds / 3).clamp(1, LONGEST_BETWEEN_HEARTBEATS);
    loop {
        fence.check().await?;
        match cloud.scaling.heartbeat(action).await {
            Err(error) if error.fault == Fault::NotFound => {
                return Ok("The hook ended before the drain did.");
            }
            Err(error) => tracing::warn!(%error, "a heartbeat failed"),
            Ok(()) => {}
        }
        sleep(Duration::from_secs(period.into())).await;
        let found = cloud.compute.instances(slice::from_ref(&interruption.instance)).await;
        if found.is_ok_and(|found| !found.iter().any(|instance| instance.is_running())) {
            return Ok("The instance stopped before the drain ended.");
        }
    }
}

/// An Event is a courtesy, so a failure is only logged.
pub async fn record_event(
    cluster: &dyn Cluster,
    clock: &dyn Clock,
    interruption: &Interruption,
    (reason, warning): (&str, bool),
    message: String,
) {
    let event = Event {
        id: digest(&[&interruption.id, reason]),
        node: interruption.job.node.clone(),
        node_uid: interruption.node_uid.clone(),
        at: clock.now(),
        warning,
        reason: reason.to_owned(),
        message,
    };
    tracing::info!(
        instance = interruption.instance,
        node = event.node,
        reason,
        "{}",
        event.message
    );
    if let Err(error) = cluster.record(&event).await {
        tracing::warn!(%error, "could not write an Event");
    }
}
