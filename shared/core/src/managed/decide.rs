//! What to do next for a managed group, from its state and one fresh observation.

use super::{
    change::change_for,
    explain::{configuration, failure},
    health::{replaced, take_baseline},
    progress::Tracker,
    proof::{GroupReading, has_applied, leads_to},
    state::{PutBack, RESTORE_LIMIT, Restore, State, UpdateStage, VERIFY_LIMIT},
};
use crate::{
    Cause, Code, Directive, Finding, Leftover, Outcome, Phase, Status,
    alarms::alarmed,
    counted, digest,
    fleet::{NodeGroup, Update, UpdateConfig, UpdateStatus, VersionChange},
    lock::LockStatus,
    recovery::{HealthCheck, Recovery, Verdict},
    rollout::OwnerValues,
    some_of,
    step::{Context, Decision, StepAction},
};
use jiff::Timestamp;
use std::time::Duration;

const POLL: Duration = Duration::from_secs(2);
/// After EKS has said that the group is busy.
const SLOW_POLL: Duration = Duration::from_secs(5);

/// What each stage needs to see.
#[derive(Debug, Clone)]
pub enum Observation {
    Nothing,
    Group(Box<GroupReading>),
    /// For one that failed, with the pod that was in its way.
    Update(Box<Update>, Option<Finding>),
    /// The group unless it is gone, and whether an update is replacing its nodes.
    Setting(Option<Box<NodeGroup>>, bool),
}

/// Each has the token that makes it safe to repeat.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    UpdateConfig(UpdateConfig, String),
    UpdateVersion(VersionChange, String),
}

impl StepAction for Action {}

pub enum Reply {
    Accepted(Update),
    /// Another update is running.
    Busy(String),
    Rejected(String),
}

enum Next {
    /// With what is in the way, if anything.
    Wait(Option<String>),
    Act(Action),
    Enter(UpdateStage),
    /// Put settings back, and then end.
    End(Outcome),
}

pub fn decide(
    rollout: &str,
    state: &mut State,
    tracker: &mut Tracker,
    seen: Option<Observation>,
    mut check: HealthCheck,
    context: Context,
) -> Decision<Action> {
    let mut decision = Decision { recheck: POLL, ..Decision::default() };
    if let UpdateStage::Restoring { outcome, until } = state.stage.clone() {
        restore(state, outcome, until, seen, context, &mut decision);
    } else {
        let next =
            match (state.denied_since.is_final(context.failure, context.now), context.failure) {
                (true, Some(failure)) => Next::End(refused(state, &failure.text)),
                _ => advance(rollout, state, tracker, seen, &mut check, context, &mut decision),
            };
        // A stop comes after one more look, because EKS may have finished meanwhile.
        let stop = stopped(state, context.directive)
            .map(|it| it.leaving(state.subject(), check.monitor.leftover()));
        match (next, stop) {
            (Next::Wait(_) | Next::Act(_), Some(outcome)) | (Next::End(outcome), _) => {
                end(state, outcome, context.now, &mut decision)
            }
            (Next::Enter(stage), _) => (state.stage, decision.recheck) = (stage, Duration::ZERO),
            (Next::Act(action), _) => decision.actions.push(action),
            (Next::Wait(blocker), _) => decision.blocked(blocker),
        }
        // A denial before the update is not shown as waiting, so the stack's answer carries it.
        let shown = context.failure.filter(|it| !it.lasting || state.update().is_some());
        decision.blocked(shown.map(|it| it.text.clone()));
    }
    decision.progress.phase = match &state.stage {
        _ if decision.outcome.is_some() => Phase::Finished,
        UpdateStage::Starting { .. } if context.directive == Directive::Pause => Phase::Paused,
        UpdateStage::Starting { .. } | UpdateStage::Requesting { .. } => {
            match decision.progress.blocker {
                Some(_) => Phase::Waiting,
                None => Phase::Pending,
            }
        }
        UpdateStage::Following { .. } => Phase::Replacing,
        UpdateStage::Checking { recovery, .. } if recovery.is_baking() => Phase::Baking,
        UpdateStage::Verifying { .. } | UpdateStage::Checking { .. } => Phase::Verifying,
        UpdateStage::Restoring { .. } if state.restore.is_some() => Phase::Restoring,
        UpdateStage::Restoring { .. } => tracker.phase,
    };
    decision.baseline = check.monitor.baseline.take_unsaved();
    tracker.report(&mut state.blocked_since, context.now, &mut decision);
    decision
}

