//! Serves the model's cluster as a Kubernetes API, with pods of real size.

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Query as Parameters, State},
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use noderoll_core::kube::{Kind, Object, Taint};
use noderoll_ports::{
    Call, CallError, Fault,
    cluster::{Change, Cluster, Edit, Eviction, Lease, Query, Removal, Subject},
};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::timeout;

const POD_BYTES: usize = 5000;
const BOOKMARK_EVERY: Duration = Duration::from_secs(20);
const LISTINGS_KEPT: usize = 8192;

struct Api {
    cluster: Arc<dyn Cluster>,
    /// Recent listings by number, for their later pages and for the watch that follows one.
    listings: Mutex<BTreeMap<usize, Arc<Vec<Object>>>>,
}

pub fn router(cluster: Arc<dyn Cluster>) -> Router {
    Router::new().fallback(answer).with_state(Arc::new(Api { cluster, listings: Mutex::default() }))
}

async fn answer(
    State(api): State<Arc<Api>>,
    Parameters(parameters): Parameters<BTreeMap<String, String>>,
    method: Method,
    uri: Uri,
    body: Bytes,
) -> Response {
    let body = serde_json::from_slice(&body).unwrap_or_default();
    api.route(&method, uri.path(), &parameters, &body).await.unwrap_or_else(|error| {
        let (code, reason) = match error.fault {
            Fault::NotFound => (404, "NotFound"),
            Fault::Conflict => (409, "Conflict"),
            _ => (500, "InternalError"),
        };
        status(code, json!({"reason": reason, "message": error.message}))
    })
}

fn status(code: u16, mut fields: Value) -> Response {
    (fields["kind"], fields["code"]) = (json!("Status"), json!(code));
    (StatusCode::from_u16(code).unwrap(), Json(fields)).into_response()
}

fn missing(what: &str) -> CallError {
    CallError::new("", Fault::NotFound, what)
}

impl Api {
    async fn route(
        &self,
        method: &Method,
        path: &str,
        parameters: &BTreeMap<String, String>,
        body: &Value,
    ) -> Call<Response> {
        let parts: Vec<&str> =
            path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
        let (namespace, parts) = match parts.as_slice() {
            ["namespaces", namespace, rest @ ..] => (Some(*namespace), rest),
            rest => (None, rest),
        };
        let kind = |plural: &str| {
            Kind::ALL.into_iter().find(|kind| kind.plural() == plural).ok_or_else(|| missing(path))
        };
        let within = namespace.unwrap_or_default();
        let reply = match (method.as_str(), parts) {
            _ if path == "/version" => json!({"gitVersion": self.cluster.version().await?}),
            ("GET", ["leases", name]) => {
                lease_json(&self.cluster.lease(within, name).await?.ok_or_else(|| missing(path))?)
            }
            (_, ["leases", ..]) => lease_json(&self.cluster.put_lease(&lease(within, body)).await?),
            ("POST", ["pods", name, "eviction"]) => return self.evict(within, name, body).await,
            ("GET", ["nodes", name]) => encode(&self.node(name).await?),
            ("PATCH", ["nodes", name]) => encode(
                &self
                    .cluster
                    .edit(Subject::Node(name), &edit(&self.node(name).await?, body))
                    .await?,
            ),
            ("GET", [plural]) if parameters.contains_key("watch") => {
                return Ok(self.watch(
                    query(kind(plural)?, namespace, parameters),
                    &parameters["resourceVersion"],
                ));
            }
            ("GET", [plural]) => {
                self.list(&query(kind(plural)?, namespace, parameters), parameters).await?
            }
            _ => return Err(missing(path)),
        };
        Ok(Json(reply).into_response())
    }

    async fn node(&self, name: &str) -> Call<Object> {
        self.cluster
            .list(&Query::all(Kind::Node).named(name))
            .await?
            .pop()
            .ok_or_else(|| missing(name))
    }

    async fn evict(&self, namespace: &str, name: &str, body: &Value) -> Call<Response> {
        let uid = text(&body["deleteOptions"]["preconditions"]["uid"]).unwrap_or_default();
        let pod =
            Removal { namespace: namespace.into(), name: name.into(), uid, grace_seconds: None };
        Ok(match self.cluster.evict(&pod).await? {
            Eviction::Accepted => status(201, json!({})),
            Eviction::Gone => status(404, json!({})),
            Eviction::Blocked(why) => status(
                429,
                json!({"details": {"causes": [{"reason": "DisruptionBudget", "message": why}]}}),
            ),
            other => status(500, json!({ "message": format!("{other:?}") })),
        })
    }

    async fn list(&self, query: &Query, parameters: &BTreeMap<String, String>) -> Call<Value> {
        let resumed = parameters.get("continue").and_then(|token| token.split_once('-'));
        let (number, from) = match resumed {
            Some((number, from)) => (number.parse().unwrap(), from.parse().unwrap()),
            None => {
                let objects = Arc::new(self.cluster.list(query).await?);
                let mut listings = self.listings.lock().unwrap();
                let number = listings.last_key_value().map_or(1, |(last, _)| last + 1);
                listings.insert(number, objects);
                listings.remove(&number.saturating_sub(LISTINGS_KEPT));
                (number, 0)
            }
        };
        let objects = self.listings.lock().unwrap()[&number].clone();
        let limit = parameters.get("limit").map_or(objects.len(), |limit| limit.parse().unwrap());
        let next = (from + limit < objects.len()).then(|| format!("{number}-{}", from + limit));
        let items: Vec<Value> = objects.iter().skip(from).take(limit).map(encode).collect();
        let metadata = json!({"resourceVersion": format!("listing{number}"), "continue": next});
        Ok(json!({"metadata": metadata, "items": items}))
    }

