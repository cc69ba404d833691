//! One decision: what holds in every stage, and which stage has the say.

use super::{
    action::Output,
    begin::begin,
    close::close,
    ending::{is_stopping, moved, overdue, start_closing, turn_if_due},
    finish::finish,
    forward::advance,
    grow::coming,
    memory::Memory,
    route::Route,
    sides::{Reading, Sides},
    state::{Closing, MoveStage, Run, State},
    undo::undo,
};
use crate::{
    Cause, Code, Directive, Leftover, Outcome, Phase, Status, after,
    lock::LockStatus,
    managed::ended,
    roll::{
        Cluster,
        begin::{NotBegun, wait_or_refuse},
        group::{Group, InstanceStatus},
        report::report_nodes,
    },
    step::{CallFailure, Context},
};
use foldhash::HashSet;
use std::mem::discriminant;

/// `seen` is absent if a group could not be read. The state must be saved before any action.
pub fn decide(
    rollout: &str,
    state: &mut State,
    memory: &mut Memory,
    seen: Option<(&[Reading], Cluster)>,
    context: Context,
) -> Output {
    let mut out = Output::default();
    let taken = seen.into_iter().flat_map(|it| it.0).find_map(|it| match &it.seen.lock {
        LockStatus::Taken(holder) => Some(CallFailure { text: holder.clone(), lasting: false }),
        _ => None,
    });
    match (seen, taken) {
        _ if state.outcome.is_some() => {}
        (None, _) => decide_unseen(state, memory, context, &mut out),
        (_, Some(failure)) => {
            memory.nodes.drains.clear();
            decide_taken(state, memory, failure, context, &mut out);
        }
        (Some((readings, cluster)), None) => {
            let all = Vec::from_iter(
                readings
                    .iter()
                    .map(|it| Group::new(rollout, &it.spec, (&it.seen, cluster), context)),
            );
            let State { route, run, instance_type, waiting_since, .. } = state;
            match run {
                Some(run) => {
                    let sides = observe(route, all, readings, run, memory, &mut out);
                    decide_seen(&sides, run, memory, instance_type.as_deref(), &mut out);
                }
                None => match begin(route, &all, readings) {
                    Ok(first) => {
                        *run = Some(first);
                        out.nodes.at_once();
                    }
                    Err(why) => wait_or_refuse(
                        route.subject().to_string(),
                        waiting_since,
                        why,
                        context,
                        &mut out.nodes,
                    ),
                },
            }
        }
    }
    out.nodes.baseline = memory.nodes.workloads.baseline.take_unsaved();
    state.outcome = state.outcome.take().or(out.nodes.outcome.take());
    out.nodes.outcome.clone_from(&state.outcome);
    out
}

/// Another rollout holds one of the Leases.
fn decide_taken(
    state: &mut State,
    memory: &mut Memory,
    holder: CallFailure,
    context: Context,
    out: &mut Output,
) {
    if state.has_begun() {
        return decide_unseen(state, memory, Context { failure: Some(&holder), ..context }, out);
    }
    let why = NotBegun::Waiting(Cause::new(Code::GroupBusy, holder.text));
    wait_or_refuse(
        state.route.subject().to_string(),
        &mut state.waiting_since,
        why,
        context,
        &mut out.nodes,
    );
}

/// A group could not be read, or is not ours. Only deadlines advance.
fn decide_unseen(state: &mut State, memory: &mut Memory, context: Context, out: &mut Output) {
    let (Some(failure), now, subject) = (context.failure, context.now, state.route.subject())
    else {
        return;
    };
    let State { route, spec, run: Some(run), .. } = state else {
        let why = NotBegun::Waiting(failure.cause());
        return wait_or_refuse(
            subject.to_string(),
            &mut state.waiting_since,
            why,
            context,
            &mut out.nodes,
        );
    };
    out.nodes.blocked(failure.text.clone());
    let overdue = overdue(run, spec, context, &out.nodes.progress.blocker);
    turn_if_due(route, run, memory, overdue, context);
    if let MoveStage::Closing(Closing { outcome, deadline }) = &run.stage
        && deadline.iter().chain(&context.directive.stop_by()).any(|end| now >= *end)
    {
        let status =
            if outcome.status == Status::Stopped { Status::Stopped } else { Status::Failed };
        let mut outcome = Outcome { status, ..outcome.clone() };
        if outcome.cause.code == Code::Moved {
            outcome.cause = failure.cause().between(&outcome.cause.message, "");
        }
        out.nodes.outcome =
            Some(outcome.leaving(subject, [Leftover::Unchecked { why: failure.text.clone() }]));
    }
    report(run, memory, out);
}

