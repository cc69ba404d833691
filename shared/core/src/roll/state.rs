//! What is stored about one group. Nothing in it grows with the pods or the workloads.

use super::{Goal, Settings, after, ledger::Ledger, protection::Protection};
use crate::{
    amount::Amount,
    drain,
    fleet::ScalingGroup,
    kube::Text,
    outcome::{Cause, Outcome},
    target::TemplateVersion,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const JOIN_SECONDS: u32 = 900;
const WINDOWS_JOIN_SECONDS: u32 = 1800;
const WORKER_SURGE: Amount = Amount::Percent(10);
/// Added to the sum of one node's limits, for retries and a forced drain's overtime.
const SLACK_SECONDS: u32 = 300;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub spec: Spec,
    pub(super) waiting_since: Option<Timestamp>,
    pub(super) run: Option<Run>,
    pub(super) outcome: Option<Outcome>,
}

/// What was asked, and what kind of group it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub group: String,
    /// The template version to give the group. Absent: follow what the group says.
    pub version: Option<u64>,
    pub settings: Settings,
    pub max_unavailable: Option<Amount>,
    pub drain: drain::Options,
    /// For a control plane, the number of its nodes in all groups.
    pub control_plane: Option<u32>,
    pub windows: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    pub began: Timestamp,
    pub stage: Stage,
    pub goal: Goal,
    /// Present if the goal is a template version that we set.
    pub switch: Option<Switch>,
    pub ledger: Ledger,
    pub window: Window,
    /// Outdated instances at the start.
    pub total: u32,
    /// Capacity that was already missing at the start.
    pub shortfall: u32,
    /// The longest deregistration delay.
    pub balancer_seconds: u32,
    /// DaemonSets, start-up taints and target groups that did not work on the old nodes either.
    pub excused: BTreeSet<String>,
    /// Target groups that are healthy only where a pod runs, each with that pod's workload.
    #[serde(default)]
    pub pod_targets: BTreeMap<String, Text>,
    pub protection: Option<Protection>,
    /// The processes that we suspended, and when. Absent: asked for, and not yet confirmed.
    pub suspended: BTreeMap<String, Option<Timestamp>>,
    /// Some of the new instances that do not count yet, and since when.
    pub laggards: BTreeMap<String, Timestamp>,
    /// Some of the workloads that have been short for a while, and since when.
    pub suspects: BTreeMap<Text, Timestamp>,
    /// Ready counts that the baseline has yet to take in, by workload.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counted: BTreeMap<Text, u32>,
    /// Since when a pod has had nowhere to go.
    pub homeless_since: Option<Timestamp>,
    /// New instances that ran out of time to join.
    pub condemned: BTreeSet<String>,
    /// Launches can be relied on to even out the zones.
    pub keep_zones_even: bool,
    /// How many instances AZRebalance would have moved at the start.
    #[serde(default)]
    pub misplaced: u32,
    pub strikes: u32,
    pub terminations: u32,
    pub last_termination: Timestamp,
    /// The stall deadline counts from here.
    pub last_progress: Timestamp,
    pub paused: bool,
    /// Since when a call has been denied or rejected.
    pub refused_since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Canary(Trial),
    Replacing,
    RollingBack { cause: Cause },
    Restoring(Ending),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Trial {
    pub canary: Option<String>,
    /// The old instance whose pods test the canary.
    pub donor: Option<String>,
    /// Earlier donors, whose pods all went elsewhere.
    #[serde(default)]
    pub tried: BTreeSet<String>,
    pub drained: Option<Timestamp>,
    pub baking_since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ending {
    pub outcome: Outcome,
    /// New nodes failed the gate, so they go first and no old node goes in their place.
    pub distrust_new: bool,
    /// Instances that are still starting are worth waiting for.
    pub await_capacity: bool,
    /// When we surged once more, to even out the zones.
    pub evening: Option<Timestamp>,
    /// How many instances were misplaced before the round that is planned, and before the last.
    /// Another round needs fewer.
    pub planned: Option<u32>,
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
            evening: None,
            planned: None,
            misplaced: None,
            stuck: None,
            closing: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Switch {
    /// As the group had it, which may be an alias.
    pub from: TemplateVersion,
    pub fallback: Goal,
    pub applied: bool,
    pub reverted: bool,
}

/// In capacity units, which are nodes unless the group weighs its instance types.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Window {
    pub surge: u32,
    pub unavailable: u32,
    /// The weight of the heaviest instance.
    pub node: u32,
}

impl Window {
    pub fn width(self) -> u32 {
        self.surge.saturating_add(self.unavailable)
    }

    /// At most one node: by surge if any is allowed.
    pub fn narrowed(self) -> Self {
        let surge = self.surge.min(self.node);
        let unavailable = if surge == 0 { self.unavailable.min(self.node) } else { 0 };
        Self { surge, unavailable, node: self.node }
    }
}

/// The settings of a group that are still to be put back. Its Lease carries them to the next rollout.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Undo {
    pub(super) suspended: BTreeSet<String>,
    pub(super) protection: Option<Protection>,
}

