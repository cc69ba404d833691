//! Does to the API what kubelets would: starts bound pods and finishes deleted ones.

use super::Options;
use anyhow::Result;
use futures::StreamExt;
use kube::{Client, api::WatchEvent};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

// Pod annotations that steer the kubelet. Adding or removing one takes effect at once.

/// With any value: the pod runs, and is not Ready.
pub const NEVER_READY: &str = "harness.noderoll/never-ready";
/// With any value: once deleted, the pod stays Terminating for as long as its node exists.
pub const NEVER_STOPS: &str = "harness.noderoll/never-stops";
/// `Pending`, `Succeeded` or `Failed`, in place of `Running`.
pub const PHASE: &str = "harness.noderoll/phase";
/// This pod's own delays, such as `"0.5"`.
pub const START_SECONDS: &str = "harness.noderoll/start-seconds";
pub const STOP_SECONDS: &str = "harness.noderoll/stop-seconds";

const PAUSE: Duration = Duration::from_millis(200);
const PODS: &str = "/api/v1/pods?fieldSelector=spec.nodeName!%3D";
const NODES: &str = "/api/v1/nodes?";

#[derive(Default)]
pub(super) struct Machine {
    /// The Node's, once it is registered.
    pub uid: String,
    pub ready: bool,
    pub pods_become_ready: bool,
    pub gone: bool,
}

pub(super) struct Settings {
    pub start_delay: Duration,
    pub stop_delay: Duration,
    pub machines: BTreeMap<String, Machine>,
}

pub(super) struct Kubelet {
    pub settings: watch::Sender<Settings>,
}

/// Only the fields that matter here, so that decoding stays out of a benchmark's way.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    annotations: BTreeMap<String, String>,
    deletion_grace_period_seconds: Option<u64>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Clone, Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Deserialize)]
struct Listing {
    metadata: Metadata,
    items: Vec<Object>,
}

enum Change {
    Listed(Vec<Object>),
    Present(Object),
    Gone(Object),
}

enum Step {
    Report { phase: String, ready: bool },
    Remove,
}

impl Kubelet {
    pub fn start(client: Client, options: &Options) -> Self {
        let Options { start_delay, stop_delay, .. } = *options;
        let (settings, read) =
            watch::channel(Settings { start_delay, stop_delay, machines: BTreeMap::new() });
        tokio::spawn(follow_pods(client.clone(), read));
        tokio::spawn(follow_nodes(client, settings.clone()));
        Self { settings }
    }
}

async fn follow_pods(client: Client, settings: watch::Receiver<Settings>) {
    let mut pods: BTreeMap<String, watch::Sender<Object>> = BTreeMap::new();
    let mut address = Ipv4Addr::new(10, 244, 0, 1).to_bits();
    follow(&client, PODS, |change| {
        let present = match change {
            Change::Listed(all) => {
                pods.retain(|uid, _| all.iter().any(|pod| pod.metadata.uid == *uid));
                all
            }
            Change::Present(pod) => vec![pod],
            Change::Gone(pod) => return drop(pods.remove(&pod.metadata.uid)),
        };
        for pod in present {
            if let Some(known) = pods.get(&pod.metadata.uid) {
                known.send_replace(pod);
                continue;
            }
            let uid = pod.metadata.uid.clone();
            let (sender, receiver) = watch::channel(pod);
            address += 1;
            tokio::spawn(tend(client.clone(), receiver, settings.clone(), address.into()));
            pods.insert(uid, sender);
        }
    })
    .await;
}

async fn follow_nodes(client: Client, settings: watch::Sender<Settings>) {
    follow(&client, NODES, |change| {
        let Change::Gone(Object { metadata: node, .. }) = change else { return };
        settings.send_modify(|settings| {
            if let Some(machine) = settings.machines.get_mut(&node.name) {
                machine.gone |= machine.uid == node.uid;
            }
        });
    })
    .await;
}

/// Lists and watches, and starts over whenever the server ends the watch.
async fn follow(client: &Client, path: &str, mut take: impl FnMut(Change)) {
    loop {
        let _ = follow_once(client, path, &mut take).await;
        sleep(PAUSE).await;
    }
}

