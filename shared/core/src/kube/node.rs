//! A node, and the instance behind it.

use super::{Meta, Resources, Taint, Text};
use crate::{Minor, fleet::Instance};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
pub const NODE_POOL_LABEL: &str = "karpenter.sh/nodepool";
pub const NODEGROUP_LABEL: &str = "eks.amazonaws.com/nodegroup";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    pub meta: Meta,
    /// Empty until the cloud controller sets it.
    pub provider_id: Text,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    pub ready: bool,
    /// When `ready` last changed.
    pub ready_since: Option<Timestamp>,
    pub addresses: Vec<Address>,
    pub kubelet_version: Text,
    /// `linux` or `windows`.
    pub os: Text,
    pub os_image: Text,
    pub allocatable: Resources,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// Such as `InternalIP` or `InternalDNS`.
    #[serde(rename = "type")]
    pub kind: Text,
    pub address: Text,
}

impl Node {
    pub fn reference(&self) -> String {
        self.meta.reference("Node")
    }

    /// From `aws:///<zone>/<instance id>`. Fargate nodes have none.
    pub fn instance_id(&self) -> Option<&str> {
        let last = self.provider_id.strip_prefix("aws://")?.rsplit('/').next()?;
        last.starts_with("i-").then_some(last)
    }

    /// A node has no provider id until the cloud controller has seen it, and then goes by its name.
    /// Addresses are reused, so a provider id always has the last word.
    pub fn runs_on(&self, instance: &Instance) -> bool {
        match self.provider_id.is_empty() {
            true => instance.node_names().any(|name| self.meta.name == name),
            false => self.instance_id() == Some(&instance.id),
        }
    }

    /// The same node, with the provider id that it has yet to be given, if `instances` show it.
    pub fn identified(self: &Arc<Self>, instances: &[Instance]) -> Arc<Self> {
        let candidates = if self.provider_id.is_empty() { instances } else { &[] };
        let Some(own) = candidates.iter().find(|it| self.runs_on(it)) else { return self.clone() };
        Arc::new(Self { provider_id: format!("aws:///{}", own.id).into(), ..Self::clone(self) })
    }

    pub fn zone(&self) -> Option<&str> {
        self.meta.labels.get(ZONE_LABEL)
    }

    pub fn internal_ip(&self) -> Option<&str> {
        self.addresses.iter().find(|a| a.kind == "InternalIP").map(|a| a.address.as_str())
    }

    pub fn kubelet_minor(&self) -> Option<Minor> {
        Minor::leading(&self.kubelet_version)
    }

    pub fn is_windows(&self) -> bool {
        self.os == "windows"
    }

    pub fn is_control_plane(&self) -> bool {
        let labels = &self.meta.labels;
        labels.contains_key("node-role.kubernetes.io/control-plane")
            || labels.contains_key("node-role.kubernetes.io/master")
            || labels.get("kubernetes.io/role") == Some("master")
            || labels.get("node.kubernetes.io/role") == Some("master")
    }
}
