//! Everything that Kubernetes holds.

use super::{
    account::Books,
    nodes::{ControlPlane, Hosts, Queue, Tracked, Volumes},
    store::Store,
    workloads::{Budgets, Controllers},
};
use crate::world::settings::Settings;
use foldhash::HashMap;
use noderoll_core::{
    Minor,
    drain::Eviction,
    kube::{Key, Text},
    upgrade::ClusterFacts,
};
use noderoll_ports::cluster::{Event, Lease};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(crate) struct Kube {
    pub enabled: bool,
    pub store: Store,
    pub hosts: Hosts,
    pub pods: HashMap<Key, Tracked>,
    pub controllers: Controllers,
    pub budgets: Budgets,
    pub queue: Queue,
    pub volumes: Volumes,
    pub control_plane: ControlPlane,
    pub books: Books,
    pub leases: BTreeMap<(String, String), Lease>,
    /// By id.
    pub events: BTreeMap<String, Event>,
    pub aws_auth: Option<BTreeMap<String, String>>,
    pub facts: ClusterFacts,
    pub karpenter: Karpenter,
    /// By namespace, what every eviction gets in place of its true answer.
    pub eviction_answers: BTreeMap<Text, Eviction>,
    /// The scene is being set: pods start at once, and what appears was always there.
    pub establishing: bool,
    pub settle_planned: bool,
}

#[derive(Default)]
pub(crate) struct Karpenter {
    /// The cluster's, once a hop has changed it and Karpenter has read that.
    pub version: Option<Minor>,
    /// The nodes that are being replaced.
    pub disrupting: BTreeSet<Text>,
    pub is_scanning: bool,
}

impl Kube {
    pub fn new(settings: &Settings) -> Self {
        Self { enabled: settings.kubernetes, ..Self::default() }
    }
}
