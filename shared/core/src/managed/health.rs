//! The health check around an update: what the group's nodes ran before it, and whether that has
//! come back after it.

use super::proof::GroupReading;
use crate::{
    Cause, Code, Leftover, Waivers, after,
    cache::ClusterCache,
    health::{Clocks, Monitor, Nodes, Role, Scope, Shortfall, Why},
    kube::NODEGROUP_LABEL,
    lock::LockStatus,
    roll::Settings,
    step::Decision,
};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What is stored while the workloads are awaited, and then bake.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// When EKS's report of success was confirmed.
    pub since: Timestamp,
    baking_since: Option<Timestamp>,
    short_since: Clocks,
}

pub struct HealthCheck<'a> {
    pub settings: &'a Settings,
    pub waivers: &'a Waivers,
    /// When the rollout began.
    pub began: Timestamp,
    /// The cluster, or why it cannot be seen. Absent if the rollout runs without access to it.
    pub cluster: Option<Result<&'a ClusterCache, &'a str>>,
    /// The alarms that are in ALARM.
    pub firing: &'a [String],
    pub monitor: &'a mut Monitor,
    /// A rollout without access to the cluster counts as holding the group's Lease.
    pub lock: &'a LockStatus,
}

pub(super) enum Verdict {
    Waiting,
    Passed,
    Failed(Cause, Option<Leftover>),
}

impl Recovery {
    pub fn beginning(since: Timestamp) -> Self {
        Self { since, ..Self::default() }
    }

    pub fn is_baking(&self) -> bool {
        self.baking_since.is_some()
    }
}

impl HealthCheck<'_> {
    /// Counts what runs on the group's nodes, before EKS moves it.
    pub(super) fn take_baseline(&mut self, seen: &GroupReading, now: Timestamp) {
        let Some(Ok(cache)) = self.cluster else { return };
        let old: HashSet<&str> = seen.stragglers().map(|it| it.id.as_str()).collect();
        let running = seen.running_update().filter(|_| !old.is_empty());
        let nodes = &roles(cache, seen, |id| running.is_some() && !old.contains(id));
        let scope = Scope { pods: &cache.pods, nodes, waivers: self.waivers, now };
        self.count(scope, running.map(|update| update.created));
    }

    /// With `moving_since`, each pod made since then stands for one that was ready.
    fn count(&mut self, scope: Scope, moving_since: Option<Timestamp>) {
        let (began, baseline) = (moving_since.unwrap_or(scope.now), &mut self.monitor.baseline);
        if !baseline.is_taken() {
            let health = scope.health(baseline);
            baseline.apply(health.first_entries(began, moving_since.is_some(), &[].into()));
        }
        for node in scope.nodes.roles.keys() {
            self.monitor.note_drain(scope, node, true);
        }
    }

    /// `runs` says what the new nodes run. `seen` is absent if the group could not be read.
    pub(super) fn judge<A>(
        &mut self,
        recovery: &mut Recovery,
        (seen, runs): (Option<&GroupReading>, &str),
        now: Timestamp,
        decision: &mut Decision<A>,
    ) -> Verdict {
        let Settings { pod_ready_seconds, bake_seconds, ref alarms, .. } = *self.settings;
        // A pod that fails starts the bake again, so the whole has a limit of its own.
        let is_late = now >= after(recovery.since, 2 * (pod_ready_seconds + bake_seconds));
        let fault = match (seen, self.cluster, &self.monitor.baseline_lost) {
            (.., Some(cause)) => return Verdict::Failed(cause.clone(), None),
            (Some(_), None, _) if alarms.is_empty() => return Verdict::Passed,
            (Some(_), None, _) => None,
            (Some(seen), Some(Ok(cache)), _) => {
                self.follow(cache, seen, recovery, now, decision);
                self.fault(recovery).cloned()
            }
            (None, ..) | (_, Some(Err(_)), _) => {
                let why = self.cluster.and_then(Result::err).unwrap_or("AWS did not answer.");
                if is_late {
                    let message = format!("Its workloads could not be checked. {why}");
                    return Verdict::Failed(Cause::new(Code::UpdateUnconfirmed, message), None);
                }
                decision.blocked(self.cluster.and_then(Result::err).map(str::to_owned));
                return Verdict::Waiting;
            }
        };
        let Some(fault) = fault else {
            let baked = after(*recovery.baking_since.get_or_insert(now), bake_seconds);
            decision.by(baked, now);
            return if now >= baked { Verdict::Passed } else { Verdict::Waiting };
        };
        recovery.baking_since = None;
        decision.blocked(format!("{fault}."));
        let overdue =
            self.monitor.short_for(pod_ready_seconds, now).max_by_key(|it| it.on_new_node);
        match overdue.or(is_late.then_some(&fault)) {
            Some(it) => {
                Verdict::Failed(it.overdue(pod_ready_seconds, runs), self.monitor.leftover())
            }
            None => Verdict::Waiting,
        }
    }

    fn follow<A>(
        &mut self,
        cache: &ClusterCache,
        seen: &GroupReading,
        recovery: &mut Recovery,
        now: Timestamp,
        decision: &mut Decision<A>,
    ) {
        let nodes = &roles(cache, seen, |_| true);
        let scope = Scope { pods: &cache.pods, nodes, waivers: self.waivers, now };
        if !self.monitor.baseline.is_taken() {
            self.count(scope, Some(self.began));
        }
        self.monitor.look(Some(scope), true);
        self.monitor.keep_clocks(&mut recovery.short_since, now, |_, _| false);
        self.monitor.look_for_scale_downs(now, decision);
    }

    /// No pod moves after the update, so on a busy cluster not every shortfall is its doing.
    fn fault(&self, recovery: &Recovery) -> Option<&Shortfall> {
        let is_ours = |it: &&Shortfall| match recovery.baking_since {
            Some(_) => it.on_new_node && it.why == Why::Failing,
            None => !(it.is_sure_to_pass() && it.pod_created() > Some(recovery.since)),
        };
        self.monitor.shortfalls.values().filter(is_ours).max_by_key(|it| (it.on_new_node, it.why))
    }
}

/// A Node outlives its instance for a while, and its pods may still look ready.
fn roles<'a>(
    cache: &'a ClusterCache,
    seen: &GroupReading,
    is_new: impl Fn(&str) -> bool,
) -> Nodes<'a> {
    let labelled = cache.nodes().filter(|it| {
        it.node.meta.labels.get(NODEGROUP_LABEL) == Some(&seen.group.name)
            && !seen.scaling.is_empty()
    });
    let mut roles: HashMap<_, _> = labelled.map(|it| (it.name(), Role::Ending)).collect();
    roles.extend(seen.members().filter_map(|member| {
        let role = if is_new(&member.id) { Role::New } else { Role::Outdated };
        Some((cache.node_of(&member.id)?.name(), role))
    }));
    Nodes::new(roles, &[], false)
}
