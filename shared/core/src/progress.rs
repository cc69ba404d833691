//! What a rollout tells the driver of one group, and what the driver reports back.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Directive {
    Proceed,
    /// Start no new node. Nodes in flight finish, then wait.
    Pause,
    /// Start no new node. Nodes in flight finish, then put settings back and end.
    WindDown,
    /// Stop disrupting now, put settings back, and end by `by` whatever is left.
    Stop {
        by: Timestamp,
    },
}

impl Directive {
    pub fn stop_by(self) -> Option<Timestamp> {
        if let Self::Stop { by } = self { Some(by) } else { None }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Pending,
    /// Someone else's work on the group has to end first.
    Waiting,
    Canary,
    Baking,
    Replacing,
    /// EKS is updating the control plane or an add-on.
    Updating,
    Verifying,
    Paused,
    RollingBack,
    Restoring,
    Finished,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub phase: Phase,
    pub replaced: u32,
    pub total: u32,
    /// What is in the way now, naming the object.
    pub blocker: Option<String>,
    /// When the wait for `blocker` ends, where it has a limit of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gives_up_at: Option<Timestamp>,
}

/// One point on a node's timeline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeEvent {
    pub at: Timestamp,
    pub instance: String,
    pub node: Option<String>,
    pub step: NodeStep,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeStep {
    Launched,
    Ready,
    Draining,
    Drained,
    /// Back in service after a drain that was called off.
    Released,
    Terminated,
}

impl fmt::Display for NodeStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
