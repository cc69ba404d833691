//! The health check around work that others do for us, such as EKS or Karpenter: what ran before
//! it, and whether that has come back after it.

use crate::{
    Cause, Code, Leftover, Waivers, after,
    cache::ClusterCache,
    health::{Clocks, Monitor, Nodes, Scope, Shortfall, Why},
    lock::LockStatus,
    roll::Settings,
    span,
    step::Decision,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What is stored while the workloads are awaited, and then bake.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// When the work was confirmed to be done.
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

/// What the work has changed.
pub(crate) struct Changed<'a> {
    pub nodes: Nodes<'a>,
    /// What the new nodes run. Absent if no node was replaced.
    pub runs: Option<String>,
}

pub(crate) enum Verdict {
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

    pub(crate) fn restart_bake(&mut self) {
        self.baking_since = None;
    }
}

impl Changed<'_> {
    fn describe(&self, shortfall: &Shortfall) -> String {
        let mut shown = shortfall.clone();
        shown.on_new_node &= self.runs.is_some();
        shown.to_string()
    }

    fn overdue(&self, shortfall: &Shortfall, seconds: u32) -> Cause {
        if let Some(runs) = &self.runs {
            return shortfall.overdue(seconds, runs);
        }
        let message = format!(
            "{} after {}, though {} was ready before the update. Check the pod's events and logs.",
            self.describe(shortfall),
            span(seconds.into()),
            shortfall.workload,
        );
        Cause::new(Code::PodNotReady, message).about(shortfall.objects())
    }
}

impl<'a> HealthCheck<'a> {
    pub(crate) fn cache(&self) -> Option<&'a ClusterCache> {
        self.cluster?.ok()
    }

    /// Counts what runs on `nodes`, before it is moved. With `moving_since`, each pod made since
    /// then stands for one that was ready.
    pub(crate) fn count(&mut self, nodes: &Nodes, moving_since: Option<Timestamp>, now: Timestamp) {
        let Some(cache) = self.cache() else { return };
        let scope = Scope { pods: &cache.pods, nodes, waivers: self.waivers, now };
        let (began, baseline) = (moving_since.unwrap_or(now), &mut self.monitor.baseline);
        if !baseline.is_taken() {
            let health = scope.health(baseline);
            baseline.apply(health.first_entries(began, moving_since.is_some(), &[].into()));
        }
        for node in nodes.roles.keys() {
            self.monitor.note_drain(scope, node, true);
        }
    }

    /// For while nodes are being replaced. True if no more should be for now.
    pub(crate) fn is_worried<A>(
        &mut self,
        changed: &Changed,
        clocks: &mut Clocks,
        now: Timestamp,
        decision: &mut Decision<A>,
    ) -> Result<bool, Cause> {
        let limit = self.settings.pod_ready_seconds;
        self.monitor.baseline_lost.clone().map_or(Ok(()), Err)?;
        self.follow((&changed.nodes, false), clocks, now, decision);
        match self.monitor.short_for(limit, now).max_by_key(|it| it.on_new_node) {
            Some(it) => Err(changed.overdue(it, limit)),
            None => Ok(self.monitor.report_worry(limit, now, decision)),
        }
    }

    /// For once the work is done. `changed` is absent if AWS could not be read.
    pub(crate) fn judge<A>(
        &mut self,
        recovery: &mut Recovery,
        changed: Option<&Changed>,
        now: Timestamp,
        decision: &mut Decision<A>,
    ) -> Verdict {
        let Settings { pod_ready_seconds, bake_seconds, ref alarms, .. } = *self.settings;
        let is_late = self.is_late(recovery, now);
        let (changed, fault) = match (changed, self.cluster, &self.monitor.baseline_lost) {
            (.., Some(cause)) => return Verdict::Failed(cause.clone(), None),
            (Some(_), None, _) if alarms.is_empty() => return Verdict::Passed,
            (Some(changed), None, _) => (changed, None),
            (Some(changed), Some(Ok(_)), _) => {
                self.follow((&changed.nodes, true), &mut recovery.short_since, now, decision);
                (changed, self.fault(recovery).cloned())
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
        recovery.restart_bake();
        decision.blocked(format!("{}.", changed.describe(&fault)));
        let overdue =
            self.monitor.short_for(pod_ready_seconds, now).max_by_key(|it| it.on_new_node);
        match overdue.or(is_late.then_some(&fault)) {
            Some(it) => {
                Verdict::Failed(changed.overdue(it, pod_ready_seconds), self.monitor.leftover())
            }
            None => Verdict::Waiting,
        }
    }

    /// A pod that fails starts the bake again, so the whole has a limit of its own.
    pub(crate) fn is_late(&self, recovery: &Recovery, now: Timestamp) -> bool {
        let Settings { pod_ready_seconds, bake_seconds, .. } = self.settings;
        now >= after(recovery.since, 2 * (pod_ready_seconds + bake_seconds))
    }

    /// With `strict`, every restart on a new node counts.
    fn follow<A>(
        &mut self,
        (nodes, strict): (&Nodes, bool),
        clocks: &mut Clocks,
        now: Timestamp,
        decision: &mut Decision<A>,
    ) {
        let Some(cache) = self.cache() else { return };
        if !self.monitor.baseline.is_taken() {
            self.count(nodes, Some(self.began), now);
        }
        let scope = Scope { pods: &cache.pods, nodes, waivers: self.waivers, now };
        self.monitor.look(Some(scope), strict);
        self.monitor.keep_clocks(clocks, now, |_, _| false);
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
