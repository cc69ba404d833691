//! Nodes, and the pods and volumes that are placed on them.

use super::ec2::Flaw;
use foldhash::HashMap;
use noderoll_core::kube::{Effect, Node, Pod, Resources, Text, VolumeAttachment};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

pub(crate) struct Tracked {
    pub pod: Arc<Pod>,
    pub controller: usize,
    pub budgets: Vec<usize>,
    /// How often it and the pods that it stands in for have had to leave a node.
    pub moves: u32,
    pub displaced: bool,
}

/// It neither belongs to its node nor has run to its end.
pub(crate) fn is_movable(pod: &Pod) -> bool {
    !(pod.is_daemon() || pod.is_mirror() || pod.is_finished())
}

pub(crate) fn is_serving(pod: &Pod) -> bool {
    pod.ready && pod.meta.deleted.is_none()
}

pub(crate) fn is_live(pod: &Pod) -> bool {
    !pod.is_finished() && pod.meta.deleted.is_none()
}

/// Keeps a count in step as something starts or stops being counted.
pub(crate) fn recount(count: &mut u32, was: bool, is: bool) {
    *count = (*count + u32::from(is)).saturating_sub(u32::from(was));
}

/// The scheduler's order of preference among Ready nodes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Tier {
    Open,
    Discouraged,
    Cordoned,
}

pub(crate) struct Host {
    pub node: Arc<Node>,
    /// Absent for a node that is in none of the world's groups.
    pub instance: Option<String>,
    pub group: Text,
    pub flaw: Option<Flaw>,
    /// Its kubelet answers.
    pub alive: bool,
    pub used: Resources,
    /// Pods that a drain would still have to move or wait for.
    pub movable: u32,
    pub rank: Option<(Tier, u64)>,
}

/// A host keeps its index for ever.
#[derive(Default)]
pub(crate) struct Hosts {
    pub all: Vec<Host>,
    pub by_name: HashMap<Text, usize>,
    /// For each tier, its hosts by load.
    pub ranked: [BTreeSet<(u64, usize)>; 3],
}

impl Hosts {
    pub fn index(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn of(&self, pod: &Pod) -> Option<&Host> {
        Some(&self.all[self.index(pod.node.as_ref()?)?])
    }

    /// Least loaded first.
    pub fn in_tier(&self, tier: Tier) -> impl Iterator<Item = usize> {
        self.ranked[tier as usize].iter().map(|(_, index)| *index)
    }

    pub fn rerank(&mut self, index: usize) {
        let host = &mut self.all[index];
        if let Some((tier, load)) = host.rank {
            self.ranked[tier as usize].remove(&(load, index));
        }
        host.rank = host.node.ready.then(|| (host.tier(), host.load()));
        if let Some((tier, load)) = host.rank {
            self.ranked[tier as usize].insert((load, index));
        }
    }
}

impl Host {
    pub fn tier(&self) -> Tier {
        if self.node.unschedulable {
            Tier::Cordoned
        } else if self.node.taints.iter().any(|taint| taint.effect == Effect::PreferNoSchedule) {
            Tier::Discouraged
        } else {
            Tier::Open
        }
    }

    pub fn load(&self) -> u64 {
        let share = |used: u64, all: u64| (used as f64 / all.max(1) as f64 * 1e6).min(1e12) as u64;
        let all = self.node.allocatable;
        share(self.used.cpu_millis, all.cpu_millis)
            + share(self.used.memory_bytes, all.memory_bytes)
            + share(self.used.pods, all.pods)
    }
}

#[derive(Default)]
pub(crate) struct Volumes {
    /// By volume.
    pub attached: BTreeMap<Text, Arc<VolumeAttachment>>,
    pub awaited: BTreeMap<Text, Vec<Arc<Pod>>>,
}

#[derive(Default)]
pub(crate) struct ControlPlane {
    /// Indexes of hosts. Without any, somebody else runs the API, and it is always up.
    pub servers: Vec<usize>,
    /// One for each control-plane node that the scene began with.
    pub etcd_members: usize,
    /// Hosts whose etcd check fails although the node is Ready.
    pub ailing: BTreeSet<usize>,
    pub down: bool,
}

#[derive(Default)]
pub(crate) struct Queue {
    pub arrivals: VecDeque<Arc<Pod>>,
    /// Pods that fit nowhere, in sets that are alike: by controller and claims.
    pub parked: BTreeMap<(usize, Vec<Text>), VecDeque<Arc<Pod>>>,
    /// Hosts that have changed or made room since the parked pods were last tried.
    pub opened: BTreeSet<usize>,
}
