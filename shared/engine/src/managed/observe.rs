//! Reads a managed group, its instances and, where they matter, its updates.

use futures::{StreamExt, TryStreamExt, stream};
use noderoll_core::{
    Target,
    fleet::{Update, UpdateStatus},
    kube::{Kind, NODEGROUP_LABEL, Node, Typed},
    managed::{GroupReading, needs_updates},
};
use noderoll_ports::{
    Call, OrAbsent,
    cloud::Cloud,
    cluster::{Cluster, Query},
    retry_for,
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// EKS publishes no rate limit, so a long history is read gently.
const READS_AT_ONCE: usize = 4;
/// One throttled read must not start the whole history again.
const READ_PATIENCE: Duration = Duration::from_secs(10);
/// EKS lists updates in no order, so the last one is found only by reading all.
const MOST_PAST_UPDATES: usize = 100;

pub struct Observer<'a> {
    pub cloud: &'a Cloud,
    cluster: &'a str,
    group: &'a str,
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
        Ok(GroupReading::new(group, scaling))
    }

    /// All that it takes to decide whether to start an update.
    pub async fn survey(
        &mut self,
        target: &Target,
        cluster: Option<&Arc<dyn Cluster>>,
    ) -> Call<GroupReading> {
        let mut seen = self.glance().await?;
        if needs_updates(&seen.group, target) {
            let mut updates = self.running_updates().await?;
            updates.extend(self.finished.values().cloned());
            // An update can end while the history is read, so the group is read again after it.
            seen = GroupReading { updates, ..self.glance().await? };
        }
        if seen.needs_launch_times() {
            self.read_launch_times(&mut seen).await?;
        }
        if let Some(cluster) = cluster.filter(|_| seen.needs_labels(target)) {
            // Without them the nodes count as outdated, which is the safe side.
            match self.read_labels(&**cluster, &mut seen).await {
                Err(error) if error.is_temporary() => return Err(error),
                Err(error) => tracing::info!(%error, "judging the nodes without their labels"),
                Ok(()) => {}
            }
        }
        Ok(seen)
    }

    /// Adds what shows the pace of the group's last update, if that takes few calls.
    pub async fn read_past(&mut self, seen: &mut GroupReading) -> Call<()> {
        let ids = self.cloud.eks.update_ids(self.cluster, self.group).await?;
        if (1..=MOST_PAST_UPDATES).contains(&ids.len()) {
            self.read_updates(ids).await?;
            self.read_launch_times(seen).await?;
            seen.updates = self.finished.values().cloned().collect();
        }
        Ok(())
    }

    async fn read_launch_times(&self, seen: &mut GroupReading) -> Call<()> {
        let ids: Vec<String> = seen.members().map(|member| member.id.clone()).collect();
        let instances = self.cloud.compute.instances(&ids).await?;
        seen.launched = instances.into_iter().map(|it| (it.id, it.launched)).collect();
        Ok(())
    }

    async fn read_labels(&self, cluster: &dyn Cluster, seen: &mut GroupReading) -> Call<()> {
        let nodes = cluster.list(&self.nodes()).await?;
        let labels =
            |node: Arc<Node>| Some((node.instance_id()?.to_owned(), node.meta.labels.clone()));
        seen.labels = nodes.iter().filter_map(Node::of).filter_map(labels).collect();
        if let Some(copy) = seen.scaling.first().and_then(|group| group.source.own_template()) {
            seen.image = self.cloud.compute.template_version(&copy.id, copy.version).await?.image;
        }
        Ok(())
    }

    pub fn nodes(&self) -> Query {
        Query::all(Kind::Node).labelled(NODEGROUP_LABEL, Some(self.group))
    }

    pub async fn running_updates(&mut self) -> Call<Vec<Update>> {
        let ids = self.cloud.eks.update_ids(self.cluster, self.group).await.or_uncaptured()?;
        self.read_updates(ids.unwrap_or_default()).await
    }

    /// Keeps those that have finished, and gives the others.
    async fn read_updates(&mut self, mut ids: Vec<String>) -> Call<Vec<Update>> {
        let (eks, cluster, group) = (&self.cloud.eks, self.cluster, self.group);
        ids.retain(|id| !self.finished.contains_key(id));
        let read = |id: String| async move {
            retry_for(READ_PATIENCE, || eks.update(cluster, group, &id)).await.or_absent()
        };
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
