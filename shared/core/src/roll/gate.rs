//! Whether new nodes work: they join, they can be launched at all, and moved pods run on them.

use super::{
    after,
    ailing::describe,
    planner::{Failure, Turn},
    state::Stage,
};
use crate::{
    code::Code,
    outcome::Cause,
    text::{some_of, span},
};

/// Only so many clocks are stored. The others start as these stop.
const MOST_CLOCKS: usize = 16;
/// Auto Scaling tries other zones and instance types straight after a failed launch.
const RELAUNCH_SECONDS: u32 = 30;
/// EC2's clock and ours.
const SKEW_SECONDS: u32 = 5;
/// No new drain starts while a workload has been down on the new nodes for this long.
const HESITATE_SECONDS: u32 = 120;
/// Between searches of the whole cluster for a first ailing workload, once the new nodes work.
const ROUTINE_SECONDS: u32 = 5;
/// A canary may vanish before joining, or falter while baking, this many times.
pub(super) const CANARY_STRIKES: u32 = 3;

/// What the moved workloads say about going on.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Caution {
    pub hold_drains: bool,
    pub hold_terminations: bool,
}

impl<'a> Turn<'a> {
    pub fn check_alarms(&self) -> Result<(), Failure> {
        alarmed(self.view.firing).map_or(Ok(()), |cause| Err(Failure::Gate(cause)))
    }

    pub fn check_launches(&mut self) -> Result<(), Failure> {
        if !self.is_short() {
            return Ok(());
        }
        let launches = || {
            self.view.activities.iter().filter(|activity| {
                !activity.description.starts_with("Terminating")
                    && after(activity.started, SKEW_SECONDS) >= self.run.began
            })
        };
        let worked = launches().filter(|a| a.failure.is_none()).map(|a| a.started).max();
        let failures = launches().filter(|a| Some(a.started) >= worked);
        let first = failures.filter_map(|a| Some((a.started, a.failure.as_ref()?))).min();
        self.plan.by(after(self.now, 2), self.now);
        let Some((since, why)) = first else { return Ok(()) };
        let reason =
            format!("Auto Scaling cannot launch an instance: {}.", why.trim_end_matches('.'));
        if self.now >= after(since, RELAUNCH_SECONDS) {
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

    pub fn check_workloads(&mut self) -> Result<Caution, Failure> {
        let Ok(census) = self.view.cluster else { return Ok(Caution::default()) };
        let is_routine = self.run.proven
            && self.run.stage == Stage::Replacing
            && self.run.suspects.is_empty()
            && self.roster.unwanted().next().is_some();
        let can_wait =
            is_routine && self.now < after(self.memory.workloads_checked, ROUTINE_SECONDS);
        for node in self.roster.retiring().filter_map(|seat| seat.node_name()) {
            if !(can_wait && self.memory.drains.contains_key(node)) {
                self.memory.moved.extend(census.workloads_on(node).cloned());
            }
        }
        if can_wait {
            return Ok(Caution::default());
        }
        self.memory.workloads_checked = self.now;
        let ailing = self.ailing_workloads();
        let (run, now) = (&mut *self.run, self.now);
        run.suspects.retain(|workload, _| ailing.contains_key(workload.as_str()));
        for workload in ailing.keys() {
            if run.suspects.len() < MOST_CLOCKS && !run.suspects.contains_key(*workload) {
                run.suspects.insert((*workload).to_owned(), now);
            }
        }
        let on_trial = matches!(run.stage, Stage::Canary(_));
        let mut caution = Caution::default();
        for (workload, since) in &run.suspects {
            let pod = ailing[workload.as_str()];
            // Where capacity is taken away first, a pod may have to wait for the next node.
            let awaits_node = pod.node.is_none() && run.window.unavailable > 0;
            let grace = if awaits_node { self.spec.join_seconds() } else { 0 };
            let limit = self.spec.settings.pod_ready_seconds + grace;
            // A pod that is ready now is judged by its last restart, and gets its time to settle.
            let failing_at = pod.restarts.filter(|_| pod.ready).map_or(now, |it| it.last);
            if failing_at >= after(*since, limit) {
                let reason = format!(
                    "{} after {}, though {workload} was ready on the old nodes. Check the pod's \
                     events and {}, or raise PodReadyTimeoutSeconds.",
                    describe(pod),
                    span(limit.into()),
                    run.goal
                );
                let blames_image = pod.node.is_some() || on_trial;
                let cause = Cause::new(Code::PodNotReady, reason).about([&pod.pod, workload]);
                return Err(if blames_image { Failure::Gate } else { Failure::Halt }(cause));
            }
            self.plan.by(after(*since, limit), now);
            if now >= after(*since, HESITATE_SECONDS) {
                caution.hold_drains = true;
                self.plan.blocked(|| format!("{}.", describe(pod)));
            }
        }
        if !run.proven {
            let doubtful = ailing.values().any(|pod| pod.node.is_some() || pod.trouble.is_none());
            caution.hold_drains |= doubtful;
            caution.hold_terminations = doubtful;
            if !on_trial && !doubtful && !self.memory.moved.is_empty() {
                let new = self.roster.node_names(|seat| seat.new);
                run.proven = self.memory.moved.iter().any(|moved| census.is_ready_on(moved, &new));
            }
        }
        self.plan.follow_pods = caution.hold_drains || on_trial;
        Ok(caution)
    }
}

pub(super) fn alarmed(firing: &[String]) -> Option<Cause> {
    let alarms = firing.iter().map(|name| format!("Alarm/{name}"));
    let message = format!("{} is in ALARM.", some_of(alarms.clone(), 3));
    (!firing.is_empty()).then(|| Cause::new(Code::AlarmFiring, message).about(alarms))
}
