//! Which workloads worked on the old nodes and do not on the new ones.

use super::{census::Ailing, planner::Turn, state::Stage};
use crate::text::counted;
use std::collections::{BTreeMap, BTreeSet};

impl<'a> Turn<'a> {
    /// For each workload that worked on old nodes and does not now, a pod that shows it.
    /// The trial counts every such pod. After it, one steady sibling clears the new nodes.
    pub fn ailing_workloads(&self) -> BTreeMap<&'a str, &'a Ailing> {
        let mut ailing = BTreeMap::<&str, &Ailing>::new();
        let Ok(census) = self.view.cluster else { return ailing };
        let candidates = || census.waiting().chain(census.unsettled(self.now));
        if candidates().next().is_none() {
            return ailing;
        }
        let new = self.roster.node_names(|seat| seat.new && !seat.unwanted);
        let old = self.roster.node_names(|seat| !seat.new);
        let is_on_new = |pod: &Ailing| pod.node.as_deref().is_some_and(|node| new.contains(node));
        // A workload that restarts elsewhere too says nothing about the new nodes.
        let mut flaky: BTreeSet<&str> = self.run.restarting.iter().map(String::as_str).collect();
        let mut unsteady = BTreeMap::<&str, u32>::new();
        for pod in census.unsettled(self.now) {
            match is_on_new(pod) {
                true => *unsteady.entry(&pod.workload).or_default() += u32::from(pod.ready),
                false => drop(flaky.insert(&pod.workload)),
            }
        }
        let is_steady_on_new = |workload: &str| {
            census.ready_on(workload, &new).sum::<u32>()
                > unsteady.get(workload).copied().unwrap_or(0)
        };
        let trial = if let Stage::Canary(trial) = &self.run.stage { Some(trial) } else { None };
        let mut verdicts: BTreeMap<(&str, bool), bool> = BTreeMap::new();
        for pod in candidates().filter(|pod| pod.node.is_none() || is_on_new(pod)) {
            let (workload, placed) = (pod.workload.as_str(), pod.node.is_some());
            if pod.restarts.is_some()
                && flaky.contains(workload)
                && (pod.ready || census.is_ready_on(workload, &new))
            {
                continue;
            }
            let verdict = verdicts.entry((workload, placed)).or_insert_with(|| {
                let moved = self.memory.moved.contains(workload)
                    || self.run.suspects.contains_key(workload)
                    || trial.is_some_and(|trial| trial.moved.contains_key(workload));
                let before = trial.and_then(|trial| trial.moved.get(workload));
                match (placed, before) {
                    (true, _) if trial.is_none() && is_steady_on_new(workload) => false,
                    (true, _) => moved || census.is_ready_on(workload, &old),
                    (false, Some(before)) => census.ready_pods(workload) < *before,
                    (false, None) => moved && census.ready_pods(workload) == 0,
                }
            });
            let weight = |pod: &Ailing| (pod.node.is_some(), pod.faltered, !pod.ready);
            if *verdict && ailing.get(workload).is_none_or(|held| weight(held) <= weight(pod)) {
                ailing.insert(workload, pod);
            }
        }
        ailing
    }

    /// Whether the pod's trouble counts against the canary, and is not just a start or an old habit.
    pub fn has_faltered(&self, pod: &Ailing) -> bool {
        pod.faltered && !self.run.restarting.contains(pod.workload.as_str())
    }
}

pub(super) fn describe(ailing: &Ailing) -> String {
    let Ailing { pod, node, ready, restarts, .. } = ailing;
    let trouble = ailing.trouble.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    match (node, restarts) {
        (Some(node), Some(restarts)) if *ready => format!(
            "{pod} has restarted {} on the new Node/{node}",
            counted(restarts.count as usize, "time")
        ),
        (Some(node), _) => format!("{pod} is not ready on the new Node/{node}{trouble}"),
        (None, _) => format!("{pod} has no node to run on{trouble}"),
    }
}
