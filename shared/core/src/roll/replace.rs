//! Keeping the window full, forwards or in a rollback.
//!
//! Desired capacity is raised once. Each drained node is then terminated without a decrement, so
//! Auto Scaling starts its successor at once, until the last nodes give the surge back.

use super::{
    Action, Drain, after,
    begin::refresh_in_progress,
    gate::Caution,
    mark::MARK_ANNOTATION,
    planner::{Failure, Turn},
    retire::MOST_EDITS,
    roster::{Lack, Seat},
    state::{Stage, Window},
};
use crate::{
    code::Code,
    fleet::Member,
    outcome::{Cause, Status},
    progress::Directive,
    target::TemplateVersion,
    text::{counted, some_of},
};
use std::collections::BTreeMap;

/// It would terminate nodes of its own choice to even out the zones.
pub(super) const REBALANCE: &str = "AZRebalance";
/// Until new nodes have run a workload, evicted pods get this long to show up on them.
const LANDING_SECONDS: u32 = 5;
const MOST_WARM_DISCARDS: usize = 50;

impl<'a> Turn<'a> {
    pub fn replace(&mut self) -> Result<(), Failure> {
        if self.view.group.deleting {
            return Err(Failure::Stranded(Cause::new(Code::NoSuchGroup, "The group was deleted.")));
        }
        if self.is_wound_down() {
            self.stop();
            return Ok(());
        }
        if !self.set_up() {
            return Ok(());
        }
        let steady = self.check_launch_settings()?;
        self.check_launches()?;
        self.check_for_endless_work()?;
        let mut caution = Caution::default();
        if !self.is_rolling_back() {
            self.check_alarms()?;
            self.check_joins()?;
            caution = self.check_workloads()?;
            self.judge_canary()?;
        }
        if let Some(refresh) = self.view.refresh {
            self.plan.blocked(|| refresh_in_progress(refresh));
        }
        self.settled &= steady && self.view.refresh.is_none();
        if self.view.cluster.is_err() {
            self.terminate_dead_master();
            return Ok(());
        }
        let marked = self.mark_nodes()?;
        let cold = self.discard_warm();
        let proceeding = self.view.directive == Directive::Proceed;
        if cold {
            let home = self.run.ledger.home.desired;
            let left = self.roster.units(|seat| seat.unwanted);
            self.raise_to(if proceeding {
                self.desired_with(left).max(self.room_for_canary())
            } else {
                home
            });
        }

        let retiring: Vec<_> = self.roster.retiring().filter(|seat| seat.unwanted).collect();
        let (mut finished, failed) = self.tend(&retiring);
        if let Some((_, cause)) = failed {
            return Err(self.blame_for_blocked_drain(cause));
        }
        if proceeding && self.settled && marked && !caution.hold_drains {
            for seat in self.choose() {
                self.enlist_donor(seat);
                match seat.node {
                    Some(_) => self.retire(seat, false),
                    None => finished.push(seat),
                }
            }
        }
        self.terminate_finished(finished, caution);
        self.explain_wait();
        if cold {
            self.verify();
        }
        Ok(())
    }

    fn is_rolling_back(&self) -> bool {
        matches!(self.run.stage, Stage::RollingBack { .. })
    }

    fn window(&self) -> Window {
        if self.trial().is_some() { self.run.window.narrowed() } else { self.run.window }
    }

    /// The desired capacity while `left` units are still to be replaced.
    fn desired_with(&self, left: u32) -> u32 {
        let winding_down = self.view.directive == Directive::WindDown;
        self.run.ledger.home.desired + if winding_down { 0 } else { self.window().surge.min(left) }
    }

    /// A group that is above its desired capacity would launch nothing for the usual raise.
    fn room_for_canary(&self) -> u32 {
        let surge = self.run.window.narrowed().surge;
        let lacking = self.trial().is_some() && !self.roster.seats.iter().any(|seat| seat.new);
        let most = self.run.ledger.home.desired + 3 * surge;
        if lacking { (self.roster.capacity() + surge).min(most) } else { 0 }
    }

