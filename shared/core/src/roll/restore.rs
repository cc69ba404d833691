//! Putting back what we changed, however the rollout ended.

use super::{
    Action, Drain, READ_LAG_SECONDS, after,
    census::KnownNode,
    ledger::Size,
    planner::Turn,
    retire::MOST_EDITS,
    roster::{Lack, Seat},
    state::{Ending, Stage},
};
use crate::{outcome::Leftover, progress::Directive, text::clip};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;

/// Kept at the end for the writes that need no waiting.
pub(super) const CLOSING_SECONDS: u32 = 30;
/// Before a stop's deadline, the least that is left for a drain that we could do without.
const SPARE_SECONDS: u32 = 300;
/// For a launch that only evens out the zones, one of which may have no capacity.
const LAUNCH_SECONDS: u32 = 120;
/// In place of the moment at which a wait began, once it is over.
const SPENT: Timestamp = Timestamp::UNIX_EPOCH;
const LAUNCH: &str = "Launch";
const CAUSE_BYTES: usize = 300;

/// Why an instance could be the one to give back, best reason first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Begun,
    Emptied,
    NewAndUnready,
    Distrusted,
    Nodeless,
    New,
    Old,
}

impl<'a> Turn<'a> {
    pub fn restore(&mut self, overdue: bool) {
        let Stage::Restoring(mut ending) = self.run.stage.clone() else { return };
        let now = self.now;
        let stop_by =
            if let Directive::Stop { by } = self.view.directive { Some(by) } else { None };
        let last_call = stop_by.map(|by| {
            by.checked_sub(SignedDuration::from_secs(CLOSING_SECONDS.into())).unwrap_or(by)
        });
        if overdue || last_call.is_some_and(|at| now >= at) {
            ending.closing.get_or_insert(now);
        }
        let closed = ending.closing.map(|since| after(since, CLOSING_SECONDS));
        let end = closed.into_iter().chain(stop_by).min();
        last_call.into_iter().chain(end).for_each(|moment| self.plan.by(moment, now));

        let mut left = Vec::new();
        let mut shedding = BTreeSet::new();
        let mut busy = false;
        if !self.view.group.deleting {
            self.forget_refused_changes();
            if !ending.outcome.is_success() {
                self.revert_version();
            }
            busy = self.give_back_surge(&mut ending, &mut shedding);
            busy |= self.awaits_capacity(&ending, &mut left);
            self.restore_group(busy, &ending, &mut left);
        }
        busy |= self.clear_marks(&shedding, &mut left);
        busy |= !self.plan.actions.is_empty();

        if end.is_some_and(|end| now >= end) || !busy {
            if busy && let Some(setback) = self.view.setback {
                left.push(Leftover::Unchecked { why: clip(&setback.text, CAUSE_BYTES) });
            }
            self.plan.actions.clear();
            self.memory.drains.clear();
            self.outcome = Some(ending.outcome.clone().leaving(self.spec.subject(), left));
        }
        self.run.stage = Stage::Restoring(ending);
    }

    /// A change that we were never allowed to make needs no undoing, which would be refused too.
    fn forget_refused_changes(&mut self) {
        let refused = self.view.setback.is_some_and(|setback| setback.lasting);
        if !refused || self.view.read_at < after(self.run.last_progress, READ_LAG_SECONDS) {
            return;
        }
        let group = self.view.group;
        self.run.suspended.retain(|process, at| at.is_some() || group.suspended.contains(process));
        if let Some(switch) = &mut self.run.switch {
            let held = group.source.own_template().map(|template| template.version);
            switch.reverted |= !switch.applied && held == Some(switch.from);
        }
    }

