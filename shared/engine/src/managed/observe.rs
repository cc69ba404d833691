//! Reads a managed group, its instances and, where they matter, its updates.

use futures::{StreamExt, TryStreamExt, stream};
use noderoll_core::{
    Target,
    fleet::{Update, UpdateStatus},
    managed::{GroupReading, needs_updates},
};
use noderoll_ports::{Call, OrAbsent, cloud::Cloud};
use std::collections::BTreeMap;

/// EKS publishes no rate limit, so a long history is read gently.
const READS_AT_ONCE: usize = 4;

pub struct Observer<'a> {
    pub cloud: &'a Cloud,
    cluster: &'a str,
    pub group: &'a str,
    /// Finished updates never change.
    finished: BTreeMap<String, Update>,
}

impl<'a> Observer<'a> {
    pub fn new(cloud: &'a Cloud, cluster: &'a str, group: &'a str) -> Self {
        Self { cloud, cluster, group, finished: BTreeMap::new() }
    }

    /// The group and its instances.
    pub async fn glance(&self) -> Call<GroupReading> {
        let group = self.cloud.eks.node_group(self.cluster, self.group).await?;
        let mut scaling = Vec::new();
        for name in &group.scaling_groups {
            scaling.extend(self.cloud.scaling.group(name).await.or_uncaptured()?);
        }
        Ok(GroupReading { group, scaling, updates: Vec::new(), launched: BTreeMap::new() })
    }

    /// All that it takes to decide whether to start an update.
    pub async fn survey(&mut self, target: &Target) -> Call<GroupReading> {
        let mut seen = self.glance().await?;
        if needs_updates(&seen.group, target) {
            let mut updates = self.running_updates().await?;
            updates.extend(self.finished.values().cloned());
            // An update can end while the history is read, so the group is read again after it.
            seen = GroupReading { updates, ..self.glance().await? };
        }
        if seen.needs_launch_times() {
            let ids: Vec<String> = seen.members().map(|member| member.id.clone()).collect();
            let instances = self.cloud.compute.instances(&ids).await?;
            seen.launched = instances.into_iter().map(|it| (it.id, it.launched)).collect();
        }
        Ok(seen)
    }

    pub async fn running_updates(&mut self) -> Call<Vec<Update>> {
        let (eks, cluster, group) = (&self.cloud.eks, self.cluster, self.group);
        let mut ids = eks.update_ids(cluster, group).await.or_uncaptured()?.unwrap_or_default();
        ids.retain(|id| !self.finished.contains_key(id));
        let read = |id: String| async move { eks.update(cluster, group, &id).await.or_absent() };
        let mut reads = stream::iter(ids).map(read).buffered(READS_AT_ONCE);
        let mut running = Vec::new();
        while let Some(update) = reads.try_next().await? {
            match update {
                Some(update) if update.status == UpdateStatus::InProgress => running.push(update),
                Some(update) => drop(self.finished.insert(update.id.clone(), update)),
                None => {}
            }
        }
        Ok(running)
    }
}
