//! The rollout table on ConfigMaps, for `noderoll run`.
//!
//! They have a namespace to themselves, because whoever may write ConfigMaps in `kube-system` can
//! rewrite aws-auth.

use super::{paths::segment, transport::Api};
use crate::connect::Connection;
use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use noderoll_core::{Secret, digest};
use noderoll_ports::{
    Call, CallError, Fault, OrAbsent,
    stack::{Item, Revision, Table},
};
use serde_json::{Value, json};

const NAMESPACE: &str = "noderoll";
const PARTITION: &str = "noderoll.io/partition";
const KEY: &str = "noderoll.io/key";
/// In seconds since 1970, which a label selector can compare.
const EXPIRES: &str = "noderoll.io/expires";
/// How often a write is tried. Its condition is checked between a read and a write that names the
/// version read, so another writer can get in between.
const RACES: usize = 5;

pub struct ConfigMapTable(Api);

impl ConfigMapTable {
    /// With limits of its own on calls at once, so that evictions cannot crowd out a renewal.
    pub fn new(connection: &Connection) -> Self {
        Self(Api::new(connection.client.clone()))
    }

    /// Kubernetes expires nothing by itself.
    pub async fn delete_expired(&self, now: Timestamp) -> Call<()> {
        let path = selecting(&format!("{PARTITION},{EXPIRES}<{}", now.as_second()));
        self.0
            .write("deletecollection configmaps", Method::DELETE, &path, &json!({}))
            .await?
            .success()
            .map(drop)
    }

    /// With its resource version.
    async fn read(&self, partition: &str, key: &str) -> Call<Option<(Item, Option<String>)>> {
        let found = self
            .0
            .get("get configmaps", &path(partition, key))
            .await?
            .json::<ConfigMap>()
            .or_absent()?;
        let place = || (partition.to_owned(), key.to_owned());
        Ok(found.map(|map| (item(&map, place()), map.metadata.resource_version)))
    }

    async fn create(&self, map: &Value) -> Call<()> {
        let all = collection();
        let create =
            async || self.0.write("create configmaps", Method::POST, &all, map).await?.success();
        if create().await.or_absent()?.is_some() {
            return Ok(());
        }
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
        self.0
            .write("create namespaces", Method::POST, "/api/v1/namespaces", &namespace)
            .await?
            .success()?;
        create().await.map(drop)
    }
}

#[async_trait]
impl Table for ConfigMapTable {
    async fn get(&self, partition: &str, key: &str) -> Call<Option<Item>> {
        Ok(self.read(partition, key).await?.map(|(item, _)| item))
    }

    async fn list(&self, partition: &str) -> Call<Vec<Item>> {
        let path = selecting(&format!("{PARTITION}={}", digest(&[partition])));
        let maps: Vec<ConfigMap> = self.0.get_all("list configmaps", &path).await?;
        let listed = |map: &ConfigMap| {
            let key = map.metadata.annotations.as_ref()?.get(KEY)?;
            Some(item(map, (partition.to_owned(), key.clone())))
        };
        let mut items: Vec<Item> = maps.iter().filter_map(listed).collect();
        items.sort_by(|one, other| one.key.cmp(&other.key));
        Ok(items)
    }

    async fn put(&self, item: &Item, replacing: Option<&Revision>) -> Call<()> {
        const ACTION: &str = "update configmaps";
        for _ in 0..RACES {
            let stored = self.read(&item.partition, &item.key).await?;
            if !item.may_replace(stored.as_ref().map(|(old, _)| &old.revision), replacing) {
                return Err(CallError::new(ACTION, Fault::Conflict, "someone else wrote it first"));
            }
            let written = match stored {
                None => self.create(&config_map(item, None)).await,
                Some((_, version)) => {
                    let (path, map) = (path(&item.partition, &item.key), config_map(item, version));
                    self.0.write(ACTION, Method::PUT, &path, &map).await?.success().map(drop)
                }
            };
            if !written
                .as_ref()
                .is_err_and(|it| matches!(it.fault, Fault::Conflict | Fault::NotFound))
            {
                return written;
            }
        }
        Err(kept_changing(ACTION))
    }

    async fn delete(&self, partition: &str, key: &str, writer: &str) -> Call<()> {
        const ACTION: &str = "delete configmaps";
        for _ in 0..RACES {
            let Some((stored, version)) = self.read(partition, key).await? else { return Ok(()) };
            if stored.revision.writer != writer {
                return Err(CallError::new(ACTION, Fault::Conflict, "someone else wrote it last"));
            }
            let options = json!({"preconditions": {"resourceVersion": version}});
            match self
                .0
                .write(ACTION, Method::DELETE, &path(partition, key), &options)
                .await?
                .success()
            {
                Err(error) if error.fault == Fault::Conflict => {}
                deleted => return deleted.or_absent().map(drop),
            }
        }
        Err(kept_changing(ACTION))
    }
}

fn kept_changing(action: &str) -> CallError {
    CallError::new(action, Fault::Throttled, "other writes kept getting in between")
}

fn collection() -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/configmaps")
}

fn selecting(labels: &str) -> String {
    format!("{}?labelSelector={}", collection(), segment(labels))
}

/// A key can hold any text, so it is hashed. A partition's first word is always fit for a name.
fn name(partition: &str, key: &str) -> String {
    format!("{}-{}", partition.split('/').next().unwrap_or_default(), digest(&[partition, key]))
}

fn path(partition: &str, key: &str) -> String {
    format!("{}/{}", collection(), name(partition, key))
}

fn config_map(item: &Item, version: Option<String>) -> Value {
    let Item { partition, key, revision, format, body, expires } = item;
    let mut labels = json!({PARTITION: digest(&[partition])});
    if let Some(expires) = expires {
        labels[EXPIRES] = expires.as_second().to_string().into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": name(partition, key),
            "resourceVersion": version,
            "labels": labels,
            "annotations": {KEY: key},
        },
        "data": {
            "writer": revision.writer,
            "serial": revision.serial.to_string(),
            "format": format.to_string(),
            "body": body.expose(),
        },
    })
}

/// One that lacks data is still given, so that whoever cannot read it can name it.
fn item(map: &ConfigMap, (partition, key): (String, String)) -> Item {
    let text = |name: &str| map.data.as_ref()?.get(name).cloned();
    let (writer, serial) =
        text("writer").zip(text("serial").and_then(|it| it.parse().ok())).unwrap_or_default();
    let expires = map.metadata.labels.as_ref().and_then(|labels| labels.get(EXPIRES)?.parse().ok());
    Item {
        partition,
        key,
        revision: Revision { writer, serial },
        format: text("format").and_then(|it| it.parse().ok()).unwrap_or_default(),
        body: Secret::new(text("body").unwrap_or_default()),
        expires: expires.and_then(|second| Timestamp::from_second(second).ok()),
    }
}