    /// True while there is more to do.
    fn give_back_surge(&mut self, ending: &mut Ending, shedding: &mut BTreeSet<&'a str>) -> bool {
        let (home, held) = (self.run.ledger.home, self.run.ledger.held);
        if held.desired <= home.desired {
            self.raise_to(home.desired);
            return self.even_out(ending) || !self.settled;
        }
        // The one attempt is spent only once its surge has arrived: the request can be lost.
        self.run.keep_zones_even &= ending.evening.is_none();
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
        if self.is_short() {
            self.cancel_launches();
        } else {
            self.resume(LAUNCH);
        }
        if self.view.cluster.is_err() {
            return true;
        }
        let surplus = self.surplus_seats(ending);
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
        // Pods need the released nodes to be open before they are evicted again.
        let reopened = self.roster.seats.iter().all(|seat| {
            shedding.contains(seat.id()) || seat.node.and_then(KnownNode::mark).is_none()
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
        for seat in finished {
            self.terminate_if_empty(seat, true);
        }
        true
    }

    /// Moves the nodes that AZRebalance would otherwise terminate undrained, by one more surge: it
    /// lands in the emptiest zones, and is given back from the fullest. True while that is due.
    fn even_out(&mut self, ending: &mut Ending) -> bool {
        let possible = self.run.keep_zones_even
            && ending.closing.is_none()
            && ending.stuck.is_none()
            && !self.is_short()
            && self.has_time_to_drain();
        let moves = if possible { self.spread(|_| true).misplaced() } else { 0 };
        let surge = moves.min(self.run.window.surge);
        let undoing = !self.plan.actions.is_empty() || self.run.suspended.contains_key(LAUNCH);
        // While Kubernetes cannot be seen, the surge waits, and so must AZRebalance.
        let may_start = self.view.cluster.is_ok() && self.view.directive != Directive::Pause;
        if surge > 0 && self.settled && !undoing && may_start {
            if ending.evening.replace(self.now).is_none() {
                self.run.last_progress = self.now;
            }
            self.raise_to(self.run.ledger.home.desired + surge);
        }
        surge > 0
    }

    fn has_time_to_drain(&self) -> bool {
        self.has_time(self.run.balancer_seconds + SPARE_SECONDS)
    }

    fn has_time(&self, seconds: u32) -> bool {
        !matches!(self.view.directive, Directive::Stop { by } if by < after(self.now, seconds))
    }

    /// The instances to give back: those that cost the fewest pods and the least capacity.
    fn surplus_seats(&self, ending: &Ending) -> Vec<&'a Seat<'a>> {
        let ledger = &self.run.ledger;
        let whole = self.roster.available() + self.run.shortfall >= ledger.home.desired;
        let rank = |seat: &Seat| {
            let drain = seat.node_name().and_then(|node| self.memory.drains.get(node));
            let emptied = matches!(drain, Some(Drain::Done(_))) && whole && !ending.distrust_new;
            match seat.retiring {
                Some(retirement) if retirement.surplus => Claim::Begun,
                Some(_) if emptied => Claim::Emptied,
                _ if (seat.new || ending.evening.is_some()) && seat.lack.is_some() => {
                    Claim::NewAndUnready
                }
                _ if seat.new && ending.distrust_new => Claim::Distrusted,
                _ if seat.node.is_none() => Claim::Nodeless,
                _ if seat.new => Claim::New,
                _ => Claim::Old,
            }
        };
        let load = |seat: &Seat| Some(self.view.cluster.ok()?.load(seat.node_name()?));
        let mut ranked: Vec<_> = self.roster.seats.iter().map(|seat| (rank(seat), seat)).collect();
        ranked.retain(|(rank, seat)| {
            ending.stuck.is_none() || *rank == Claim::Begun || seat.node.is_none()
        });
        ranked.sort_by_cached_key(|(rank, seat)| (*rank, load(seat)));

        let (mut capacity, mut desired) = (self.roster.capacity(), ledger.held.desired);
        let mut chosen = Vec::new();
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
            capacity -= seat.units();
            desired -= seat.units();
            spread.remove(seat);
            chosen.push(seat);
        }
        chosen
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

    fn resume(&mut self, process: &str) {
        // From here on it may be running again, whatever the reply.
        if let Some(confirmed) = self.run.suspended.get_mut(process) {
            *confirmed = None;
            self.plan.actions.push(Action::Resume(process.to_owned()));
        }
    }

    fn awaits_capacity(&mut self, ending: &Ending, left: &mut Vec<Leftover>) -> bool {
        let wanted = self.run.ledger.home.desired;
        let available = self.roster.available();
        if available + self.run.shortfall >= wanted || self.view.cluster.is_err() {
            return false;
        }
        let complaint = self.roster.seats.iter().find(|s| s.lack.is_some()).map(Seat::complaint);
        let cause =
            complaint.as_ref().map(|complaint| format!(" ({complaint})")).unwrap_or_default();
        left.push(Leftover::ReadyCapacity { now: available, wanted, why: complaint });
        self.plan.blocked(|| format!("Ready capacity is {available} of {wanted}{cause}."));
        self.plan.soon();
        // A released node is only waiting for its health checks.
        let returning = |seat: &Seat| !seat.new && matches!(seat.lack, Some(Lack::Target(..)));
        (ending.await_capacity || self.roster.seats.iter().any(returning))
            && ending.closing.is_none()
            && self.now < after(self.run.last_progress, self.spec.join_seconds())
    }

    fn restore_group(&mut self, busy: bool, ending: &Ending, left: &mut Vec<Leftover>) {
        let (home, held) = (self.run.ledger.home, self.run.ledger.held);
        // A maximum below the desired capacity would lower that too.
        let max = home.max.max(held.desired);
        let final_size = held.desired == home.desired || !busy;
        if held.max != max && final_size && self.settled && !self.run.ledger.is_unanswered() {
            self.resize(Size { max, ..held });
        }
        let closing = ending.closing.is_some();
        for process in self.run.suspended.keys().cloned().collect::<Vec<_>>() {
            let resuming = self.plan.actions.contains(&Action::Resume(process.clone()));
            let unneeded = process == LAUNCH && held.desired <= home.desired;
            if !resuming && (!busy || closing || unneeded) {
                self.resume(&process);
            }
            left.push(Leftover::SuspendedProcess { process });
        }
        if held.desired != home.desired {
            let why = ending.stuck.clone();
            left.push(Leftover::DesiredCapacity { now: held.desired, wanted: home.desired, why });
        }
        if held.max != home.max {
            left.push(Leftover::MaxSize { now: held.max, wanted: home.max });
        }
        if let Some(switch) = self.run.switch.as_ref().filter(|switch| !switch.reverted)
            && !ending.outcome.is_success()
        {
            left.push(Leftover::TemplateVersion {
                now: self.run.goal.version(),
                wanted: switch.from,
            });
        }
    }

    /// True while any mark is left, or may be.
    fn clear_marks(&mut self, shedding: &BTreeSet<&str>, left: &mut Vec<Leftover>) -> bool {
        let census = match self.view.cluster {
            Ok(census) => census,
            Err(why) => {
                self.memory.drains.clear();
                left.push(Leftover::Unchecked { why: clip(why, CAUSE_BYTES) });
                return true;
            }
        };
        let members = self.view.group.members.iter();
        let terminating: BTreeSet<&str> =
            members.filter(|m| m.state.contains("Terminat")).map(|m| m.id.as_str()).collect();
        let mut marked = Vec::new();
        for known in census.nodes() {
            let id = known.node.instance_id().unwrap_or_default();
            let in_group = self.roster.get(id).is_some();
            let Some(mark) = known.mark().filter(|m| in_group || m.group == self.spec.group) else {
                continue;
            };
            // The node of an instance that is shutting down must stay closed.
            let dying = terminating.contains(id)
                || self.memory.terminated.contains(id)
                || self.view.ended.contains(id);
            if mark.retiring.is_some() && dying {
                continue;
            }
            marked.push(known.node.reference());
            // Until reads have caught up, a retired node may be one that we have terminated.
            let unsure = mark.retiring.is_some() && self.view.read_at < self.memory.quiet_until;
            if unsure {
                self.memory.drains.remove(known.name());
            } else if !shedding.contains(id) && marked.len() <= MOST_EDITS + shedding.len() {
                self.rewrite(known, in_group, self.marker(known).clear());
            }
        }
        if !marked.is_empty() {
            let nodes = marked.iter().take(2).cloned().collect();
            left.push(Leftover::NodeMarks { count: marked.len(), nodes });
        }
        if self.memory.nodes_in_doubt {
            self.plan.ask_for_listing();
        }
        !marked.is_empty() || self.memory.nodes_in_doubt
    }
}
