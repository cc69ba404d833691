//! One decision: what holds in every stage, and which stage has the say.

use super::{
    action::Output,
    begin::{NotBegun, begin, wait_or_refuse},
    ending::{Blame, Checked, Failure, fail, stop},
    group::{Group, InstanceStatus},
    memory::Memory,
    observation::{Cluster, Observation},
    readiness::classify,
    replace::replace,
    report::report_nodes,
    restore::restore,
    state::{Overdue, RollStage, Run, State},
    workloads,
};
use crate::{
    Cause, Code, Leftover, Phase, after,
    lock::LockStatus,
    span,
    step::{CallFailure, Context},
};
use foldhash::HashSet;

/// `seen` is absent if the group could not be read. The state must be saved before any action.
pub fn decide(
    rollout: &str,
    state: &mut State,
    memory: &mut Memory,
    seen: Option<(&Observation, Cluster)>,
    context: Context,
) -> Output {
    let mut out = Output::default();
    match seen {
        _ if state.outcome.is_some() => {}
        None => decide_unseen(state, memory, context, &mut out),
        Some((Observation { lock: LockStatus::Taken(holder), .. }, _)) if state.has_begun() => {
            memory.drains.clear();
            let failure = Some(&CallFailure { text: holder.clone(), lasting: false });
            decide_unseen(state, memory, Context { failure, ..context }, &mut out);
        }
        Some((seen, cluster)) => {
            let group = Group::new(rollout, &state.spec, (seen, cluster), context);
            match &mut state.run {
                Some(run) => decide_seen(group, run, memory, &mut out),
                None => match begin(&group) {
                    Ok(run) => {
                        state.run = Some(run);
                        out.at_once();
                    }
                    Err(why) => wait_or_refuse(
                        state.spec.subject(),
                        &mut state.waiting_since,
                        why,
                        context,
                        &mut out,
                    ),
                },
            }
        }
    }
    out.baseline = memory.workloads.baseline.take_unsaved();
    state.outcome = state.outcome.take().or(out.outcome.take());
    out.outcome.clone_from(&state.outcome);
    out
}

/// The group could not be read, or is not ours. Only deadlines advance.
fn decide_unseen(state: &mut State, memory: &mut Memory, context: Context, out: &mut Output) {
    let (Some(failure), now, stop_by) = (context.failure, context.now, context.directive.stop_by())
    else {
        return;
    };
    let State { spec, run: Some(run), .. } = state else {
        return wait_or_refuse(
            state.spec.subject(),
            &mut state.waiting_since,
            NotBegun::Waiting(failure.cause()),
            context,
            out,
        );
    };
    if stop_by.is_some() || run.ending().is_some() {
        memory.drains.clear();
    }
    out.blocked(failure.text.clone());
    match (run.overdue(spec, context), run.ending()) {
        (overdue, Some(ending)) => {
            let (end, size) = (ending.deadline(stop_by), run.capacity.original);
            if overdue.is_some() || end.is_some_and(|end| now >= end) {
                let (desired, max, text) = (size.desired, size.max, &failure.text);
                let why =
                    format!("desired capacity should be {desired} and the maximum {max}; {text}");
                out.outcome = Some(
                    ending.outcome.clone().leaving(spec.subject(), [Leftover::Unchecked { why }]),
                );
            }
            end.into_iter().for_each(|end| out.by(end, now));
        }
        _ if stop_by.is_some() => stop(run, spec, memory.replaced, now),
        (Some(overdue), _) => {
            let before = if overdue == Overdue::Stalled { "The time ran out." } else { "" };
            fail(run, spec, Failure(Blame::Launches, failure.cause().between(before, "")), now);
        }
        (None, _) => {}
    }
    (out.progress.replaced, out.progress.total) = (memory.replaced, run.total);
    out.progress.phase = run.phase();
}

fn decide_seen(mut group: Group, run: &mut Run, memory: &mut Memory, out: &mut Output) {
    let (seen, now) = (group.seen, group.now());
    memory.nodes_in_doubt &= !seen.listed;
    out.settled = seen.group.deleting
        || run.capacity.reconcile(&seen.group, seen.activities.as_deref(), seen.read_at);
    out.settled &= seen.read_at >= memory.quiet_until;
    classify(&mut group, run, memory);
    let group = &group;
    let is_first_look = memory.reported.is_empty();
    report_nodes(group, &run.joins, is_first_look, memory, out);
    let old = group.instances.iter().filter(|it| !it.new && !it.member.is_warm()).count();
    memory.replaced = run.total.saturating_sub(old as u32);
    if !out.settled {
        out.soon();
    }
    out.blocked(group.context.failure.map(|failure| failure.text.clone()));
    if let Err(why) = group.cluster {
        out.blocked(why.to_owned());
        out.by(after(now, 2), now);
    } else {
        let retiring: HashSet<_> = group.retiring().filter_map(InstanceStatus::node_name).collect();
        memory.drains.retain(|node, _| retiring.contains(node.as_str()));
        out.list_nodes = memory.nodes_in_doubt;
    }
    workloads::follow(group, run, memory, out);
    let overdue = run.overdue(group.spec, group.context);
    if run.ending().is_some() {
        restore(group, run, memory, overdue.is_some(), out);
    } else if group.stop_by().is_some() {
        stop(run, group.spec, memory.replaced, now);
        out.at_once();
    } else if let Err(failure) = advance(group, run, memory, overdue, out) {
        fail(run, group.spec, failure, now);
        out.at_once();
    }
    (out.progress.replaced, out.progress.total) = (memory.replaced, run.total);
    out.progress.phase = match () {
        () if run.paused && !group.has_retiring() => Phase::Paused,
        () if run.stage == RollStage::Replacing && !group.has_unwanted() => Phase::Verifying,
        () => run.phase(),
    };
}

fn advance(
    group: &Group,
    run: &mut Run,
    memory: &mut Memory,
    overdue: Option<Overdue>,
    out: &mut Output,
) -> Checked {
    if let Some(cause) = &memory.workloads.baseline_lost {
        return Err(Failure(Blame::Other, cause.clone()));
    }
    // Past a deadline this is a dry run, to learn what is in the way.
    out.settled &= overdue.is_none();
    replace(group, run, memory, out)?;
    let Some(overdue) = overdue else { return Ok(()) };
    out.actions.clear();
    let blocker = out.progress.blocker.clone().unwrap_or_default();
    let waited = span(run.patience_seconds(group.spec).into());
    let stalled = format!("Nothing moved for {waited}. {blocker}");
    let never_joined =
        run.canary().is_some() && group.awaited().next().is_some() && group.cluster.is_ok();
    Err(match overdue {
        Overdue::Denied => Failure(Blame::Other, Cause::new(Code::CallRefused, blocker)),
        Overdue::Stalled if never_joined => {
            Failure(Blame::NewNodes, Cause::new(Code::NodeNotJoined, stalled))
        }
        Overdue::Stalled => Failure(Blame::Launches, Cause::new(Code::Stalled, stalled)),
    })
}
