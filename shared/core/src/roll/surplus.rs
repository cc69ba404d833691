//! Giving the surge back, by draining named instances.

use super::{
    READ_LAG_SECONDS, after,
    census::KnownNode,
    gate::SKEW_SECONDS,
    ledger::Size,
    planner::Turn,
    restore::{CAUSE_BYTES, CLOSING_SECONDS, LAUNCH},
    retire::MOST_EDITS,
    roster::Seat,
    state::Ending,
    workloads::Need,
    zones::REBALANCE,
};
use crate::{
    health::{Homeless, Why},
    progress::Directive,
    text::clip,
};
use jiff::Timestamp;
use std::collections::BTreeSet;

/// Before a stop's deadline, the least that is left for a drain that we could do without.
const SPARE_SECONDS: u32 = 300;
/// For a launch that only evens out the zones, one of which may have no capacity.
const LAUNCH_SECONDS: u32 = 120;
/// In place of the moment at which a wait began, once it is over.
const SPENT: Timestamp = Timestamp::UNIX_EPOCH;
/// For the pods of a surplus node to have another, before we leave it in service.
const UNSCHEDULED_SECONDS: u32 = 60;

/// A pod that is not ready on a new node after this long is more than starting.
const BROKEN_SECONDS: u32 = 30;

/// Why an instance could be the one to give back, best reason first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Begun,
    Emptied,
    NewAndUnready,
    Untried,
    Distrusted,
    Nodeless,
    New,
    Old,
}

impl<'a> Turn<'a> {
    /// True while there is more to do.
    pub fn give_back_surge(
        &mut self,
        ending: &mut Ending,
        shedding: &mut BTreeSet<&'a str>,
    ) -> bool {
        let (home, held) = (self.run.ledger.home, self.run.ledger.held);
        self.hold_capacity(home.desired);
        let has_broken_node = self.roster.seats.iter().any(|seat| self.must_go(seat, ending));
        if held.desired <= home.desired && !has_broken_node {
            return self.even_out(ending) || !self.settled;
        }
        // A round counts only once its surge has been asked for: the request can be lost.
        ending.misplaced = ending.planned.take().or(ending.misplaced);
        if ending.closing.is_some() {
            return false;
        }
        let arriving = self.roster.available() + self.run.shortfall < held.desired;
        let limit = if self.is_short() { LAUNCH_SECONDS } else { self.spec.join_seconds() };
        // The raise may have arrived long after it was planned.
        let raised = self.run.ledger.changed;
        let patient = |since| since != SPENT && self.now < after(raised.max(since), limit);
        if arriving && ending.evening.is_some_and(patient) && self.has_time_to_drain() {
            self.plan.soon();
            return true;
        }
        // The wait must not start again when the first drain takes capacity away.
        if let Some(since) = &mut ending.evening {
            *since = SPENT;
        }
        if self.is_short() && held.desired > home.desired {
            self.cancel_launches();
        } else {
            self.resume(LAUNCH);
        }
        if !self.knows_volumes() {
            return true;
        }
        let (surplus, homeless) = self.surplus_seats(ending);
        let homeless = homeless.filter(|_| surplus.is_empty());
        self.run.homeless_since =
            homeless.as_ref().map(|_| self.run.homeless_since.unwrap_or(self.now));
        if let Some((homeless, since)) = homeless.zip(self.run.homeless_since) {
            // Nodes that are being released, or are still starting, may bring the room.
            let is_marked =
                self.roster.seats.iter().filter_map(|it| it.node).any(|it| !self.is_reopened(it));
            if !(is_marked || self.is_growing()) && self.now >= after(since, UNSCHEDULED_SECONDS) {
                ending.stuck = Some(clip(&homeless.to_string(), CAUSE_BYTES));
            }
            self.plan.follow_pods = true;
            return true;
        }
        if surplus.is_empty() && !self.is_short() {
            // With weights, the last units of the surge may be less than any instance. Auto Scaling
            // terminates nothing that would take the group below its desired capacity.
            let lightest = self.roster.seats.iter().map(Seat::units).min().unwrap_or_default();
            let harmless = self.roster.capacity() < home.desired + lightest;
            if harmless && self.settled {
                self.resize(Size { desired: home.desired, ..held });
            }
            return !self.settled;
        }
        let begun = |seat: &&Seat| seat.retiring.is_some_and(|retirement| retirement.surplus);
        let (begun, fresh): (Vec<&Seat>, Vec<&Seat>) = surplus.iter().partition(|s| begun(s));
        shedding.extend(surplus.iter().filter(|seat| seat.retiring.is_some()).map(|s| s.id()));
        let (mut finished, failed) = self.tend(&begun);
        if let Some((seat, cause)) = failed {
            ending.stuck = Some(clip(&cause.message, CAUSE_BYTES));
            shedding.remove(seat.id());
        }
        let stranded = self.short_for(UNSCHEDULED_SECONDS).find(|it| it.why == Why::Unscheduled);
        let stranded = stranded.map(|it| clip(&it.to_string(), CAUSE_BYTES));
        for seat in std::mem::take(&mut finished) {
            let is_needed = seat.node_name().is_some_and(|node| {
                self.shortfalls_of(node).any(|it| self.need_of(it) > Need::Nothing)
            });
            if !is_needed && !self.seems_occupied(seat) {
                finished.push(seat);
            } else if stranded.is_some() {
                ending.stuck.clone_from(&stranded);
                shedding.remove(seat.id());
            } else {
                self.plan.soon();
            }
        }
        // Pods need the released nodes to be open before they are evicted again.
        let reopened = self.roster.seats.iter().all(|seat| {
            shedding.contains(seat.id()) || seat.node.is_none_or(|it| self.is_reopened(it))
        });
        let is_sure = self.settled && !self.memory.nodes_in_doubt;
        let may_start = is_sure && self.view.directive != Directive::Pause;
        for seat in fresh.into_iter().take(MOST_EDITS) {
            if let Some(objection) = self.quorum_objection(seat) {
                self.plan.blocked(|| objection);
                self.plan.soon();
            } else if self.may_yet_join(seat) && self.has_time(3 * CLOSING_SECONDS) {
                self.plan.blocked(|| format!("{}.", seat.complaint()));
            } else if seat.node.is_none() && may_start {
                finished.push(seat);
            } else if seat.retiring.is_some() || (may_start && reopened) {
                self.retire(seat, true);
            }
        }
        let mut desired = self.run.ledger.held.desired;
        for seat in finished {
            let decrement = desired > home.desired;
            desired -= if self.terminate_if_empty(seat, decrement) && decrement {
                seat.units().min(desired)
            } else {
                0
            };
        }
        true
    }