/// Books EKS's reply to an action.
pub fn acknowledge(
    state: &mut State,
    reply: Reply,
    now: Timestamp,
    decision: &mut Decision<Action>,
) {
    match (&state.stage, reply) {
        (UpdateStage::Restoring { .. }, _) => {}
        (_, Reply::Rejected(why)) => end(state, refused(state, &why), now, decision),
        (UpdateStage::Requesting { .. }, Reply::Accepted(update)) => {
            state.stage = UpdateStage::Following { update: update.id };
            decision.at_once();
        }
        (_, Reply::Accepted(update)) if update.status == UpdateStatus::Failed => {
            end(state, failure(&state.group, &update, None), now, decision);
        }
        (
            &UpdateStage::Requesting { until, .. } | &UpdateStage::Starting { until },
            Reply::Busy(why),
        ) => {
            (state.stage, decision.recheck) = (UpdateStage::Starting { until }, SLOW_POLL);
            (decision.progress.phase, decision.progress.blocker) = (Phase::Waiting, Some(why));
        }
        _ => {}
    }
}

fn end(state: &mut State, outcome: Outcome, now: Timestamp, decision: &mut Decision<Action>) {
    state.stage = UpdateStage::Restoring { outcome, until: now + RESTORE_LIMIT };
    decision.at_once();
}

fn advance(
    rollout: &str,
    state: &mut State,
    tracker: &mut Tracker,
    seen: Option<Observation>,
    check: &mut HealthCheck,
    context: Context,
    decision: &mut Decision<Action>,
) -> Next {
    let (now, alarm) = (context.now, alarmed(check.firing));
    if state.update().is_some() {
        state.alarm = state.alarm.take().or(alarm.clone());
    }
    match (state.stage.clone(), seen) {
        (UpdateStage::Starting { until }, Some(Observation::Group(seen)))
            if context.directive == Directive::Proceed =>
        {
            let unseen = check.cluster.and_then(Result::err);
            let obstacle = alarm.or(unseen.map(|why| Cause::new(Code::NoClusterAccess, why)));
            let next = locked_out(state, check.lock, until, now)
                .or_else(|| instead_of_starting(state, until, &seen, obstacle, now))
                .unwrap_or_else(|| start(rollout, state, until, &seen.group, now));
            if matches!(next, Next::Enter(_)) {
                take_baseline(check, &seen, now);
            }
            next
        }
        (UpdateStage::Requesting { change, .. }, _) => {
            let token =
                digest(&["update", rollout, &state.group, &serde_json::json!(change).to_string()]);
            Next::Act(Action::UpdateVersion(change, token))
        }
        (UpdateStage::Following { update: id }, Some(Observation::Update(update, blocker))) => {
            match update.status {
                UpdateStatus::InProgress => Next::Wait(state.alarm.as_ref().map(|alarm| {
                    format!("{} EKS cannot stop, so the rollout fails when it ends.", alarm.message)
                })),
                UpdateStatus::Successful => {
                    Next::Enter(UpdateStage::Verifying { update: id, until: now + VERIFY_LIMIT })
                }
                _ => Next::End(failure(&state.group, &update, blocker.as_ref())),
            }
        }
        (UpdateStage::Verifying { update, until }, Some(Observation::Group(seen))) => {
            tracker.count(&seen, now);
            let next = verify(state, &update, until, &seen, now);
            if matches!(next, Next::Enter(_)) {
                state.owner_values = OwnerValues::of_node_group(&seen.group, &state.target);
            }
            next
        }
        (UpdateStage::Checking { update, mut recovery }, seen) => {
            tracker.count_all_as_replaced();
            let seen =
                if let Some(Observation::Group(seen)) = &seen { Some(&**seen) } else { None };
            let changed = seen.map(|seen| replaced(check.cache(), seen));
            let verdict =
                match (check.judge(&mut recovery, changed.as_ref(), now, decision), &state.alarm) {
                    (_, Some(alarm)) => Verdict::Failed(alarm.clone(), check.monitor.leftover()),
                    (verdict, None) => verdict,
                };
            let next = conclude(state, &update, seen, verdict);
            state.stage = UpdateStage::Checking { update, recovery };
            next
        }
        _ => Next::Wait(None),
    }
}

