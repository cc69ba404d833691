//! The controllers that replace an evicted pod, and the autoscalers that resize them.

use super::{Kind, Labels, Meta, Owner, PodSpec, Selector, Text};
use crate::Amount;
use std::sync::Arc;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WorkloadKind {
    #[default]
    Deployment,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
}

impl WorkloadKind {
    pub fn kind(self) -> Kind {
        match self {
            Self::Deployment => Kind::Deployment,
            Self::ReplicaSet => Kind::ReplicaSet,
            Self::StatefulSet => Kind::StatefulSet,
            Self::DaemonSet => Kind::DaemonSet,
        }
    }

    /// The kind that an owner reference names. Other API groups reuse these names.
    pub fn of(owner: &Owner) -> Option<Self> {
        let built_in = owner.api_version.is_empty() || owner.api_version.starts_with("apps/");
        [Self::Deployment, Self::ReplicaSet, Self::StatefulSet, Self::DaemonSet]
            .into_iter()
            .find(|kind| built_in && owner.kind == kind.kind().name())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub meta: Meta,
    /// For a DaemonSet, the number of nodes that should run it.
    pub replicas: u32,
    pub selector: Selector,
    pub strategy: Strategy,
    pub paused: bool,
    pub min_ready_seconds: u32,
    pub template: Template,
    pub status: WorkloadStatus,
}

/// How a Deployment replaces its pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    Rolling { max_surge: Amount, max_unavailable: Amount },
    Recreate,
}

impl Default for Strategy {
    fn default() -> Self {
        Self::Rolling { max_surge: Amount::Percent(25), max_unavailable: Amount::Percent(25) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Template {
    pub labels: Labels,
    pub spec: Arc<PodSpec>,
    /// `nodeName`: its pods skip the scheduler.
    pub node: Option<Text>,
    /// Claims that every pod of the template mounts.
    pub claims: Vec<Text>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WorkloadStatus {
    pub observed_generation: i64,
    pub replicas: u32,
    pub ready: u32,
    pub available: u32,
    pub updated: u32,
}

impl Workload {
    pub fn reference(&self) -> String {
        self.meta.reference(self.kind.kind().name())
    }

    /// The reference that its pods or ReplicaSets carry.
    pub fn as_owner(&self) -> Owner {
        Owner {
            api_version: "apps/v1".into(),
            kind: self.kind.kind().name().into(),
            name: self.meta.name.clone(),
            uid: self.meta.uid.clone(),
        }
    }
}

/// A HorizontalPodAutoscaler.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hpa {
    pub meta: Meta,
    pub target_kind: Text,
    pub target_name: Text,
    pub min_replicas: u32,
    pub max_replicas: u32,
}

impl Hpa {
    pub fn scales(&self, workload: &Workload) -> bool {
        self.meta.namespace == workload.meta.namespace
            && self.target_name == workload.meta.name
            && self.target_kind == workload.kind.kind().name()
    }
}
