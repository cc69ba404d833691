//! Counts each app's ready pods at every change, with none of the product's code.

use crate::kubernetes::{Kubernetes, User};
use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt};
use kube::api::WatchEvent;
use serde::Deserialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};
use tokio::task::JoinHandle;

const PODS: &str = "/api/v1/namespaces/default/pods";

/// Covers the namespace `default`, and tells apps apart by the label `app`.
pub struct Availability {
    apps: Arc<Mutex<BTreeMap<String, App>>>,
    task: JoinHandle<Result<()>>,
}

#[derive(Default)]
struct App {
    ready: BTreeSet<String>,
    lowest: usize,
    highest: usize,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    status: Status,
    items: Vec<Object>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<String>,
    labels: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Clone, Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl Availability {
    pub async fn watch(harness: &Kubernetes) -> Result<Self> {
        let client = harness.client(User::Admin)?;
        let listed: Object = client.request(http::Request::get(PODS).body(Vec::new())?).await?;
        let mut apps = BTreeMap::new();
        listed.items.into_iter().for_each(|pod| see(&mut apps, pod, true));
        apps.values_mut().for_each(|app| app.lowest = app.ready.len());
        let apps = Arc::new(Mutex::new(apps));

        let (seen, mut version) = (Arc::clone(&apps), listed.metadata.resource_version);
        let task = tokio::spawn(async move {
            loop {
                let path = format!("{PODS}?watch=1&resourceVersion={version}");
                let request = http::Request::get(path).body(Vec::new())?;
                let mut events = client.request_events::<Object>(request).await?.boxed();
                while let Some(event) = events.try_next().await? {
                    let (pod, exists) = match event {
                        WatchEvent::Added(pod) | WatchEvent::Modified(pod) => (pod, true),
                        WatchEvent::Deleted(pod) => (pod, false),
                        _ => bail!("the watch missed changes"),
                    };
                    version.clone_from(&pod.metadata.resource_version);
                    see(&mut *seen.lock().ok().context("a poisoned lock")?, pod, exists);
                }
            }
        });
        Ok(Self { apps, task })
    }

    pub fn lowest(&self, app: &str) -> usize {
        self.read(app, |app| app.lowest)
    }

    pub fn highest(&self, app: &str) -> usize {
        self.read(app, |app| app.highest)
    }

    fn read(&self, app: &str, figure: fn(&App) -> usize) -> usize {
        assert!(!self.task.is_finished(), "the observer's watch broke, so its counts are void");
        figure(&self.apps.lock().unwrap()[app])
    }
}

impl Drop for Availability {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn see(apps: &mut BTreeMap<String, App>, Object { metadata, status, .. }: Object, exists: bool) {
    let app = apps.entry(metadata.labels.get("app").cloned().unwrap_or_default()).or_default();
    let is_ready = status.conditions.iter().any(|c| c.r#type == "Ready" && c.status == "True");
    match exists && is_ready && metadata.deletion_timestamp.is_none() {
        true => app.ready.insert(metadata.uid),
        false => app.ready.remove(&metadata.uid),
    };
    (app.lowest, app.highest) = (app.lowest.min(app.ready.len()), app.highest.max(app.ready.len()));
}
