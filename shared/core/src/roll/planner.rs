//! One turn: what holds in every stage, and how a stage ends.

use super::{
    Action, Memory, OnFailure, Plan, READ_LAG_SECONDS, Setback, Spec, State, Tenure, View, after,
    begin::{self, REFUSAL_SECONDS},
    ledger::Size,
    restore::CLOSING_SECONDS,
    roster::Roster,
    state::{Ending, Run, Stage},
    workloads,
};
use crate::{
    code::Code,
    health::{Cure, Nodes, Shortfall},
    kube::Text,
    outcome::{Cause, Leftover, Outcome, Status},
    progress::{Directive, NodeEvent, NodeStep, Phase},
    text::{clip, span},
};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// Outside text must not swell the record or crowd the fix out of a reason.
const REASON_BYTES: usize = 900;

pub(super) struct Turn<'a> {
    pub spec: &'a Spec,
    pub run: &'a mut Run,
    pub memory: &'a mut Memory,
    pub view: &'a View<'a>,
    pub roster: &'a Roster<'a>,
    pub nodes: &'a Nodes<'a>,
    /// By workload.
    pub shortfalls: BTreeMap<Text, Shortfall>,
    pub cures: BTreeMap<Text, Cure>,
    pub now: Timestamp,
    /// The sizes and members that were read can be acted on.
    pub settled: bool,
    pub plan: Plan,
    pub outcome: Option<Outcome>,
}

/// Why the rollout cannot go on.
pub(super) enum Failure {
    /// New nodes do not work, so `OnFailure` applies.
    Gate(Cause),
    Halt(Cause),
    /// A halt after which no missing instance will come.
    Stranded(Cause),
}

impl Failure {
    pub fn cause_mut(&mut self) -> &mut Cause {
        let (Self::Gate(cause) | Self::Halt(cause) | Self::Stranded(cause)) = self;
        cause
    }
}

/// Which of a run's two deadlines has passed.
#[derive(Clone, Copy)]
enum Overdue {
    /// A call has been denied or rejected for too long.
    Refused,
    Stalled,
}

/// The state may have changed, and must be saved before any of the plan's actions.
pub fn decide(state: &mut State, memory: &mut Memory, view: &View) -> Plan {
    if let (Tenure::Taken(holder), true) = (view.tenure, state.has_begun()) {
        memory.drains.clear();
        let setback = Setback { text: holder.clone(), lasting: false };
        return decide_unseen(state, memory, view.now, view.directive, &setback);
    }
    let State { spec, run: Some(run), .. } = state else { return begin::begin(state, view) };
    let now = view.now;
    memory.nodes_in_doubt &= !view.listed;
    let settled =
        view.group.deleting || run.ledger.reconcile(view.group, view.activities, view.read_at);
    let settled = settled && view.read_at >= memory.quiet_until;
    let roster = &Roster::call(spec, run, memory, view);
    let nodes = &workloads::nodes(spec, run, roster, memory, view);
    let (plan, shortfalls, cures) = (Plan::new(), BTreeMap::new(), BTreeMap::new());
    let mut turn = Turn {
        spec,
        run,
        memory,
        view,
        roster,
        nodes,
        shortfalls,
        cures,
        now,
        settled,
        plan,
        outcome: None,
    };
    turn.take();
    let Turn { plan, outcome, .. } = turn;
    state.outcome = outcome;
    plan
}

