//! Whether a workload can spare a ready pod, among all the drains of one worker.
//!
//! Without a budget, the API server would let every replica go at once.

use crate::{
    code::Code,
    kube::{Pod, PodId, Text, Workload},
};
use jiff::{SignedDuration, Timestamp};
use std::{collections::BTreeMap, sync::Arc};

/// An eviction whose reply was lost can still arrive this much later.
const IN_FLIGHT: SignedDuration = SignedDuration::from_secs(10);
/// How far a watch is trusted to lag at most.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(120);

/// One reading of a workload and its pods.
pub struct Family {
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
pub struct Departures(BTreeMap<String, BTreeMap<PodId, Option<Timestamp>>>);

impl Departures {
    /// The pod, and those of its siblings that a watch may still show although they were evicted.
    pub fn leaving_with(&self, pod: &Pod, now: Timestamp) -> Vec<PodId> {
        self.since(pod, now - WATCH_LAG).cloned().chain([pod.id()]).collect()
    }

    pub fn spares(&self, pod: &Pod, family: &Family) -> bool {
        let leaving: Vec<&Text> =
            self.since(pod, family.read_at - IN_FLIGHT).map(|it| &it.uid).collect();
        let mut others =
            family.pods.iter().filter(|it| it.meta.uid != pod.meta.uid && !it.is_finished());
        let is_exempt = match &family.workload {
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

    fn family(pods: &[&Arc<Pod>]) -> Family {
        Family { workload: None, pods: pods.iter().copied().cloned().collect(), read_at: NOW }
    }

    #[test]
    fn two_pods_cannot_each_count_on_the_other() {
        let (a, b, mut departures) = (pod("a", true), pod("b", true), Departures::default());
        let both = family(&[&a, &b]);
        assert!(departures.spares(&a, &both) && departures.leaving_with(&a, NOW) == [a.id()]);
        departures.begin(&a);
        assert!(
            !departures.spares(&b, &both) && departures.leaving_with(&b, NOW) == [a.id(), b.id()]
        );
        departures.end(&a, false, NOW);
        assert!(!departures.spares(&b, &both) && !departures.spares(&b, &family(&[&b])));
        departures.end(&a, true, NOW);
        assert!(departures.spares(&b, &both));
    }

    #[test]
    fn an_operators_only_pod_goes_but_not_its_only_ready_one() {
        let (a, departures) = (pod("a", true), Departures::default());
        assert!(departures.spares(&a, &family(&[&a])));
        assert!(!departures.spares(&a, &family(&[&a, &pod("b", false)])));
    }
}
