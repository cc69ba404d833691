//! How an instance ends: load balancers first, then lifecycle hooks, then the power.

use super::scaling::invalid;
use crate::world::state::{Answer, Cause, Refusal, STANDBY, State, WorldEvent, units};
use noderoll_core::fleet::{LifecycleAction, Sizes};
use noderoll_ports::Fault;
use std::time::Duration;
const TERMINATING: &str = "Terminating";
const WAITING: &str = "Terminating:Wait";
const PROCEEDING: &str = "Terminating:Proceed";
const LONGEST_HOOK: Duration = Duration::from_secs(48 * 3600);

/// The hook in which EKS drains a node that Auto Scaling takes from a managed group.
pub(super) const EKS_HOOK: &str = "Terminate-LC-Hook";

impl State {
    pub(super) fn terminate_member(&mut self, id: &str, decrement: bool) -> Answer<()> {
        let group = self.aws.machines.get(id).map(|machine| &self.aws.groups[&machine.group]);
        if group.is_some_and(|group| group.warm.contains_key(id)) {
            return Err(invalid(format!("The instance {id} is in a warm pool")));
        }
        let Some((group, member)) = group.and_then(|group| Some((group, group.members.get(id)?)))
        else {
            let text = format!("Instance Id not found - No managed instance found for {id}");
            return Err(Refusal::new(Fault::NotFound, "ValidationError", text));
        };
        // AWS does not say what a repeated call does, so assume the worst: it decrements again.
        if decrement && member.state != STANDBY {
            let (name, sizes) = (group.view.name.clone(), group.view.sizes);
            let Some(desired) =
                sizes.desired.checked_sub(units(member)).filter(|d| *d >= sizes.min)
            else {
                return Err(invalid(format!(
                    "Currently, desiredSize equals minSize ({}). Terminating instance without \
                     replacement will violate group's min size constraint.",
                    sizes.min
                )));
            };
            self.set_sizes(&name, Sizes { desired, ..sizes });
        }
        self.begin_leaving(id, Cause::Requested);
        Ok(())
    }

    pub(super) fn begin_leaving(&mut self, id: &str, cause: Cause) {
        let group = self.group_of(id);
        let Some(member) = group.members.get_mut(id).filter(|m| !m.is_leaving()) else { return };
        member.state = TERMINATING.into();
        let (name, target_groups) = (group.view.name.clone(), group.view.target_groups.clone());
        let cause = *self.machine_mut(id).cause.get_or_insert(cause);
        self.log_activity(&name, format!("Terminating EC2 instance: {id}"), None);
        self.record(WorldEvent::Leaving { instance: id.to_owned(), cause });
        let delays = target_groups.iter().map(|arn| self.drain_target(arn, id, None));
        let delay = delays.max().unwrap_or_default();
        self.later(delay, id, Self::enter_hooks);
        self.review_soon(&name);
        self.update_sees_settled(id);
    }

    fn enter_hooks(&mut self, id: &str) {
        let now = self.now;
        let group = self.group_of(id);
        let name = group.view.name.clone();
        let hooks: Vec<_> = group.hooks.iter().filter(|hook| hook.on_terminate).cloned().collect();
        if hooks.is_empty() {
            return self.proceed(id);
        }
        self.set_member_state(id, WAITING);
        for hook in &hooks {
            self.group_of(id).waits.insert((id.to_owned(), hook.name.clone()), (now, now));
        }
        for hook in hooks {
            let by_eks = hook.name == EKS_HOOK && self.group_of(id).node_group.is_some();
            let action =
                LifecycleAction { group: name.clone(), hook: hook.name, instance: id.to_owned() };
            self.record(WorldEvent::HookWaiting(action.clone()));
            self.heartbeat(&action).ok();
            if by_eks {
                self.drain_in_hook(action);
            }
        }
    }

