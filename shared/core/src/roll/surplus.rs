//! Giving the surge back, by draining named instances.

use super::{
    action::Output,
    capacity::Size,
    group::{Group, InstanceStatus},
    memory::Memory,
    protection::hold_capacity,
    quorum::can_spare,
    retire::{MOST_EDITS, Retirements, may_terminate, retire, tend, terminate},
    state::{Ending, Run},
    workloads::{Need, needs, seems_occupied},
    zones::{REBALANCE, Spread},
};
use crate::{
    READ_LAG_SECONDS, SKEW_SECONDS, after,
    cache::CachedNode,
    clip,
    health::{Unplaceable, Why},
};
use jiff::Timestamp;
use std::collections::BTreeSet;

pub(super) const LAUNCH: &str = "Launch";
pub(crate) const CAUSE_BYTES: usize = 300;
/// Before a stop's deadline, the least that is left for a drain that we could do without.
const SPARE_SECONDS: u32 = 300;
/// Before a stop's deadline, the least that is left to wait for an instance that is booting.
pub(crate) const BOOT_SECONDS: u32 = 90;
/// For a launch that only evens out the zones, one of which may have no capacity.
const LAUNCH_SECONDS: u32 = 120;
/// In place of the moment at which a wait began, once it is over.
const SPENT: Timestamp = Timestamp::UNIX_EPOCH;
/// For the pods of a surplus node to have another, before we leave it in service.
pub(crate) const UNSCHEDULED_SECONDS: u32 = 60;
/// A pod that is not ready on a new node after this long is more than starting.
const BROKEN_SECONDS: u32 = 30;

/// Why an instance could be the one to give back, best reason first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Begun,
    Emptied,
    NewAndUnready,
    Untried,
    Distrusted,
    Nodeless,
    New,
    Old,
}

/// Gives the ids of the instances that are being drained for it, or nothing once it is done.
pub(super) fn give_back<'g>(
    group: &'g Group,
    run: &mut Run,
    memory: &mut Memory,
    ending: &mut Ending,
    out: &mut Output,
) -> Option<BTreeSet<&'g str>> {
    let (original, expected, now) = (run.capacity.original, run.capacity.expected, group.now());
    let (is_short, mut leaving) = (run.capacity.is_short(group), BTreeSet::new());
    hold_capacity(group, run, original.desired, out);
    let has_broken_node = group.instances.iter().any(|it| must_go(group, run, memory, ending, it));
    if expected.desired <= original.desired && !has_broken_node {
        return (rebalance(group, run, memory.replaced, ending, out) || !out.settled)
            .then_some(leaving);
    }
    // A round of rebalancing counts only now, because the request for its surge can be lost.
    ending.misplaced = ending.planned.take().or(ending.misplaced);
    if ending.closing.is_some() {
        return None;
    }
    if awaits_rebalancing_surge(group, run, is_short, ending) {
        out.soon();
        return Some(leaving);
    }
    match is_short && expected.desired > original.desired {
        true => cancel_launches(group, run, out),
        false => run.suspended.resume(LAUNCH, out),
    }
    if !group.knows_volumes() {
        return Some(leaving);
    }
    let (surplus, unplaceable) = choose_surplus(group, run, memory, ending);
    let unplaceable = unplaceable.filter(|_| surplus.is_empty());
    run.unplaceable_since = unplaceable.as_ref().map(|_| run.unplaceable_since.unwrap_or(now));
    if let Some((pod, since)) = unplaceable.zip(run.unplaceable_since) {
        // Nodes that are being released, or are still starting, may bring the room.
        let is_marked =
            group.instances.iter().filter_map(|it| it.node).any(|it| !group.is_reopened(it));
        if !(is_marked || run.capacity.is_growing(group))
            && now >= after(since, UNSCHEDULED_SECONDS)
        {
            ending.stuck = Some(clip(&pod.to_string(), CAUSE_BYTES));
        }
        out.follow_pods = true;
        return Some(leaving);
    }
    if surplus.is_empty() && !is_short {
        // With weights, the last units of the surge may be less than any instance. Auto Scaling
        // terminates nothing that would take the group below its desired capacity.
        let lightest = group.instances.iter().map(InstanceStatus::units).min().unwrap_or_default();
        if group.capacity() < original.desired + lightest && out.settled {
            run.capacity.resize(Size { desired: original.desired, ..expected }, now, out);
        }
        return (!out.settled).then_some(leaving);
    }

    leaving.extend(surplus.iter().filter(|it| it.retiring.is_some()).map(|it| it.id()));
    let (begun, fresh): (Vec<_>, Vec<_>) = surplus.into_iter().partition(|it| it.is_surplus());
    let Retirements { mut finished, blocked } =
        tend(group, &run.rules, memory, begun.into_iter(), out);
    let mut keep = |id: &str, why: &str| {
        ending.stuck = Some(clip(why, CAUSE_BYTES));
        leaving.remove(id);
    };
    blocked.into_iter().for_each(|(id, cause)| keep(id, &cause.message));
    let stranded =
        memory.workloads.short_for(UNSCHEDULED_SECONDS, now).find(|it| it.why == Why::Unscheduled);
    finished.retain(|it| {
        let is_needed = needs(it, run, memory).any(|(need, _)| need > Need::Nothing)
            || seems_occupied(group, memory, it);
        match stranded {
            Some(pod) if is_needed => keep(it.id(), &pod.to_string()),
            None if is_needed => out.soon(),
            _ => {}
        }
        !is_needed
    });
    finished.extend(retire_fresh(group, run, memory, fresh, &leaving, out));
    let mut desired = expected.desired;
    for it in finished {
        if may_terminate(group, &run.rules, memory, it, out) {
            out.push(terminate(group, run, it, desired > original.desired));
            desired = desired.saturating_sub(it.units());
        }
    }
    Some(leaving)
}

