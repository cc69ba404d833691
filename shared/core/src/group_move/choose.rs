//! Which of the sources' nodes to drain next.

use super::{
    grow::coming,
    memory::Memory,
    sides::Sides,
    state::{MoveStage, Run},
};
use crate::roll::{
    balancers::{ChosenIngresses, ingresses_on},
    choose::{Choice, MOST_REFUSALS, is_in_doubt},
    group::InstanceStatus,
    retire::MOST_EDITS,
};
use std::cmp::Reverse;

/// Up to `most` nodes whose pods have room. `in_flight` are the drains that are not over.
pub(super) fn choose<'g>(
    sides: &'g Sides<'g>,
    run: &Run,
    memory: &Memory,
    in_flight: &[&'g InstanceStatus<'g>],
    most: usize,
) -> Choice<'g> {
    let (mut choice, most) = (Choice::default(), most.min(share(sides, run)).min(MOST_EDITS));
    let mut open = Vec::from_iter(
        sides.old().filter(|(_, it)| most > 0 && it.retiring.is_none() && it.node.is_some()),
    );
    let (Some(health), Ok(cache), false) =
        (sides.health(memory), sides.destination().cluster, open.is_empty())
    else {
        return choice;
    };
    // What may stop the move is tried while it has cost least, and the more workloads the canary is
    // given, the more it proves.
    open.sort_by_cached_key(|(group, it)| {
        let workloads = if run.stage == MoveStage::Canary { group.workloads_on(it) } else { 0 };
        (!is_in_doubt(&memory.nodes, it), Reverse(workloads), !it.is_interrupted())
    });
    let (mut room, mut chosen_ingresses) =
        (health.room().beside_drained_nodes(), ChosenIngresses::default());
    for (group, it) in open {
        let Some(node) = it.node.map(|known| &known.node.meta.name) else { continue };
        let is_busy = !(choice.chosen.is_empty() && in_flight.is_empty());
        if choice.chosen.len() >= most || (is_busy && choice.refused.len() >= MOST_REFUSALS) {
            break;
        }
        let ingresses = ingresses_on(group, &run.rules, node);
        if chosen_ingresses.is_at_limit(
            &ingresses,
            in_flight.iter().copied(),
            &cache.pods,
            &memory.nodes.workloads,
        ) {
            continue;
        }
        match room.vacate(node, |_| false) {
            Ok(()) => {
                chosen_ingresses.add(ingresses);
                choice.chosen.push(it);
            }
            Err(pod) => choice.refused.push((it, pod)),
        }
    }
    choice
}

/// How many more nodes may go, given how much of the destination is there. Pods that request
/// nothing fit anywhere, and would otherwise all land on its first node.
fn share(sides: &Sides, run: &Run) -> usize {
    let serving = sides.destination().available() as usize;
    let closed = sides.old().filter(|(_, it)| it.retiring.is_some()).count();
    let share = (sides.old().count() * serving).checked_div(serving + coming(sides, run) as usize);
    share.unwrap_or(0).max(serving.min(1)).saturating_sub(closed)
}
