//! What other people and AWS itself do meanwhile. None of this counts as a call.

use crate::world::{
    World,
    state::{Cause, IN_SERVICE, STANDBY, Script, State, WorldEvent, units},
};
use noderoll_core::{
    TemplateVersion,
    fleet::{
        EksProblem, LaunchSource, Member, NodeGroup, ScalingGroup, Sizes, Update, VersionChange,
    },
};
use noderoll_ports::Call;
use std::time::Duration;

impl World {
    /// Changes a group's sizes, source, tags or suspended processes. `edit` sees no members.
    pub fn edit_group(&self, name: &str, edit: impl FnOnce(&mut ScalingGroup)) {
        self.with(|state| {
            let mut view = state.group_mut(name).view.clone();
            edit(&mut view);
            state.set_sizes_as(
                "a user request update of AutoScalingGroup constraints",
                name,
                view.sizes,
            );
            state.group_mut(name).view = view;
            state.review_soon(name);
        });
    }

    /// Moves the bounds too, if they are in the way.
    pub fn set_desired(&self, group: &str, desired: u32) {
        self.edit_group(group, |ScalingGroup { sizes, .. }| {
            *sizes = Sizes { min: sizes.min.min(desired), max: sizes.max.max(desired), desired };
        });
    }

    /// A scaling policy adds to the desired capacity, within the bounds.
    pub fn trigger_policy(&self, group: &str, change: i32) {
        self.with(|state| {
            let sizes = state.group_mut(group).view.sizes;
            let desired = sizes.desired.saturating_add_signed(change).clamp(sizes.min, sizes.max);
            let who = "a monitor alarm load in state ALARM triggered policy follow-load";
            state.set_sizes_as(who, group, Sizes { desired, ..sizes });
        });
    }

    /// A scheduled action sets the desired capacity, within the bounds.
    pub fn run_scheduled_action(&self, group: &str, desired: u32) {
        self.with(|state| {
            let sizes = state.group_mut(group).view.sizes;
            let sizes = Sizes { desired: desired.clamp(sizes.min, sizes.max), ..sizes };
            state.set_sizes_as(
                "a scheduled action update of AutoScalingGroup constraints",
                group,
                sizes,
            );
        });
    }

    /// The group's launches in that zone fail from now on.
    pub fn exhaust_zone(&self, group: &str, zone: &str) {
        self.with(|state| state.group_mut(group).full_zones.insert(zone.to_owned()));
    }

    /// EC2 cannot describe the instances there from now on.
    pub fn impair_zone(&self, zone: &str) {
        self.with(|state| state.aws.impaired_zone = Some(zone.to_owned()));
    }

    /// A launch hook holds the group's next instance for `wait`, and then abandons it.
    pub fn abandon_next_launch(&self, group: &str, wait: Duration) {
        self.with(|state| state.group_mut(group).abandons_after = Some(wait));
    }

    /// As the group's own stack would.
    pub fn set_group_version(&self, group: &str, version: TemplateVersion) {
        self.with(|state| state.set_version(group, version)).expect("a known template version");
    }

    /// As the group's own stack would.
    pub fn set_group_configuration(&self, group: &str, name: &str) {
        self.edit_group(group, |group| group.source = LaunchSource::Configuration(name.into()));
    }

    /// For a status or health issues.
    pub fn edit_node_group(&self, name: &str, edit: impl FnOnce(&mut NodeGroup)) {
        self.with(|state| edit(&mut state.managed_mut(name).view));
    }

    /// Every launch fails with this reason until it is `None` again.
    pub fn fail_launches(&self, group: &str, reason: Option<&str>) {
        self.with(|state| state.group_mut(group).launch_failure = reason.map(str::to_owned));
    }

    /// Protects an instance from scale-in, or stops doing so.
    pub fn protect(&self, instance: &str, protected: bool) {
        self.with(|state| {
            let group = state.group_of(instance);
            group.members.get_mut(instance).expect("a member").protected = protected;
            let name = group.view.name.clone();
            state.review_soon(&name);
        });
    }

    /// The desired capacity falls, so nothing replaces it.
    pub fn enter_standby(&self, instance: &str) {
        self.with(|state| {
            let group = state.group_of(instance);
            let member = group.members.get_mut(instance).expect("a member");
            member.state = STANDBY.into();
            let view = group.view.clone();
            let desired = view.sizes.desired.saturating_sub(units(member));
            let sizes = Sizes { desired, min: view.sizes.min.min(desired), ..view.sizes };
            state.set_sizes(&view.name, sizes);
            for arn in &view.target_groups {
                state.drain_target(arn, instance, None);
            }
        });
    }

    /// A Spot warning now, and the loss of the instance when the notice runs out.
    pub fn interrupt(&self, instance: &str) {
        self.with(|state| state.interrupt(instance));
    }

    /// The instance dies without warning.
    pub fn kill(&self, instance: &str) {
        self.with(|state| state.kill(instance, Cause::Failure));
    }

    /// Auto Scaling terminates the instance through its hooks, as after a failed health check.
    pub fn mark_unhealthy(&self, instance: &str) {
        self.with(|state| state.begin_leaving(instance, Cause::Unhealthy));
    }

    /// After `delay`, an instance refresh replaces outdated instances one by one, undrained.
    pub fn start_refresh(&self, group: &str, delay: Duration) -> String {
        self.with(|state| {
            let id = format!("refresh-{}", state.next_serial());
            state.group_mut(group).refresh = Some(id.clone());
            state.later(delay, group, State::refresh_one);
            id
        })
    }

    pub fn cancel_refresh(&self, group: &str) {
        self.with(|state| state.group_mut(group).refresh = None);
    }

    /// Each script applies to one of the node group's later version updates, in order.
    pub fn script_update(&self, node_group: &str, script: Script) {
        self.with(|state| state.managed_mut(node_group).scripts.push_back(script));
    }

    /// From now on EKS accepts each change of the node group's sizes, and then fails it.
    pub fn fail_resizes(&self, node_group: &str, code: &str, message: &str) {
        let error =
            EksProblem { code: code.into(), message: message.into(), resources: Vec::new() };
        self.with(|state| state.managed_mut(node_group).resize_error = Some(error));
    }

    /// Someone else starts a version update.
    pub fn start_update(&self, node_group: &str, change: &VersionChange) -> Call<Update> {
        self.with(|state| {
            let cluster = state.aws.eks.cluster.name.clone();
            let token = format!("{:036}", state.next_serial());
            let update = state.update_version(&cluster, node_group, change, &token);
            update.map_err(|no| no.of("eks:UpdateNodegroupVersion"))
        })
    }
}

impl State {
    pub(super) fn interrupt(&mut self, id: &str) {
        self.record(WorldEvent::SpotWarning { instance: id.to_owned() });
        self.later(self.timings.spot_notice, id, |state, id| state.kill(id, Cause::Spot));
    }

    fn refresh_one(&mut self, name: &str) {
        let group = &self.aws.groups[name];
        let current = self.recipe(&group.view.source, 0).unwrap_or_default();
        let outdated = |member: &&Member| {
            member.state == IN_SERVICE
                && (member.template.as_deref() != current.template.as_ref()
                    || member.configuration != current.configuration)
        };
        let next = group.active().find(outdated).map(|member| member.id.clone());
        match next.filter(|_| group.refresh.is_some()) {
            Some(id) => {
                self.begin_leaving(&id, Cause::Refresh);
                self.later(self.timings.scaling + self.timings.boot, name, Self::refresh_one);
            }
            None => self.group_mut(name).refresh = None,
        }
    }
}
