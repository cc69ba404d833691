//! Auto Scaling groups: how they keep their size, and what they refuse.

use crate::world::state::{
    Answer, AutoScalingGroup, Cause, NO_CAPACITY, PENDING, Refusal, State, WorldEvent, units,
};
use noderoll_core::{
    TemplateVersion,
    fleet::{Activity, LaunchSource, Member, Sizes},
};
use noderoll_ports::Fault;

/// Stands in for an account's quota, so that no size in a snapshot can exhaust memory.
const MOST_MEMBERS: usize = 20_000;
const PROCESSES: [&str; 9] = [
    "Launch",
    "Terminate",
    "AddToLoadBalancer",
    "AlarmNotification",
    "AZRebalance",
    "HealthCheck",
    "InstanceRefresh",
    "ReplaceUnhealthy",
    "ScheduledActions",
];

pub(super) fn invalid(text: impl std::fmt::Display) -> Refusal {
    Refusal::new(Fault::Rejected, "ValidationError", text)
}

fn emptiest(spread: &[usize]) -> usize {
    (0..spread.len()).min_by_key(|index| spread[*index]).unwrap_or(0)
}

impl State {
    pub(super) fn find_group(&mut self, name: &str) -> Answer<&mut AutoScalingGroup> {
        self.aws.groups.get_mut(name).ok_or_else(|| {
            let text = format!("AutoScalingGroup name not found - {name}");
            Refusal::new(Fault::NotFound, "ValidationError", text)
        })
    }

    pub(super) fn group_mut(&mut self, name: &str) -> &mut AutoScalingGroup {
        self.aws.groups.get_mut(name).unwrap_or_else(|| panic!("there is no group {name}"))
    }

    pub(super) fn group_of(&mut self, instance: &str) -> &mut AutoScalingGroup {
        let name = self.machine_mut(instance).group.clone();
        self.group_mut(&name)
    }

    pub(super) fn resize(
        &mut self,
        name: &str,
        min: Option<u32>,
        max: Option<u32>,
        desired: Option<u32>,
    ) -> Answer<()> {
        let was = self.find_group(name)?.view.sizes;
        let (min, max) = (min.unwrap_or(was.min), max.unwrap_or(was.max));
        if min > max {
            return Err(invalid(format!("Max bound, {max}, must be at least min bound, {min}")));
        }
        // A bound that passes the desired capacity takes it along.
        let desired = desired.unwrap_or(was.desired.clamp(min, max));
        if !(min..=max).contains(&desired) {
            return Err(invalid(format!(
                "Desired capacity:{desired} must be between the specified min size:{min} and \
                 max size:{max}"
            )));
        }
        self.set_sizes_as(
            "a user request update of AutoScalingGroup constraints",
            name,
            Sizes { min, max, desired },
        );
        Ok(())
    }

    /// `who` is in the words that an activity's cause has for it.
    pub(super) fn set_sizes_as(&mut self, who: &str, name: &str, sizes: Sizes) {
        let (at, group) = (self.now.strftime("%Y-%m-%dT%H:%M:%SZ"), self.group_mut(name));
        let (from, to) = (group.view.sizes.desired, sizes.desired);
        if from != to {
            group.cause +=
                &format!("At {at} {who} changing the desired capacity from {from} to {to}.  ");
        }
        self.set_sizes(name, sizes);
    }

    pub(super) fn set_sizes(&mut self, name: &str, sizes: Sizes) {
        if std::mem::replace(&mut self.group_mut(name).view.sizes, sizes) != sizes {
            self.record(WorldEvent::Resized { group: name.to_owned(), sizes });
            self.review_soon(name);
        }
    }

    pub(super) fn set_version(&mut self, name: &str, version: TemplateVersion) -> Answer<()> {
        let mut source = self.find_group(name)?.view.source.clone();
        let (LaunchSource::Template(template) | LaunchSource::Mixed { template, .. }) = &mut source
        else {
            return Err(invalid("The group uses a launch configuration"));
        };
        self.aws.catalogue.version(&template.id, version).map_err(|_| {
            invalid(
                "You must use a valid fully-formed launch template. The version does not exist.",
            )
        })?;
        template.version = version;
        self.group_mut(name).view.source = source;
        Ok(())
    }

