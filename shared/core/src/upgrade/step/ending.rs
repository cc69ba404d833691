//! How a step of an upgrade ends: what becomes of the holds on drift, and of the cordons.

use super::{
    decide::Round,
    state::{Action, ENDING_SECONDS, Observation, Stage},
};
use crate::{Cause, Code, Leftover, Outcome, Status, after, upgrade::Task};

impl Round<'_, '_> {
    pub(super) fn stopped(&self) -> Outcome {
        let subject = &self.state.subject;
        let message = match &self.state.stage {
            Stage::Starting { .. } if self.state.unanswered == 0 => {
                format!("{subject} was not touched.")
            }
            Stage::Starting { .. } => {
                format!("EKS did not confirm the update of {subject}, and may be running it.")
            }
            Stage::Following { update } => format!(
                "EKS was still working on update {update} of {subject} when last seen, and cannot be stopped."
            ),
            Stage::Replacing { .. } => format!(
                "{} of the {} nodes of {subject} are still old.",
                self.state.left, self.state.total
            ),
            _ => format!("{subject} had yet to pass its health check."),
        };
        self.outcome(Status::Stopped, Cause::new(Code::Stopped, message))
    }

    /// Once the control plane has moved, a release would let Karpenter replace every node with
    /// nobody watching, and make the way back dearer. So only a hop that left the version as it
    /// was releases, and only the pools that it marked.
    pub(super) fn end(&mut self, outcome: Outcome) {
        let (state, has_begun) =
            (&*self.state, !matches!(self.state.stage, Stage::Starting { .. }));
        let holds = match &state.task {
            _ if outcome.is_success() || outcome.cause.code == Code::Superseded => None,
            Task::Hop { from, .. } => {
                let has_stayed =
                    state.standing.control_plane == *from && state.standing.updating_to.is_none();
                (has_stayed && !state.marked.is_empty()).then_some(false)
            }
            Task::NodePool { is_auto_mode: false, .. } => has_begun.then_some(true),
            _ => None,
        };
        self.state.stage = Stage::Ending { outcome, until: after(self.now, ENDING_SECONDS), holds };
        (self.decision.actions, self.memory.drains) = Default::default();
        self.decision.at_once();
        if holds.is_none() && !matches!(self.state.task, Task::Fargate { .. }) {
            self.finish(None);
        }
    }

    pub(super) fn finish(&mut self, seen: Option<&Observation>) {
        let Stage::Ending { mut outcome, until, holds } = self.state.stage.clone() else { return };
        let subject = self.state.subject.clone();
        let is_over = self.now >= self.directive.stop_by().map_or(until, |by| by.min(until));
        let (is_done, left) = match (holds, &self.state.task) {
            (Some(is_on), _) => {
                let pools = match is_on {
                    true => vec![subject.name().to_owned()],
                    false => Vec::from_iter(self.state.marked.clone()),
                };
                let is_done = seen.is_some_and(|seen| self.set_holds(&seen.pools, &pools, is_on));
                let why = "it is not sure that Karpenter has stopped".to_owned();
                (is_done, is_on.then_some(Leftover::Unchecked { why }))
            }
            (None, Task::Fargate { .. }) if !self.state.cordoned.is_empty() => {
                let cordoned = &self.state.cordoned;
                self.decision.actions.extend(cordoned.iter().cloned().map(Action::Uncordon));
                let nodes = cordoned.iter().take(3).cloned().collect();
                (false, Some(Leftover::NodeMarks { count: cordoned.len(), nodes }))
            }
            _ => (true, None),
        };
        if !is_done {
            outcome = outcome.leaving(subject, left);
        }
        self.decision.outcome = (is_done || is_over).then_some(outcome);
    }
}