/// Whether the instances that were launched to even out the zones may still arrive.
fn awaits_rebalancing_surge(group: &Group, run: &Run, is_short: bool, ending: &mut Ending) -> bool {
    let Some(since) = &mut ending.rebalancing_since else { return false };
    let limit = if is_short { LAUNCH_SECONDS } else { group.spec.join_seconds() };
    // The raise may have arrived long after it was planned.
    let waits = *since != SPENT
        && group.now() < after(run.capacity.changed.max(*since), limit)
        && !run.has_available(group, run.capacity.expected.desired)
        && has_time_to_drain(group, run);
    if !waits {
        // The wait must not start again when the first drain takes capacity away.
        *since = SPENT;
    }
    waits
}

/// Begins to take newly chosen instances out of service. Gives those that have no node to drain.
fn retire_fresh<'g>(
    group: &'g Group,
    run: &Run,
    memory: &mut Memory,
    fresh: Vec<&'g InstanceStatus<'g>>,
    leaving: &BTreeSet<&str>,
    out: &mut Output,
) -> Vec<&'g InstanceStatus<'g>> {
    // Pods need the released nodes to be open before they are evicted again.
    let reopened = (group.instances.iter())
        .all(|it| leaving.contains(it.id()) || it.node.is_none_or(|it| group.is_reopened(it)));
    let may_start = out.settled && !memory.nodes_in_doubt && !group.is_paused();
    // The instance that is to stay in a serving node's place may still be starting.
    let is_starting = |it: &&InstanceStatus| {
        let is_young = |known: &CachedNode| {
            known.node.meta.created.is_some_and(|at| group.now() < after(at, BOOT_SECONDS))
        };
        it.not_ready.is_some()
            && !it.new
            && (run.may_yet_join(group, it) || it.node.is_some_and(is_young))
    };
    let starting =
        group.instances.iter().find(is_starting).filter(|_| has_time_to_drain(group, run));
    let (mut needed, mut nodeless) = (run.capacity.original.desired, Vec::new());
    for it in fresh.into_iter().take(MOST_EDITS) {
        needed += if it.serves() { it.units() } else { 0 };
        if !can_spare(group, it, out) {
            continue;
        }
        if let Some(other) = starting.filter(|_| it.serves() && !run.has_available(group, needed)) {
            out.blocked(format!("{}.", other.complaint()));
            out.soon();
        } else if run.may_yet_join(group, it) && group.has_time(BOOT_SECONDS) {
            out.blocked(format!("{}.", it.complaint()));
        } else if it.node.is_none() && may_start {
            nodeless.push(it);
        } else if it.retiring.is_some() || (may_start && reopened) {
            out.actions.extend(retire(group, &run.rules, memory, it, true));
        }
    }
    nodeless
}

