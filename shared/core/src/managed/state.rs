//! What is stored about one managed group's update.

use crate::{
    Amount, Cause, Code, GroupName, Outcome, Status, Target, digest,
    fleet::{NodeGroup, UpdateConfig, VersionChange},
    lock::{LockStatus, Predecessor},
    recovery::Recovery,
    rollout::OwnerValues,
    step::DeniedSince,
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// How long someone else's update may keep ours from starting.
const OTHER_UPDATE_LIMIT: SignedDuration = SignedDuration::from_hours(4);
/// How long reads may lag EKS's report of success.
pub(super) const VERIFY_LIMIT: SignedDuration = SignedDuration::from_mins(5);
pub(super) const RESTORE_LIMIT: SignedDuration = SignedDuration::from_mins(5);
/// Until then, a group that shows its earlier setting may not have taken ours yet.
const WRITE_LAG: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub cluster: String,
    pub group: String,
    pub target: Target,
    pub force: bool,
    pub max_unavailable: Option<Amount>,
    pub stage: UpdateStage,
    /// Nodes when the update began.
    pub total: u32,
    pub restore: Option<Restore>,
    pub denied_since: DeniedSince,
    /// An alarm that has fired since the update began. EKS cannot stop, so it counts at the end.
    #[serde(default)]
    pub alarm: Option<Cause>,
    /// Since when a pod has been in EKS's way.
    #[serde(default)]
    pub blocked_since: Option<Timestamp>,
    #[serde(default)]
    pub predecessor: Predecessor,
    #[serde(default)]
    pub owner_values: OwnerValues,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpdateStage {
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
    /// The group runs the target, and the workloads that it moved have to come back.
    Checking {
        update: String,
        recovery: Recovery,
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PutBack {
    Done,
    Wait,
    /// With its token. Only a later look says whether it worked.
    Write(UpdateConfig, String),
}

impl Restore {
    /// The setting goes back only if the group still exists, and still holds what we wrote.
    pub fn put_back(&self, group: Option<&NodeGroup>, now: Timestamp) -> PutBack {
        let Some(NodeGroup { update_config: config, status, .. }) = group else {
            return PutBack::Done;
        };
        if status != "UPDATING" && config.max_unavailable == self.wrote {
            // The token changes each minute, or a failed update would be handed back for ever.
            let (written, minute) = (self.written.to_string(), (now.as_second() / 60).to_string());
            let token = digest(&["restore", &self.cluster, &self.group, &written, &minute]);
            PutBack::Write(UpdateConfig { max_unavailable: self.before, ..config.clone() }, token)
        } else if status == "UPDATING" || now.duration_since(self.written) < WRITE_LAG {
            PutBack::Wait
        } else {
            PutBack::Done
        }
    }
}

impl UpdateStage {
    pub fn starting(now: Timestamp) -> Self {
        Self::Starting { until: now + OTHER_UPDATE_LIMIT }
    }
}

impl State {
    /// Takes over what the group's Lease `carries` from an earlier rollout, and ends the work if a
    /// later one has taken the group over.
    pub fn heed_lock(
        &mut self,
        rollout: &str,
        (status, changed_by): (&LockStatus, &str),
        carries: Option<&Restore>,
    ) {
        let (ours, was_held) =
            ((rollout, &*self.subject().to_string()), self.predecessor.is_known());
        if let Some(outcome) = self.predecessor.check(ours, status, changed_by) {
            self.restore = None;
            self.stage = UpdateStage::Restoring { outcome, until: Timestamp::MIN };
        } else if self.predecessor.is_known() && !was_held {
            self.restore = self.restore.take().or(carries.cloned());
        }
    }

    /// What the group's Lease is to carry. Absent while the group is not ours.
    pub fn undo(&self) -> Option<Option<Restore>> {
        let is_superseded = matches!(
            &self.stage,
            UpdateStage::Restoring { outcome, .. } if outcome.cause.code == Code::Superseded
        );
        (self.predecessor.is_known() && !is_superseded).then(|| self.restore.clone())
    }

    /// Starts again the waits in which we had something to do or to watch.
    pub fn resume(&mut self, now: Timestamp) {
        self.denied_since = DeniedSince::default();
        match &mut self.stage {
            UpdateStage::Starting { until } | UpdateStage::Requesting { until, .. } => {
                *until = now + OTHER_UPDATE_LIMIT
            }
            UpdateStage::Following { .. } => {}
            UpdateStage::Verifying { until, .. } => *until = now + VERIFY_LIMIT,
            UpdateStage::Checking { recovery, .. } => *recovery = Recovery::beginning(now),
            UpdateStage::Restoring { until, .. } => *until = now + RESTORE_LIMIT,
        }
    }

    pub fn subject(&self) -> GroupName {
        GroupName::Managed(self.group.clone())
    }

    pub fn outcome(&self, status: Status, code: Code, message: String) -> Outcome {
        Cause::new(code, message).about([self.subject()]).ends(status)
    }

    pub fn update(&self) -> Option<&str> {
        match &self.stage {
            UpdateStage::Following { update }
            | UpdateStage::Verifying { update, .. }
            | UpdateStage::Checking { update, .. } => Some(update),
            _ => None,
        }
    }
}
