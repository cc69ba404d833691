//! Cluster Autoscaler on one group, after its AWS provider's `aws_manager.go`,
//! `aws_cloud_provider.go` and `auto_scaling_groups.go`. None of this counts as a call.
//!
//! It removes only nodes that are empty, where the real one also drains underused ones.

use crate::world::{
    World,
    state::{Cause, State, WorldEvent},
};
use jiff::Timestamp;
use noderoll_core::fleet::Sizes;
use std::{collections::BTreeMap, time::Duration};
const SCAN: Duration = Duration::from_secs(10);
const REFRESH: Duration = Duration::from_secs(60);
const BACK_OFF: Duration = Duration::from_secs(300);
const UNNEEDED: Duration = Duration::from_secs(600);
const PROVISION: Duration = Duration::from_secs(900);

struct ClusterAutoscaler {
    group: String,
    removes_nodes: bool,
    /// As it last read or wrote them.
    sizes: Sizes,
    read: Timestamp,
    written: Timestamp,
    backs_off_until: Timestamp,
    /// By instance, since when its node has been empty.
    unneeded: BTreeMap<String, Timestamp>,
}

impl World {
    /// Gives the group a discovery tag, and an autoscaler that has just read it.
    pub fn add_autoscaler(&self, name: &str) {
        self.start_autoscaler(name, true);
    }

    /// For a copy of a cluster, whose own autoscaler has left the nodes that it has.
    pub fn add_autoscaler_that_only_adds(&self, name: &str) {
        self.start_autoscaler(name, false);
    }

    fn start_autoscaler(&self, name: &str, removes_nodes: bool) {
        self.with(|state| {
            let (now, view) = (state.now, &mut state.group_mut(name).view);
            view.tags.insert("k8s.io/cluster-autoscaler/enabled".to_owned(), "true".to_owned());
            let autoscaler = ClusterAutoscaler {
                group: name.to_owned(),
                removes_nodes,
                sizes: view.sizes,
                read: now,
                written: now,
                backs_off_until: now,
                unneeded: BTreeMap::new(),
            };
            state.after(SCAN, |state| autoscaler.scan(state));
        });
    }

    /// One SetDesiredCapacity call, as an autoscaler makes it.
    pub fn autoscale(&self, group: &str, desired: u32) {
        self.with(|state| state.set_desired_capacity(group, desired));
    }
}

impl State {
    /// Says whether the bounds allowed it.
    fn set_desired_capacity(&mut self, name: &str, desired: u32) -> bool {
        let sizes = self.group_mut(name).view.sizes;
        let is_allowed = (sizes.min..=sizes.max).contains(&desired);
        if is_allowed {
            let who = "a user request explicitly set group desired capacity";
            self.set_sizes_as(who, name, Sizes { desired, ..sizes });
        }
        is_allowed
    }
}

impl ClusterAutoscaler {
    fn scan(mut self, state: &mut State) {
        if state.now >= self.read + REFRESH {
            (self.sizes, self.read) = (state.group_mut(&self.group).view.sizes, state.now);
            self.cancel_failed_launches(state);
        }
        if self.removes_nodes {
            self.remove_nodes(state);
        }
        if state.now >= self.backs_off_until && !state.kube.queue.parked.is_empty() {
            self.scale_up(state);
        }
        state.after(SCAN, |state| self.scan(state));
    }

    fn write(&mut self, state: &mut State, desired: u32) -> bool {
        let is_written = state.set_desired_capacity(&self.group, desired);
        if is_written {
            (self.sizes.desired, self.written) = (desired, state.now);
        }
        is_written
    }

    /// It counts terminating instances too.
    fn cancel_failed_launches(&mut self, state: &mut State) {
        let group = &state.aws.groups[&self.group];
        let instances = group.members.len() as u32;
        let mut lately = group.activities.iter().rev().take_while(|it| it.started >= self.written);
        if self.sizes.desired > instances && lately.any(|it| it.is_launch() && it.failure.is_some())
        {
            self.backs_off_until = state.now + BACK_OFF;
            self.write(state, instances);
        }
    }

    /// Removes instances whose node has been empty, or has not appeared, for too long.
    fn remove_nodes(&mut self, state: &mut State) {
        let ids: Vec<String> =
            state.aws.groups[&self.group].active().map(|it| it.id.clone()).collect();
        self.unneeded.retain(|id, _| state.is_unneeded(id));
        for id in ids {
            let machine = &state.aws.machines[&id];
            let is_lost = machine.joined.is_none() && state.now >= machine.launched + PROVISION;
            let is_spare = state.is_unneeded(&id)
                && state.now >= *self.unneeded.entry(id.clone()).or_insert(state.now) + UNNEEDED;
            if (is_lost || is_spare) && self.sizes.desired > self.sizes.min {
                state.machine_mut(&id).cause = Some(Cause::ClusterAutoscaler);
                if state.terminate_member(&id, true).is_err() {
                    state.machine_mut(&id).cause = None;
                    continue;
                }
                self.sizes.desired -= 1;
                state.record(WorldEvent::Autoscaled { group: self.group.clone(), change: -1 });
            }
        }
    }

    /// It writes the size that it remembers, plus what it wants.
    fn scale_up(&mut self, state: &mut State) {
        let members = state.aws.groups[&self.group].active();
        let nodes: Vec<_> =
            members.filter(|it| state.aws.machines[&it.id].joined.is_some()).collect();
        let upcoming = self.sizes.desired.saturating_sub(nodes.len() as u32);
        let wanted = nodes
            .first()
            .map_or(0, |it| state.nodes_wanted_like(&state.aws.machines[&it.id].node_name));
        let more =
            wanted.saturating_sub(upcoming).min(self.sizes.max.saturating_sub(self.sizes.desired));
        if more > 0 && self.write(state, self.sizes.desired + more) {
            state.record(WorldEvent::Autoscaled { group: self.group.clone(), change: more as i32 });
        }
    }
}
