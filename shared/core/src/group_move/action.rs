//! What a decision about a move asks for, and the booking of each reply.

use super::{memory::Memory, state::State};
use crate::{
    fleet::SizeChange,
    roll::{self, Reply, reply::remember},
    step::{Decision, StepAction},
};
use jiff::Timestamp;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// On one node or instance.
    Node(roll::Action),
    /// Scale-in protection, for up to 50 instances of a side.
    Protect { side: usize, instances: Vec<String>, on: bool },
    /// Through EKS if the side is a managed group, which then needs the token.
    Resize { side: usize, change: SizeChange, token: String },
    /// Terminates an instance of the destination, and lowers the desired capacity by `units`.
    GiveBack { instance: String, node: Option<String>, units: u32 },
}

impl Action {
    /// The same call in a roll. Only a change of sizes has none.
    pub fn as_in_a_roll(&self) -> Option<roll::Action> {
        match self.clone() {
            Self::Node(action) => Some(action),
            Self::Protect { instances, on, .. } => Some(roll::Action::Protect { instances, on }),
            Self::GiveBack { instance, node, .. } => {
                Some(roll::Action::Terminate { instance, node, decrement: true })
            }
            Self::Resize { .. } => None,
        }
    }

    /// The side whose settings it changes.
    pub fn side(&self) -> Option<usize> {
        match self {
            Self::Protect { side, .. } | Self::Resize { side, .. } => Some(*side),
            Self::Node(_) | Self::GiveBack { .. } => None,
        }
    }
}

impl StepAction for Action {
    fn concurrency(&self) -> usize {
        self.as_in_a_roll().map_or(1, |action| action.concurrency())
    }

    fn can_cost_a_node(&self) -> bool {
        self.as_in_a_roll().is_none_or(|action| action.can_cost_a_node())
    }
}

/// A decision that is being made.
#[derive(Debug, Default)]
pub struct Output {
    /// The progress, the time to wake, and the actions on nodes.
    pub nodes: roll::Output,
    /// These go first.
    pub(super) on_groups: Vec<Action>,
}

impl Output {
    pub(super) fn is_idle(&self) -> bool {
        self.on_groups.is_empty() && self.nodes.actions.is_empty()
    }

    pub(super) fn drop_actions(&mut self) {
        (self.on_groups, self.nodes.actions) = Default::default();
    }

    pub fn into_decision(self) -> Decision<Action> {
        let Decision { actions, baseline, events, progress, recheck, outcome } =
            self.nodes.decision;
        let actions =
            self.on_groups.into_iter().chain(actions.into_iter().map(Action::Node)).collect();
        Decision { actions, baseline, events, progress, recheck, outcome }
    }
}

pub fn acknowledge(
    state: &mut State,
    memory: &mut Memory,
    action: &Action,
    reply: Reply,
    now: Timestamp,
    decision: &mut Decision<Action>,
) {
    let Some(run) = &mut state.run else { return };
    match action.as_in_a_roll() {
        Some(action) => remember(&mut memory.nodes, &action, reply, now, decision),
        None => decision.soon(),
    }
    match action {
        Action::Resize { side, .. } => {
            run.holds[*side].bounds.answered(reply == Reply::Refused, now);
            memory.is_resize_refused =
                reply == Reply::Refused && *side == state.route.sources.len();
        }
        Action::Protect { side, on: true, .. } if reply != Reply::Refused => {
            run.holds[*side].protected = now
        }
        Action::GiveBack { units, .. } if reply == Reply::Done => {
            run.holds[state.route.sources.len()].bounds.decremented(*units, now);
            run.last_progress = now;
        }
        Action::Node(roll::Action::Retire { .. }) if reply == Reply::Done => {
            run.last_progress = now
        }
        _ => {}
    }
}
