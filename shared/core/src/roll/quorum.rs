//! Whether the control plane can spare a node.

use super::{planner::Turn, roster::Seat};

impl Turn<'_> {
    /// Nothing for a worker, or when `seat` may go. Otherwise what is in the way.
    pub fn quorum_objection(&self, seat: &Seat) -> Option<String> {
        let size = self.spec.control_plane?;
        let census = match self.view.cluster {
            Ok(census) => census,
            Err(why) => return Some(why.to_owned()),
        };
        let mut ready = 0;
        for peer in census.nodes().filter(|peer| Some(peer.name()) != seat.node_name()) {
            let Some(probe) = self.view.api_servers.get(peer.name()) else { continue };
            let id = peer.node.instance_id().unwrap_or_default();
            let member = self.view.group.members.iter().any(|member| member.id == id);
            // A peer that still answers on its way out is no part of the majority.
            let departing =
                (member && self.roster.get(id).is_none()) || peer.is_retiring() || peer.leaving;
            match probe {
                _ if departing => {}
                None => ready += 1,
                Some(_) if self.view.ended.contains(id) => {}
                Some(why) => {
                    let peer = peer.node.reference();
                    return Some(format!("The API server on {peer} is not ready ({why})."));
                }
            }
        }
        let majority = if self.spec.expects_downtime() { 0 } else { size / 2 + 1 };
        let needed = majority.max(size.saturating_sub(1));
        (ready < needed).then(|| {
            format!("Only {ready} of the {needed} API servers that must outlast {seat} are ready.")
        })
    }
}
