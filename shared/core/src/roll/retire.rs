//! Taking one node out of service: cordon, drain, leave the load balancers, terminate.

use super::{
    Action, Drain, READ_LAG_SECONDS, Registration, after,
    census::KnownNode,
    mark::Marker,
    planner::Turn,
    roster::{Seat, target_group_name},
};
use crate::{drain::Edit, fleet::TargetHealth, outcome::Cause};
use std::collections::BTreeMap;

/// An older proof that a node is empty is obtained again before the node is terminated.
const PROOF_SECONDS: u32 = 10;
/// A drain that resumes after its deadline still gets the time to look.
const LAST_LOOK_SECONDS: u32 = 30;
/// Each decrement is written in the record before it is sent.
const MOST_TERMINATIONS: usize = 50;
/// Keeps a turn short, so that a directive is obeyed soon.
pub(super) const MOST_EDITS: usize = 500;

fn takes_traffic(target: &TargetHealth) -> bool {
    target.state != "unused" && !target.state.ends_with("draining")
}

impl<'a> Turn<'a> {
    pub fn marker(&self, known: &'a KnownNode) -> Marker<'a> {
        Marker::new(&known.node, known.mark(), self.view.rollout, &self.spec.group)
    }

    fn registrations(
        &self,
        id: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a TargetHealth)> + use<'a> {
        self.view.targets.iter().flat_map(move |(arn, targets)| {
            targets.get(id).into_iter().flatten().map(move |target| (arn.as_str(), target))
        })
    }

    pub fn retire(&mut self, seat: &Seat<'a>, surplus: bool) {
        let Some(known) = seat.node else { return };
        let targets = self.registrations(seat.id()).filter(|(_, target)| takes_traffic(target));
        let targets = targets
            .map(|(arn, target)| Registration { target_group: arn.to_owned(), port: target.port });
        let edit = self.marker(known).retire(self.now, surplus, targets.collect()).keep();
        let (instance, node) = (seat.id().to_owned(), known.name().to_owned());
        self.plan.actions.push(match seat.retiring {
            None => Action::Retire { instance, node, edit },
            Some(_) => Action::Mark { node, edit },
        });
    }

    /// Writes a node's mark. If that calls off a retirement, the node returns to service.
    pub fn rewrite(&mut self, known: &KnownNode, in_group: bool, edit: Edit) {
        let node = known.name().to_owned();
        let Some(retirement) = known.mark().and_then(|mark| mark.retiring.as_ref()) else {
            return self.plan.actions.push(Action::Mark { node, edit });
        };
        self.memory.drains.remove(&node);
        // A node can edit its own annotations, so only the group's own target groups are believed.
        let ours = |t: &&Registration| in_group && self.view.targets.contains_key(&t.target_group);
        let targets = retirement.targets.iter().filter(ours).cloned().collect();
        let instance = known.node.instance_id().unwrap_or_default().to_owned();
        self.plan.actions.push(Action::Release { instance, node, targets, edit });
    }

    /// Drives the drains and deregistrations. Gives the seats that are empty and out of their load
    /// balancers, and the first whose drain has failed, with the cause.
    pub fn tend(
        &mut self,
        seats: &[&'a Seat<'a>],
    ) -> (Vec<&'a Seat<'a>>, Option<(&'a Seat<'a>, Cause)>) {
        let mut healthy = self.healthy_targets();
        let (mut finished, mut failed) = (Vec::new(), None);
        for &seat in seats {
            let Some((node, retirement)) = seat.node_name().zip(seat.retiring) else { continue };
            let balancing = self.leave_balancers(seat, &mut healthy);
            match self.memory.drains.get(node) {
                None => self.start_drain(seat),
                Some(Drain::Blocked(cause)) => drop(failed.get_or_insert((seat, cause.clone()))),
                Some(Drain::Running(Some(blocker))) => self.plan.blocked(|| blocker.clone()),
                Some(Drain::Running(None) | Drain::Due(_)) => {}
                Some(Drain::Done(_)) => match balancing {
                    None => finished.push(seat),
                    Some(arn) => {
                        let group = target_group_name(arn);
                        self.plan.blocked(|| format!("{seat} is still leaving {group}."));
                        self.plan.by(after(retirement.since, self.run.balancer_seconds), self.now);
                    }
                },
            }
        }
        (finished, failed)
    }

