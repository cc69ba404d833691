//! What one turn asks for, and how the replies are booked.

use super::{Memory, READ_LAG_SECONDS, Registration, State, after};
use crate::{
    drain::Edit,
    kube::Text,
    progress::{NodeEvent, NodeStep, Progress},
    target::TemplateVersion,
};
use jiff::Timestamp;
use std::time::Duration;

/// Kubernetes and the drains wake the planner, so this only bounds how late it learns of a change
/// that someone else makes in AWS.
const IDLE: Duration = Duration::from_secs(10);
const SOON: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    /// To be carried out after the state is saved.
    pub actions: Vec<Action>,
    pub events: Vec<NodeEvent>,
    pub progress: Progress,
    /// The longest wait before the next turn.
    pub recheck: Duration,
    /// The next turn needs a fresh listing of the nodes.
    pub list_nodes: bool,
    /// A change in any pod's readiness is worth a turn.
    pub follow_pods: bool,
    /// Workloads whose replicas the caller should read, and pass to the baseline.
    pub read_replicas: Vec<Text>,
}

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
    /// Whether it could stop an undrained node if the group has changed since it was read.
    pub fn can_cost_a_node(&self) -> bool {
        matches!(
            self,
            Self::Protect { on: false, .. }
                | Self::Resume(_)
                | Self::Resize { .. }
                | Self::Terminate { .. }
        )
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

impl Plan {
    pub(super) fn new() -> Self {
        Self {
            actions: Vec::new(),
            events: Vec::new(),
            progress: Progress::default(),
            recheck: IDLE,
            list_nodes: false,
            follow_pods: false,
            read_replicas: Vec::new(),
        }
    }

    pub(super) fn at_once(&mut self) {
        self.recheck = Duration::ZERO;
    }

    /// For what only polling AWS can show.
    pub(super) fn soon(&mut self) {
        self.recheck = self.recheck.min(SOON);
    }

    pub(super) fn by(&mut self, moment: Timestamp, now: Timestamp) {
        let wait = moment.duration_since(now).try_into().unwrap_or(Duration::ZERO);
        self.recheck = self.recheck.min(if wait.is_zero() { SOON } else { wait });
    }

    /// The first reason given is the one reported.
    pub(super) fn blocked(&mut self, reason: impl FnOnce() -> String) {
        self.progress.blocker.get_or_insert_with(reason);
    }

    pub(super) fn ask_for_listing(&mut self) {
        self.list_nodes = true;
        self.at_once();
    }
}

/// Books the reply to an action, and gives the point that it adds to a node's timeline.
pub fn acknowledge(
    state: &mut State,
    memory: &mut Memory,
    action: &Action,
    reply: Reply,
    now: Timestamp,
) -> Option<NodeEvent> {
    let run = state.run.as_mut()?;
    let done = reply == Reply::Done;
    let happened = (reply != Reply::Lost).then_some(done);
    let event = |instance: &String, node: Option<&String>, step| {
        done.then(|| NodeEvent { at: now, instance: instance.clone(), node: node.cloned(), step })
    };
    match action {
        Action::SetVersion(_) => run.switch.as_mut()?.applied = done,
        Action::RevertVersion(_) => run.switch.as_mut()?.reverted = done,
        Action::Suspend(process) if done => drop(run.suspended.insert(process.clone(), Some(now))),
        Action::Resume(process) if done => drop(run.suspended.remove(process)),
        Action::Suspend(_) | Action::Resume(_) => {}
        Action::Protect { .. } | Action::ProtectLaunches(_) => {
            memory.protection.book(action, reply, now)
        }
        Action::Resize { .. } => run.ledger.resized(happened, now),
        Action::Mark { .. } => memory.nodes_in_doubt |= reply == Reply::Lost,
        Action::Retire { instance, node, .. } => {
            memory.nodes_in_doubt |= reply == Reply::Lost;
            return event(instance, Some(node), NodeStep::Draining);
        }
        Action::Release { instance, node, .. } => {
            memory.nodes_in_doubt |= reply == Reply::Lost;
            memory.admitted.remove(instance);
            memory.emptied.remove(instance);
            memory.workloads.forget(node);
            memory.deregistered.remove(instance);
            return event(instance, Some(node), NodeStep::Released);
        }
        Action::Deregister { instance, .. } if done => {
            memory.deregistered.insert(instance.clone(), now);
        }
        Action::Deregister { .. } => {}
        Action::Terminate { instance, node, decrement } => {
            if *decrement {
                run.ledger.decremented(instance, happened, now);
            }
            match reply {
                Reply::Done | Reply::Gone => {
                    memory.terminated.insert(instance.clone());
                    run.terminations += 1;
                    run.last_progress = now;
                }
                Reply::Lost => memory.quiet_until = after(now, READ_LAG_SECONDS),
                Reply::Refused => {}
            }
            return event(instance, node.as_ref(), NodeStep::Terminated);
        }
        Action::DiscardWarm { instance } if matches!(reply, Reply::Done | Reply::Gone) => {
            memory.terminated.insert(instance.clone());
            run.terminations += 1;
        }
        Action::DiscardWarm { .. } => {}
    }
    None
}