/// It is being given back, or it is a new node that was never proven or that keeps a workload
/// down. Others' scale-ups can bring more of those than the surge.
fn must_go(
    group: &Group,
    run: &Run,
    memory: &Memory,
    ending: &Ending,
    it: &InstanceStatus,
) -> bool {
    let is_reverted = run.switch.as_ref().is_some_and(|switch| switch.reverted);
    let is_untried = run.capacity.is_shared && memory.replaced == 0 && joined_meanwhile(run, it);
    let mut broken =
        memory.workloads.short_for(BROKEN_SECONDS, group.now()).filter(|it| !it.proven);
    it.is_surplus()
        || (it.new
            && ending.distrust_new
            && ending.stuck.is_none()
            && is_reverted
            && has_time_to_drain(group, run)
            && (is_untried
                || (it.node.is_some() && broken.any(|pod| pod.node() == it.node_name()))))
}

fn joined_meanwhile(run: &Run, it: &InstanceStatus) -> bool {
    it.node.and_then(|known| known.node.meta.created) > Some(after(run.began, SKEW_SECONDS))
}

fn has_time_to_drain(group: &Group, run: &Run) -> bool {
    group.has_time(run.rules.balancer_seconds + SPARE_SECONDS)
}

/// Moves the nodes that AZRebalance would otherwise terminate undrained, by one more surge: it
/// lands in the emptiest zones, and is given back from the fullest. True while that is due.
fn rebalance(
    group: &Group,
    run: &mut Run,
    replaced: u32,
    ending: &mut Ending,
    out: &mut Output,
) -> bool {
    let is_possible = run.keep_zones_even
        && ending.closing.is_none()
        && ending.stuck.is_none()
        && !run.capacity.is_short(group)
        && has_time_to_drain(group, run);
    let (moves, now) = (if is_possible { misplaced(group, run) } else { 0 }, group.now());
    // A rollout that replaced nothing does not start now.
    let is_our_doing = replaced > 0 || moves > run.misplaced;
    let is_nearer = ending.misplaced.is_none_or(|before| moves < before);
    let surge = if is_our_doing && is_nearer { moves.min(run.window.surge) } else { 0 };
    let is_undoing = !out.actions.is_empty() || run.suspended.0.contains_key(LAUNCH);
    // While Kubernetes cannot be seen, the surge waits, and so must AZRebalance.
    if surge > 0 && out.settled && !is_undoing && group.cluster.is_ok() && !group.is_paused() {
        ending.rebalancing_since = Some(now);
        if ending.planned.replace(moves).is_none() {
            run.last_progress = now;
        }
        run.capacity.raise_to(run.capacity.original.desired + surge, now, out);
    }
    surge > 0
}

/// How many instances AZRebalance would move if we resumed it.
pub(super) fn misplaced(group: &Group, run: &Run) -> u32 {
    let is_ours = run.suspended.0.contains_key(REBALANCE) && run.window.node == 1;
    if is_ours { Spread::of(group, |_| true).misplaced() } else { 0 }
}

