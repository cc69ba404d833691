//! Follows the moved workloads from one observation to the next, and times their shortfalls.

use super::{Baseline, Entries, Remedy, Scope, Shortfall, Why};
use crate::{Cause, Code, Leftover, after, kube::Text, span, step::Decision};
use foldhash::HashMap;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// A shortfall this old is more than a pod on its way.
pub const WORRYING_SECONDS: u32 = 120;
/// Younger shortfalls are routine, and not worth a write of the record.
const STORED_AFTER_SECONDS: u32 = 30;
/// Keeps the record small. The other clocks start again after a crash.
const MOST_STORED: usize = 16;
/// For an operator to make a pod again. A workload that is still smaller was scaled down.
const OPERATOR_SECONDS: u32 = 120;
/// A controller makes a pod at once, so after this we ask whether it still wants one.
const MISSING_SECONDS: u32 = 2;
const REREAD_SECONDS: u32 = 15;
const MOST_READS: usize = 20;

/// Since when each of some workloads has been short.
pub type Clocks = BTreeMap<Text, Timestamp>;

#[derive(Debug, Default)]
pub struct Monitor {
    pub baseline: Baseline,
    /// Why the stored baseline could not be read.
    pub baseline_lost: Option<Cause>,
    /// By workload, as of the last look.
    pub shortfalls: BTreeMap<Text, Shortfall>,
    pub remedies: BTreeMap<Text, Remedy>,
    /// Workloads whose replicas the caller should read, and pass to [`Baseline::lower`].
    pub read_replicas: Vec<Text>,
    pub short_since: Clocks,
    replicas_read: Clocks,
    /// By node, the workloads that its drain moves, and whether we saw it before that began.
    moved_from: HashMap<String, (BTreeSet<Text>, bool)>,
}

impl Monitor {
    pub fn resume(stored: Result<Vec<Entries>, Cause>) -> Self {
        let baseline_lost = stored.as_ref().err().cloned();
        let baseline = Baseline::from_saved(stored.unwrap_or_default());
        Self { baseline, baseline_lost, ..Self::default() }
    }

    /// Adds the workloads on a node to the baseline. `is_first` says that its drain has not begun.
    pub fn note_drain(&mut self, scope: Scope, node: &str, is_first: bool) {
        let (workloads, is_complete) = self.moved_from.entry(node.to_owned()).or_default();
        *is_complete |= is_first;
        let known = workloads.len();
        workloads.extend(scope.pods.live_workloads_on(node).cloned());
        if is_first || workloads.len() > known {
            let changes = scope.health(&self.baseline).before_drain(node);
            self.baseline.apply(changes);
        }
    }

    pub fn forget_drain(&mut self, node: &str) {
        self.moved_from.remove(node);
    }

    /// Absent if the node was first seen during its drain, when it may have given up any workload.
    pub fn moved_from(&self, node: &str) -> Option<&BTreeSet<Text>> {
        self.moved_from.get(node).filter(|(_, is_complete)| *is_complete).map(|it| &it.0)
    }

    pub fn shortfalls_of(&self, node: &str) -> impl Iterator<Item = &Shortfall> {
        let known = self.moved_from(node);
        let all = known.is_none().then(|| self.shortfalls.values()).into_iter().flatten();
        known.into_iter().flatten().filter_map(|it| self.shortfalls.get(it)).chain(all)
    }

    /// Finds the shortfalls, or none if Kubernetes cannot be seen. With `strict`, every restart on
    /// a new node counts.
    pub fn look(&mut self, scope: Option<Scope>, strict: bool) {
        let health = scope.map(|scope| scope.health(&self.baseline));
        let shortfalls = health.map(|health| health.shortfalls(strict)).unwrap_or_default();
        let unscheduled = shortfalls.values().filter(|it| it.why == Why::Unscheduled);
        let remedy = |it: &Shortfall| Some((it.workload.clone(), health?.remedy_for(it)?));
        self.remedies = unscheduled.take(MOST_READS).filter_map(remedy).collect();
        (self.shortfalls, self.read_replicas) = (shortfalls, Vec::new());
    }

