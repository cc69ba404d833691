//! Reads a live cluster and its groups into a snapshot.

use crate::plan::source::Source;
use futures::{StreamExt, stream};
use noderoll_core::{
    Code, Finding, TemplateVersion,
    fleet::{LaunchSource, TemplateRef},
    kube::{Kind, Node, Typed},
    ownership::{GROUP_TAG, cluster_tag},
};
use noderoll_files::Snapshot;
use noderoll_ports::{
    Call, CallError, Fault, OrAbsent,
    cloud::Cloud,
    cluster::{Cluster, Query},
    retry_for,
};
use std::{collections::BTreeSet, time::Duration};

const PATIENCE: Duration = Duration::from_secs(10);
const CALLS_AT_ONCE: usize = 4;
/// Of each template, beside the versions in use.
const NEWEST_VERSIONS: u64 = 20;

/// Decides how much is read of what only an upgrade of the cluster needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Groups,
    /// All but Helm's releases, since nobody expects that to read Secrets.
    Anything,
    Upgrade,
}

/// What cannot be read is left out, and named in the snapshot's remarks.
pub async fn capture(
    source: Source,
    eks: Option<&str>,
    also: &[String],
    purpose: Purpose,
) -> Call<Snapshot> {
    let Source { cloud, cluster, unreachable, mut remarks, .. } = source;
    remarks.extend(unreachable.map(|error| {
        let message = format!("The cluster cannot be reached: {}", error.message);
        Finding::warning(Code::NotRun, message, "Pass --cluster or --kubeconfig.")
    }));
    let snapshot = Snapshot { taken: cloud.clock.now(), remarks, ..Snapshot::default() };
    let mut capture = Capture { cloud: &cloud, snapshot };
    for name in also {
        let group = retry_for(PATIENCE, || cloud.scaling.group(name)).await?;
        capture.snapshot.scaling_groups.insert(name.clone(), group);
    }
    if let Some(name) = eks {
        capture.eks(name).await?;
    }
    if let Some(cluster) = &cluster {
        capture.kubernetes(&**cluster).await;
    }
    if purpose != Purpose::Groups {
        super::upgrade::add(
            &mut capture.snapshot,
            &cloud,
            cluster.as_deref(),
            purpose == Purpose::Upgrade,
        )
        .await;
    }
    capture.scaling_groups(eks).await;
    capture.templates().await;
    capture.network().await;
    let snapshot = capture.snapshot;
    if snapshot.objects.is_empty() && snapshot.clusters.is_empty() && also.is_empty() {
        let cause = snapshot.remarks.first().map(|remark| remark.message.clone());
        return Err(CallError::new("snapshot", Fault::Rejected, cause.unwrap_or_default()));
    }
    Ok(snapshot)
}

struct Capture<'a> {
    cloud: &'a Cloud,
    snapshot: Snapshot,
}

