//! Proves the first new node, by moving an old node's pods to it and letting them bake.
//!
//! With a surge, that old node, the pod source, is kept until the canary has passed. A bad image
//! then costs no node at all.

use super::{
    action::Output,
    ending::{Blame, Checked, Failure},
    group::{Group, InstanceStatus},
    joins::CANARY_STRIKES,
    memory::Memory,
    state::{Canary, RollStage, Run},
    workloads::{Need, need_of, seems_occupied},
};
use crate::{Cause, Code, after, health::Why};

/// If this many old nodes are drained and no pod lands on the canary, it passes without one.
pub(crate) const MOST_POD_SOURCES: usize = 3;

/// Others' launches prove nothing, so once the canary is known only it counts.
fn is_up(group: &Group, run: &Run) -> bool {
    match run.canary().and_then(|canary| group.get(canary.instance.as_ref()?)) {
        Some(canary) => canary.serves(),
        None => !run.capacity.is_growing(group) && group.has_new_node(),
    }
}

pub(super) fn could_be_pod_source(group: &Group, run: &Run, it: &InstanceStatus) -> bool {
    group.workloads_on(it) > 0 && !was_pod_source(run, it)
}

/// Its pods all went elsewhere, so it returns to service and another node is drained.
pub(super) fn was_pod_source(run: &Run, it: &InstanceStatus) -> bool {
    run.canary().is_some_and(|canary| {
        canary.tried.contains(it.id()) && canary.pod_source.as_deref() != Some(it.id())
    })
}

pub(super) fn needs_pod_source(group: &Group, run: &Run) -> bool {
    let has_none = |it: &Canary| {
        it.drained.is_none() && it.pod_source.as_ref().is_none_or(|id| group.get(id).is_some())
    };
    run.canary().is_some_and(has_none)
        && !group.has_retiring()
        && if run.window.surge > 0 { is_up(group, run) } else { !run.capacity.is_growing(group) }
}

/// Without a surge the first pod source has to go, or there would be no canary.
pub(super) fn is_kept_for_canary(group: &Group, run: &Run, it: &InstanceStatus) -> bool {
    run.canary().is_some_and(|canary| canary.pod_source.as_deref() == Some(it.id()))
        && it.node.is_some()
        && !it.is_interrupted()
        && (run.window.surge > 0 || group.has_new_node())
}

pub(super) fn judge_canary(
    group: &Group,
    run: &mut Run,
    memory: &Memory,
    out: &mut Output,
) -> Checked {
    let (now, monitor) = (group.now(), &memory.workloads);
    let (RollStage::Canary(canary), Some(scope)) = (&mut run.stage, group.scope()) else {
        return Ok(());
    };
    let get = |id: &Option<String>| group.get(id.as_ref()?);
    if get(&canary.instance).is_none_or(|it| it.unwanted) {
        canary.instance = group.awaited().next().map(|it| it.id().to_owned());
    }
    let (mut canary, source) = (canary.clone(), get(&canary.pod_source));
    let is_emptied = match source {
        None => canary.pod_source.is_some() || !group.has_unwanted(),
        Some(source) => source.node_name().is_some_and(|node| memory.is_drained(node)),
    };
    canary.drained = canary.drained.or(is_emptied.then_some(now));

    let unready = get(&canary.instance).filter(|it| !it.serves());
    let shortfalls = monitor.shortfalls.values();
    let open = shortfalls
        .filter(|it| it.why == Why::Starting || need_of(it, run, monitor) == Need::Itself);
    let gravest = open.max_by_key(|it| (it.on_new_node, it.why));
    let fault = unready.map(InstanceStatus::complaint).or(gravest.map(ToString::to_string));
    let is_unasked = unready.and_then(InstanceStatus::node_name).is_some_and(|node| {
        group.spec.control_plane.is_some() && !group.seen.api_servers.contains_key(node)
    });
    let has_failed = !(is_up(group, run) || is_unasked)
        || gravest.is_some_and(|it| it.on_new_node && it.why == Why::Failing);
    let is_well = is_up(group, run) && fault.is_none();
    let is_due = is_well && canary.drained.is_some() && canary.baking_since.is_none();
    // A scale-down can take away, in the middle of the bake, the pods that were to prove it.
    let is_untested = is_well
        && canary.drained.is_some()
        && !scope.health(&monitor.baseline).new_nodes_run_pods();

    if canary.baking_since.is_some() && has_failed {
        canary.baking_since = None;
        run.joins.strikes += 1;
        if run.joins.strikes >= CANARY_STRIKES {
            let fault = fault.unwrap_or_else(|| "it was terminated".to_owned());
            let message = format!("The canary did not stay well while baking: {fault}.");
            let instance = canary.instance.map(|id| format!("Instance/{id}"));
            return Err(Failure(
                Blame::NewNodes,
                Cause::new(Code::CanaryUnstable, message).about(instance),
            ));
        }
    } else if is_due && source.is_some_and(|it| seems_occupied(group, memory, it)) {
        out.soon();
    } else if is_untested
        && canary.tried.len() + 1 < MOST_POD_SOURCES
        && group.unwanted().any(|it| it.serves() && could_be_pod_source(group, run, it))
    {
        canary.tried.extend(canary.pod_source.take());
        (canary.drained, canary.baking_since, run.last_progress) = (None, None, now);
        out.at_once();
    } else if is_due {
        (canary.baking_since, run.last_progress) = (Some(now), now);
    } else {
        out.blocked(fault.map(|fault| format!("{fault}.")));
    }

    match canary.baking_since.map(|since| after(since, group.spec.settings.bake_seconds)) {
        Some(baked) if is_well && now >= baked => {
            run.joins.strikes = 0;
            run.enter(RollStage::Replacing, now);
        }
        baked => {
            baked.into_iter().for_each(|baked| out.by(baked, now));
            run.stage = RollStage::Canary(canary);
        }
    }
    Ok(())
}
