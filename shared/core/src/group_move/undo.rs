//! The way back: reopen the sources, return the pods, and give back what the move launched.
//!
//! The destination's other nodes stay, and lose only the pods that came to them during the move.

use super::{
    action::{Action, Output},
    close::CLOSING_SECONDS,
    ending::undone,
    hold::{mark_nodes, protect, resize},
    memory::Memory,
    sides::Sides,
    state::{Goal, Run, Undoing},
};
use crate::{
    Outcome, READ_LAG_SECONDS, after, clip,
    drain::{Arrivals, Selection},
    fleet::Sizes,
    health::{Health, Remedy, Room, WORRYING_SECONDS, Why},
    kube::Text,
    roll::{
        self, Drain, OnFailure,
        group::{InstanceStatus, NotReadyReason},
        retire::{MOST_EDITS, Retirements, may_terminate, retire, start_drain, tend},
        surplus::{BOOT_SECONDS, CAUSE_BYTES, UNSCHEDULED_SECONDS},
        workloads::seems_occupied,
    },
    some_of,
};
use std::collections::BTreeSet;

/// Keeps each batch of calls short, so that its reading is still fresh at the end.
const MOST_GIVEN_BACK: usize = 50;
/// For the old nodes to pass their load balancers' checks. With AWS's defaults that takes 150 s.
const TARGET_SECONDS: u32 = 180;

/// Gives the outcome once all is done that can be.
pub(super) fn undo(
    sides: &Sides,
    run: &mut Run,
    undoing: &mut Undoing,
    memory: &mut Memory,
    out: &mut Output,
) -> Option<Outcome> {
    let group = sides.destination();
    let is_halted = undoing.failure.is_some() && group.spec.settings.on_failure == OnFailure::Halt;
    if is_halted {
        undoing.stuck = Some("OnFailure is halt".to_owned());
    }
    if is_halted || !run.is_protected {
        return Some(undone(sides.route, run, undoing, None, None));
    }
    // Lasting refusals end the undo, so after one the pods return before the next resize.
    let has_pods_to_return = undoing.stuck.is_none()
        && (!memory.selections.is_empty()
            || group.unwanted().any(|it| sides.load(it) > 0 && !is_drained(memory, it)));
    let is_resized = !(memory.is_resize_refused && has_pods_to_return)
        && lower_minimum(sides, run, undoing, memory, out);
    if group.cluster.is_err() {
        return None;
    }
    out.nodes.follow_pods = true;
    // Pods need the old nodes to be open before they are evicted again.
    let mut is_marked = true;
    for source in sides.sources() {
        is_marked &= mark_nodes(source, memory, |_| false, |_| false, out);
    }
    follow_returns(sides, run, undoing, memory);
    let returning = Vec::from_iter(memory.selections.keys().cloned());
    let stays_closed = |it: &InstanceStatus| match it.is_surplus() {
        true => it.unwanted,
        false => returning.iter().any(|node| Some(&**node) == it.node_name()),
    };
    is_marked &= mark_nodes(group, memory, |_| true, stays_closed, out);
    give_back(sides, run, undoing, memory, is_resized, out);
    if !(is_marked && group.knows_volumes()) {
        return None;
    }
    let is_stuck = start_drains(sides, run, undoing, memory, out);
    let is_left = |it: &InstanceStatus| {
        it.retiring.is_some() || (it.unwanted && (it.node.is_none() || !is_stuck))
    };
    // A watch that lags has yet to show the last pods that came to the nodes that stay.
    let caught_up = after(undoing.since, READ_LAG_SECONDS);
    let may_lag = !run.growth.kept.is_empty() && sides.now() < caught_up;
    if may_lag {
        out.nodes.by(caught_up, sides.now());
    }
    let is_over = is_resized
        && !may_lag
        && out.is_idle()
        && !group.instances.iter().any(is_left)
        && !awaits_targets(sides, undoing, out);
    is_over.then(|| undone(sides.route, run, undoing, remaining(sides, run, memory), None))
}

/// Names the moved workloads that still have pods on the destination.
fn remaining(sides: &Sides, run: &Run, memory: &Memory) -> Option<String> {
    let health = sides.health(memory)?;
    let arrivals = sides.new_nodes().filter_map(|node| health.arrivals_on(node, run.began));
    let workloads = BTreeSet::from_iter(arrivals.flat_map(|it| it.workloads));
    (!workloads.is_empty()).then(|| clip(&some_of(workloads, 3), CAUSE_BYTES))
}

fn is_drained(memory: &Memory, it: &InstanceStatus) -> bool {
    it.node_name().is_some_and(|node| memory.nodes.is_drained(node))
}

