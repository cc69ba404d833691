//! The part of a move that can still be undone: grow, prove a canary, drain and bake.

use super::{
    action::Output,
    bake::bake,
    choose::choose,
    grow::{coming, grow, look_ahead, make_room, plan_size},
    hold::{kept_size, mark_nodes, protect, resize},
    memory::Memory,
    sides::Sides,
    state::{MoveStage, Run},
};
use crate::{
    Cause, Code, Directive, GroupName, after,
    alarms::alarmed,
    fleet::Sizes,
    health::Why,
    mark::Ingress,
    roll::{
        self, Drain,
        canary::MOST_POD_SOURCES,
        ending::{Blame, Failure},
        group::{Group, InstanceStatus, NotReadyReason},
        joins::check_launches,
        retire::{Retirements, may_terminate, retire, tend},
        room::wait_out,
        workloads::{blame_for_blocked_drain, seems_occupied},
    },
};

/// A node that has pods this long after its drain got them afterwards.
const REFILLED_SECONDS: u32 = 30;

pub(super) fn advance(
    sides: &Sides,
    run: &mut Run,
    memory: &mut Memory,
    instance_type: Option<&str>,
    out: &mut Output,
) -> Result<(), Cause> {
    let (destination, now) = (sides.destination(), sides.now());
    if destination.seen.group.deleting {
        return Err(Cause::new(
            Code::NoSuchGroup,
            format!("{} was deleted.", sides.route.destination),
        ));
    }
    alarmed(&destination.seen.firing).map_or(Ok(()), Err)?;
    plan_size(sides, run, memory, instance_type);
    let is_held = hold_groups(sides, run, memory, out);
    if !run.is_protected || destination.cluster.is_err() {
        return Ok(());
    }
    check_destination(sides, run, memory, out)?;
    let hesitates = check_workloads(sides, memory, out)?;
    let foreseen = look_ahead(sides, run, memory);
    let mut is_marked = true;
    for group in &sides.all {
        group.instances.iter().try_for_each(InstanceStatus::check_mark)?;
        is_marked &= mark_nodes(group, memory, |it| it.unwanted, |it| it.unwanted, out);
    }
    let (in_flight, has_left_balancers) = tend_sources(sides, run, memory, out)?;
    let is_proceeding = destination.context.directive == Directive::Proceed;
    let may_drain =
        is_held && is_marked && is_proceeding && !hesitates && destination.knows_volumes();
    let most = match run.stage {
        MoveStage::Canary => {
            usize::from(in_flight.is_empty() && needs_pod_source(sides, run, memory))
        }
        _ => (run.window as usize).saturating_sub(in_flight.len()),
    };
    let is_clear = foreseen.is_none();
    let mut choice =
        choose(sides, run, memory, &in_flight, if may_drain && is_clear { most } else { 0 });
    let lacking =
        foreseen.or_else(|| make_room(sides, run, memory, (&mut choice, in_flight.len()), out));
    // A round in which nothing could be chosen says nothing about room.
    if may_drain || !is_clear || !is_proceeding {
        let failure = lacking.filter(|_| is_proceeding).map(|cause| Failure(Blame::Other, cause));
        wait_out(failure, destination, &mut run.unplaceable_since, &mut out.nodes)
            .map_err(|it| it.1)?;
    }
    for (group, it) in
        sides.old().filter(|(_, it)| choice.chosen.iter().any(|one| one.id() == it.id()))
    {
        out.nodes.actions.extend(retire(group, &run.rules, &mut memory.nodes, it, false));
        run.baking_since = None;
    }
    let is_emptied = sides.old().all(|(group, it)| match it.node {
        Some(_) => it.retiring.is_some(),
        None => !run.joins.may_yet_join(group, it, run.began),
    });
    let is_proving = run.stage == MoveStage::Canary && !is_emptied;
    let is_due = in_flight.is_empty()
        && choice.chosen.is_empty()
        && if is_proving { !needs_pod_source(sides, run, memory) } else { is_emptied };
    if run.stage == MoveStage::Canary && is_due && is_emptied {
        // The canary's pods were all that there were, so one bake does for both.
        run.stage = MoveStage::Draining;
    }
    explain_wait(sides, run, in_flight.is_empty(), out);
    if !bake(sides, run, memory, is_due, out)? {
        return Ok(());
    }
    if is_proving {
        run.joins.strikes = 0;
        run.enter(MoveStage::Draining, now);
        out.nodes.at_once();
    } else if may_drain
        && is_clear
        && has_left_balancers
        && coming(sides, run) == 0
        && !destination.has_retiring()
    {
        if destination.seen.listed {
            run.enter(MoveStage::Finishing, now);
        }
        out.nodes.ask_for_listing();
    }
    Ok(())
}