    pub(super) fn heartbeat(&mut self, action: &LifecycleAction) -> Answer<()> {
        let now = self.now;
        let group = self.find_group(&action.group)?;
        let hook = group.hooks.iter().find(|hook| hook.name == action.hook);
        let (Some(hook), Some((began, ends))) = (hook, group.waits.get_mut(&wait_key(action)))
        else {
            return Err(no_action(action));
        };
        let beat = Duration::from_secs(hook.heartbeat_seconds.into());
        *ends = (now + beat.min(LONGEST_HOOK)).min(*began + (beat * 100).min(LONGEST_HOOK));
        let (due, action) = (*ends, action.clone());
        self.after(due.duration_since(now).unsigned_abs(), move |state| {
            let wait = state.group_mut(&action.group).waits.get(&wait_key(&action));
            if wait.is_some_and(|(_, ends)| *ends == due) {
                state.end_hook(&action, true).ok();
            }
        });
        Ok(())
    }

    pub(super) fn end_hook(&mut self, action: &LifecycleAction, timed_out: bool) -> Answer<()> {
        let waits = &mut self.find_group(&action.group)?.waits;
        waits.remove(&wait_key(action)).ok_or_else(|| no_action(action))?;
        let was_last = !waits.keys().any(|(instance, _)| *instance == action.instance);
        self.record(WorldEvent::HookEnded { action: action.clone(), timed_out });
        if was_last {
            self.proceed(&action.instance);
        }
        Ok(())
    }

    fn proceed(&mut self, id: &str) {
        self.set_member_state(id, PROCEEDING);
        self.power_off(id);
        self.later(self.timings.shutdown, id, |state, id| {
            state.group_of(id).members.remove(id);
        });
    }

    fn set_member_state(&mut self, id: &str, state: &str) {
        if let Some(member) = self.group_of(id).members.get_mut(id) {
            member.state = state.into();
        }
    }

    /// Ends an instance behind Auto Scaling's back. Its health check finds out later.
    pub(super) fn kill(&mut self, id: &str, cause: Cause) {
        self.machine_mut(id).cause.get_or_insert(cause);
        self.power_off(id);
        let group = self.group_of(id);
        let name = group.view.name.clone();
        if group.warm.remove(id).is_some() {
            self.review_soon(&name);
        }
        self.later(self.timings.health_check, id, Self::notice_death);
    }

    fn notice_death(&mut self, id: &str) {
        let group = self.group_of(id);
        let (name, checks) = (group.view.name.clone(), group.allows("HealthCheck"));
        let Some(member) = group.members.get_mut(id) else { return };
        if checks {
            member.healthy = false;
            self.review_soon(&name);
        } else {
            self.later(self.timings.launch_retry, id, Self::notice_death);
        }
    }

    fn power_off(&mut self, id: &str) {
        let now = self.now;
        let machine = self.machine_mut(id);
        if machine.stopped.is_some() {
            return;
        }
        (machine.state, machine.stopped) = ("shutting-down", Some(now));
        self.record(WorldEvent::Stopped { instance: id.to_owned() });
        self.node_dies(id);
        self.check_targets(id);
        self.later(self.timings.shutdown, id, Self::vanish);
    }

    fn vanish(&mut self, id: &str) {
        let machine = self.machine_mut(id);
        machine.state = "terminated";
        let subnet = machine.subnet.clone();
        if let Some(subnet) = subnet.and_then(|subnet| self.aws.subnets.get_mut(&subnet)) {
            subnet.free_addresses = subnet.free_addresses.saturating_add(1);
        }
        self.record(WorldEvent::Gone { instance: id.to_owned() });
        self.node_vanishes(id);
    }
}

fn wait_key(action: &LifecycleAction) -> (String, String) {
    (action.instance.clone(), action.hook.clone())
}

fn no_action(action: &LifecycleAction) -> Refusal {
    let text = format!("No active Lifecycle Action found with instance ID {}", action.instance);
    Refusal::new(Fault::NotFound, "ValidationError", text)
}
