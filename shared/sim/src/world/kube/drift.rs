//! Karpenter and Auto Mode, as far as they replace nodes after the cluster's version has changed.
//!
//! A budget's schedule is taken to be always in force.

use super::{api::modified, nodes::set_cordon};
use crate::world::{
    World,
    state::{Answer, Refusal, State, ZONES},
};
use noderoll_core::{
    Amount,
    kube::{HOSTNAME_LABEL, Meta, NODE_POOL_LABEL, Node, Resources, Text, ZONE_LABEL},
    upgrade::{ClusterFacts, NodeClass, NodePool},
};
use noderoll_ports::Fault;
use serde_json::json;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub(super) const COMPUTE_TYPE: &str = "eks.amazonaws.com/compute-type";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

fn pool_of(node: &Node) -> &str {
    node.meta.labels.get(NODE_POOL_LABEL).unwrap_or_default()
}

impl World {
    /// One of Karpenter's, with the default budget and an alias.
    pub fn add_node_pool(&self, name: &str, nodes: u32) {
        self.edit_facts(|facts| {
            let (name, budgets) = (name.to_owned(), vec![json!({"nodes": "10%"})]);
            facts.classes.push(NodeClass {
                name: name.clone(),
                alias: Some("al2023@latest".to_owned()),
                images: Vec::new(),
            });
            facts.pools.push(NodePool {
                class: name.clone(),
                name,
                budgets,
                ..NodePool::default()
            });
        });
        self.add_nodes(name, nodes, &[(NODE_POOL_LABEL, name)]);
    }

    pub fn add_auto_mode_pool(&self, name: &str, nodes: u32) {
        self.add_nodes(name, nodes, &[(NODE_POOL_LABEL, name), (COMPUTE_TYPE, "auto")]);
    }

    /// They have the cluster's present version, and no instance.
    pub fn add_nodes(&self, prefix: &str, count: u32, labels: &[(&str, &str)]) {
        for (number, zone) in (0..count).zip(ZONES.iter().cycle()) {
            let mut node = self.with(|state| state.plain_node(&format!("{prefix}-{number}"), 110));
            labels
                .iter()
                .chain(&[(ZONE_LABEL, *zone)])
                .for_each(|(key, value)| node.meta.labels.insert(*key, *value));
            self.add_object(node);
        }
    }

    pub fn edit_facts(&self, edit: impl FnOnce(&mut ClusterFacts)) {
        self.with(|state| {
            edit(&mut state.kube.facts);
            state.wake_karpenter();
        });
    }

    pub fn node_pool(&self, name: &str) -> NodePool {
        self.with(|state| state.kube.facts.pools.iter().find(|it| it.name == name).cloned())
            .expect("a known pool")
    }
}

impl State {
    pub(super) fn plain_node(&self, name: &str, pods: u64) -> Node {
        Node {
            meta: Meta {
                labels: [(HOSTNAME_LABEL, name)].into(),
                created: Some(self.now),
                ..Meta::named("", name)
            },
            ready: true,
            ready_since: Some(self.now),
            kubelet_version: format!("v{}.0", self.aws.eks.cluster.version).into(),
            os: "linux".into(),
            allocatable: Resources {
                cpu_millis: 8000,
                memory_bytes: 32 << 30,
                pods,
                ..Resources::default()
            },
            ..Node::default()
        }
    }

    pub(super) fn serve_pool(&mut self, wanted: &NodePool) -> Answer<()> {
        let version = self.next_serial().to_string();
        let pool = self.kube.facts.pools.iter_mut().find(|it| it.name == wanted.name);
        let pool = pool.ok_or_else(|| {
            Refusal(Fault::NotFound, format!("nodepools \"{}\" not found", wanted.name))
        })?;
        if pool.resource_version != wanted.resource_version {
            return Err(modified());
        }
        (pool.budgets, pool.is_marked, pool.resource_version) =
            (wanted.budgets.clone(), wanted.is_marked, version);
        self.wake_karpenter();
        Ok(())
    }

