//! What is stored about one group. Nothing in it grows with the pods or the workloads.

use super::{
    capacity::CapacityTracker,
    goal::Goal,
    group::{Group, InstanceStatus},
    joins::Joins,
    readiness::NodeRules,
    spec::{GroupSpec, Window},
    undo::{Protection, Suspensions, Switch, Undo, Unfinished},
};
use crate::{
    Cause, Directive, Outcome, Phase, READ_LAG_SECONDS, after, drain,
    fleet::ScalingGroup,
    health::{Baseline, Clocks},
    kube::Text,
    lock::{LockStatus, Predecessor},
    step::{Context, DeniedSince},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The workloads of one full node.
const MOST_OWED: usize = 110;
/// Kept at the end for the writes that need no waiting.
pub(crate) const CLOSING_SECONDS: u32 = 30;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub spec: GroupSpec,
    pub(super) waiting_since: Option<Timestamp>,
    pub(super) run: Option<Run>,
    pub(super) outcome: Option<Outcome>,
    #[serde(default)]
    predecessor: Predecessor,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    pub began: Timestamp,
    pub stage: RollStage,
    pub goal: Goal,
    /// Present if the goal is a template version that we set.
    pub switch: Option<Switch>,
    pub capacity: CapacityTracker,
    pub window: Window,
    /// Outdated instances at the start.
    pub total: u32,
    /// Capacity that was already missing at the start.
    pub missing_at_start: u32,
    #[serde(flatten)]
    pub rules: NodeRules,
    pub protection: Option<Protection>,
    pub suspended: Suspensions,
    #[serde(flatten)]
    pub joins: Joins,
    /// Some of the workloads that have been short for a while, and since when.
    pub short_since: Clocks,
    /// Ready counts that the baseline has yet to take in, by workload.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counted: BTreeMap<Text, u32>,
    /// Since when a pod has had nowhere to go.
    pub unplaceable_since: Option<Timestamp>,
    /// Launches can be relied on to even out the zones.
    pub keep_zones_even: bool,
    /// How many instances AZRebalance would have moved at the start.
    #[serde(default)]
    pub misplaced: u32,
    pub terminations: u32,
    pub last_termination: Timestamp,
    /// The stall deadline counts from here.
    pub last_progress: Timestamp,
    pub paused: bool,
    pub denied_since: DeniedSince,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RollStage {
    Canary(Canary),
    #[default]
    Replacing,
    RollingBack {
        cause: Cause,
    },
    Restoring(Ending),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Canary {
    pub instance: Option<String>,
    /// The old instance whose pods test the canary.
    pub pod_source: Option<String>,
    /// Earlier pod sources, whose pods all went elsewhere.
    #[serde(default)]
    pub tried: BTreeSet<String>,
    pub drained: Option<Timestamp>,
    pub baking_since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ending {
    pub outcome: Outcome,
    /// New nodes have failed or are unproven, so they go first and no old node goes in their place.
    pub distrust_new: bool,
    /// Instances that are still starting are worth waiting for.
    pub await_capacity: bool,
    /// When we surged once more, to even out the zones.
    pub rebalancing_since: Option<Timestamp>,
    /// How many instances were misplaced when a round of that was planned, until its surge shows.
    pub planned: Option<u32>,
    /// How many were misplaced before the last round. Another starts only if fewer are now.
    pub misplaced: Option<u32>,
    /// Why no further surplus node is drained.
    pub stuck: Option<String>,
    /// Since when we only tidy up, and wait for nothing.
    pub closing: Option<Timestamp>,
}

impl Ending {
    pub fn new(outcome: Outcome) -> Self {
        Self {
            outcome,
            distrust_new: false,
            await_capacity: true,
            rebalancing_since: None,
            planned: None,
            misplaced: None,
            stuck: None,
            closing: None,
        }
    }

    /// When the outcome is given, whatever is left.
    pub fn deadline(&self, stop_by: Option<Timestamp>) -> Option<Timestamp> {
        self.closing.map(|since| after(since, CLOSING_SECONDS)).into_iter().chain(stop_by).min()
    }
}

impl State {
    pub fn new(spec: GroupSpec) -> Self {
        Self {
            spec,
            waiting_since: None,
            run: None,
            outcome: None,
            predecessor: Predecessor::default(),
        }
    }

    /// Ends the work if another rollout has taken the group over.
    pub fn heed_lock(&mut self, rollout: &str, status: &LockStatus, changed_by: &str) {
        let ours = (rollout, &*self.spec.subject());
        if let Some(outcome) = self.predecessor.check(ours, status, changed_by) {
            self.outcome.get_or_insert(outcome);
            self.run = None;
        }
    }

    /// Starts again the waits in which we had something to do or to watch.
    pub fn resume(&mut self, now: Timestamp) {
        self.waiting_since = None;
        let Some(run) = &mut self.run else { return };
        (run.rules.resumed, run.last_progress) = (now, now);
        (run.denied_since, run.short_since, run.unplaceable_since) = Default::default();
        match &mut run.stage {
            RollStage::Canary(canary) => canary.baking_since = None,
            RollStage::Restoring(ending) => ending.closing = None,
            RollStage::Replacing | RollStage::RollingBack { .. } => {}
        }
    }

    /// Until then nothing has been changed.
    pub fn has_begun(&self) -> bool {
        self.run.is_some()
    }

    /// Absent until the rollout has taken over what an earlier one left.
    pub fn undo(&self, baseline: &Baseline) -> Option<Undo> {
        let run = self.run.as_ref()?;
        let suspended = run.suspended.0.keys().cloned().collect();
        let is_settled = run.ending().is_some_and(|it| it.outcome.is_success());
        // Whether it has been applied shows in the group itself.
        let switch = run.switch.clone().filter(|it| !(it.reverted || is_settled));
        // Past the canary most moved pods are ready in seconds, and each change here costs a write.
        let is_unproven = run.stage != RollStage::Replacing && !is_settled;
        let owed = baseline.owed(|workload| is_unproven || run.short_since.contains_key(workload));
        let is_needed = is_unproven || !run.short_since.is_empty();
        let owed = is_needed.then_some(owed).into_iter().flatten().chain(run.counted.clone());
        let unfinished = self.outcome.is_none().then(|| Unfinished {
            began: run.began,
            original: run.capacity.original,
            raised: run.capacity.highest(),
            misplaced: run.misplaced,
            owed: owed.take(MOST_OWED).collect(),
            switch: switch.map(|it| (run.goal.clone(), Switch { applied: false, ..it })),
        });
        Some(Undo { suspended, protection: run.protection.clone(), unfinished })
    }

    pub fn drain_options(&self) -> drain::Options {
        let delete_broken_pods = self.run.as_ref().is_some_and(|run| match &run.stage {
            RollStage::RollingBack { .. } => true,
            RollStage::Restoring(ending) => {
                ending.distrust_new && ending.rebalancing_since.is_none()
            }
            RollStage::Canary(_) | RollStage::Replacing => false,
        });
        drain::Options { delete_broken_pods, ..self.spec.drain.clone() }
    }

    /// Whether the desired capacity is what we take it to be.
    pub fn expects(&self, group: &ScalingGroup) -> bool {
        self.run.as_ref().is_none_or(|run| run.capacity.expected.desired == group.sizes.desired)
    }

    /// From when scaling activities are wanted: `recently`, or also those that we were away for.
    pub fn activities_since(&self, recently: Timestamp) -> Timestamp {
        let resumed = self.run.as_ref().filter(|run| run.rules.resumed >= recently);
        resumed.map_or(recently, |run| run.capacity.changed.max(run.began).min(recently))
    }

    /// Only settings are being put back, so what would hold up new work need not be read.
    pub fn is_restoring(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.ending().is_some())
    }

    pub fn is_proving_canary(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.canary().is_some())
    }

    /// Alarms have no say in undoing work.
    pub fn heeds_alarms(&self) -> bool {
        self.run.as_ref().is_none_or(Run::is_forward)
    }

    pub fn depends_on_images(&self) -> bool {
        self.run.as_ref().is_some_and(|run| {
            let fallback = run.switch.as_ref().map(|switch| &switch.fallback);
            run.goal.depends_on_images() || fallback.is_some_and(Goal::depends_on_images)
        })
    }
}

/// Which of a run's two deadlines has passed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Overdue {
    Denied,
    Stalled,
}