/// The instances that could be given back, cheapest in capacity and pods first.
fn ranked<'g>(
    group: &'g Group,
    run: &Run,
    memory: &Memory,
    ending: &Ending,
) -> Vec<(Rank, &'g InstanceStatus<'g>)> {
    let mut shortfalls = memory.workloads.shortfalls.values();
    let is_whole = run.has_available(group, run.capacity.original.desired)
        && shortfalls.all(|it| it.why == Why::Ending || it.is_sure_to_pass());
    let (distrusts, is_rebalancing) = (ending.distrust_new, ending.rebalancing_since.is_some());
    let rank = |it: &InstanceStatus| {
        let is_drained = it.node_name().is_some_and(|node| memory.is_drained(node));
        match () {
            () if it.is_surplus() => Rank::Begun,
            () if it.retiring.is_some() && is_drained && is_whole && !distrusts => Rank::Emptied,
            () if (it.new || is_rebalancing) && it.not_ready.is_some() => Rank::NewAndUnready,
            () if it.new && distrusts && joined_meanwhile(run, it) => Rank::Untried,
            () if it.new && distrusts => Rank::Distrusted,
            () if it.node.is_none() => Rank::Nodeless,
            () if it.new || joined_meanwhile(run, it) => Rank::New,
            () => Rank::Old,
        }
    };
    // An old node is never given up to keep a new one that has failed.
    let spares_old = distrusts && !is_rebalancing && group.instances.iter().any(|it| it.new);
    let mut ranked: Vec<_> = group.instances.iter().map(|it| (rank(it), it)).collect();
    ranked.retain(|(rank, it)| {
        // Such a node returns to service first, which shows whether the waiting pod needs it.
        let is_needed = it.retiring.is_some()
            && *rank > Rank::Emptied
            && needs(it, run, memory)
                .any(|(need, it)| it.why == Why::Unscheduled && need == Need::Itself);
        !(is_needed || (spares_old && *rank == Rank::Old))
            && (ending.stuck.is_none() || *rank == Rank::Begun || it.node.is_none())
    });
    let load = |it: &InstanceStatus| Some(group.cluster.ok()?.pods.load(it.node_name()?));
    ranked.sort_by_cached_key(|(rank, it)| (*rank, load(it)));
    ranked
}

/// The instances to give back, and a pod that kept one from being chosen.
fn choose_surplus<'g>(
    group: &'g Group,
    run: &Run,
    memory: &Memory,
    ending: &Ending,
) -> (Vec<&'g InstanceStatus<'g>>, Option<Unplaceable>) {
    let (original, mut desired) = (run.capacity.original.desired, run.capacity.expected.desired);
    let (mut ranked, mut capacity) = (ranked(group, run, memory, ending), group.capacity());
    let (mut chosen, mut room, mut unplaceable) = (Vec::new(), None, None);
    let mut choose = |it: &'g InstanceStatus<'g>| {
        let serving = it.node.filter(|_| it.retiring.is_none()).zip(group.scope());
        let pod = serving.and_then(|(known, scope)| {
            let room = room.get_or_insert_with(|| scope.health(&memory.workloads.baseline).room());
            room.vacate(&known.node.meta.name, |_| false).err()
        });
        chosen.extend(pod.is_none().then_some(it));
        pod.map(|pod| unplaceable.get_or_insert(pod)).is_none()
    };
    let mut spread = Spread::of(group, |_| true);
    while desired > original {
        let fits = |it: &InstanceStatus| {
            capacity >= original + it.units() && desired >= group.seen.group.sizes.min + it.units()
        };
        let Some(best) = ranked.iter().position(|(_, it)| fits(it)) else { break };
        // Where the choice is free, it should give AZRebalance nothing to do afterwards.
        let (best_rank, first) = ranked[best];
        let any_will_do = ending.rebalancing_since.is_some() && first.serves();
        let evens = |(rank, it): &(Rank, &InstanceStatus)| {
            (any_will_do || *rank == best_rank) && fits(it) && spread.is_fullest(it)
        };
        let (_, it) = ranked.remove(ranked.iter().position(evens).unwrap_or(best));
        if choose(it) {
            (capacity, desired) = (capacity - it.units(), desired - it.units());
            spread.remove(it);
        }
    }
    for (_, it) in ranked.iter().filter(|(_, it)| must_go(group, run, memory, ending, it)) {
        choose(it);
    }
    (chosen, unplaceable)
}

/// Surge that was never launched has no instance to name, so desired capacity has to be lowered.
/// With launching suspended for longer than reads lag, that leaves no instance over for Auto
/// Scaling to terminate.
fn cancel_launches(group: &Group, run: &mut Run, out: &mut Output) {
    out.soon();
    let is_suspended = run.suspended.suspend(LAUNCH, &group.seen.group, out);
    let since = run.suspended.0.get(LAUNCH).copied().flatten().unwrap_or(run.last_progress);
    if is_suspended && out.settled && group.seen.read_at >= after(since, READ_LAG_SECONDS) {
        let desired = group.capacity().max(run.capacity.original.desired);
        run.capacity.resize(Size { desired, ..run.capacity.expected }, group.now(), out);
    }
}
