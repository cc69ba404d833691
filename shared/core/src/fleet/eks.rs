//! EKS clusters, managed node groups and their updates.

use super::{Sizes, TemplateRef};
use crate::{
    Amount, Minor,
    kube::{Effect, Taint},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EksCluster {
    pub name: String,
    pub version: Minor,
    /// EKS's word, such as `ACTIVE` or `UPDATING`.
    pub status: String,
    pub endpoint: Option<String>,
    /// A PEM bundle in base64.
    pub certificate_authority: Option<String>,
    pub authentication_mode: AuthenticationMode,
    /// Where the control plane has its network interfaces.
    pub subnets: Vec<String>,
    /// Its upgrade policy.
    pub takes_extended_support: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum AuthenticationMode {
    #[default]
    ConfigMap,
    ApiAndConfigMap,
    Api,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeGroup {
    pub name: String,
    /// EKS's word, such as `ACTIVE`, `UPDATING` or `DEGRADED`.
    pub status: String,
    pub version: Minor,
    /// An AMI id when `ami_type` is `CUSTOM`.
    pub release: String,
    pub ami_type: String,
    pub node_role: String,
    /// The user's template. The Auto Scaling groups run EKS's copy of it.
    pub template: Option<TemplateRef>,
    pub sizes: Sizes,
    pub scaling_groups: Vec<String>,
    pub subnets: Vec<String>,
    pub update_config: UpdateConfig,
    pub health_issues: Vec<EksProblem>,
    pub nodes: NodeSettings,
}

/// What EKS gives a group's nodes. A launch template's user data can add labels and taints.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeSettings {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// Empty if the launch template names the type.
    pub instance_types: Vec<String>,
    /// Such as `ON_DEMAND` or `SPOT`.
    pub capacity_type: Option<String>,
}

impl Effect {
    const IN_EKS: [(Self, &str); 3] = [
        (Self::NoSchedule, "NO_SCHEDULE"),
        (Self::PreferNoSchedule, "PREFER_NO_SCHEDULE"),
        (Self::NoExecute, "NO_EXECUTE"),
    ];

    /// One that this release does not know is taken to keep pods off.
    pub fn from_eks(word: &str) -> Self {
        Self::IN_EKS.iter().find(|it| it.1 == word).map_or(Self::NoSchedule, |it| it.0)
    }

    pub fn in_eks(self) -> &'static str {
        Self::IN_EKS.iter().find(|it| it.0 == self).map_or("", |it| it.1)
    }
}

impl NodeGroup {
    pub fn has_custom_ami(&self) -> bool {
        self.ami_type == "CUSTOM"
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdateConfig {
    pub max_unavailable: Amount,
    /// `DEFAULT` or `MINIMAL`.
    pub strategy: Option<String>,
}

/// A health issue of a group, or an error of an update.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EksProblem {
    pub code: String,
    pub message: String,
    pub resources: Vec<String>,
}

/// The fields of UpdateNodegroupVersion.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionChange {
    /// The template's id and a version number.
    pub template: Option<(String, u64)>,
    pub version: Option<Minor>,
    pub release: Option<String>,
    pub force: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Update {
    pub id: String,
    /// EKS's `type` is `VersionUpdate`: it replaces nodes, or upgrades the control plane.
    pub replaces_nodes: bool,
    pub status: UpdateStatus,
    pub created: Timestamp,
    /// The `LaunchTemplateVersion`, `Version` and `ReleaseVersion` parameters, where reported.
    pub template_version: Option<u64>,
    pub version: Option<Minor>,
    pub release: Option<String>,
    pub errors: Vec<EksProblem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UpdateStatus {
    /// Also any status that this version does not know.
    InProgress,
    Successful,
    Failed,
    Cancelled,
}

/// An upgrade or rollback readiness insight.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Insight {
    pub name: String,
    pub kubernetes_version: Option<Minor>,
    /// `PASSING`, `WARNING`, `ERROR` or `UNKNOWN`.
    pub status: String,
    pub reason: String,
}