impl Run {
    pub fn canary(&self) -> Option<&Canary> {
        if let RollStage::Canary(canary) = &self.stage { Some(canary) } else { None }
    }

    pub fn ending(&self) -> Option<&Ending> {
        if let RollStage::Restoring(ending) = &self.stage { Some(ending) } else { None }
    }

    pub fn is_forward(&self) -> bool {
        matches!(self.stage, RollStage::Canary(_) | RollStage::Replacing)
    }

    pub fn is_rolling_back(&self) -> bool {
        matches!(self.stage, RollStage::RollingBack { .. })
    }

    pub fn phase(&self) -> Phase {
        match &self.stage {
            RollStage::Canary(canary) if canary.baking_since.is_some() => Phase::Baking,
            RollStage::Canary(_) => Phase::Canary,
            RollStage::Replacing => Phase::Replacing,
            RollStage::RollingBack { .. } => Phase::RollingBack,
            RollStage::Restoring(_) => Phase::Restoring,
        }
    }

    pub fn window_now(&self) -> Window {
        if self.canary().is_some() { self.window.narrowed() } else { self.window }
    }

    pub fn may_yet_join(&self, group: &Group, it: &InstanceStatus) -> bool {
        self.joins.may_yet_join(group, it, if it.new { self.last_progress } else { self.began })
    }

    /// What was missing before we came is not ours to supply.
    pub fn has_available(&self, group: &Group, units: u32) -> bool {
        group.available() + self.missing_at_start >= units
    }

    /// Calls are being denied, and have been for longer than a read can lag one that was not.
    pub fn was_denied(&self, group: &Group) -> bool {
        group.context.failure.is_some_and(|failure| failure.lasting)
            && group.seen.read_at >= after(self.last_progress, READ_LAG_SECONDS)
    }

    /// Longer than one node can take within all its own limits.
    pub fn patience_seconds(&self, spec: &GroupSpec) -> u32 {
        let bake = self.canary().map_or(0, |_| spec.settings.bake_seconds);
        spec.node_seconds(&self.rules) + bake
    }

    /// Keeps the two deadlines, and says which has passed.
    pub fn overdue(
        &mut self,
        spec: &GroupSpec,
        Context { now, directive, failure }: Context,
    ) -> Option<Overdue> {
        if std::mem::replace(&mut self.paused, directive == Directive::Pause) && !self.paused {
            self.last_progress = now;
        }
        let is_stalled =
            !self.paused && now >= after(self.last_progress, self.patience_seconds(spec));
        let denied = self.denied_since.is_final(failure, now).then_some(Overdue::Denied);
        denied.or(is_stalled.then_some(Overdue::Stalled))
    }

    pub fn enter(&mut self, stage: RollStage, now: Timestamp) {
        (self.stage, self.last_progress) = (stage, now);
        (self.denied_since, self.joins.joining_since, self.short_since, self.unplaceable_since) =
            Default::default();
    }
}
