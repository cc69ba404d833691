//! Auto Scaling groups and their members.

use crate::{kube::Text, target::TemplateVersion};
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TemplateRef {
    pub id: String,
    pub name: String,
    /// `Default` where AWS reports none.
    pub version: TemplateVersion,
}

/// What a group launches from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LaunchSource {
    Configuration(String),
    Template(TemplateRef),
    Mixed { template: TemplateRef, overrides: Vec<Override> },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Override {
    pub instance_type: Option<String>,
    pub template: Option<TemplateRef>,
    pub image: Option<String>,
    pub weight: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScalingGroup {
    pub name: String,
    pub source: LaunchSource,
    pub sizes: Sizes,
    pub zones: Vec<String>,
    pub subnets: Vec<String>,
    pub target_groups: Vec<String>,
    pub suspended: BTreeSet<String>,
    pub tags: BTreeMap<String, String>,
    pub has_warm_pool: bool,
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

impl Member {
    pub fn is_leaving(&self) -> bool {
        self.state.contains("Terminat") || self.state.starts_with("Detach")
    }
}

/// A launch or termination from the group's history.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Activity {
    pub started: Timestamp,
    pub description: String,
    /// Auto Scaling's reason, if the activity failed or was cancelled.
    pub failure: Option<String>,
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
