//! The health check, applied to one group: what each node gave up, and whether it has come back.

use super::{
    action::Output,
    ending::{Blame, Checked, Failure},
    group::{Group, InstanceStatus},
    memory::{Drain, Memory},
    state::Run,
};
use crate::{
    Cause, Code, after,
    health::{Monitor, Reach, Remedy, Shortfall, Why},
};

/// For the watch to show that a drained node's pods have left.
const WATCH_LAG_SECONDS: u32 = 30;

/// What the workloads that a drained node gave up still need of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Nothing,
    /// It can go, if another node takes its place.
    Successor,
    /// Putting it back in service may be the only way to make them whole.
    Itself,
}

/// Finds the shortfalls, and keeps a clock for each.
pub(super) fn follow(group: &Group, run: &mut Run, memory: &mut Memory, out: &mut Output) {
    let monitor = &mut memory.workloads;
    let Some(scope) = group.scope() else { return monitor.look(None, false) };
    if !monitor.baseline.is_taken() {
        let first = scope.health(&monitor.baseline).first_entries(
            run.began,
            group.nodes.has_drained(),
            &run.counted,
        );
        run.counted.clear();
        monitor.baseline.apply(first);
    }
    // A pod can reach a node in the moment before its cordon.
    for node in group.retiring().filter_map(InstanceStatus::node_name) {
        monitor.note_drain(scope, node, false);
    }
    // Once no old node is left to keep, waiting for a pod that restarts costs only time.
    let is_last_look = run.is_forward() && !group.has_unwanted();
    monitor.look(Some(scope), run.canary().is_some() || is_last_look);
    out.follow_pods = run.canary().is_some();
    if std::mem::replace(&mut memory.was_forward, run.is_forward()) != run.is_forward() {
        monitor.short_since.clear();
    }
    let (is_growing, is_retiring) = (run.capacity.is_growing(group), group.has_retiring());
    let mut stored = std::mem::take(&mut run.short_since);
    monitor.keep_clocks(&mut stored, group.now(), |monitor, it| {
        let is_node_coming =
            is_growing || (is_retiring && need_of(it, run, monitor) < Need::Itself);
        is_node_coming && monitor.remedies.contains_key(&it.workload)
    });
    run.short_since = stored;
    monitor.look_for_scale_downs(group.now(), out);
}

/// Fails if a workload has been short for too long. True while no further drain may start.
pub(super) fn check(
    group: &Group,
    run: &Run,
    monitor: &Monitor,
    out: &mut Output,
) -> Checked<bool> {
    let (limit, now) = (group.spec.settings.pod_ready_seconds, group.now());
    // A rollback cures whatever runs badly on the nodes that it takes away.
    let counts = |it: &&Shortfall| run.is_forward() || it.why == Why::Unscheduled;
    if let Some(it) = monitor.short_for(limit, now).filter(counts).max_by_key(|it| it.on_new_node) {
        let blames_image = run.canary().is_some() || (it.on_new_node && !it.proven);
        let blame = if blames_image { Blame::NewNodes } else { Blame::Other };
        return Err(Failure(blame, it.overdue(limit, &run.goal)));
    }
    monitor.wake_at_limit(limit, now, out);
    Ok(run.is_forward() && monitor.report_worry(limit, now, out))
}

pub(super) fn need_of(shortfall: &Shortfall, run: &Run, monitor: &Monitor) -> Need {
    match (shortfall.why, monitor.remedies.get(&shortfall.workload)) {
        (Why::Ending, _) | (_, Some(Remedy::Removal)) => Need::Nothing,
        (_, Some(Remedy::NewNode(Reach::EveryZone))) => Need::Successor,
        // Without a surge there is no other way to a node in its zone.
        (_, Some(Remedy::NewNode(_))) if run.window.surge == 0 => Need::Successor,
        (Why::Unscheduled, _) => Need::Itself,
        _ if shortfall.is_sure_to_pass() || !run.is_forward() => Need::Nothing,
        _ => Need::Itself,
    }
}

/// The shortfalls of the workloads that an instance gave up, each with what it needs of it.
pub(super) fn needs<'m>(
    instance: &InstanceStatus<'m>,
    run: &'m Run,
    Memory { workloads, .. }: &'m Memory,
) -> impl Iterator<Item = (Need, &'m Shortfall)> {
    let shortfalls =
        instance.node_name().into_iter().flat_map(|node| workloads.shortfalls_of(node));
    shortfalls.map(|it| (need_of(it, run, workloads), it))
}

/// Its drain is over, but the watch has yet to show that, or what became of its pods.
pub(crate) fn seems_occupied(group: &Group, memory: &Memory, instance: &InstanceStatus) -> bool {
    let (Ok(cache), Some(node)) = (group.cluster, instance.node_name()) else { return false };
    let Some(Drain::Done { returned, .. }) = memory.drains.get(node) else { return false };
    let emptied = memory.emptied.get(instance.id());
    emptied.is_some_and(|at| group.now() < after(*at, WATCH_LAG_SECONDS))
        && cache.pods.load(node) > *returned
}

/// A budget that a bad node keeps unmet is the node's fault, and not the budget's.
pub(crate) fn blame_for_blocked_drain(blocked: Cause, group: &Group, monitor: &Monitor) -> Failure {
    let mut shortfalls = monitor.shortfalls.values().filter(|_| group.is_forward);
    let Some(it) = shortfalls.find(|it| it.on_new_node && !it.proven) else {
        return Failure(Blame::Other, blocked);
    };
    let cause = Cause::new(Code::PodNotReady, format!("{it}.")).between("", &blocked.message);
    Failure(Blame::NewNodes, cause.about(it.objects()).about(blocked.objects))
}
