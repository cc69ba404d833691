//! A cluster in which nothing happens unless a test does it.

use crate::{
    Directive,
    cache::ClusterCache,
    drain::Edit,
    kube::{HOSTNAME_LABEL, Meta, Node, Phase, Pod, Resources, Workload, WorkloadKind, ZONE_LABEL},
    step::Context,
};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;

pub struct Scene {
    pub now: Timestamp,
    pub directive: Directive,
    /// Node `a` is instance `i-a`.
    pub nodes: BTreeMap<String, Node>,
    pods: Vec<Pod>,
}

impl Scene {
    /// Each node runs one pod of the Deployment `web`.
    pub fn of(nodes: &[&str]) -> Self {
        let (now, directive) = (Timestamp::UNIX_EPOCH, Directive::Proceed);
        let mut scene = Self { now, directive, nodes: BTreeMap::new(), pods: Vec::new() };
        for node in nodes {
            scene.join(node);
            scene.start_pod(Some(node), true);
        }
        scene.now += SignedDuration::from_secs(1000);
        scene
    }

    pub fn context(&self) -> Context<'static> {
        Context { now: self.now, directive: self.directive, failure: None }
    }

    pub fn join(&mut self, name: &str) {
        let mut meta = Meta::named("", name);
        meta.labels = [(HOSTNAME_LABEL, name), (ZONE_LABEL, "a")].into();
        let provider_id = format!("aws:///a/i-{name}").into();
        let allocatable = Resources { cpu_millis: 1000, pods: 110, ..Resources::default() };
        let ready_since = Some(self.now);
        let node =
            Node { meta, provider_id, ready: true, ready_since, allocatable, ..Node::default() };
        self.nodes.insert(name.to_owned(), node);
    }

    fn start_pod(&mut self, node: Option<&str>, ready: bool) {
        let kind = WorkloadKind::ReplicaSet;
        let set = Workload { kind, meta: Meta::named("shop", "web-1"), ..Workload::default() };
        let mut meta = Meta::named("shop", format!("web-{}", self.pods.len()));
        (meta.uid, meta.owner) = (meta.name.clone(), Some(set.as_owner().into()));
        (meta.labels, meta.created) = ([("pod-template-hash", "1")].into(), Some(self.now));
        let phase = if node.is_some() { Phase::Running } else { Phase::Pending };
        let trouble = node.is_none().then(|| "Unschedulable".into());
        self.pods.push(Pod {
            meta,
            node: node.map(Into::into),
            phase,
            ready,
            trouble,
            ..Pod::default()
        });
    }

    /// The pods on `from` end, and their successors appear on `to`.
    pub fn move_pods(&mut self, from: &str, to: Option<&str>, ready: bool) {
        for at in 0..self.pods.len() {
            if self.pods[at].node.take_if(|node| *node == from).is_some() {
                self.pods[at].phase = Phase::Succeeded;
                self.start_pod(to, ready);
            }
        }
    }

    pub fn edit(&mut self, node: &str, edit: &Edit) {
        let node = self.nodes.get_mut(node).unwrap();
        node.unschedulable = edit.cordon.unwrap_or(node.unschedulable);
        node.taints.retain(|taint| !edit.remove_taints.iter().any(|key| taint.key == *key));
        node.taints.extend(edit.add_taints.clone());
        let Meta { labels, annotations, .. } = &mut node.meta;
        for (held, changes) in [(labels, &edit.labels), (annotations, &edit.annotations)] {
            for (key, value) in changes {
                match value {
                    Some(value) => held.insert(key.as_str(), value.as_str()),
                    None => held.remove(key),
                }
            }
        }
    }

    pub fn cache(&self) -> ClusterCache {
        let mut cache = ClusterCache::default();
        let nodes = self.nodes.values().map(|node| node.clone().into());
        let pods = self.pods.iter().filter(|pod| pod.phase != Phase::Succeeded);
        for object in nodes.chain(pods.map(|pod| pod.clone().into())) {
            cache.put(&object);
        }
        cache
    }
}

/// What an edit does to a node, apart from our own annotations.
pub fn effects(edit: &Edit) -> String {
    let cordon = edit.cordon.map(|on| if on { "cordon" } else { "uncordon" }.to_owned());
    let added = edit.add_taints.iter().map(|taint| format!("+{}", taint.key));
    let removed = edit.remove_taints.iter().map(|key| format!("-{key}"));
    format!("[{}]", Vec::from_iter(cordon.into_iter().chain(added).chain(removed)).join(" "))
}
