//! EC2, Auto Scaling, load balancing and EKS.

mod autoscaler;
mod balancers;
mod eks;
mod incidents;
mod inspect;
mod inventory;
mod leaving;
mod machines;
mod port;
mod protection;
mod scaling;
mod scene;
mod templates;
mod update;
mod what_if;

pub use inventory::Inventory;
pub use leaving::Cause;
pub use machines::{Flaw, Machine};
pub(super) use port::Port;
pub use scene::{Group, Managed};
pub use templates::TemplateSpec;
pub use update::{Ending, Script, UpdateRecord};
pub use what_if::WhatIf;

use super::Settings;
use noderoll_core::fleet::Subnet;
use std::collections::{BTreeMap, BTreeSet};

const ACCOUNT: &str = "111122223333";
const REGION: &str = "us-east-1";
const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

pub(super) struct Aws {
    catalogue: templates::Catalogue,
    pub machines: BTreeMap<String, Machine>,
    /// Every name that a node has had, so that no new one repeats it.
    node_names: BTreeSet<String>,
    groups: BTreeMap<String, scaling::AutoScalingGroup>,
    target_groups: BTreeMap<String, balancers::TargetGroup>,
    subnets: BTreeMap<String, Subnet>,
    /// Whether each is in ALARM.
    alarms: BTreeMap<String, bool>,
    eks: eks::Service,
    /// EC2 fails every call that names an instance there.
    impaired_zone: Option<String>,
}

impl Aws {
    pub fn has_pod_targets(&self) -> bool {
        self.target_groups.values().any(|group| group.app.is_some())
    }

    pub fn new(settings: &Settings) -> Self {
        Self {
            catalogue: templates::Catalogue::default(),
            machines: BTreeMap::new(),
            node_names: BTreeSet::new(),
            groups: BTreeMap::new(),
            target_groups: BTreeMap::new(),
            subnets: BTreeMap::new(),
            alarms: BTreeMap::new(),
            eks: eks::Service::new(settings),
            impaired_zone: None,
        }
    }
}