    fn start_drain(&mut self, seat: &Seat) {
        let Some((node, retirement)) = seat.node_name().zip(seat.retiring) else { return };
        let deadline = after(retirement.since.min(self.now), self.spec.drain.timeout_seconds);
        let deadline = deadline.max(after(self.now, LAST_LOOK_SECONDS));
        self.memory.drains.insert(node.to_owned(), Drain::Due(deadline));
    }

    /// For each target group, the healthy instances that we have not told to leave.
    fn healthy_targets(&self) -> BTreeMap<&'a str, usize> {
        let count = |targets: &BTreeMap<String, Vec<TargetHealth>>| {
            let staying = targets.iter().filter(|(id, _)| {
                !self.memory.deregistered.contains_key(*id) && !self.memory.terminated.contains(*id)
            });
            staying.filter(|(_, ports)| ports.iter().any(|t| t.state == "healthy")).count()
        };
        self.view.targets.iter().map(|(arn, targets)| (arn.as_str(), count(targets))).collect()
    }

    /// Gives a target group that the instance still has to wait for.
    fn leave_balancers(
        &mut self,
        seat: &Seat<'a>,
        healthy: &mut BTreeMap<&'a str, usize>,
    ) -> Option<&'a str> {
        let asked = self.memory.deregistered.get(seat.id()).copied();
        let mut awaited = None;
        for (arn, target) in self.registrations(seat.id()) {
            if !takes_traffic(target) {
                awaited = awaited.or((target.state != "unused").then_some(arn));
                continue;
            }
            let others = healthy.entry(arn).or_default();
            if target.state == "healthy" && asked.is_none() {
                // The last healthy target may be our only way to the API. It serves to the end,
                // unless a successor is about to take over.
                if *others <= 1 {
                    let mut all = self.view.targets[arn].values().flatten();
                    awaited = awaited.or(all.any(|t| t.state == "initial").then_some(arn));
                    continue;
                }
                *others -= 1;
            }
            let registration = Registration { target_group: arn.to_owned(), port: target.port };
            // What the mark does not list could not be undone. Auto Scaling deregisters it.
            if !seat.retiring.is_some_and(|retirement| retirement.targets.contains(&registration)) {
                continue;
            }
            awaited = Some(arn);
            if asked.is_none_or(|at| self.now >= after(at, READ_LAG_SECONDS)) {
                let instance = seat.id().to_owned();
                self.plan.actions.push(Action::Deregister { instance, target: registration });
            }
        }
        awaited
    }

    /// Terminates a seat if the proof that it runs no pod is fresh, or else asks for one.
    pub fn terminate_if_empty(&mut self, seat: &Seat, decrement: bool) -> bool {
        let sent = self.plan.actions.iter().filter(|a| matches!(a, Action::Terminate { .. }));
        if !self.settled || sent.count() >= MOST_TERMINATIONS {
            return false;
        }
        if let Some(objection) = self.quorum_objection(seat) {
            self.plan.blocked(|| objection);
            self.plan.soon();
            return false;
        }
        match seat.node {
            None if !self.view.listed => self.plan.ask_for_listing(),
            Some(known) if !self.is_proven_empty(known) => self.start_drain(seat),
            _ => {
                self.terminate(seat, decrement);
                return true;
            }
        }
        false
    }

    fn is_proven_empty(&self, known: &KnownNode) -> bool {
        let drain = self.memory.drains.get(known.name());
        known.node.unschedulable
            && matches!(drain, Some(Drain::Done(at)) if self.now <= after(*at, PROOF_SECONDS))
    }

    pub fn terminate(&mut self, seat: &Seat, decrement: bool) {
        if decrement {
            self.run.ledger.will_decrement(seat.id(), seat.units(), self.now);
        }
        self.run.last_termination = self.now;
        let (instance, node) = (seat.id().to_owned(), seat.node_name().map(str::to_owned));
        self.plan.actions.push(Action::Terminate { instance, node, decrement });
    }
}
