//! The model as the engine sees Kubernetes.

use super::api::address;
use crate::world::{
    World,
    state::{Answer, State},
};
use async_trait::async_trait;
use futures::{StreamExt, stream, stream::BoxStream};
use noderoll_core::{
    kube::Object,
    upgrade::{ClusterFacts, NodePool, Topic},
};
use noderoll_ports::{
    Call, CallError, Fault,
    cluster::{Change, Cluster, Edit, Event, Eviction, Lease, Query, Readiness, Removal, Subject},
};
use std::{collections::BTreeMap, time::Duration};
use tokio::{sync::mpsc::UnboundedReceiver, time::sleep};
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Port(pub World);

enum Connection {
    New,
    Open(UnboundedReceiver<Change>),
    Lost,
}

impl Port {
    fn about(&self, subject: String) -> Self {
        Self(self.0.about(subject))
    }

    /// Kubernetes reads are consistent, so none of them lags.
    async fn call<T>(
        &self,
        action: &str,
        is_write: bool,
        serve: impl FnOnce(&mut State) -> Answer<T>,
    ) -> Call<T> {
        let reach = |state: &mut State| state.reach_api().and_then(|()| serve(state));
        self.0.gate(action, is_write, || self.0.with(reach).map_err(|no| no.of(action))).await
    }

    async fn next_change(&self, query: &Query, connection: Connection) -> (Change, Connection) {
        let action = || format!("watch {}", query.kind.plural());
        match connection {
            Connection::Open(mut changes) => {
                if let Ok(change) = changes.try_recv() {
                    return (change, Connection::Open(changes));
                }
                return match changes.recv().await {
                    Some(change) => {
                        let lag = self.0.watch_lag(&action());
                        if !lag.is_zero() {
                            sleep(lag).await;
                        }
                        (change, Connection::Open(changes))
                    }
                    None => {
                        let lost = CallError::new(action(), Fault::Unavailable, "connection lost");
                        (Change::Interrupted(lost), Connection::Lost)
                    }
                };
            }
            Connection::Lost => sleep(RECONNECT_PAUSE).await,
            Connection::New => {}
        }
        match self.call(&action(), false, |state| Ok(state.kube.store.watch(query))).await {
            Ok((objects, changes)) => (Change::Reset(objects), Connection::Open(changes)),
            Err(error) => (Change::Interrupted(error), Connection::Lost),
        }
    }
}

#[async_trait]
impl Cluster for Port {
    async fn list(&self, query: &Query) -> Call<Vec<Object>> {
        let action = format!("list {}", query.kind.plural());
        self.call(&action, false, |state| Ok(state.kube.store.list(query))).await
    }

    fn watch(&self, query: Query) -> BoxStream<'static, Change> {
        let start = (self.clone(), query, Connection::New);
        let changes = stream::unfold(start, |(port, query, connection)| async move {
            let (change, connection) = port.next_change(&query, connection).await;
            Some((change, (port, query, connection)))
        });
        changes.boxed()
    }

    async fn evict(&self, pod: &Removal) -> Call<Eviction> {
        let port = self.about(pod.name.clone());
        port.call("create pods/eviction", true, |state| Ok(state.serve_eviction(pod))).await
    }

    async fn delete_pod(&self, pod: &Removal) -> Call<()> {
        let answer = self.call("delete pods", true, |state| {
            state.serve_deletion(pod);
            Ok(())
        });
        answer.await
    }

    async fn edit(&self, subject: Subject<'_>, edit: &Edit) -> Call<Object> {
        let (kind, (_, name)) = address(subject);
        let action = format!("patch {}", kind.plural());
        let cordon = edit.cordon.map(|cordon| format!(" cordon {cordon}"));
        let replicas = edit.replicas.map(|replicas| format!(" replicas {replicas}"));
        let port = self.about(format!("{name}{}", cordon.or(replicas).unwrap_or_default()));
        port.call(&action, true, |state| state.serve_edit(subject, edit)).await
    }

    async fn record(&self, event: &Event) -> Call<()> {
        let answer = self.call("create events", true, |state| {
            state.kube.events.entry(event.id.clone()).or_insert_with(|| event.clone());
            Ok(())
        });
        answer.await
    }

    async fn lease(&self, namespace: &str, name: &str) -> Call<Option<Lease>> {
        let key = (namespace.to_owned(), name.to_owned());
        self.call("get leases", false, |state| Ok(state.kube.leases.get(&key).cloned())).await
    }

    async fn put_lease(&self, lease: &Lease) -> Call<Lease> {
        let action = if lease.version.is_some() { "update leases" } else { "create leases" };
        self.call(action, true, |state| state.serve_lease(lease)).await
    }

    async fn api_server(&self, node: &str) -> Call<Readiness> {
        self.call("get /readyz", false, |state| state.readiness(node)).await
    }

    async fn version(&self) -> Call<String> {
        self.call("get /version", false, |state| Ok(format!("v{}.0", state.cluster_version())))
            .await
    }

    async fn facts(&self, topic: Topic) -> Call<ClusterFacts> {
        let action = match topic {
            Topic::NodePools => "list nodepools",
            Topic::Components => "list deployments",
            Topic::RemovedIn(_) => "list flowschemas",
            Topic::Metric => "get /metrics",
            Topic::HelmReleases => "list secrets",
        };
        self.call(action, false, |state| Ok(state.kube.facts.about(topic))).await
    }

    async fn write_pool(&self, pool: &NodePool) -> Call<()> {
        let port = self.about(format!("{} held {}", pool.name, pool.is_marked));
        port.call("patch nodepools", true, |state| state.serve_pool(pool)).await
    }

    async fn aws_auth(&self) -> Call<Option<BTreeMap<String, String>>> {
        self.call("get configmaps", false, |state| Ok(state.kube.aws_auth.clone())).await
    }
}
