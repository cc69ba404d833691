//! A managed update's phases: setup, scale up, upgrade and scale down.

use crate::world::state::{Cause, Ending, Phase, Replacement, Rollover, State, Wanted, units};
use jiff::Timestamp;
use noderoll_core::fleet::{EksProblem, LaunchSource, LifecycleAction, Sizes, UpdateStatus};
use std::{collections::BTreeMap, time::Duration};
const MOST_AT_ONCE: u32 = 100;

/// How an update ends early.
type Stop = (UpdateStatus, Option<EksProblem>);

fn failure(code: &str, message: &str, resources: Vec<String>) -> Stop {
    let problem = EksProblem { code: code.to_owned(), message: message.to_owned(), resources };
    (UpdateStatus::Failed, Some(problem))
}

impl State {
    pub(super) fn begin_rollover(&mut self, name: &str, index: usize, wanted: Wanted, force: bool) {
        let scaling_group = self.managed_mut(name).view.scaling_groups[0].clone();
        let earlier_source = self.aws.groups[&scaling_group].view.source.clone();
        let group = self.managed_mut(name);
        group.rollover = Some(Rollover {
            index,
            scaling_group,
            wanted,
            force,
            script: group.scripts.pop_front(),
            phase: Phase::Setup,
            earlier_source,
            at_once: 1,
            raised: 0,
            surplus: 0,
            waiting: Vec::new(),
            in_flight: BTreeMap::new(),
            replaced: 0,
            launched: Vec::new(),
            booting: BTreeMap::new(),
            short_since: None,
            next_look: None,
            looking_now: false,
        });
        self.later(self.timings.eks_step + self.timings.eks_overhead, name, Self::scale_up);
    }

    fn scale_up(&mut self, name: &str) {
        let Some(mut run) = self.managed_mut(name).rollover.take() else { return };
        let mut source = run.earlier_source.clone();
        if let LaunchSource::Template(copy) | LaunchSource::Mixed { template: copy, .. } =
            &mut source
        {
            // A snapshot may show the group running the user's own template, which must not grow.
            let is_users = run.wanted.template.as_ref().is_some_and(|users| users.id == copy.id);
            let own =
                if is_users { format!("{}-copy", run.scaling_group) } else { copy.id.clone() };
            *copy = self.copy_template(&own, name, &run.wanted);
        }
        let config = self.managed_mut(name).view.update_config.clone();
        let group = self.group_mut(&run.scaling_group);
        group.view.source = source;
        run.waiting = group.active().map(|member| member.id.clone()).collect();
        let (old, sizes) = (run.waiting.len() as u32, group.view.sizes);
        let at_once = config.max_unavailable.of(old).clamp(1, MOST_AT_ONCE);
        if config.strategy.as_deref() != Some("MINIMAL") {
            run.raised = at_once.max(2 * group.view.zones.len() as u32).min(old);
        }
        (run.at_once, run.surplus, run.phase) = (at_once as usize, run.raised, Phase::ScaleUp);
        self.shuffle_across_zones(&mut run.waiting);
        let max = sizes.max.saturating_add(run.raised);
        let desired = sizes.desired.saturating_add(run.raised);
        self.set_sizes(&run.scaling_group, Sizes { max, desired, ..sizes });
        self.managed_mut(name).rollover = Some(run);
        self.look_at_update(name);
    }

    /// A random order that takes from the zones in turn, so that they end up even.
    fn shuffle_across_zones(&mut self, instances: &mut [String]) {
        self.rng.shuffle(instances);
        let mut seen = BTreeMap::<&str, usize>::new();
        instances.sort_by_cached_key(|id| {
            *seen.entry(&self.aws.machines[id].zone).and_modify(|count| *count += 1).or_default()
        });
    }

    fn rollover_of(&mut self, instance: &str) -> Option<(String, &mut Rollover)> {
        let name = self.group_of(instance).node_group.clone()?;
        let run = self.managed_mut(&name).rollover.as_mut()?;
        (run.phase != Phase::Setup).then_some((name, run))
    }

    pub(super) fn update_sees_launch(&mut self, instance: &str) {
        let now = self.now;
        if let Some((_, run)) = self.rollover_of(instance) {
            run.launched.push(instance.to_owned());
            run.booting.insert(instance.to_owned(), now);
        }
    }

    /// The instance is Ready, or is leaving.
    pub(super) fn update_sees_settled(&mut self, instance: &str) {
        if let Some((name, run)) = self.rollover_of(instance)
            && run.booting.remove(instance).is_some()
            && !std::mem::replace(&mut run.looking_now, true)
        {
            self.later(Duration::ZERO, &name, Self::look_at_update);
        }
    }