    pub fn notice_cluster_version(&mut self) {
        let version = self.aws.eks.cluster.version;
        self.kube.karpenter.version = Some(version);
        for class in self.kube.facts.classes.iter_mut().filter(|it| it.alias.is_some()) {
            class.images =
                vec![format!("amazon-eks-node-al2023-x86_64-standard-{version}-v20261120")];
        }
        self.wake_karpenter();
    }

    fn wake_karpenter(&mut self) {
        if self.kube.karpenter.version.is_some()
            && !std::mem::replace(&mut self.kube.karpenter.is_scanning, true)
        {
            self.after(self.timings.eks_retry.max(Duration::from_millis(1)), Self::scan_for_drift);
        }
    }

    /// It goes on scanning while some node could be replaced but for its pods.
    fn scan_for_drift(&mut self) {
        self.kube.karpenter.is_scanning = false;
        let nodes = Vec::from_iter(
            self.kube
                .store
                .layout
                .nodes()
                .filter(|it| it.meta.labels.contains_key(NODE_POOL_LABEL))
                .cloned(),
        );
        let mut pools = BTreeMap::<&str, (usize, usize)>::new();
        for node in &nodes {
            let (size, busy) = pools.entry(pool_of(node)).or_default();
            *size += 1;
            *busy += usize::from(self.kube.karpenter.disrupting.contains(&node.meta.name));
        }
        for node in &nodes {
            let (pool, karpenter) = (pool_of(node), &self.kube.karpenter);
            if node.kubelet_minor() == karpenter.version
                || karpenter.disrupting.contains(&node.meta.name)
            {
                continue;
            }
            let (size, busy) = pools.entry(pool).or_default();
            let allowed = self.drift_budget(node, pool, *size - *busy);
            if allowed > 0 {
                self.wake_karpenter();
            }
            if *busy < allowed && self.may_disrupt(node) {
                *busy += 1;
                self.kube.karpenter.disrupting.insert(node.meta.name.clone());
                let node = Arc::clone(node);
                self.after(self.timings.boot, move |state| {
                    state.add_node_like(&node);
                    state.drain_drifted(node.meta.name.clone());
                });
            }
        }
    }

    fn drift_budget(&self, node: &Node, pool: &str, nodes: usize) -> usize {
        if node.meta.labels.get(COMPUTE_TYPE) == Some("auto") {
            return nodes.div_ceil(10);
        }
        let ClusterFacts { pools, classes, .. } = &self.kube.facts;
        let follows =
            |pool: &&NodePool| classes.iter().any(|it| it.name == pool.class && it.alias.is_some());
        let Some(pool) = pools.iter().find(|it| it.name == pool).filter(follows) else { return 0 };
        let budgets = pool.budgets.iter().filter(|it| {
            it["reasons"].as_array().is_none_or(|all| all.contains(&json!("Drifted")))
        });
        let allowed = budgets.filter_map(|it| it["nodes"].as_str()?.parse::<Amount>().ok());
        allowed.map(|it| it.of(nodes as u32) as usize).min().unwrap_or(nodes)
    }

    fn may_disrupt(&self, node: &Node) -> bool {
        let pods = self
            .kube
            .hosts
            .index(&node.meta.name)
            .map(|it| self.pods_on_host(it))
            .unwrap_or_default();
        let metas = pods.iter().map(|pod| &pod.meta).chain([&node.meta]);
        metas.into_iter().all(|meta| meta.annotations.get(DO_NOT_DISRUPT) != Some("true"))
    }

    fn drain_drifted(&mut self, name: Text) {
        let Some(index) = self.kube.hosts.index(&name) else { return };
        let mut node = Node::clone(&self.kube.hosts.all[index].node);
        if !node.unschedulable {
            set_cordon(&mut node, true);
            self.put_node(index, node);
        }
        if self.evict_all(index, false) {
            self.set_node_ready(index, false);
            self.remove_host(index);
            self.kube.karpenter.disrupting.remove(&name);
        } else {
            self.after(self.timings.eks_retry.max(Duration::from_millis(1)), |state| {
                state.drain_drifted(name)
            });
        }
    }
}
