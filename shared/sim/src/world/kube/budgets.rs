//! The disruption controller, and the eviction API's use of it.

use crate::world::state::{Control, Counts, State, is_serving};
use noderoll_core::{
    Amount,
    drain::Eviction,
    kube::{Kind, Pdb, PdbStatus, Phase, Pod, Workload},
};
use std::{collections::BTreeMap, sync::Arc};

fn share(amount: Amount, total: u32) -> u32 {
    match amount {
        Amount::Count(count) => count,
        Amount::Percent(percent) => (u64::from(total) * u64::from(percent)).div_ceil(100) as u32,
    }
}

impl State {
    /// Adds a budget whose pods do not exist yet.
    pub(super) fn open_budget(&mut self, budget: Pdb) -> usize {
        let known_failure = budget.status.sync_failure.clone();
        let budget = self.kube.store.put_as(budget);
        let budgets = &mut self.kube.budgets;
        let index = budgets.all.len();
        let keys = budgets.by_label.entry(budget.meta.namespace.clone()).or_default();
        let labels = budget.selector.iter().flat_map(|selector| selector.labels.iter());
        let filed = |(key, value): &(&str, &str)| {
            keys.get(*key).and_then(|it| it.get(*value)).map(Vec::len)
        };
        let (key, value) = labels.min_by_key(filed).unwrap_or_default();
        keys.entry(key.into()).or_default().entry(value.into()).or_default().push(index);
        budgets.all.push(Counts {
            budget,
            known_failure,
            healthy: 0,
            controllers: BTreeMap::new(),
        });
        budgets.changed.insert(index);
        self.stir();
        index
    }

    pub(super) fn add_budget(&mut self, budget: Pdb) {
        let index = self.open_budget(budget);
        let budgets = &mut self.kube.budgets;
        for tracked in self.kube.pods.values_mut() {
            if budgets.selects(index, &tracked.pod) {
                tracked.budgets.push(index);
                budgets.register(index, tracked.controller, true);
                if is_serving(&tracked.pod) {
                    budgets.count_health(index, true);
                }
            }
        }
    }

    pub(super) fn remove_budget(&mut self, namespace: &str, name: &str) {
        let key = (namespace.into(), name.into());
        self.kube.store.remove(Kind::Pdb, &key);
        let budgets = &mut self.kube.budgets;
        for (index, counts) in budgets.all.iter_mut().enumerate() {
            if counts.budget.meta.key() == key {
                // An index is for ever, so it stays as a nameless budget that selects nothing.
                counts.budget = Arc::default();
                counts.controllers.clear();
                budgets.changed.remove(&index);
                self.kube.pods.values_mut().for_each(|pod| pod.budgets.retain(|i| *i != index));
            }
        }
    }

    /// The replicas that the pods' controllers ask for, or why that cannot be known.
    fn expected_scale(&self, counts: &Counts) -> Result<u32, String> {
        let mut scales = BTreeMap::new();
        for controller in counts.controllers.keys().map(|i| &self.kube.controllers.all[*i]) {
            let Some(owner) = &controller.prototype.meta.owner else { continue };
            if controller.control == Control::Daemon || matches!(&*owner.kind, "Job" | "Node") {
                let kind = owner.kind.to_ascii_lowercase();
                return Err(format!("{kind}s does not implement the scale subresource"));
            }
            let deployment = (controller.deployment.as_ref())
                .and_then(|key| self.kube.store.get::<Workload>(Kind::Deployment, key));
            scales.insert(
                &controller.reference,
                deployment.map_or(controller.desired, |d| d.replicas),
            );
        }
        Ok(scales.into_values().fold(0, u32::saturating_add))
    }

    pub(super) fn budget_status(&self, index: usize) -> PdbStatus {
        let counts = &self.kube.budgets.all[index];
        let budget = &counts.budget;
        let wanted = match (&counts.known_failure, budget.max_unavailable, budget.min_available) {
            (Some(failure), ..) => Err(failure.clone()),
            (_, Some(most), _) => {
                self.expected_scale(counts).map(|all| (all, all.saturating_sub(share(most, all))))
            }
            (_, _, Some(Amount::Count(least))) => Ok((counts.controllers.values().sum(), least)),
            (_, _, Some(least)) => self.expected_scale(counts).map(|all| (all, share(least, all))),
            (_, None, None) => Ok((0, 0)),
        };
        let observed_generation = budget.meta.generation;
        let signed = |count: u32| i32::try_from(count).unwrap_or(i32::MAX);
        match wanted {
            Ok((expected, desired)) => PdbStatus {
                observed_generation,
                disruptions_allowed: match expected {
                    0 => 0,
                    _ => signed(counts.healthy.saturating_sub(desired)),
                },
                current_healthy: signed(counts.healthy),
                desired_healthy: signed(desired),
                expected_pods: signed(expected),
                sync_failure: None,
            },
            // The controller only zeroes what is allowed, and leaves the other counts alone.
            Err(failure) => PdbStatus {
                disruptions_allowed: 0,
                sync_failure: Some(failure),
                ..budget.status.clone()
            },
        }
    }

    pub(super) fn publish_budgets(&mut self) {
        for index in std::mem::take(&mut self.kube.budgets.changed) {
            let status = self.budget_status(index);
            let budget = &mut self.kube.budgets.all[index].budget;
            if budget.status != status {
                *budget = self.kube.store.put_as(Pdb { status, ..Pdb::clone(budget) });
            }
        }
    }

    /// What the pod's budgets say to evicting it.
    pub(super) fn consult_budgets(&self, pod: &Pod) -> Eviction {
        let exempt = matches!(pod.phase, Phase::Pending | Phase::Succeeded | Phase::Failed);
        if exempt || pod.meta.deleted.is_some() {
            return Eviction::Accepted;
        }
        let index = match self.kube.pods[&pod.meta.key()].budgets[..] {
            [] => return Eviction::Accepted,
            [index] => index,
            _ => return Eviction::SeveralBudgets,
        };
        let (budget, status) = (&self.kube.budgets.all[index].budget, self.budget_status(index));
        let (has, needs) = (status.current_healthy, status.desired_healthy);
        let costs_nothing =
            !pod.ready && (budget.always_evict_unhealthy || has >= needs && needs > 0);
        if costs_nothing || status.disruptions_allowed > 0 {
            return Eviction::Accepted;
        }
        let name = &budget.meta.name;
        Eviction::Blocked(match status.sync_failure {
            Some(_) => {
                format!("The disruption budget {name} is still being processed by the server.")
            }
            None => format!(
                "The disruption budget {name} needs {needs} healthy pods and has {has} currently"
            ),
        })
    }

    pub(super) fn evict(&mut self, pod: &Pod, grace_seconds: Option<u32>) -> Eviction {
        let scripted = self.kube.eviction_answers.get(&pod.meta.namespace).cloned();
        let answer = scripted.unwrap_or_else(|| self.consult_budgets(pod));
        if answer == Eviction::Accepted {
            self.delete_pod(pod, grace_seconds);
        }
        answer
    }
}
