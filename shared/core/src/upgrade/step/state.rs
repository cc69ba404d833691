//! What a step of an upgrade stores, sees and does.

use crate::{
    Cause, GroupName, Minor, Outcome, after,
    fleet::{Addon, EksCluster, Insight, Update},
    health::Clocks,
    kube::Pod,
    recovery::Recovery,
    roll::Drain,
    rollout::{OwnerValues, Step},
    step::{DeniedSince, StepAction},
    upgrade::{NodeClass, NodePool, Standing, Task},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// How long someone else's work may keep ours from starting.
const START_SECONDS: u32 = 4 * 3600;
pub(super) const ENDING_SECONDS: u32 = 300;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub subject: GroupName,
    pub task: Task,
    pub stage: Stage,
    pub standing: Standing,
    pub owner_values: OwnerValues,
    pub(super) denied_since: DeniedSince,
    /// Since when readings have shown something that is believed only if it lasts.
    pub(super) doubt_since: Option<Timestamp>,
    /// An alarm that has fired since EKS was asked. EKS cannot stop, so it counts at the end.
    pub(super) alarm: Option<Cause>,
    /// Requests that EKS may have taken without our knowing.
    pub(super) unanswered: u32,
    /// How things were before the update.
    pub(super) before: Option<Before>,
    /// The pools that this hop has put on hold, and that had no hold from an earlier step.
    pub(super) marked: BTreeSet<String>,
    /// The Fargate nodes that this step has cordoned.
    pub(super) cordoned: BTreeSet<String>,
    /// Nodes to replace, and those that are left.
    pub(super) total: u32,
    pub(super) left: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Before {
    pub at: Timestamp,
    pub unhealthy_addons: BTreeSet<String>,
    /// The settings that the updated add-on had, as a message would name them.
    pub settings: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Starting {
        until: Timestamp,
    },
    Following {
        update: String,
    },
    /// EKS reported success, and its word is being checked.
    Verifying,
    Replacing {
        progressed: Timestamp,
        short_since: Clocks,
    },
    Checking {
        recovery: Recovery,
    },
    /// `holds` is true to hold the step's own pool, and false to release those that a hop marked.
    Ending {
        outcome: Outcome,
        until: Timestamp,
        holds: Option<bool>,
    },
}

/// Each part is read only where the stage needs it.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub cluster: Option<EksCluster>,
    /// What the API server says that it runs.
    pub served: Option<Minor>,
    pub addons: Vec<Addon>,
    pub update: Option<Update>,
    pub insights: Vec<Insight>,
    pub pools: Vec<NodePool>,
    pub classes: Vec<NodeClass>,
    /// For [`Memory::stuck`]: their pods, and the budget that holds one of those.
    pub stuck: Option<(Vec<Arc<Pod>>, Option<String>)>,
}

/// Lost in a crash, at no cost.
#[derive(Debug, Default)]
pub struct Memory {
    /// By node.
    pub drains: BTreeMap<String, Drain>,
    /// Old nodes that Karpenter has not replaced for a while, to be looked into.
    pub stuck: Vec<String>,
    /// When `stuck` was last looked into, and what was in the way.
    pub(super) obstacle: Option<(Timestamp, String)>,
    /// The hop could not start in the last round, so the next leaves out add-ons and insights.
    pub is_held_back: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// `force` overrides insights, should EKS enforce them.
    UpdateCluster {
        version: Minor,
        force: bool,
        token: String,
    },
    /// With the role and the configuration that it has now.
    UpdateAddon {
        wanted: Box<Addon>,
        token: String,
    },
    WritePool(NodePool),
    Uncordon(String),
}

impl StepAction for Action {
    /// Sent late, a request for a version that the cluster has passed would take it back.
    fn can_cost_a_node(&self) -> bool {
        matches!(self, Self::UpdateCluster { .. } | Self::UpdateAddon { .. })
    }
}

pub enum Reply {
    Accepted(Update),
    /// Another update is running, which EKS need not show.
    Busy(String),
    Done,
    /// The call failed, and had no effect.
    Refused,
    /// The call failed, and may have had its effect.
    Lost,
}

impl State {
    pub fn new(step: &Step, task: &Task, standing: Standing, now: Timestamp) -> Self {
        Self {
            subject: step.group.clone(),
            task: task.clone(),
            stage: Stage::Starting { until: after(now, START_SECONDS) },
            standing,
            owner_values: OwnerValues::default(),
            denied_since: DeniedSince::default(),
            doubt_since: None,
            alarm: None,
            unanswered: 0,
            before: None,
            marked: BTreeSet::new(),
            cordoned: BTreeSet::new(),
            total: step.nodes,
            left: step.nodes,
        }
    }

    /// Starts again the waits in which we had something to do or to watch.
    pub fn resume(&mut self, now: Timestamp) {
        (self.denied_since, self.doubt_since) = Default::default();
        match &mut self.stage {
            Stage::Starting { until } => *until = after(now, START_SECONDS),
            Stage::Following { .. } | Stage::Verifying => {}
            Stage::Replacing { progressed, short_since } => {
                (*progressed, *short_since) = (now, Clocks::new())
            }
            Stage::Checking { recovery } => *recovery = Recovery::beginning(now),
            Stage::Ending { until, .. } => *until = after(now, ENDING_SECONDS),
        }
    }

    /// Nodes and pods are not watched while EKS works.
    pub fn needs_cache(&self) -> bool {
        matches!(
            self.stage,
            Stage::Starting { .. } | Stage::Replacing { .. } | Stage::Checking { .. }
        )
    }

    pub fn needs_pools(&self) -> bool {
        match (&self.task, &self.stage) {
            (_, Stage::Ending { holds, .. }) => holds.is_some(),
            (Task::Hop { pools, .. }, _) => !pools.is_empty() && self.needs_cache(),
            (Task::NodePool { is_auto_mode: false, .. }, _) => true,
            _ => !self.standing.held.is_empty() && self.needs_cache(),
        }
    }
}
