//! Reads what a whole cluster is made of.

use crate::preflight::not_run;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use noderoll_core::{
    Finding, GroupName, Minor, Severity,
    fleet::{Addon, EksCluster, Insight, ScalingGroup},
    kube::{Kind, Node, Typed},
    ownership::{cluster_tag, managing_node_group},
    rollout::RolloutSpec,
    upgrade::{self, AddonOffer, ClusterFacts, Found, Topic},
};
use noderoll_ports::{
    Call, CallError, Fault, OrAbsent,
    cloud::Cloud,
    cluster::{Cluster, Query},
    retry_for,
};
use std::time::Duration;

/// One throttled read must not start the whole survey again.
const PATIENCE: Duration = Duration::from_secs(15);
const READS_AT_ONCE: usize = 4;

/// Reads each of `names`, and leaves out what has vanished meanwhile.
async fn each<T, F: Future<Output = Call<T>>>(
    names: Vec<String>,
    read: impl Fn(String) -> F,
) -> Call<Vec<T>> {
    let read = &read;
    let one =
        |name: String| async move { retry_for(PATIENCE, || read(name.clone())).await.or_absent() };
    let found: Vec<_> = stream::iter(names).map(one).buffered(READS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

pub async fn addons(cloud: &Cloud, cluster: &str) -> Call<Vec<Addon>> {
    let mut names = cloud.versions.addon_names(cluster).await?;
    names.sort();
    each(names, |name| async move { cloud.versions.addon(cluster, &name).await }).await
}

pub(super) async fn insights(cloud: &Cloud, cluster: &str, lowers: bool) -> Call<Vec<Insight>> {
    match lowers {
        true => cloud.versions.rollback_insights(cluster).await,
        false => cloud.eks.upgrade_insights(cluster).await,
    }
}

/// Those with the cluster's tag.
pub async fn self_managed_groups(cloud: &Cloud, cluster: &str) -> Call<Vec<ScalingGroup>> {
    let mut tagged = cloud.scaling.groups_tagged(&cluster_tag(cluster), None).await?;
    tagged.retain(|group| managing_node_group(&group.tags).is_none() && !group.deleting);
    Ok(tagged)
}

pub(super) async fn nodes_and_own_groups(
    cloud: &Cloud,
    kubernetes: &dyn Cluster,
    spec: &RolloutSpec,
    named: &[GroupName],
) -> Call<Found> {
    let cluster = spec.cluster.as_deref().unwrap_or_default();
    let mut self_managed =
        self_managed_groups(cloud, cluster).await.or_uncaptured()?.unwrap_or_default();
    let named = named
        .iter()
        .filter(|group| matches!(group, GroupName::SelfManaged(_)))
        .map(|it| it.name().to_owned());
    let untagged = named.filter(|name| self_managed.iter().all(|it| it.name != *name)).collect();
    self_managed
        .extend(each(untagged, |name| async move { cloud.scaling.group(&name).await }).await?);
    let nodes =
        kubernetes.list(&Query::all(Kind::Node)).await?.iter().filter_map(Node::of).collect();
    Ok(Found { self_managed, nodes, ..Found::default() })
}

/// Reads for a plan, and keeps a finding for each check that lacks its input.
pub(super) struct Survey<'a> {
    pub cloud: &'a Cloud,
    pub kubernetes: &'a dyn Cluster,
    pub cluster: &'a EksCluster,
    pub skipped: Vec<Finding>,
}

impl Survey<'_> {
    /// A snapshot may lack it. A live cluster that cannot be checked is not upgraded.
    pub async fn read<T, F: Future<Output = Call<T>>>(
        &mut self,
        checks: &str,
        call: impl FnMut() -> F,
    ) -> Call<Option<T>> {
        match retry_for(PATIENCE, call).await {
            Err(error) if error.fault == Fault::NotInSnapshot => {
                self.skip(checks, &error, Severity::Note);
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    fn skip(&mut self, checks: &str, error: &CallError, severity: Severity) {
        let finding = Finding { severity, ..not_run(checks, error) };
        self.skipped.extend(Some(finding).filter(|it| !self.skipped.contains(it)));
    }

    pub async fn compute(&mut self, spec: &RolloutSpec, named: &[GroupName]) -> Call<Found> {
        let (cloud, kubernetes, cluster) = (self.cloud, self.kubernetes, &*self.cluster.name);
        let mut names = self
            .read("managed node groups", || cloud.eks.node_group_names(cluster))
            .await?
            .unwrap_or_default();
        names.sort();
        let mut managed =
            each(names, |name| async move { cloud.eks.node_group(cluster, &name).await }).await?;
        managed.retain(|group| group.status != "DELETING");
        Ok(Found { managed, ..nodes_and_own_groups(cloud, kubernetes, spec, named).await? })
    }

    pub async fn facts(&mut self, topics: Vec<Topic>) -> Call<ClusterFacts> {
        let mut facts = ClusterFacts::default();
        for topic in topics {
            let checks = match topic {
                Topic::NodePools => "Karpenter's node pools",
                Topic::Components => "the versions of controllers",
                Topic::RemovedIn(_) => "objects for removed APIs",
                Topic::Metric => "requests to removed APIs",
                Topic::HelmReleases => "Helm releases for removed APIs",
            };
            let error = match retry_for(PATIENCE, || self.kubernetes.facts(topic)).await {
                Ok(more) => {
                    facts.extend(more);
                    continue;
                }
                Err(error) => error,
            };
            match (error.fault, topic) {
                (Fault::NotInSnapshot, _) | (Fault::Denied, Topic::HelmReleases) => {
                    self.skip(checks, &error, Severity::Note)
                }
                (Fault::Denied, _) => {
                    let fix = "Run kubectl apply -f rbac-upgrade.yaml.".to_owned();
                    self.skipped.push(Finding {
                        severity: Severity::Blocker,
                        fix,
                        ..not_run(checks, &error)
                    });
                }
                (_, Topic::Metric | Topic::HelmReleases) => {
                    self.skip(checks, &error, Severity::Warning)
                }
                _ => return Err(error),
            }
        }
        Ok(facts)
    }

    /// EKS's add-ons, and then the copies that it does not manage. `versions` are all on the path.
    pub async fn offers(
        &mut self,
        spec: &RolloutSpec,
        addons: &[Addon],
        facts: &ClusterFacts,
        versions: &[Minor],
    ) -> Call<Vec<AddonOffer>> {
        let managed = addons.iter().map(|addon| AddonOffer {
            name: addon.name.clone(),
            version: addon.version.clone(),
            choice: spec.upgrade.addons.get(&addon.name).cloned(),
            ..AddonOffer::default()
        });
        let copies = facts.components.iter().filter_map(|it| {
            let name = it
                .software
                .addon()
                .filter(|name| addons.iter().all(|addon| addon.name != *name))?;
            let (name, version, own_copy) =
                (name.to_owned(), it.version.clone()?, Some(it.workload.clone()));
            Some(AddonOffer { name, version, own_copy, ..AddonOffer::default() })
        });
        let (mut offers, cloud) = (Vec::from_iter(managed.chain(copies)), self.cloud);
        for AddonOffer { name, offered, .. } in &mut offers {
            for &version in versions {
                let found = self
                    .read(&format!("the versions of {name}"), || {
                        cloud.versions.addon_versions(name, version)
                    })
                    .await?;
                offered.extend(found.map(|all| (version, all)));
            }
        }
        Ok(offers)
    }

    /// `None` if a snapshot lacks the history, and `Some(None)` if there is no way back.
    pub async fn rollback_until(&mut self) -> Call<Option<Option<Timestamp>>> {
        let (versions, cluster) = (&self.cloud.versions, &*self.cluster.name);
        let Some(ids) = versions.update_ids(cluster).await.or_uncaptured()? else {
            return Ok(None);
        };
        let updates =
            each(ids, |id| async move { versions.update(cluster, None, &id).await }).await?;
        Ok(Some(upgrade::rollback_until(self.cluster, &updates)))
    }
}
