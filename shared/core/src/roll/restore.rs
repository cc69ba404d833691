//! Putting back what we changed, however the rollout ended.

use super::{
    Action, after,
    ledger::Size,
    planner::Turn,
    retire::MOST_EDITS,
    roster::{Lack, Seat},
    state::{Ending, Stage},
    zones::REBALANCE,
};
use crate::{
    code::Code,
    health::Why,
    outcome::{Cause, Leftover, Outcome, Status},
    progress::Directive,
    text::clip,
};
use jiff::SignedDuration;
use std::collections::BTreeSet;

/// Kept at the end for the writes that need no waiting.
pub(super) const CLOSING_SECONDS: u32 = 30;
/// After a failure or a stop, for moved pods to be ready before the result is given without them.
const RECOVERY_SECONDS: u32 = 120;
pub(super) const LAUNCH: &str = "Launch";
pub(super) const CAUSE_BYTES: usize = 300;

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
        let (mut busy, mut is_surged) = (false, false);
        if !self.view.group.deleting {
            self.forget_refused_changes();
            if !ending.outcome.is_success() {
                self.revert_version();
            }
            busy = self.give_back_surge(&mut ending, &mut shedding);
            is_surged = busy && ending.closing.is_none();
            busy |= self.awaits_capacity(&ending, &mut left);
            busy |= self.restore_group(busy, &ending, &mut left);
            busy |= self.awaits_workloads(&ending, &mut left);
        }
        busy |= self.clear_marks(&shedding, is_surged, &mut left);
        busy |= !self.plan.actions.is_empty();

        if end.is_some_and(|end| now >= end) || !busy {
            if busy && let Some(setback) = self.view.setback {
                left.push(Leftover::Unchecked { why: clip(&setback.text, CAUSE_BYTES) });
            }
            self.plan.actions.clear();
            self.memory.drains.clear();
            self.outcome = Some(self.last_word(&ending).leaving(self.spec.subject(), left));
        }
        self.run.stage = Stage::Restoring(ending);
    }

    /// A change that we were never allowed to make needs no undoing, which would be refused too.
    fn forget_refused_changes(&mut self) {
        if !self.was_refused() {
            return;
        }
        let group = self.view.group;
        self.run.suspended.retain(|process, at| at.is_some() || group.suspended.contains(process));
        if let Some(switch) = &mut self.run.switch {
            let held = group.source.own_template().map(|template| template.version);
            switch.reverted |= !switch.applied && held == Some(switch.from);
        }
    }

    pub fn resume(&mut self, process: &str) {
        // From here on it may be running again, whatever the reply.
        if let Some(confirmed) = self.run.suspended.get_mut(process) {
            *confirmed = None;
            self.plan.actions.push(Action::Resume(process.to_owned()));
        }
    }

    fn awaits_capacity(&mut self, ending: &Ending, left: &mut Vec<Leftover>) -> bool {
        let wanted = self.run.ledger.home.desired;
        // A node event's work is not ours to wait for.
        let available = self.roster.units(|seat| seat.serves() || seat.is_interrupted());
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

    /// Giving the surge back moves pods too.
    fn awaits_workloads(&mut self, ending: &Ending, left: &mut Vec<Leftover>) -> bool {
        if self.shortfalls.is_empty() {
            return false;
        }
        let workloads = self.shortfalls.keys().take(3).map(ToString::to_string).collect();
        left.push(Leftover::ShortWorkloads { count: self.shortfalls.len(), workloads });
        let limit = match (ending.outcome.status, self.spec.settings.pod_ready_seconds) {
            (Status::Succeeded | Status::RolledBack, limit) => limit,
            (Status::Failed | Status::Stopped, limit) => limit.min(RECOVERY_SECONDS),
        };
        let gravest = self.gravest_shortfall();
        let (reason, why) = gravest.map(|it| (format!("{it}."), it.why)).unzip();
        self.plan.blocked(|| reason.unwrap_or_default());
        // Such a pod is replaced when its node has ended, which a hook can put off for long.
        let is_early = why == Some(Why::Ending) && ending.outcome.is_success();
        let until = after(self.run.last_progress, limit);
        self.plan.by(until, self.now);
        self.plan.follow_pods = true;
        ending.closing.is_none() && (self.now < until || is_early)
    }

    /// A success stands only if the workloads are still whole.
    fn last_word(&self, ending: &Ending) -> Outcome {
        let (subject, mut outcome) = (self.spec.subject(), ending.outcome.clone());
        if let Some(it) = self.gravest_shortfall().filter(|_| outcome.is_success()) {
            let message =
                format!("{subject} runs {}, but {it}. Check the pod's events.", self.run.goal);
            outcome = Cause::new(Code::PodNotReady, message)
                .about(it.objects())
                .about([subject])
                .ends(Status::Failed);
        }
        if self.run.ledger.is_shared {
            let size = self.run.ledger.home.desired;
            let remark =
                format!("Others resized the group meanwhile, and we took its size to be {size}.");
            outcome.cause = outcome.cause.between("", &remark);
        }
        outcome
    }

    /// True while protection is still to come off.
    fn restore_group(&mut self, busy: bool, ending: &Ending, left: &mut Vec<Leftover>) -> bool {
        let closing = ending.closing.is_some();
        let is_protected = self.unprotect(!busy || closing, left);
        let (home, held) = (self.run.ledger.home, self.run.ledger.held);
        // A maximum below the desired capacity would lower that too.
        let max = home.max.max(held.desired);
        let final_size = held.desired == home.desired || !busy;
        if held.max != max && final_size && self.settled && !self.run.ledger.is_unanswered() {
            self.resize(Size { max, ..held });
        }
        for process in self.run.suspended.keys().cloned().collect::<Vec<_>>() {
            let resuming = self.plan.actions.contains(&Action::Resume(process.clone()));
            let unneeded = process == LAUNCH && held.desired <= home.desired;
            let is_harmful = process == REBALANCE && self.misplaced() > 0;
            if !resuming && !is_harmful && (!busy || closing || unneeded) {
                self.resume(&process);
            }
            let why = is_harmful
                .then(|| "the zones are uneven, so it would stop a node undrained".to_owned());
            left.push(Leftover::SuspendedProcess { process, why });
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
        is_protected
    }

    /// True while any mark is left, or may be. While `is_surged` the nodes are only put back in
    /// service, since the marks keep autoscalers and node events from counting on the surge.
    fn clear_marks(
        &mut self,
        shedding: &BTreeSet<&str>,
        is_surged: bool,
        left: &mut Vec<Leftover>,
    ) -> bool {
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
        let (mut marked, mut edits) = (Vec::new(), 0);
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
            } else if !shedding.contains(id) && edits < MOST_EDITS {
                let marker = self.marker(known);
                let edit = match is_surged && in_group {
                    true if self.is_reopened(known) => continue,
                    true => marker.release().steer(None).keep(),
                    false => marker.clear(),
                };
                edits += 1;
                self.rewrite(known, in_group, edit);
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
