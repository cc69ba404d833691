//! How many nodes of another size it takes to stand in for some old ones.

use super::{Health, Role};
use crate::kube::{HOSTNAME_LABEL, Resources};
use foldhash::HashMap;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Demand {
    pub old_nodes: u32,
    /// By the old nodes, beside what their own pods take.
    pub offered: Resources,
    /// By the pods that have to leave them.
    pub moving: Resources,
    /// By the pods that run on the new nodes already.
    pub resident: Resources,
    /// The most nodes that one workload needs because its pods must keep apart.
    pub apart: u32,
}

impl Demand {
    /// With fewer nodes that each have `room`, the pods cannot all run.
    pub fn least(&self, room: Resources) -> u32 {
        (shares(self.moving + self.resident, room).fold(0.0, f64::max).ceil() as u32)
            .max(self.apart)
    }

    /// As much CPU or memory as the old nodes had, whichever takes fewer nodes, so that the
    /// workloads keep their headroom. They also keep a node in each of `zones`.
    pub fn wanted(&self, room: Resources, zones: u32) -> u32 {
        let offered = Resources { gpus: 0, pods: 0, ..self.offered };
        let alike =
            shares(offered, room).reduce(f64::min).map_or(self.old_nodes, |it| it.round() as u32);
        let taken = shares(self.resident, room).fold(0.0, f64::max) as u32;
        alike.saturating_add(taken).max(self.least(room)).max(self.old_nodes.min(zones))
    }
}

/// For each resource that both have, how many times `room` goes into `amount`.
fn shares(amount: Resources, room: Resources) -> impl Iterator<Item = f64> {
    let parts = |it: Resources| [it.cpu_millis, it.memory_bytes, it.gpus, it.pods];
    let pairs = parts(amount).into_iter().zip(parts(room));
    pairs
        .filter(|(amount, room)| *amount > 0 && *room > 0)
        .map(|(amount, room)| amount as f64 / room as f64)
}

impl Health<'_> {
    /// For old nodes that stay in the cluster until all their pods have moved.
    pub fn demand(self) -> Demand {
        let (mut demand, mut apart) = (Demand::default(), HashMap::<&str, u32>::default());
        for node in self.nodes_that(|role| role >= Role::Outdated) {
            demand.old_nodes += 1;
            demand.offered = demand.offered + self.room_when_empty(node);
            for pod in self.replaced_on(&node.meta.name).map(|pod| &*pod.template) {
                demand.moving = demand.moving + pod.shape.footprint();
                if let Some(most) = pod.shape.most_together(HOSTNAME_LABEL, true) {
                    let pods = apart.entry(&pod.workload).or_default();
                    *pods += 1;
                    demand.apart = demand.apart.max(pods.div_ceil(most));
                }
            }
        }
        let resident = self
            .nodes_that(|role| role == Role::New)
            .flat_map(|it| self.pods.movable_on(&it.meta.name));
        Demand { resident: resident.map(|pod| pod.template.shape.footprint()).sum(), ..demand }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(cpus: u64, gibibytes: u64) -> Resources {
        Resources { cpu_millis: cpus * 1000, memory_bytes: gibibytes << 30, gpus: 0, pods: 110 }
    }

    /// Twelve nodes of 8 CPUs and 32 GiB, a quarter full.
    fn twelve() -> Demand {
        let (offered, moving) = (node(8, 32).times(12), node(8, 32).times(3));
        Demand { old_nodes: 12, offered, moving, ..Demand::default() }
    }

    #[test]
    fn the_headroom_is_kept_in_nodes_of_any_size() {
        let slightly_smaller = Resources { cpu_millis: 7910, memory_bytes: 31 << 30, ..node(0, 0) };
        let rooms =
            [node(8, 32), slightly_smaller, node(16, 64), node(2, 8), node(8, 16), node(96, 384)];
        assert_eq!(rooms.map(|room| twelve().wanted(room, 3)), [12, 12, 6, 48, 12, 3]);
        assert_eq!(twelve().wanted(Resources::default(), 3), 12, "a size that is not known");
    }

    #[test]
    fn requests_pod_limits_neighbours_and_anti_affinity_each_ask_for_more() {
        assert_eq!(twelve().wanted(node(8, 4), 3), 24);
        assert_eq!(twelve().wanted(Resources { pods: 11, ..node(8, 32) }, 3), 30);
        assert_eq!(Demand { resident: node(20, 1), ..twelve() }.wanted(node(8, 32), 3), 14);
        assert_eq!(Demand { apart: 10, ..twelve() }.wanted(node(96, 384), 3), 10);
    }
}
