//! Writes a large snapshot: each node runs three DaemonSet pods and 27 others, and each workload
//! of 27 has a budget. The group replaces nodes without a surge, so the search for room runs too.

use anyhow::Result;
use noderoll_harness::process::repository;
use serde::Serialize;
use serde_json::{Serializer, Value, json, ser::PrettyFormatter};
use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

pub const PODS_PER_NODE: usize = DAEMONS + REPLICAS;
/// One budget in this many can never allow an eviction.
pub const CLOSED_EVERY: usize = 100;
const DAEMONS: usize = 3;
const REPLICAS: usize = 27;
const AT: &str = "2026-12-01T08:00:00Z";

pub fn write(folder: &Path, nodes: usize, indented: bool) -> Result<()> {
    let text = |value: &Value| {
        let mut bytes = Vec::new();
        let wide = PrettyFormatter::with_indent(b"    ");
        value.serialize(&mut Serializer::with_formatter(&mut bytes, wide)).expect("JSON");
        let nested = String::from_utf8_lossy(&bytes).replace('\n', "\n        ");
        if indented { nested } else { value.to_string() }
    };
    let list = |name: &str, items: &mut dyn Iterator<Item = String>| -> Result<()> {
        let mut file = BufWriter::with_capacity(1 << 20, File::create(folder.join(name))?);
        write!(file, r#"{{"apiVersion":"v1","items":["#)?;
        for (index, item) in items.enumerate() {
            writeln!(file, "{}{item}", if index == 0 { "" } else { "," })?;
        }
        writeln!(file, r#"],"kind":"List"}}"#)?;
        Ok(file.into_inner()?.sync_all()?)
    };
    list("nodes.json", &mut (0..nodes).map(|n| text(&node(n))))?;
    list("workloads.json", &mut (0..nodes).flat_map(workload).map(|it| text(&it)))?;
    // Pods differ only by the words in capitals, which is much quicker than building each.
    let [daemon, stateful, stateless] =
        ["DaemonSet", "StatefulSet", "ReplicaSet"].map(|kind| text(&pod(kind)));
    let mut pods = (0..nodes * PODS_PER_NODE).map(|n| {
        let (app, slot) = (n / PODS_PER_NODE, n % PODS_PER_NODE);
        let (shape, name, space, node) = match slot.checked_sub(REPLICAS) {
            Some(which) => (&daemon, format!("agent-{which}"), "kube-system".to_owned(), app),
            None => {
                let shape = if is_stateful(app) { &stateful } else { &stateless };
                (shape, format!("app-{app}"), namespace(app), (app + slot * 17) % nodes)
            }
        };
        let named = shape.replace("APP", &name).replace("SPACE", &space);
        named.replace("HOST", &host(node)).replace("SERIAL", &format!("{n:012}"))
    });
    list("pods.json", &mut pods)?;
    groups(folder, nodes)
}

fn groups(folder: &Path, nodes: usize) -> Result<()> {
    for name in ["cluster.json", "templates.json", "nodegroup.json", "groups.json"] {
        let example = repository().join("examples/snapshots/managed").join(name);
        let mut document: Value = serde_json::from_slice(&fs::read(example)?)?;
        if let Some(group) = document.get_mut("nodegroup") {
            group["scalingConfig"] = json!({"minSize": 1, "maxSize": nodes, "desiredSize": nodes});
            group["updateConfig"] = json!({"maxUnavailable": 20, "updateStrategy": "MINIMAL"});
        } else if let Some(group) = document.pointer_mut("/AutoScalingGroups/0") {
            let members = (0..nodes).map(|n| {
                let mut member = group["Instances"][n % 2].clone();
                member["InstanceId"] = instance(n).into();
                member
            });
            group["Instances"] = members.collect();
            (group["MaxSize"], group["DesiredCapacity"]) = (nodes.into(), nodes.into());
        }
        fs::write(folder.join(name), document.to_string())?;
    }
    Ok(())
}

fn is_stateful(app: usize) -> bool {
    app % 10 == 5
}

fn namespace(app: usize) -> String {
    format!("team-{}", app % 20)
}

fn instance(node: usize) -> String {
    format!("i-{node:017x}")
}

fn host(node: usize) -> String {
    format!("ip-10-1-{}-{}.eu-west-1.compute.internal", node / 250, node % 250)
}

fn node(n: usize) -> Value {
    let zone = ["eu-west-1a", "eu-west-1b"][n % 2];
    let mut labels: Value = (0..16).map(|k| (format!("example.com/label-{k}"), "value")).collect();
    labels["kubernetes.io/hostname"] = host(n).into();
    labels["topology.kubernetes.io/zone"] = zone.into();
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": host(n), "uid": format!("{n:036}"), "labels": labels},
        "spec": {"providerID": format!("aws:///{zone}/{}", instance(n))},
        "status": {
            "allocatable": {"cpu": "7910m", "memory": "30Gi", "pods": "58"},
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": AT}],
            "nodeInfo": {"kubeletVersion": "v1.33.5-eks-113cf36", "operatingSystem": "linux"},
        },
    })
}

