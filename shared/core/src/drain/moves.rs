//! Moves a single-replica Deployment by scaling it to two and back to one.
//!
//! A label on the Deployment is the only record of a move, so that anyone can finish or undo it.
//! An annotation would not do: it is copied to ReplicaSets, and `rollout undo` brings it back.

use super::{Edit, Options, Why, report::findings};
use crate::{
    Code, Finding, Outcome, Severity, digest,
    kube::{Pod, Pvc, Strategy, Workload, WorkloadKind},
    lock::LockStatus,
};
use std::sync::Arc;

/// Its value is the format, a dot, and a digest of the node that the pod is leaving.
pub const LABEL: &str = "noderoll.io/moving";
const FORMAT: &str = "1.";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

pub fn mark(node: &str) -> String {
    format!("{FORMAT}{}", digest(&[node]))
}

/// Whether the pod is worth looking up. An unready one serves nobody, so it is simply evicted.
pub fn may_move(pod: &Pod) -> bool {
    let owner = pod.meta.owner.as_deref().and_then(WorkloadKind::of);
    pod.is_healthy() && owner == Some(WorkloadKind::ReplicaSet)
}

/// Any move that another rollout has under way is its own to finish.
pub fn may_have_moved(options: &Options, outcome: &Outcome, lock: &LockStatus) -> bool {
    let is_theirs = outcome.cause.code == Code::Superseded || matches!(lock, LockStatus::Taken(_));
    options.move_single_replicas && !is_theirs
}

/// Why two of its pods must not, or cannot usefully, run at once. `claims` are its template's.
pub fn obstacle(deployment: &Workload, claims: &[Arc<Pvc>]) -> Option<String> {
    let (name, template) = (deployment.reference(), &deployment.template);
    if deployment.strategy == Strategy::Recreate {
        Some(format!("{name} has the Recreate strategy, which forbids two pods at once"))
    } else if let Strategy::Rolling { max_surge, .. } = deployment.strategy
        && max_surge.of(1) == 0
    {
        Some(format!("{name} has maxSurge 0, which forbids two pods at once"))
    } else if let Some(claim) = claims.iter().find(|claim| claim.is_exclusive()) {
        let (claim, modes) = (&claim.meta.name, claim.access_modes.join(", "));
        Some(format!("{name} mounts the claim {claim}, which is {modes}"))
    } else if template.node.is_some() || template.spec.placement.tolerates_cordon() {
        Some(format!("{name} could put the new pod on the same cordoned node"))
    } else {
        None
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MoveStatus {
    NotSingle,
    Start,
    /// Its own rolling update has to end first.
    Rolling,
    /// For the replacement, or for a move off another node.
    Wait,
    Finish,
    /// Someone else has changed the replicas since we did.
    Overruled,
}

pub fn move_status(deployment: &Workload, node: &str) -> MoveStatus {
    let status = &deployment.status;
    let is_current = status.observed_generation >= deployment.meta.generation;
    match deployment.meta.labels.get(LABEL) {
        None if deployment.replicas != 1 => MoveStatus::NotSingle,
        None if is_current && status.replicas <= 1 => MoveStatus::Start,
        None => MoveStatus::Rolling,
        Some(held) if !held.starts_with(FORMAT) => MoveStatus::NotSingle,
        Some(_) if deployment.replicas != 2 => MoveStatus::Overruled,
        Some(held) if held == mark(node) && is_current && status.available >= 2 => {
            MoveStatus::Finish
        }
        Some(_) => MoveStatus::Wait,
    }
}

pub fn scale_up(deployment: &Workload, node: &str) -> Edit {
    Edit {
        if_version: Some(deployment.meta.resource_version.to_string()),
        labels: [(LABEL.to_owned(), Some(mark(node)))].into(),
        replicas: Some(2),
        ..Edit::default()
    }
}

/// Keeps replicas that someone else has set. `None` for a mark in a format that we do not know.
pub fn scale_back(deployment: &Workload) -> Option<Edit> {
    deployment.meta.labels.get(LABEL)?.starts_with(FORMAT).then(|| Edit {
        if_version: Some(deployment.meta.resource_version.to_string()),
        labels: [(LABEL.to_owned(), None)].into(),
        replicas: (deployment.replicas == 2).then_some(1),
        ..Edit::default()
    })
}

/// Of two ready pods, a ReplicaSet deletes the one that costs less.
pub fn goes_first(first: bool) -> Edit {
    let cost = first.then(|| i32::MIN.to_string());
    Edit { annotations: [(DELETION_COST.to_owned(), cost)].into(), ..Edit::default() }
}

pub fn not_moved(pods: impl IntoIterator<Item = (Arc<Pod>, String)>) -> Vec<Finding> {
    let causes: Vec<_> = pods.into_iter().map(|(pod, cause)| (pod, Why::NotMoved(cause))).collect();
    findings(Severity::Warning, &causes)
}
