//! Kubernetes: the API server, the scheduler, the controllers and the kubelets.

mod account;
mod adopt;
mod api;
mod app;
mod budgets;
mod control_plane;
mod controllers;
mod deploys;
mod nodes;
mod pods;
mod port;
mod scene;
mod scheduler;
mod store;
mod volumes;

pub use account::{Account, Availability, Breach, Capacity, Termination};
pub use app::App;
pub(super) use port::Port;

use super::{Settings, state::State};
use noderoll_core::{
    drain::Eviction,
    kube::{Key, Text},
};
use noderoll_ports::cluster::{Event, Lease};
use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

#[derive(Default)]
pub(super) struct Kube {
    enabled: bool,
    store: store::Store,
    hosts: nodes::Hosts,
    pods: HashMap<Key, pods::Tracked>,
    controllers: controllers::Controllers,
    budgets: budgets::Budgets,
    queue: scheduler::Queue,
    volumes: volumes::Volumes,
    control_plane: control_plane::ControlPlane,
    books: account::Books,
    leases: BTreeMap<(String, String), Lease>,
    /// By id.
    events: BTreeMap<String, Event>,
    aws_auth: Option<BTreeMap<String, String>>,
    /// By namespace, what every eviction gets in place of its true answer.
    eviction_answers: BTreeMap<Text, Eviction>,
    /// The scene is being set: pods start at once, and what appears was always there.
    establishing: bool,
    settle_planned: bool,
}

impl Kube {
    pub fn new(settings: &Settings) -> Self {
        Self { enabled: settings.kubernetes, ..Self::default() }
    }
}

impl State {
    /// Has the controllers look at what changed, once this moment's other steps have run.
    fn stir(&mut self) {
        if !std::mem::replace(&mut self.kube.settle_planned, true) {
            self.after(Duration::ZERO, Self::settle);
        }
    }

    fn settle(&mut self) {
        self.run_controllers();
        self.run_scheduler();
        self.publish_workloads();
        self.publish_budgets();
        self.sample_capacity();
        self.kube.settle_planned = false;
    }

    /// Makes whatever `set` adds part of how things have always been.
    pub fn establishing<T>(&mut self, set: impl FnOnce(&mut Self) -> T) -> T {
        self.kube.establishing = true;
        let result = set(self);
        self.settle();
        self.kube.establishing = false;
        result
    }
}
