//! What each step of an upgrade goes through: its turn, its own work, the health check and the end.

use super::{
    eks_update::LAG_SECONDS,
    state::{Action, Memory, Observation, Reply, Stage, State},
};
use crate::{
    Cause, Code, Directive, GroupName, Outcome, Phase, Status, after,
    alarms::alarmed,
    lock::LockStatus,
    recovery::{Changed, HealthCheck, Recovery, Verdict},
    rollout::Record,
    step::{Context, Decision},
    upgrade::{NodePool, Task},
};
use jiff::Timestamp;
use std::time::Duration;

const POLL: Duration = Duration::from_secs(3);
/// While EKS is busy with other work.
pub(super) const SLOW_POLL: Duration = Duration::from_secs(10);

/// One decision in the making.
pub(super) struct Round<'a, 'c> {
    pub record: &'a Record,
    pub state: &'a mut State,
    pub memory: &'a mut Memory,
    pub check: HealthCheck<'c>,
    pub now: Timestamp,
    pub directive: Directive,
    pub decision: Decision<Action>,
    /// What the last round left in [`State::doubt_since`].
    doubted_since: Option<Timestamp>,
}

pub(super) enum Next {
    /// With what is in the way, if anything.
    Wait(Option<String>),
    Enter(Stage),
    End(Outcome),
}

pub fn decide(
    record: &Record,
    (state, memory): (&mut State, &mut Memory),
    seen: Option<Observation>,
    check: HealthCheck,
    Context { now, directive, failure }: Context,
) -> Decision<Action> {
    let decision = Decision { recheck: POLL, ..Decision::default() };
    let doubted_since = state.doubt_since.take_if(|_| seen.is_some());
    let mut round = Round { record, state, memory, check, now, directive, decision, doubted_since };
    if matches!(round.state.stage, Stage::Ending { .. }) {
        round.finish(seen.as_ref());
    } else {
        let next = match (round.state.denied_since.is_final(failure, now), failure) {
            (true, Some(failure)) => round.fail(failure.cause()),
            _ => round.advance(seen.as_ref()),
        };
        // A stop comes after one more look, because the work may have ended meanwhile.
        match (next, directive.stop_by()) {
            (Next::End(outcome), _) => round.end(outcome),
            (Next::Enter(stage), _) => {
                (round.state.stage, round.decision.recheck) = (stage, Duration::ZERO)
            }
            (Next::Wait(_), Some(_)) => round.end(round.stopped()),
            (Next::Wait(blocker), None) => round.decision.blocked(blocker),
        }
        round.decision.blocked(failure.map(|it| it.text.clone()));
    }
    round.report()
}

/// Books the reply to an action.
pub fn acknowledge(
    state: &mut State,
    action: &Action,
    reply: Reply,
    decision: &mut Decision<Action>,
) {
    if matches!(action, Action::WritePool(_) | Action::Uncordon(_)) {
        if let (Action::Uncordon(node), Reply::Done) = (action, &reply) {
            state.cordoned.remove(node);
        }
        return decision.soon();
    }
    match reply {
        Reply::Accepted(update) => {
            (state.stage, state.unanswered) = (Stage::Following { update: update.id }, 0);
            return decision.at_once();
        }
        Reply::Lost | Reply::Done => return,
        Reply::Refused => {}
        Reply::Busy(why) => {
            (decision.progress.phase, decision.progress.blocker) = (Phase::Waiting, Some(why));
            decision.recheck = SLOW_POLL;
        }
    }
    state.unanswered = state.unanswered.saturating_sub(1);
    state.standing.updating_to.take_if(|_| state.unanswered == 0);
}

impl Round<'_, '_> {
    fn advance(&mut self, seen: Option<&Observation>) -> Next {
        let (stage, alarm) = (self.state.stage.clone(), alarmed(self.check.firing));
        let has_begun = !matches!(stage, Stage::Starting { .. });
        if has_begun {
            self.state.alarm = self.state.alarm.take().or(alarm);
        }
        if let (LockStatus::Taken(why), true) = (self.check.lock, has_begun) {
            return Next::End(self.outcome(Status::Stopped, Cause::new(Code::Superseded, why)));
        }
        let is_eks = matches!(self.state.task, Task::Hop { .. } | Task::Addon { .. });
        if let Some(seen) = seen {
            // A hop's start writes the holds itself.
            if has_begun || !matches!(self.state.task, Task::Hop { .. }) {
                self.renew_holds(&seen.pools);
            }
            // Add-ons would no longer fit, and every new node would count as old again.
            let moved = seen.served.and_then(|it| self.state.standing.check_control_plane(it));
            if let Some(cause) = moved.filter(|_| !matches!(self.state.task, Task::Hop { .. })) {
                return self.doubt(cause, LAG_SECONDS);
            }
        }
        match (stage, seen) {
            (Stage::Checking { recovery }, _) if is_eks => self.check_update(recovery, seen),
            (Stage::Checking { recovery }, _) => self.check_nodes(recovery, seen),
            (_, None) | (Stage::Ending { .. }, _) => Next::Wait(None),
            (Stage::Starting { until }, Some(seen)) if is_eks => self.start_update(until, seen),
            (Stage::Starting { until }, Some(seen)) => self.start_replacing(until, seen),
            (Stage::Following { .. }, Some(seen)) => self.follow_update(seen),
            (Stage::Verifying, Some(seen)) => self.verify_update(seen),
            (Stage::Replacing { progressed, short_since }, Some(seen)) => {
                self.replace(progressed, short_since, seen)
            }
        }
    }

