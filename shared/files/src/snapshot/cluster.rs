//! A snapshot as a Kubernetes cluster that can only be read.

use super::{Snapshot, absent, read_only};
use async_trait::async_trait;
use futures::{StreamExt, stream, stream::BoxStream};
use noderoll_core::{
    kube::{Kind, Object},
    upgrade::{ClusterFacts, NodePool, Topic},
};
use noderoll_ports::{
    Call,
    cluster::{Change, Cluster, Edit, Event, Eviction, Lease, Query, Readiness, Removal, Subject},
};
use std::{collections::BTreeMap, sync::Arc};

impl Snapshot {
    /// Absent if no file comes from kubectl.
    pub fn cluster(self: &Arc<Self>) -> Option<Arc<dyn Cluster>> {
        let has_any = !self.objects.is_empty() || self.aws_auth.is_some();
        has_any.then(|| Arc::clone(self) as _)
    }

    fn select(&self, query: &Query) -> Call<Vec<Object>> {
        let plural = query.kind.plural();
        let mut objects = (self.objects.get(&query.kind).map(Vec::as_slice))
            .ok_or_else(|| absent(&format!("list {plural}"), &plural))?;
        if let Some(namespace) = &query.namespace {
            objects = &objects[objects.partition_point(|it| *it.meta().namespace < **namespace)..];
            objects = &objects[..objects.partition_point(|it| it.meta().namespace == *namespace)];
        }
        let wanted = objects.iter().filter(|object| {
            let is_on = |node: &String| matches!(object, Object::Pod(pod) if pod.is_on(node));
            query.name.as_ref().is_none_or(|name| object.meta().name == *name)
                && query.node.as_ref().is_none_or(is_on)
                && query.labels.iter().all(|(key, value)| {
                    let held = object.meta().labels.get(key);
                    held.is_some() && (value.is_none() || held == value.as_deref())
                })
        });
        Ok(wanted.cloned().collect())
    }
}

#[async_trait]
impl Cluster for Snapshot {
    async fn list(&self, query: &Query) -> Call<Vec<Object>> {
        self.select(query)
    }

    fn watch(&self, query: Query) -> BoxStream<'static, Change> {
        let only = self.select(&query).map_or_else(Change::Interrupted, Change::Reset);
        stream::iter([only]).chain(stream::pending()).boxed()
    }

    async fn evict(&self, _: &Removal) -> Call<Eviction> {
        Err(read_only("create pods/eviction"))
    }

    async fn delete_pod(&self, _: &Removal) -> Call<()> {
        Err(read_only("delete pods"))
    }

    async fn edit(&self, _: Subject<'_>, _: &Edit) -> Call<Object> {
        Err(read_only("patch"))
    }

    async fn record(&self, _: &Event) -> Call<()> {
        Err(read_only("create events"))
    }

    async fn lease(&self, _: &str, _: &str) -> Call<Option<Lease>> {
        Err(absent("get leases", "leases"))
    }

    async fn put_lease(&self, _: &Lease) -> Call<Lease> {
        Err(read_only("update leases"))
    }

    async fn api_server(&self, _: &str) -> Call<Readiness> {
        Err(absent("get /readyz", "health checks of API servers"))
    }

    async fn version(&self) -> Call<String> {
        self.kubernetes_version
            .clone()
            .ok_or_else(|| absent("get /version", "control plane version"))
    }

    /// Files that someone saved by hand need not hold all of a topic, but what they show counts.
    async fn facts(&self, topic: Topic) -> Call<ClusterFacts> {
        let facts = self.facts.about(topic);
        let (is_shown, action) = match topic {
            Topic::NodePools => (!facts.pools.is_empty(), "list nodepools,ec2nodeclasses"),
            Topic::Components => (
                self.objects.contains_key(&Kind::DaemonSet) || !facts.components.is_empty(),
                "list deployments,daemonsets",
            ),
            Topic::RemovedIn(_) => (!facts.api_uses.is_empty(), "noderoll snapshot"),
            Topic::Metric => (false, "noderoll snapshot"),
            Topic::HelmReleases => {
                (!facts.api_uses.is_empty(), "kubectl get secrets -A -l owner=helm")
            }
        };
        (is_shown || self.topics.contains(&topic))
            .then_some(facts)
            .ok_or_else(|| absent(action, "such data"))
    }

    async fn write_pool(&self, _: &NodePool) -> Call<()> {
        Err(read_only("patch nodepools"))
    }

    async fn aws_auth(&self) -> Call<Option<BTreeMap<String, String>>> {
        let data = self.aws_auth.clone().ok_or_else(|| absent("get configmaps", "aws-auth"))?;
        Ok(Some(data).filter(|data| !data.is_empty()))
    }
}
