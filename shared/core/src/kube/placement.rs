//! Where a pod may run.

use super::{Labels, Node, Requirement, Selector, Text, wire::nullable};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The taint that stands for a cordon.
pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Effect {
    #[default]
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Taint {
    pub key: Text,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub value: Text,
    pub effect: Effect,
}

/// Parts of the keys with which agents and Cluster Autoscaler say that a node is not set up yet.
const STARTUP_TAINT_PARTS: [&str; 3] =
    ["/agent-not-ready", "startup-taint.cluster-autoscaler.", "ignore-taint.cluster-autoscaler."];

impl Taint {
    pub fn awaits_agent(&self) -> bool {
        STARTUP_TAINT_PARTS.iter().any(|part| self.key.contains(part))
    }

    pub fn new(key: impl Into<Text>, value: impl Into<Text>, effect: Effect) -> Self {
        Self { key: key.into(), value: value.into(), effect }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// Empty with `any_value`: every key.
    pub key: Text,
    /// The operator is `Exists`.
    pub any_value: bool,
    pub value: Text,
    /// Absent: every effect.
    pub effect: Option<Effect>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.effect.is_none_or(|effect| effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.any_value || self.value == taint.value)
    }
}

/// One alternative of a required node affinity.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTerm {
    #[serde(rename = "matchExpressions", deserialize_with = "nullable")]
    pub expressions: Vec<Requirement>,
    /// On `metadata.name`, the only field that Kubernetes allows.
    #[serde(rename = "matchFields", deserialize_with = "nullable")]
    pub fields: Vec<Requirement>,
}

impl NodeTerm {
    /// An empty term matches no node.
    pub fn matches(&self, node: &Node) -> bool {
        !(self.expressions.is_empty() && self.fields.is_empty())
            && self.expressions.iter().all(|r| r.accepts(node.meta.labels.get(&r.key)))
            && self.fields.iter().all(|r| r.accepts(Some(&node.meta.name)))
    }

    /// Whether a node meets one of `terms`, or there are none.
    pub fn any_matches(terms: &[Self], node: &Node) -> bool {
        terms.is_empty() || terms.iter().any(|term| term.matches(node))
    }
}

/// A required pod affinity or anti-affinity.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodTerm {
    pub topology_key: Text,
    /// Absent: no pod.
    #[serde(rename = "labelSelector")]
    pub selector: Option<Selector>,
    /// With neither these nor a selector of namespaces, the term is about its pod's own.
    #[serde(deserialize_with = "nullable")]
    pub namespaces: Vec<Text>,
    pub namespace_selector: Option<Selector>,
}

/// A topology spread constraint. Only those that say `DoNotSchedule` are kept.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    pub topology_key: Text,
    pub max_skew: u32,
    pub min_domains: u32,
    /// Absent: no pod.
    pub selector: Option<Selector>,
    pub match_label_keys: Vec<Text>,
    /// Nodes that the pod does not select count as domains too.
    pub ignores_node_affinity: bool,
    /// Nodes whose taints the pod does not tolerate are no domains.
    pub honours_taints: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Text,
    /// Absent: every address of the node.
    pub address: Option<Text>,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let addresses = self.address.as_ref().zip(other.address.as_ref());
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && addresses.is_none_or(|(own, theirs)| own == theirs)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub tolerations: Arc<[Toleration]>,
    pub node_selector: Labels,
    /// Required node affinity: any one must match. Empty: no requirement.
    pub node_terms: Vec<NodeTerm>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<SpreadConstraint>,
    pub host_ports: Vec<HostPort>,
}

impl Placement {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// Other pods can keep it off a node.
    pub fn minds_neighbours(&self) -> bool {
        !(self.anti_affinity.is_empty() && self.spread.is_empty() && self.host_ports.is_empty())
    }

    /// The scheduler may put the pod on a cordoned node.
    pub fn tolerates_cordon(&self) -> bool {
        self.tolerates(&Taint::new(UNSCHEDULABLE_TAINT, "", Effect::NoSchedule))
    }

    /// The node selector and the required node affinity accept the node.
    pub fn selects(&self, node: &Node) -> bool {
        node.meta.labels.includes(&self.node_selector)
            && NodeTerm::any_matches(&self.node_terms, node)
    }

    /// A taint of the node that keeps the pod off.
    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|it| it.effect != Effect::PreferNoSchedule && !self.tolerates(it))
    }
}