    /// It is being given back, or it is a new node that never passed a trial or keeps a workload
    /// down. Others' scale-ups can bring more of those than the surge.
    fn must_go(&self, seat: &Seat, ending: &Ending) -> bool {
        let is_reverted = self.run.switch.as_ref().is_some_and(|switch| switch.reverted);
        let is_untried = self.run.ledger.is_shared && self.memory.replaced == 0 && self.joined_meanwhile(seat);
        let mut broken =
            self.short_for(BROKEN_SECONDS).filter(|it| !it.proven && seat.node.is_some());
        seat.retiring.is_some_and(|retirement| retirement.surplus)
            || (seat.new
                && ending.distrust_new
                && ending.stuck.is_none()
                && is_reverted
                && self.has_time_to_drain()
                && (is_untried || broken.any(|it| it.node() == seat.node_name())))
    }

    fn joined_meanwhile(&self, seat: &Seat) -> bool {
        let created = seat.node.and_then(|known| known.node.meta.created);
        created.is_some_and(|at| at > after(self.run.began, SKEW_SECONDS))
    }

    /// Moves the nodes that AZRebalance would otherwise terminate undrained, by one more surge: it
    /// lands in the emptiest zones, and is given back from the fullest. True while that is due.
    fn even_out(&mut self, ending: &mut Ending) -> bool {
        let possible = self.run.keep_zones_even
            && ending.closing.is_none()
            && ending.stuck.is_none()
            && !self.is_short()
            && self.has_time_to_drain();
        let moves = if possible { self.misplaced() } else { 0 };
        // A rollout that replaced nothing does not start now.
        let is_our_doing = self.memory.replaced > 0 || moves > self.run.misplaced;
        let is_nearer = ending.misplaced.is_none_or(|before| moves < before);
        let surge = if is_our_doing && is_nearer { moves.min(self.run.window.surge) } else { 0 };
        let undoing = !self.plan.actions.is_empty() || self.run.suspended.contains_key(LAUNCH);
        // While Kubernetes cannot be seen, the surge waits, and so must AZRebalance.
        let may_start = self.view.cluster.is_ok() && self.view.directive != Directive::Pause;
        if surge > 0 && self.settled && !undoing && may_start {
            ending.evening = Some(self.now);
            if ending.planned.replace(moves).is_none() {
                self.run.last_progress = self.now;
            }
            self.raise_to(self.run.ledger.home.desired + surge);
        }
        surge > 0
    }

    /// How many instances AZRebalance would move if we resumed it.
    pub fn misplaced(&self) -> u32 {
        let is_ours = self.run.suspended.contains_key(REBALANCE) && self.run.window.node == 1;
        if is_ours { self.spread(|_| true).misplaced() } else { 0 }
    }

    pub fn is_reopened(&self, known: &KnownNode) -> bool {
        known.mark().is_none_or(|mark| mark.holds(&known.node, self.view.rollout, None))
    }

    fn has_time_to_drain(&self) -> bool {
        self.has_time(self.run.balancer_seconds + SPARE_SECONDS)
    }

    pub fn has_time(&self, seconds: u32) -> bool {
        !matches!(self.view.directive, Directive::Stop { by } if by < after(self.now, seconds))
    }

