//! What a group's Kubernetes Lease says. It keeps the rollouts of every host off each other.

use crate::{Cause, Code, Outcome, Status, clip};
use serde::{Deserialize, Serialize};

/// Anyone who may write Leases chooses the text.
pub const HOLDER_BYTES: usize = 80;

/// Our hold on the Leases.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum LockStatus {
    #[default]
    Held,
    /// A sentence that names the holder.
    Taken(String),
    /// Why they could not be read or renewed.
    Unknown(String),
}

/// The rollout that had last changed the group when we first held its Lease. Empty if none had.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Predecessor(Option<String>);

impl Predecessor {
    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }

    /// Takes in whom the Lease names as the last to change the group.
    ///
    /// A Lease expires while its rollout is not running. Whoever takes it then also takes over what
    /// is to be put back, so the earlier rollout must end without another change.
    pub fn check(
        &mut self,
        (rollout, group): (&str, &str),
        status: &LockStatus,
        changed_by: &str,
    ) -> Option<Outcome> {
        let Some(predecessor) = &self.0 else {
            self.0 = (*status == LockStatus::Held).then(|| changed_by.to_owned());
            return None;
        };
        (![rollout, predecessor, ""].contains(&changed_by)).then(|| {
            let message = format!(
                "While this rollout was not running, rollout {} took over {group} and what was to \
                 be put back there.",
                clip(changed_by, HOLDER_BYTES)
            );
            Cause::new(Code::Superseded, message).about([group]).ends(Status::Stopped)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rollout_that_came_after_ours_supersedes_it() {
        let (mut predecessor, taken) = (Predecessor::default(), LockStatus::Taken(String::new()));
        let mut ends = |status, by| predecessor.check(("ours", "group"), status, by).is_some();
        assert!(!ends(&taken, "first") && !ends(&LockStatus::Held, "second"));
        assert!(["second", "ours", ""].iter().all(|by| !ends(&LockStatus::Held, by)));
        assert!(ends(&taken, "third") && ends(&LockStatus::Held, "third"));
    }
}
