//! Whether a workload can spare a ready pod, among all the drains of one worker.
//!
//! Without a budget, the API server would let every replica go at once.

use crate::{
    code::Code,
    kube::{Pod, Text, Workload},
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

/// The evictions that a reading may not show yet: by workload, each pod's UID and when its
/// eviction ended.
#[derive(Default)]
pub struct Departures(BTreeMap<String, BTreeMap<Text, Option<Timestamp>>>);

impl Departures {
    /// `ready` is a watch's count of the workload's ready pods. `false` only means "read them".
    pub fn surely_spares(&self, pod: &Pod, ready: u32, now: Timestamp) -> bool {
        ready as usize >= self.since(pod, now - WATCH_LAG).count() + 2
    }

    pub fn spares(&self, pod: &Pod, family: &Family) -> bool {
        let leaving: Vec<&Text> = self.since(pod, family.read_at - IN_FLIGHT).collect();
        let mut others =
            family.pods.iter().filter(|it| it.meta.uid != pod.meta.uid && !it.is_finished());
        let is_exempt = match &family.workload {
            Some(workload) => workload.replicas <= 1 || workload.meta.waives(Code::LastReadyPod),
            None => leaving.is_empty() && others.clone().next().is_none(),
        };
        is_exempt || others.any(|it| it.is_healthy() && !leaving.contains(&&it.meta.uid))
    }

    pub fn begin(&mut self, pod: &Pod) {
        self.0.entry(pod.workload_reference()).or_default().insert(pod.meta.uid.clone(), None);
    }

    /// `refused` says that the pod is known to stay.
    pub fn end(&mut self, pod: &Pod, refused: bool, now: Timestamp) {
        let pods = self.0.entry(pod.workload_reference()).or_default();
        match refused {
            true => pods.remove(&pod.meta.uid),
            false => pods.insert(pod.meta.uid.clone(), Some(now)),
        };
        pods.retain(|_, ended| ended.is_none_or(|ended| ended > now - WATCH_LAG));
    }

    fn since(&self, pod: &Pod, moment: Timestamp) -> impl Iterator<Item = &Text> {
        let pods = self.0.get(&pod.workload_reference()).into_iter().flatten();
        let recent = pods.filter(move |(_, ended)| ended.is_none_or(|ended| ended > moment));
        recent.map(|(uid, _)| uid).filter(|uid| **uid != pod.meta.uid)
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
        assert!(departures.spares(&a, &both) && departures.surely_spares(&a, 2, NOW));
        departures.begin(&a);
        assert!(!departures.spares(&b, &both) && !departures.surely_spares(&b, 2, NOW));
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