    /// A canary that has cost nothing yet is simply given back. A successor that the group needs
    /// is seen through the gate first.
    fn is_wound_down(&self) -> bool {
        let ledger = &self.run.ledger;
        let costless = self.trial().is_some() && self.run.terminations == 0;
        let whole = self.roster.available() + self.run.shortfall >= ledger.home.desired;
        self.view.directive == Directive::WindDown
            && self.roster.unwanted().next().is_some()
            && (costless || (whole && self.roster.retiring().next().is_none()))
    }

    /// Makes the group launch what it should. True once it does.
    fn set_up(&mut self) -> bool {
        let rolling_back = self.is_rolling_back();
        match (&self.run.switch, self.run.goal.version()) {
            (Some(switch), _) if rolling_back && !switch.reverted => {
                self.revert_version();
                self.plan.soon();
                false
            }
            (Some(switch), Some(version)) if !rolling_back && !switch.applied => {
                self.plan.actions.push(Action::SetVersion(TemplateVersion::Number(version)));
                false
            }
            _ => self.roster.unwanted().next().is_none() || self.suspend(REBALANCE),
        }
    }

    /// Writing the old version over itself is harmless, and safe against a read that lags.
    pub fn revert_version(&mut self) {
        let ours = self.run.goal.version().map(TemplateVersion::Number);
        let Some(switch) = self.run.switch.as_mut().filter(|switch| !switch.reverted) else {
            return;
        };
        let held = self.view.group.source.own_template().map(|template| template.version);
        if held == ours || held == Some(switch.from) {
            self.plan.actions.push(Action::RevertVersion(switch.from));
        } else {
            switch.reverted = true;
        }
    }

    fn check_for_endless_work(&self) -> Result<(), Failure> {
        let pool = self.view.warm_pool.len() as u32;
        let plausible = 3 * (self.run.total.max(self.run.ledger.home.desired) + pool) + 20;
        if self.run.terminations <= plausible {
            return Ok(());
        }
        let message = format!(
            "Outdated instances keep appearing after {} terminations. Check the warm pool's reuse \
             policy, and whatever attaches instances to the group.",
            self.run.terminations
        );
        Err(Failure::Halt(Cause::new(Code::OutdatedKeepAppearing, message)))
    }

    /// Steers pods off unwanted nodes, and releases those that are wanted after all.
    /// True if nothing more is due before the next drain.
    fn mark_nodes(&mut self) -> Result<bool, Failure> {
        let (mut edits, mut releasing) = (0, false);
        for seat in &self.roster.seats {
            let Some(known) = seat.node else { continue };
            if known.mark.is_err() {
                let message = format!(
                    "{seat} has a {MARK_ANNOTATION} annotation that this release cannot read. \
                     Upgrade noderoll, or remove the annotation."
                );
                let cause =
                    Cause::new(Code::MarkUnreadable, message).about([known.node.reference()]);
                return Err(Failure::Halt(cause));
            }
            let mark = known.mark();
            if (seat.unwanted && seat.retiring.is_some())
                || mark.is_some_and(|mark| mark.holds(self.view.rollout, seat.unwanted))
            {
                continue;
            }
            edits += 1;
            releasing |= mark.is_some_and(|mark| mark.retiring.is_some());
            if edits <= MOST_EDITS {
                let edit = self.marker(known).release().steer(seat.unwanted).keep();
                self.rewrite(known, true, edit);
            }
        }
        Ok(edits <= MOST_EDITS && !releasing && !self.memory.nodes_in_doubt)
    }

    /// True if the warm pool holds nothing outdated for the surge to draw on.
    fn discard_warm(&mut self) -> bool {
        let outdated = |member: &&Member| {
            member.state.starts_with("Warmed")
                && !member.is_leaving()
                && !self.memory.terminated.contains(&member.id)
                && self.run.judge(member, self.view).1
        };
        let doomed: Vec<&Member> = self.view.warm_pool.iter().filter(outdated).collect();
        for member in doomed.iter().take(MOST_WARM_DISCARDS).filter(|_| self.settled) {
            self.plan.actions.push(Action::DiscardWarm { instance: member.id.clone() });
        }
        doomed.is_empty()
    }

