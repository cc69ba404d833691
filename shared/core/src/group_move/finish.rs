//! Taking the emptied sources to zero.
//!
//! Every instance is protected from scale-in, and loses that only with a fresh proof that it is
//! empty. So the lower size, which for a managed group has to go through EKS, ends no other.

use super::{
    action::Output,
    close::restore_bounds,
    forward::{check_workloads, drain_again, fixed_at, is_refilled},
    hold::{is_protected, protect, resize, set_protection},
    memory::Memory,
    sides::Sides,
    state::Run,
};
use crate::{
    Cause, NodeEvent, NodeStep,
    drain::Selection,
    fleet::Sizes,
    health::{Role, Why},
    roll::{
        Drain,
        group::InstanceStatus,
        retire::{Retirements, may_terminate, retire, tend},
        workloads::seems_occupied,
    },
};

/// True once a reading has shown every source at zero.
pub(super) fn finish(
    sides: &Sides,
    run: &mut Run,
    memory: &mut Memory,
    out: &mut Output,
) -> Result<bool, Cause> {
    if sides.destination().cluster.is_err() {
        return Ok(false);
    }
    out.nodes.follow_pods = true;
    check_workloads(sides, memory, out)?;
    protect(sides, sides.last(), run, memory, out);
    let is_turn_taken = give_next_turn(sides, run, memory, out);
    for side in 0..sides.last() {
        if !(run.holds[side].is_emptied || is_turn_taken) {
            let is_proven = prove_empty(sides, side, run, memory, out)?;
            shrink(sides, side, run, memory, is_proven, out);
        }
    }
    // EKS takes a while for each change, so the destination's runs beside the sources' last.
    if sides.old().all(|(_, it)| memory.given_up.contains(it.id())) {
        restore_bounds(sides, sides.last(), run, memory, out);
    }
    Ok(run.holds[..sides.last()].iter().all(|hold| hold.is_emptied))
}

/// Its drain left pods that tolerate the cordon, and its turn to lose them has not come.
fn awaits_turn(memory: &Memory, it: &InstanceStatus) -> bool {
    it.node_name().is_some_and(|node| {
        matches!(memory.nodes.drains.get(node), Some(Drain::Done { returned: 1.., .. }))
            && !memory.selections.contains_key(node)
    })
}

/// Pods that tolerate the cordon move only when their node ends. So their nodes go last, when no
/// emptied node is left to land on, and one at a time. True if one was given its turn just now.
fn give_next_turn(sides: &Sides, run: &mut Run, memory: &mut Memory, out: &mut Output) -> bool {
    let (group, monitor) = (sides.destination(), &memory.nodes.workloads);
    let is_calm = monitor.shortfalls.is_empty()
        && !group.nodes.roles.values().any(|role| *role == Role::Ending);
    let next = sides
        .old()
        .next()
        .filter(|_| is_calm && sides.old().all(|(_, it)| awaits_turn(memory, it)));
    let Some((group, it)) = next else { return false };
    memory.selections.extend(it.node_name().map(|node| (node.to_owned(), Selection::All)));
    drain_again(group, run, memory, it, out);
    run.last_progress = sides.now();
    true
}

/// Gives up each instance that is proven empty. True once only those that await a turn are left.
fn prove_empty(
    sides: &Sides,
    side: usize,
    run: &Run,
    memory: &mut Memory,
    out: &mut Output,
) -> Result<bool, Cause> {
    let group = &sides.all[side];
    // One instance can wait long for the others, and until its protection is off it can be saved.
    for it in &group.instances {
        if is_protected(group, memory, it.member)
            && is_refilled(sides, memory, it)
            && memory.given_up.remove(it.id())
        {
            drain_again(group, run, memory, it, out);
            return Ok(false);
        }
    }
    let is_open = |memory: &Memory, it: &InstanceStatus| {
        !(memory.given_up.contains(it.id()) || awaits_turn(memory, it))
    };
    let open = Vec::from_iter(group.instances.iter().filter(|it| is_open(memory, it)));
    let Retirements { mut finished, blocked } =
        tend(group, &run.rules, &mut memory.nodes, open.iter().copied(), &mut out.nodes);
    blocked.map_or(Ok(()), |(_, cause)| Err(cause))?;
    // Auto Scaling may have replaced an instance since the last drain.
    for it in open.iter().filter(|it| it.retiring.is_none()) {
        out.nodes.actions.extend(retire(group, &run.rules, &mut memory.nodes, it, false));
        match run.joins.may_yet_join(group, it, run.began) {
            true => out.nodes.blocked(format!("{}.", it.complaint())),
            false => finished.extend(it.node.is_none().then_some(*it)),
        }
    }
    out.nodes.settled = sides.settled[side];
    for it in finished {
        let node = it.node_name().unwrap_or_default();
        let has_moved_pods =
            memory.selections.contains_key(node) || !memory.handled.contains(it.id());
        let mut shortfalls = memory.nodes.workloads.shortfalls_of(node);
        let is_needed = shortfalls
            .any(|it| it.why == Why::Failing || (has_moved_pods && it.why != Why::Ending));
        drop(shortfalls);
        if is_needed || seems_occupied(group, &memory.nodes, it) {
            out.nodes.blocked(memory.nodes.workloads.gravest().map(|it| format!("{it}.")));
            out.nodes.soon();
        } else if may_terminate(group, &run.rules, &mut memory.nodes, it, &mut out.nodes) {
            memory.given_up.insert(it.id().to_owned());
            let (instance, node) = (it.id().to_owned(), it.node_name().map(str::to_owned));
            out.nodes.events.push(NodeEvent {
                at: group.now(),
                instance,
                node,
                step: NodeStep::Terminated,
            });
        }
    }
    Ok(!group.instances.iter().any(|it| is_open(memory, it)))
}

/// Lowers the side's size to what is not given up, once that `is_proven` to be all that stays.
fn shrink(
    sides: &Sides,
    side: usize,
    run: &mut Run,
    memory: &Memory,
    is_proven: bool,
    out: &mut Output,
) {
    let group = &sides.all[side];
    let is_held = protect(sides, side, run, memory, out);
    if !(is_held && is_proven) {
        return;
    }
    let leaving =
        group.instances.iter().map(|it| it.member).filter(|it| memory.given_up.contains(&it.id));
    let protected = leaving.filter(|it| it.state == "InService" && is_protected(group, memory, it));
    let protected: Vec<String> = protected.map(|member| member.id.clone()).collect();
    if !protected.is_empty() {
        return set_protection(side, &protected, false, out);
    }
    let sizes = match group.units(|it| !memory.given_up.contains(it.id())) {
        0 => Sizes { min: 0, max: run.holds[side].bounds.original.max, desired: 0 },
        staying => fixed_at(&sides.route.sources[side], staying),
    };
    let is_resized = resize(sides, side, run, sizes, out);
    run.holds[side].is_emptied = is_resized && group.instances.is_empty();
    let lingering =
        group.instances.iter().find(|it| is_resized && memory.given_up.contains(it.id()));
    out.nodes.blocked(lingering.map(|it| format!("Auto Scaling has not begun to terminate {it}.")));
    out.nodes.soon();
}
