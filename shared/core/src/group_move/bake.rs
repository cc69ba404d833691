//! The two bakes: after the canary's pods have moved, and after all have.

use super::{
    action::Output,
    memory::Memory,
    sides::Sides,
    state::{MoveStage, Run},
};
use crate::{Cause, Code, after, health::Why, roll::joins::CANARY_STRIKES, some_of};

/// True once the moved workloads have been well for long enough. The time starts when `is_due`.
pub(super) fn bake(
    sides: &Sides,
    run: &mut Run,
    memory: &Memory,
    is_due: bool,
    out: &mut Output,
) -> Result<bool, Cause> {
    let (group, monitor, now) = (sides.destination(), &memory.nodes.workloads, sides.now());
    let failing = monitor.shortfalls.values().find(|it| it.on_new_node && it.why == Why::Failing);
    let is_down = !group.has_new_node() && run.total > 0;
    if run.baking_since.is_some() && (failing.is_some() || is_down) {
        run.baking_since = None;
        run.joins.strikes += 1;
        if run.joins.strikes >= CANARY_STRIKES {
            let fault = failing.map_or("no node is ready".to_owned(), ToString::to_string);
            let message =
                format!("{} did not stay well while baking: {fault}.", sides.route.destination);
            return Err(Cause::new(Code::CanaryUnstable, message)
                .about(failing.into_iter().flat_map(|it| it.objects())));
        }
    }
    if !is_due {
        return Ok(false);
    }
    out.nodes.follow_pods = true;
    out.nodes.blocked(monitor.gravest().map(|it| format!("{it}.")));
    if is_down || !monitor.shortfalls.is_empty() {
        return Ok(false);
    }
    if run.baking_since.is_none() {
        run.last_progress = now;
    }
    let baked = after(*run.baking_since.get_or_insert(now), group.spec.settings.bake_seconds);
    out.nodes.by(baked, now);
    if now < baked {
        return Ok(false);
    }
    only_failures(sides, run, memory).map_or(Ok(true), Err)
}

/// Pods that something else has moved, as after a Spot loss, may be in no baseline. If they are all
/// that has tried the destination, they are the verdict on it.
fn only_failures(sides: &Sides, run: &Run, memory: &Memory) -> Option<Cause> {
    let health = sides.health(memory).filter(|_| run.stage == MoveStage::Draining)?;
    let failing = sides.new_nodes().find_map(|node| health.failing_arrivals_on(node, run.began))?;
    let message = format!(
        "No pod that has come to {} is ready, and those of {} are failing. Check their events.",
        sides.route.destination,
        some_of(&failing.workloads, 3)
    );
    (!sides.new_nodes().any(|node| health.has_ready_arrival_on(node, run.began)))
        .then(|| Cause::new(Code::PodNotReady, message).about(&failing.workloads))
}
