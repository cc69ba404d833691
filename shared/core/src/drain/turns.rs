//! Whose turn it is to ask a disruption budget, among all the drains of one worker.
//!
//! Two evictions at once under one budget collide in the API server, which then sleeps for half
//! a second. And when a budget opens, only as many should ask as it allows.

use crate::kube::{Budget, Key, Pod};
use jiff::{SignedDuration, Timestamp};
use std::{collections::HashMap, sync::Arc};

/// A budget that looks closed is still asked this often, in case our view of it is stale.
const PROBE_EVERY: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Turns(HashMap<Key, Turn>);

struct Turn {
    seen: Arc<Budget>,
    /// Disruptions that `seen` still allows, less those that we have used since.
    left: i32,
    taken: bool,
    probe_at: Timestamp,
}

pub(super) enum Gate {
    Open,
    Taken,
    Closed { probe_at: Timestamp },
}

impl Turns {
    pub(super) fn gate(&mut self, budget: &Arc<Budget>, now: Timestamp) -> Gate {
        let allowed = if budget.is_stale() { 0 } else { budget.status.disruptions_allowed };
        let fresh = || Turn {
            seen: Arc::clone(budget),
            left: allowed,
            taken: false,
            probe_at: now + PROBE_EVERY,
        };
        let turn = self.0.entry(budget.meta.key()).or_insert_with(fresh);
        if turn.taken {
            return Gate::Taken;
        }
        if !Arc::ptr_eq(&turn.seen, budget) {
            *turn = fresh();
        }
        if turn.left > 0 || now >= turn.probe_at {
            Gate::Open
        } else {
            Gate::Closed { probe_at: turn.probe_at }
        }
    }

    pub(super) fn take(&mut self, budget: &Key, now: Timestamp) {
        if let Some(turn) = self.0.get_mut(budget) {
            (turn.taken, turn.probe_at) = (true, now + PROBE_EVERY);
        }
    }

    /// `granted` is absent if the budget gave no answer.
    pub fn give_back(&mut self, budget: &Key, granted: Option<bool>) {
        let Some(turn) = self.0.get_mut(budget) else { return };
        turn.taken = false;
        match granted {
            Some(true) => turn.left = turn.left.saturating_sub(1),
            Some(false) => turn.left = 0,
            None => {}
        }
    }
}

/// The API server lets an unready pod go without spending the budget.
pub(super) fn goes_free(pod: &Pod, budget: &Budget) -> bool {
    let status = &budget.status;
    let is_met = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
    pod.bypasses_budgets() || (!pod.ready && (budget.always_evict_unhealthy || is_met))
}
