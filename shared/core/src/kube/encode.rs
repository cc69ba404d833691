//! Writes compact objects back as the API's JSON, for snapshots.

use super::{decode::DISRUPTED, *};
use crate::Amount;
use serde_json::{Value, json};

impl Object {
    /// Decodes to an equal object, but for the annotations that do not [`steers_disruption`]:
    /// those can hold anything, so they are left out.
    pub fn to_json(&self) -> Value {
        let mut json = match self {
            Self::Node(it) => node(it),
            Self::Pod(it) => pod(it),
            Self::Pdb(it) => budget(it),
            Self::Workload(it) => workload(it),
            Self::Job(it) => {
                let rule = json!({"action": "Ignore", "onPodConditions": [{"type": DISRUPTED}]});
                let policy = it.ignores_disruption.then(|| json!({"rules": [rule]}));
                json!({"spec": {"backoffLimit": it.retries, "podFailurePolicy": policy}})
            }
            Self::Hpa(it) => json!({"spec": {
                "scaleTargetRef": {"kind": it.target_kind, "name": it.target_name},
                "minReplicas": it.min_replicas,
                "maxReplicas": it.max_replicas,
            }}),
            Self::Pvc(it) => {
                json!({"spec": {"volumeName": it.volume, "accessModes": it.access_modes}})
            }
            Self::Volume(it) => json!({"spec": {
                "nodeAffinity": {"required": terms(&it.node_terms)},
                "local": it.on_node_disk.then(|| json!({})),
            }}),
            Self::Namespace(_) => json!({}),
            Self::Service(it) => json!({"spec": {
                "type": it.external.then_some("ExternalName"),
                "externalTrafficPolicy": it.local_to.as_ref().map(|_| "Local"),
                "selector": it.local_to,
            }}),
            Self::VolumeAttachment(it) => json!({
                "spec": {"nodeName": it.node, "source": {"persistentVolumeName": it.volume}},
                "status": {"attached": it.attached},
            }),
            Self::Webhooks(it) => {
                json!({"webhooks": Value::from_iter(it.hooks.iter().map(webhook))})
            }
            Self::EndpointSlice(it) => {
                let endpoints = it.endpoints.iter().map(|Endpoint { node, pod, ready }| {
                    let target = pod.as_ref().map(|name| json!({"kind": "Pod", "name": name}));
                    json!({"nodeName": node, "targetRef": target, "conditions": {"ready": ready}})
                });
                json!({"endpoints": Value::from_iter(endpoints)})
            }
        };
        json["apiVersion"] = self.kind().api_version().into();
        json["kind"] = self.kind().name().into();
        json["metadata"] = metadata(self.meta());
        without_blanks(json)
    }
}

