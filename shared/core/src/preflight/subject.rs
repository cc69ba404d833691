//! What a rollout is about to do, as far as the checks care.

use crate::{
    GroupName, Minor, drain,
    fleet::{NodeGroup, ScalingGroup},
    group_move::Destination,
    managed::EKS_LIMIT_SECONDS,
    pace::{GivenTimes, Schedule},
};
use std::collections::BTreeSet;

#[derive(Debug, Clone, Default)]
pub struct Subject {
    /// The EKS cluster's name. Absent for other clusters.
    pub cluster: Option<String>,
    /// Only groups that have work to do.
    pub groups: Vec<Group>,
    /// For a managed group, `force` is that of EKS's update.
    pub drain: drain::Options,
    pub times: GivenTimes,
    /// An upgrade of the cluster checks versions and insights itself, along its whole path.
    pub is_upgrade: bool,
    /// Nodes whose successors are made to measure, as by Karpenter or Fargate. Only what keeps
    /// their pods from leaving is checked.
    pub beside: Vec<Subject>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Group {
    pub name: String,
    /// Present for a managed group.
    pub node_group: Option<NodeGroup>,
    /// If these are unknown for a managed group, every node with its label is to be replaced.
    pub scaling_groups: Vec<ScalingGroup>,
    /// Instance ids.
    pub replace: Vec<String>,
    /// The names of nodes to replace that are in no Auto Scaling group.
    pub nodes: Vec<String>,
    /// Karpenter drains `nodes`, in Auto Mode too.
    pub is_node_pool: bool,
    /// What new nodes will run, where that is known.
    pub version: Option<Minor>,
    /// Extra nodes that are launched before old ones are drained.
    pub surge: u32,
    /// Nodes that may be drained before their replacements are ready.
    pub unavailable: u32,
    /// Nodes that are drained at the same time.
    pub at_once: u32,
    /// Before the cluster's own times are known.
    pub schedule: Schedule,
    /// The rollout will follow the update that is running, so that update is no obstacle.
    pub follows_update: bool,
    /// Present for a move, whose sources the other fields describe as one group that we drain.
    pub destination: Option<Destination>,
}

impl Group {
    pub fn is_managed(&self) -> bool {
        self.node_group.is_some()
    }

    /// Who evicts its pods, if we do not.
    pub(super) fn evictor(&self) -> Option<&'static str> {
        self.is_managed().then_some("EKS").or(self.is_node_pool.then_some("Karpenter"))
    }

    pub(super) fn is_known_only_by_label(&self) -> bool {
        self.is_managed() && self.scaling_groups.is_empty() && self.replace.is_empty()
    }

    pub fn reference(&self) -> String {
        let name = match self.destination {
            Some(_) => GroupName::Move,
            None if self.is_managed() => GroupName::Managed,
            None => GroupName::SelfManaged,
        };
        name(self.name.clone()).to_string()
    }

    /// The zones that new nodes launch in.
    pub(super) fn zones(&self) -> BTreeSet<&str> {
        self.scaling_groups.iter().flat_map(|group| &group.zones).map(String::as_str).collect()
    }

    /// How long one node's drain may take.
    pub(super) fn drain_limit(&self, drain: &drain::Options) -> u32 {
        if self.is_managed() { EKS_LIMIT_SECONDS } else { drain.timeout_seconds }
    }

    /// The subnets that new nodes launch in, each once.
    pub fn subnets(&self) -> Vec<String> {
        let (managed, scaling) = match &self.destination {
            Some(Destination { group, .. }) => (&group.node_group, group.scaling_group.as_slice()),
            None => (&self.node_group, &self.scaling_groups[..]),
        };
        let managed = managed.iter().flat_map(|group| &group.subnets);
        let scaling = scaling.iter().flat_map(|group| &group.subnets);
        let mut subnets: Vec<String> = managed.chain(scaling).cloned().collect();
        subnets.sort();
        subnets.dedup();
        subnets
    }
}
