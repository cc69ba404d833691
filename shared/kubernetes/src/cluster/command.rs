//! What only a person at the command asks of a cluster.

use super::{KubeCluster, paths::segment};
use http::Method;
use jiff::Timestamp;
use k8s_openapi::{
    api::authentication::v1::SelfSubjectReview, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use noderoll_ports::{Call, OrAbsent};
use serde::Deserialize;
use serde_json::json;

/// Who the API server takes us to be, and when it said so.
pub struct Caller {
    pub name: String,
    pub at: Timestamp,
}

impl KubeCluster {
    /// Anyone may ask. Absent before Kubernetes 1.28.
    pub async fn caller(&self) -> Call<Option<Caller>> {
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let reply =
            self.api.write("create selfsubjectreviews", Method::POST, path, &review).await?;
        Ok(reply.json().or_absent()?.and_then(|review: SelfSubjectReview| {
            Some(Caller {
                name: review.status?.user_info?.username?,
                at: review.metadata.creation_timestamp?.0,
            })
        }))
    }

    /// The names of the nodes that a label selector matches. The server reads it, as for kubectl.
    pub async fn select_nodes(&self, selector: &str) -> Call<Vec<String>> {
        #[derive(Deserialize)]
        struct Named {
            metadata: ObjectMeta,
        }
        let path = format!("/api/v1/nodes?labelSelector={}", segment(selector));
        let nodes: Vec<Named> = self.api.get_all("list nodes", &path).await?;
        Ok(nodes.into_iter().filter_map(|node| node.metadata.name).collect())
    }
}
