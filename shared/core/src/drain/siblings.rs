//! Whether a workload can spare a ready pod, among all the drains of one worker.
//!
//! Without a budget, the API server would let every replica go at once.

use crate::{
    Code,
    kube::{Pod, PodId, Text, Workload},
};
use jiff::{SignedDuration, Timestamp};
use std::{collections::BTreeMap, sync::Arc};

/// An eviction whose reply was lost can still arrive this much later.
const IN_FLIGHT: SignedDuration = SignedDuration::from_secs(10);
/// How far a watch is trusted to lag at most.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(120);

/// One reading of a workload and its pods.
pub struct Siblings {
    /// Absent for a kind of controller that we do not read.
    pub workload: Option<Arc<Workload>>,
    /// Not read for a single replica.
    pub pods: Vec<Arc<Pod>>,
    /// When the reading began.
    pub read_at: Timestamp,
}

/// The evictions that a reading may not show yet: by workload, each pod and when its
/// eviction ended.
#[derive(Default)]
pub struct InFlightPods(BTreeMap<String, BTreeMap<PodId, Option<Timestamp>>>);

impl InFlightPods {
    /// The pod, and those of its siblings that a watch may still show although they were evicted.
    pub fn leaving_with(&self, pod: &Pod, now: Timestamp) -> Vec<PodId> {
        self.since(pod, now - WATCH_LAG).cloned().chain([pod.id()]).collect()
    }

    pub fn spares(&self, pod: &Pod, siblings: &Siblings) -> bool {
        let leaving: Vec<&Text> =
            self.since(pod, siblings.read_at - IN_FLIGHT).map(|it| &it.uid).collect();
        let mut others =
            siblings.pods.iter().filter(|it| it.meta.uid != pod.meta.uid && !it.is_finished());
        let is_exempt = match &siblings.workload {
            Some(workload) => workload.replicas <= 1 || workload.meta.waives(Code::LastReadyPod),
            None => leaving.is_empty() && others.clone().next().is_none(),
        };
        is_exempt || others.any(|it| it.is_healthy() && !leaving.contains(&&it.meta.uid))
    }

    pub fn begin(&mut self, pod: &Pod) {
        self.0.entry(pod.workload_reference()).or_default().insert(pod.id(), None);
    }

    /// `refused` says that the pod is known to stay.
    pub fn end(&mut self, pod: &Pod, refused: bool, now: Timestamp) {
        let pods = self.0.entry(pod.workload_reference()).or_default();
        match refused {
            true => pods.remove(&pod.id()),
            false => pods.insert(pod.id(), Some(now)),
        };
        pods.retain(|_, ended| ended.is_none_or(|ended| ended > now - WATCH_LAG));
    }

    fn since(&self, pod: &Pod, moment: Timestamp) -> impl Iterator<Item = &PodId> {
        let pods = self.0.get(&pod.workload_reference()).into_iter().flatten();
        let recent = pods.filter(move |(_, ended)| ended.is_none_or(|ended| ended > moment));
        recent.map(|(id, _)| id).filter(|id| id.uid != pod.meta.uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kube::{Meta, Owner};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn pod(uid: &str, ready: bool) -> Arc<Pod> {
        let owner = Some(Arc::new(Owner { kind: "Kafka".into(), ..Owner::default() }));
        let meta = Meta { uid: uid.into(), owner, ..Meta::named("default", uid) };
        Arc::new(Pod { meta, ready, ..Pod::default() })
    }

    fn siblings(pods: &[&Arc<Pod>]) -> Siblings {
        Siblings { workload: None, pods: pods.iter().copied().cloned().collect(), read_at: NOW }
    }

    #[test]
    fn two_pods_cannot_each_count_on_the_other() {
        let (a, b, mut in_flight_pods) = (pod("a", true), pod("b", true), InFlightPods::default());
        let both = siblings(&[&a, &b]);
        assert!(in_flight_pods.spares(&a, &both));
        assert_eq!(in_flight_pods.leaving_with(&a, NOW), [a.id()]);
        in_flight_pods.begin(&a);
        assert!(!in_flight_pods.spares(&b, &both));
        assert_eq!(in_flight_pods.leaving_with(&b, NOW), [a.id(), b.id()]);
        in_flight_pods.end(&a, false, NOW);
        assert!(!in_flight_pods.spares(&b, &both) && !in_flight_pods.spares(&b, &siblings(&[&b])));
        in_flight_pods.end(&a, true, NOW);
        assert!(in_flight_pods.spares(&b, &both));
    }

    #[test]
    fn an_operators_only_pod_goes_but_not_its_only_ready_one() {
        let (a, in_flight_pods) = (pod("a", true), InFlightPods::default());
        assert!(in_flight_pods.spares(&a, &siblings(&[&a])));
        assert!(!in_flight_pods.spares(&a, &siblings(&[&a, &pod("b", false)])));
    }
}
