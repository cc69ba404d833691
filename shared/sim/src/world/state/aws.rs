//! Everything that AWS holds.

use super::{
    autoscaling::{AutoScalingGroup, TargetGroup},
    ec2::{Catalogue, Machine},
    eks::Service,
};
use crate::world::settings::Settings;
use noderoll_core::fleet::Subnet;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) const ACCOUNT: &str = "111122223333";

pub(crate) const REGION: &str = "us-east-1";

pub(crate) const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

pub(crate) struct Aws {
    pub catalogue: Catalogue,
    pub machines: BTreeMap<String, Machine>,
    /// Every name that a node has had, so that no new one repeats it.
    pub node_names: BTreeSet<String>,
    pub groups: BTreeMap<String, AutoScalingGroup>,
    pub target_groups: BTreeMap<String, TargetGroup>,
    pub subnets: BTreeMap<String, Subnet>,
    /// Whether each is in ALARM.
    pub alarms: BTreeMap<String, bool>,
    pub eks: Service,
    /// EC2 fails every call that names an instance there.
    pub impaired_zone: Option<String>,
}

impl Aws {
    pub fn has_pod_targets(&self) -> bool {
        self.target_groups.values().any(|group| group.app.is_some())
    }

    pub fn new(settings: &Settings) -> Self {
        Self {
            catalogue: Catalogue::default(),
            machines: BTreeMap::new(),
            node_names: BTreeSet::new(),
            groups: BTreeMap::new(),
            target_groups: BTreeMap::new(),
            subnets: BTreeMap::new(),
            alarms: BTreeMap::new(),
            eks: Service::new(settings),
            impaired_zone: None,
        }
    }
}
