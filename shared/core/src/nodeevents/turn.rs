//! The step that answers a notice. One that leaves time waits for its turn: a few nodes are drained
//! at once, and only where their pods have room.

use super::{
    interruption::Interruption,
    marks::{Urgency, is_waiting, leave, reopen, turn_of},
};
use crate::{
    Cause, Code, NodeEvent, NodeStep, Outcome, Phase, Status,
    cache::{CachedNode, ClusterCache},
    counted,
    drain::Edit,
    health::{Baseline, Nodes, Role, Scope},
    kube::Node,
    step::{Context, Decision, StepAction},
};
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

const MOST_AT_ONCE: usize = 2;
const POLL: Duration = Duration::from_secs(2);
/// After a drain, for controllers to make their pods again and the watch to show them.
const PODS_APPEAR: SignedDuration = SignedDuration::from_secs(20);
const PODS_FIND_NODES: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Close(Edit),
    Drain,
    /// Puts the node back in service, for this cause.
    Reopen(Edit, Cause),
    /// Says in an Event on the node why it stays in service.
    PutOff(String),
}

impl StepAction for Action {
    fn needs_write_guard(&self) -> bool {
        matches!(self, Self::Close(_) | Self::Reopen(..))
    }
}

/// When and how the drain ended. It is not stored, because a drain can be repeated.
pub type Drained = Option<(Timestamp, Outcome)>;

impl Interruption {
    pub fn needs_cluster(&self, drained: &Drained) -> bool {
        self.wait.is_some() || (drained.is_some() && self.cause.leaves_time())
    }

    /// Absent if it is gone, or has been released.
    pub fn marked_node<'a>(&self, cache: &'a ClusterCache) -> Option<&'a CachedNode> {
        let known = cache.node_named(&self.job.node)?;
        (known.node.meta.uid == self.node_uid && (known.leaving || is_waiting(&known.node)))
            .then_some(known)
    }

    pub fn decide(
        &mut self,
        drained: &Drained,
        cache: Option<&ClusterCache>,
        context: Context,
    ) -> Decision<Action> {
        let (now, is_stopped) = (context.now, context.directive.stop_by().is_some());
        let mut out = Decision { recheck: POLL, ..Decision::default() };
        (out.progress.phase, out.progress.total) = (Phase::Replacing, 1);
        let why = self.why();
        let ends = |code, message: &str, status| {
            Some(Cause::new(code, message).between(&why, "").ends(status))
        };
        match (self.wait, drained, cache) {
            (None, None, _) => {
                out.events.push(self.event(NodeStep::Draining, now));
                out.actions.push(Action::Drain);
            }
            (None, Some((_, outcome)), _)
                if is_stopped
                    || !self.cause.leaves_time()
                    || outcome.cause.code == Code::NoRoom =>
            {
                out.outcome = Some(outcome.clone());
            }
            (None, Some((at, outcome)), Some(cache)) => match self.stranded(cache, *at) {
                Some(action) if now >= *at + PODS_FIND_NODES => out.actions.push(action),
                None if now >= *at + PODS_APPEAR => out.outcome = Some(outcome.clone()),
                _ => {}
            },
            (Some(wait), _, Some(cache)) => match self.marked_node(cache) {
                None => {
                    out.outcome =
                        ends(Code::Stopped, "The node no longer needs a drain.", Status::Stopped)
                }
                Some(known) => {
                    let urgency = wait.urgency(now);
                    match self.obstacle(known, cache, now).filter(|_| urgency != Urgency::Now) {
                        Some(obstacle) if wait.is_over(now) => {
                            let message = format!("It stays in service. {obstacle}");
                            out.outcome = ends(Code::NoRoom, &message, Status::Failed);
                            out.actions.push(Action::PutOff(message));
                        }
                        Some(obstacle) => out.blocked(obstacle),
                        None => {
                            let edit =
                                leave(&known.node, &self.notice(), urgency, self.marking, now);
                            if let Some(edit) = edit {
                                out.actions.push(Action::Close(edit));
                            } else {
                                self.begin(now);
                                out.at_once();
                            }
                        }
                    }
                }
            },
            (.., None) => out.blocked(context.failure.map(|it| it.text.clone())),
        }
        if let Some(blocker) = out.progress.blocker.as_ref().filter(|_| self.wait.is_some()) {
            out.outcome = ends(Code::Stopped, blocker, Status::Stopped).filter(|_| is_stopped);
            out.progress.phase = Phase::Waiting;
        }
        out
    }

    pub fn event(&self, step: NodeStep, at: Timestamp) -> NodeEvent {
        NodeEvent { at, instance: self.instance.clone(), node: Some(self.job.node.clone()), step }
    }

    /// A sentence on why it is not the node's turn yet.
    fn obstacle(&self, known: &CachedNode, cache: &ClusterCache, now: Timestamp) -> Option<String> {
        let draining = cache.nodes().filter(|other| {
            cache.pods.load(other.name()) > 0
                && turn_of(&other.node).is_some_and(|since| now < since + self.drain_time())
        });
        if known.leaving {
            return None;
        } else if known.mark().is_some() {
            return Some("A rollout is working on its group.".to_owned());
        } else if draining.count() >= MOST_AT_ONCE {
            let others = counted(MOST_AT_ONCE, "other node");
            return Some(format!("{others} with such a notice are being drained."));
        }
        let roles = cache.nodes().filter_map(|other| match other.leaving || other.is_retiring() {
            true => Some((other.name(), Role::Draining)),
            false => (is_waiting(&other.node) || other.mark().is_some())
                .then_some((other.name(), Role::Outdated)),
        });
        let (nodes, baseline) = (&Nodes::new(roles.collect(), &[], false), Baseline::default());
        let scope = Scope { pods: &cache.pods, nodes, waivers: &self.job.options.waivers, now };
        let mut room = scope.health(&baseline).room().beside_drained_nodes();
        let pod = room.vacate(&known.node.meta.name, |_| false).err()?;
        Some(format!("No node without such a notice has room for {}.", pod.workload))
    }

    /// Reopens the node for a pod that found no other. The scheduler need not use the room as we
    /// planned, and another worker may have counted on the same room.
    fn stranded(&self, cache: &ClusterCache, drained: Timestamp) -> Option<Action> {
        let node = &self.marked_node(cache)?.node;
        let (edit, turn) = reopen(node)?;
        let mut open = Node { unschedulable: false, ..Node::clone(node) };
        open.taints.retain(|it| {
            !edit.remove_taints.iter().any(|key| it.key == *key)
                && !it.key.ends_with("/unschedulable")
        });
        let workload = cache.pods.waiting_for(&open, turn..drained + PODS_APPEAR)?;
        let message = format!("A pod of {workload} found no other node, so it is back in service.");
        Some(Action::Reopen(edit, Cause::new(Code::NoRoom, message).about([workload])))
    }
}