/// A turn in which the group could not be read, or is not ours. Only deadlines advance.
pub fn decide_unseen(
    state: &mut State,
    memory: &mut Memory,
    now: Timestamp,
    directive: Directive,
    setback: &Setback,
) -> Plan {
    let State { spec, run: Some(run), .. } = state else {
        return begin::wait(state, now, directive, setback.cause(), setback.lasting);
    };
    if matches!(directive, Directive::Stop { .. }) {
        memory.drains.clear();
    }
    let mut plan = Plan::new();
    plan.blocked(|| setback.text.clone());
    let overdue = run.overdue(spec, now, directive, Some(setback));
    let stop_by = if let Directive::Stop { by } = directive { Some(by) } else { None };
    match &run.stage {
        Stage::Restoring(ending) => {
            memory.drains.clear();
            let closed = ending.closing.map(|since| after(since, CLOSING_SECONDS));
            let end = closed.into_iter().chain(stop_by).min();
            if overdue.is_some() || end.is_some_and(|end| now >= end) {
                let Size { desired, max } = run.ledger.home;
                let why = format!(
                    "desired capacity should be {desired} and the maximum {max}; {}",
                    setback.text
                );
                let outcome = ending.outcome.clone();
                state.outcome =
                    Some(outcome.leaving(spec.subject(), [Leftover::Unchecked { why }]));
            }
            end.into_iter().for_each(|end| plan.by(end, now));
        }
        _ if stop_by.is_some() => run.end(Ending::new(run.stopped(spec, memory.replaced)), now),
        _ => {
            if let Some(overdue) = overdue {
                let cause = match overdue {
                    Overdue::Refused => setback.cause(),
                    Overdue::Stalled => setback.cause().between("The time ran out.", ""),
                };
                run.fail(spec, Failure::Stranded(cause), now);
            }
        }
    }
    (plan.progress.replaced, plan.progress.total) = (memory.replaced, run.total);
    plan.progress.phase = run.phase();
    plan
}

