//! Which nodes to drain next: as many as the window allows, and only where their pods have room.

use super::{
    balancers::{ChosenIngresses, ingresses_on},
    canary::{could_be_pod_source, is_kept_for_canary, needs_pod_source},
    group::{Group, InstanceStatus},
    memory::Memory,
    retire::MOST_EDITS,
    state::Run,
    workloads::{Need, needs},
    zones::ZoneQueue,
};
use crate::health::{Reach, Room, Unplaceable};

/// Finding that a node's pods have no room takes a look at every other node. So while there is
/// other work, the search ends after this many.
pub(crate) const MOST_REFUSALS: usize = 64;

#[derive(Default)]
pub(crate) struct Choice<'g> {
    pub chosen: Vec<&'g InstanceStatus<'g>>,
    /// The nodes that were passed over for want of room.
    pub refused: Vec<(&'g InstanceStatus<'g>, Unplaceable)>,
}

struct Chooser<'g, 'r> {
    group: &'g Group<'g>,
    run: &'r Run,
    memory: &'r Memory,
    /// Made on first use.
    room: Option<Room<'r>>,
    ingresses: ChosenIngresses<'g>,
    choice: Choice<'g>,
}

impl<'g: 'r, 'r> Chooser<'g, 'r> {
    /// Says whether the instance was chosen.
    fn consider(&mut self, instance: &'g InstanceStatus<'g>) -> bool {
        let (group, monitor) = (self.group, &self.memory.workloads);
        if let Some((known, scope)) = instance.node.zip(group.scope()) {
            let ingresses = ingresses_on(group, &self.run.rules, known.name());
            if self.ingresses.is_at_limit(&ingresses, group.retiring(), scope.pods, monitor) {
                return false;
            }
            let can_wait: fn(&Reach) -> bool = match self.run.window_now() {
                window if window.surge == 0 => |_| true,
                window if window.unavailable > 0 => |reach| *reach == Reach::EveryZone,
                _ => |_| false,
            };
            let room = self.room.get_or_insert_with(|| scope.health(&monitor.baseline).room());
            if let Err(pod) = room.vacate(&known.node.meta.name, can_wait) {
                self.choice.refused.push((instance, pod));
                return false;
            }
            self.ingresses.add(ingresses);
        }
        self.choice.chosen.push(instance);
        true
    }

    fn is_done(&self, most: usize) -> bool {
        let Choice { chosen, refused } = &self.choice;
        let is_last_hope = || chosen.is_empty() && is_at_rest(self.group, self.run, self.memory);
        chosen.len() >= most || (refused.len() >= MOST_REFUSALS && !is_last_hope())
    }
}

pub(super) fn choose<'g>(group: &'g Group, run: &Run, memory: &Memory) -> Choice<'g> {
    let (room, ingresses, choice) = Default::default();
    let mut chooser = Chooser { group, run, memory, room, ingresses, choice };
    let (window, is_master) = (run.window_now(), group.spec.control_plane.is_some());
    let open = || group.unwanted().filter(|it| it.retiring.is_none());
    // These hold no capacity that we count on, so they need no place in the window.
    let is_uncounted =
        |it: &&InstanceStatus| (it.is_interrupted() && !is_master) || it.member.is_warm();
    for instance in open().filter(is_uncounted) {
        if !chooser.is_done(window.width().max(1) as usize) {
            chooser.consider(instance);
        }
    }
    let is_canary = run.canary().is_some();
    let most = if is_canary || is_master { 1 } else { MOST_EDITS };
    let retiring = group.units(|it| it.retiring.is_some());
    if (is_canary && !needs_pod_source(group, run)) || (most == 1 && retiring > 0) {
        return chooser.choice;
    }

    let tolerated = if run.is_rolling_back() { run.missing_at_start } else { 0 };
    let floor =
        run.capacity.original.desired.saturating_sub(window.unavailable.saturating_add(tolerated));
    let mut spare = group.available().saturating_sub(floor);
    let mut width = window.width().saturating_sub(retiring);

    // A node that does not count may still run pods, so those too go a window at a time.
    let unlaunched = run.capacity.expected.desired.saturating_sub(group.capacity());
    let coming = group.units(InstanceStatus::is_awaited) + unlaunched;
    let mut width_for_broken = width.saturating_sub(coming.saturating_sub(tolerated));
    let broken =
        open().filter(|it| !it.serves() && !is_uncounted(it) && !run.may_yet_join(group, it));
    let has_pod_source = is_canary && open().any(|it| it.serves() && it.units() <= spare);
    for it in broken.filter(|_| !has_pod_source || is_master) {
        if it.units() <= width_for_broken && !chooser.is_done(most) && chooser.consider(it) {
            width_for_broken -= it.units();
            width -= it.units();
        }
    }
    if spare.min(width) > 0 {
        let mut queue = ZoneQueue::new(group, in_order(group, run, memory), is_canary);
        while let Some(it) = queue.pop(spare.min(width)).filter(|_| !chooser.is_done(most)) {
            if chooser.consider(it) {
                spare -= it.units();
                width -= it.units();
            }
        }
    }
    chooser.choice
}

/// The serving nodes that are next to go, the first of them last.
fn in_order<'g>(group: &'g Group, run: &Run, memory: &Memory) -> Vec<&'g InstanceStatus<'g>> {
    let mut instances: Vec<_> = group.unwanted().filter(|it| it.serves()).collect();
    let mut prefer = |is_better: &dyn Fn(&InstanceStatus) -> bool| {
        if instances.iter().any(|it| is_better(it)) {
            instances.retain(|it| is_better(it));
        }
    };
    // What may stop the rollout is tried while it has cost least.
    prefer(&|it| is_in_doubt(memory, it));
    prefer(&|it| run.canary().is_none() || could_be_pod_source(group, run, it));
    instances.reverse();
    if run.canary().is_some() {
        // The more workloads the canary is given, the more it proves.
        instances.sort_by_cached_key(|it| group.workloads_on(it));
    }
    instances
}

/// It has a pod that only an autoscaler could find a place for.
pub(crate) fn is_in_doubt(memory: &Memory, instance: &InstanceStatus) -> bool {
    let forecast = memory.forecast.as_ref().zip(instance.node_name());
    forecast.is_some_and(|((_, forecast), node)| forecast.in_doubt.contains(node))
}

/// Neither a new node nor the end of a drained one is about to make room.
pub(super) fn is_at_rest(group: &Group, run: &Run, memory: &Memory) -> bool {
    let is_kept = |instance: &InstanceStatus| {
        needs(instance, run, memory).any(|(need, it)| {
            need == Need::Itself && memory.workloads.remedies.contains_key(&it.workload)
        }) || (is_kept_for_canary(group, run, instance)
            && memory.emptied.contains_key(instance.id()))
    };
    !run.capacity.is_growing(group) && group.retiring().all(is_kept)
}
