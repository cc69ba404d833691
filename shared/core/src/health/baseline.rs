//! How many ready pods each workload had before we moved it, and so is owed.

use super::{
    Health, Role, SKEW,
    cache::{Control, UnsteadyPod},
};
use crate::kube::Text;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A restart within this time is a habit, and says nothing about a new node.
const LATELY: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub(super) ready: u32,
    /// When that was counted.
    pub(super) at: Timestamp,
    /// A drain has taken one of its pods.
    pub(super) moved: bool,
    /// It wanted more room than the cluster had, so it is not owed what a surge lends it.
    pub(super) capped: bool,
    /// Its pods were restarting before they came to a new node.
    pub(super) was_restarting: bool,
    /// An operator decides its size, which we cannot read.
    pub(super) operated: bool,
    /// Of two stored entries, the one with the higher serial counts.
    serial: u32,
}

/// By workload.
pub type Entries = BTreeMap<Text, Entry>;

/// It grows with the cluster, so it is stored beside the record, one change after another.
#[derive(Debug, Default)]
pub struct Baseline {
    entries: Entries,
    is_taken: bool,
    unsaved: Option<Entries>,
}

impl Baseline {
    /// From all that [`Self::take_unsaved`] has given, in any order.
    pub fn from_saved(changes: Vec<Entries>) -> Self {
        let mut baseline = Self { is_taken: !changes.is_empty(), ..Self::default() };
        for (workload, entry) in changes.into_iter().flatten() {
            let held = baseline.entries.entry(workload).or_insert(entry);
            *held = if entry.serial > held.serial { entry } else { *held };
        }
        baseline
    }

    /// To be stored before any pod is evicted.
    pub fn take_unsaved(&mut self) -> Option<Entries> {
        self.unsaved.take()
    }

    pub fn is_taken(&self) -> bool {
        self.is_taken
    }

    pub fn apply(&mut self, changes: Entries) {
        if !(changes.is_empty() && self.is_taken) {
            self.is_taken = true;
            self.unsaved.get_or_insert_default().extend(changes.clone());
            self.entries.extend(changes);
        }
    }

    /// The workload has been scaled down or deleted, so it is owed no more than `replicas`.
    pub fn lower(&mut self, workload: &Text, replicas: u32) {
        if let Some(held) = self.get(workload).filter(|held| replicas < held.ready) {
            let entry = Entry { ready: replicas, serial: held.serial + 1, ..held };
            self.apply([(workload.clone(), entry)].into());
        }
    }

    pub(super) fn get(&self, workload: &str) -> Option<Entry> {
        self.entries.get(workload).copied()
    }

    /// The ready pods that are owed to each moved workload that `chosen` picks.
    pub fn owed(&self, chosen: impl Fn(&Text) -> bool) -> impl Iterator<Item = (Text, u32)> {
        self.moved().filter(move |(it, _)| chosen(it)).map(|(it, entry)| (it.clone(), entry.ready))
    }

    pub(super) fn moved(&self) -> impl Iterator<Item = (&Text, &Entry)> {
        self.entries.iter().filter(|(_, entry)| entry.moved)
    }
}

impl Health<'_> {
    /// The first entries: of the workloads that are not whole as the rollout begins.
    ///
    /// `counted` holds the earlier ready counts of workloads that have been moved already.
    pub fn first_entries(
        &self,
        began: Timestamp,
        has_drained: bool,
        counted: &BTreeMap<Text, u32>,
    ) -> Entries {
        let mut entries = Entries::new();
        for pod in self.pods.all_waiting() {
            let workload = &pod.template.workload;
            // If drains came before the baseline, a pod made since stands for one that was ready.
            let is_ours = has_drained && pod.created > began && !self.is_on_old_node(pod);
            if is_ours || (pod.node.is_none() && pod.trouble.is_some()) {
                let entry = entries.entry(workload.clone()).or_insert_with(|| Entry {
                    ready: self.pods.ready_pods(workload),
                    at: began,
                    operated: pod.template.control == Control::Operated,
                    ..Entry::default()
                });
                entry.ready += u32::from(is_ours);
                entry.moved |= is_ours;
                entry.capped |= !is_ours;
            }
        }
        entries.extend(counted.iter().map(|(workload, ready)| {
            let operated =
                !(workload.starts_with("Deployment/") || workload.starts_with("StatefulSet/"));
            (
                workload.clone(),
                Entry { ready: *ready, at: began, moved: true, operated, ..Entry::default() },
            )
        }));
        entries
    }

    /// The entries that change because this node is about to give up its pods.
    pub fn before_drain(&self, node: &str) -> Entries {
        let restarted =
            self.pods.unsettled(self.now - LATELY).filter(|pod| self.is_on_old_node(pod));
        let was_restarting: BTreeSet<&Text> = restarted.map(|pod| &pod.template.workload).collect();
        let changes = self.pods.serving_on(node).filter_map(|template| {
            let workload = &template.workload;
            let held = self.baseline.get(workload);
            let old = held.unwrap_or_default();
            // Between two crashes such a pod is ready, so it is counted and later excused.
            let is_flapping =
                |pod: &UnsteadyPod| pod.restarts.is_some() && self.is_on_old_node(pod);
            let flapping = self.pods.waiting(workload).filter(|pod| is_flapping(pod)).count();
            let sick = (self.pods.waiting(workload)).filter(|pod| {
                held.is_some() && !is_flapping(pod) && self.failed_in_place(pod, &old)
            });
            let owed = old.ready.saturating_sub(sick.count() as u32);
            let running = self.pods.ready_pods(workload) + flapping as u32;
            let entry = Entry {
                ready: if old.capped { owed } else { owed.max(running) },
                moved: true,
                was_restarting: old.was_restarting
                    || flapping > 0
                    || was_restarting.contains(workload),
                operated: template.control == Control::Operated,
                ..old
            };
            let at = if old.moved && entry.ready >= old.ready { old.at } else { self.now };
            (held != Some(entry))
                .then(|| (workload.clone(), Entry { at, serial: old.serial + 1, ..entry }))
        });
        changes.collect()
    }

    /// It is on a node that the rollout did not bring in.
    pub(super) fn is_on_old_node(&self, pod: &UnsteadyPod) -> bool {
        pod.node.as_ref().is_some_and(|node| self.role(node) != Role::New)
    }

    /// It was ready when it was counted, and has failed since where it was.
    pub(super) fn failed_in_place(&self, pod: &UnsteadyPod, entry: &Entry) -> bool {
        self.is_on_old_node(pod) && pod.created < entry.at - SKEW && pod.ready_changed > entry.at
    }
}