    /// What to do in place of starting, if this is not the time.
    pub fn hold_back(&mut self, until: Timestamp) -> Option<Next> {
        let cause = match (self.check.lock, self.check.cluster) {
            (LockStatus::Taken(why), _) => Cause::new(Code::ClusterBusy, why),
            (LockStatus::Unknown(why), _) => Cause::new(Code::NoClusterAccess, why),
            (_, Some(Err(why))) => Cause::new(Code::NoClusterAccess, why),
            _ if self.directive != Directive::Proceed => return Some(Next::Wait(None)),
            _ => alarmed(self.check.firing)?,
        };
        Some(self.wait_to_start(cause, until))
    }

    pub fn wait_to_start(&self, cause: Cause, until: Timestamp) -> Next {
        match self.now < until {
            true => Next::Wait(Some(cause.message)),
            false => {
                self.fail(cause.between(&format!("{} never had its turn.", self.state.subject), ""))
            }
        }
    }

    /// Fails once readings have shown `cause` for so long that none of them can be stale.
    pub fn doubt(&mut self, cause: Cause, seconds: u32) -> Next {
        let since = *self.state.doubt_since.insert(self.doubted_since.unwrap_or(self.now));
        if self.now < after(since, seconds) {
            Next::Wait(Some(cause.message))
        } else {
            self.fail(cause)
        }
    }

    /// The health check, the bake and the alarms. `done` is the message of a success.
    pub fn judge(
        &mut self,
        mut recovery: Recovery,
        changed: Option<&Changed>,
        done: String,
    ) -> Next {
        let verdict = self.check.judge(&mut recovery, changed, self.now, &mut self.decision);
        self.state.stage = Stage::Checking { recovery };
        match (verdict, self.state.alarm.clone()) {
            (_, Some(cause)) | (Verdict::Failed(cause, _), _) => self.fail(cause),
            (Verdict::Waiting, None) => Next::Wait(None),
            (Verdict::Passed, None) => {
                Next::End(self.outcome(Status::Succeeded, Cause::new(Code::Upgraded, done)))
            }
        }
    }

    /// A tool that owns a pool may have undone our hold. A pool's own step sees to its own.
    pub fn renew_holds(&mut self, pools: &[NodePool]) {
        // Another upgrade may be releasing them.
        if matches!(self.check.lock, LockStatus::Taken(_)) {
            return;
        }
        let State { standing, subject, .. } = &*self.state;
        let is_ours = |name: &String| {
            standing.held.contains(name) && GroupName::NodePool(name.clone()) != *subject
        };
        let ours = Vec::from_iter(pools.iter().map(|it| it.name.clone()).filter(is_ours));
        self.set_holds(pools, &ours, true);
    }

    /// Writes each of the pools whose drift is not as `is_on` asks. True if none had to be.
    pub fn set_holds(&mut self, pools: &[NodePool], names: &[String], is_on: bool) -> bool {
        let mut is_settled = true;
        for name in names {
            let pool = pools.iter().find(|it| it.name == *name);
            let change = pool.and_then(|it| it.with_hold(is_on));
            // It counts as held from before our write until a reading shows it released.
            match pool.is_some() && (is_on || change.is_some()) {
                true => self.state.standing.held.insert(name.clone()),
                false => self.state.standing.held.remove(name),
            };
            if let Some(change) = change {
                self.decision.actions.push(Action::WritePool(change));
                is_settled = false;
            }
        }
        is_settled
    }

    pub fn fail(&self, cause: Cause) -> Next {
        Next::End(self.outcome(Status::Failed, cause))
    }

    pub fn outcome(&self, status: Status, cause: Cause) -> Outcome {
        let left = self.check.monitor.leftover().filter(|_| status != Status::Succeeded);
        cause.about([&self.state.subject]).ends(status).leaving(&self.state.subject, left)
    }

    fn report(mut self) -> Decision<Action> {
        let (State { stage, total, left, .. }, progress) =
            (&*self.state, &mut self.decision.progress);
        (progress.total, progress.replaced) = (*total, total.saturating_sub(*left));
        progress.phase = match stage {
            _ if self.decision.outcome.is_some() => Phase::Finished,
            Stage::Starting { .. } | Stage::Replacing { .. }
                if self.directive == Directive::Pause =>
            {
                Phase::Paused
            }
            Stage::Starting { .. } if progress.blocker.is_some() => Phase::Waiting,
            Stage::Starting { .. } => Phase::Pending,
            Stage::Following { .. } => Phase::Updating,
            Stage::Replacing { .. } => Phase::Replacing,
            Stage::Checking { recovery } if recovery.is_baking() => Phase::Baking,
            Stage::Verifying | Stage::Checking { .. } => Phase::Verifying,
            Stage::Ending { .. } => Phase::Restoring,
        };
        self.decision.baseline = self.check.monitor.baseline.take_unsaved();
        self.decision
    }
}