/// True once nobody can refill a source or shrink any group, and the destination has its size.
fn hold_groups(sides: &Sides, run: &mut Run, memory: &Memory, out: &mut Output) -> bool {
    let protected =
        Vec::from_iter((0..sides.all.len()).map(|side| protect(sides, side, run, memory, out)));
    run.is_protected |= !protected.contains(&false);
    if !run.is_protected || sides.destination().cluster.is_err() {
        return false;
    }
    let mut is_held = protected[sides.last()] && grow(sides, run, out);
    for (side, name) in sides.route.sources.iter().enumerate() {
        let desired = kept_size(sides, side, run);
        is_held &= protected[side] && resize(sides, side, run, fixed_at(name, desired), out);
    }
    is_held
}

pub(super) fn fixed_at(group: &GroupName, size: u32) -> Sizes {
    // EKS takes no maximum of zero.
    let least = u32::from(matches!(group, GroupName::Managed(_)));
    Sizes { min: size, max: size.max(least), desired: size }
}

/// Fails if its instances do not come. One that is alone in not joining is replaced.
fn check_destination(
    sides: &Sides,
    run: &mut Run,
    memory: &mut Memory,
    out: &mut Output,
) -> Result<(), Cause> {
    let (group, nodes, out) = (sides.destination(), &mut memory.nodes, &mut out.nodes);
    if group.capacity() < run.destination().held.desired {
        // AZRebalance keeps trying a zone that has no capacity, which says nothing of a new size.
        check_launches(group, run.began.max(run.destination().asked_at), out)?;
    }
    run.joins.check(
        group,
        (run.growth.size, &sides.route.destination),
        !group.has_new_node(),
        out,
    )?;
    let bad = || group.unwanted().filter(|it| !run.growth.kept.contains(it.id()));
    let Retirements { mut finished, blocked } = tend(group, &run.rules, nodes, bad(), out);
    blocked.map_or(Ok(()), |(_, cause)| Err(cause))?;
    for it in bad().filter(|it| it.retiring.is_none()) {
        out.actions.extend(retire(group, &run.rules, nodes, it, true));
        finished.extend(it.node.is_none().then_some(it));
    }
    out.settled = sides.settled[sides.last()];
    for it in finished {
        if may_terminate(group, &run.rules, nodes, it, out) {
            let (instance, node) = (it.id().to_owned(), it.node_name().map(str::to_owned));
            out.push(roll::Action::Terminate { instance, node, decrement: false });
            (run.last_termination, run.last_progress) = (group.now(), group.now());
        }
    }
    Ok(())
}

/// Fails if a workload has been short for too long. True while no further drain may start.
pub(super) fn check_workloads(
    sides: &Sides,
    memory: &Memory,
    out: &mut Output,
) -> Result<bool, Cause> {
    let (monitor, now) = (&memory.nodes.workloads, sides.now());
    let limit = sides.destination().spec.settings.pod_ready_seconds;
    if let Some(it) = monitor.short_for(limit, now).max_by_key(|it| it.on_new_node) {
        return Err(it.overdue(limit, &sides.route.destination));
    }
    monitor.wake_at_limit(limit, now, &mut out.nodes);
    Ok(monitor.report_worry(limit, now, &mut out.nodes))
}

