//! What is stored about a move. It grows only with the groups and the destination's first members.

use super::{bounds::Bounds, memory::Memory, route::Route};
use crate::{
    Cause, GroupName, Outcome, Phase,
    drain::{self, Selection},
    fleet::Sizes,
    health::Clocks,
    lock::{LockStatus, Predecessor},
    roll::{GroupSpec, joins::Joins, readiness::NodeRules, undo::Protection},
    step::DeniedSince,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub route: Route,
    /// The Auto Scaling group of each side.
    pub scaling_groups: Vec<String>,
    /// The settings, with the destination as their group.
    pub spec: GroupSpec,
    /// Of the destination, if it has only one.
    pub instance_type: Option<String>,
    pub(super) waiting_since: Option<Timestamp>,
    pub(super) run: Option<Run>,
    pub(super) outcome: Option<Outcome>,
    predecessors: Vec<Predecessor>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    pub began: Timestamp,
    pub stage: MoveStage,
    /// One for each side.
    pub holds: Vec<Hold>,
    /// Every instance has been protected once, so the other changes may follow.
    pub is_protected: bool,
    pub growth: Growth,
    /// How many nodes are drained at once, and how many the sources had.
    pub window: u32,
    pub total: u32,
    pub rules: NodeRules,
    pub joins: Joins,
    pub baking_since: Option<Timestamp>,
    pub short_since: Clocks,
    pub unplaceable_since: Option<Timestamp>,
    pub last_termination: Timestamp,
    /// The stall deadline counts from here.
    pub last_progress: Timestamp,
    pub denied_since: DeniedSince,
}