    /// It never ends by itself, and starts with what has changed since the listing.
    fn watch(&self, query: Query, version: &str) -> Response {
        let number = version.strip_prefix("listing").and_then(|number| number.parse().ok());
        let Some(listed) =
            number.and_then(|number| self.listings.lock().unwrap().get(&number).cloned())
        else {
            return status(410, json!({"reason": "Expired"}));
        };
        let line =
            |kind: &str, object: Value| format!("{}\n", json!({"type": kind, "object": object}));
        let next = move |mut changes: futures::stream::BoxStream<'static, Change>| {
            let listed = listed.clone();
            async move {
                let lines = match timeout(BOOKMARK_EVERY, changes.next()).await {
                    Err(_) => line("BOOKMARK", json!({"metadata": {"resourceVersion": "0"}})),
                    Ok(Some(Change::Put(object))) => line("MODIFIED", encode(&object)),
                    Ok(Some(Change::Removed(object))) => line("DELETED", encode(&object)),
                    Ok(Some(Change::Reset(now))) => {
                        let mut before: BTreeMap<_, _> =
                            listed.iter().map(|it| (&*it.meta().uid, it)).collect();
                        let changed =
                            now.iter().filter(|it| before.remove(&*it.meta().uid) != Some(it));
                        let changed: String =
                            changed.map(|it| line("MODIFIED", encode(it))).collect();
                        before.values().map(|it| line("DELETED", encode(it))).collect::<String>()
                            + &changed
                    }
                    Ok(Some(Change::Interrupted(_)) | None) => return None,
                };
                Some((Ok::<_, Infallible>(lines), changes))
            }
        };
        Body::from_stream(stream::unfold(self.cluster.watch(query), next)).into_response()
    }
}

fn query(kind: Kind, namespace: Option<&str>, parameters: &BTreeMap<String, String>) -> Query {
    let terms = |selector: &str| -> BTreeMap<String, Option<String>> {
        let terms = parameters.get(selector).into_iter().flat_map(|terms| terms.split(','));
        terms
            .map(|term| {
                term.split_once('=')
                    .map_or((term.into(), None), |(k, v)| (k.into(), Some(v.into())))
            })
            .collect()
    };
    let field = |name: &str| terms("fieldSelector").remove(name).flatten();
    Query {
        kind,
        namespace: namespace.map(str::to_owned),
        name: field("metadata.name"),
        node: field("spec.nodeName"),
        labels: terms("labelSelector"),
    }
}

fn encode(object: &Object) -> Value {
    let mut json = object.to_json();
    json["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
    json["metadata"]["annotations"] =
        object.meta().annotations.iter().map(|(k, v)| (k.to_string(), json!(v))).collect();
    if object.kind() == Kind::Pod {
        json["metadata"]["managedFields"] =
            json!([{"manager": "x".repeat(POD_BYTES.saturating_sub(json.to_string().len()))}]);
    }
    json
}

fn edit(node: &Object, patch: &Value) -> Edit {
    let changes =
        |name: &str| serde_json::from_value(patch["metadata"][name].clone()).unwrap_or_default();
    let wanted: Option<Vec<Taint>> =
        serde_json::from_value(patch["spec"]["taints"].clone()).unwrap();
    let held = if let Object::Node(node) = node { &node.taints[..] } else { &[] };
    let dropped =
        held.iter().filter(|taint| wanted.as_ref().is_some_and(|wanted| !wanted.contains(taint)));
    Edit {
        if_version: text(&patch["metadata"]["resourceVersion"]),
        labels: changes("labels"),
        annotations: changes("annotations"),
        cordon: patch["spec"]["unschedulable"].as_bool(),
        remove_taints: dropped.map(|taint| taint.key.to_string()).collect(),
        add_taints: wanted
            .unwrap_or_default()
            .into_iter()
            .filter(|taint| !held.contains(taint))
            .collect(),
        replicas: None,
    }
}

fn lease(namespace: &str, body: &Value) -> Lease {
    let (metadata, spec) = (&body["metadata"], &body["spec"]);
    Lease {
        namespace: namespace.to_owned(),
        name: text(&metadata["name"]).unwrap_or_default(),
        version: text(&metadata["resourceVersion"]),
        holder: text(&spec["holderIdentity"]),
        renewed: serde_json::from_value(spec["renewTime"].clone()).unwrap_or_default(),
        seconds: serde_json::from_value(spec["leaseDurationSeconds"].clone()).unwrap_or_default(),
        annotations: serde_json::from_value(metadata["annotations"].clone()).unwrap_or_default(),
    }
}

fn lease_json(lease: &Lease) -> Value {
    json!({
        "metadata": {"namespace": lease.namespace, "name": lease.name, "resourceVersion": lease.version, "annotations": lease.annotations},
        "spec": {"holderIdentity": lease.holder, "renewTime": lease.renewed, "leaseDurationSeconds": lease.seconds},
    })
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}
