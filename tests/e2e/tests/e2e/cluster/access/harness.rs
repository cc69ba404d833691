//! The stand-in kubelet, on which other tests rely.

use anyhow::Result;
use noderoll_harness::{
    kubernetes::{Kubernetes, NEVER_STOPS, NodeSpec, Options, objects},
    process::eventually,
};
use serde_json::{Value, json};

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

#[tokio::test]
async fn pods_follow_their_nodes() -> Result<()> {
    let harness = Kubernetes::start(Options::default()).await?;
    harness.add_node(NodeSpec::instance("old", "us-east-1a", "i-1")).await?;
    harness.apply(objects::deployment("default", "web", 3)).await?;
    harness.add_mirror_pod("old", "etcd").await?;
    let mut stuck = objects::pod("default", "stuck", "old");
    stuck["metadata"]["annotations"] = json!({NEVER_STOPS: ""});
    harness.apply(stuck).await?;
    harness.wait_for_deployment("default", "web").await?;
    harness.wait_for_pod("kube-system", "etcd", "Running").await?;

    harness.delete("v1", "Pod", "default", "stuck").await?;
    harness.add_node(NodeSpec { pods_become_ready: false, ..NodeSpec::named("new") }).await?;
    harness.set_node_ready("old", false).await?;
    eventually("the pods of an unready node to be unready", async || {
        Ok((!harness.list("v1", "Pod", "").await?.iter().any(is_ready)).then_some(()))
    })
    .await?;
    assert!(harness.get("v1", "Pod", "default", "stuck").await?.is_some());

    harness.remove_node("old").await?;
    let moved = eventually("only the replacements to be left", async || {
        let pods = harness.list("v1", "Pod", "").await?;
        let runs =
            |pod: &Value| pod["spec"]["nodeName"] == "new" && pod["status"]["phase"] == "Running";
        Ok((pods.len() == 3 && pods.iter().all(runs)).then_some(pods))
    })
    .await?;
    assert!(!moved.iter().any(is_ready));

    harness.start_api().await?;
    harness.set_pods_become_ready("new", true);
    harness.apply(objects::pod("default", "after-restart", "new")).await?;
    assert!(is_ready(&harness.wait_for_pod("default", "after-restart", "Running").await?));
    harness.wait_for_deployment("default", "web").await
}
