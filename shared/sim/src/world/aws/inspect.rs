//! The truth about the AWS side, without calls, delays or faults.

use crate::world::{
    World,
    state::{Machine, State, UpdateRecord},
};
use noderoll_core::{
    Minor,
    fleet::{Activity, LifecycleAction, NodeGroup, ScalingGroup, TargetHealth},
};

impl World {
    pub fn cluster_name(&self) -> String {
        self.with(|state| state.aws.eks.cluster.name.clone())
    }

    /// Takes an Auto Scaling group's name, or a managed node group's.
    pub fn group(&self, name: &str) -> ScalingGroup {
        self.with(|state| {
            let name = state.scaling_name(name);
            state.group_mut(&name).describe()
        })
    }

    pub fn groups(&self) -> Vec<ScalingGroup> {
        self.with(|state| state.aws.groups.values().map(|group| group.describe()).collect())
    }

    pub fn activities(&self, group: &str) -> Vec<Activity> {
        self.with(|state| state.group_mut(group).activities.clone())
    }

    pub fn node_group(&self, name: &str) -> NodeGroup {
        self.with(|state| state.describe_node_group(name))
    }

    pub fn machine(&self, id: &str) -> Option<Machine> {
        self.with(|state| state.aws.machines.get(id).cloned())
    }

    /// Every instance that there has been, in order of id.
    pub fn machines(&self) -> Vec<Machine> {
        self.with(|state| state.aws.machines.values().cloned().collect())
    }

    /// The running instances of a group or managed node group that have not begun to leave.
    pub fn running(&self, group: &str) -> Vec<Machine> {
        self.with(|state| {
            let name = state.scaling_name(group);
            let ids: Vec<_> = state.group_mut(&name).members.keys().cloned().collect();
            let machines = ids.iter().map(|id| &state.aws.machines[id]);
            machines.filter(|m| m.is_running() && m.cause.is_none()).cloned().collect()
        })
    }

    /// The user's template version on each of [`World::running`], sorted.
    pub fn versions(&self, group: &str) -> Vec<u64> {
        let mut versions: Vec<_> =
            self.running(group).iter().filter_map(Machine::template_version).collect();
        versions.sort_unstable();
        versions
    }

    /// Every EKS update, oldest first.
    pub fn updates(&self) -> Vec<UpdateRecord> {
        self.with(|state| state.aws.eks.updates.clone())
    }

    pub fn targets(&self, arn: &str) -> Vec<TargetHealth> {
        self.with(|state| state.find_target_group(arn).expect("a known target group").describe())
    }

    /// The lifecycle actions that are waiting now.
    pub fn waiting_hooks(&self) -> Vec<LifecycleAction> {
        self.with(|state| {
            let waits = state.aws.groups.iter().flat_map(|(name, group)| {
                group.waits.keys().cloned().map(|(instance, hook)| LifecycleAction {
                    group: name.clone(),
                    hook,
                    instance,
                })
            });
            waits.collect()
        })
    }
}

impl State {
    pub(in crate::world) fn scaling_name(&self, name: &str) -> String {
        let managed = self.aws.eks.groups.get(name).filter(|_| !self.aws.groups.contains_key(name));
        managed.map_or(name, |group| &group.view.scaling_groups[0]).to_owned()
    }

    pub(in crate::world) fn cluster_version(&self) -> Minor {
        self.aws.eks.cluster.version
    }

    /// EKS reports its Auto Scaling group's sizes, except while an update has them raised.
    pub(super) fn describe_node_group(&mut self, name: &str) -> NodeGroup {
        let mut view = self.managed_mut(name).view.clone();
        if !self.is_updating(name) {
            view.sizes = self.aws.groups[&view.scaling_groups[0]].view.sizes;
        }
        view
    }
}
