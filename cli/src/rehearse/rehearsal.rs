//! What a rehearsal found. This is the JSON document.

use super::{copy::scaling_group, scenario::Scenario};
use crate::report::{
    Workload,
    course::{Course, Replacement, Wait},
};
use jiff::Timestamp;
use noderoll_core::{
    Code, Finding, GroupName, LeftBehind, Status, counted,
    fleet::{ScalingGroup, Sizes},
    rollout::Step,
    some_of,
};
use noderoll_sim::world::{Account, Capacity, Cause, World};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const NAMED: usize = 3;

#[derive(Serialize)]
pub struct Rehearsal {
    pub outcome: Ending,
    pub code: Code,
    pub objects: Vec<String>,
    pub left_behind: Vec<LeftBehind>,
    /// What the stack's events would say.
    pub reason: String,
    pub stages: Vec<Step>,
    pub replaced: u32,
    pub total: u32,
    pub seconds: u64,
    pub floor_seconds: u64,
    pub estimate_seconds: u64,
    pub pods: u64,
    pub pod_moves: u64,
    pub ready_nodes_before: u32,
    pub lowest_ready_nodes: u32,
    pub groups_after: Vec<GroupAfter>,
    pub stall: Option<Wait>,
    pub waits: Vec<Wait>,
    pub findings: Vec<Finding>,
    pub order: Vec<Replacement>,
    pub workloads: Vec<Workload>,
    pub scenario: Scenario,
    /// What the outcome rests on, as sentences.
    pub caveats: Vec<String>,
    pub ignored: Vec<&'static str>,
    #[serde(skip)]
    pub subject: String,
    #[serde(skip)]
    pub started: Timestamp,
    #[serde(skip)]
    pub course: Course,
    #[serde(skip)]
    pub capacity: Vec<Capacity>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Succeeded,
    Refused,
    Failed,
    RolledBack,
}

impl Ending {
    /// Nobody steers a rehearsal, so only a deadline can have stopped it.
    pub fn of(status: Status) -> Self {
        match status {
            Status::Succeeded => Self::Succeeded,
            Status::RolledBack => Self::RolledBack,
            Status::Failed | Status::Stopped => Self::Failed,
        }
    }
}

#[derive(Serialize)]
pub struct GroupAfter {
    pub name: String,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    pub suspended: BTreeSet<String>,
}

impl GroupAfter {
    pub fn of(world: &World, name: &GroupName) -> Self {
        let ScalingGroup { sizes, suspended, .. } = scaling_group(world, name);
        let Sizes { min, max, desired } = sizes;
        Self { name: name.name().to_owned(), min, max, desired, suspended }
    }
}

fn ready_by_workload(account: &Account) -> BTreeMap<&String, u32> {
    account.workloads.iter().map(|it| (&it.workload, it.ready)).collect()
}

/// The hardest hit come first.
pub fn availability(before: &Account, after: &Account) -> Vec<Workload> {
    let at_first = ready_by_workload(before);
    let mut workloads: Vec<Workload> = (after.workloads.iter())
        .map(|found| Workload {
            workload: found.workload.clone(),
            desired: found.desired,
            ready_before: at_first.get(&found.workload).copied().unwrap_or_default(),
            lowest_ready: found.lowest_ready,
            ready_after: found.ready,
            moves: found.moves,
        })
        .collect();
    workloads.sort_by(|one, other| one.share_kept().total_cmp(&other.share_kept()));
    workloads
}

/// A waiver lets a rollout end green with a workload short. A rehearsal does not call that a success.
pub fn stranded(before: &Account, after: &Account) -> Option<noderoll_core::Cause> {
    let at_first = ready_by_workload(before);
    let short = after.workloads.iter().filter(|it| {
        it.is_kept_running && at_first.get(&it.workload).is_some_and(|ready| it.ready < *ready)
    });
    let short: Vec<&String> = short.map(|it| &it.workload).collect();
    let message = format!(
        "The rollout would end green, but leave {} with fewer ready pods than before: {}.",
        counted(short.len(), "workload"),
        some_of(&short, NAMED)
    );
    (!short.is_empty())
        .then(|| noderoll_core::Cause::new(Code::WorkloadStranded, message).about(short))
}

/// What the model saw go wrong, whatever the engine said.
pub fn harms(account: &Account, workloads: &[Workload]) -> Vec<Finding> {
    let down = workloads.iter().filter(|it| it.ready_before > 0 && it.lowest_ready == 0);
    let broken = account.breaches.iter().map(|breach| breach.budget.clone());
    let undrained = account.terminations.iter().flat_map(|end| end.pods_left.iter().cloned());
    let losses = account.terminations.iter().filter(|end| !end.pods_left.is_empty());
    let causes: BTreeSet<&str> = losses.map(|end| in_words(end.cause)).collect();
    let lost = format!("still ran when the instance stopped ({})", some_of(&causes, causes.len()));
    let warn = |code, objects: BTreeSet<String>, noun, what: &str, fix| {
        let (count, names) = (counted(objects.len(), noun), some_of(&objects, NAMED));
        let finding = Finding::warning(code, format!("{count} {what}: {names}."), fix);
        (!objects.is_empty()).then(|| finding.about(objects))
    };
    let findings = [
        warn(
            Code::WorkloadDown,
            down.map(|it| it.workload.clone()).collect(),
            "workload",
            "had no ready pod for a while",
            "Run two or more replicas under a disruption budget, or set MoveSingleReplicas.",
        ),
        warn(
            Code::BudgetBroken,
            broken.collect(),
            "disruption budget",
            "fell short, through pods that were lost without an eviction",
            "Keep Force off, and keep a spare replica on Spot capacity.",
        ),
        warn(
            Code::PodsNotDrained,
            undrained.collect(),
            "pod",
            lost.as_str(),
            "Leave Force off, and let the stack handle node events for Spot instances.",
        ),
    ];
    findings.into_iter().flatten().collect()
}

fn in_words(cause: Cause) -> &'static str {
    match cause {
        Cause::Requested | Cause::ManagedUpdate => "ended by the rollout",
        Cause::ScaleIn | Cause::ClusterAutoscaler => "a scale-in",
        Cause::Rebalance => "AZRebalance",
        Cause::Unhealthy => "a failed health check",
        Cause::Refresh => "an instance refresh",
        Cause::Spot => "a Spot loss",
        Cause::Failure => "a failure",
    }
}
