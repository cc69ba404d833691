//! Small objects for `Kubernetes::apply`. Pods carry the label `app=<name>`.

use serde_json::{Value, json};

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A pod with no owner, bound to `node`.
pub fn pod(namespace: &str, name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": name}},
        "spec": {"nodeName": node, "containers": containers()},
    })
}

pub fn deployment(namespace: &str, name: &str, replicas: u32) -> Value {
    let mut deployment = workload("Deployment", namespace, name);
    deployment["spec"]["replicas"] = replicas.into();
    deployment
}

pub fn stateful_set(namespace: &str, name: &str, replicas: u32) -> Value {
    let mut set = workload("StatefulSet", namespace, name);
    set["spec"]["replicas"] = replicas.into();
    set
}

pub fn daemon_set(namespace: &str, name: &str) -> Value {
    workload("DaemonSet", namespace, name)
}

/// Covers the pods of `app`. `limit` is such as `json!({"maxUnavailable": 1})`.
pub fn budget(namespace: &str, app: &str, mut limit: Value) -> Value {
    limit["selector"] = json!({"matchLabels": {"app": app}});
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": namespace, "name": app},
        "spec": limit,
    })
}

fn workload(kind: &str, namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": containers()},
            },
        },
    })
}

fn containers() -> Value {
    json!([{"name": "main", "image": "app"}])
}
