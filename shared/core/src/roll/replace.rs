//! Keeping the window full, forwards or in a rollback.
//!
//! Desired capacity is raised once. Each drained node is then terminated without a decrement, so
//! Auto Scaling starts its successor at once, until the last nodes give the surge back.

use super::{
    Action, after,
    begin::refresh_in_progress,
    choose::Choice,
    mark::MARK_ANNOTATION,
    planner::{Failure, Turn},
    retire::MOST_EDITS,
    roster::{Lack, Seat},
    state::{Stage, Window},
    workloads::Need,
    zones::REBALANCE,
};
use crate::{
    code::Code,
    fleet::Member,
    kube::Effect,
    outcome::{Cause, Status},
    progress::Directive,
    target::TemplateVersion,
    text::{counted, some_of},
};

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
        if !self.is_rolling_back() {
            self.check_alarms()?;
            self.check_joins()?;
        }
        let hesitates = self.check_workloads()?;
        self.judge_canary()?;
        let foreseen = self.look_ahead();
        if let Some(refresh) = self.view.refresh {
            self.plan.blocked(|| refresh_in_progress(refresh));
        }
        self.settled &= steady && self.view.refresh.is_none();
        if self.run.protection.is_some() || self.roster.unwanted().next().is_some() {
            self.settled &= self.protect();
        }
        if self.view.cluster.is_err() {
            self.terminate_dead_master();
            return Ok(());
        }
        let marked = self.mark_nodes()?;
        let cold = self.discard_warm();
        let proceeding = self.view.directive == Directive::Proceed;
        if cold {
            let (home, left) = (self.run.ledger.home.desired, self.roster.units(|it| it.unwanted));
            let wanted =
                if proceeding { self.desired_with(left).max(self.room_for_canary()) } else { home };
            self.hold_capacity(wanted);
        }

        let retiring: Vec<_> =
            self.roster.retiring().filter(|seat| seat.unwanted && !self.was_donor(seat)).collect();
        let (mut finished, failed) = self.tend(&retiring);
        if let Some((_, cause)) = failed {
            return Err(self.blame_for_blocked_drain(cause));
        }
        if !proceeding || foreseen.is_some() {
            self.bear_with(foreseen.filter(|_| proceeding))?;
        } else if self.settled && marked && self.knows_volumes() {
            let mut choice = if hesitates { Choice::default() } else { self.choose() };
            let crowded = self.make_room(&mut choice);
            self.bear_with(crowded)?;
            self.start(choice.seats, &mut finished);
        }
        self.terminate_finished(finished);
        self.explain_wait();
        if cold {
            self.verify();
        }
        Ok(())
    }

    pub fn is_rolling_back(&self) -> bool {
        matches!(self.run.stage, Stage::RollingBack { .. })
    }

    pub fn window(&self) -> Window {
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
        let (mut edits, mut releasing, mut closing) = (0, false, false);
        // A pod has to find every old node closed before an autoscaler starts one for it.
        let effect = if self.has_doubts() { Effect::NoSchedule } else { Effect::PreferNoSchedule };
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
            let steering = seat.unwanted.then_some(effect);
            if (seat.unwanted && seat.retiring.is_some() && !self.was_donor(seat))
                || mark.is_some_and(|mark| mark.holds(&known.node, self.view.rollout, steering))
            {
                continue;
            }
            edits += 1;
            closing |= steering == Some(Effect::NoSchedule);
            releasing |= mark.is_some_and(|mark| mark.retiring.is_some());
            if edits <= MOST_EDITS {
                let edit = self.marker(known).release().steer(steering).keep();
                self.rewrite(known, true, edit);
            }
        }
        Ok(edits <= MOST_EDITS && !releasing && !closing && !self.memory.nodes_in_doubt)
    }

    /// True if the warm pool holds nothing outdated for the surge to draw on.
    fn discard_warm(&mut self) -> bool {
        let outdated = |member: &&Member| {
            member.is_warm()
                && self.roster.get(&member.id).is_none()
                && !member.is_leaving()
                && !self.memory.terminated.contains(&member.id)
                && self.run.judge(member, self.view).1
        };
        let doomed: Vec<&Member> = self.view.warm_pool.iter().filter(outdated).collect();
        // One that runs may have joined a moment ago.
        let is_sure = self.view.listed || doomed.iter().all(|it| it.state == "Warmed:Stopped");
        if !is_sure && self.settled {
            self.plan.ask_for_listing();
        }
        let is_seen = self.settled && is_sure;
        for member in doomed.iter().take(MOST_WARM_DISCARDS).filter(|_| is_seen) {
            self.plan.actions.push(Action::DiscardWarm { instance: member.id.clone() });
        }
        doomed.is_empty()
    }

    /// A seat without a node has nothing to drain, and joins the `finished`.
    fn start(&mut self, chosen: Vec<&'a Seat<'a>>, finished: &mut Vec<&'a Seat<'a>>) {
        if let Some(objection) = chosen.first().and_then(|seat| self.quorum_objection(seat)) {
            self.plan.blocked(|| objection);
            return self.plan.soon();
        }
        for seat in chosen {
            self.enlist_donor(seat);
            match seat.node {
                Some(_) => self.retire(seat, false),
                None => finished.push(seat),
            }
        }
    }

    /// A terminated instance goes on booting while a load balancer or a hook holds it, and its node
    /// would take pods. So it has to join and be drained, or else run out of time.
    pub fn may_yet_join(&self, seat: &Seat) -> bool {
        let launched = self.view.instances.get(seat.id()).map(|instance| instance.launched);
        let guess = if seat.new { self.run.last_progress } else { self.run.began };
        let limit = after(launched.unwrap_or(guess), self.spec.join_seconds());
        seat.node.is_none() && !self.run.condemned.contains(seat.id()) && self.now < limit
    }

    fn terminate_finished(&mut self, mut finished: Vec<&'a Seat<'a>>) {
        if finished.is_empty() {
            return;
        }
        let mut kept = self.spread(|seat| !seat.unwanted);
        let mut left = self.roster.units(|seat| seat.unwanted);
        let mut desired = self.run.ledger.held.desired;
        let mut launching = self.is_short();
        // The first to go are replaced, so they are taken from where new nodes are fewest.
        while let Some(next) = (0..finished.len()).min_by_key(|at| kept.count(finished[*at])) {
            let seat = finished.remove(next);
            let need =
                if self.is_kept_for_trial(seat) { Need::Itself } else { self.need_for(seat) };
            let held = need == Need::Itself;
            // With weights a decrement can overshoot. The next turn raises it again.
            let decrement = need == Need::Nothing
                && desired > self.desired_with(left - seat.units())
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
                && self.shortfalls.is_empty()
        };
        if !whole {
            let gravest = self.gravest_shortfall().map(|it| format!("{it}."));
            return gravest.into_iter().for_each(|reason| self.plan.blocked(|| reason));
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
                    "{subject} runs {}: {nodes} replaced.{}{}",
                    self.run.goal,
                    self.standby_remark(),
                    self.proof_remark()
                );
                Cause::new(Code::Replaced, message).about([subject]).ends(Status::Succeeded)
            }
        };
        self.end(outcome);
    }

    fn proof_remark(&self) -> &'static str {
        let is_untested = self.run.total > 0
            && self.spec.control_plane.is_none()
            && self.health().is_some_and(|health| !health.new_nodes_run_pods());
        if is_untested { " No workload has run on the new nodes." } else { "" }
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