async fn follow_once(client: &Client, path: &str, take: &mut impl FnMut(Change)) -> Result<()> {
    let listing: Listing = client.request(http::Request::get(path).body(Vec::new())?).await?;
    take(Change::Listed(listing.items));
    let path = format!("{path}&watch=1&resourceVersion={}", listing.metadata.resource_version);
    let request = http::Request::get(path).body(Vec::new())?;
    let mut events = client.request_events::<Object>(request).await?.boxed();
    while let Some(Ok(event)) = events.next().await {
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                take(Change::Present(object));
            }
            WatchEvent::Deleted(object) => take(Change::Gone(object)),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(_) => break,
        }
    }
    Ok(())
}

/// Looks after one pod until it is gone.
async fn tend(
    client: Client,
    mut latest: watch::Receiver<Object>,
    mut settings: watch::Receiver<Settings>,
    address: Ipv4Addr,
) {
    let bound = Instant::now();
    let mut deleted = None;
    while latest.has_changed().is_ok() {
        let pod = latest.borrow_and_update().clone();
        if pod.metadata.deletion_grace_period_seconds.is_some() {
            deleted.get_or_insert_with(Instant::now);
        }
        let next = next_step(&pod, &settings.borrow_and_update(), bound, deleted);
        let due = async {
            let Some((step, moment)) = next else { return std::future::pending().await };
            sleep_until(moment).await;
            step
        };
        let step = tokio::select! {
            _ = latest.changed() => continue,
            Ok(()) = settings.changed() => continue,
            step = due => step,
        };
        // A step that failed is found to be due again.
        let _ = act(&client, &pod.metadata, step, address).await;
        let _ = timeout(PAUSE * 5, latest.changed()).await;
    }
}

fn next_step(
    pod: &Object,
    settings: &Settings,
    bound: Instant,
    deleted: Option<Instant>,
) -> Option<(Step, Instant)> {
    let machine = settings.machines.get(&pod.spec.node_name)?;
    let note = |name: &str| pod.metadata.annotations.get(name).map(String::as_str);
    let seconds = |name| note(name)?.parse().ok().map(Duration::from_secs_f64);
    let grace = pod.metadata.deletion_grace_period_seconds;
    let is_ready = pod.status.conditions.iter().any(|c| c.r#type == "Ready" && c.status == "True");
    let report = |phase: &str, ready| Step::Report { phase: phase.to_owned(), ready };

    // With no grace left, only a finalizer keeps a pod.
    if grace == Some(0) {
        return None;
    }
    if machine.gone {
        return Some((Step::Remove, bound));
    }
    if !machine.ready {
        return is_ready.then(|| (report(&pod.status.phase, false), bound));
    }
    if let (Some(deleted), Some(grace)) = (deleted, grace) {
        let delay = seconds(STOP_SECONDS).unwrap_or(settings.stop_delay);
        let moment = deleted + delay.min(Duration::from_secs(grace));
        return note(NEVER_STOPS).is_none().then_some((Step::Remove, moment));
    }
    let phase = note(PHASE).unwrap_or("Running");
    let ready = phase == "Running" && machine.pods_become_ready && note(NEVER_READY).is_none();
    let finished = matches!(pod.status.phase.as_str(), "Succeeded" | "Failed");
    let moment = match pod.status.phase.as_str() {
        "Pending" => bound + seconds(START_SECONDS).unwrap_or(settings.start_delay),
        _ => bound,
    };
    let differs = pod.status.phase != phase || is_ready != ready;
    (differs && !finished).then(|| (report(phase, ready), moment))
}

async fn act(client: &Client, pod: &Metadata, step: Step, address: Ipv4Addr) -> Result<()> {
    let path = format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name);
    let request = match step {
        Step::Remove => {
            let body = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}});
            http::Request::delete(path)
                .header("content-type", "application/json")
                .body(body.to_string().into_bytes())?
        }
        Step::Report { phase, ready } => {
            let status = pod_status(&phase, ready, address);
            let body = json!({"metadata": {"uid": pod.uid}, "status": status});
            http::Request::patch(format!("{path}/status"))
                .header("content-type", "application/strategic-merge-patch+json")
                .body(body.to_string().into_bytes())?
        }
    };
    client.request_text(request).await?;
    Ok(())
}

fn pod_status(phase: &str, ready: bool, address: Ipv4Addr) -> Value {
    let conditions = ["Ready", "ContainersReady"].map(|kind| condition(kind, ready));
    json!({"phase": phase, "conditions": conditions, "podIP": address, "podIPs": [{"ip": address}]})
}

pub(super) fn condition(kind: &str, holds: bool) -> Value {
    let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now})
}
