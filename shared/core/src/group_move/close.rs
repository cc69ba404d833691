//! Putting back the bounds, the protection and the marks, however the move ended.

use super::{
    action::Output,
    hold::{is_protected, kept_size, resize, safe_size, set_protection},
    memory::Memory,
    sides::Sides,
    state::{Closing, Run},
};
use crate::{
    Cause, Code, GroupName, Leftover, Outcome, READ_LAG_SECONDS, Status, after, clip,
    fleet::{Member, Sizes},
    roll::{
        self,
        restore::{LATE_WORKER_SECONDS, RECOVERY_SECONDS, clear_marks},
        surplus::CAUSE_BYTES,
        zones::{REBALANCE, Spread},
    },
};

/// Kept at the end of a stop, for EKS to apply the bounds.
pub(super) const CLOSING_SECONDS: u32 = 120;

/// Sets the outcome once nothing more can be put back, or the time for that is over.
pub(super) fn close(
    sides: &Sides,
    run: &mut Run,
    closing: &Closing,
    memory: &mut Memory,
    out: &mut Output,
) {
    let (group, now) = (sides.destination(), sides.now());
    let earliest = after(*memory.nodes.restoring_since.get_or_insert(now), LATE_WORKER_SECONDS);
    let end =
        closing.deadline.into_iter().chain(group.stop_by()).min().map(|end| end.max(earliest));
    let (mut outcome, mut busy) = (closing.outcome.clone(), false);
    for (side, name) in sides.route.groups().enumerate() {
        let group = &sides.all[side];
        if !(run.holds[side].is_emptied || group.seen.group.deleting) {
            busy |= restore_bounds(sides, side, run, memory, out);
            let stays = side == sides.last()
                && outcome.status != Status::Succeeded
                && would_rebalance(sides, run);
            busy |= unprotect(sides, side, run, memory, stays, out);
            if stays && matches!(out.nodes.left.last(), Some(Leftover::ScaleInProtection { .. })) {
                let why = "The nodes that stay are spread unevenly, so they remain protected \
                           from AZRebalance.";
                outcome.cause = outcome.cause.between("", why);
            }
        }
        // A node must not be reopened while it is being terminated, or is about to be.
        if run.holds[side].bounds.is_shrinking() {
            let mut held_back = roll::Output::default();
            busy |= clear_marks(group, &mut memory.nodes, None, &mut held_back);
            out.nodes.left.extend(held_back.left);
        } else if !run.holds[side].is_emptied
            || group.seen.group.members.iter().any(Member::is_on_standby)
        {
            busy |= clear_marks(group, &mut memory.nodes, None, &mut out.nodes);
        }
        outcome = outcome.leaving(name, std::mem::take(&mut out.nodes.left));
    }
    let waits =
        awaits_workloads(sides, run, memory, outcome.status, out) && closing.deadline.is_none();
    if (busy || waits) && end.is_none_or(|end| now < end) {
        if let Some(end) = end {
            out.nodes.by(end, now);
        }
        return;
    }
    out.drop_actions();
    memory.nodes.drains.clear();
    let monitor = &memory.nodes.workloads;
    let failure = group.context.failure.filter(|_| busy);
    let unchecked = failure.map(|it| Leftover::Unchecked { why: clip(&it.text, CAUSE_BYTES) });
    out.nodes.outcome = Some(
        last_word(sides, memory, outcome)
            .leaving(sides.subject(), monitor.leftover().into_iter().chain(unchecked)),
    );
}

/// True until a reading shows the owners' bounds.
pub(super) fn restore_bounds(
    sides: &Sides,
    side: usize,
    run: &mut Run,
    memory: &Memory,
    out: &mut Output,
) -> bool {
    let (original, held) = (run.holds[side].bounds.original, run.holds[side].bounds.held);
    let group = &sides.all[side];
    // Only AZRebalance goes past the maximum, and without our protection nothing is held back.
    let safe = safe_size(group, held.desired).min(original.max);
    let is_held = group.instances.iter().any(|it| is_protected(group, memory, it.member));
    if run.is_protected && is_held && sides.settled[side] && safe > kept_size(sides, side, run) {
        run.holds[side].excess.get_or_insert((safe, held.desired));
    }
    out.nodes.left.extend(run.holds[side].excess.map(|(now, wanted)| {
        let why = Some("Auto Scaling would have stopped a node undrained".to_owned());
        Leftover::DesiredCapacity { now, wanted, why }
    }));
    let desired = if run.is_protected { kept_size(sides, side, run) } else { held.desired };
    // Bounds that pass the desired capacity would take it along.
    let sizes = Sizes { min: original.min.min(desired), max: original.max.max(desired), desired };
    let left = &mut out.nodes.left;
    left.extend(
        (held.min != original.min)
            .then_some(Leftover::MinSize { now: held.min, wanted: original.min }),
    );
    left.extend(
        (held.max != original.max)
            .then_some(Leftover::MaxSize { now: held.max, wanted: original.max }),
    );
    !resize(sides, side, run, sizes, out)
}

