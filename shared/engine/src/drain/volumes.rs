//! Waits for a node's volumes to detach.
//!
//! If the instance stops first, Kubernetes takes six minutes to attach them elsewhere.

use super::Drainer;
use crate::informer::ObjectInformer;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    Code, Finding,
    drain::{Job, Why},
    kube::{Kind, Pod, Pvc, Text, VolumeAttachment},
    some_of,
};
use noderoll_ports::cluster::Query;
use std::{collections::BTreeSet, sync::Arc};
use tokio::{sync::Notify, time::timeout};

impl Drainer {
    /// A warning if some are still attached, or could not be seen.
    pub(super) async fn wait_for_volumes(
        &self,
        job: &Job,
        staying: &[(Arc<Pod>, Option<Why>)],
        end: Timestamp,
    ) -> Option<Finding> {
        let wait = SignedDuration::from_secs(job.options.volume_wait_seconds.into());
        if wait.is_zero() {
            return None;
        }
        let until = end.min(self.clock.now() + wait);
        let all = || ObjectInformer::start(self.cluster(), Query::all(Kind::VolumeAttachment));
        let informer: &ObjectInformer<VolumeAttachment> = self.shared.attachments.get_or_init(all);
        let synced = self.persist(until, || async { Ok(informer.synced().await?) });
        let unseen = match timeout(self.clock.until(until), synced).await {
            Ok(synced) => synced.err().map(|error| error.to_string()),
            Err(_) => Some("time ran out".to_owned()),
        };
        if let Some(cause) = unseen {
            let message = format!("Volumes were not waited for: {cause}.");
            let fix = "Check that stateful pods have started on their new nodes.";
            return Some(Finding::warning(Code::VolumesUnknown, message, fix));
        }

        let mut attached: Vec<_> =
            informer.all().into_iter().filter(|held| held.node == job.node).collect();
        if !attached.is_empty() {
            let in_use = self.volumes_of(staying, until).await;
            attached.retain(|held| held.volume.as_ref().is_none_or(|name| !in_use.contains(name)));
        }
        let notify = Arc::<Notify>::default();
        loop {
            attached
                .retain(|held| informer.lock().store.follow(&held.meta.key(), &notify).is_some());
            if attached.is_empty() {
                return None;
            }
            if timeout(self.clock.until(until), notify.notified()).await.is_err() {
                return Some(still_attached(&attached));
            }
        }
    }

    /// A claim that cannot be read only makes the wait run to its bound.
    async fn volumes_of(
        &self,
        pods: &[(Arc<Pod>, Option<Why>)],
        until: Timestamp,
    ) -> BTreeSet<Text> {
        let mut volumes = BTreeSet::new();
        for (pod, _) in pods {
            for name in &pod.claims {
                let query = Query::all(Kind::Pvc).within(&pod.meta.namespace).named(name);
                let read = || async { Ok(self.read_one::<Pvc>(query.clone()).await?) };
                let claim = self.persist(until, read).await.ok().flatten();
                volumes.extend(claim.and_then(|claim| claim.volume.clone()));
            }
        }
        volumes
    }
}

fn still_attached(attached: &[Arc<VolumeAttachment>]) -> Finding {
    let volumes = attached.iter().map(|held| held.volume.as_ref().unwrap_or(&held.meta.name));
    let message = format!("Still attached when the wait ended: {}.", some_of(volumes, 3));
    let fix = "Check the CSI driver. Pods that need these volumes may wait six minutes.";
    Finding::warning(Code::VolumesAttached, message, fix)
        .about(attached.iter().map(|held| held.meta.reference("VolumeAttachment")))
}