/// Even an update that is running is the Lease holder's to follow.
fn locked_out(state: &State, lock: &LockStatus, until: Timestamp, now: Timestamp) -> Option<Next> {
    let cause = match lock {
        LockStatus::Held => return None,
        LockStatus::Taken(why) => Cause::new(Code::GroupBusy, why),
        LockStatus::Unknown(why) => Cause::new(Code::NoClusterAccess, why),
    };
    Some(wait_to_start(state, cause, until, now))
}

fn wait_to_start(state: &State, cause: Cause, until: Timestamp, now: Timestamp) -> Next {
    if now < until {
        return Next::Wait(Some(cause.message));
    }
    let cause = cause.between("The update never started.", "Deploy again once it has ended.");
    Next::End(cause.about([state.subject()]).ends(Status::Failed))
}

/// `obstacle` is what else keeps an update from starting.
fn instead_of_starting(
    state: &State,
    until: Timestamp,
    seen: &GroupReading,
    obstacle: Option<Cause>,
    now: Timestamp,
) -> Option<Next> {
    let (group, name) = (&seen.group, &state.group);
    if let Some(update) = seen.running_update().filter(|u| leads_to(u, group, &state.target)) {
        return Some(Next::Enter(UpdateStage::Following { update: update.id.clone() }));
    }
    if seen.is_at(&state.target) {
        let reason = format!("Node group {name} already runs {}.", configuration(group));
        return Some(Next::End(state.outcome(Status::Succeeded, Code::NothingToDo, reason)));
    }
    let busy = seen.is_busy().then(|| match seen.running_update() {
        Some(update) => format!("EKS update {} is running on node group {name}.", update.id),
        None => format!("Node group {name} is {}.", group.status),
    });
    let busy = busy
        .or((now >= until && obstacle.is_none())
            .then(|| format!("EKS kept node group {name} busy.")));
    let cause = busy.map(|why| Cause::new(Code::GroupBusy, why)).or(obstacle)?;
    Some(wait_to_start(state, cause, until, now))
}

/// Sets `maxUnavailable` first, if another was asked for.
fn start(
    rollout: &str,
    state: &mut State,
    until: Timestamp,
    group: &NodeGroup,
    now: Timestamp,
) -> Next {
    let current = group.update_config.max_unavailable;
    let Some(wrote) = state.max_unavailable.filter(|asked| *asked != current) else {
        let change = change_for(group, &state.target, state.force);
        return Next::Enter(UpdateStage::Requesting { change, until });
    };
    // A value that we wrote earlier is not the user's own.
    let before =
        state.restore.as_ref().filter(|it| it.wrote == current).map_or(current, |it| it.before);
    let (cluster, name) = (state.cluster.clone(), state.group.clone());
    state.restore = Some(Restore { cluster, group: name, before, wrote, written: now });
    let config = UpdateConfig { max_unavailable: wrote, ..group.update_config.clone() };
    // With one token, EKS would never repeat a change that had failed or been undone.
    let minute = (now.as_second() / 60).to_string();
    Next::Act(Action::UpdateConfig(config, digest(&["tune", rollout, &state.group, &minute])))
}

/// Checks EKS's report of success against the group itself.
fn verify(
    state: &State,
    update: &str,
    until: Timestamp,
    seen: &GroupReading,
    now: Timestamp,
) -> Next {
    let (name, runs) = (&state.group, configuration(&seen.group));
    let stragglers: Vec<&str> = seen.stragglers().map(|member| member.id.as_str()).collect();
    let doubt = if !has_applied(&seen.group, &change_for(&seen.group, &state.target, false)) {
        format!("node group {name} reports {runs}")
    } else if !stragglers.is_empty() {
        format!("node group {name} still has old instances: {}", some_of(stragglers, 3))
    } else {
        let recovery = Recovery::beginning(now);
        return Next::Enter(UpdateStage::Checking { update: update.to_owned(), recovery });
    };
    let doubt = format!("EKS calls update {update} successful, but {doubt}.");
    if now < until {
        return Next::Wait(Some(doubt));
    }
    Next::End(state.outcome(
        Status::Failed,
        Code::UpdateUnconfirmed,
        format!("{doubt} Deploy again to retry."),
    ))
}