impl Turn<'_> {
    fn take(&mut self) {
        self.follow_timeline();
        if !self.settled {
            self.plan.soon();
        }
        if let Some(setback) = self.view.setback {
            self.plan.blocked(|| setback.text.clone());
        }
        if let Err(why) = self.view.cluster {
            self.plan.blocked(|| why.to_owned());
            self.plan.by(after(self.now, 2), self.now);
        } else {
            let retiring = self.roster.node_names(|seat| seat.retiring.is_some());
            self.memory.drains.retain(|node, _| retiring.contains(node.as_str()));
            self.plan.list_nodes = self.memory.nodes_in_doubt;
        }
        self.follow_workloads();
        let overdue = self.run.overdue(self.spec, self.now, self.view.directive, self.view.setback);
        if matches!(self.run.stage, Stage::Restoring(_)) {
            self.restore(overdue.is_some());
        } else if matches!(self.view.directive, Directive::Stop { .. }) {
            self.stop();
        } else if let Err(failure) = self.advance(overdue) {
            self.run.fail(self.spec, failure, self.now);
            self.plan.at_once();
        }
        let resting = self.run.paused && self.roster.retiring().next().is_none();
        let verifying =
            self.run.stage == Stage::Replacing && self.roster.unwanted().next().is_none();
        let progress = &mut self.plan.progress;
        (progress.replaced, progress.total) = (self.memory.replaced, self.run.total);
        progress.phase = match () {
            () if resting => Phase::Paused,
            () if verifying => Phase::Verifying,
            () => self.run.phase(),
        };
    }

    fn advance(&mut self, overdue: Option<Overdue>) -> Result<(), Failure> {
        if let Some(cause) = &self.memory.baseline_lost {
            return Err(Failure::Halt(cause.clone()));
        }
        if let Some(overdue) = overdue {
            // A dry run, to learn what is in the way.
            self.settled = false;
            self.replace()?;
            self.plan.actions.clear();
            let blocker = self.plan.progress.blocker.clone().unwrap_or_default();
            let waited = span(self.run.patience_seconds(self.spec).into());
            let stalled = format!("Nothing moved for {waited}. {blocker}");
            let never_joined = matches!(self.run.stage, Stage::Canary(_))
                && self.roster.awaited().next().is_some()
                && self.view.cluster.is_ok();
            return Err(match overdue {
                Overdue::Refused => Failure::Halt(Cause::new(Code::CallRefused, blocker)),
                Overdue::Stalled if never_joined => {
                    Failure::Gate(Cause::new(Code::NodeNotJoined, stalled))
                }
                Overdue::Stalled => Failure::Stranded(Cause::new(Code::Stalled, stalled)),
            });
        }
        self.replace()
    }

    fn follow_timeline(&mut self) {
        let first_look = self.memory.seen.is_empty();
        for seat in &self.roster.seats {
            let mut note = |step| {
                let (instance, node) = (seat.id().to_owned(), seat.node_name().map(str::to_owned));
                self.plan.events.push(NodeEvent { at: self.now, instance, node, step });
            };
            match self.memory.seen.get_mut(seat.id()) {
                Some(reported) if !*reported && seat.serves() => {
                    *reported = true;
                    note(NodeStep::Ready);
                }
                Some(_) => {}
                None => {
                    let old_news = first_look && !self.run.laggards.contains_key(seat.id());
                    self.memory.seen.insert(seat.id().to_owned(), old_news);
                    if !first_look {
                        note(NodeStep::Launched);
                    }
                }
            }
            let retiring = seat.retiring.and(seat.node_name());
            if retiring.is_some_and(|node| self.memory.is_drained(node))
                && !self.memory.emptied.contains_key(seat.id())
            {
                self.memory.emptied.insert(seat.id().into(), self.now);
                note(NodeStep::Drained);
            }
        }
        let old =
            self.roster.seats.iter().filter(|seat| !seat.new && !seat.member.is_warm()).count();
        self.memory.replaced = self.run.total.saturating_sub(old as u32);
    }

    pub fn stop(&mut self) {
        self.end(self.run.stopped(self.spec, self.memory.replaced));
    }

    pub fn end(&mut self, outcome: Outcome) {
        self.run.end(Ending::new(outcome), self.now);
        self.plan.at_once();
    }

    /// The group has fewer instances than it asks for.
    pub fn is_short(&self) -> bool {
        self.roster.capacity() < self.run.ledger.held.desired
    }

    pub fn resize(&mut self, size: Size) {
        let held = self.run.ledger.held;
        self.run.ledger.will_resize(size, self.now);
        self.plan.actions.push(Action::Resize {
            max: (size.max != held.max).then_some(size.max),
            desired: (size.desired != held.desired).then_some(size.desired),
        });
        self.settled = false;
    }

    pub fn raise_to(&mut self, desired: u32) {
        let held = self.run.ledger.held;
        if self.settled && desired > held.desired {
            self.resize(Size { desired, max: held.max.max(desired) });
        }
    }

    /// Calls are being refused, and have been for longer than a read can lag one that was not.
    pub fn was_refused(&self) -> bool {
        self.view.setback.is_some_and(|setback| setback.lasting)
            && self.view.read_at >= after(self.run.last_progress, READ_LAG_SECONDS)
    }

    /// Suspends a process unless someone else has. True once it is suspended.
    pub fn suspend(&mut self, process: &str) -> bool {
        match self.run.suspended.get(process) {
            Some(Some(_)) => return true,
            None if self.view.group.suspended.contains(process) => return true,
            _ => {}
        }
        self.run.suspended.insert(process.to_owned(), None);
        self.plan.actions.push(Action::Suspend(process.to_owned()));
        false
    }

    /// Someone else changed what the group launches, so more replacing would never end.
    pub fn check_launch_settings(&mut self) -> Result<bool, Failure> {
        let expected = match (&self.run.stage, &self.run.switch) {
            (Stage::RollingBack { .. }, Some(switch)) => &switch.fallback,
            _ => &self.run.goal,
        };
        let Some(launches) = self.view.launches.filter(|launches| *launches != expected) else {
            self.memory.drifting_since = None;
            return Ok(true);
        };
        let since = *self.memory.drifting_since.get_or_insert(self.now);
        if self.view.read_at < after(since, READ_LAG_SECONDS) {
            self.plan.soon();
            return Ok(false);
        }
        let message = format!(
            "Its launch settings were changed meanwhile, from {expected} to {launches}. \
             Start a new rollout for those."
        );
        Err(Failure::Halt(Cause::new(Code::LaunchSettingsChanged, message)))
    }
}

