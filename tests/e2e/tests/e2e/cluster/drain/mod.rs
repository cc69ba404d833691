//! The drain and the cluster adapter, against a real API server.

mod adapter;
mod answers;
mod command;
mod moves;
mod pods;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    Code,
    drain::{Job, Report},
};
use noderoll_engine::drain::{Drainer, Unfenced};
use noderoll_harness::{
    kubernetes::{Kubernetes, NodeSpec, Options, User},
    process::eventually,
};
use noderoll_kubernetes::{cluster::cluster, connect::Connection};
use noderoll_ports::{SystemClock, cluster::Cluster};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

/// Long enough for a loaded machine. A test that expects a missed deadline gives its own.
const AMPLE: i64 = 200;

/// Has the node `old`, which takes every pod until a test adds another.
async fn harness() -> Result<Kubernetes> {
    let delay = Duration::from_millis(200);
    let options =
        Options { start_delay: delay, stop_delay: delay, audit: true, ..Options::default() };
    let harness = Kubernetes::start(options).await?;
    harness.add_node(NodeSpec::named("old")).await?;
    Ok(harness)
}

fn connect(harness: &Kubernetes, user: User) -> Result<Arc<dyn Cluster>> {
    Ok(cluster(Connection::like_kubectl(Some(&harness.kubeconfig(user)), None)?))
}

/// With only the shipped permissions.
fn drainer(harness: &Kubernetes) -> Result<Drainer> {
    Ok(Drainer::new(connect(harness, User::Noderoll)?, Arc::new(SystemClock)))
}

fn job(seconds: i64) -> Job {
    let deadline = Timestamp::now() + SignedDuration::from_secs(seconds);
    Job { node: "old".to_owned(), deadline, ..Job::default() }
}

async fn drain(harness: &Kubernetes, job: &Job) -> Result<Report> {
    Ok(drainer(harness)?.drain(job, &Unfenced, &|_| ()).await?)
}

/// The objects of the findings that have this code.
fn objects(report: &Report, code: Code) -> Vec<String> {
    let found = report.findings.iter().filter(|finding| finding.code == code);
    found.flat_map(|finding| finding.objects.clone()).collect()
}

fn with(mut object: Value, path: &str, value: Value) -> Value {
    *path.split('/').fold(&mut object, |object, key| &mut object[key]) = value;
    object
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    with(object, "metadata/annotations", json!({key: value}))
}

async fn pods_on(harness: &Kubernetes, node: &str) -> Result<Vec<Value>> {
    let pods = harness.list("v1", "Pod", "").await?;
    Ok(pods.into_iter().filter(|pod| pod["spec"]["nodeName"] == node).collect())
}

/// The `app` label of each pod, sorted.
async fn apps_on(harness: &Kubernetes, node: &str) -> Result<Vec<String>> {
    let app = |pod: &Value| pod["metadata"]["labels"]["app"].as_str().map(str::to_owned);
    let mut apps: Vec<_> = pods_on(harness, node).await?.iter().filter_map(app).collect();
    apps.sort();
    Ok(apps)
}

/// Until `count` pods on `old` have left the phase Pending.
async fn started(harness: &Kubernetes, count: usize) -> Result<()> {
    eventually("the pods to start", async || {
        let pods = pods_on(harness, "old").await?;
        let started = pods.iter().filter(|pod| pod["status"]["phase"] != "Pending").count();
        Ok((started == count).then_some(()))
    })
    .await
}
