//! The cluster port on a real API server. Responses are decoded straight into compact objects.

mod command;
mod edit;
mod eviction;
mod facts;
mod lease;
mod paths;
mod read;
mod readiness;
mod table;
mod transport;

pub use command::Caller;
pub use table::ConfigMapTable;

use crate::connect::Connection;
use async_trait::async_trait;
use futures::stream::BoxStream;
use http::Method;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::version::Info};
use noderoll_core::{
    clip,
    kube::{Decoder, Object},
    upgrade::{ClusterFacts, NodePool, Topic},
};
use noderoll_ports::{
    Call, Fault, OrAbsent,
    cluster::{Change, Cluster, Edit, Event, Eviction, Lease, Query, Readiness, Removal, Subject},
};
use serde_json::json;
use std::{collections::BTreeMap, sync::Arc};
use transport::Api;

/// The API refuses longer notes on the newer Events API, which shows the same objects.
const EVENT_BYTES: usize = 1024;

pub fn cluster(connection: Connection) -> Arc<dyn Cluster> {
    Arc::new(KubeCluster::new(connection))
}

pub struct KubeCluster {
    api: Api,
    connection: Connection,
}

impl KubeCluster {
    pub fn new(connection: Connection) -> Self {
        Self { api: Api::new(connection.client.clone()), connection }
    }
}

#[async_trait]
impl Cluster for KubeCluster {
    async fn list(&self, query: &Query) -> Call<Vec<Object>> {
        Ok(read::list(&self.api, query, &mut Decoder::new(), false).await?.objects)
    }

    fn watch(&self, query: Query) -> BoxStream<'static, Change> {
        read::watch(self.api.clone(), query)
    }

    async fn evict(&self, pod: &Removal) -> Call<Eviction> {
        eviction::evict(&self.api, pod).await
    }

    async fn delete_pod(&self, pod: &Removal) -> Call<()> {
        eviction::delete(&self.api, pod).await
    }

    async fn edit(&self, subject: Subject<'_>, edit: &Edit) -> Call<Object> {
        edit::edit(&self.api, subject, edit).await
    }

    async fn record(&self, event: &Event) -> Call<()> {
        let at = event.at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let body = json!({
            "metadata": {"name": format!("noderoll.{}", event.id)},
            "involvedObject":
                {"apiVersion": "v1", "kind": "Node", "name": event.node, "uid": event.node_uid},
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": clip(&event.message, EVENT_BYTES),
            "source": {"component": "noderoll"},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        });
        let path = "/api/v1/namespaces/default/events";
        match self.api.write("create events", Method::POST, path, &body).await?.success() {
            Err(error) if error.fault != Fault::Conflict => Err(error),
            _ => Ok(()),
        }
    }

    async fn lease(&self, namespace: &str, name: &str) -> Call<Option<Lease>> {
        lease::get(&self.api, namespace, name).await
    }

    async fn put_lease(&self, lease: &Lease) -> Call<Lease> {
        lease::put(&self.api, lease).await
    }

    async fn api_server(&self, node: &str) -> Call<Readiness> {
        readiness::of_node(self, node).await
    }

    async fn version(&self) -> Call<String> {
        Ok(self.api.get("get /version", "/version").await?.json::<Info>()?.git_version)
    }

    async fn facts(&self, topic: Topic) -> Call<ClusterFacts> {
        facts::read(&self.api, topic).await
    }

    async fn write_pool(&self, pool: &NodePool) -> Call<()> {
        facts::write_pool(&self.api, pool).await
    }

    async fn aws_auth(&self) -> Call<Option<BTreeMap<String, String>>> {
        let path = "/api/v1/namespaces/kube-system/configmaps/aws-auth";
        let map = self.api.get("get configmaps", path).await?.json::<ConfigMap>().or_absent()?;
        Ok(map.map(|map| map.data.unwrap_or_default()))
    }
}
