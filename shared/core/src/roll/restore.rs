//! Putting back what we changed, however the rollout ended.

use super::{
    action::{Action, Output},
    capacity::Size,
    group::{Group, InstanceStatus, NotReadyReason},
    memory::Memory,
    protection::unprotect,
    replace::revert_version,
    retire::{MOST_EDITS, rewrite},
    state::{CLOSING_SECONDS, Ending, RollStage, Run},
    surplus::{CAUSE_BYTES, LAUNCH, give_back, misplaced},
    zones::REBALANCE,
};
use crate::{
    Cause, Code, Leftover, Outcome, Status, after, clip,
    health::{Monitor, Why},
};
use jiff::SignedDuration;
use std::collections::BTreeSet;

/// After a failure or a stop, for moved pods to be ready before the result is given without them.
pub(crate) const RECOVERY_SECONDS: u32 = 120;
/// A worker that arrives after the deadline still gets this long, for writes that need no waiting.
pub(crate) const LATE_WORKER_SECONDS: u32 = 15;

/// Sets the outcome once nothing more can be put back, or the time for that is over.
pub(super) fn restore(
    group: &Group,
    run: &mut Run,
    memory: &mut Memory,
    is_overdue: bool,
    out: &mut Output,
) {
    let (Some(mut ending), now) = (run.ending().cloned(), group.now()) else { return };
    let closing = SignedDuration::from_secs(CLOSING_SECONDS.into());
    let last_call = group.stop_by().map(|by| by.checked_sub(closing).unwrap_or(by));
    if is_overdue || last_call.is_some_and(|at| now >= at) {
        ending.closing.get_or_insert(now);
    }
    let earliest = after(*memory.restoring_since.get_or_insert(now), LATE_WORKER_SECONDS);
    let end = ending.deadline(group.stop_by()).map(|end| end.max(earliest));
    last_call.into_iter().chain(end).for_each(|moment| out.by(moment, now));

    let (mut leaving, mut busy) = (None, false);
    if !group.seen.group.deleting {
        forget_denied_changes(group, run);
        if !ending.outcome.is_success() {
            revert_version(group, run, out);
        }
        leaving = give_back(group, run, memory, &mut ending, out);
        busy = leaving.is_some() | awaits_capacity(group, run, &ending, out);
        let is_protected = unprotect(group, run, memory, !busy || ending.closing.is_some(), out);
        restore_settings(group, run, &ending, busy, out);
        busy |= is_protected | awaits_workloads(group, run, &memory.workloads, &ending, out);
    }
    busy |= clear_marks(group, memory, leaving.filter(|_| ending.closing.is_none()), out);
    busy |= !out.actions.is_empty();

    if end.is_some_and(|end| now >= end) || !busy {
        let failure = group.context.failure.filter(|_| busy);
        out.left.extend(failure.map(|it| Leftover::Unchecked { why: clip(&it.text, CAUSE_BYTES) }));
        out.actions.clear();
        memory.drains.clear();
        let outcome = last_word(group, run, &memory.workloads, ending.outcome.clone());
        out.outcome = Some(outcome.leaving(group.spec.subject(), std::mem::take(&mut out.left)));
    }
    run.stage = RollStage::Restoring(ending);
}

/// A change that we were never allowed to make needs no undoing, which would be denied too.
fn forget_denied_changes(group: &Group, run: &mut Run) {
    let asg = &group.seen.group;
    if run.was_denied(group) {
        run.suspended.0.retain(|process, at| at.is_some() || asg.suspended.contains(process));
        if let Some(switch) = &mut run.switch {
            let held = asg.source.own_template().map(|template| template.version);
            switch.reverted |= !switch.applied && held == Some(switch.from);
        }
    }
}

fn awaits_capacity(group: &Group, run: &Run, ending: &Ending, out: &mut Output) -> bool {
    // A node event's work is not ours to wait for.
    let (now, wanted) =
        (group.units(|it| it.serves() || it.is_interrupted()), run.capacity.original.desired);
    if now + run.missing_at_start >= wanted || group.cluster.is_err() {
        return false;
    }
    let why =
        group.instances.iter().find(|it| it.not_ready.is_some()).map(InstanceStatus::complaint);
    let cause = why.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    out.left.push(Leftover::ReadyCapacity { now, wanted, why });
    out.blocked(format!("Ready capacity is {now} of {wanted}{cause}."));
    out.soon();
    // A released node is only waiting for its health checks.
    let is_returning =
        |it: &InstanceStatus| !it.new && matches!(it.not_ready, Some(NotReadyReason::Target(..)));
    (ending.await_capacity || group.instances.iter().any(is_returning))
        && ending.closing.is_none()
        && group.now() < after(run.last_progress, group.spec.join_seconds())
}

/// Giving the surge back moves pods too.
fn awaits_workloads(
    group: &Group,
    run: &Run,
    monitor: &Monitor,
    ending: &Ending,
    out: &mut Output,
) -> bool {
    let Some(gravest) = monitor.gravest() else { return false };
    out.left.extend(monitor.leftover());
    let limit = match (ending.outcome.status, group.spec.settings.pod_ready_seconds) {
        (Status::Succeeded | Status::RolledBack, limit) => limit,
        (Status::Failed | Status::Stopped, limit) => limit.min(RECOVERY_SECONDS),
    };
    let until = after(run.last_progress, limit);
    out.blocked(format!("{gravest}."));
    out.by(until, group.now());
    out.follow_pods = true;
    // Such a pod is replaced when its node has ended, which a hook can put off for long.
    let is_early = gravest.why == Why::Ending && ending.outcome.is_success();
    ending.closing.is_none() && (group.now() < until || is_early)
}

