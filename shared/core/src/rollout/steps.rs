//! One step of a rollout, and what is stored while it runs.

use super::OwnerValues;
use crate::{
    Cause, Code, GroupName, Target,
    group_move::{self, Route},
    managed,
    nodeevents::Interruption,
    roll, span,
    upgrade::{self, Task},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub group: GroupName,
    /// With aliases resolved, so that a later template version does not move the goal.
    pub target: Target,
    /// What the nodes run before and after, in words. Format 1 did not keep that.
    pub from: Option<String>,
    pub to: Option<String>,
    pub nodes: u32,
    pub estimate_seconds: u64,
    pub done: bool,
    #[serde(default)]
    pub owner_values: OwnerValues,
    /// Present for a move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
    /// Present for the steps that only an upgrade of the cluster has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
}

impl Step {
    pub fn new(
        group: GroupName,
        [from, to]: [String; 2],
        nodes: u32,
        estimate_seconds: u64,
    ) -> Self {
        let (from, to) = (Some(from), Some(to));
        let (target, done, owner_values, route, task) = Default::default();
        Self { group, target, from, to, nodes, estimate_seconds, done, owner_values, route, task }
    }

    /// What it changes. Only a move has several.
    pub fn groups(&self) -> Vec<&GroupName> {
        self.route.as_ref().map_or_else(|| vec![&self.group], |route| route.groups().collect())
    }

    /// EKS cannot stop an update, so an upgrade of the cluster begins none that would outlast it.
    pub fn overrun(&self, now: Timestamp, stop_at: Timestamp) -> Option<Cause> {
        let left = stop_at.duration_since(now).as_secs().max(0).unsigned_abs();
        let message = format!(
            "It takes about {}, and the wait has {} left.",
            span(self.estimate_seconds),
            span(left)
        );
        (self.group.is_updated_by_eks() && self.estimate_seconds > left)
            .then(|| Cause::new(Code::TimedOut, message))
    }

    /// Such as `from version 1 to version 2`.
    pub fn change(&self) -> String {
        let version = self.target.template_version.map(|it| format!("template version {it}"));
        let from = self.from.as_ref().map(|from| format!("from {from} ")).unwrap_or_default();
        format!("{from}to {}", self.to.clone().or(version).unwrap_or("its target".to_owned()))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    Managed(Box<managed::State>),
    SelfManaged(Box<roll::State>),
    Move(Box<group_move::State>),
    Upgrade(Box<upgrade::State>),
    /// One node's drain after a lifecycle, Spot or health event. Its record has no steps.
    Interruption(Box<Interruption>),
}
