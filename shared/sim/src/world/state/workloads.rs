//! Workload controllers and PodDisruptionBudgets, as the model holds them.

use super::nodes::recount;
use foldhash::HashMap;
use noderoll_core::kube::{Key, Kind, Pdb, Pod, Text};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Control {
    /// A replacement is made as soon as a pod starts to terminate.
    Replicas,
    /// A replacement takes the name, labels and claims of a pod that is gone.
    Stateful,
    Daemon,
    #[default]
    Nothing,
}

impl Control {
    /// An owner that the model does not know brings each pod back as it was, with its own volumes.
    pub fn of(owner_kind: &str) -> Self {
        match owner_kind {
            "ReplicaSet" | "ReplicationController" | "Job" => Self::Replicas,
            "DaemonSet" => Self::Daemon,
            _ => Self::Stateful,
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Habits {
    pub start: Option<Duration>,
    pub stop: Option<Duration>,
    pub never_ready: bool,
}

#[derive(Default)]
pub(crate) struct Controller {
    pub control: Control,
    /// What a user would call it: for a ReplicaSet, its Deployment.
    pub reference: String,
    /// Its own object, and its Deployment's, where the cluster has them.
    pub workload: Option<(Kind, Key)>,
    pub deployment: Option<Key>,
    /// Its name begins the names of new pods.
    pub prototype: Pod,
    pub habits: Habits,
    /// Its own people are scaling it, so a budget that breaks is their affair.
    pub is_self_scaled: bool,
    pub desired: u32,
    pub pods: BTreeSet<Text>,
    pub live: u32,
    pub ready: u32,
    pub lowest_ready: u32,
    pub moves: u64,
    pub inherited_moves: VecDeque<u32>,
    /// Pods that are gone and must be made again.
    pub vacancies: Vec<Arc<Pod>>,
    pub per_host: BTreeMap<usize, u32>,
    pub per_zone: BTreeMap<String, u32>,
}

impl Controller {
    pub fn forget(&mut self, pod: &Arc<Pod>) {
        self.pods.remove(&pod.meta.name);
        if matches!(self.control, Control::Stateful | Control::Daemon) {
            self.vacancies.push(Arc::clone(pod));
        }
    }

    pub fn count_place(&mut self, host: usize, zone: Option<&str>, placed: bool) {
        let here = self.per_host.entry(host).or_default();
        recount(here, !placed, placed);
        if *here == 0 {
            self.per_host.remove(&host);
        }
        let zone = zone.unwrap_or_default().to_owned();
        recount(self.per_zone.entry(zone).or_default(), !placed, placed);
    }
}

#[derive(Default)]
pub(crate) struct Controllers {
    pub all: Vec<Controller>,
    pub changed: BTreeSet<usize>,
    pub by_deployment: BTreeMap<Key, Vec<usize>>,
    pub daemons: Vec<usize>,
}

impl Controllers {
    pub fn add(&mut self, controller: Controller) -> usize {
        let index = self.all.len();
        if let Some(deployment) = &controller.deployment {
            self.by_deployment.entry(deployment.clone()).or_default().push(index);
        }
        if controller.control == Control::Daemon {
            self.daemons.push(index);
        }
        self.all.push(controller);
        self.changed.insert(index);
        index
    }
}

pub(crate) struct Counts {
    pub budget: Arc<Pdb>,
    /// A failure that a snapshot recorded. The model cannot tell when it would end.
    pub known_failure: Option<String>,
    pub healthy: u32,
    /// The number of its pods that each controller has.
    pub controllers: BTreeMap<usize, u32>,
}

#[derive(Default)]
pub(crate) struct Budgets {
    pub all: Vec<Counts>,
    /// By namespace and by a rare label that the selector requires, or an empty one.
    pub by_label: HashMap<Text, HashMap<Text, HashMap<Text, Vec<usize>>>>,
    pub changed: BTreeSet<usize>,
}

impl Budgets {
    pub fn covering(&self, pod: &Pod) -> Vec<usize> {
        let Some(keys) = self.by_label.get(&pod.meta.namespace) else { return Vec::new() };
        let labels = pod.meta.labels.iter().chain([("", "")]);
        let likely = labels.filter_map(|(key, value)| keys.get(key)?.get(value)).flatten().copied();
        likely.filter(|index| self.selects(*index, pod)).collect()
    }

    pub fn selects(&self, index: usize, pod: &Pod) -> bool {
        let budget = &self.all[index].budget;
        budget.meta.namespace == pod.meta.namespace
            && budget.selector.as_ref().is_some_and(|selector| selector.matches(&pod.meta.labels))
    }

    pub fn register(&mut self, index: usize, controller: usize, joins: bool) {
        let controllers = &mut self.all[index].controllers;
        let pods = controllers.entry(controller).or_default();
        recount(pods, !joins, joins);
        if *pods == 0 {
            controllers.remove(&controller);
        }
        self.changed.insert(index);
    }

    pub fn count_health(&mut self, index: usize, serves: bool) {
        recount(&mut self.all[index].healthy, !serves, serves);
        self.changed.insert(index);
    }

    pub fn touch_those_of(&mut self, controller: usize) {
        let all = &self.all;
        self.changed
            .extend((0..all.len()).filter(|i| all[*i].controllers.contains_key(&controller)));
    }
}