impl State {
    pub fn new(spec: Spec) -> Self {
        Self { spec, waiting_since: None, run: None, outcome: None }
    }

    /// Until then nothing has been changed.
    pub fn has_begun(&self) -> bool {
        self.run.is_some()
    }

    /// Absent until the rollout has taken over what an earlier one left.
    pub fn undo(&self) -> Option<Undo> {
        let run = self.run.as_ref()?;
        let suspended = run.suspended.keys().cloned().collect();
        Some(Undo { suspended, protection: run.protection.clone() })
    }

    pub fn drain_options(&self) -> drain::Options {
        let delete_broken_pods = self.run.as_ref().is_some_and(|run| match &run.stage {
            Stage::RollingBack { .. } => true,
            Stage::Restoring(ending) => ending.distrust_new && ending.evening.is_none(),
            Stage::Canary(_) | Stage::Replacing => false,
        });
        drain::Options { delete_broken_pods, ..self.spec.drain.clone() }
    }

    /// Whether the desired capacity is what we take it to be.
    pub fn expects(&self, group: &ScalingGroup) -> bool {
        self.run.as_ref().is_none_or(|run| run.ledger.held.desired == group.sizes.desired)
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// Only settings are being put back, so whatever gates new work need not be read.
    pub fn is_restoring(&self) -> bool {
        self.run.as_ref().is_some_and(|run| matches!(run.stage, Stage::Restoring(_)))
    }

    pub fn is_on_trial(&self) -> bool {
        self.run.as_ref().is_some_and(|run| matches!(run.stage, Stage::Canary(_)))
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

impl Spec {
    pub fn subject(&self) -> String {
        format!("AutoScalingGroup/{}", self.group)
    }

    pub(super) fn join_seconds(&self) -> u32 {
        let default = if self.windows { WINDOWS_JOIN_SECONDS } else { JOIN_SECONDS };
        self.settings.join_seconds.unwrap_or(default)
    }

    /// Replacing a node takes the API down, and the user has accepted that.
    pub(super) fn expects_downtime(&self) -> bool {
        self.control_plane.is_some_and(|size| size <= 2)
            && self.settings.allow_control_plane_downtime
    }

    pub(super) fn window(&self, group: &ScalingGroup) -> Window {
        let node = group.members.iter().filter_map(|m| m.weight).max().unwrap_or(1).max(1);
        let units = |amount: Amount| match amount {
            Amount::Count(count) => count.saturating_mul(node),
            Amount::Percent(0) => 0,
            Amount::Percent(_) => amount.of(group.sizes.desired).max(node),
        };
        let surge = match self.settings.max_surge {
            Some(amount) => units(amount),
            None if self.control_plane.is_some() => 0,
            // Pods that are bound to a zone need a spare node in that zone.
            None => units(WORKER_SURGE).max(units(Amount::Count(group.zones.len() as u32))),
        };
        let unavailable = self.max_unavailable.map_or(if surge == 0 { node } else { 0 }, units);
        let window = Window { surge, unavailable, node };
        if self.control_plane.is_some() { window.narrowed() } else { window }
    }
}

impl Run {
    /// Longer than one node can take within all its own limits.
    pub fn patience_seconds(&self, spec: &Spec) -> u32 {
        let settings = &spec.settings;
        let bake = if matches!(self.stage, Stage::Canary(_)) { settings.bake_seconds } else { 0 };
        spec.join_seconds()
            + spec.drain.timeout_seconds
            + self.balancer_seconds
            + settings.pod_ready_seconds
            + bake
            + SLACK_SECONDS
    }

    pub fn is_forward(&self) -> bool {
        matches!(self.stage, Stage::Canary(_) | Stage::Replacing)
    }

    pub fn stalls_at(&self, spec: &Spec) -> Timestamp {
        after(self.last_progress, self.patience_seconds(spec))
    }

    pub fn enter(&mut self, stage: Stage, now: Timestamp) {
        self.stage = stage;
        self.last_progress = now;
        self.refused_since = None;

        self.laggards.clear();
        self.suspects.clear();
        self.homeless_since = None;
    }
}
