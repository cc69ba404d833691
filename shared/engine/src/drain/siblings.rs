//! Reads a pod's workload and siblings, and holds a pod's place among the departures.

use super::Drainer;
use crate::mirror::lock;
use jiff::SignedDuration;
use noderoll_core::{
    drain::{Departures, Family},
    kube::{Kind, Pod, Workload},
};
use noderoll_ports::{Call, cluster::Query};
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::Mutex;

/// A node's pods are asked about together, so one reading serves them all.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(1);
/// A reading makes the API server scan a namespace, so a pod that a watch holds back seldom gets one.
const HELD_FOR: SignedDuration = SignedDuration::from_secs(30);
const READINGS_KEPT: usize = 256;

/// The latest reading of each workload. Its lock is held while the next is made.
pub(super) type Readings = BTreeMap<String, Arc<Mutex<Option<Arc<Family>>>>>;

/// Other drains count the pod as gone from now on, unless it is dropped as `refused`.
pub(super) struct Departure<'a> {
    drainer: &'a Drainer,
    pod: Arc<Pod>,
    pub refused: bool,
}

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        lock(&self.drainer.shared.departures).end(
            &self.pod,
            self.refused,
            self.drainer.clock.now(),
        );
    }
}

impl Drainer {
    /// Absent while `guarded` and the pod is its workload's last ready one.
    pub(super) async fn depart(
        &self,
        pod: &Arc<Pod>,
        guarded: bool,
    ) -> Call<Option<Departure<'_>>> {
        let begin = |spared: &dyn Fn(&Departures) -> bool| {
            let mut departures = lock(&self.shared.departures);
            spared(&departures).then(|| {
                departures.begin(pod);
                Departure { drainer: self, pod: Arc::clone(pod), refused: false }
            })
        };
        let now = self.clock.now();
        let others = |it: &Departures| (self.ready_pods)(pod, &it.leaving_with(pod, now));
        if let Some(departure) = begin(&|it| !guarded || others(it) > Some(0)) {
            return Ok(Some(departure));
        }
        let held = lock(&self.shared.held).get(&pod.meta.uid).copied();
        if held.is_some_and(|at| now < at + HELD_FOR) && (self.ready_pods)(pod, &[]).is_some() {
            return Ok(None);
        }
        let family = self.family_of(pod).await?;
        let departure = begin(&|departures| departures.spares(pod, &family));
        if departure.is_none() {
            let mut held = lock(&self.shared.held);
            held.retain(|_, at| now < *at + HELD_FOR);
            held.insert(pod.meta.uid.clone(), now);
        }
        Ok(departure)
    }

    pub(super) async fn family_of(&self, pod: &Pod) -> Call<Arc<Family>> {
        let slot = {
            let mut readings = lock(&self.shared.readings);
            if readings.len() > READINGS_KEPT {
                readings.retain(|_, slot| Arc::strong_count(slot) > 1);
            }
            Arc::clone(readings.entry(pod.workload_reference()).or_default())
        };
        let asked_at = self.clock.now();
        let mut latest = slot.lock().await;
        if let Some(family) = latest.as_ref().filter(|it| asked_at < it.read_at + FRESH_FOR) {
            return Ok(Arc::clone(family));
        }
        Ok(Arc::clone(latest.insert(Arc::new(self.read_family(pod).await?))))
    }

    async fn read_family(&self, pod: &Pod) -> Call<Family> {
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
        Ok(Family { workload, pods, read_at })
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
