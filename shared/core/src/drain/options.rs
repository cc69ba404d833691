//! What a user can choose about a drain.

use crate::{
    Code, Parsed, Properties, Waivers,
    kube::{Pod, Text},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The longest that CloudFormation waits for anything.
pub const LONGEST_SECONDS: u32 = 43_200;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// For one node.
    pub timeout_seconds: u32,
    /// At the deadline, delete what could not be evicted.
    pub force: bool,
    /// Start a single-replica Deployment's replacement before its pod goes.
    pub move_single_replicas: bool,
    /// Wait for pods that no controller would start again.
    pub keep_bare_pods: bool,
    /// Wait for pods whose emptyDir data would be lost.
    pub keep_empty_dir_pods: bool,
    pub volume_wait_seconds: u32,
    pub waivers: Waivers,
    /// The node is known to break pods, so those that are down on it need no budget's consent.
    #[serde(skip)]
    pub delete_broken_pods: bool,
    #[serde(skip)]
    pub selection: Selection,
    /// Controllers whose pods came back to the node in the drain that this one only confirms.
    #[serde(skip)]
    pub returning: BTreeSet<Text>,
}

/// Which pods a drain removes. It leaves some only on a node that is not about to end.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Selection {
    #[default]
    All,
    /// Not those that tolerate the cordon, which would only come back to the emptied node.
    KeptOffByCordon,
    Arrivals(Arrivals),
}

/// The pods that some workloads have made since a moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Arrivals {
    pub since: Timestamp,
    pub workloads: BTreeSet<Text>,
}

impl Arrivals {
    pub fn includes(&self, workload: &str, created: Timestamp) -> bool {
        created >= self.since && self.workloads.contains(workload)
    }
}

impl Selection {
    pub(super) fn includes(&self, pod: &Pod) -> bool {
        match self {
            Self::All => true,
            Self::KeptOffByCordon => !pod.spec.placement.tolerates_cordon() || pod.is_bare(),
            Self::Arrivals(it) => {
                it.includes(&pod.workload_reference(), pod.meta.created.unwrap_or_default())
            }
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout_seconds: 900,
            force: false,
            move_single_replicas: true,
            keep_bare_pods: true,
            keep_empty_dir_pods: false,
            volume_wait_seconds: 120,
            waivers: Waivers::default(),
            delete_broken_pods: false,
            selection: Selection::All,
            returning: BTreeSet::new(),
        }
    }
}

impl Options {
    pub const PROPERTIES: &[&str] = &[
        "DrainTimeoutSeconds",
        "MoveSingleReplicas",
        "BarePods",
        "EmptyDirPods",
        "VolumeWaitSeconds",
    ];

    /// `Force` also steers EKS, so the rollout reads it.
    pub fn read(properties: &Properties) -> Parsed<Self> {
        let default = Self::default();
        let seconds = |name, least| properties.seconds(name, least..=LONGEST_SECONDS);
        let waits = |name| properties.choice(name, &[("evict", false), ("wait", true)]);
        Ok(Self {
            timeout_seconds: seconds("DrainTimeoutSeconds", 1)?.unwrap_or(default.timeout_seconds),
            move_single_replicas: properties
                .flag("MoveSingleReplicas")?
                .unwrap_or(default.move_single_replicas),
            keep_bare_pods: waits("BarePods")?.unwrap_or(default.keep_bare_pods),
            keep_empty_dir_pods: waits("EmptyDirPods")?.unwrap_or_default(),
            volume_wait_seconds: seconds("VolumeWaitSeconds", 0)?
                .unwrap_or(default.volume_wait_seconds),
            waivers: Waivers::read(properties)?,
            ..default
        })
    }

    pub(super) fn keeps_bare(&self, pod: &Pod) -> bool {
        self.keep_bare_pods && pod.is_bare() && !self.waivers.covers_pod(Code::BarePod, pod)
    }

    /// A waiver of the whole code only silences a finding here, since a setting says the same.
    pub(super) fn keeps_empty_dir(&self, pod: &Pod) -> bool {
        self.keep_empty_dir_pods
            && pod.spec.has_empty_dir
            && !self.waivers.names_pod(Code::LocalData, pod)
    }

    /// Whether to see if the pod is a single replica whose successor can start first.
    pub fn may_move(&self, pod: &Pod) -> bool {
        self.move_single_replicas
            && super::moves::may_move(pod)
            && !self.waivers.names_pod(Code::SingleReplica, pod)
    }

    /// Whether the pod may go only while its workload has another that is ready.
    pub fn needs_ready_sibling(&self, pod: &Pod) -> bool {
        pod.is_healthy()
            && pod.is_kept_running()
            && !self.waivers.covers_pod(Code::LastReadyPod, pod)
    }
}

/// One node to empty. The same job can be run again after a crash.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub node: String,
    pub deadline: Timestamp,
    /// The node stops at the deadline whatever we do, as a Spot instance does. Each pod is then
    /// deleted early enough to get its grace period, even against its budget.
    pub node_ends: bool,
    pub options: Options,
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn read(value: Value) -> Parsed<Options> {
        Options::read(&Properties::read(&value, Options::PROPERTIES)?)
    }

    #[test]
    fn unset_parameters_give_the_defaults() {
        assert_eq!(
            read(json!({"DrainTimeoutSeconds": "", "BarePods": ""})),
            Ok(Options::default())
        );
    }

    #[test]
    fn a_timeout_of_zero_is_refused_but_a_volume_wait_of_zero_is_not() {
        let error = read(json!({"DrainTimeoutSeconds": "0"})).unwrap_err();
        assert_eq!(error.0, "DrainTimeoutSeconds is 0: use 1 to 43200 seconds.");
        assert_eq!(read(json!({"VolumeWaitSeconds": 0})).unwrap().volume_wait_seconds, 0);
    }
}