/// Drives the sources' drains, and gives those that still hold a place in the window. True if all
/// the drained nodes have left their load balancers.
fn tend_sources<'g>(
    sides: &'g Sides<'g>,
    run: &mut Run,
    memory: &mut Memory,
    out: &mut Output,
) -> Result<(Vec<&'g InstanceStatus<'g>>, bool), Cause> {
    let (mut in_flight, mut have_left) = (Vec::new(), true);
    for group in sides.sources() {
        let (refilled, others): (Vec<_>, Vec<_>) =
            group.retiring().partition(|it| is_refilled(sides, memory, it));
        for it in refilled {
            drain_again(group, run, memory, it, out);
            run.baking_since = None;
        }
        let Retirements { finished, blocked } =
            tend(group, &run.rules, &mut memory.nodes, others.into_iter(), &mut out.nodes);
        have_left &= finished.len() == group.retiring().count();
        if let Some((_, cause)) = blocked {
            return Err(blame_for_blocked_drain(cause, group, &memory.nodes.workloads).1);
        }
        for it in
            group.retiring().filter(|it| !memory.handled.contains(it.id())).collect::<Vec<_>>()
        {
            let (node, monitor) = (it.node_name().unwrap_or_default(), &memory.nodes.workloads);
            let is_serving = it.retiring.is_some_and(|it| it.ingress == Some(Ingress::Serving));
            let is_over = memory.nodes.is_drained(node)
                && !is_serving
                && !seems_occupied(group, &memory.nodes, it)
                && monitor
                    .shortfalls_of(node)
                    .all(|it| it.why == Why::Ending || it.is_sure_to_pass());
            if is_over {
                memory.handled.insert(it.id().to_owned());
            } else {
                out.nodes.follow_pods |= memory.nodes.is_drained(node);
                in_flight.push(it);
            }
        }
    }
    Ok((in_flight, have_left))
}

/// The next decision starts the drain, with its full time.
pub(super) fn drain_again(
    group: &Group,
    run: &Run,
    memory: &mut Memory,
    it: &InstanceStatus,
    out: &mut Output,
) {
    out.nodes.actions.extend(retire(group, &run.rules, &mut memory.nodes, it, false));
    memory.nodes.drains.remove(it.node_name().unwrap_or_default());
    memory.handled.remove(it.id());
}

/// Someone has uncordoned an emptied node, or bound a pod to it.
pub(super) fn is_refilled(sides: &Sides, memory: &Memory, it: &InstanceStatus) -> bool {
    let Some(known) = it.node else { return false };
    let Some(Drain::Done { at, returned }) = memory.nodes.drains.get(known.name()) else {
        return false;
    };
    sides.now() >= after(*at, REFILLED_SECONDS)
        && (!known.node.unschedulable || sides.load(it) > *returned)
}

/// No pod that we moved runs on the destination yet, and another node's pods may.
fn needs_pod_source(sides: &Sides, run: &Run, memory: &Memory) -> bool {
    let tried = sides.old().filter(|(_, it)| it.retiring.is_some()).count();
    let is_tested = sides
        .health(memory)
        .is_some_and(|it| sides.new_nodes().any(|node| it.arrivals_on(node, run.began).is_some()));
    let has_pods =
        || sides.old().any(|(group, it)| it.retiring.is_none() && group.workloads_on(it) > 0);
    tried == 0 || (tried < MOST_POD_SOURCES && !is_tested && has_pods())
}

fn explain_wait(sides: &Sides, run: &Run, is_idle: bool, out: &mut Output) {
    let (group, is_idle) = (sides.destination(), is_idle && out.is_idle());
    if group.awaited().any(|it| it.not_ready.is_some_and(NotReadyReason::needs_polling)) {
        out.nodes.soon();
    }
    if is_idle {
        let booting =
            sides.old().filter(|(group, it)| run.joins.may_yet_join(group, it, run.began));
        let mut awaited = group.awaited().chain(booting.map(|(_, it)| it));
        out.nodes.blocked(awaited.next().map(|it| format!("{}.", it.complaint())));
        let unlaunched = || "Auto Scaling has not launched the next instance.".to_owned();
        out.nodes.blocked((coming(sides, run) > 0).then(unlaunched));
    }
}