    pub(super) fn set_suspended(&mut self, name: &str, process: &str, on: bool) -> Answer<()> {
        let suspended = &mut self.find_group(name)?.view.suspended;
        if !PROCESSES.contains(&process) {
            return Err(invalid(format!("Invalid process type {process}")));
        }
        if on {
            suspended.insert(process.to_owned());
        } else {
            suspended.remove(process);
            self.review_soon(name);
        }
        Ok(())
    }

    pub(super) fn log_activity(
        &mut self,
        name: &str,
        description: String,
        failure: Option<String>,
    ) {
        let (started, group) = (self.now, self.group_mut(name));
        let (ended, cause) = (failure.as_ref().map(|_| started), group.cause.clone());
        group.activities.push(Activity { started, ended, description, cause, failure });
    }

    pub(super) fn review_soon(&mut self, name: &str) {
        if !std::mem::replace(&mut self.group_mut(name).review_planned, true) {
            self.later(self.timings.scaling, name, Self::review);
        }
    }

    pub(super) fn review(&mut self, name: &str) {
        self.group_mut(name).review_planned = false;
        self.replace_unhealthy(name);
        self.scale_in(name);
        if self.aws.groups[name].allows("Launch")
            && let Err(reason) = self.launch_what_is_missing(name)
        {
            self.fail_launch(name, reason);
        }
        self.group_mut(name).cause.clear();
    }

    fn launch_what_is_missing(&mut self, name: &str) -> Result<(), String> {
        self.scale_out(name)?;
        self.rebalance(name)?;
        self.fill_warm_pool(name)
    }

    fn replace_unhealthy(&mut self, name: &str) {
        let group = &self.aws.groups[name];
        if group.allows("ReplaceUnhealthy") && group.allows("Terminate") {
            let sick = group.active().filter(|member| !member.healthy);
            for id in sick.map(|member| member.id.clone()).collect::<Vec<_>>() {
                self.begin_leaving(&id, Cause::Unhealthy);
            }
        }
    }

    fn scale_out(&mut self, name: &str) -> Result<(), String> {
        let group = &self.aws.groups[name];
        let mut missing = group.view.sizes.desired.saturating_sub(group.capacity());
        let mut spread = if missing > 0 { group.spread() } else { Vec::new() };
        while missing > 0 {
            // A warm instance goes into service as it is, however old its template.
            let member = match self.group_mut(name).warm.pop_first() {
                Some((_, member)) => member,
                None => self.launch_in_emptiest_zone(name, &spread)?,
            };
            let zones = &self.aws.groups[name].view.zones;
            if let Some(index) = zones.iter().position(|zone| member.zone == *zone) {
                spread[index] += 1;
            }
            missing = missing.saturating_sub(units(&member));
            self.log_activity(name, format!("Launching a new EC2 instance: {}", member.id), None);
            self.start(member);
        }
        Ok(())
    }

    fn launch_in_emptiest_zone(&mut self, name: &str, spread: &[usize]) -> Result<Member, String> {
        let group = &self.aws.groups[name];
        // EKS insists on a new node in each zone that has an old one.
        let is_due = |zone: usize| group.node_group.is_some() && spread[zone] > 0;
        let has_capacity = |at: &usize| {
            let zone = &group.view.zones[*at];
            !group.full_zones.contains(zone)
                && (is_due(*at) || self.full_subnet_in(name, zone).is_none())
        };
        let first = emptiest(spread);
        let zone = (0..spread.len())
            .filter(has_capacity)
            .min_by_key(|zone| spread[*zone])
            .unwrap_or(first);
        if zone != first {
            self.log_failed_launch(name, NO_CAPACITY);
        }
        self.launch(name, zone)
    }

    fn full_subnet_in(&self, name: &str, zone: &str) -> Option<String> {
        self.subnet_in(name, zone).filter(|subnet| self.aws.subnets[subnet].free_addresses == 0)
    }

