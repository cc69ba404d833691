//! Reads a pod's workload and siblings, and holds a pod's place among those in flight.

use super::Drainer;
use crate::informer::lock;
use jiff::SignedDuration;
use noderoll_core::{
    drain::{InFlightPods, Siblings},
    kube::{Kind, Pod, Workload},
};
use noderoll_ports::{Call, cluster::Query};
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::Mutex;

/// A node's pods are asked about together, so one reading serves them all.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(1);
/// Between two readings for a pod that the watch still shows as its workload's last ready one.
/// Each makes the API server scan a namespace.
const HELD_FOR: SignedDuration = SignedDuration::from_secs(30);
const READINGS_KEPT: usize = 256;

/// The latest reading of each workload. Its lock is held while the next is made.
pub(super) type Readings = BTreeMap<String, Arc<Mutex<Option<Arc<Siblings>>>>>;

/// Other drains count the pod as gone from now on, unless it is dropped as `refused`.
pub(super) struct InFlight<'a> {
    drainer: &'a Drainer,
    pod: Arc<Pod>,
    pub refused: bool,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        lock(&self.drainer.shared.in_flight_pods).end(
            &self.pod,
            self.refused,
            self.drainer.clock.now(),
        );
    }
}

impl Drainer {
    /// Absent while `guarded` and the pod is its workload's last ready one.
    pub(super) async fn begin_eviction(
        &self,
        pod: &Arc<Pod>,
        guarded: bool,
    ) -> Call<Option<InFlight<'_>>> {
        let begin = |spared: &dyn Fn(&InFlightPods) -> bool| {
            let mut in_flight_pods = lock(&self.shared.in_flight_pods);
            spared(&in_flight_pods).then(|| {
                in_flight_pods.begin(pod);
                InFlight { drainer: self, pod: Arc::clone(pod), refused: false }
            })
        };
        let now = self.clock.now();
        let others = |it: &InFlightPods| self.ready_pods(pod, &it.leaving_with(pod, now));
        if let Some(in_flight) = begin(&|it| !guarded || others(it) > Some(0)) {
            return Ok(Some(in_flight));
        }
        let held = lock(&self.shared.held).get(&pod.meta.uid).copied();
        if held.is_some_and(|at| now < at + HELD_FOR) && self.ready_pods(pod, &[]).is_some() {
            return Ok(None);
        }
        let siblings = self.siblings_of(pod).await?;
        let in_flight = begin(&|in_flight_pods| in_flight_pods.spares(pod, &siblings));
        if in_flight.is_none() {
            let mut held = lock(&self.shared.held);
            held.retain(|_, at| now < *at + HELD_FOR);
            held.insert(pod.meta.uid.clone(), now);
        }
        Ok(in_flight)
    }

    pub(super) async fn siblings_of(&self, pod: &Pod) -> Call<Arc<Siblings>> {
        let slot = {
            let mut readings = lock(&self.shared.readings);
            if readings.len() > READINGS_KEPT {
                readings.retain(|_, slot| Arc::strong_count(slot) > 1);
            }
            Arc::clone(readings.entry(pod.workload_reference()).or_default())
        };
        let asked_at = self.clock.now();
        let mut latest = slot.lock().await;
        if let Some(siblings) = latest.as_ref().filter(|it| asked_at < it.read_at + FRESH_FOR) {
            return Ok(Arc::clone(siblings));
        }
        Ok(Arc::clone(latest.insert(Arc::new(self.read_siblings(pod).await?))))
    }

    async fn read_siblings(&self, pod: &Pod) -> Call<Siblings> {
        let (read_at, workload) = (self.clock.now(), self.workload_of(pod).await?);
        let mut pods = Vec::new();
        if workload.as_ref().is_none_or(|workload| workload.replicas > 1) {
            let labels = workload.iter().flat_map(|workload| workload.selector.labels.iter());
            let all = Query::all(Kind::Pod).within(&pod.meta.namespace);
            pods = self
                .read::<Pod>(labels.fold(all, |all, (key, value)| all.labelled(key, Some(value))))
                .await?;
            pods.retain(|other| other.workload() == pod.workload());
        }
        Ok(Siblings { workload, pods, read_at })
    }

    async fn workload_of(&self, pod: &Pod) -> Call<Option<Arc<Workload>>> {
        let named = |kind, name: &str| Query::all(kind).within(&pod.meta.namespace).named(name);
        let api_version =
            pod.meta.owner.as_ref().map(|owner| &*owner.api_version).unwrap_or_default();
        let Some((Some(kind), name)) =
            pod.workload().map(|(kind, name)| (Kind::identify(api_version, kind), name))
        else {
            return Ok(None);
        };
        let found = self.read_one::<Workload>(named(kind, name)).await?;
        match found.as_ref().and_then(|it| it.meta.owner.as_ref()) {
            Some(owner) if owner.kind == "Deployment" => {
                self.read_one(named(Kind::Deployment, &owner.name)).await
            }
            _ => Ok(found),
        }
    }
}
