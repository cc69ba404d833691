//! The trial of the first new node.
//!
//! With a surge, the old node whose pods test it is kept, drained, until the trial is over. A bad
//! image then costs no node at all.

use super::{
    after,
    gate::CANARY_STRIKES,
    planner::{Failure, Turn},
    roster::Seat,
    state::{Stage, Trial},
    workloads::Need,
};
use crate::{code::Code, health::Why, outcome::Cause};

/// Old nodes that are drained in vain before the trial goes on without a pod on the canary.
const MOST_DONORS: usize = 3;

impl<'a> Turn<'a> {
    pub fn trial(&self) -> Option<&Trial> {
        if let Stage::Canary(trial) = &self.run.stage { Some(trial) } else { None }
    }

    /// Others' launches are no part of the trial, so once the canary is known only it counts.
    fn canary_is_up(&self) -> bool {
        match self.trial().and_then(|trial| self.roster.get(trial.canary.as_ref()?)) {
            Some(canary) => canary.serves(),
            None => !self.is_growing() && self.has_new_node(),
        }
    }

    pub fn has_new_node(&self) -> bool {
        self.roster.seats.iter().any(|seat| seat.new && seat.serves())
    }

    pub fn workloads_of(&self, seat: &Seat) -> usize {
        let found = self.view.cluster.ok().zip(seat.node_name());
        found.map_or(0, |(census, node)| census.pods.workloads_on(node).count())
    }

    pub fn could_prove_canary(&self, seat: &Seat) -> bool {
        self.workloads_of(seat) > 0 && !self.was_donor(seat)
    }

    /// Its pods all went elsewhere, so it returns to service and another node is drained.
    pub fn was_donor(&self, seat: &Seat) -> bool {
        self.trial().is_some_and(|trial| {
            trial.tried.contains(seat.id()) && trial.donor.as_deref() != Some(seat.id())
        })
    }

    pub fn trial_needs_donor(&self) -> bool {
        let unused = |trial: &Trial| {
            trial.drained.is_none()
                && trial.donor.as_ref().is_none_or(|id| self.roster.get(id).is_some())
        };
        self.trial().is_some_and(unused)
            && self.roster.retiring().next().is_none()
            && if self.run.window.surge > 0 { self.canary_is_up() } else { !self.is_growing() }
    }

    pub fn enlist_donor(&mut self, seat: &Seat) {
        let can_give = !seat.is_interrupted() && !seat.member.is_warm();
        if let (Stage::Canary(trial), true) = (&mut self.run.stage, can_give) {
            trial.donor = Some(seat.id().to_owned());
        }
    }

    /// Without a surge the first donor has to go, or there would be no canary.
    pub fn is_kept_for_trial(&self, seat: &Seat) -> bool {
        self.trial().is_some_and(|trial| trial.donor.as_deref() == Some(seat.id()))
            && seat.node.is_some()
            && !seat.is_interrupted()
            && (self.run.window.surge > 0 || self.has_new_node())
    }

    pub fn judge_canary(&mut self) -> Result<(), Failure> {
        let (roster, now) = (self.roster, self.now);
        if let (Stage::Canary(trial), Ok(_)) = (&mut self.run.stage, self.view.cluster)
            && trial.canary.as_ref().and_then(|id| roster.get(id)).is_none_or(|it| it.unwanted)
        {
            trial.canary = roster.awaited().next().map(|seat| seat.id().to_owned());
        }
        let (Some(mut trial), Some(health)) = (self.trial().cloned(), self.health()) else {
            return Ok(());
        };
        let emptied = match trial.donor.as_ref().map(|id| roster.get(id)) {
            None => roster.unwanted().next().is_none(),
            Some(None) => true,
            Some(Some(donor)) => donor.node_name().is_some_and(|node| self.memory.is_drained(node)),
        };
        if emptied {
            trial.drained.get_or_insert(now);
        }

        let canary = trial.canary.as_ref().and_then(|id| roster.get(id)).filter(|it| !it.serves());
        let open = self
            .shortfalls
            .values()
            .filter(|it| it.why == Why::Starting || self.need_of(it) == Need::Itself);
        let gravest = open.max_by_key(|it| (it.on_new_node, it.why));
        let fault = canary.map(Seat::complaint).or(gravest.map(ToString::to_string));
        let is_unasked =
            |node| self.spec.control_plane.is_some() && !self.view.api_servers.contains_key(node);
        let is_unseen = canary.and_then(Seat::node_name).is_some_and(is_unasked);
        let faltered = !(self.canary_is_up() || is_unseen)
            || gravest.is_some_and(|it| it.on_new_node && it.why == Why::Faltering);
        let well = self.canary_is_up() && fault.is_none();
        let is_due = well && trial.drained.is_some() && trial.baking_since.is_none();
        // A scale-down can take away, in the middle of the bake, the pods that were to prove it.
        let is_untested = well && trial.drained.is_some() && !health.new_nodes_run_pods();

        if trial.baking_since.is_some() && faltered {
            trial.baking_since = None;
            self.run.strikes += 1;
            if self.run.strikes >= CANARY_STRIKES {
                let fault = fault.unwrap_or_else(|| "it was terminated".to_owned());
                let message = format!("The canary did not stay well while baking: {fault}.");
                let canary = trial.canary.iter().map(|id| format!("Instance/{id}"));
                return Err(Failure::Gate(Cause::new(Code::CanaryUnstable, message).about(canary)));
            }
        } else if is_due && self.is_watch_behind(&trial) {
            self.plan.soon();
        } else if is_untested
            && trial.tried.len() + 1 < MOST_DONORS
            && roster.unwanted().any(|seat| seat.serves() && self.could_prove_canary(seat))
        {
            trial.tried.extend(trial.donor.take());
            (trial.drained, trial.baking_since, self.run.last_progress) = (None, None, now);
            self.plan.at_once();
        } else if is_due {
            trial.baking_since = Some(now);
            self.run.last_progress = now;
        } else if let Some(fault) = fault {
            self.plan.blocked(|| format!("{fault}."));
        }

        let baked = trial.baking_since.map(|since| after(since, self.spec.settings.bake_seconds));
        if well && baked.is_some_and(|baked| now >= baked) {
            self.run.strikes = 0;
            self.run.enter(Stage::Replacing, now);
            return Ok(());
        }
        baked.into_iter().for_each(|baked| self.plan.by(baked, now));
        self.run.stage = Stage::Canary(trial);
        Ok(())
    }

    fn is_watch_behind(&self, trial: &Trial) -> bool {
        trial
            .donor
            .as_ref()
            .and_then(|id| self.roster.get(id))
            .is_some_and(|it| self.seems_occupied(it))
    }
}
