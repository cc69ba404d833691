//! Where an upgrade has got to. It is stored, so that any ending can say so without a call.

use super::Goal;
use crate::{
    Cause, Code, GroupName, LeftBehind, Leftover, Minor, Outcome, Status, Target, counted,
    fleet::NodeGroup, rollout::Step, sentences,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub goal: Goal,
    pub control_plane: Minor,
    /// EKS has been asked for this version, and may be working on it.
    pub updating_to: Option<Minor>,
    pub rollback_until: Option<Timestamp>,
    /// The control plane has had its version since then, at the latest.
    pub since: Timestamp,
    /// The node pools whose drift is, or may be, on hold.
    pub held: BTreeSet<String>,
}

impl Standing {
    pub fn success(&self, steps: &[Step]) -> Cause {
        let count =
            |is: fn(&GroupName) -> bool| steps.iter().filter(|step| is(&step.group)).count();
        let message = format!(
            "The cluster runs {}, after {} of the control plane, {} of add-ons and {}.",
            self.control_plane,
            counted(count(|it| matches!(it, GroupName::ControlPlane(_))), "update"),
            count(|it| matches!(it, GroupName::Addon(_))),
            counted(steps.iter().map(|step| step.nodes as usize).sum(), "replaced node"),
        );
        Cause::new(Code::Upgraded, sentences([&message, &self.way_back()]))
            .about(steps.iter().map(|it| &it.group))
    }

    /// For a rollout that ended before its last step was done.
    pub fn halfway(&self, steps: &[Step]) -> String {
        let (version, done) = (self.control_plane, steps.iter().filter(|step| step.done).count());
        let (control_plane, way_back) = match self.updating_to {
            Some(to) => (
                format!(
                    "The control plane ran {version} when last seen, and may be going to {to}."
                ),
                String::new(),
            ),
            None => (format!("The control plane runs {version}."), self.way_back()),
        };
        let rest = format!(
            "{done} of {} are done, and the same request carries on from there.",
            counted(steps.len(), "step")
        );
        sentences([&control_plane, &way_back, &rest])
    }

    /// Someone else may have taken a group further than its step would, and it must not go back.
    pub fn has_passed(&self, group: &NodeGroup, target: &Target) -> Option<Outcome> {
        let is_ahead = target.kubernetes_version.is_some_and(|it| group.version > it);
        let message = format!("Node group {} runs {} already.", group.name, group.version);
        (is_ahead && !self.goal.is_downgrade)
            .then(|| Cause::new(Code::NothingToDo, message).ends(Status::Succeeded))
    }

    /// Someone else may take the control plane towards the goal, and nowhere else.
    pub fn check_control_plane(&self, runs: Minor) -> Option<Cause> {
        let (ours, goal) = (self.control_plane, self.goal.version);
        let message = format!("Someone else has taken the control plane from {ours} to {runs}.");
        (!(ours.min(goal)..=ours.max(goal)).contains(&runs))
            .then(|| Cause::new(Code::VersionChanged, message))
    }

    pub fn left_behind(&self) -> impl Iterator<Item = LeftBehind> {
        let group = |pool: &String| GroupName::NodePool(pool.clone()).to_string();
        self.held
            .iter()
            .map(move |pool| LeftBehind { group: group(pool), what: Leftover::DriftHeld })
    }

    fn way_back(&self) -> String {
        let earlier = self.control_plane.previous();
        let way =
            |until| format!("Until {until:.0}, DowngradeClusterTo={earlier} can take it back.");
        self.rollback_until.filter(|_| !self.goal.is_downgrade).map(way).unwrap_or_default()
    }
}
