//! Karpenter, as far as it starts more nodes like its present ones for pods that fit nowhere.

use crate::world::{
    World,
    state::{Flaw, State, UpgradeFault, WorldEvent},
};
use noderoll_core::kube::{HOSTNAME_LABEL, Meta, NODE_POOL_LABEL, Node};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

const SCAN: Duration = Duration::from_secs(10);

impl World {
    /// Does nothing in a cluster that has none of Karpenter's nodes.
    pub fn add_provisioner(&self) {
        self.with(|state| {
            let usable = state.kube.store.layout.nodes().filter(|it| it.ready && !it.unschedulable);
            let kinds: BTreeMap<_, _> = usable
                .filter_map(|node| {
                    let pool = node.meta.labels.get(NODE_POOL_LABEL)?;
                    Some(((pool, node.zone(), node.allocatable), Arc::clone(node)))
                })
                .collect();
            let samples: Vec<Arc<Node>> = kinds.into_values().collect();
            if !samples.is_empty() {
                state.after(SCAN, |state| state.provision_nodes(samples));
            }
        });
    }
}

impl State {
    /// Karpenter looks again once the nodes that it has asked for are there.
    fn provision_nodes(&mut self, samples: Vec<Arc<Node>>) {
        let wanted = samples.iter().filter(|_| !self.kube.queue.parked.is_empty());
        let mut wanted = wanted.map(|it| (Arc::clone(it), self.nodes_wanted_like(&it.meta.name)));
        let mut pause = SCAN;
        if let Some((sample, count)) = wanted.find(|(_, count)| *count > 0) {
            let group = sample.meta.labels.get(NODE_POOL_LABEL).unwrap_or_default().to_owned();
            self.record(WorldEvent::Autoscaled { group, change: count as i32 });
            pause += self.timings.boot;
            self.after(self.timings.boot, move |state| {
                (0..count).for_each(|_| state.add_node_like(&sample))
            });
        }
        self.after(pause, |state| state.provision_nodes(samples));
    }

    pub(super) fn add_node_like(&mut self, sample: &Node) {
        let name = format!("provisioned-{}", self.next_serial());
        let mut node = Node {
            meta: Meta {
                labels: sample.meta.labels.clone(),
                created: Some(self.now),
                ..Meta::named("", &name)
            },
            provider_id: format!("aws:///i-{name}").into(),
            ready: true,
            ready_since: Some(self.now),
            unschedulable: false,
            ..sample.clone()
        };
        node.meta.labels.insert(HOSTNAME_LABEL, name);
        // The sample may be cordoned or unwell, and a new node is neither.
        node.taints.retain(|it| !it.awaits_agent() && !it.key.starts_with("node.kubernetes.io/"));
        if let Some(version) = self.kube.karpenter.version {
            node.kubelet_version = format!("v{version}.0").into();
        }
        let index = self.add_host(node, None);
        let is_bad = self.aws.eks.versions.faults.contains(&UpgradeFault::NewPoolNodesBreakPods);
        self.kube.hosts.all[index].flaw = is_bad.then_some(Flaw::BreaksPods);
        self.place_daemons_on(index);
    }
}
