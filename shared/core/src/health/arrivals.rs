//! The pods that have come to a node since a rollout began.

use super::{Health, SKEW, cache::CachedPod};
use crate::drain::Arrivals;
use jiff::Timestamp;

impl Health<'_> {
    /// Those of the workloads that we moved, and of any other whose new pod is failing there.
    pub fn arrivals_on(self, node: &str, began: Timestamp) -> Option<Arrivals> {
        let was_moved =
            |pod: &CachedPod| self.baseline.get(&pod.template.workload).is_some_and(|it| it.moved);
        self.arrivals(node, began, |pod| pod.failing || was_moved(pod))
    }

    pub fn failing_arrivals_on(self, node: &str, began: Timestamp) -> Option<Arrivals> {
        self.arrivals(node, began, |pod| pod.failing)
    }

    pub fn has_ready_arrival_on(self, node: &str, began: Timestamp) -> bool {
        self.arrivals(node, began, |pod| pod.ready).is_some()
    }

    fn arrivals(
        self,
        node: &str,
        began: Timestamp,
        counts: impl Fn(&CachedPod) -> bool,
    ) -> Option<Arrivals> {
        let since = began - SKEW;
        let pods = self
            .pods
            .movable_on(node)
            .filter(|pod| pod.created >= since && pod.template.is_kept_running() && counts(pod));
        let arrivals =
            Arrivals { since, workloads: pods.map(|pod| pod.template.workload.clone()).collect() };
        (!arrivals.workloads.is_empty()).then_some(arrivals)
    }
}
