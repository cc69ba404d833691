//! A PodDisruptionBudget.

use super::{Meta, Pod, Selector};
use crate::Amount;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pdb {
    pub meta: Meta,
    /// Absent: no pod. Empty: every pod of the namespace.
    pub selector: Option<Selector>,
    pub min_available: Option<Amount>,
    pub max_unavailable: Option<Amount>,
    /// `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    pub always_evict_unhealthy: bool,
    pub status: PdbStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PdbStatus {
    pub observed_generation: i64,
    pub disruptions_allowed: i32,
    pub current_healthy: i32,
    pub desired_healthy: i32,
    pub expected_pods: i32,
    /// The controller's message when it cannot count the pods, and so allows nothing.
    pub sync_failure: Option<String>,
}

impl Pdb {
    pub fn reference(&self) -> String {
        self.meta.reference("PodDisruptionBudget")
    }

    /// `usual`, unless a controller manages the budget and would undo an edit.
    pub fn advice(&self, usual: &str) -> String {
        self.meta.owner_reference().map_or_else(
            || usual.to_owned(),
            |owner| {
                format!(
                    "{owner} manages this budget: check that it is healthy, and may move its pods."
                )
            },
        )
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        self.meta.namespace == pod.meta.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.meta.labels))
    }

    /// It allows no disruption, and has a healthy pod to hold.
    pub fn is_closed(&self) -> bool {
        self.status.disruptions_allowed <= 0 && self.status.current_healthy > 0
    }

    /// The status describes an older spec. Until it catches up, evictions are refused.
    pub fn is_stale(&self) -> bool {
        self.status.observed_generation < self.meta.generation
    }
}