fn observe<'a>(
    route: &'a Route,
    all: Vec<Group<'a>>,
    readings: &[Reading],
    run: &mut Run,
    memory: &mut Memory,
    out: &mut Output,
) -> Sides<'a> {
    let settled =
        readings.iter().zip(&mut run.holds).map(|(Reading { seen, is_updating, .. }, hold)| {
            let is_over = seen.group.deleting || hold.is_emptied;
            (is_over || hold.bounds.reconcile(seen.group.sizes, *is_updating, seen.read_at))
                && seen.read_at >= memory.nodes.quiet_until
        });
    let mut sides = Sides { route, all, settled: settled.collect() };
    memory.nodes.nodes_in_doubt &= !sides.destination().seen.listed;
    sides.classify(run, memory);
    let is_first_look = memory.nodes.reported.is_empty();
    for group in &sides.all {
        report_nodes(group, &run.joins, is_first_look, &mut memory.nodes, &mut out.nodes);
    }
    let (group, now) = (sides.destination(), sides.now());
    out.nodes.blocked(group.context.failure.map(|failure| failure.text.clone()));
    if let Err(why) = group.cluster {
        out.nodes.blocked(why.to_owned());
        out.nodes.by(after(now, 2), now);
    } else {
        let retiring =
            sides.all.iter().flat_map(Group::retiring).filter_map(InstanceStatus::node_name);
        let retiring: HashSet<&str> = retiring.collect();
        memory.nodes.drains.retain(|node, _| retiring.contains(node.as_str()));
        out.nodes.list_nodes = memory.nodes.nodes_in_doubt;
    }
    for (name, reading) in route.groups().zip(readings) {
        out.nodes.blocked(reading.failed_resize.as_ref().map(|it| ended(it, &name.to_string())));
    }
    if let Some((name, _)) = route.groups().zip(readings).find(|(_, it)| it.is_updating) {
        out.nodes.blocked(format!("EKS is updating {name}."));
    }
    if sides.settled.contains(&false) {
        out.nodes.soon();
    }
    follow_workloads(&sides, run, memory, out);
    sides
}

/// Finds the shortfalls, and keeps a clock for each.
fn follow_workloads(sides: &Sides, run: &mut Run, memory: &mut Memory, out: &mut Output) {
    let (monitor, now) = (&mut memory.nodes.workloads, sides.now());
    let Some(scope) = sides.destination().scope() else { return monitor.look(None, false) };
    if !monitor.baseline.is_taken() {
        // A lost move that we took over may have reopened the nodes that it drained.
        let has_drained = run.began < run.rules.resumed
            || sides.old().any(|(_, it)| it.node.is_some_and(|known| known.is_retiring()));
        let first = scope.health(&monitor.baseline).first_entries(
            run.began,
            has_drained,
            &Default::default(),
        );
        monitor.baseline.apply(first);
    }
    // A pod can reach a node in the moment before its cordon. A node that stays keeps its own pods.
    let retiring =
        sides.all.iter().flat_map(Group::retiring).filter(|it| !it.new || it.is_surplus());
    let interrupted = sides.old().map(|(_, it)| it).filter(|it| it.is_interrupted());
    retiring
        .chain(interrupted.filter(|_| run.is_forward()))
        .filter_map(InstanceStatus::node_name)
        .for_each(|node| monitor.note_drain(scope, node, false));
    // Where nothing else is left to do, waiting for a pod that restarts costs only time.
    let is_strict = run.stage == MoveStage::Canary
        || (run.can_be_undone() && sides.old().all(|(_, it)| it.retiring.is_some()));
    monitor.look(Some(scope), is_strict);
    let is_growing = run.can_be_undone() && coming(sides, run) > 0;
    monitor.keep_clocks(&mut run.short_since, now, |monitor, it| {
        is_growing && monitor.remedies.contains_key(&it.workload)
    });
    monitor.look_for_scale_downs(now, &mut out.nodes);
}

fn decide_seen(
    sides: &Sides,
    run: &mut Run,
    memory: &mut Memory,
    instance_type: Option<&str>,
    out: &mut Output,
) {
    let (route, context, now) = (sides.route, sides.destination().context, sides.now());
    let (stage, is_stopping) = (discriminant(&run.stage), is_stopping(context));
    let was_closing = matches!(run.stage, MoveStage::Closing(_));
    let mut trouble = memory.nodes.workloads.baseline_lost.clone().filter(|_| run.is_forward());
    match run.stage.clone() {
        _ if trouble.is_some() => {}
        MoveStage::Canary | MoveStage::Draining if is_stopping => {}
        MoveStage::Canary | MoveStage::Draining => {
            trouble = advance(sides, run, memory, instance_type, out).err()
        }
        MoveStage::Finishing => match finish(sides, run, memory, out) {
            Ok(true) => start_closing(run, memory, moved(sides, run), now),
            result => trouble = result.err(),
        },
        MoveStage::Undoing(mut undoing) => match undo(sides, run, &mut undoing, memory, out) {
            Some(outcome) => start_closing(run, memory, outcome, now),
            None => run.stage = MoveStage::Undoing(undoing),
        },
        MoveStage::Closing(closing) => close(sides, run, &closing, memory, out),
    }
    let overdue = overdue(run, sides.destination().spec, context, &out.nodes.progress.blocker);
    turn_if_due(route, run, memory, trouble.or(overdue), context);
    if stage != discriminant(&run.stage) {
        if !run.is_forward() {
            out.drop_actions();
        }
        out.nodes.at_once();
    }
    if sides.destination().cluster.is_ok() && !was_closing {
        // A later process has to drain the emptied nodes again, and they still count meanwhile.
        let is_emptied =
            |it: &InstanceStatus| sides.load(it) == 0 || memory.handled.contains(it.id());
        let left = sides.old().filter(|(_, it)| it.retiring.is_none() || !is_emptied(it)).count();
        memory.nodes.replaced = run.total.saturating_sub(left as u32);
    }
    report(run, memory, out);
    let is_resting =
        sides.old().all(|(_, it)| it.retiring.is_none() || memory.handled.contains(it.id()));
    if context.directive == Directive::Pause && run.can_be_undone() && is_resting {
        out.nodes.progress.phase = Phase::Paused;
    }
}

fn report(run: &Run, memory: &Memory, out: &mut Output) {
    let progress = &mut out.nodes.progress;
    let is_moved = run.holds.iter().rev().skip(1).all(|hold| hold.is_emptied);
    progress.replaced = if is_moved { run.total } else { memory.nodes.replaced };
    (progress.total, progress.phase) = (run.total, run.phase());
}
