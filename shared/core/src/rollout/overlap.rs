//! How a request from the command relates to a rollout that is already open.

use super::{Record, RolloutSpec};
use crate::GroupName;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    /// The request asks for nothing new.
    Same,
    OtherSettings,
    /// The rollout has yet to take one of the request's groups somewhere else.
    OtherGoal,
}

impl Record {
    /// `groups` are those that the request is known to cover.
    pub fn overlap(&self, asked: &RolloutSpec, groups: &[GroupName]) -> Option<Overlap> {
        if !self.spec.has_same_goal(asked) {
            let mut left = self.steps.iter().filter(|step| !step.done);
            // An upgrade of the cluster covers every group.
            let covers_all = self.spec.upgrade.is_asked() && asked.upgrade.is_asked();
            return left
                .any(|step| covers_all || step.groups().iter().any(|it| groups.contains(it)))
                .then_some(Overlap::OtherGoal);
        }
        // The plan adds the waivers of annotations, and turns moves off for a cluster out of reach.
        let mut asked = RolloutSpec { groups: self.spec.groups.clone(), ..asked.clone() };
        asked.drain.waivers.extend(&self.spec.drain.waivers);
        asked.drain.move_single_replicas &= !self.is_blind();
        Some(if asked == self.spec { Overlap::Same } else { Overlap::OtherSettings })
    }
}
