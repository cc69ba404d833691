//! Renews the nodes of Karpenter, Auto Mode or Fargate, until no old kubelet is left.

use super::{
    decide::{Next, Round},
    state::{Observation, Stage},
};
use crate::{
    Cause, Code, Directive, after,
    health::{Clocks, Nodes, Role},
    inventory::ComputeKind,
    kube::{Node, Pod},
    recovery::{Changed, Recovery},
    roll::Drain,
    span,
    upgrade::{Standing, Task, task::restarts_at_once},
};
use jiff::Timestamp;
use std::sync::Arc;

const DISRUPTED_TAINT: &str = "karpenter.sh/disrupted";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// Karpenter's own limit on a new node.
const USUAL_JOIN_SECONDS: u32 = 900;
/// Drift is held for a workload that stays short this long. Most pods start sooner.
const UNPROVEN_SECONDS: u32 = 30;
/// Between looks at why no node is being replaced.
const LOOK_INTO_SECONDS: u32 = 60;

impl<'c> Round<'_, 'c> {
    pub(super) fn start_replacing(&mut self, until: Timestamp, seen: &Observation) -> Next {
        if let Some(next) = self.hold_back(until) {
            return next;
        }
        // Released too early, it would drift to the version before, which after a rollback is too new.
        let Standing { control_plane, since, .. } = self.state.standing;
        let held =
            seen.pools.iter().find(|it| it.name == self.state.subject.name() && it.is_held());
        if held.is_some_and(|it| !it.launches(&seen.classes, control_plane))
            && self.now < since + 2 * Task::DRIFT_DELAY
        {
            return Next::Wait(Some(format!(
                "Karpenter has yet to see the control plane's {control_plane}."
            )));
        }
        // A pool that was not held may have begun, and its pods that are on the way are owed too.
        let (changed, old) = self.survey();
        let is_moving = changed.nodes.has_drained().then_some(self.record.created);
        self.check.count(&changed.nodes, is_moving, self.now);
        (self.state.total, self.state.left) =
            (self.state.total.max(old.len() as u32), old.len() as u32);
        Next::Enter(Stage::Replacing { progressed: self.now, short_since: Clocks::new() })
    }

    /// The step's nodes, and the old ones among them.
    fn survey(&self) -> (Changed<'c>, Vec<&'c Node>) {
        let pool = self.state.subject.name();
        let (provider, to) = match self.state.task {
            Task::NodePool { to, is_auto_mode: true } => ((ComputeKind::AutoMode, pool), to),
            Task::NodePool { to, .. } => ((ComputeKind::Karpenter, pool), to),
            Task::Fargate { to } => ((ComputeKind::Fargate, ""), to),
            Task::Hop { .. } | Task::Addon { .. } => {
                return (Changed { nodes: Nodes::default(), runs: None }, Vec::new());
            }
        };
        let (mut roles, mut old) = (foldhash::HashMap::default(), Vec::new());
        for cache in self.check.cache().into_iter() {
            for node in
                cache.nodes().map(|it| &*it.node).filter(|it| ComputeKind::of(it) == provider)
            {
                let is_new = node
                    .kubelet_minor()
                    .is_some_and(|it| (to..=self.state.standing.goal.version).contains(&it));
                let role = match node.unschedulable
                    || node.taints.iter().any(|it| it.key == DISRUPTED_TAINT)
                {
                    _ if is_new => Role::New,
                    true => Role::Draining,
                    false => Role::Outdated,
                };
                roles.insert(&*node.meta.name, role);
                // Fargate takes its time to delete the Node of a pod that has gone.
                let is_empty =
                    provider.0 == ComputeKind::Fargate && cache.pods.load(&node.meta.name) == 0;
                old.extend((!is_new && !is_empty).then_some(node));
            }
        }
        (
            Changed {
                nodes: Nodes::new(roles, &[], false),
                runs: Some(format!("the nodes of Kubernetes {to}")),
            },
            old,
        )
    }

    pub(super) fn replace(
        &mut self,
        mut progressed: Timestamp,
        mut short_since: Clocks,
        seen: &Observation,
    ) -> Next {
        if let Some(alarm) = self.state.alarm.clone() {
            return self.fail(alarm);
        }
        if let Some(Err(why)) = self.check.cluster {
            return Next::Wait(Some(why.to_owned()));
        }
        let (changed, old) = self.survey();
        let is_worried =
            match self.check.is_worried(&changed, &mut short_since, self.now, &mut self.decision) {
                Ok(is_worried) => is_worried,
                Err(cause) => return self.fail(cause),
            };
        let left = old.len() as u32;
        if left < self.state.left || self.directive == Directive::Pause {
            (progressed, self.memory.obstacle) = (self.now, None);
        }
        // A restart that brought another old node must not count as progress, or it would never end.
        let restarts = matches!(self.state.task, Task::Fargate { .. });
        self.state.left = if restarts { left.min(self.state.left) } else { left };
        self.state.total = self.state.total.max(left);
        self.state.stage = Stage::Replacing { progressed, short_since };
        let may_go_on = self.directive == Directive::Proceed && !is_worried;
        let (is_settled, obstacle) = match self.state.task {
            Task::Fargate { .. } => match self.restart_pods(&old, may_go_on) {
                Ok(obstacle) => (self.memory.drains.is_empty(), obstacle),
                Err(cause) => return self.fail(cause),
            },
            _ => {
                // Karpenter waits for no pod, so it is held until a workload has run on a new node.
                let is_unproven =
                    self.check.monitor.short_for(UNPROVEN_SECONDS, self.now).any(|it| !it.proven);
                let is_settled = self.set_own_hold(seen, (is_unproven || !may_go_on) && left > 0);
                (is_settled, self.look_into(&old, progressed, seen))
            }
        };
        let limit = self.stall_seconds();
        if left == 0 && is_settled {
            return Next::Enter(Stage::Checking { recovery: Recovery::beginning(self.now) });
        } else if self.now < after(progressed, limit) {
            self.decision.blocked_until(obstacle, after(progressed, limit));
            return Next::Wait(None);
        }
        let message =
            format!("No node of {} was replaced for {}.", self.state.subject, span(limit.into()));
        let cause = Cause::new(Code::Stalled, message).between("", &obstacle.unwrap_or_default());
        self.fail(cause.about(old.iter().take(3).map(|it| it.reference())))
    }

    /// Time to notice the drift, to boot a node and to drain one.
    fn stall_seconds(&self) -> u32 {
        let spec = &self.record.spec;
        Task::DRIFT_DELAY.as_secs() as u32
            + spec.roll.join_seconds.unwrap_or(USUAL_JOIN_SECONDS)
            + spec.drain.timeout_seconds
    }

    fn set_own_hold(&mut self, seen: &Observation, is_on: bool) -> bool {
        !matches!(self.state.task, Task::NodePool { is_auto_mode: false, .. })
            || self.set_holds(&seen.pools, &[self.state.subject.name().to_owned()], is_on)
    }

    /// What keeps Karpenter from replacing a node, once it has replaced none for a while.
    fn look_into(
        &mut self,
        old: &[&Node],
        progressed: Timestamp,
        seen: &Observation,
    ) -> Option<String> {
        if let (Some((pods, budget)), Some(first)) = (&seen.stuck, old.first()) {
            let pool = seen.pools.iter().find(|it| it.name == self.state.subject.name());
            let unready = pool.and_then(|it| {
                Some(format!(
                    "{} is not Ready: {}.",
                    it.reference(),
                    it.trouble.as_ref()?.trim_end_matches('.')
                ))
            });
            let kept_node = old
                .iter()
                .find(|it| it.meta.annotations.get(DO_NOT_DISRUPT) == Some("true"))
                .map(|it| it.reference());
            let is_kept = |pod: &&Arc<Pod>| {
                !pod.is_finished()
                    && pod.do_not_disrupt().is_some_and(|it| {
                        it.annotation == DO_NOT_DISRUPT && it.applies_at(self.now)
                    })
            };
            let kept = kept_node.or(pods.iter().find(is_kept).map(|it| it.reference()));
            let scheduled = pool.filter(|it| !it.closed_budgets().is_empty());
            let obstacle = (unready
                .or(kept.map(|it| format!("{it} has the annotation {DO_NOT_DISRUPT}."))))
            .or(budget.clone())
            .or(scheduled.map(|it| {
                format!("{} has a budget that allows no drift at some times.", it.reference())
            }))
            .unwrap_or_else(|| {
                format!("{} is still there. See kubectl describe nodeclaims.", first.reference())
            });
            self.memory.obstacle = Some((self.now, obstacle));
        }
        let looked = self.memory.obstacle.as_ref().map_or(progressed, |(at, _)| *at);
        let is_due = self.now >= after(looked, LOOK_INTO_SECONDS);
        self.memory.stuck =
            old.iter().filter(|_| is_due).map(|it| it.meta.name.to_string()).collect();
        self.memory.obstacle.as_ref().map(|(_, why)| why.clone())
    }

    /// Each Fargate pod has a node to itself, so draining that restarts it under its budget.
    /// Gives what a drain is waiting for.
    fn restart_pods(&mut self, old: &[&Node], may_go_on: bool) -> Result<Option<String>, Cause> {
        let (drains, cordoned) = (&mut self.memory.drains, &mut self.state.cordoned);
        let is_old = |name: &String| old.iter().any(|it| it.meta.name == *name);
        cordoned.retain(is_old);
        drains.retain(|node, drain| is_old(node) || !matches!(drain, Drain::Done { .. }));
        let mut obstacle = None;
        for drain in drains.values() {
            match drain {
                Drain::Blocked(cause) => return Err(cause.clone()),
                Drain::Running(why) => obstacle = obstacle.or(why.clone()),
                _ => {}
            }
        }
        // A pod that is still starting counts as one that is out.
        let missing: u32 = self
            .check
            .monitor
            .shortfalls
            .values()
            .map(|it| it.wanted.saturating_sub(it.ready))
            .sum();
        let at_once = restarts_at_once(&self.record.spec, self.state.total);
        let mut room =
            if may_go_on { at_once.saturating_sub(missing + drains.len() as u32) } else { 0 };
        let deadline = after(self.now, self.record.spec.drain.timeout_seconds);
        for node in old {
            let name = node.meta.name.to_string();
            // A drain that a crash cut short goes on first, since it may have a move to finish.
            let is_resumed = cordoned.contains(&name);
            if !drains.contains_key(&name) && (is_resumed || room > 0) {
                room = room.saturating_sub(1);
                cordoned.extend((!node.unschedulable).then(|| name.clone()));
                drains.insert(name, Drain::Due(deadline));
            }
        }
        Ok(obstacle)
    }

    pub(super) fn check_nodes(&mut self, recovery: Recovery, seen: Option<&Observation>) -> Next {
        let (changed, old) = self.survey();
        // Karpenter launches the old version until it has read the new one.
        if !old.is_empty() {
            return Next::Enter(Stage::Replacing {
                progressed: recovery.since,
                short_since: Clocks::new(),
            });
        }
        let done = format!("{} has no old node left.", self.state.subject);
        self.judge(recovery, seen.map(|_| &changed), done)
    }
}
