//! What the planner is shown, and what it remembers until the process ends.

use super::{
    Census, Goal, READ_LAG_SECONDS, State, Undo, after, protection::Writes, workloads::Tracking,
};
use crate::{
    code::Code,
    fleet::{Activity, Instance, Member, ScalingGroup, TargetHealth},
    health::{Baseline, Entries, Outlook},
    outcome::Cause,
    progress::Directive,
};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub struct View<'a> {
    pub now: Timestamp,
    /// When the reading of the group began. Only this says whether it can still lag a write.
    pub read_at: Timestamp,
    pub rollout: &'a str,
    pub directive: Directive,
    pub tenure: &'a Tenure,
    /// What an earlier rollout left for the group's next.
    pub inherited: &'a Undo,
    /// The last turn's first failed call.
    pub setback: Option<&'a Setback>,
    pub group: &'a ScalingGroup,
    /// What the group launches now. Absent while restoring.
    pub launches: Option<&'a Goal>,
    /// What it would launch with the version asked for. Only before the start.
    pub asked: Option<&'a Goal>,
    /// Members without a node, and all of them if the goal depends on images.
    pub instances: &'a BTreeMap<String, Instance>,
    /// Instances outside the group that EC2 no longer runs.
    pub ended: &'a BTreeSet<String>,
    pub warm_pool: &'a [Member],
    /// Recent ones, while the group is below its desired capacity or that is not what we expect.
    pub activities: Option<&'a [Activity]>,
    pub refresh: Option<&'a str>,
    pub firing: &'a [String],
    /// By target group, then by instance.
    pub targets: &'a BTreeMap<String, BTreeMap<String, Vec<TargetHealth>>>,
    pub balancer_seconds: u32,
    /// Or why Kubernetes cannot be seen.
    pub cluster: Result<&'a Census, &'a str>,
    /// The nodes were listed in this turn, so they do not rest on the watch alone.
    pub listed: bool,
    /// For each control-plane node that could be asked, nothing or why its API server is not ready.
    pub api_servers: &'a BTreeMap<String, Option<String>>,
}

/// Our hold on the Kubernetes Leases.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tenure {
    Held,
    /// A sentence that names the holder.
    Taken(String),
    /// Why they could not be read or renewed.
    Unknown(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setback {
    pub text: String,
    /// Denied or rejected: trying again is unlikely to help.
    pub lasting: bool,
}

impl Setback {
    pub(super) fn cause(&self) -> Cause {
        Cause::new(if self.lasting { Code::CallRefused } else { Code::CallFailed }, &self.text)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Drain {
    /// The planner asks for one, with this deadline.
    Due(Timestamp),
    /// With what is in the way, if anything.
    Running(Option<String>),
    /// A fresh listing showed the node empty at this moment, but for so many pods that came back.
    Done {
        at: Timestamp,
        returned: usize,
    },
    Blocked(Cause),
}

/// Losing it costs a short wait and some repeated reads, and never safety.
#[derive(Debug, Default)]
pub struct Memory {
    /// By node. The caller starts those that are due, and drops those that disappear.
    pub drains: BTreeMap<String, Drain>,
    /// Instances that we terminated, whatever a lagging read says.
    pub(super) terminated: HashSet<String>,
    /// Instances that have passed every check once. From then on, being Ready is enough.
    pub(super) admitted: HashSet<String>,
    /// Whether each instance seen so far has been reported ready.
    pub(super) seen: HashMap<String, bool>,
    /// Instances that have been reported drained, and when.
    pub(super) emptied: BTreeMap<String, Timestamp>,
    /// The caller stores its changes before it acts.
    pub baseline: Baseline,
    /// Why the stored baseline could not be read.
    pub(super) baseline_lost: Option<Cause>,
    pub(super) workloads: Tracking,
    pub(super) outlook: Option<(Timestamp, Outlook)>,
    pub(super) protection: Writes,
    /// When a node last began to count.
    pub(super) last_arrival: Timestamp,
    pub(super) deregistered: BTreeMap<String, Timestamp>,
    /// A termination may be under way that reads do not show yet.
    pub(super) quiet_until: Timestamp,
    /// A write to a node may have happened that the watch does not show yet.
    pub(super) nodes_in_doubt: bool,
    pub(super) drifting_since: Option<Timestamp>,

    pub(super) replaced: u32,
}

impl Memory {
    pub(super) fn is_drained(&self, node: &str) -> bool {
        matches!(self.drains.get(node), Some(Drain::Done { .. }))
    }

    pub fn resuming(state: &State, baseline: Result<Vec<Entries>, Cause>) -> Self {
        let last = state.run.as_ref().map(|run| run.last_termination).unwrap_or_default();
        Self {
            quiet_until: after(last, READ_LAG_SECONDS),
            baseline_lost: baseline.as_ref().err().cloned(),
            baseline: Baseline::from_saved(baseline.unwrap_or_default()),
            ..Self::default()
        }
    }
}

impl Member {
    /// Counts towards the group's desired capacity.
    pub fn holds_capacity(&self) -> bool {
        !self.is_leaving() && !self.is_on_standby() && !self.is_warm()
    }

    pub(super) fn is_warm(&self) -> bool {
        self.state.starts_with("Warmed")
    }

    pub(super) fn is_on_standby(&self) -> bool {
        self.state.ends_with("Standby")
    }

    pub(super) fn units(&self) -> u32 {
        if self.is_warm() { 0 } else { self.weight.unwrap_or(1).max(1) }
    }
}

impl ScalingGroup {
    pub(super) fn capacity(&self) -> u32 {
        self.members.iter().filter(|member| member.holds_capacity()).map(Member::units).sum()
    }

    pub fn is_below_desired(&self) -> bool {
        self.capacity() < self.sizes.desired
    }

    /// It has one of Cluster Autoscaler's discovery tags.
    pub(super) fn is_autoscaled(&self) -> bool {
        self.tags.keys().any(|key| key.starts_with("k8s.io/cluster-autoscaler/"))
    }
}
