//! Whose turn it is to ask a disruption budget, among all the drains of one worker.
//!
//! Two evictions at once under one budget collide in the API server, which then sleeps for half
//! a second. And when a budget opens, only as many should ask as it allows.

use crate::kube::{Key, Pdb, Pod};
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use std::{collections::BTreeMap, sync::Arc};

/// A budget that looks closed is still asked this often, in case our view of it is stale.
const PROBE_EVERY: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct PdbPermits {
    permits: HashMap<Key, Permit>,
    /// By node, the pods that came back and will end with it. Their budgets count them once ready.
    staying: BTreeMap<String, Vec<Arc<Pod>>>,
}

struct Permit {
    seen: Arc<Pdb>,
    /// Disruptions that `seen` still allows, less those that we have used since.
    left: i32,
    taken: bool,
    probe_at: Timestamp,
}

pub(super) enum Permission {
    Open,
    Taken,
    Closed { probe_at: Timestamp },
}

impl PdbPermits {
    pub(super) fn ask(&mut self, budget: &Arc<Pdb>, now: Timestamp) -> Permission {
        let allowed = if budget.is_stale() { 0 } else { budget.status.disruptions_allowed };
        let fresh = || Permit {
            seen: Arc::clone(budget),
            left: allowed,
            taken: false,
            probe_at: now + PROBE_EVERY,
        };
        let permit = self.permits.entry(budget.meta.key()).or_insert_with(fresh);
        if permit.taken {
            return Permission::Taken;
        }
        if !Arc::ptr_eq(&permit.seen, budget) {
            *permit = fresh();
        }
        if permit.left > 0 || now >= permit.probe_at {
            Permission::Open
        } else {
            Permission::Closed { probe_at: permit.probe_at }
        }
    }

    pub(super) fn take(&mut self, budget: &Key, now: Timestamp) {
        if let Some(permit) = self.permits.get_mut(budget) {
            (permit.taken, permit.probe_at) = (true, now + PROBE_EVERY);
        }
    }

    pub(super) fn set_staying(&mut self, node: &str, pods: Vec<Arc<Pod>>) {
        match pods.is_empty() {
            true => self.staying.remove(node),
            false => self.staying.insert(node.to_owned(), pods),
        };
    }

    /// The pods that drains of other nodes have left to end there.
    pub fn staying_beside(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> {
        self.staying.iter().filter(move |(other, _)| *other != node).flat_map(|(_, pods)| pods)
    }

    /// The pod has ended, or its node is back in service.
    pub fn forget_staying(&mut self, pod: &Pod) {
        self.staying.values_mut().for_each(|pods| pods.retain(|it| it.meta.uid != pod.meta.uid));
    }

    /// `granted` is absent if the budget gave no answer.
    pub fn give_back(&mut self, budget: &Key, granted: Option<bool>) {
        let Some(permit) = self.permits.get_mut(budget) else { return };
        permit.taken = false;
        match granted {
            Some(true) => permit.left = permit.left.saturating_sub(1),
            Some(false) => permit.left = 0,
            None => {}
        }
    }
}

/// The API server lets an unready pod go without spending the budget.
pub(super) fn goes_free(pod: &Pod, budget: &Pdb) -> bool {
    let status = &budget.status;
    let is_met = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
    pod.bypasses_budgets() || (!pod.ready && (budget.always_evict_unhealthy || is_met))
}
