//! What keeps a node from emptying at this moment.

use super::{
    allowance::{rule, spends_budget},
    budgets::overlap,
    coverage::Coverage,
    scene::must_leave,
};
use crate::{
    Code, Finding, Severity,
    closed_budgets::{because_of, unready},
    kube::{Pdb, Pod},
    span,
};
use jiff::Timestamp;
use std::sync::Arc;

/// A kubelet needs a moment past the grace period to report a pod's end.
pub(super) const STOP_ALLOWANCE_SECONDS: i64 = 60;

/// The likeliest reason why the nodes of `pods` are not empty. Among equals, the earliest pod.
/// `budgets` are those of the pods' namespaces, whose statuses are taken at their word. An unready
/// pod that closes one of them is named if it is among `others`.
pub fn obstacle(
    pods: &[Arc<Pod>],
    budgets: &[Arc<Pdb>],
    others: &[Arc<Pod>],
    now: Timestamp,
) -> Option<Finding> {
    let coverage = Coverage::new(budgets.iter().map(Arc::as_ref));
    let obstacles = pods.iter().filter(|pod| must_leave(pod)).filter_map(|pod| {
        let budgets: Vec<_> = coverage.of(pod).into_iter().map(|i| coverage.budgets[i]).collect();
        let node = format!("Node/{}", pod.node.as_deref()?);
        let finding =
            held_by_budget(pod, &node, &budgets, others).or_else(|| lingers(pod, &node, now))?;
        Some(finding.about([node]))
    });
    obstacles.min_by_key(|finding| (finding.severity, finding.code == Code::PodReturns))
}

fn held_by_budget(pod: &Pod, node: &str, budgets: &[&Pdb], others: &[Arc<Pod>]) -> Option<Finding> {
    let budget = match budgets {
        _ if pod.bypasses_budgets() => return None,
        [] => return None,
        [only] => *only,
        several => return Some(overlap(several, &[pod])),
    };
    let status = &budget.status;
    if status.disruptions_allowed > 0 || !spends_budget(pod, budget, status) {
        return None;
    }
    let figures = status.sync_failure.clone().unwrap_or_else(|| {
        format!("{} healthy, {} needed", status.current_healthy, status.desired_healthy)
    });
    let unready = unready(budget, others.iter().cloned());
    let message = format!(
        "{} on {node} is held by {} ({}: {figures}){}.",
        pod.reference(),
        budget.reference(),
        rule(budget),
        because_of(&unready)
    );
    let waiting_helps = status.current_healthy < status.expected_pods
        && status.desired_healthy < status.expected_pods;
    let (severity, code, fix) = if waiting_helps && status.sync_failure.is_none() {
        (Severity::Warning, Code::BudgetExhausted, "Bring its other pods back to ready.".to_owned())
    } else {
        (
            Severity::Blocker,
            Code::BudgetNeverAllows,
            budget.advice("Add a replica or loosen the budget."),
        )
    };
    let finding =
        Finding::new(severity, code, message, fix).about([budget.reference(), pod.reference()]);
    Some(finding.about(unready.iter().take(super::NAMED).map(|it| it.reference())))
}

fn lingers(pod: &Pod, node: &str, now: Timestamp) -> Option<Finding> {
    let name = pod.reference();
    let finding = match pod.meta.deleted.map(|due| now.duration_since(due).as_secs()) {
        Some(late) if late > STOP_ALLOWANCE_SECONDS => Finding::warning(
            Code::SlowToStop,
            format!("{name} on {node} should have stopped {} ago.", span(late.unsigned_abs())),
            "Look at its finalizers and at the node's kubelet.",
        ),
        None if pod.spec.placement.tolerates_cordon() && !pod.is_bare() => Finding::warning(
            Code::PodReturns,
            format!("{name} tolerates the cordon, so it can return to {node} after each eviction."),
            super::pods::NARROW_TOLERATIONS,
        ),
        _ => return None,
    };
    Some(finding.about([name]))
}