    fn look_at_update(&mut self, name: &str) {
        let Some(mut run) = self.managed_mut(name).rollover.take() else { return };
        run.looking_now = false;
        if let Err(stop) = self.advance_update(name, &mut run) {
            return self.abandon_update(run, stop);
        }
        let working = matches!(run.phase, Phase::ScaleUp | Phase::Upgrade);
        if working && run.next_look.is_none_or(|planned| planned <= self.now) {
            let pause = self.timings.eks_retry.max(Duration::from_millis(1));
            run.next_look = Some(self.now + pause);
            self.later(pause, name, Self::look_at_update);
        }
        self.managed_mut(name).rollover = Some(run);
    }

    fn advance_update(&mut self, name: &str, run: &mut Rollover) -> Result<(), Stop> {
        if run.phase == Phase::ScaleUp && self.unready_new_nodes(run)? == 0 {
            run.phase = Phase::Upgrade;
            if run.raised > 0 {
                run.waiting.iter().for_each(|id| self.eks_cordon(id, true));
            }
        }
        if run.phase != Phase::Upgrade {
            return Ok(());
        }
        for (id, turn) in run.in_flight.clone() {
            self.take_turn(run, &id, turn)?;
        }
        let unready = self.unready_new_nodes(run)?;
        let pause_at = run.script.as_ref().filter(|s| s.ending != Ending::LeavesSizesRaised);
        let pause_at = pause_at.map_or(usize::MAX, |script| script.after_nodes);
        while run.in_flight.len() + unready < run.at_once
            && run.replaced + run.in_flight.len() < pause_at
            && let Some(id) = run.waiting.pop()
        {
            let turn = Replacement::Draining { since: self.now };
            self.eks_cordon(&id, true);
            run.in_flight.insert(id.clone(), turn);
            self.take_turn(run, &id, turn)?;
        }
        let at_rest = run.in_flight.is_empty() && unready == 0;
        if at_rest && (run.waiting.is_empty() || run.replaced >= pause_at) {
            self.reach_ending(name, run)?;
        }
        Ok(())
    }

    fn reach_ending(&mut self, name: &str, run: &mut Rollover) -> Result<(), Stop> {
        match run.script.take().map(|script| script.ending) {
            Some(Ending::Failed { code, message }) => {
                let next = run.waiting.last().map(|id| self.aws.machines[id].node_name.clone());
                return Err(failure(&code, &message, Vec::from_iter(next)));
            }
            Some(Ending::Cancelled) => return Err((UpdateStatus::Cancelled, None)),
            Some(Ending::Stalls(span)) => {
                run.phase = Phase::Stalled;
                self.later(span, name, |state, name| {
                    if let Some(run) = &mut state.managed_mut(name).rollover {
                        run.phase = Phase::Upgrade;
                    }
                    state.look_at_update(name);
                });
                return Ok(());
            }
            Some(Ending::LeavesSizesRaised) => (run.raised, run.surplus) = (0, 0),
            None => {}
        }
        run.phase = Phase::ScaleDown;
        // Old instances are gone from the group by the time that EKS reports success.
        let delay = self.timings.eks_step.max(self.timings.shutdown) + self.timings.eks_overhead;
        self.later(delay, name, Self::finish_update);
        Ok(())
    }

    /// New nodes that are still to be launched or to become Ready.
    fn unready_new_nodes(&self, run: &mut Rollover) -> Result<usize, Stop> {
        let group = &self.aws.groups[&run.scaling_group];
        let missing = group.missing();
        run.short_since = (missing > 0).then(|| run.short_since.unwrap_or(self.now));
        let overdue = |since: &Timestamp| self.now >= *since + self.timings.eks_limit;
        if run.booting.values().any(overdue) {
            let message = "Couldn't proceed with upgrade process as new nodes are not joining \
                           node group";
            return Err(failure(
                "NodeCreationFailure",
                message,
                run.booting.keys().cloned().collect(),
            ));
        }
        if run.short_since.as_ref().is_some_and(overdue) {
            let reason = group.activities.iter().rev().find_map(|a| a.failure.as_deref());
            let reason = reason.unwrap_or("The Auto Scaling group launched no instance.");
            let no_room = reason.contains("free addresses");
            let code = if no_room { "InsufficientFreeAddresses" } else { "NodeCreationFailure" };
            return Err(failure(code, reason, vec![run.scaling_group.clone()]));
        }
        Ok(missing as usize + run.booting.len())
    }

