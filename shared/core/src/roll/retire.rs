//! Taking one node out of service: cordon, drain, leave the load balancers, terminate.

use super::{Action, Drain, after, census::KnownNode, mark::Marker, planner::Turn, roster::Seat};
use crate::{drain::Edit, health::Role, outcome::Cause, roll::Registration};
use std::collections::BTreeSet;

/// An older proof that a node is empty is obtained again before the node is terminated.
const PROOF_SECONDS: u32 = 10;
/// A drain that resumes after its deadline still gets the time to look.
const LAST_LOOK_SECONDS: u32 = 30;
/// Each decrement is written in the record before it is sent.
const MOST_TERMINATIONS: usize = 50;
/// Keeps a turn short, so that a directive is obeyed soon.
pub(super) const MOST_EDITS: usize = 500;

impl<'a> Turn<'a> {
    pub fn marker(&self, known: &'a KnownNode) -> Marker<'a> {
        Marker::new(&known.node, known.mark(), self.view.rollout, &self.spec.group)
    }

    pub fn retire(&mut self, seat: &Seat<'a>, surplus: bool) {
        let Some(known) = seat.node else { return };
        let is_ingress = !self.ingresses_on(known.name()).is_empty();
        let edit = self
            .marker(known)
            .retire(self.now, surplus, self.to_deregister(seat), is_ingress)
            .keep();
        if seat.retiring.is_none() {
            self.note_departures(known.name(), true);
            // A node event has drained some of it already.
            if known.leaving {
                self.memory.workloads.forget(known.name());
            }
        }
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
                Some(Drain::Done { .. }) => match balancing {
                    None => finished.push(seat),
                    Some(balancer) => {
                        self.plan.blocked(|| format!("{seat} is still leaving {balancer}."));
                        self.plan.by(after(retirement.since, self.run.balancer_seconds), self.now);
                    }
                },
            }
        }
        (finished, failed)
    }

    fn start_drain(&mut self, seat: &Seat) {
        // A drain cordons its node, which a write whose reply was lost may just have released.
        if self.memory.nodes_in_doubt {
            return;
        }
        let Some((node, retirement)) = seat.node_name().zip(seat.retiring) else { return };
        let deadline = after(retirement.since.min(self.now), self.spec.drain.timeout_seconds);
        let deadline = deadline.max(after(self.now, LAST_LOOK_SECONDS));
        self.memory.drains.insert(node.to_owned(), Drain::Due(deadline));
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
        if self.awaits_other_landing(seat) {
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

    /// Pods that came back to a drained node end with it. The drain has weighed them against their
    /// budgets, which holds only if no other node is about to end with such pods.
    fn awaits_other_landing(&mut self, seat: &Seat) -> bool {
        let (Ok(census), Some(node)) = (self.view.cluster, seat.node_name()) else { return false };
        let namespaces: BTreeSet<_> = census.pods.namespaces_on(node).collect();
        if namespaces.is_empty() {
            return false;
        }
        let just_ended = self.plan.actions.iter().filter_map(|action| match action {
            Action::Terminate { node, .. } => node.as_deref(),
            _ => None,
        });
        let ending = self.nodes.roles.iter().filter(|(name, role)| {
            let instance = census.node_named(name).and_then(|known| known.node.instance_id());
            **role == Role::Ending && instance.is_none_or(|id| self.roster.get(id).is_none())
        });
        let mut others = just_ended.chain(ending.map(|(name, _)| *name));
        let Some(other) =
            others.find(|it| census.pods.namespaces_on(it).any(|it| namespaces.contains(it)))
        else {
            return false;
        };
        let reason =
            format!("{seat} has pods that came back, and waits until Node/{other} is gone.");
        self.plan.blocked(|| reason);
        // The proof has to come after that.
        if let Some(Drain::Done { at, .. }) = self.memory.drains.get_mut(node) {
            *at = jiff::Timestamp::UNIX_EPOCH;
        }
        true
    }

    fn is_proven_empty(&self, known: &KnownNode) -> bool {
        let drain = self.memory.drains.get(known.name());
        known.node.unschedulable
            && matches!(drain, Some(Drain::Done { at, .. }) if self.now <= after(*at, PROOF_SECONDS))
    }

    pub fn terminate(&mut self, seat: &Seat, decrement: bool) {
        if decrement && !seat.member.is_warm() {
            self.run.ledger.will_decrement(seat.id(), seat.units(), self.now);
        }
        self.run.last_termination = self.now;
        let (instance, node) = (seat.id().to_owned(), seat.node_name().map(str::to_owned));
        self.plan.actions.push(match seat.member.is_warm() {
            true => Action::DiscardWarm { instance },
            false => Action::Terminate { instance, node, decrement },
        });
    }
}