fn owner(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}])
}

fn workload(app: usize) -> Vec<Value> {
    let (name, namespace) = (format!("app-{app}"), namespace(app));
    let selector = json!({"matchLabels": {"app": name, "app.kubernetes.io/managed-by": "Helm"}});
    let controller = |kind: &str, owner: Value| {
        json!({
            "apiVersion": "apps/v1", "kind": kind,
            "metadata": {"namespace": namespace, "name": name, "ownerReferences": owner},
            "spec": {
                "replicas": REPLICAS, "selector": selector,
                "template": {"metadata": {"labels": selector["matchLabels"]}, "spec": pod_spec()},
            },
        })
    };
    let allowed = usize::from(!app.is_multiple_of(CLOSED_EVERY));
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
        "metadata": {"namespace": namespace, "name": name, "generation": 1},
        "spec": {"maxUnavailable": allowed, "selector": selector},
        "status": {
            "observedGeneration": 1, "expectedPods": REPLICAS, "currentHealthy": REPLICAS,
            "desiredHealthy": REPLICAS - allowed, "disruptionsAllowed": allowed,
        },
    });
    if is_stateful(app) {
        return vec![budget, controller("StatefulSet", Value::Null)];
    }
    let set = controller("ReplicaSet", owner("Deployment", &name));
    vec![budget, controller("Deployment", Value::Null), set]
}

fn pod_spec() -> Value {
    let env = (0..8)
        .map(|n| json!({"name": format!("SETTING_{n}"), "value": "https://service.internal:8443"}));
    let tolerations = ["not-ready", "unreachable"].map(|key| {
        let key = format!("node.kubernetes.io/{key}");
        json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
    });
    json!({
        "containers": [{
            "name": "main", "image": "example.com/team/service:1.42.0", "env": Value::from_iter(env),
            "resources": {"requests": {"cpu": "200m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
            "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
        }],
        "volumes": [{"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}],
        "tolerations": tolerations,
        "terminationGracePeriodSeconds": 30,
    })
}

fn pod(owned_by: &str) -> Value {
    let fields: Value = (0..23)
        .map(|n| {
            (
                format!(r#"k:{{"name":"SETTING_{n}"}}"#),
                json!({".": {}, "f:name": {}, "f:value": {}}),
            )
        })
        .collect();
    let managed = ["kube-controller-manager", "kubelet"].map(|manager| {
        json!({"manager": manager, "operation": "Update", "time": AT, "fieldsV1": {"f:spec": fields}})
    });
    let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(|kind| {
        json!({
            "type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": AT,
        })
    });
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "namespace": "SPACE", "name": "APP-7d9c5f6b84-SERIAL", "creationTimestamp": AT,
            "uid": "6f1c2a9e-41d7-4b0a-9c3e-SERIAL", "resourceVersion": "SERIAL",
            "labels": {"app": "APP", "app.kubernetes.io/managed-by": "Helm", "pod-template-hash": "7d9c5f6b84"},
            "annotations": {"prometheus.io/scrape": "true", "example.com/sandbox": "SERIAL"},
            "ownerReferences": owner(owned_by, "APP"), "managedFields": managed,
        },
        "spec": pod_spec(),
        "status": {
            "phase": "Running", "startTime": AT, "conditions": conditions,
            "containerStatuses": [{"name": "main", "ready": true, "state": {"running": {"startedAt": AT}}}],
        },
    });
    pod["spec"]["nodeName"] = "HOST".into();
    if owned_by == "StatefulSet" {
        pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = "APP-SERIAL".into();
    } else if owned_by == "DaemonSet" {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["HOST"]}]});
        pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": [term]});
    }
    pod
}
