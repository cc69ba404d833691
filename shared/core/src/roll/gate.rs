//! Whether new nodes work: they can be launched at all, and they join.

use super::{
    after,
    planner::{Failure, Turn},
    state::Stage,
};
use crate::{
    code::Code,
    outcome::Cause,
    text::{some_of, span},
};

/// Only so many clocks are stored. The others start as these stop.
pub(super) const MOST_CLOCKS: usize = 16;
/// Auto Scaling tries other zones and instance types straight after a failed launch.
const RELAUNCH_SECONDS: u32 = 30;
/// Between our clock and EC2's, or the API server's.
pub(super) const SKEW_SECONDS: u32 = 5;
/// After a launch that was abandoned, as by a hook, the instance has to end first.
const ABANDONED_SECONDS: u32 = 180;
/// A launch that AWS refuses fails within this.
const REFUSED_WITHIN_SECONDS: u32 = 10;
/// A canary may vanish before joining, or falter while baking, this many times.
pub(super) const CANARY_STRIKES: u32 = 3;

impl<'a> Turn<'a> {
    pub fn check_alarms(&self) -> Result<(), Failure> {
        alarmed(self.view.firing).map_or(Ok(()), |cause| Err(Failure::Gate(cause)))
    }

    pub fn check_launches(&mut self) -> Result<(), Failure> {
        if !self.is_short() {
            return Ok(());
        }
        let launches = || {
            self.view.activities.into_iter().flatten().filter(|activity| {
                activity.is_launch() && after(activity.started, SKEW_SECONDS) >= self.run.began
            })
        };
        let worked = launches().filter(|a| a.failure.is_none()).map(|a| a.started).max();
        let failures = launches().filter(|a| Some(a.ended.unwrap_or(a.started)) > worked);
        let due = failures.filter_map(|it| {
            let ended = it.ended.unwrap_or(it.started);
            let was_refused = ended <= after(it.started, REFUSED_WITHIN_SECONDS);
            let allowance = if was_refused { RELAUNCH_SECONDS } else { ABANDONED_SECONDS };
            Some((after(ended, allowance), it.failure.as_ref()?))
        });
        let first = due.min();
        self.plan.by(after(self.now, 2), self.now);
        let Some((due, why)) = first else { return Ok(()) };
        let reason =
            format!("Auto Scaling cannot launch an instance: {}.", why.trim_end_matches('.'));
        if self.now >= due {
            return Err(Failure::Stranded(Cause::new(Code::LaunchFailed, reason)));
        }
        self.plan.progress.blocker = Some(reason);
        Ok(())
    }

    pub fn check_joins(&mut self) -> Result<(), Failure> {
        // Without Kubernetes nothing can be judged, unless its absence is itself the verdict.
        if self.view.cluster.is_err() && !self.spec.expects_downtime() {
            return Ok(());
        }
        let (run, roster, now) = (&mut *self.run, self.roster, self.now);
        let on_trial = matches!(run.stage, Stage::Canary(_));
        let vanished = run.laggards.keys().find(|id| roster.get(id).is_none()).cloned();
        run.laggards.retain(|id, _| roster.get(id).is_some_and(|seat| seat.is_awaited()));
        run.condemned.retain(|id| roster.get(id).is_some());
        for seat in roster.awaited() {
            if run.laggards.len() < MOST_CLOCKS && !run.laggards.contains_key(seat.id()) {
                run.laggards.insert(seat.id().to_owned(), now);
            }
        }
        if let Some(id) = vanished.filter(|_| on_trial) {
            run.strikes += 1;
            if run.strikes >= CANARY_STRIKES {
                let message = format!(
                    "New instances keep being terminated before they join, most recently {id}. \
                     See the group's activity history."
                );
                let cause =
                    Cause::new(Code::NodeNotJoined, message).about([format!("Instance/{id}")]);
                return Err(Failure::Gate(cause));
            }
        }
        let limit = self.spec.join_seconds();
        let Some((since, id)) = run.laggards.iter().map(|(id, at)| (*at, id.clone())).min() else {
            return Ok(());
        };
        self.plan.by(after(since, limit), now);
        let Some(seat) = roster.get(&id).filter(|_| now >= after(since, limit)) else {
            return Ok(());
        };
        run.laggards.remove(&id);
        run.condemned.insert(id);
        run.strikes += 1;
        // Among many launches, one bad host is no verdict on an image that has passed its trial.
        let forgiven = if on_trial || self.spec.control_plane.is_some() {
            0
        } else {
            (1 + run.total / 100).min(MOST_CLOCKS as u32)
        };
        if run.strikes <= forgiven {
            self.plan.at_once();
            return Ok(());
        }
        let message = format!(
            "{} after {}. Check the image, user data and node role of {}, or raise \
             JoinTimeoutSeconds.",
            seat.complaint(),
            span(limit.into()),
            run.goal
        );
        Err(Failure::Gate(Cause::new(Code::NodeNotJoined, message).about([seat.reference()])))
    }
}

pub(super) fn alarmed(firing: &[String]) -> Option<Cause> {
    let alarms = firing.iter().map(|name| format!("Alarm/{name}"));
    let message = format!("{} is in ALARM.", some_of(alarms.clone(), 3));
    (!firing.is_empty()).then(|| Cause::new(Code::AlarmFiring, message).about(alarms))
}