/// Lowers the minimum to the size to return to, and calls off launches that have not happened.
/// True once a reading has shown that.
fn lower_minimum(
    sides: &Sides,
    run: &mut Run,
    undoing: &mut Undoing,
    memory: &Memory,
    out: &mut Output,
) -> bool {
    let (side, group) = (sides.last(), sides.destination());
    let is_protected = protect(sides, side, run, memory, out);
    let (bounds, max) = (run.destination(), run.destination().held.max);
    let (desired, added) = (bounds.held.desired, bounds.added());
    if sides.settled[side] {
        let size = match undoing.goal {
            // An autoscaler would replace each node of its own that we took, without end.
            Some(was) => was.size + (desired + was.added).saturating_sub(was.desired + added),
            None => desired.saturating_sub(added).max(bounds.original.desired),
        };
        undoing.goal = Some(Goal { size: size.max(bounds.original.min).min(max), desired, added });
    } else if let Some(goal) = &mut undoing.goal {
        goal.desired = desired.min(goal.desired);
    }
    match undoing.size() {
        Some(_) if bounds.added() == 0 => sides.settled[side],
        Some(size) if is_protected => {
            let desired = group.capacity().clamp(size, max.max(size));
            resize(sides, side, run, Sizes { min: size, max, desired }, out)
        }
        _ => false,
    }
}

/// Follows the drains of the nodes that stay. Each is reopened as soon as its own is over.
fn follow_returns(sides: &Sides, run: &Run, undoing: &mut Undoing, memory: &mut Memory) {
    let group = sides.destination();
    memory.selections.retain(|node, _| group.retiring().any(|it| it.node_name() == Some(node)));
    for it in group.retiring().filter(|it| !it.is_surplus()) {
        let Some(node) = it.node_name().filter(|node| memory.selections.contains_key(*node)) else {
            continue;
        };
        match memory.nodes.drains.get(node) {
            None => start_drain(group, &run.rules, &mut memory.nodes, it),
            Some(Drain::Due(_) | Drain::Recheck(_) | Drain::Running(_)) => {}
            Some(ended) => {
                if let Drain::Blocked(cause) = ended {
                    undoing.stuck = Some(clip(&cause.message, CAUSE_BYTES));
                    undoing.is_blocked = true;
                }
                undoing.drained.insert(it.id().to_owned());
                memory.selections.remove(node);
            }
        }
    }
}

/// Terminates, by name, each launched instance that is empty and that no workload still needs.
fn give_back(
    sides: &Sides,
    run: &mut Run,
    undoing: &mut Undoing,
    memory: &mut Memory,
    is_resized: bool,
    out: &mut Output,
) {
    let (group, nodes, now) = (sides.destination(), &mut memory.nodes, sides.now());
    let mut spare = |id: &str, why: &str| {
        undoing.spared.insert(id.to_owned());
        undoing.stuck = Some(clip(why, CAUSE_BYTES));
    };
    let leaving = group.unwanted().filter(|it| it.is_surplus());
    let Retirements { mut finished, blocked } =
        tend(group, &run.rules, nodes, leaving, &mut out.nodes);
    undoing.is_blocked |= blocked.is_some();
    blocked.into_iter().for_each(|(id, cause)| spare(id, &cause.message));
    finished.retain(|it| {
        let monitor = &nodes.workloads;
        let mut is_needed = seems_occupied(group, nodes, it);
        for pod in monitor.shortfalls_of(it.node_name().unwrap_or_default()) {
            let is_young = |seconds| now < after(monitor.short_since[&pod.workload], seconds);
            is_needed |= match pod.why {
                Why::Unscheduled
                    if monitor.remedies.get(&pod.workload) == Some(&Remedy::Removal) =>
                {
                    false
                }
                Why::Unscheduled if !is_young(UNSCHEDULED_SECONDS) => {
                    spare(it.id(), &pod.to_string());
                    true
                }
                Why::Unscheduled => true,
                // Waiting for it keeps the next drain from taking its siblings too.
                Why::Starting | Why::Missing => !pod.on_new_node && is_young(WORRYING_SECONDS),
                Why::Ending | Why::Failing => false,
            };
        }
        if is_needed {
            out.nodes.soon();
        }
        !is_needed
    });
    for it in group.unwanted().filter(|it| it.node.is_none()) {
        match run.joins.may_yet_join(group, it, run.began)
            && group.has_time(BOOT_SECONDS + CLOSING_SECONDS)
        {
            true => out.nodes.blocked(format!("{}.", it.complaint())),
            false => finished.push(it),
        }
    }
    out.nodes.settled = is_resized;
    let Sizes { min, mut desired, .. } = run.destination().held;
    for it in finished.into_iter().take(MOST_GIVEN_BACK) {
        if desired >= min + it.units()
            && may_terminate(group, &run.rules, nodes, it, &mut out.nodes)
        {
            let (instance, node) = (it.id().to_owned(), it.node_name().map(str::to_owned));
            out.on_groups.push(Action::GiveBack { instance, node, units: it.units() });
            (desired, run.last_termination) = (desired - it.units(), now);
            // Pods that came back end with their node, so such a node goes alone.
            if sides.load(it) > 0 {
                break;
            }
        }
    }
}

