//! Sees one departure through: the drain, its hook's heartbeats, and the hook's completion.

use super::record;
use crate::drain::{Drainer, Fence, Fenced, Halt, part};
use noderoll_core::{
    code::Code,
    drain::{Job, Report, Status, Verdict},
    finding::Severity,
    nodeevents::{Departure, Hook},
    outcome::{self, Cause, Outcome},
    progress::{Directive, NodeEvent, NodeStep, Phase, Progress},
};
use noderoll_ports::{Fault, Journal, LeaseLost, OrAbsent, cloud::Cloud};
use std::{slice, time::Duration};
use tokio::time::sleep;

const COMPLETION_PATIENCE: Duration = Duration::from_secs(60);
const UNDO_PATIENCE: Duration = Duration::from_secs(180);
const BETWEEN_DRAINS: Duration = Duration::from_secs(5);
const LONGEST_BETWEEN_HEARTBEATS: u32 = 30;

/// Continues a departure that `nodeevents` handed over.
pub async fn drive(
    cloud: &Cloud,
    drainer: &Drainer,
    departure: Departure,
    journal: &dyn Journal<Departure>,
) -> Result<Outcome, LeaseLost> {
    let note = |step| {
        let (instance, node) = (departure.instance.clone(), Some(departure.job.node.clone()));
        journal.note(NodeEvent { at: cloud.clock.now(), instance, node, step });
    };
    let tell = |status: &Status| {
        let blocker = status.blocker.clone();
        journal.report(Progress { phase: Phase::Replacing, replaced: 0, total: 1, blocker });
    };
    let mut directive = journal.directive();
    let stopped = async {
        if directive.wait_for(|now| matches!(now, Directive::Stop { .. })).await.is_err() {
            std::future::pending::<()>().await;
        }
    };
    note(NodeStep::Draining);
    let outcome = see_through(cloud, drainer, &departure, &Fenced(journal), &tell, stopped).await?;
    if outcome.is_success() {
        note(NodeStep::Drained);
    }
    Ok(outcome)
}

pub(super) async fn see_through(
    cloud: &Cloud,
    drainer: &Drainer,
    departure: &Departure,
    fence: &dyn Fence,
    tell: &(dyn Fn(&Status) + Sync),
    stopped: impl Future<Output = ()>,
) -> Result<Outcome, LeaseLost> {
    let job = &departure.job;
    let (ended, hook) = tokio::select! {
        biased;
        // Completing the hook would stop the node undrained.
        () = stopped => (Err("The drain was stopped, and any hook is left to time out."), None),
        cause = keep_alive(cloud, departure, fence) => (Err(cause?), departure.hook.as_ref()),
        report = drain(cloud, drainer, job, fence, tell) => (Ok(report?), departure.hook.as_ref()),
    };
    let completed = match hook {
        Some(Hook { action, .. }) => {
            let complete = || async {
                fence.check().await?;
                Ok::<_, Halt>(cloud.scaling.complete(action).await.or_absent()?)
            };
            part(drainer.persist(cloud.clock.now() + COMPLETION_PATIENCE, complete).await)?.err()
        }
        None => None,
    };

    // Nobody else will come back for it.
    let is_left = |report: &Report| report.findings.iter().any(|it| it.code == Code::MoveNotUndone);
    if job.options.move_single_replicas && ended.as_ref().map_or(true, is_left) {
        let undo = || async { Ok::<_, Halt>(drainer.undo_moves(Some(&job.node), fence).await??) };
        if let Err(error) = part(drainer.persist(cloud.clock.now() + UNDO_PATIENCE, undo).await)? {
            tracing::warn!(%error, "a Deployment may still have the replica that we added");
        }
    }
    let (cause, status) = match (&ended, completed) {
        (_, Some(error)) => {
            (error.cause().between("The hook will time out:", ""), outcome::Status::Failed)
        }
        (Err(why), _) => (Cause::new(Code::Stopped, *why), outcome::Status::Stopped),
        (Ok(report), _) if report.is_done() => {
            (Cause { message: summary(report), ..report.cause() }, outcome::Status::Succeeded)
        }
        (Ok(report), _) => (report.cause(), outcome::Status::Failed),
    };
    let outcome = cause.between(&departure.why(), "").ends(status);
    if !ended.is_ok_and(|report| report.verdict == Verdict::NodeGone) {
        let kind = match outcome.is_success() {
            true => ("CordonAndDrain", false),
            false => ("CordonAndDrainError", true),
        };
        fence.check().await?;
        record(drainer.cluster(), &*cloud.clock, departure, kind, outcome.cause.message.clone())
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
    tell: &(dyn Fn(&Status) + Sync),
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
    departure: &Departure,
    fence: &dyn Fence,
) -> Result<&'static str, LeaseLost> {
    let Some(Hook { action, heartbeat_seconds }) = &departure.hook else {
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
        let found = cloud.compute.instances(slice::from_ref(&departure.instance)).await;
        if found.is_ok_and(|found| !found.iter().any(|instance| instance.is_running())) {
            return Ok("The instance stopped before the drain ended.");
        }
    }
}