    /// A budget that a bad node keeps unmet is the node's fault, and not the budget's.
    fn blame_for_blocked_drain(&self, blocked: Cause) -> Failure {
        let ailing = if self.run.proven { BTreeMap::new() } else { self.ailing_workloads() };
        match ailing.values().find(|pod| pod.node.is_some() && !self.is_rolling_back()) {
            Some(pod) => {
                let cause =
                    Cause::new(Code::PodNotReady, format!("{}.", super::ailing::describe(pod)));
                Failure::Gate(
                    cause.between("", &blocked.message).about([&pod.pod]).about(blocked.objects),
                )
            }
            None => Failure::Halt(blocked),
        }
    }

    /// The next nodes to take out of service.
    fn choose(&mut self) -> Vec<&'a Seat<'a>> {
        let on_trial = self.trial().is_some();
        let single = on_trial || self.spec.control_plane.is_some();
        let (roster, window) = (self.roster, self.window());
        let retiring = roster.units(|seat| seat.retiring.is_some());
        if (on_trial && !self.trial_needs_donor()) || (single && retiring > 0) {
            return Vec::new();
        }
        let tolerated = if self.is_rolling_back() { self.run.shortfall } else { 0 };
        let ledger = &self.run.ledger;
        let floor =
            ledger.home.desired.saturating_sub(window.unavailable.saturating_add(tolerated));
        let mut spare = roster.available().saturating_sub(floor);
        let mut room = window.width().saturating_sub(retiring);
        // A node that does not count may still run pods, so those too go a window at a time.
        let coming =
            roster.units(Seat::is_awaited) + ledger.held.desired.saturating_sub(roster.capacity());
        let mut room_for_broken = room.saturating_sub(coming.saturating_sub(tolerated));

        let mut chosen = Vec::new();
        let open = || roster.unwanted().filter(|seat| seat.retiring.is_none());
        let broken = open().filter(|seat| !seat.serves() && !self.may_yet_join(seat));
        let donor_is_affordable = on_trial && open().any(|s| s.serves() && s.units() <= spare);
        for seat in broken.filter(|_| !donor_is_affordable || self.spec.control_plane.is_some()) {
            if seat.units() <= room_for_broken {
                room_for_broken -= seat.units();
                room -= seat.units();
                chosen.push(seat);
            }
        }
        if spare.min(room) > 0 {
            let mut queue = self.queue_by_zone();
            while let Some(seat) = queue.pop(spare.min(room)) {
                spare -= seat.units();
                room -= seat.units();
                chosen.push(seat);
            }
        }
        chosen.truncate(if single { 1 } else { MOST_EDITS });
        if let Some(objection) = chosen.first().and_then(|seat| self.quorum_objection(seat)) {
            self.plan.blocked(|| objection);
            self.plan.soon();
            chosen.clear();
        }
        chosen
    }

    /// A terminated instance goes on booting while a load balancer or a hook holds it, and its node
    /// would take pods. So it has to join and be drained, or else run out of time.
    pub fn may_yet_join(&self, seat: &Seat) -> bool {
        let launched = self.view.instances.get(seat.id()).map(|instance| instance.launched);
        let guess = if seat.new { self.run.last_progress } else { self.run.began };
        let limit = after(launched.unwrap_or(guess), self.spec.join_seconds());
        seat.node.is_none() && !self.run.condemned.contains(seat.id()) && self.now < limit
    }

