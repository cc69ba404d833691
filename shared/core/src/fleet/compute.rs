//! EC2 instances, launch templates, subnets and load balancer targets.

use jiff::Timestamp;
use std::collections::BTreeMap;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LaunchTemplateVersion {
    pub id: String,
    pub name: String,
    pub number: u64,
    pub is_default: bool,
    /// The AMI, with any SSM alias resolved.
    pub image: Option<String>,
    /// The template names its AMI as `resolve:ssm:`, so it changes without a new version.
    pub image_from_ssm: bool,
    pub instance_type: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub image: String,
    /// EC2's word, such as `running` or `shutting-down`.
    pub state: String,
    pub launched: Timestamp,
    pub windows: bool,
    pub private_dns_name: Option<String>,
    pub instance_profile: Option<String>,
    pub tags: BTreeMap<String, String>,
}

impl Instance {
    pub fn is_running(&self) -> bool {
        matches!(self.state.as_str(), "pending" | "running")
    }

    /// What a kubelet may have called its node.
    pub fn node_names(&self) -> impl Iterator<Item = &str> {
        self.private_dns_name.as_deref().into_iter().chain([self.id.as_str()])
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subnet {
    pub id: String,
    pub zone: String,
    pub free_addresses: u32,
}

/// One registration in a target group. An instance can have several, on different ports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TargetHealth {
    pub instance: String,
    pub port: Option<u16>,
    /// The load balancer's word, such as `healthy`, `draining` or `unused`.
    pub state: String,
}
