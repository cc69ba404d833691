//! Plays a drawn cluster's neighbours.

use super::{Neighbour, checker::InvariantChecker, queue, scenario::WORKERS};
use crate::events;
use noderoll_ports::Clock;
use std::time::Duration;
use tokio::time::sleep;

/// Keeps their deliveries' names apart from those of mishaps.
const FIRST_DELIVERY: usize = 100;

impl InvariantChecker {
    pub async fn play(self, number: usize, at: Duration, neighbour: Neighbour) {
        sleep(at).await;
        let world = self.world();
        // In a move they take the source and the destination in turn.
        let moved = self.before.moved.get(number % 2);
        let group = moved.map_or(WORKERS, |it| &it.name);
        let machines = world.running(group);
        let mut nodes = machines.iter().filter_map(|machine| world.node(&machine.node_name));
        let first_size =
            moved.or(self.before.group.as_ref()).map_or(1, |group| group.sizes.desired);
        let may_shrink = matches!(neighbour, Neighbour::Policy(..0) | Neighbour::Schedule(_));
        // What they do to a cluster that we are not working on is not ours to answer for.
        if !nodes.any(|node| node.meta.annotations.contains_key("noderoll.io/roll"))
            || (may_shrink && moved.is_none() && world.group(group).sizes.desired <= first_size)
        {
            return;
        }
        self.note(format!("NEIGHBOUR {neighbour:?}"));
        self.note_act(neighbour);
        let pick =
            |index: usize| machines.get(index % machines.len().max(1)).map(|it| it.id.as_str());
        let event = match neighbour {
            Neighbour::Scale(replicas) => return world.scale("web", replicas),
            Neighbour::Deploy { works } => return world.deploy("web", works),
            Neighbour::JobFinishes => {
                let pods = world.pods_of("report");
                let running = pods.iter().find(|pod| pod.is_healthy());
                return running.into_iter().for_each(|pod| world.finish_pod(pod));
            }
            Neighbour::Policy(change) => return world.trigger_policy(group, change),
            Neighbour::Schedule(change) => {
                return world.run_scheduled_action(group, first_size.saturating_add_signed(change));
            }
            Neighbour::SpotLoss(index) => pick(index)
                .inspect(|id| world.interrupt(id))
                .map(|id| events::spot(id, world.now())),
            Neighbour::RebalanceNotice(index) => {
                pick(index).map(|id| events::rebalance(id, world.now()))
            }
            Neighbour::MaintenanceNotice(index) => {
                pick(index).map(|id| events::scheduled(&[id], world.now()))
            }
        };
        if let Some(body) = event {
            queue::deliver(self.stack.clone(), FIRST_DELIVERY + number, body).await;
        }
    }
}
