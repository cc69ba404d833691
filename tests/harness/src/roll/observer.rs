//! Watches a real cluster throughout a rollout. It shares no code with the engine.

use super::join::GROUP_ANNOTATION;
use anyhow::Result;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;
use std::{
    collections::BTreeMap,
    fmt::Debug,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::task::JoinSet;

/// The lowest count that each name has had, after every single change.
pub type Lows = BTreeMap<String, usize>;

pub struct Observer {
    nodes: Arc<Mutex<Lows>>,
    pods: Arc<Mutex<Lows>>,
    _tasks: JoinSet<()>,
}

impl Observer {
    pub async fn start(client: &Client) -> Result<Self> {
        let mut tasks = JoinSet::new();
        let nodes = Tally::start(Api::all(client.clone()), open_node, &mut tasks).await?;
        let pods = Tally::start(Api::all(client.clone()), serving_pod, &mut tasks).await?;
        Ok(Self { nodes, pods, _tasks: tasks })
    }

    /// Nodes that were Ready and not cordoned, by Auto Scaling group.
    pub fn nodes(&self) -> Lows {
        self.nodes.lock().unwrap().clone()
    }

    /// Pods that were Ready and not terminating, by their `app` label.
    pub fn pods(&self) -> Lows {
        self.pods.lock().unwrap().clone()
    }
}

fn open_node(node: &Node) -> Option<String> {
    let mut conditions = node.status.as_ref()?.conditions.iter().flatten();
    let ready = conditions.any(|c| c.type_ == "Ready" && c.status == "True");
    let open = node.spec.as_ref()?.unschedulable != Some(true);
    node.annotations().get(GROUP_ANNOTATION).filter(|_| ready && open).cloned()
}

fn serving_pod(pod: &Pod) -> Option<String> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let ready = conditions.any(|c| c.type_ == "Ready" && c.status == "True");
    pod.labels().get("app").filter(|_| ready && pod.metadata.deletion_timestamp.is_none()).cloned()
}

struct Tally<K> {
    api: Api<K>,
    /// The name under which an object counts, if it does.
    counts_as: fn(&K) -> Option<String>,
    counted: BTreeMap<Option<String>, Option<String>>,
    lows: Arc<Mutex<Lows>>,
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Tally<K> {
    async fn start(
        api: Api<K>,
        counts_as: fn(&K) -> Option<String>,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Mutex<Lows>>> {
        let mut tally = Self { api, counts_as, counted: BTreeMap::new(), lows: Arc::default() };
        let mut version = tally.list().await?;
        let lows = Arc::clone(&tally.lows);
        lows.lock()
            .unwrap()
            .extend(tally.counted.values().flatten().map(|n| (n.clone(), usize::MAX)));
        tally.note();
        tasks.spawn(async move {
            loop {
                // Only a watch that cannot be resumed, as after a restart, leaves a gap.
                if let Ok(false) = tally.watch(&mut version).await {
                    version = tally.list().await.unwrap_or(version);
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        Ok(lows)
    }

    async fn list(&mut self) -> Result<String> {
        let list = self.api.list(&ListParams::default()).await?;
        self.counted = list.items.iter().map(|o| (o.uid(), (self.counts_as)(o))).collect();
        self.note();
        Ok(list.metadata.resource_version.unwrap_or_default())
    }

    /// False if the server no longer has the changes since `version`.
    async fn watch(&mut self, version: &mut String) -> Result<bool> {
        let mut events = Box::pin(self.api.watch(&WatchParams::default(), version).await?);
        while let Some(event) = events.try_next().await? {
            let (object, name) = match &event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    (object, (self.counts_as)(object))
                }
                WatchEvent::Deleted(object) => (object, None),
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(_) => return Ok(false),
            };
            *version = object.resource_version().unwrap_or_default();
            self.counted.insert(object.uid(), name);
            self.note();
        }
        Ok(true)
    }

    fn note(&self) {
        for (name, low) in self.lows.lock().unwrap().iter_mut() {
            *low = (*low).min(self.counted.values().flatten().filter(|held| *held == name).count());
        }
    }
}
