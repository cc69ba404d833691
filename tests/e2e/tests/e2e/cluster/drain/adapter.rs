//! The rest of the cluster port, on a real API server.

use super::{connect, with};
use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use noderoll_core::kube::{Effect, Kind, Node, Pdb, Taint, Typed};
use noderoll_engine::informer::ObjectInformer;
use noderoll_harness::{
    kubernetes::{Kubernetes, NodeSpec, Options, User, objects::budget},
    process::eventually,
};
use noderoll_ports::{
    Fault,
    cluster::{Edit, Event, Lease, Query, Readiness, Subject},
};
use serde_json::json;

async fn api_only() -> Result<Kubernetes> {
    Kubernetes::start(Options { api_only: true, ..Options::default() }).await
}

#[tokio::test]
async fn listings_cover_every_page_and_an_informer_outlives_the_server() -> Result<()> {
    let harness = api_only().await?;
    let cluster = connect(&harness, User::Noderoll)?;
    let named = |name: &str| budget("default", name, json!({"minAvailable": 1}));
    let created = stream::iter(0..510).map(|n| harness.apply(named(&format!("b{n}"))));
    created.buffer_unordered(8).try_collect::<Vec<_>>().await?;
    let all = Query::all(Kind::Pdb);
    assert_eq!(cluster.list(&all).await?.len(), 510);
    assert_eq!(cluster.list(&all.clone().named("b7")).await?.len(), 1);
    assert_eq!(cluster.list(&all.clone().named("b7,metadata.namespace=default")).await?.len(), 0);

    let informer = ObjectInformer::<Pdb>::start(&*cluster, all.labelled("watched", None));
    let shows = async |count: usize, live: bool| {
        eventually("the informer", async || {
            let seen = informer.all().len();
            Ok((seen == count && informer.lock().is_current() == live).then_some(()))
        })
        .await
    };
    let watched = |name| with(named(name), "metadata/labels", json!({"watched": "yes"}));
    informer.synced().await?;
    harness.apply_all([watched("b1"), watched("b2")]).await?;
    shows(2, true).await?;
    harness.apply(named("b1")).await?;
    shows(1, true).await?;
    harness.stop_api();
    shows(1, false).await?;
    harness.start_api().await?;
    harness.apply_all([watched("b3"), watched("b4")]).await?;
    shows(3, true).await
}

#[tokio::test]
async fn writes_change_only_what_they_name_and_respect_their_conditions() -> Result<()> {
    let harness = api_only().await?;
    let cluster = connect(&harness, User::Noderoll)?;
    harness.add_node(NodeSpec::named("old").label("theirs", "")).await?;
    let theirs = json!({"key": "a", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"});
    harness.patch("v1", "Node", "", "old", json!({"spec": {"taints": [theirs]}})).await?;
    let node = async || harness.get("v1", "Node", "", "old").await?.context("no node");
    let before = node().await?;

    let mark = Edit {
        if_version: before["metadata"]["resourceVersion"].as_str().map(str::to_owned),
        cordon: Some(true),
        labels: [("ours".into(), Some("1".into()))].into(),
        add_taints: vec![Taint::new("ours", "", Effect::NoSchedule)],
        ..Edit::default()
    };
    let written = Node::of(&cluster.edit(Subject::Node("old"), &mark).await?).context("a node")?;
    assert!(written.unschedulable && written.taints.len() == 2);
    assert_eq!(cluster.edit(Subject::Node("old"), &mark).await.unwrap_err().fault, Fault::Conflict);
    let unmark = Edit {
        cordon: Some(false),
        labels: [("ours".into(), None)].into(),
        remove_taints: vec!["ours".into()],
        ..Edit::default()
    };
    cluster.edit(Subject::Node("old"), &unmark).await?;
    let after = node().await?;
    assert_eq!(after["spec"], before["spec"]);
    assert_eq!(after["metadata"]["labels"], before["metadata"]["labels"]);
    let missing = cluster.edit(Subject::Node("missing"), &unmark).await;
    assert_eq!(missing.unwrap_err().fault, Fault::NotFound);

    let lease = Lease {
        namespace: "kube-system".into(),
        name: "noderoll-test".into(),
        holder: Some("first".into()),
        renewed: "2026-01-01T00:00:00.25Z".parse()?,
        seconds: 60,
        ..Lease::default()
    };
    assert_eq!(cluster.lease("kube-system", "noderoll-test").await?, None);
    let held = cluster.put_lease(&lease).await?;
    assert_eq!(held, Lease { version: held.version.clone(), ..lease.clone() });
    assert_eq!(cluster.put_lease(&lease).await.unwrap_err().fault, Fault::Conflict);
    let released = cluster.put_lease(&Lease { holder: None, ..held.clone() }).await?;
    assert_eq!(cluster.put_lease(&held).await.unwrap_err().fault, Fault::Conflict);
    assert_eq!(cluster.lease("kube-system", "noderoll-test").await?, Some(released));

    let (id, node, reason) = ("abc".into(), "old".into(), "Tested".into());
    let event = Event { id, node, reason, at: Timestamp::now(), ..Event::default() };
    cluster.record(&event).await?;
    cluster.record(&event).await?;
    let events = harness.list("v1", "Event", "default").await?;
    assert_eq!(events.iter().filter(|event| event["reason"] == "Tested").count(), 1);

    assert!(cluster.version().await?.starts_with("v1."));
    assert_eq!(cluster.aws_auth().await?, None);
    assert!(matches!(cluster.api_server("missing").await?, Readiness::NotReady(_)));
    assert_eq!(cluster.api_server("old").await?, Readiness::Ready);
    Ok(())
}