fn conclude(state: &State, update: &str, seen: Option<&GroupReading>, verdict: Verdict) -> Next {
    let name = &state.group;
    match (verdict, seen) {
        (Verdict::Passed, Some(seen)) => {
            let (runs, nodes) =
                (configuration(&seen.group), counted(seen.members().count(), "node"));
            let message =
                format!("Node group {name} runs {runs} on {nodes} (EKS update {update}).");
            Next::End(state.outcome(Status::Succeeded, Code::Replaced, message))
        }
        (Verdict::Failed(cause, left), _) => {
            let before =
                format!("EKS has replaced the nodes of node group {name}, and cannot undo that.");
            let cause = cause.between(&before, "To go back, deploy the earlier version.");
            Next::End(
                cause.about([state.subject()]).ends(Status::Failed).leaving(state.subject(), left),
            )
        }
        _ => Next::Wait(None),
    }
}

fn refused(state: &State, why: &str) -> Outcome {
    let name = &state.group;
    let message = match state.update() {
        Some(update) if matches!(state.stage, UpdateStage::Checking { .. }) => {
            format!("EKS has finished update {update} of node group {name}, but {why}")
        }
        Some(update) => {
            format!("EKS may still be working on update {update} of node group {name}, but {why}")
        }
        None => format!("Node group {name} was not updated: {why}"),
    };
    state.outcome(Status::Failed, Code::CallRefused, message)
}

/// How a directive ends the work at this stage, if it does. EKS cannot stop or pause an update.
fn stopped(state: &State, directive: Directive) -> Option<Outcome> {
    let name = &state.group;
    let left = match (&state.stage, directive) {
        (UpdateStage::Starting { .. }, Directive::Stop { .. } | Directive::WindDown) => {
            format!("No update of node group {name} was started.")
        }
        (UpdateStage::Requesting { .. }, Directive::Stop { .. }) => {
            format!("EKS did not confirm the update of node group {name}, and may be running it.")
        }
        (UpdateStage::Following { update }, Directive::Stop { .. }) => format!(
            "EKS was still working on update {update} of node group {name} when last seen, and \
             cannot be stopped."
        ),
        (UpdateStage::Verifying { update, .. }, Directive::Stop { .. }) => format!(
            "EKS has finished update {update}, but node group {name} could not be confirmed at the \
             target."
        ),
        (UpdateStage::Checking { update, .. }, Directive::Stop { .. }) => format!(
            "EKS has finished update {update}, but node group {name} had yet to pass its health \
             check."
        ),
        _ => return None,
    };
    Some(state.outcome(Status::Stopped, Code::Stopped, left))
}

fn restore(
    state: &mut State,
    outcome: Outcome,
    until: Timestamp,
    seen: Option<Observation>,
    context: Context,
    decision: &mut Decision<Action>,
) {
    let mut is_over = context.now >= context.directive.stop_by().map_or(until, |by| by.min(until));
    if let (Some(setting), Some(Observation::Setting(group, is_replacing))) = (&state.restore, seen)
    {
        // EKS refuses a new setting until such an update ends, and that is not waited for.
        is_over |= is_replacing;
        match setting.put_back(group.as_deref(), context.now) {
            PutBack::Done => state.restore = None,
            PutBack::Write(config, token) => {
                decision.actions.push(Action::UpdateConfig(config, token))
            }
            PutBack::Wait => {}
        }
    }
    let left = state
        .restore
        .as_ref()
        .map(|it| Leftover::MaxUnavailable { now: it.wrote, wanted: it.before });
    if left.is_none() || is_over {
        decision.outcome = Some(outcome.leaving(state.subject(), left));
    }
}
