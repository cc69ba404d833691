//! Adds to a closed budget the unready pods that close it.

use super::Drainer;
use crate::informer::lock;
use noderoll_core::{
    closed_budgets::unready,
    drain::{NextEvictions, Why},
    kube::{Pdb, Pod},
};
use noderoll_ports::cluster::Query;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::timeout;

/// A name is not worth holding a drain up for longer.
const PATIENCE: Duration = Duration::from_secs(5);
/// For one report.
const MOST_LISTINGS: usize = 5;

/// The budgets in the way that lack healthy pods, each with its list of those.
fn short_budgets(
    plan: &mut NextEvictions,
) -> impl Iterator<Item = (&Arc<Pdb>, &mut Vec<Arc<Pod>>)> {
    plan.waiting.iter_mut().filter_map(|(_, why)| match why {
        Why::Pdb(budget, pods) if budget.status.current_healthy < budget.status.expected_pods => {
            Some((&*budget, pods))
        }
        _ => None,
    })
}

impl Drainer {
    /// While a drain runs: only for the budget that it reports, and only once that stays closed.
    /// True if there is such a budget.
    pub(super) async fn explain_blocker(&self, plan: &mut NextEvictions, may_list: bool) -> bool {
        let (closed, Some((budget, pods))) =
            (&self.shared.closed_budgets, short_budgets(plan).next())
        else {
            return false;
        };
        let is_due = lock(closed).is_due(budget, may_list.into(), self.clock.now());
        if is_due {
            let listed = self.list_unready(budget).await;
            lock(closed).note(budget, listed);
        }
        *pods = lock(closed).pods_of(budget).to_vec();
        true
    }

    /// For a report: from fresh listings.
    pub(super) async fn explain_all(&self, plan: &mut NextEvictions) {
        let mut listed = BTreeMap::new();
        for (budget, pods) in short_budgets(plan) {
            let key = budget.meta.key();
            if !listed.contains_key(&key) && listed.len() < MOST_LISTINGS {
                listed.insert(key.clone(), self.list_unready(budget).await);
            }
            *pods = listed.get(&key).cloned().unwrap_or_default();
        }
    }

    async fn list_unready(&self, budget: &Pdb) -> Vec<Arc<Pod>> {
        let listed = timeout(PATIENCE, self.read(Query::pods_under(budget))).await;
        unready(budget, listed.ok().and_then(Result::ok).unwrap_or_default())
    }
}