    fn terminate_finished(&mut self, mut finished: Vec<&'a Seat<'a>>, caution: Caution) {
        if finished.is_empty() {
            return;
        }
        let mut kept = self.spread(|seat| !seat.unwanted);
        let on_trial = self.trial().is_some();
        let mut left = self.roster.units(|seat| seat.unwanted);
        let mut desired = self.run.ledger.held.desired;
        let mut launching = self.is_short();
        // The first to go are replaced, so they are taken from where new nodes are fewest.
        while let Some(next) = (0..finished.len()).min_by_key(|at| kept.count(finished[*at])) {
            let seat = finished.remove(next);
            let held = match seat.node_name().and_then(|node| self.memory.drains.get(node)) {
                None => false,
                Some(_) if on_trial => self.run.window.surge > 0,
                Some(Drain::Done(at)) if !self.run.proven && !self.is_rolling_back() => {
                    let landed = after(*at, LANDING_SECONDS);
                    let landing = !self.memory.moved.is_empty() && self.now < landed;
                    if landing {
                        self.plan.by(landed, self.now);
                    }
                    caution.hold_terminations || landing
                }
                Some(_) => false,
            };
            // With weights a decrement can overshoot. The next turn raises it again.
            let decrement = desired > self.desired_with(left - seat.units())
                && desired >= self.view.group.sizes.min + seat.units();
            // Launches that are due pick their zones first, or they would fill the gap instead.
            if decrement && launching && !held {
                self.plan.soon();
            } else if !held && self.terminate_if_empty(seat, decrement) {
                left -= seat.units();
                if decrement {
                    desired -= seat.units();
                } else {
                    kept.add(seat);
                    launching = true;
                }
            }
        }
    }

    /// When the only new master never came up there is no API to drain it through.
    fn terminate_dead_master(&mut self) {
        if !(self.settled && self.is_rolling_back() && self.spec.expects_downtime()) {
            return;
        }
        let roster = self.roster;
        if let Some(seat) = roster.unwanted().find(|seat| self.run.condemned.contains(seat.id())) {
            let ledger = &self.run.ledger;
            self.terminate(seat, ledger.held.desired >= ledger.home.desired + seat.units());
        }
    }

    fn explain_wait(&mut self) {
        if self.roster.awaited().any(|seat| seat.lack.is_some_and(Lack::needs_polling)) {
            self.plan.soon();
        }
        let idle = self.roster.retiring().next().is_none() && self.plan.actions.is_empty();
        let lacking = self.roster.seats.iter().filter(|seat| seat.lack.is_some());
        if let Some(seat) = lacking.min_by_key(|seat| seat.unwanted).filter(|_| idle) {
            self.plan.blocked(|| format!("{}.", seat.complaint()));
        } else if idle && self.is_short() {
            self.plan.blocked(|| "Auto Scaling has not launched the next instance.".to_owned());
        }
    }

    fn verify(&mut self) {
        if self.trial().is_some() || self.roster.unwanted().next().is_some() || !self.settled {
            return;
        }
        self.plan.follow_pods = true;
        let home = self.run.ledger.home.desired;
        let whole = if self.is_rolling_back() {
            self.roster.available() + self.run.shortfall >= home
        } else {
            self.roster.available() >= home
                && self.roster.seats.iter().all(|seat| seat.new)
                && self.run.suspects.is_empty()
        };
        if !whole {
            return;
        }
        if !self.view.listed {
            return self.plan.ask_for_listing();
        }
        let subject = self.spec.subject();
        let outcome = match (&self.run.stage, &self.run.switch) {
            (Stage::RollingBack { cause }, Some(switch)) => {
                let returned = format!("Rolled back to {}.", switch.fallback);
                cause
                    .clone()
                    .between(&format!("{subject}:"), &returned)
                    .about([subject])
                    .ends(Status::RolledBack)
            }
            _ => {
                let nodes = counted(self.run.total as usize, "node");
                let message = format!(
                    "{subject} runs {}: {nodes} replaced.{}",
                    self.run.goal,
                    self.standby_remark()
                );
                Cause::new(Code::Replaced, message).about([subject]).ends(Status::Succeeded)
            }
        };
        self.end(outcome);
    }

    fn standby_remark(&self) -> String {
        let members = self.view.group.members.iter();
        let parked = members.filter(|m| m.is_on_standby() && self.run.judge(m, self.view).1);
        match some_of(parked.map(|member| &member.id), 3) {
            ids if ids.is_empty() => ids,
            ids => format!(" Left outdated on standby: {ids}."),
        }
    }
}