/// Drops the fields, at any depth, that are null or an empty list.
pub fn without_blanks(value: Value) -> Value {
    let is_blank = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    match value {
        Value::Object(fields) => (fields.into_iter().filter(|(_, value)| !is_blank(value)))
            .map(|(key, value)| (key, without_blanks(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        other => other,
    }
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn metadata(meta: &Meta) -> Value {
    let owner = meta.owner.as_ref().map(|it| {
        let Owner { api_version, kind, name, uid } = &**it;
        json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}])
    });
    let annotations = meta.annotations.filtered(|key, _| steers_disruption(key));
    json!({
        "namespace": unless_empty(&meta.namespace),
        "name": meta.name,
        "uid": unless_empty(&meta.uid),
        "resourceVersion": unless_empty(&meta.resource_version),
        "generation": (meta.generation != 0).then_some(meta.generation),
        "creationTimestamp": meta.created,
        "deletionTimestamp": meta.deleted,
        "finalizers": meta.has_finalizers.then_some(["unnamed"]),
        "labels": (!meta.labels.is_empty()).then_some(&meta.labels),
        "annotations": (!annotations.is_empty()).then_some(&annotations),
        "ownerReferences": owner,
    })
}

fn readiness(ready: bool, since: Option<jiff::Timestamp>) -> Value {
    let status = if ready { "True" } else { "False" };
    json!([{"type": "Ready", "status": status, "lastTransitionTime": since}])
}

fn quantities(it: Resources) -> Value {
    let whole = |amount: u64| (amount > 0).then(|| amount.to_string());
    json!({
        "cpu": whole(it.cpu_millis).map(|millis| millis + "m"),
        "memory": whole(it.memory_bytes),
        "nvidia.com/gpu": whole(it.gpus),
        "pods": whole(it.pods),
    })
}

fn share(amount: Amount) -> Value {
    match amount {
        Amount::Count(count) => count.into(),
        Amount::Percent(_) => amount.to_string().into(),
    }
}

fn terms(terms: &[NodeTerm]) -> Option<Value> {
    (!terms.is_empty()).then(|| json!({"nodeSelectorTerms": terms}))
}

fn node(it: &Node) -> Value {
    json!({
        "spec": {"providerID": it.provider_id, "unschedulable": it.unschedulable, "taints": it.taints},
        "status": {
            "conditions": readiness(it.ready, it.ready_since),
            "addresses": it.addresses,
            "allocatable": quantities(it.allocatable),
            "nodeInfo": {
                "kubeletVersion": it.kubelet_version,
                "operatingSystem": it.os,
                "osImage": it.os_image,
            },
        },
    })
}

fn pod(it: &Pod) -> Value {
    let container = json!([{
        "state": it.trouble.as_ref().map(|reason| json!({"waiting": {"reason": reason}})),
        "restartCount": it.restarts.map(|restarts| restarts.count),
        "lastState": it.restarts.map(|restarts| json!({"terminated": {"finishedAt": restarts.last}})),
    }]);
    let ephemeral = it.claims[it.lasting_claims().len()..].iter().map(
        |claim| json!({"name": claim.strip_prefix(&format!("{}-", it.meta.name)), "ephemeral": {}}),
    );
    let mut spec = pod_spec(&it.spec, it.node.as_ref(), it.lasting_claims());
    if let Some(volumes) = spec["volumes"].as_array_mut() {
        volumes.extend(ephemeral);
    }
    json!({
        "spec": spec,
        "status": {
            "phase": it.phase,
            "startTime": it.started,
            "conditions": readiness(it.ready, it.ready_since),
            "containerStatuses": (it.trouble.is_some() || it.restarts.is_some()).then_some(container),
        },
    })
}

fn pod_spec(it: &PodSpec, node: Option<&Text>, claims: &[Text]) -> Value {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let Placement {
        tolerations,
        node_selector,
        node_terms,
        affinity,
        anti_affinity,
        spread,
        host_ports,
    } = &it.placement;
    let tolerations = tolerations.iter().map(|it| {
        json!({
            "key": unless_empty(&it.key),
            "operator": if it.any_value { "Exists" } else { "Equal" },
            "value": unless_empty(&it.value),
            "effect": it.effect,
        })
    });
    let has_affinity = !(node_terms.is_empty() && affinity.is_empty() && anti_affinity.is_empty());
    let affinity = has_affinity.then(|| {
        json!({
            "nodeAffinity": {REQUIRED: terms(node_terms)},
            "podAffinity": {REQUIRED: affinity},
            "podAntiAffinity": {REQUIRED: anti_affinity},
        })
    });
    let spread = spread.iter().map(|it| {
        json!({
            "topologyKey": it.topology_key,
            "maxSkew": it.max_skew,
            "minDomains": (it.min_domains > 0).then_some(it.min_domains),
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": it.selector,
            "matchLabelKeys": it.match_label_keys,
            "nodeAffinityPolicy": it.ignores_node_affinity.then_some("Ignore"),
            "nodeTaintsPolicy": it.honours_taints.then_some("Honor"),
        })
    });
    let ports = (host_ports.iter())
        .map(|it| json!({"hostPort": it.port, "protocol": it.protocol, "hostIP": it.address}));
    let volumes = (claims.iter().map(|name| json!({"persistentVolumeClaim": {"claimName": name}})))
        .chain(it.has_empty_dir.then(|| json!({"emptyDir": {}})));
    json!({
        "nodeName": node,
        "nodeSelector": (!node_selector.is_empty()).then_some(node_selector),
        "affinity": affinity,
        "tolerations": Value::from_iter(tolerations),
        "topologySpreadConstraints": Value::from_iter(spread),
        "containers": [{
            "name": "all",
            "resources": {"requests": quantities(it.requests)},
            "ports": Value::from_iter(ports),
        }],
        "volumes": Value::from_iter(volumes),
        "terminationGracePeriodSeconds": it.grace_seconds,
        "priorityClassName": unless_empty(&it.priority_class),
        "priority": it.priority,
        "hostNetwork": it.host_network.then_some(true),
        "restartPolicy": it.ends_by_itself.then_some("Never"),
    })
}

fn budget(it: &Pdb) -> Value {
    let failure = it.status.sync_failure.as_ref().map(|message| {
        json!([{"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed", "message": message}])
    });
    json!({
        "spec": {
            "selector": it.selector,
            "minAvailable": it.min_available.map(share),
            "maxUnavailable": it.max_unavailable.map(share),
            "unhealthyPodEvictionPolicy": it.always_evict_unhealthy.then_some("AlwaysAllow"),
        },
        "status": {
            "observedGeneration": it.status.observed_generation,
            "disruptionsAllowed": it.status.disruptions_allowed,
            "currentHealthy": it.status.current_healthy,
            "desiredHealthy": it.status.desired_healthy,
            "expectedPods": it.status.expected_pods,
            "conditions": failure,
        },
    })
}

fn workload(it: &Workload) -> Value {
    let strategy = match it.strategy {
        Strategy::Recreate => json!({"type": "Recreate"}),
        Strategy::Rolling { max_surge, max_unavailable } => json!({
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": share(max_surge), "maxUnavailable": share(max_unavailable)},
        }),
    };
    let Template { labels, spec, node, claims } = &it.template;
    let WorkloadStatus { observed_generation, replicas, ready, available, updated } = it.status;
    let is_daemon = it.kind == WorkloadKind::DaemonSet;
    let mut status = if is_daemon {
        json!({
            "desiredNumberScheduled": it.replicas,
            "currentNumberScheduled": replicas,
            "numberReady": ready,
            "numberAvailable": available,
            "updatedNumberScheduled": updated,
        })
    } else {
        json!({
            "replicas": replicas,
            "readyReplicas": ready,
            "availableReplicas": available,
            "updatedReplicas": updated,
        })
    };
    status["observedGeneration"] = observed_generation.into();
    json!({
        "spec": {
            "replicas": (!is_daemon).then_some(it.replicas),
            "selector": it.selector,
            "strategy": (it.kind == WorkloadKind::Deployment).then_some(strategy),
            "paused": it.paused.then_some(true),
            "minReadySeconds": it.min_ready_seconds,
            "template": {"metadata": {"labels": labels}, "spec": pod_spec(spec, node.as_ref(), claims)},
        },
        "status": status,
    })
}

/// A webhook's URL can hold a token, so it is never kept.
fn webhook(it: &Webhook) -> Value {
    let service =
        it.service.as_ref().map(|(space, name)| json!({"namespace": space, "name": name}));
    let rules =
        [(it.gates_pods, "pods"), (it.gates_evictions, "pods/eviction"), (it.gates_nodes, "nodes")];
    let rules = rules.into_iter().filter(|(gates, _)| *gates).map(
        |(_, resource)| json!({"apiGroups": [""], "operations": ["CREATE"], "resources": [resource]}),
    );
    json!({
        "name": it.name,
        "clientConfig": {"service": service},
        "failurePolicy": if it.fails_closed { "Fail" } else { "Ignore" },
        "rules": Value::from_iter(rules),
        "namespaceSelector": it.namespace_selector,
        "objectSelector": it.object_selector,
        "matchConditions": it.conditional.then(|| json!([{"name": "unnamed"}])),
    })
}
