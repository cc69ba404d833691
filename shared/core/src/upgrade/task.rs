//! The steps that only an upgrade of the cluster has, and how long each takes.

use super::{Compute, Leg};
use crate::{
    Amount, GroupName, Minor,
    inventory::ComputeKind,
    pace::{USUAL_BOOT, USUAL_POD_START},
    rollout::{RolloutSpec, Step},
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Karpenter's default budget, and ours for Fargate.
const USUAL_SHARE: Amount = Amount::Percent(10);
/// Each restart needs a watch, and a place in the record.
const MOST_RESTARTS_AT_ONCE: u32 = 50;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Task {
    /// Drift is held in `pools` first.
    Hop {
        from: Minor,
        to: Minor,
        pools: Vec<String>,
    },
    Addon {
        from: String,
        to: String,
    },
    /// Karpenter replaces the nodes once its drift is released. Auto Mode's is never held.
    NodePool {
        to: Minor,
        is_auto_mode: bool,
    },
    /// A pod gets the control plane's version when it is made again.
    Fargate {
        to: Minor,
    },
}

impl Task {
    /// For estimates. These two are typical times that users of EKS report.
    pub const USUAL_HOP: Duration = Duration::from_secs(600);
    pub const USUAL_ADDON: Duration = Duration::from_secs(60);
    /// Karpenter reads the cluster's version this seldom.
    pub const DRIFT_DELAY: Duration = Duration::from_secs(300);

    /// Absent for a group, which has its usual step, and where there is nothing to do.
    /// `held` are the pools that are on hold at that point, and is kept up to date.
    pub fn step(
        leg: &Leg,
        compute: &[Compute],
        held: &mut Vec<String>,
        spec: &RolloutSpec,
    ) -> Option<Step> {
        let cluster = spec.cluster.clone().unwrap_or_default();
        let (group, change, nodes, time, task) = match leg.clone() {
            Leg::Hop { from, to } => {
                let drifting = compute.iter().filter(|it| {
                    it.kind == ComputeKind::Karpenter && it.renewal == super::Renewal::Follows
                });
                let pools = Vec::from_iter(drifting.map(|it| it.name.clone()));
                held.extend(pools.clone());
                (
                    GroupName::ControlPlane(cluster),
                    [from, to].map(|it| it.to_string()),
                    0,
                    Self::USUAL_HOP,
                    Self::Hop { from, to, pools },
                )
            }
            Leg::Addon { name, from, to } => (
                GroupName::Addon(name),
                [from.clone(), to.clone()],
                0,
                Self::USUAL_ADDON,
                Self::Addon { from, to },
            ),
            Leg::Nodes { compute: index, from, to, .. } => {
                let Compute { kind, name, nodes, .. } = &compute[index];
                let is_old = |version: Minor| {
                    version < to || (*kind == ComputeKind::AutoMode && version > to)
                };
                let nodes =
                    nodes.iter().filter(|it| it.kubelet_minor().is_none_or(is_old)).count() as u32;
                let (group, task, at_once, delay) = match kind {
                    ComputeKind::Fargate if nodes > 0 => (
                        GroupName::Fargate(cluster),
                        Self::Fargate { to },
                        restarts_at_once(spec, nodes),
                        Duration::ZERO,
                    ),
                    ComputeKind::Karpenter | ComputeKind::AutoMode
                        if nodes > 0 || held.contains(name) =>
                    {
                        held.retain(|it| it != name);
                        let task =
                            Self::NodePool { to, is_auto_mode: *kind == ComputeKind::AutoMode };
                        (
                            GroupName::NodePool(name.clone()),
                            task,
                            USUAL_SHARE.of(nodes),
                            Self::DRIFT_DELAY * nodes.min(1),
                        )
                    }
                    _ => return None,
                };
                let batch = spec.times.boot.unwrap_or(USUAL_BOOT)
                    + 2 * spec.times.pod_start.unwrap_or(USUAL_POD_START);
                let change = [from.unwrap_or(to), to].map(|it| format!("Kubernetes {it}"));
                (group, change, nodes, delay + batch * nodes.div_ceil(at_once.max(1)), task)
            }
        };
        let seconds = time.as_secs() + u64::from(spec.roll.bake_seconds);
        Some(Step { task: Some(task), ..Step::new(group, change, nodes, seconds) })
    }
}

/// Of `total` Fargate pods.
pub(super) fn restarts_at_once(spec: &RolloutSpec, total: u32) -> u32 {
    spec.max_unavailable.unwrap_or(USUAL_SHARE).of(total).clamp(1, MOST_RESTARTS_AT_ONCE)
}
