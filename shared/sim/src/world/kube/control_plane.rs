//! API servers that run on the cluster's own nodes, and go down with them.

use crate::world::state::{Answer, Flaw, Refusal, State, WorldEvent};
use noderoll_ports::{Fault, cluster::Readiness};

impl State {
    pub(super) fn add_api_server(&mut self, host: usize) {
        self.kube.control_plane.servers.push(host);
        self.kube.control_plane.etcd_members += usize::from(self.kube.establishing);
        self.check_api();
    }

    /// A server is a static pod, so an image that breaks pods breaks it too.
    fn serves(&self, index: usize) -> bool {
        let host = &self.kube.hosts.all[index];
        host.alive
            && host.flaw != Some(Flaw::BreaksPods)
            && !self.kube.control_plane.ailing.contains(&index)
    }

    /// The API needs a majority of etcd, and one server that a load balancer still uses.
    pub fn check_api(&mut self) {
        let plane = &self.kube.control_plane;
        if plane.servers.is_empty() || self.kube.establishing {
            return;
        }
        let serving: Vec<_> = plane.servers.iter().filter(|index| self.serves(**index)).collect();
        let quorum = serving.len() > plane.etcd_members / 2;
        let reachable = serving.iter().any(|index| {
            self.kube.hosts.all[**index].instance.as_ref().is_none_or(|id| self.is_reachable(id))
        });
        let down = !(quorum && reachable);
        if std::mem::replace(&mut self.kube.control_plane.down, down) != down {
            self.kube.store.break_watches();
            self.record(if down { WorldEvent::ApiDown } else { WorldEvent::ApiUp });
        }
    }

    pub(super) fn reach_api(&self) -> Answer<()> {
        match self.kube.control_plane.down {
            true => Err(Refusal(Fault::Unavailable, "connection refused".to_owned())),
            false => Ok(()),
        }
    }

    pub(super) fn readiness(&self, node: &str) -> Answer<Readiness> {
        let index = (self.kube.hosts.index(node))
            .ok_or_else(|| Refusal(Fault::NotFound, format!("nodes \"{node}\" not found")))?;
        let plane = &self.kube.control_plane;
        Ok(if plane.ailing.contains(&index) {
            Readiness::NotReady("[-]etcd failed".to_owned())
        } else if plane.servers.contains(&index) && self.serves(index) {
            Readiness::Ready
        } else {
            Readiness::NotReady("connection refused".to_owned())
        })
    }
}