/// An old node that has been registered again has yet to pass its load balancer's checks.
fn awaits_targets(sides: &Sides, undoing: &Undoing, out: &mut Output) -> bool {
    let mut returning =
        sides.old().filter(|(_, it)| matches!(it.not_ready, Some(NotReadyReason::Target(..))));
    let awaited = returning.next().filter(|_| sides.now() < after(undoing.since, TARGET_SECONDS));
    let Some((_, it)) = awaited else { return false };
    out.nodes.blocked(format!("{}.", it.complaint()));
    out.nodes.soon();
    true
}

/// What to take from a node.
enum Turn {
    Whole,
    Part(Arrivals),
}

/// Starts as many drains as the window allows, first where pods are failing. True if a launched
/// node has to stay, because its pods cannot leave or have nowhere to go.
fn start_drains(
    sides: &Sides,
    run: &mut Run,
    undoing: &mut Undoing,
    memory: &mut Memory,
    out: &mut Output,
) -> bool {
    let (group, now, is_early) =
        (sides.destination(), sides.now(), awaits_targets(sides, undoing, out));
    let Some(health) = sides.health(memory) else { return false };
    let in_flight = group.retiring().filter(|it| {
        let (node, monitor) = (it.node_name().unwrap_or_default(), &memory.nodes.workloads);
        let is_over = is_drained(memory, it) && monitor.shortfalls_of(node).next().is_none();
        monitor.moved_from(node).is_none_or(|it| !it.is_empty())
            && !(is_over && memory.is_resize_refused)
    });
    let mut width = (run.window as usize).saturating_sub(in_flight.count());
    let is_failing = |it: &InstanceStatus| {
        it.node_name().is_some_and(|node| health.failing_arrivals_on(node, run.began).is_some())
    };
    let mut open = Vec::from_iter(
        group.instances.iter().filter(|it| it.retiring.is_none() && it.node.is_some()),
    );
    open.sort_by_cached_key(|it| (!is_failing(it), !it.unwanted));
    let (mut room, mut turns, mut refused) = (health.room(), Vec::new(), None);
    for it in open {
        let has_pods = sides.load(it) > 0;
        let is_spared = (is_early || (has_pods && undoing.is_blocked)) && !is_failing(it);
        if turns.len() >= MOST_EDITS || (has_pods && width == 0) || is_spared {
            continue;
        }
        let Some(node) = it.node.map(|known| &known.node.meta.name) else { continue };
        let turn = match it.unwanted.then(|| room.vacate(node, |_| false)) {
            Some(Ok(())) => Some(Turn::Whole),
            whole => {
                let is_kept = whole.is_none() || is_failing(it);
                refused = refused.or(whole.and_then(Result::err));
                let is_due = is_kept && !undoing.drained.contains(it.id());
                is_due.then(|| returnable(health, &mut room, node, run)).flatten().map(Turn::Part)
            }
        };
        width -= usize::from(has_pods && turn.is_some());
        turns.extend(turn.map(|turn| (it, turn)));
    }
    drop(room);
    let refused = refused.filter(|_| turns.is_empty() && !group.has_retiring());
    for (it, turn) in turns {
        let Some(known) = it.node else { continue };
        match turn {
            Turn::Whole => {
                out.nodes.actions.extend(retire(group, &run.rules, &mut memory.nodes, it, true))
            }
            Turn::Part(arrivals) => {
                // It stays in its load balancers, as a node with ingress pods does.
                let edit = group.marker(known).retire(now, false, Vec::new(), true).keep();
                let (instance, node) = (it.id().to_owned(), known.name().to_owned());
                memory.selections.insert(node.clone(), Selection::Arrivals(arrivals));
                out.nodes.push(roll::Action::Retire { instance, node, edit });
            }
        }
    }
    run.unplaceable_since = refused.as_ref().map(|_| run.unplaceable_since.unwrap_or(now));
    let Some((pod, since)) = refused.zip(run.unplaceable_since) else {
        return undoing.is_blocked && !is_early;
    };
    out.nodes.blocked_until(format!("{pod}."), after(since, UNSCHEDULED_SECONDS));
    let is_stuck = now >= after(since, UNSCHEDULED_SECONDS);
    undoing.stuck = is_stuck.then(|| clip(&pod.to_string(), CAUSE_BYTES)).or(undoing.stuck.take());
    is_stuck
}

/// The node's arrivals if they have room elsewhere, or else those that are failing anyway.
fn returnable<'a>(
    health: Health<'a>,
    room: &mut Room<'a>,
    node: &'a Text,
    run: &Run,
) -> Option<Arrivals> {
    let all = health.arrivals_on(node, run.began)?;
    room.vacate_arrivals(node, &all)
        .is_ok()
        .then_some(all)
        .or_else(|| health.failing_arrivals_on(node, run.began))
}