    /// Keeps a clock for each shortfall, and the oldest in `stored`. A clock stands still while
    /// the workload `awaits_us`.
    pub fn keep_clocks(
        &mut self,
        stored: &mut Clocks,
        now: Timestamp,
        awaits_us: impl Fn(&Self, &Shortfall) -> bool,
    ) {
        let clocks = self.shortfalls.iter().map(|(workload, it)| {
            let since = *self.short_since.get(workload).or(stored.get(workload)).unwrap_or(&now);
            // A large workload is short all through a wave, each time of another pod.
            let since = it.pod_created().map_or(since, |created| created.min(now).max(since));
            (
                workload.clone(),
                if it.why == Why::Ending || awaits_us(self, it) { now } else { since },
            )
        });
        self.short_since = clocks.collect();
        let mut old = Vec::from_iter(self.short_since.clone());
        old.retain(|(_, since)| now >= after(*since, STORED_AFTER_SECONDS));
        old.sort_by_key(|(_, since)| *since);
        *stored = old.into_iter().take(MOST_STORED).collect();
    }

    /// A workload that its owner has scaled down is owed fewer pods.
    pub fn look_for_scale_downs<A>(&mut self, now: Timestamp, decision: &mut Decision<A>) {
        self.replicas_read.retain(|_, at| now < after(*at, REREAD_SECONDS));
        // A pod may be missing because the operator, or a webhook, is itself down.
        let is_calm = self.shortfalls.values().all(|it| it.operated && it.why == Why::Missing);
        for (workload, it) in &self.shortfalls {
            let patience = match it.why {
                Why::Missing if it.operated => OPERATOR_SECONDS,
                Why::Missing => MISSING_SECONDS,
                _ => WORRYING_SECONDS,
            };
            let due = after(self.short_since[workload], patience);
            if now < due {
                decision.by(due, now);
            } else if it.operated && is_calm {
                self.baseline.lower(workload, it.ready);
                decision.soon();
            } else if !it.operated
                && self.read_replicas.len() < MOST_READS
                && !self.replicas_read.contains_key(workload)
            {
                self.replicas_read.insert(workload.clone(), now);
                self.read_replicas.push(workload.clone());
                decision.at_once();
            }
        }
    }

    /// Each shortfall that has lasted `seconds`.
    pub fn short_for(&self, seconds: u32, now: Timestamp) -> impl Iterator<Item = &Shortfall> {
        // A pod that is ready now is judged by its last restart, and gets its time to settle.
        self.shortfalls.values().filter(move |it| {
            it.last_failure().unwrap_or(now) >= after(self.short_since[&it.workload], seconds)
        })
    }

    /// Looks again when the oldest shortfall has lasted `limit` seconds.
    pub fn wake_at_limit<A>(&self, limit: u32, now: Timestamp, decision: &mut Decision<A>) {
        if let Some(since) = self.short_since.values().min() {
            decision.by(after(*since, limit), now);
        }
    }

    /// Names a shortfall that is more than a pod on its way. While there is one, no drain starts.
    pub fn report_worry<A>(&self, limit: u32, now: Timestamp, decision: &mut Decision<A>) -> bool {
        let doubtful = self.shortfalls.values().filter(|it| it.why == Why::Failing && !it.proven);
        let Some(it) = self.short_for(WORRYING_SECONDS, now).chain(doubtful).next() else {
            return false;
        };
        match self.short_since.get(&it.workload).filter(|since| **since < now) {
            Some(since) => decision.blocked_until(format!("{it}."), after(*since, limit)),
            None => decision.blocked(format!("{it}.")),
        }
        true
    }

    /// What a step leaves behind if it ends now.
    pub fn leftover(&self) -> Option<Leftover> {
        let (count, named) = (self.shortfalls.len(), self.shortfalls.keys().take(3));
        (count > 0).then(|| Leftover::ShortWorkloads {
            count,
            workloads: named.map(Text::to_string).collect(),
        })
    }

    pub fn gravest(&self) -> Option<&Shortfall> {
        self.shortfalls.values().max_by_key(|it| it.why)
    }
}

impl Shortfall {
    /// The failure that it is after `seconds`. `new_nodes` says what those run.
    pub fn overdue(&self, seconds: u32, new_nodes: impl std::fmt::Display) -> Cause {
        let message = format!(
            "{self} after {}, though {} was ready on the old nodes. Check the pod's events and \
             {new_nodes}, or raise PodReadyTimeoutSeconds.",
            span(seconds.into()),
            self.workload,
        );
        Cause::new(Code::PodNotReady, message).about(self.objects())
    }
}
