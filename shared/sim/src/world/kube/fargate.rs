//! Fargate: each pod gets a node of its own, with the control plane's version.

use super::{App, drift::COMPUTE_TYPE};
use crate::world::state::State;
use noderoll_core::kube::{Effect, Pod, Taint};
use std::time::Duration;

const PROFILE: &str = "eks.amazonaws.com/fargate-profile";

impl App {
    pub fn on_fargate(self) -> Self {
        self.label(PROFILE, "default")
    }
}

impl State {
    /// False for a pod that no profile selects.
    pub(super) fn schedule_on_fargate(&mut self, pod: &Pod) -> bool {
        if !pod.meta.labels.contains_key(PROFILE) {
            return false;
        }
        let name = format!("fargate-{}", self.next_serial());
        let mut node = self.plain_node(&name, 1);
        node.meta.labels.insert(COMPUTE_TYPE, "fargate");
        node.taints.push(Taint::new(COMPUTE_TYPE, "fargate", Effect::NoSchedule));
        self.add_host(node, None);
        let pod = self.put_pod(Pod { node: Some(name.into()), trouble: None, ..pod.clone() });
        match self.kube.establishing {
            true => self.start_pod(pod),
            false => self.after(self.timings.boot, move |state| {
                if let Some(pod) = state.current(&pod) {
                    state.start_pod(pod);
                }
            }),
        }
        true
    }

    /// The Node outlives its pod for a while.
    pub(super) fn release_fargate_node(&mut self, pod: &Pod) {
        if let Some(node) = pod.node.as_ref().filter(|_| pod.meta.labels.contains_key(PROFILE)) {
            self.later(self.timings.shutdown.max(Duration::from_millis(1)), node, |state, node| {
                if let Some(index) = state.kube.hosts.index(node) {
                    state.set_node_ready(index, false);
                    state.remove_host(index);
                }
            });
        }
    }
}