/// What we have changed on one group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Hold {
    pub bounds: Bounds,
    pub protection: Protection,
    /// When we last asked for an instance to be protected.
    pub protected: Timestamp,
    /// It is a source that has been seen at zero, and is left alone from then on.
    pub is_emptied: bool,
    /// For a source whose capacity passed its desired capacity at the close: the two figures.
    pub excess: Option<(u32, u32)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Growth {
    /// The destination's instances from before the move. An undo never takes one.
    pub kept: BTreeSet<String>,
    /// The desired capacity that we need it to have.
    pub size: u32,
    /// What that was first worked out to be, once the size of its nodes was known.
    pub planned: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum MoveStage {
    Canary,
    Draining,
    /// The sources go to zero. From here on there is no way back.
    Finishing,
    Undoing(Undoing),
    Closing(Closing),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Undoing {
    /// Absent if the move was stopped.
    pub failure: Option<Cause>,
    pub since: Timestamp,
    /// Absent until the destination's sizes have been read.
    pub goal: Option<Goal>,
    /// Instances that cannot be given back after all, and the latest reason.
    pub spared: BTreeSet<String>,
    pub stuck: Option<String>,
    /// Instances that stay, and have had their one drain of the moved pods.
    pub drained: BTreeSet<String>,
    /// A drain has run out of time. Each further one would take as long, so healthy pods stay.
    pub is_blocked: bool,
}

/// The desired capacity that an undo takes the destination back to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Goal {
    /// It keeps what others have added.
    pub size: u32,
    /// The desired capacity as last seen, and how much we had ever added to it by then.
    pub desired: u32,
    pub added: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Closing {
    pub outcome: Outcome,
    /// When the outcome is given, whatever is left. Set once calls are denied or time is up.
    pub deadline: Option<Timestamp>,
}

/// A group's Kubernetes Lease carries this to the group's next move, in case ours is lost.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unfinished {
    pub(super) began: Timestamp,
    pub(super) hold: Hold,
    /// Present for the destination.
    pub(super) growth: Option<Growth>,
}

impl State {
    pub fn new(
        route: Route,
        scaling_groups: Vec<String>,
        spec: GroupSpec,
        instance_type: Option<String>,
    ) -> Self {
        let predecessors = vec![Predecessor::default(); scaling_groups.len()];
        let (waiting_since, run, outcome) = Default::default();
        Self {
            route,
            scaling_groups,
            spec,
            instance_type,
            waiting_since,
            run,
            outcome,
            predecessors,
        }
    }

    /// Ends the work if another rollout has taken one of the groups over. `locks` gives each side,
    /// its status, and whom its Lease names as the last to change it.
    pub fn heed_locks<'a>(
        &mut self,
        rollout: &str,
        locks: impl Iterator<Item = (usize, &'a LockStatus, &'a str)>,
    ) {
        let groups = Vec::from_iter(self.route.groups());
        for (side, status, changed_by) in locks {
            if let Some(outcome) = self.predecessors[side].check(
                (rollout, &groups[side].to_string()),
                status,
                changed_by,
            ) {
                self.outcome.get_or_insert(outcome);
                self.run = None;
            }
        }
    }

    /// Starts again the waits in which we had something to do or to watch.
    pub fn resume(&mut self, now: Timestamp) {
        self.waiting_since = None;
        let Some(run) = &mut self.run else { return };
        run.enter(run.stage.clone(), now);
        run.rules.resumed = now;
        if let MoveStage::Closing(closing) = &mut run.stage {
            closing.deadline = None;
        }
    }

    /// Until then nothing has been changed.
    pub fn has_begun(&self) -> bool {
        self.run.is_some()
    }

    /// It is neither being finished nor undone, so alarms still have a say.
    pub fn can_be_undone(&self) -> bool {
        self.run.as_ref().is_none_or(Run::can_be_undone)
    }

    pub fn is_closing(&self) -> bool {
        self.run.as_ref().is_some_and(|run| matches!(run.stage, MoveStage::Closing(_)))
    }

    /// Whether EKS has to be asked if it is at work on the side, whose sizes were read as `seen`.
    pub fn needs_status(&self, side: usize, seen: Sizes) -> bool {
        matches!(self.route.groups().nth(side), Some(GroupName::Managed(_)))
            && self.run.as_ref().is_none_or(|run| !run.holds[side].bounds.expects(seen))
    }

    /// A change of the side's sizes had no effect, and is being tried again.
    pub fn is_retrying(&self, side: usize) -> bool {
        self.run.as_ref().is_some_and(|run| run.holds[side].bounds.is_retrying())
    }

    /// What the side's Lease is to carry. Absent until we have taken over what it carries now.
    pub fn unfinished(&self, side: usize) -> Option<Option<Unfinished>> {
        let run = self.run.as_ref()?;
        let growth = (side == self.route.sources.len()).then(|| run.growth.clone());
        let hold = Hold { protected: Timestamp::UNIX_EPOCH, ..run.holds[side].clone() };
        Some(self.outcome.is_none().then_some(Unfinished { began: run.began, hold, growth }))
    }

    pub fn drain_options(&self, memory: &Memory, node: &str) -> drain::Options {
        let is_undoing = self.run.as_ref().is_some_and(|run| run.undoing().is_some());
        let usual = if is_undoing { Selection::All } else { Selection::KeptOffByCordon };
        let selection = memory.selections.get(node).cloned().unwrap_or(usual);
        drain::Options { delete_broken_pods: is_undoing, selection, ..self.spec.drain.clone() }
    }
}

impl Undoing {
    pub fn size(&self) -> Option<u32> {
        self.goal.map(|goal| goal.size)
    }
}

impl Run {
    pub fn can_be_undone(&self) -> bool {
        matches!(self.stage, MoveStage::Canary | MoveStage::Draining)
    }

    pub fn is_forward(&self) -> bool {
        self.can_be_undone() || self.stage == MoveStage::Finishing
    }

    pub fn undoing(&self) -> Option<&Undoing> {
        if let MoveStage::Undoing(undoing) = &self.stage { Some(undoing) } else { None }
    }

    pub fn destination(&self) -> &Bounds {
        &self.holds[self.holds.len() - 1].bounds
    }

    pub fn phase(&self) -> Phase {
        match &self.stage {
            _ if self.baking_since.is_some() => Phase::Baking,
            MoveStage::Canary => Phase::Canary,
            MoveStage::Draining => Phase::Replacing,
            MoveStage::Finishing => Phase::Verifying,
            MoveStage::Undoing(_) => Phase::RollingBack,
            MoveStage::Closing(_) => Phase::Restoring,
        }
    }

    pub fn enter(&mut self, stage: MoveStage, now: Timestamp) {
        (self.stage, self.last_progress) = (stage, now);
        (self.denied_since, self.baking_since, self.short_since, self.unplaceable_since) =
            Default::default();
    }
}