    /// The instances to give back: those that cost the fewest pods and the least capacity. Also
    /// gives a pod that kept one from being chosen.
    fn surplus_seats(&self, ending: &Ending) -> (Vec<&'a Seat<'a>>, Option<Homeless>) {
        let ledger = &self.run.ledger;
        let whole = self.roster.available() + self.run.shortfall >= ledger.home.desired
            && self.shortfalls.values().all(|it| it.why == Why::Ending || it.is_sure_to_pass());
        let rank = |seat: &Seat| {
            let is_drained = seat.node_name().is_some_and(|node| self.memory.is_drained(node));
            let emptied = is_drained && whole && !ending.distrust_new;
            match seat.retiring {
                Some(retirement) if retirement.surplus => Claim::Begun,
                Some(_) if emptied => Claim::Emptied,
                _ if (seat.new || ending.evening.is_some()) && seat.lack.is_some() => {
                    Claim::NewAndUnready
                }
                _ if seat.new && ending.distrust_new && self.joined_meanwhile(seat) => Claim::Untried,
                _ if seat.new && ending.distrust_new => Claim::Distrusted,
                _ if seat.node.is_none() => Claim::Nodeless,
                _ if seat.new || self.joined_meanwhile(seat) => Claim::New,
                _ => Claim::Old,
            }
        };
        let load = |seat: &Seat| Some(self.view.cluster.ok()?.pods.load(seat.node_name()?));
        let mut ranked: Vec<_> = self.roster.seats.iter().map(|seat| (rank(seat), seat)).collect();
        ranked.retain(|(rank, seat)| {
            // An old node is never given up to keep a new one that has failed.
            let is_spared = ending.distrust_new
                && ending.evening.is_none()
                && *rank == Claim::Old
                && self.roster.seats.iter().any(|it| it.new);
            // It returns to service first. Then it shows which node the waiting pod needs.
            let is_needed = seat.retiring.is_some()
                && *rank > Claim::Emptied
                && (seat.node_name().into_iter().flat_map(|node| self.shortfalls_of(node)))
                    .any(|it| it.why == Why::Unscheduled && self.need_of(it) == Need::Itself);
            !is_spared
                && !is_needed
                && (ending.stuck.is_none() || *rank == Claim::Begun || seat.node.is_none())
        });
        ranked.sort_by_cached_key(|(rank, seat)| (*rank, load(seat)));

        let (mut capacity, mut desired) = (self.roster.capacity(), ledger.held.desired);
        let (mut chosen, mut room, mut homeless) = (Vec::new(), None, None);
        let mut has_room = |seat: &Seat<'a>| match seat
            .node
            .filter(|_| seat.retiring.is_none())
            .zip(self.health())
        {
            Some((known, health)) => {
                room.get_or_insert_with(|| health.room()).vacate(&known.node.meta.name, |_| false)
            }
            None => Ok(()),
        };
        let mut spread = self.spread(|_| true);
        while desired > ledger.home.desired {
            let fits = |seat: &Seat| {
                capacity >= ledger.home.desired + seat.units()
                    && desired >= self.view.group.sizes.min + seat.units()
            };
            let Some(best) = ranked.iter().position(|(_, seat)| fits(seat)) else { break };
            // Where the choice is free, it should give AZRebalance nothing to do afterwards.
            let (first_claim, first) = ranked[best];
            let any_will_do = ending.evening.is_some() && first.serves();
            let evens = |(claim, seat): &(Claim, &Seat)| {
                (any_will_do || *claim == first_claim) && fits(seat) && spread.is_fullest(seat)
            };
            let at = ranked.iter().position(evens).unwrap_or(best);
            let (_, seat) = ranked.remove(at);
            if let Err(pod) = has_room(seat) {
                homeless.get_or_insert(pod);
                continue;
            }
            capacity -= seat.units();
            desired -= seat.units();
            spread.remove(seat);
            chosen.push(seat);
        }
        let broken = ranked.iter().filter(|(_, seat)| self.must_go(seat, ending));
        for (_, seat) in broken {
            match has_room(seat) {
                Ok(()) => chosen.push(seat),
                Err(pod) => drop(homeless.get_or_insert(pod)),
            }
        }
        (chosen, homeless)
    }

    /// Surge that was never launched has no instance to name, so desired capacity has to be
    /// lowered. With launching suspended for longer than reads lag, that leaves nothing over for
    /// Auto Scaling to choose a victim from.
    fn cancel_launches(&mut self) {
        self.plan.soon();
        if !self.suspend(LAUNCH) {
            return;
        }
        let since = self.run.suspended.get(LAUNCH).copied().flatten();
        let since = since.unwrap_or(self.run.last_progress);
        if self.settled && self.view.read_at >= after(since, READ_LAG_SECONDS) {
            let desired = self.roster.capacity().max(self.run.ledger.home.desired);
            self.resize(Size { desired, ..self.run.ledger.held });
        }
    }
}
