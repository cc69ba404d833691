//! The trial of the first new node.
//!
//! With a surge, the old node whose pods test it is kept, drained, until the trial is over. A bad
//! image then costs no node at all.

use super::{
    Drain, after,
    ailing::describe,
    gate::CANARY_STRIKES,
    planner::{Failure, Turn},
    roster::Seat,
    state::{Stage, Trial},
};
use crate::{code::Code, outcome::Cause};

const MOST_MOVED: usize = 30;
/// For a controller to replace evicted pods. A workload still smaller by then was scaled down.
const RECREATE_SECONDS: u32 = 30;

impl<'a> Turn<'a> {
    pub fn trial(&self) -> Option<&Trial> {
        if let Stage::Canary(trial) = &self.run.stage { Some(trial) } else { None }
    }

    fn trial_mut(&mut self) -> Option<&mut Trial> {
        if let Stage::Canary(trial) = &mut self.run.stage { Some(trial) } else { None }
    }

    fn canary_is_up(&self) -> bool {
        !self.is_short()
            && self.roster.awaited().next().is_none()
            && self.roster.seats.iter().any(|seat| seat.new && seat.serves())
    }

    pub fn trial_needs_donor(&self) -> bool {
        let unused = |trial: &Trial| {
            trial.drained.is_none()
                && trial.donor.as_ref().is_none_or(|id| self.roster.get(id).is_some())
        };
        let whole = !self.is_short() && self.roster.awaited().next().is_none();
        self.trial().is_some_and(unused)
            && self.roster.retiring().next().is_none()
            && if self.run.window.surge > 0 { self.canary_is_up() } else { whole }
    }

    pub fn enlist_donor(&mut self, seat: &Seat) {
        let census = self.view.cluster.ok();
        let Some(trial) = self.trial_mut() else { return };
        trial.donor = Some(seat.id().to_owned());
        trial.moved.clear();
        let Some((census, node)) = census.zip(seat.node_name()) else { return };
        for workload in census.workloads_on(node) {
            if trial.moved.len() < MOST_MOVED {
                trial.moved.insert(workload.to_string(), census.ready_pods(workload));
            }
        }
    }

    pub fn judge_canary(&mut self) -> Result<(), Failure> {
        let (Some(mut trial), Ok(census)) = (self.trial().cloned(), self.view.cluster) else {
            return Ok(());
        };
        let (roster, now) = (self.roster, self.now);
        if trial.canary.as_ref().is_none_or(|id| roster.get(id).is_none()) {
            trial.canary = roster.awaited().next().map(|seat| seat.id().to_owned());
        }
        let emptied = match trial.donor.as_ref().map(|id| roster.get(id)) {
            None => roster.unwanted().next().is_none(),
            Some(None) => true,
            Some(Some(donor)) => (donor.node_name().and_then(|node| self.memory.drains.get(node)))
                .is_some_and(|drain| matches!(drain, Drain::Done(_))),
        };
        if emptied {
            trial.drained.get_or_insert(now);
        }
        let ailing = self.ailing_workloads().into_values().max_by_key(|pod| self.has_faltered(pod));
        let fault = roster.awaited().next().map(Seat::complaint).or(ailing.map(describe));
        let is_unasked =
            |node| self.spec.control_plane.is_some() && !self.view.api_servers.contains_key(node);
        let is_unseen = roster.awaited().filter_map(Seat::node_name).any(is_unasked);
        let faltered =
            !(self.canary_is_up() || is_unseen) || ailing.is_some_and(|pod| self.has_faltered(pod));
        let recreated = trial.drained.is_some_and(|at| {
            now >= after(at, RECREATE_SECONDS)
                || trial.moved.iter().all(|(name, before)| census.ready_pods(name) >= *before)
        });
        let well = self.canary_is_up() && fault.is_none();
        if trial.baking_since.is_some() && faltered {
            trial.baking_since = None;
            self.run.strikes += 1;
            if self.run.strikes >= CANARY_STRIKES {
                let fault = fault.unwrap_or_else(|| "it was terminated".to_owned());
                let message = format!("The canary did not stay well while baking: {fault}.");
                let canary = trial.canary.iter().map(|id| format!("Instance/{id}"));
                return Err(Failure::Gate(Cause::new(Code::CanaryUnstable, message).about(canary)));
            }
        } else if well && recreated && trial.baking_since.is_none() {
            trial.baking_since = Some(now);
            self.run.last_progress = now;
        } else if let Some(fault) = fault {
            self.plan.blocked(|| format!("{fault}."));
        }
        let baked = trial.baking_since.map(|since| after(since, self.spec.settings.bake_seconds));
        if well && baked.is_some_and(|baked| now >= baked) {
            let new = roster.node_names(|seat| seat.new);
            self.run.proven = trial.moved.keys().any(|moved| census.is_ready_on(moved, &new));
            self.run.strikes = 0;
            self.run.enter(Stage::Replacing, now);
            return Ok(());
        }
        baked.into_iter().for_each(|baked| self.plan.by(baked, now));
        self.run.stage = Stage::Canary(trial);
        Ok(())
    }
}