impl Capture<'_> {
    /// Something that vanishes meanwhile is simply left out.
    fn keep<T>(&mut self, answer: Call<T>) -> Option<T> {
        answer.or_absent().unwrap_or_else(|error| {
            let remark = Finding::warning(
                Code::SnapshotIncomplete,
                format!(
                    "The snapshot lacks something, because {}.",
                    error.to_string().trim_end_matches('.')
                ),
                "Make that call work, and take the snapshot again.",
            );
            if !self.snapshot.remarks.contains(&remark) {
                self.snapshot.remarks.push(remark);
            }
            None
        })
    }

    async fn read<T, F: Future<Output = Call<T>>>(&mut self, call: impl FnMut() -> F) -> Option<T> {
        self.keep(retry_for(PATIENCE, call).await)
    }

    async fn read_each<'k, K: 'k, T, F: Future<Output = Call<T>>>(
        &mut self,
        keys: impl IntoIterator<Item = &'k K>,
        call: impl Fn(&'k K) -> F + Copy,
    ) -> Vec<(&'k K, T)> {
        let calls = (keys.into_iter())
            .map(|key| async move { (key, retry_for(PATIENCE, || call(key)).await) });
        let answers: Vec<_> = stream::iter(calls).buffered(CALLS_AT_ONCE).collect().await;
        answers.into_iter().filter_map(|(key, answer)| Some((key, self.keep(answer)?))).collect()
    }

    async fn eks(&mut self, cluster: &str) -> Call<()> {
        let eks = &self.cloud.eks;
        let described = retry_for(PATIENCE, || eks.cluster(cluster)).await?;
        self.snapshot.clusters.insert(cluster.to_owned(), described);
        self.snapshot.insights = self.read(|| eks.upgrade_insights(cluster)).await;
        let names = self.read(|| eks.node_group_names(cluster)).await.unwrap_or_default();
        for (name, group) in self.read_each(&names, |name| eks.node_group(cluster, name)).await {
            self.snapshot.node_groups.insert((cluster.to_owned(), name.clone()), group);
        }
        Ok(())
    }

    async fn kubernetes(&mut self, cluster: &dyn Cluster) {
        for query in Kind::ALL.map(Query::all) {
            match self.read(|| cluster.list(&query)).await {
                Some(mut objects) => {
                    objects.sort_by_cached_key(|object| object.meta().key());
                    self.snapshot.objects.insert(query.kind, objects);
                }
                // The other kinds would each wait as long, and are no use without the nodes.
                None if query.kind == Kind::Node => return,
                None => {}
            }
        }
        self.snapshot.kubernetes_version = self.read(|| cluster.version()).await;
        self.snapshot.aws_auth =
            self.read(|| cluster.aws_auth()).await.map(Option::unwrap_or_default);
    }

    /// The groups of the nodes and of the managed groups, and those tagged for the cluster.
    async fn scaling_groups(&mut self, eks: Option<&str>) {
        let scaling = &self.cloud.scaling;
        let nodes =
            self.snapshot.objects.get(&Kind::Node).into_iter().flatten().filter_map(Node::of);
        self.instances(nodes.filter_map(|node| node.instance_id().map(str::to_owned)).collect())
            .await;
        if let Some(tag) = eks.map(cluster_tag) {
            let tagged = self.read(|| scaling.groups_tagged(&tag, None)).await.unwrap_or_default();
            self.snapshot.scaling_groups.extend(tagged.into_iter().map(|it| (it.name.clone(), it)));
        }
        let Snapshot { instances, node_groups, scaling_groups, .. } = &self.snapshot;
        let names: BTreeSet<String> = (instances.values().filter_map(|it| it.tags.get(GROUP_TAG)))
            .chain(node_groups.values().flat_map(|group| &group.scaling_groups))
            .filter(|name| !scaling_groups.contains_key(*name))
            .cloned()
            .collect();
        for (name, group) in self.read_each(&names, |name| scaling.group(name)).await {
            self.snapshot.scaling_groups.insert(name.clone(), group);
        }
        let members = self.snapshot.scaling_groups.values().flat_map(|group| &group.members);
        self.instances(members.map(|member| member.id.clone()).collect()).await;
    }

    async fn instances(&mut self, mut ids: Vec<String>) {
        ids.retain(|id| !self.snapshot.instances.contains_key(id));
        if !ids.is_empty() {
            let compute = &self.cloud.compute;
            let found = self.read(|| compute.instances(&ids)).await.unwrap_or_default();
            self.snapshot.instances.extend(found.into_iter().map(|it| (it.id.clone(), it)));
        }
    }

    async fn templates(&mut self) {
        let compute = &self.cloud.compute;
        let Snapshot { node_groups, scaling_groups, .. } = &self.snapshot;
        let mut used: Vec<&TemplateRef> =
            node_groups.values().filter_map(|group| group.template.as_ref()).collect();
        for group in scaling_groups.values() {
            used.extend(group.members.iter().filter_map(|member| member.template.as_deref()));
            match &group.source {
                LaunchSource::Configuration(_) => {}
                LaunchSource::Template(template) => used.push(template),
                LaunchSource::Mixed { template, overrides } => {
                    used.push(template);
                    used.extend(overrides.iter().filter_map(|it| it.template.as_ref()));
                }
            }
        }
        let mut wanted = BTreeSet::new();
        for template in used {
            let versions = [template.version, TemplateVersion::Default, TemplateVersion::Latest];
            wanted.extend(versions.map(|version| (template.id_or_name().to_owned(), version)));
        }
        let mut recent = BTreeSet::new();
        let first = self.read_each(&wanted, |(id, version)| compute.template_version(id, *version));
        for ((id, asked), found) in first.await {
            if *asked == TemplateVersion::Latest {
                let numbers = found.number.saturating_sub(NEWEST_VERSIONS) + 1..found.number;
                recent.extend(numbers.map(|number| (id.clone(), TemplateVersion::Number(number))));
            }
            self.snapshot.templates.insert((found.id.clone(), found.number), found);
        }
        let rest = recent.difference(&wanted);
        let rest = self.read_each(rest, |(id, version)| compute.template_version(id, *version));
        for (_, found) in rest.await {
            self.snapshot.templates.insert((found.id.clone(), found.number), found);
        }
    }

    async fn network(&mut self) {
        let Cloud { compute, balancers, .. } = self.cloud;
        let Snapshot { clusters, node_groups, scaling_groups, .. } = &self.snapshot;
        let target_groups: BTreeSet<String> =
            scaling_groups.values().flat_map(|group| group.target_groups.clone()).collect();
        let subnets: BTreeSet<String> = (node_groups.values().flat_map(|it| it.subnets.clone()))
            .chain(scaling_groups.values().flat_map(|it| it.subnets.clone()))
            .chain(clusters.values().flat_map(|it| it.subnets.clone()))
            .collect();
        if !subnets.is_empty() {
            let ids = Vec::from_iter(subnets);
            let found = self.read(|| compute.subnets(&ids)).await.unwrap_or_default();
            self.snapshot.subnets = found.into_iter().map(|it| (it.id.clone(), it)).collect();
        }
        for (arn, targets) in self.read_each(&target_groups, |arn| balancers.targets(arn)).await {
            self.snapshot.targets.insert(arn.clone(), targets);
        }
    }
}
