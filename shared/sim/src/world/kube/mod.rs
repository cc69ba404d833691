//! Kubernetes: the API server, the scheduler, the controllers and the kubelets.

mod account;
mod adopt;
mod api;
mod app;
mod budgets;
mod control_plane;
mod controllers;
mod deploys;
mod drift;
mod fargate;
mod nodes;
mod pods;
mod port;
mod provisioner;
mod scene;
mod scheduler;
mod volumes;

pub use account::{Account, Availability};
pub use app::App;

use super::state::State;
use std::time::Duration;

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