    pub(super) fn launch(&mut self, name: &str, zone: usize) -> Result<Member, String> {
        let group = &self.aws.groups[name];
        if let Some(reason) = &group.launch_failure {
            return Err(reason.clone());
        }
        if group.members.len() >= MOST_MEMBERS {
            return Err("You have requested more vCPU capacity than your limit allows.".to_owned());
        }
        let zone = group.view.zones.get(zone).ok_or("The group has no zone.")?.clone();
        if group.full_zones.contains(&zone) {
            return Err(NO_CAPACITY.to_owned());
        }
        if let Some(subnet) = self.full_subnet_in(name, &zone) {
            return Err(format!(
                "There are not enough free addresses in subnet '{subnet}' to satisfy the \
                 requested number of instances."
            ));
        }
        let recipe = self.recipe(&group.view.source, group.launches)?;
        self.group_mut(name).launches += 1;
        Ok(self.manufacture(name, &zone, recipe))
    }

    fn log_failed_launch(&mut self, name: &str, reason: &str) {
        let reason = format!("{reason} Launching EC2 instance failed.");
        let description = format!("Launching a new EC2 instance.  Status Reason: {reason}");
        self.log_activity(name, description, Some(reason.clone()));
        self.record(WorldEvent::LaunchFailed { group: name.to_owned(), reason });
    }

    fn fail_launch(&mut self, name: &str, reason: String) {
        self.log_failed_launch(name, &reason);
        if !std::mem::replace(&mut self.group_mut(name).retry_planned, true) {
            self.later(self.timings.launch_retry, name, |state, name| {
                state.group_mut(name).retry_planned = false;
                state.review_soon(name);
            });
        }
    }

    fn scale_in(&mut self, name: &str) {
        let group = self.group_mut(name);
        let rebalancer = group.rebalancer.as_ref().and_then(|id| group.members.get(id));
        let on_its_way = rebalancer.filter(|member| member.state == PENDING).map_or(0, units);
        let rebalanced = on_its_way == 0 && group.rebalancer.take().is_some();
        let cause = if rebalanced { Cause::Rebalance } else { Cause::ScaleIn };
        let mut excess = (group.capacity() - on_its_way).saturating_sub(group.view.sizes.desired);
        while excess > 0 && self.aws.groups[name].allows("Terminate") {
            let Some(victim) = self.victim(name, excess) else { return self.cancel_scale_in(name) };
            excess -= units(&victim);
            self.begin_leaving(&victim.id, cause);
        }
    }

    /// The default termination policy: the fullest zone, an outdated source, and then chance.
    fn victim(&mut self, name: &str, excess: u32) -> Option<Member> {
        let group = &self.aws.groups[name];
        let spread = group.spread();
        let current = self.recipe(&group.view.source, 0).unwrap_or_default();
        let rng = &mut self.rng;
        let victim =
            (group.active().filter(|m| !m.protected && units(m) <= excess)).max_by_key(|m| {
                let zone = group.view.zones.iter().position(|zone| m.zone == *zone);
                let outdated = m.template.as_deref() != current.template.as_ref()
                    || m.configuration != current.configuration;
                (zone.map_or(usize::MAX, |index| spread[index]), outdated, rng.u32(..))
            });
        victim.cloned()
    }

    /// Launches before it terminates, even beyond the maximum.
    fn rebalance(&mut self, name: &str) -> Result<(), String> {
        let group = &self.aws.groups[name];
        let updating = group.node_group.as_ref().is_some_and(|owner| self.is_updating(owner));
        let idle = group.rebalancer.is_none() && group.capacity() == group.view.sizes.desired;
        if updating || !idle || !group.allows("AZRebalance") || !group.allows("Terminate") {
            return Ok(());
        }
        let spread = group.spread();
        let thinnest = emptiest(&spread);
        let crowded = |(zone, count): (&String, &usize)| {
            *count > spread[thinnest] + 1 && group.active().any(|m| m.zone == *zone && !m.protected)
        };
        let weighted = group.active().any(|member| units(member) > 1);
        if !weighted && group.view.zones.iter().zip(&spread).any(crowded) {
            let member = self.launch(name, thinnest)?;
            self.group_mut(name).rebalancer = Some(member.id.clone());
            self.log_activity(name, format!("Launching a new EC2 instance: {}", member.id), None);
            self.start(member);
        }
        Ok(())
    }

    pub(super) fn fill_warm_pool(&mut self, name: &str) -> Result<(), String> {
        loop {
            let group = &self.aws.groups[name];
            if group.warm.len() >= group.warm_size {
                return Ok(());
            }
            let member = self.launch(name, group.launches % group.view.zones.len().max(1))?;
            self.group_mut(name).warm.insert(member.id.clone(), member);
        }
    }
}
