//! Asks a real kube-scheduler on which nodes each pending pod could run.
//!
//! The scheduler tells an extender which nodes passed its own filters. This one refuses them all,
//! so no pod is bound and each is judged against the same cluster.

use super::{Kubernetes, User};
use crate::process::{eventually, serve};
use anyhow::Result;
use axum::{Json, Router, extract::State, routing::post};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

/// By pod name. A pod that no node would take is left out.
pub type FeasibleNodes = BTreeMap<String, BTreeSet<String>>;

impl Kubernetes {
    /// Needs `Options::api_only`. Starts a scheduler, which lists everything before it decides.
    pub async fn feasible_nodes(&self) -> Result<FeasibleNodes> {
        let found = Arc::<Mutex<FeasibleNodes>>::default();
        let url = serve(Router::new().route("/filter", post(refuse)).with_state(found.clone()));
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": self.kubeconfig(User::Admin), "qps": -1},
            "leaderElection": {"leaderElect": false},
            "percentageOfNodesToScore": 100,
            "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
            "extenders": [{"urlPrefix": url.await?, "filterVerb": "filter", "nodeCacheCapable": true}],
        });
        std::fs::write(self.plane.folder().join("scheduler.json"), config.to_string())?;
        let flags = ["--config=scheduler.json", "--secure-port=0"].map(String::from);
        let mut scheduler = self.plane.run("kube-scheduler", &flags)?;

        let pods = self.api("v1", "Pod", "").await?;
        let pending = kube::api::ListParams::default().fields("spec.nodeName=");
        eventually("the scheduler to try every pod", async || {
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            scheduler.check_running()?;
            let pods = pods.list(&pending).await?;
            let mut reasons = pods.iter().map(|pod| &pod.data["status"]["conditions"][0]["reason"]);
            Ok(reasons.all(|reason| reason == "Unschedulable").then_some(()))
        })
        .await?;
        Ok(found.lock().unwrap().clone())
    }
}

async fn refuse(
    State(found): State<Arc<Mutex<FeasibleNodes>>>,
    Json(asked): Json<Value>,
) -> Json<Value> {
    let pod = asked["Pod"]["metadata"]["name"].as_str().expect("a pod").to_owned();
    let nodes = serde_json::from_value(asked["NodeNames"].clone()).expect("node names");
    found.lock().unwrap().insert(pod, nodes);
    Json(json!({"NodeNames": []}))
}
