//! Whether the control plane can spare a node.

use super::{
    action::Output,
    group::{Group, InstanceStatus},
};

/// Always true of a worker. If not, it reports what is in the way.
pub(super) fn can_spare(group: &Group, instance: &InstanceStatus, out: &mut Output) -> bool {
    let Some(objection) = objection(group, instance) else { return true };
    out.blocked(objection);
    out.soon();
    false
}

fn objection(group: &Group, instance: &InstanceStatus) -> Option<String> {
    let (size, seen) = (group.spec.control_plane?, group.seen);
    let cache = match group.cluster {
        Ok(cache) => cache,
        Err(why) => return Some(why.to_owned()),
    };
    let mut ready = 0;
    for peer in cache.nodes().filter(|peer| Some(peer.name()) != instance.node_name()) {
        let Some(probe) = seen.api_servers.get(peer.name()) else { continue };
        let id = peer.node.instance_id().unwrap_or_default();
        let member = seen.group.members.iter().any(|member| member.id == id);
        match probe {
            // A peer that still answers on its way out is no part of the majority.
            _ if (member && group.get(id).is_none()) || peer.is_retiring() || peer.leaving => {}
            None => ready += 1,
            Some(_) if seen.ended.contains(id) => {}
            Some(why) => {
                let peer = peer.node.reference();
                return Some(format!("The API server on {peer} is not ready ({why})."));
            }
        }
    }
    let majority = if group.spec.expects_downtime() { 0 } else { size / 2 + 1 };
    let needed = majority.max(size.saturating_sub(1));
    (ready < needed).then(|| {
        format!("Only {ready} of the {needed} API servers that must outlast {instance} are ready.")
    })
}