    fn take_turn(&mut self, run: &mut Rollover, id: &str, turn: Replacement) -> Result<(), Stop> {
        match turn {
            Replacement::Draining { since } => {
                let overdue = self.now >= since + self.timings.eks_limit;
                if self.eks_drain(id, overdue && run.force) || overdue && run.force {
                    let until = self.now + self.timings.eks_settle + self.timings.eks_node_overhead;
                    run.in_flight.insert(id.to_owned(), Replacement::Settling { until });
                } else if overdue {
                    let message = "Reached max retries while trying to evict pods from nodes in \
                                   node group";
                    let node = self.aws.machines[id].node_name.clone();
                    return Err(failure("PodEvictionFailure", message, vec![node]));
                }
            }
            Replacement::Settling { until } if self.now >= until => {
                run.in_flight.remove(id);
                run.replaced += 1;
                // The nodes added at the start stand in for the last old ones.
                let left = run.waiting.len() + run.in_flight.len();
                self.retire(run, id, left < run.surplus as usize);
            }
            Replacement::Settling { .. } => {}
        }
        Ok(())
    }

    fn retire(&mut self, run: &mut Rollover, id: &str, decrement: bool) {
        let group = &self.aws.groups[&run.scaling_group];
        let Some(member) = group.members.get(id).filter(|m| !m.is_leaving()) else { return };
        if decrement {
            let sizes = group.view.sizes;
            let desired = sizes.desired.saturating_sub(units(member)).max(sizes.min);
            run.surplus = run.surplus.saturating_sub(units(member));
            self.set_sizes(&run.scaling_group, Sizes { desired, ..sizes });
        }
        self.begin_leaving(id, Cause::ManagedUpdate);
    }

    fn lower_sizes(&mut self, run: &Rollover) {
        let was = self.aws.groups[&run.scaling_group].view.sizes;
        let desired = was.desired.saturating_sub(run.surplus).max(was.min);
        let max = was.max.saturating_sub(run.raised).max(desired);
        self.set_sizes(&run.scaling_group, Sizes { max, desired, ..was });
    }

    fn finish_update(&mut self, name: &str) {
        let Some(run) = self.managed_mut(name).rollover.take() else { return };
        self.lower_sizes(&run);
        let view = &mut self.managed_mut(name).view;
        Wanted { template: view.template, version: view.version, release: view.release } =
            run.wanted;
        self.close_update(run.index, UpdateStatus::Successful, None);
    }

    /// Replaced nodes stay new under the old configuration, and nodes in flight stay cordoned.
    fn abandon_update(&mut self, mut run: Rollover, (status, error): Stop) {
        self.group_mut(&run.scaling_group).view.source = run.earlier_source.clone();
        run.waiting.iter().for_each(|id| self.eks_cordon(id, false));
        for id in std::mem::take(&mut run.booting).into_keys() {
            let decrement = run.surplus > 0;
            self.retire(&mut run, &id, decrement);
        }
        while run.surplus > 0
            && let Some(id) = self.spare_new_instance(&run)
        {
            self.retire(&mut run, &id, true);
        }
        self.lower_sizes(&run);
        self.close_update(run.index, status, error);
    }

    /// A new instance from the fullest zone that has one.
    fn spare_new_instance(&self, run: &Rollover) -> Option<String> {
        let group = &self.aws.groups[&run.scaling_group];
        let spread = group.spread();
        let new = run.launched.iter().filter_map(|id| group.members.get(id));
        let spare = new.filter(|member| !member.is_leaving()).max_by_key(|member| {
            group.view.zones.iter().position(|zone| member.zone == *zone).map(|zone| spread[zone])
        });
        spare.map(|member| member.id.clone())
    }

    /// EKS drains whatever leaves a managed group, and ignores budgets once its time is up.
    pub(super) fn drain_in_hook(&mut self, action: LifecycleAction) {
        self.eks_cordon(&action.instance, true);
        self.go_on_draining(action, self.now + self.timings.eks_limit);
    }

    fn go_on_draining(&mut self, action: LifecycleAction, deadline: Timestamp) {
        if self.eks_drain(&action.instance, false) || self.now >= deadline {
            self.end_hook(&action, false).ok();
        } else {
            let pause = self.timings.eks_retry.max(Duration::from_millis(1));
            self.after(pause, move |state| state.go_on_draining(action, deadline));
        }
    }
}
