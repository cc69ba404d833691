//! Auto Scaling groups and their members.

use crate::{TemplateVersion, kube::Text};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizes {
    pub min: u32,
    pub max: u32,
    pub desired: u32,
}

/// One write of a group's sizes. Absent ones stay as they are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SizeChange {
    pub min: Option<u32>,
    pub max: Option<u32>,
    pub desired: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TemplateRef {
    pub id: String,
    pub name: String,
    /// `Default` where AWS reports none.
    pub version: TemplateVersion,
}

impl TemplateRef {
    /// What EC2 can find it by.
    pub fn id_or_name(&self) -> &str {
        if self.id.is_empty() { &self.name } else { &self.id }
    }
}

/// What a group launches from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LaunchSource {
    Configuration(String),
    Template(TemplateRef),
    Mixed { template: TemplateRef, overrides: Vec<Override> },
}

impl Default for LaunchSource {
    fn default() -> Self {
        Self::Configuration(String::new())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Override {
    pub instance_type: Option<String>,
    pub template: Option<TemplateRef>,
    pub image: Option<String>,
    pub weight: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ScalingGroup {
    pub name: String,
    pub source: LaunchSource,
    pub sizes: Sizes,
    pub zones: Vec<String>,
    pub subnets: Vec<String>,
    pub target_groups: Vec<String>,
    pub classic_balancers: Vec<String>,
    pub suspended: BTreeSet<String>,
    pub tags: BTreeMap<String, String>,
    pub has_warm_pool: bool,
    /// New instances get scale-in protection.
    pub protects_new: bool,
    /// Its health check type is `ELB`: it replaces an instance that a target group calls unhealthy.
    pub checks_targets: bool,
    pub deleting: bool,
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Member {
    pub id: String,
    pub zone: Text,
    pub instance_type: Text,
    /// Auto Scaling's word, such as `InService`, `Terminating:Wait` or `Warmed:Stopped`.
    pub state: Text,
    pub healthy: bool,
    pub protected: bool,
    /// Capacity units, where the group weighs its instance types.
    pub weight: Option<u32>,
    pub template: Option<Arc<TemplateRef>>,
    /// Absent once the launch configuration is deleted.
    pub configuration: Option<String>,
}

impl ScalingGroup {
    pub fn capacity(&self) -> u32 {
        self.members.iter().filter(|member| member.holds_capacity()).map(Member::units).sum()
    }

    pub fn is_below_desired(&self) -> bool {
        self.capacity() < self.sizes.desired
    }

    /// It has one of Cluster Autoscaler's discovery tags.
    pub fn is_autoscaled(&self) -> bool {
        self.tags.keys().any(|key| key.starts_with("k8s.io/cluster-autoscaler/"))
    }
}

impl Member {
    /// Counts towards the group's desired capacity.
    pub fn holds_capacity(&self) -> bool {
        !self.is_leaving() && !self.is_on_standby() && !self.is_warm()
    }

    pub fn is_warm(&self) -> bool {
        self.state.starts_with("Warmed")
    }

    pub fn is_on_standby(&self) -> bool {
        self.state.ends_with("Standby")
    }

    pub fn units(&self) -> u32 {
        if self.is_warm() { 0 } else { self.weight.unwrap_or(1).max(1) }
    }

    pub fn is_leaving(&self) -> bool {
        self.state.contains("Terminat") || self.state.starts_with("Detach")
    }
}

/// An entry of the group's history.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Activity {
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub description: String,
    /// Auto Scaling's sentences on what led to it.
    pub cause: String,
    /// Auto Scaling's reason, if the activity failed or was cancelled.
    pub failure: Option<String>,
}

/// Who changed a group's desired capacity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resizer {
    Policy,
    Schedule,
    /// A person or a program, through the API.
    Caller,
}

/// One change of a group's desired capacity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resize {
    pub at: Timestamp,
    pub by: Resizer,
    pub from: u32,
    pub to: u32,
}

impl Activity {
    pub fn is_launch(&self) -> bool {
        self.description.starts_with("Launching")
    }

    /// The changes of desired capacity that led to the activity.
    pub fn resizes(&self) -> impl Iterator<Item = Resize> {
        self.cause.split("At ").filter_map(|sentence| {
            let (at, rest) = sentence.split_once(' ')?;
            let (who, change) = rest.split_once("changing the desired capacity from ")?;
            let (from, to) = change.split_once('.')?.0.split_once(" to ")?;
            let by = match () {
                () if who.contains("a scheduled action") => Resizer::Schedule,
                () if who.contains("policy") => Resizer::Policy,
                () => Resizer::Caller,
            };
            Some(Resize {
                at: at.parse().ok()?,
                by,
                from: from.parse().ok()?,
                to: to.parse().ok()?,
            })
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LifecycleHook {
    pub name: String,
    pub on_terminate: bool,
    pub heartbeat_seconds: u32,
}

/// One instance waiting in one hook.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LifecycleAction {
    pub group: String,
    pub hook: String,
    pub instance: String,
}