impl Run {
    fn phase(&self) -> Phase {
        match &self.stage {
            Stage::Canary(trial) if trial.baking_since.is_some() => Phase::Baking,
            Stage::Canary(_) => Phase::Canary,
            Stage::Replacing => Phase::Replacing,
            Stage::RollingBack { .. } => Phase::RollingBack,
            Stage::Restoring(_) => Phase::Restoring,
        }
    }

    /// Keeps the two deadlines, and says which has passed.
    fn overdue(
        &mut self,
        spec: &Spec,
        now: Timestamp,
        directive: Directive,
        setback: Option<&Setback>,
    ) -> Option<Overdue> {
        let paused = directive == Directive::Pause;
        if self.paused && !paused {
            self.last_progress = now;
        }
        self.paused = paused;
        let lasting = setback.is_some_and(|setback| setback.lasting);
        self.refused_since = lasting.then(|| self.refused_since.unwrap_or(now));
        if self.refused_since.is_some_and(|since| now >= after(since, REFUSAL_SECONDS)) {
            Some(Overdue::Refused)
        } else {
            (!paused && now >= self.stalls_at(spec)).then_some(Overdue::Stalled)
        }
    }

    fn stopped(&self, spec: &Spec, replaced: u32) -> Outcome {
        let subject = spec.subject();
        let (cause, status) = match &self.stage {
            Stage::RollingBack { cause } => {
                let unfinished = "The rollback was stopped before it ended.";
                (cause.clone().between(&format!("{subject}:"), unfinished), Status::Failed)
            }
            _ => {
                let message = format!(
                    "{subject} was stopped with {replaced} of {} nodes replaced.",
                    self.total
                );
                (Cause::new(Code::Stopped, message), Status::Stopped)
            }
        };
        cause.about([subject]).ends(status)
    }

    fn end(&mut self, mut ending: Ending, now: Timestamp) {
        ending.distrust_new |= matches!(self.stage, Stage::Canary(_) | Stage::RollingBack { .. });
        self.enter(Stage::Restoring(ending), now);
    }

    fn fail(&mut self, spec: &Spec, mut failure: Failure, now: Timestamp) {
        let subject = spec.subject();
        let cause = failure.cause_mut();
        let cause = Cause { message: clip(&cause.message, REASON_BYTES), ..cause.clone() };
        let gate = matches!(failure, Failure::Gate(_));
        let cause = match (&self.stage, &self.switch) {
            (Stage::RollingBack { cause: first }, _) => {
                let unfinished = format!("The rollback did not finish: {}", cause.message);
                first.clone().between("", &unfinished).about(cause.objects)
            }
            (_, Some(_)) if gate && spec.settings.on_failure == OnFailure::Rollback => {
                return self.enter(Stage::RollingBack { cause }, now);
            }
            (_, None) if gate => {
                let advice = format!(
                    "The group still uses {}, which noderoll did not set: revert the stack that \
                     owns the group.",
                    self.goal
                );
                cause.between("", &advice)
            }
            _ => cause,
        };
        let cause = cause.between(&format!("{subject}:"), "").about([subject]);
        // What the group would launch now is bad, or does not come.
        self.keep_zones_even &= match failure {
            Failure::Gate(_) => self.switch.is_some(),
            Failure::Halt(_) => true,
            Failure::Stranded(_) => false,
        };
        let await_capacity = matches!(failure, Failure::Halt(_));
        let ending = Ending::new(cause.ends(Status::Failed));
        self.end(Ending { distrust_new: gate, await_capacity, ..ending }, now);
    }
}
