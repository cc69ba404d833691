//! What a budget allows now, and what it would allow with every pod healthy.
//!
//! The arithmetic follows Kubernetes' disruption controller and eviction handler.

use super::scene::Scene;
use crate::{
    Amount,
    kube::{Pdb, PdbStatus, Pod, Selector, TEMPLATE_HASH_LABEL, WorkloadKind},
};
use std::collections::BTreeMap;

/// Labels that Kubernetes' own controllers add to a template's, and never change.
const STAMPED_LABELS: [&str; 4] = [
    TEMPLATE_HASH_LABEL,
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];

pub(super) struct Allowance {
    /// The cluster's own figures where they are current, or else ours.
    pub now: PdbStatus,
    /// The most pods that can be healthy once every controller has settled.
    pub most_healthy: i32,
    /// The pods that must stay healthy then.
    pub must_stay: i32,
    /// Why the controller allows nothing however many pods are healthy.
    pub defect: Option<String>,
    /// The controller that manages the budget, or decides which pods it counts.
    pub operator: Option<String>,
}

/// The selected pods of one controller.
#[derive(Default)]
struct Family {
    /// The controller's replicas, where known.
    scale: Option<i32>,
    /// The selector takes every pod that the controller makes.
    whole: bool,
    alive: i32,
}

impl Allowance {
    /// `pods` are all that the budget selects.
    pub fn of<'a>(budget: &Pdb, pods: &[&'a Pod], scene: &Scene<'a>) -> Self {
        let everything = Selector::default();
        let selector = budget.selector.as_ref().unwrap_or(&everything);
        let mut families = BTreeMap::<(&str, &str), Family>::new();
        let (mut bare, mut operator, mut unscalable) = (0, budget.meta.owner_reference(), None);
        for &pod in pods {
            let alive = i32::from(!pod.is_finished() && !pod.is_terminating());
            let Some(owner) = pod.meta.owner.as_deref() else {
                bare += alive;
                continue;
            };
            let workload = scene.workload_of(pod);
            let key = workload.map_or((&*owner.kind, &*owner.name), |workload| {
                (workload.kind.kind().name(), &*workload.meta.name)
            });
            let family = families.entry(key).or_default();
            family.alive += alive;
            family.scale = workload.map(|workload| count(workload.replicas));
            family.whole = workload.is_some_and(|it| selector.matches(&it.template.labels));
            if pod.is_daemon() || pod.meta.is_owned_by("Job") {
                unscalable.get_or_insert(pod);
            } else if operator.is_some() {
                continue;
            } else if let Some(direct) = scene.owner_of(&pod.meta) {
                operator = is_relabelled(pod, &direct.template.labels, selector).then(|| {
                    let above = workload.and_then(|it| it.meta.owner_reference());
                    above.unwrap_or_else(|| scene.source_of(pod))
                });
            } else if WorkloadKind::of(owner).is_none()
                && !matches!(&*owner.kind, "ReplicationController" | "Node")
            {
                operator = pod.meta.owner_reference();
            }
        }

        let reported = Some(&budget.status)
            .filter(|status| !budget.is_stale() && **status != PdbStatus::default());
        let by_scale = budget.max_unavailable.is_some()
            || matches!(budget.min_available, Some(Amount::Percent(_)));
        let scales = families.values().map(|family| family.scale.unwrap_or(family.alive));
        let expected = match reported {
            Some(status) if status.sync_failure.is_none() => status.expected_pods,
            _ if by_scale => scales.fold(0, i32::saturating_add),
            _ => count(pods.len()),
        };
        let must_stay = must_stay(budget, expected);

        let settled = families.values().map(|family| match family.scale {
            Some(scale) if family.whole => scale,
            _ => family.alive,
        });
        let mut most_healthy = settled.fold(bare, i32::saturating_add);
        if families.values().any(|family| family.scale.is_none()) {
            // The controller counted replicas or pods that we were not shown.
            let unseen = if by_scale { expected.saturating_add(bare) } else { expected };
            let dead = pods.iter().filter(|pod| !by_scale && pod.is_finished()).count();
            most_healthy = most_healthy.max(unseen - count(dead));
        }

        let defect = match unscalable.filter(|_| by_scale) {
            _ if !by_scale && budget.min_available.is_none() => {
                Some("it sets neither minAvailable nor maxUnavailable".to_owned())
            }
            Some(pod) => Some(format!(
                "it counts replicas but selects a pod of {}, which has none",
                scene.source_of(pod)
            )),
            None if by_scale && families.is_empty() => {
                Some("it counts replicas but selects only pods that have no controller".to_owned())
            }
            None => (budget.status.sync_failure.as_ref())
                .filter(|cause| cause.contains("scale subresource"))
                .map(|cause| format!("Kubernetes cannot count its pods ({cause})")),
        };
        let now = reported.cloned().unwrap_or_else(|| {
            let healthy = count(pods.iter().filter(|pod| pod.is_healthy()).count());
            let counted = defect.is_none() && expected > 0;
            PdbStatus {
                disruptions_allowed: if counted { (healthy - must_stay).max(0) } else { 0 },
                current_healthy: healthy,
                desired_healthy: if counted { must_stay } else { 0 },
                expected_pods: expected,
                ..PdbStatus::default()
            }
        });
        Self { now, most_healthy, must_stay, defect, operator }
    }

    /// How many pods can be away at once at best.
    pub fn slack(&self) -> i32 {
        if self.defect.is_some() { 0 } else { self.most_healthy.saturating_sub(self.must_stay) }
    }
}

/// Whether evicting the pod takes one of the budget's allowed disruptions.
pub(super) fn spends_budget(pod: &Pod, budget: &Pdb, status: &PdbStatus) -> bool {
    let met = status.current_healthy >= status.desired_healthy && status.desired_healthy > 0;
    !pod.bypasses_budgets() && (pod.ready || !(budget.always_evict_unhealthy || met))
}

/// "minAvailable 1".
pub(super) fn rule(budget: &Pdb) -> String {
    match (budget.max_unavailable, budget.min_available) {
        (Some(most), _) => format!("maxUnavailable {most}"),
        (None, Some(least)) => format!("minAvailable {least}"),
        (None, None) => "no limit set".to_owned(),
    }
}

pub(super) fn must_stay(budget: &Pdb, expected: i32) -> i32 {
    let total = expected.max(0).unsigned_abs();
    match (budget.max_unavailable, budget.min_available) {
        (Some(most), _) => count(total.saturating_sub(most.of(total))),
        (None, Some(least)) => count(least.of(total)),
        (None, None) => 0,
    }
}

/// Database operators select their primary by a label that they move when its node is cordoned.
fn is_relabelled(pod: &Pod, template: &crate::kube::Labels, selector: &Selector) -> bool {
    let keys = selector.labels.iter().map(|(key, _)| key);
    (keys.chain(selector.expressions.iter().map(|wanted| wanted.key.as_str())))
        .any(|key| !STAMPED_LABELS.contains(&key) && pod.meta.labels.get(key) != template.get(key))
}

fn count(number: impl TryInto<i32>) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}
