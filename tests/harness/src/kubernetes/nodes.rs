//! Nodes that come, change and go while a test runs.

use super::{
    Kubernetes,
    kubelet::{Machine, condition},
    objects,
};
use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};

const NOT_READY: &str = "node.kubernetes.io/not-ready";

#[derive(Debug, Clone)]
pub struct NodeSpec {
    pub name: String,
    pub provider_id: Option<String>,
    pub zone: String,
    /// Its `InternalIP`. At the default, the one API server answers for every control-plane node.
    pub address: String,
    /// Beside the host name, zone, OS and architecture.
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Key, value and effect.
    pub taints: Vec<(String, String, String)>,
    /// `linux` or `windows`.
    pub os: String,
    pub kubelet_version: String,
    pub cpu: String,
    pub memory: String,
    pub pods: u32,
    /// On a node that is not ready, pods neither start nor stop.
    pub ready: bool,
    pub pods_become_ready: bool,
}

impl Default for NodeSpec {
    fn default() -> Self {
        Self {
            name: "node".to_owned(),
            provider_id: None,
            zone: "us-east-1a".to_owned(),
            address: "127.0.0.1".to_owned(),
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            taints: Vec::new(),
            os: "linux".to_owned(),
            kubelet_version: "v1.34.0".to_owned(),
            cpu: "16".to_owned(),
            memory: "64Gi".to_owned(),
            pods: 250,
            ready: true,
            pods_become_ready: true,
        }
    }
}

impl NodeSpec {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// The node of an EC2 instance.
    pub fn instance(name: &str, zone: &str, instance_id: &str) -> Self {
        let provider_id = Some(format!("aws:///{zone}/{instance_id}"));
        Self { provider_id, zone: zone.to_owned(), ..Self::named(name) }
    }

    #[must_use]
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    #[must_use]
    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        self.taints.push((key.to_owned(), value.to_owned(), effect.to_owned()));
        self
    }

    fn object(&self) -> Value {
        let standard = [
            ("kubernetes.io/hostname", self.name.as_str()),
            ("kubernetes.io/os", self.os.as_str()),
            ("kubernetes.io/arch", "amd64"),
            ("topology.kubernetes.io/zone", self.zone.as_str()),
        ];
        let own = self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let labels: BTreeMap<&str, &str> = standard.into_iter().chain(own).collect();
        let taints = (self.taints.iter())
            .map(|(key, value, effect)| json!({"key": key, "value": value, "effect": effect}))
            .chain((!self.ready).then(|| json!(not_ready())));
        let room = json!({"cpu": self.cpu, "memory": self.memory, "pods": self.pods.to_string()});
        json!({
            "metadata": {"name": self.name, "labels": labels, "annotations": self.annotations},
            "spec": {"providerID": self.provider_id, "taints": taints.collect::<Vec<_>>()},
            "status": {
                "addresses": [{"type": "InternalIP", "address": self.address}],
                "capacity": room,
                "allocatable": room,
                "conditions": [condition("Ready", self.ready)],
                "nodeInfo": {"kubeletVersion": self.kubelet_version, "operatingSystem": self.os},
            },
        })
    }
}

fn not_ready() -> Taint {
    Taint { key: NOT_READY.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() }
}

impl Kubernetes {
    pub async fn add_node(&self, spec: NodeSpec) -> Result<()> {
        let node: Node = serde_json::from_value(spec.object())?;
        let created = self.nodes().create(&PostParams::default(), &node).await;
        let created = created.with_context(|| format!("registering {}", spec.name))?;
        let machine = Machine {
            uid: created.metadata.uid.unwrap_or_default(),
            ready: spec.ready,
            pods_become_ready: spec.pods_become_ready,
            gone: false,
        };
        self.kubelet.settings.send_modify(|all| drop(all.machines.insert(spec.name, machine)));
        Ok(())
    }

    /// Deletes the Node, and with it its pods, as when an instance is terminated.
    pub async fn remove_node(&self, name: &str) -> Result<()> {
        self.delete("v1", "Node", "", name).await?;
        self.change_machine(name, |machine| machine.gone = true);
        Ok(())
    }

    /// Sets the condition and the taint. The node's pods follow.
    pub async fn set_node_ready(&self, name: &str, ready: bool) -> Result<()> {
        let status = json!({"status": {"conditions": [condition("Ready", ready)]}});
        self.nodes().patch_status(name, &PatchParams::default(), &Patch::Strategic(status)).await?;
        self.change_machine(name, |machine| machine.ready = ready);
        loop {
            let mut node = self.nodes().get(name).await?;
            let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
            taints.retain(|taint| taint.key != NOT_READY);
            taints.extend((!ready).then(not_ready));
            match self.nodes().replace(name, &PostParams::default(), &node).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                ended => return Ok(ended.map(drop)?),
            }
        }
    }

    /// Also changes the pods that are already running there.
    pub fn set_pods_become_ready(&self, node: &str, ready: bool) {
        self.change_machine(node, |machine| machine.pods_become_ready = ready);
    }

    pub fn set_delays(&self, start: Duration, stop: Duration) {
        self.kubelet.settings.send_modify(|all| (all.start_delay, all.stop_delay) = (start, stop));
    }

    /// The API's copy of a static pod, in `kube-system`.
    pub async fn add_mirror_pod(&self, node: &str, name: &str) -> Result<Value> {
        let uid = self.nodes().get(node).await?.metadata.uid;
        let mut pod = objects::pod("kube-system", name, node);
        pod["metadata"]["annotations"] =
            json!({"kubernetes.io/config.mirror": "0", "kubernetes.io/config.source": "file"});
        pod["metadata"]["ownerReferences"] = json!([
            {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid, "controller": true}
        ]);
        self.apply(pod).await
    }

    fn nodes(&self) -> Api<Node> {
        Api::all(self.admin.clone())
    }

    fn change_machine(&self, name: &str, change: impl FnOnce(&mut Machine)) {
        self.kubelet.settings.send_modify(|all| {
            all.machines.get_mut(name).map(change);
        });
    }
}
