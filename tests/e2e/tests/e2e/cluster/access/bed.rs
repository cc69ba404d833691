//! The stand-in kubelet, on which other tests rely.

use anyhow::Result;
use noderoll_bed::{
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
    let bed = Kubernetes::start(Options::default()).await?;
    bed.add_node(NodeSpec::instance("old", "us-east-1a", "i-1")).await?;
    bed.apply(objects::deployment("default", "web", 3)).await?;
    bed.add_mirror_pod("old", "etcd").await?;
    let mut stuck = objects::pod("default", "stuck", "old");
    stuck["metadata"]["annotations"] = json!({NEVER_STOPS: ""});
    bed.apply(stuck).await?;
    bed.wait_for_deployment("default", "web").await?;
    bed.wait_for_pod("kube-system", "etcd", "Running").await?;

    bed.delete("v1", "Pod", "default", "stuck").await?;
    bed.add_node(NodeSpec { pods_become_ready: false, ..NodeSpec::named("new") }).await?;
    bed.set_node_ready("old", false).await?;
    eventually("the pods of an unready node to be unready", async || {
        Ok((!bed.list("v1", "Pod", "").await?.iter().any(is_ready)).then_some(()))
    })
    .await?;
    assert!(bed.get("v1", "Pod", "default", "stuck").await?.is_some());

    bed.remove_node("old").await?;
    let moved = eventually("only the replacements to be left", async || {
        let pods = bed.list("v1", "Pod", "").await?;
        let runs =
            |pod: &Value| pod["spec"]["nodeName"] == "new" && pod["status"]["phase"] == "Running";
        Ok((pods.len() == 3 && pods.iter().all(runs)).then_some(pods))
    })
    .await?;
    assert!(!moved.iter().any(is_ready));

    bed.start_api().await?;
    bed.set_pods_become_ready("new", true);
    bed.apply(objects::pod("default", "after-restart", "new")).await?;
    assert!(is_ready(&bed.wait_for_pod("default", "after-restart", "Running").await?));
    bed.wait_for_deployment("default", "web").await
}