/// A success stands only if the workloads are still whole.
fn last_word(group: &Group, run: &Run, monitor: &Monitor, mut outcome: Outcome) -> Outcome {
    let subject = group.spec.subject();
    if let Some(it) = monitor.gravest().filter(|_| outcome.is_success()) {
        let message = format!("{subject} runs {}, but {it}. Check the pod's events.", run.goal);
        let cause = Cause::new(Code::PodNotReady, message).about(it.objects());
        outcome = cause.about([subject]).ends(Status::Failed);
    }
    if run.capacity.is_shared {
        let size = run.capacity.original.desired;
        let remark =
            format!("Others resized the group meanwhile, and we took its size to be {size}.");
        outcome.cause = outcome.cause.between("", &remark);
    }
    outcome
}

/// Puts back the maximum size and the processes. `busy` says that other work may still need them.
fn restore_settings(group: &Group, run: &mut Run, ending: &Ending, busy: bool, out: &mut Output) {
    let (original, expected) = (run.capacity.original, run.capacity.expected);
    // A maximum below the desired capacity would lower that too.
    let max = original.max.max(expected.desired);
    let is_final = expected.desired == original.desired || !busy;
    if expected.max != max && is_final && out.settled && !run.capacity.is_unanswered() {
        run.capacity.resize(Size { max, ..expected }, group.now(), out);
    }
    for process in run.suspended.0.keys().cloned().collect::<Vec<_>>() {
        let is_resuming = out.actions.contains(&Action::Resume(process.clone()));
        let is_unneeded = process == LAUNCH && expected.desired <= original.desired;
        let is_harmful = process == REBALANCE && misplaced(group, run) > 0;
        if !is_resuming && !is_harmful && (!busy || ending.closing.is_some() || is_unneeded) {
            run.suspended.resume(&process, out);
        }
        let why =
            is_harmful.then(|| "the zones are uneven, so it would stop a node undrained".into());
        out.left.push(Leftover::SuspendedProcess { process, why });
    }
    if expected.desired != original.desired {
        let (now, wanted, why) = (expected.desired, original.desired, ending.stuck.clone());
        out.left.push(Leftover::DesiredCapacity { now, wanted, why });
    }
    if expected.max != original.max {
        out.left.push(Leftover::MaxSize { now: expected.max, wanted: original.max });
    }
    if let Some(switch) =
        run.switch.as_ref().filter(|it| !it.reverted && !ending.outcome.is_success())
    {
        out.left.push(Leftover::TemplateVersion { now: run.goal.version(), wanted: switch.from });
    }
}

/// True while any mark is left, or may be. While some instances are `leaving` to give the surge
/// back, the others are only reopened: their marks keep autoscalers and node events off the surge.
pub(crate) fn clear_marks(
    group: &Group,
    memory: &mut Memory,
    leaving: Option<BTreeSet<&str>>,
    out: &mut Output,
) -> bool {
    let (Ok(cache), seen) = (group.cluster, group.seen) else {
        memory.drains.clear();
        out.left.extend(
            group.cluster.err().map(|why| Leftover::Unchecked { why: clip(why, CAUSE_BYTES) }),
        );
        return true;
    };
    let terminating = seen.group.members.iter().filter(|it| it.state.contains("Terminat"));
    let terminating: BTreeSet<&str> = terminating.map(|it| it.id.as_str()).collect();
    let (mut marked, mut edits) = (Vec::new(), 0);
    for known in cache.nodes() {
        let id = known.node.instance_id().unwrap_or_default();
        let in_group = group.get(id).is_some();
        // The node of an instance that is shutting down must stay closed.
        let is_dying =
            terminating.contains(id) || memory.terminated.contains(id) || seen.ended.contains(id);
        let is_ours = known.mark().is_some_and(|mark| in_group || mark.group == group.spec.group);
        if !is_ours || (known.is_retiring() && is_dying) {
            continue;
        }
        marked.push(known.node.reference());
        // Until reads have caught up, a retired node may be one that we have terminated.
        if known.is_retiring() && seen.read_at < memory.quiet_until {
            memory.drains.remove(known.name());
        } else if leaving.as_ref().is_none_or(|it| !it.contains(id)) && edits < MOST_EDITS {
            let edit = match leaving.is_some() && in_group {
                true if group.is_reopened(known) => continue,
                true => group.marker(known).release().steer(None).keep(),
                false => group.marker(known).clear(),
            };
            edits += 1;
            out.push(rewrite(group, memory, known, in_group, edit));
        }
    }
    if !marked.is_empty() {
        let nodes = marked.iter().take(2).cloned().collect();
        out.left.push(Leftover::NodeMarks { count: marked.len(), nodes });
    }
    if memory.nodes_in_doubt {
        out.ask_for_listing();
    }
    !marked.is_empty() || memory.nodes_in_doubt
}
