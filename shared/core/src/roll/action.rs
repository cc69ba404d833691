//! What a decision about a group asks for.

use crate::{
    Leftover, TemplateVersion,
    drain::Edit,
    mark::Registration,
    step::{Decision, StepAction},
};
use std::ops::{Deref, DerefMut};

const NODE_EDITS_AT_ONCE: usize = 16;
/// Auto Scaling and the load balancers throttle early, and for the whole account.
const AWS_CALLS_AT_ONCE: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    SetVersion(TemplateVersion),
    RevertVersion(TemplateVersion),
    Suspend(String),
    Resume(String),
    /// Scale-in protection, for up to 50 instances.
    Protect {
        instances: Vec<String>,
        on: bool,
    },
    ProtectLaunches(bool),
    Resize {
        max: Option<u32>,
        desired: Option<u32>,
    },
    Mark {
        node: String,
        edit: Edit,
    },
    /// Cordons the node.
    Retire {
        instance: String,
        node: String,
        edit: Edit,
    },
    /// Registers the targets again first, because the edit removes the list of them.
    Release {
        instance: String,
        node: String,
        targets: Vec<Registration>,
        edit: Edit,
    },
    Deregister {
        instance: String,
        target: Registration,
    },
    Terminate {
        instance: String,
        node: Option<String>,
        decrement: bool,
    },
    DiscardWarm {
        instance: String,
    },
}

impl Action {
    pub fn is_on_node(&self) -> bool {
        matches!(self, Self::Mark { .. } | Self::Retire { .. } | Self::Release { .. })
    }

    /// It changes a setting that has to be put back. Means nothing once restoring has begun.
    pub fn needs_undoing(&self) -> bool {
        use Action::*;
        matches!(
            self,
            SetVersion(_)
                | Suspend(_)
                | Protect { on: true, .. }
                | ProtectLaunches(true)
                | Resize { .. }
        )
    }

    pub fn is_on_group(&self) -> bool {
        use Action::{ProtectLaunches, Resize, Resume, RevertVersion, SetVersion, Suspend};
        matches!(
            self,
            SetVersion(_)
                | RevertVersion(_)
                | Suspend(_)
                | Resume(_)
                | ProtectLaunches(_)
                | Resize { .. }
        )
    }
}

impl StepAction for Action {
    fn concurrency(&self) -> usize {
        match self {
            Self::Mark { .. } | Self::Retire { .. } => NODE_EDITS_AT_ONCE,
            _ if self.is_on_group() => 1,
            _ => AWS_CALLS_AT_ONCE,
        }
    }

    fn can_cost_a_node(&self) -> bool {
        use Action::{Protect, Resize, Resume, Terminate};
        matches!(self, Protect { on: false, .. } | Resume(_) | Resize { .. } | Terminate { .. })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Done,
    /// What the action was about no longer exists.
    Gone,
    /// It had no effect.
    Refused,
    /// It may or may not have had its effect.
    Lost,
}

impl Reply {
    /// There is nothing left to ask for.
    pub(crate) fn is_over(self) -> bool {
        matches!(self, Self::Done | Self::Gone)
    }

    /// Absent if nobody knows.
    pub(crate) fn happened(self) -> Option<bool> {
        (self != Self::Lost).then_some(self == Self::Done)
    }
}

/// A decision that is being made.
#[derive(Debug, Default)]
pub struct Output {
    pub decision: Decision<Action>,
    /// The next observation needs a fresh listing of the nodes.
    pub list_nodes: bool,
    /// A change in any pod's readiness is worth another decision.
    pub follow_pods: bool,
    /// The sizes and members that were read can be acted on.
    pub(crate) settled: bool,
    /// What would be left behind if the step ended now.
    pub(crate) left: Vec<Leftover>,
}

impl Output {
    pub(crate) fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub(crate) fn ask_for_listing(&mut self) {
        self.list_nodes = true;
        self.at_once();
    }
}

impl Deref for Output {
    type Target = Decision<Action>;

    fn deref(&self) -> &Self::Target {
        &self.decision
    }
}

impl DerefMut for Output {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.decision
    }
}
