//! Every answer of the real Eviction API.

use super::{annotated, connect, harness, with};
use anyhow::Result;
use axum::{Router, http::StatusCode, routing::post};
use noderoll_harness::{
    kubernetes::{
        NEVER_STOPS, User,
        objects::{budget, namespace, pod},
    },
    process::{eventually, serve},
};
use noderoll_kubernetes::{cluster::cluster, connect::Connection};
use noderoll_ports::{
    Fault,
    cluster::{Eviction, Removal},
};
use serde_json::{Value, json};
use std::time::Duration;

fn removal(pod: &Value) -> Removal {
    let text = |field: &str| pod["metadata"][field].as_str().unwrap_or_default().to_owned();
    let (namespace, name, uid) = (text("namespace"), text("name"), text("uid"));
    Removal { namespace, name, uid, grace_seconds: None }
}

#[tokio::test]
async fn each_answer_to_an_eviction_has_its_own_meaning() -> Result<()> {
    let harness = harness().await?;
    let cluster = connect(&harness, User::Noderoll)?;
    let running = async |name: &str| -> Result<Removal> {
        harness.apply(pod("default", name, "old")).await?;
        Ok(removal(&harness.wait_for_pod("default", name, "Running").await?))
    };

    let plain = running("plain").await?;
    let earlier = Removal { uid: "an-earlier-pod".into(), ..plain.clone() };
    assert_eq!(cluster.evict(&earlier).await?, Eviction::Gone);
    cluster.delete_pod(&earlier).await?;
    let spared = harness.wait_for_pod("default", "plain", "Running").await?;
    assert_eq!(spared["metadata"]["deletionTimestamp"], Value::Null);
    let stranger = connect(&harness, User::Nobody)?.evict(&plain).await.unwrap_err();
    assert_eq!(stranger.fault, Fault::Denied);
    assert_eq!(cluster.evict(&plain).await?, Eviction::Accepted);
    let missing = Removal { name: "missing".into(), ..plain };
    assert_eq!(cluster.evict(&missing).await?, Eviction::Gone);

    let guarded = running("guarded").await?;
    let limit = budget("default", "guarded", json!({"minAvailable": 1}));
    harness.apply(limit.clone()).await?;
    harness.wait_for_budget("default", "guarded", 1).await?;
    let answer = cluster.evict(&guarded).await?;
    assert!(matches!(&answer, Eviction::Blocked(words) if words.contains("guarded")), "{answer:?}");
    harness.apply(with(limit, "metadata/name", json!("second"))).await?;
    assert_eq!(cluster.evict(&guarded).await?, Eviction::SeveralBudgets);

    harness.apply(namespace("ending")).await?;
    let account = async || harness.get("v1", "ServiceAccount", "ending", "default").await;
    eventually("the namespace's account", account).await?;
    let lingering = harness.apply(annotated(pod("ending", "slow", "old"), NEVER_STOPS, "")).await?;
    harness.delete("v1", "Namespace", "", "ending").await?;
    eventually("the namespace to refuse evictions", async || {
        let answer = cluster.evict(&removal(&lingering)).await?;
        Ok((answer == Eviction::NamespaceTerminating).then_some(()))
    })
    .await?;

    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"],
        "resources": ["pods/eviction"],
    });
    let admission = |kind: &str, spec: Value| {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind,
            "metadata": {"name": "no-evictions"}, "spec": spec,
        })
    };
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false", "message": "not during the sale"}],
    });
    let binding = json!({"policyName": "no-evictions", "validationActions": ["Deny"]});
    harness.apply(admission("ValidatingAdmissionPolicy", policy)).await?;
    harness.apply(admission("ValidatingAdmissionPolicyBinding", binding)).await?;
    let words = eventually("the policy to apply", async || {
        Ok(match cluster.evict(&guarded).await? {
            Eviction::Refused(words) => Some(words),
            _ => None,
        })
    })
    .await?;
    assert!(words.contains("not during the sale"), "{words}");
    Ok(())
}

/// A test cannot make a real server shed load on demand, so this one is scripted.
#[tokio::test]
async fn a_rate_limit_is_not_a_budget_and_a_server_error_is_not_an_overlap() -> Result<()> {
    let path = |name| format!("/api/v1/namespaces/a/pods/{name}/eviction");
    let limited = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3")], "Too many requests");
    let failure = |message: &'static str| {
        let status =
            json!({"kind": "Status", "status": "Failure", "code": 500, "message": message});
        post(async move || (StatusCode::INTERNAL_SERVER_ERROR, status.to_string()))
    };
    const DENIED: &str = r#"admission webhook "cleaner" denied the request: the operator rolls it"#;
    let router = Router::new()
        .route(&path("denied"), failure(DENIED))
        .route(
            &path("hook-down"),
            failure(r#"Internal error occurred: failed calling webhook "a""#),
        )
        .route(&path("limited"), post(async move || limited))
        .route(&path("broken"), post(async || StatusCode::INTERNAL_SERVER_ERROR));
    let file = tempfile::NamedTempFile::new()?;
    let config = json!({
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": serve(router).await?}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    });
    std::fs::write(file.path(), config.to_string())?;
    let cluster = cluster(Connection::like_kubectl(Some(file.path()), None)?);
    let named = |name| removal(&pod("a", name, "old"));
    assert_eq!(cluster.evict(&named("limited")).await?, Eviction::SlowDown(Duration::from_secs(3)));
    for name in ["broken", "hook-down"] {
        assert_eq!(cluster.evict(&named(name)).await.unwrap_err().fault, Fault::Unavailable);
    }
    assert_eq!(cluster.evict(&named("denied")).await?, Eviction::Refused(DENIED.into()));
    Ok(())
}