/// An undo has left the destination so uneven that Auto Scaling would stop a node undrained. In a
/// managed group EKS would drain it first.
fn would_rebalance(sides: &Sides, run: &Run) -> bool {
    let group = sides.destination();
    matches!(sides.route.destination, GroupName::SelfManaged(_))
        && !group.seen.group.suspended.contains(REBALANCE)
        && run.destination().added() > 0
        && group.instances.iter().any(|it| !run.growth.kept.contains(it.id()))
        && Spread::of(group, |_| true).misplaced() > 0
}

/// Takes our protection off, unless it `stays`, once that lets Auto Scaling terminate nothing. True
/// until then.
fn unprotect(
    sides: &Sides,
    side: usize,
    run: &Run,
    memory: &Memory,
    stays: bool,
    out: &mut Output,
) -> bool {
    let (group, hold) = (&sides.all[side], &run.holds[side]);
    let may_lag = group.seen.read_at < after(hold.protected, READ_LAG_SECONDS);
    let is_left = |it: &&Member| {
        (it.state == "InService" || it.is_on_standby())
            && hold.protection.is_ours(&it.id)
            && (it.protected || may_lag)
            && !memory.nodes.terminated.contains(&it.id)
            && memory.nodes.protected.get(&it.id).is_none_or(|(on, _)| *on)
    };
    let left: Vec<String> =
        group.seen.group.members.iter().filter(is_left).map(|it| it.id.clone()).collect();
    if left.is_empty() {
        return false;
    }
    out.nodes.left.push(Leftover::ScaleInProtection { instances: left.len(), launches: false });
    if stays {
        return false;
    }
    out.nodes.soon();
    if sides.settled[side]
        && kept_size(sides, side, run) == hold.bounds.held.desired
        && !(may_lag && was_denied(sides))
    {
        set_protection(side, &left, false, out);
    }
    true
}

/// After a denied call the protection may never have been set, which a later reading will show.
fn was_denied(sides: &Sides) -> bool {
    sides.destination().context.failure.is_some_and(|failure| failure.lasting)
}

fn awaits_workloads(
    sides: &Sides,
    run: &Run,
    memory: &Memory,
    status: Status,
    out: &mut Output,
) -> bool {
    let (Some(gravest), now) = (memory.nodes.workloads.gravest(), sides.now()) else {
        return false;
    };
    let limit = sides.destination().spec.settings.pod_ready_seconds;
    let until = match (status, memory.nodes.workloads.short_since.get(&gravest.workload)) {
        // The last pods leave with their nodes, some time after the last drain has begun.
        (Status::Succeeded, Some(since)) => after(*since, limit),
        (Status::Failed, _) => after(run.last_progress, limit.min(RECOVERY_SECONDS)),
        _ => after(run.last_progress, limit),
    };
    out.nodes.blocked(format!("{gravest}."));
    out.nodes.by(until, now);
    out.nodes.follow_pods = true;
    now < until
}

/// A success stands only if the workloads are seen to be whole, and so does a rollback.
fn last_word(sides: &Sides, memory: &Memory, mut outcome: Outcome) -> Outcome {
    let doubt = match (sides.destination().cluster, memory.nodes.workloads.gravest()) {
        (Err(why), _) => Cause::new(
            Code::CallFailed,
            format!("The workloads could not be checked at the end: {why}"),
        ),
        (_, Some(it)) => Cause::new(Code::PodNotReady, format!("{it}. Check the pod's events."))
            .about(it.objects()),
        (_, None) => return outcome,
    };
    if outcome.is_success() {
        outcome.cause = doubt.between(&outcome.cause.message, "").about(&outcome.cause.objects);
    }
    if outcome.status != Status::Stopped {
        outcome.status = Status::Failed;
    }
    outcome
}
