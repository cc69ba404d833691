//! What is stored about one managed group's update.

use crate::{
    amount::Amount,
    code::Code,
    fleet::VersionChange,
    outcome::{Cause, Outcome, Status},
    target::{GroupName, Target},
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// How long someone else's update may keep ours from starting.
const OTHER_UPDATE_LIMIT: SignedDuration = SignedDuration::from_hours(4);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub cluster: String,
    pub group: String,
    pub target: Target,
    pub force: bool,
    pub max_unavailable: Option<Amount>,
    pub step: Step,
    /// Nodes when the update began.
    pub total: u32,
    pub restore: Option<Restore>,
    /// Since when a call has failed in a way that waiting should not mend.
    pub refused_since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Starting {
        until: Timestamp,
    },
    /// The request may have reached EKS. It is repeated with the same token.
    Requesting {
        change: VersionChange,
        until: Timestamp,
    },
    Following {
        update: String,
    },
    /// EKS reported success, and its word is being checked.
    Verifying {
        update: String,
        until: Timestamp,
    },
    Restoring {
        outcome: Outcome,
        until: Timestamp,
    },
}

/// A `maxUnavailable` that we changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restore {
    pub cluster: String,
    pub group: String,
    pub before: Amount,
    pub wrote: Amount,
    pub written: Timestamp,
}

impl Step {
    pub fn starting(now: Timestamp) -> Self {
        Self::Starting { until: now + OTHER_UPDATE_LIMIT }
    }
}

impl State {
    pub fn subject(&self) -> GroupName {
        GroupName::Managed(self.group.clone())
    }

    pub fn outcome(&self, status: Status, code: Code, message: String) -> Outcome {
        Cause::new(code, message).about([self.subject()]).ends(status)
    }

    pub fn update(&self) -> Option<&str> {
        match &self.step {
            Step::Following { update } | Step::Verifying { update, .. } => Some(update),
            _ => None,
        }
    }
}
