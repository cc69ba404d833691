//! Turns the API's JSON into compact objects that share whatever they have in common.

use super::{pool::Pool, wire::nullable, *};
use serde::{Deserialize, de::Error as _};
use serde_json::{Result, from_slice, value::RawValue};
use std::sync::Arc;

const POD_RESOURCES: [&str; 4] = ["pods", "pods/*", "pods/eviction", "pods/binding"];
/// The condition that Kubernetes puts on an evicted pod.
pub(super) const DISRUPTED: &str = "DisruptionTarget";
const USUAL_BACKOFF_LIMIT: u32 = 6;

/// One page of a list response.
#[derive(Debug, Clone, Default)]
pub struct Page {
    pub objects: Vec<Object>,
    pub resource_version: String,
    /// The `continue` token, unless this page is the last.
    pub next: Option<String>,
}

/// Use one decoder for a whole listing or watch: only the objects of one decoder share memory.
#[derive(Default)]
pub struct Decoder {
    texts: Pool<Text>,
    labels: Pool<Arc<[(Text, Text)]>>,
    owners: Pool<Arc<Owner>>,
    tolerations: Pool<Arc<[Toleration]>>,
    specs: Pool<Arc<PodSpec>>,
}

impl Decoder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the kind because the items of a list response do not state theirs.
    pub fn object(&mut self, kind: Kind, json: &[u8]) -> Result<Object> {
        let mut object: Object = match kind {
            Kind::Node => self.node(from_slice(json)?).into(),
            Kind::Pod => self.pod(from_slice(json)?).into(),
            Kind::Pdb => self.budget(from_slice(json)?).into(),
            Kind::Deployment => self.workload(WorkloadKind::Deployment, from_slice(json)?).into(),
            Kind::ReplicaSet => self.workload(WorkloadKind::ReplicaSet, from_slice(json)?).into(),
            Kind::StatefulSet => self.workload(WorkloadKind::StatefulSet, from_slice(json)?).into(),
            Kind::DaemonSet => self.workload(WorkloadKind::DaemonSet, from_slice(json)?).into(),
            Kind::Job => self.job(from_slice(json)?).into(),
            Kind::Hpa => self.autoscaler(from_slice(json)?).into(),
            Kind::Pvc => self.claim(from_slice(json)?).into(),
            Kind::Volume => self.volume(from_slice(json)?).into(),
            Kind::VolumeAttachment => self.attachment(from_slice(json)?).into(),
            Kind::ValidatingWebhooks => self.webhooks(false, from_slice(json)?).into(),
            Kind::MutatingWebhooks => self.webhooks(true, from_slice(json)?).into(),
            Kind::EndpointSlice => self.endpoint_slice(from_slice(json)?).into(),
            Kind::Namespace => self.namespace(from_slice(json)?).into(),
            Kind::Service => self.service(from_slice(json)?).into(),
        };
        if object.meta().name.is_empty() {
            return Err(serde_json::Error::custom(format!("a {kind} has no metadata.name")));
        }
        if kind.is_namespaced() && object.meta().namespace.is_empty() {
            object.meta_mut().namespace = self.text("default".into());
        }
        Ok(object)
    }

    pub fn page(&mut self, kind: Kind, json: &[u8]) -> Result<Page> {
        #[derive(Deserialize)]
        struct List<'a> {
            metadata: ListMeta,
            #[serde(borrow, deserialize_with = "nullable")]
            items: Vec<&'a RawValue>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct ListMeta {
            resource_version: String,
            r#continue: Option<String>,
        }
        let List { metadata, items } = from_slice(json)?;
        let objects = items.iter().map(|item| self.object(kind, item.get().as_bytes()));
        Ok(Page {
            objects: objects.collect::<Result<_>>()?,
            resource_version: metadata.resource_version,
            next: metadata.r#continue.filter(|token| !token.is_empty()),
        })
    }

    fn text(&mut self, text: Text) -> Text {
        self.texts.share(text)
    }

    fn unless_empty(&mut self, text: Text) -> Option<Text> {
        (!text.is_empty()).then(|| self.text(text))
    }

    fn labels(&mut self, labels: Labels) -> Labels {
        if let Some(shared) = self.labels.get(&labels.0) {
            return Labels(Arc::clone(shared));
        }
        let pairs = labels.0.iter().cloned().map(|(key, value)| (self.text(key), self.text(value)));
        let pairs = pairs.collect();
        Labels(self.labels.share(pairs))
    }

    fn meta(&mut self, raw: wire::Metadata) -> Meta {
        self.annotated_meta(raw, |key, _| steers_disruption(key))
    }

    fn annotated_meta(&mut self, raw: wire::Metadata, keep: fn(&str, &str) -> bool) -> Meta {
        let owner = raw.owner_references.into_iter().find(|owner| owner.controller).map(|raw| {
            let (api_version, kind) = (self.text(raw.api_version), self.text(raw.kind));
            self.owners.share(Arc::new(Owner { api_version, kind, name: raw.name, uid: raw.uid }))
        });
        Meta {
            namespace: self.text(raw.namespace),
            name: raw.name,
            uid: raw.uid,
            resource_version: raw.resource_version,
            generation: raw.generation,
            created: raw.creation_timestamp,
            deleted: raw.deletion_timestamp,
            has_finalizers: !raw.finalizers.is_empty(),
            labels: self.labels(raw.labels),
            annotations: self.labels(raw.annotations.filtered(keep)),
            owner,
        }
    }

    fn node(&mut self, wire::Node { metadata, spec, status }: wire::Node) -> Node {
        let ready = condition(&status.conditions, "Ready");
        Node {
            meta: self.annotated_meta(metadata, is_not_a_manifest),
            provider_id: spec.provider_id,
            unschedulable: spec.unschedulable,
            taints: spec.taints,
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_since: ready.and_then(|ready| ready.last_transition_time),
            addresses: status.addresses,
            kubelet_version: self.text(status.node_info.kubelet_version),
            os: self.text(status.node_info.operating_system),
            os_image: self.text(status.node_info.os_image),
            allocatable: status.allocatable.resources(),
        }
    }

    fn pod(&mut self, wire::Pod { metadata, spec, status }: wire::Pod) -> Pod {
        let ready = condition(&status.conditions, "Ready");
        let unscheduled = condition(&status.conditions, "PodScheduled").map(|c| &c.reason);
        let waiting = (status.init_container_statuses.iter().chain(&status.container_statuses))
            .map(|container| &container.state.waiting.reason);
        let trouble = unscheduled.into_iter().chain(waiting).find(|reason| !reason.is_empty());
        let ephemeral = (spec.volumes.iter().filter(|volume| volume.ephemeral.is_some()))
            .map(|volume| Text::from(format!("{}-{}", metadata.name, volume.name)));
        let ephemeral_claims = ephemeral.clone().count() as u16;
        let mut claims: Vec<Text> = named_claims(&spec).chain(ephemeral).collect();
        claims.shrink_to_fit();
        Pod {
            meta: self.meta(metadata),
            node: self.unless_empty(spec.node_name.clone()),
            spec: self.pod_spec(spec),
            claims,
            ephemeral_claims,
            phase: status.phase,
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_since: ready.and_then(|ready| ready.last_transition_time),
            started: status.start_time,
            trouble: trouble.map(|reason| self.text(reason.into())),
            restarts: restarts(&status),
        }
    }

    fn pod_spec(&mut self, raw: wire::PodSpec) -> Arc<PodSpec> {
        let (requests, host_ports) = (requests(&raw), host_ports(&raw));
        let tolerations = raw.tolerations.into_iter().map(|raw| Toleration {
            key: raw.key,
            any_value: raw.operator == wire::TolerationOperator::Exists,
            value: raw.value,
            effect: raw.effect.into(),
        });
        let wire::Affinity { node_affinity, pod_affinity, pod_anti_affinity } = raw.affinity;
        let nodes = node_affinity.required_during_scheduling_ignored_during_execution;
        let grace = raw.termination_grace_period_seconds.unwrap_or(30);
        let spec = PodSpec {
            placement: Placement {
                tolerations: self.tolerations.share(tolerations.collect()),
                node_selector: self.labels(raw.node_selector),
                node_terms: tight(nodes.node_selector_terms),
                affinity: pod_affinity.required_during_scheduling_ignored_during_execution,
                anti_affinity: pod_anti_affinity
                    .required_during_scheduling_ignored_during_execution,
                spread: raw.topology_spread_constraints.into_iter().filter_map(spread).collect(),
                host_ports,
            },
            requests,
            grace_seconds: grace.clamp(0, u32::MAX.into()) as u32,
            priority_class: self.text(raw.priority_class_name),
            priority: raw.priority,
            has_empty_dir: raw.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            host_network: raw.host_network,
            ends_by_itself: matches!(&*raw.restart_policy, "Never" | "OnFailure")
                || raw.active_deadline_seconds.is_some(),
        };
        self.specs.share(Arc::new(spec))
    }

    fn budget(&mut self, wire::Pdb { mut metadata, spec, status }: wire::Pdb) -> Pdb {
        // Only a controller gives a budget an owner, and not every one calls itself the controller.
        if let [only] = &mut metadata.owner_references[..] {
            only.controller = true;
        }
        let failure = status.conditions.into_iter().find(|c| c.reason == "SyncFailed");
        Pdb {
            meta: self.meta(metadata),
            selector: spec.selector,
            min_available: spec.min_available.map(|share| share.0),
            max_unavailable: spec.max_unavailable.map(|share| share.0),
            always_evict_unhealthy: spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            status: PdbStatus {
                observed_generation: status.observed_generation,
                disruptions_allowed: status.disruptions_allowed,
                current_healthy: status.current_healthy,
                desired_healthy: status.desired_healthy,
                expected_pods: status.expected_pods,
                sync_failure: failure.map(|condition| condition.message),
            },
        }
    }

    fn workload(&mut self, kind: WorkloadKind, raw: wire::Workload) -> Workload {
        let wire::Workload { metadata, spec, status } = raw;
        let quarter = crate::Amount::Percent(25);
        let rolling = spec.strategy.rolling_update;
        let wire::Template { metadata: template, spec: pod } = spec.template;
        Workload {
            kind,
            meta: self.annotated_meta(metadata, is_not_a_manifest),
            replicas: match kind {
                WorkloadKind::DaemonSet => status.desired_number_scheduled,
                _ => spec.replicas.unwrap_or(1),
            },
            selector: Selector { labels: self.labels(spec.selector.labels), ..spec.selector },
            strategy: match spec.strategy.kind.as_str() {
                "Recreate" => Strategy::Recreate,
                _ => Strategy::Rolling {
                    max_surge: rolling.max_surge.map_or(quarter, |share| share.0),
                    max_unavailable: rolling.max_unavailable.map_or(quarter, |share| share.0),
                },
            },
            paused: spec.paused,
            min_ready_seconds: spec.min_ready_seconds,
            template: Template {
                labels: self.labels(template.labels),
                node: self.unless_empty(pod.node_name.clone()),
                claims: named_claims(&pod).collect(),
                spec: self.pod_spec(pod),
            },
            status: WorkloadStatus {
                observed_generation: status.observed_generation,
                replicas: status.replicas,
                ready: status.ready_replicas,
                available: status.available_replicas,
                updated: status.updated_replicas,
            },
        }
    }

    fn job(&mut self, wire::Job { metadata, spec, status }: wire::Job) -> Job {
        let is_about_eviction =
            |rule: &&wire::FailureRule| condition(&rule.on_pod_conditions, DISRUPTED).is_some();
        let rule = spec.pod_failure_policy.rules.iter().find(is_about_eviction);
        let action = rule.map(|rule| rule.action.as_str());
        let left = spec.backoff_limit.unwrap_or(USUAL_BACKOFF_LIMIT).saturating_sub(status.failed);
        Job {
            meta: self.meta(metadata),
            retries: match (action, spec.backoff_limit_per_index) {
                (Some("FailJob" | "FailIndex"), _) | (_, Some(0)) => 0,
                (_, Some(_)) if spec.backoff_limit.is_none() => u32::MAX,
                _ => left,
            },
            ignores_disruption: action == Some("Ignore"),
        }
    }

    fn autoscaler(&mut self, wire::Hpa { metadata, spec }: wire::Hpa) -> Hpa {
        Hpa {
            meta: self.meta(metadata),
            target_kind: self.text(spec.scale_target_ref.kind),
            target_name: spec.scale_target_ref.name,
            min_replicas: spec.min_replicas.unwrap_or(1),
            max_replicas: spec.max_replicas,
        }
    }

    fn claim(&mut self, wire::Pvc { metadata, spec }: wire::Pvc) -> Pvc {
        Pvc {
            meta: self.meta(metadata),
            volume: self.unless_empty(spec.volume_name),
            access_modes: spec.access_modes.into_iter().map(|mode| self.text(mode)).collect(),
        }
    }

    fn volume(&mut self, wire::Volume { metadata, spec }: wire::Volume) -> Volume {
        let node_terms = tight(spec.node_affinity.required.node_selector_terms);
        let on_node_disk = spec.local.is_some() || spec.host_path.is_some();
        Volume { meta: self.meta(metadata), node_terms, on_node_disk }
    }

    fn attachment(&mut self, raw: wire::Attachment) -> VolumeAttachment {
        VolumeAttachment {
            meta: self.meta(raw.metadata),
            node: self.text(raw.spec.node_name),
            volume: raw.spec.source.persistent_volume_name,
            attached: raw.status.attached,
        }
    }

    fn webhooks(&mut self, mutating: bool, raw: wire::Webhooks) -> Webhooks {
        let hooks = raw.webhooks.into_iter().map(|hook| Webhook {
            name: hook.name,
            service: hook.client_config.service.map(|service| (service.namespace, service.name)),
            fails_closed: hook.failure_policy != "Ignore",
            gates_pods: hook.rules.iter().any(|rule| covers(rule, &["CREATE"], &POD_RESOURCES)),
            gates_evictions: (hook.rules.iter())
                .any(|rule| rule.resources.iter().any(|it| it == "pods/eviction")),
            gates_nodes: hook
                .rules
                .iter()
                .any(|rule| covers(rule, &["CREATE", "UPDATE"], &["nodes"])),
            namespace_selector: hook.namespace_selector,
            object_selector: hook.object_selector,
            conditional: !hook.match_conditions.is_empty(),
        });
        Webhooks { meta: self.meta(raw.metadata), mutating, hooks: hooks.collect() }
    }

    fn namespace(&mut self, raw: wire::Namespace) -> Namespace {
        Namespace { meta: self.meta(raw.metadata) }
    }

    fn service(&mut self, raw: wire::Service) -> Service {
        let is_local = raw.spec.external_traffic_policy == "Local" && !raw.spec.selector.is_empty();
        Service {
            meta: self.meta(raw.metadata),
            external: raw.spec.kind == "ExternalName",
            local_to: is_local.then(|| self.labels(raw.spec.selector)),
        }
    }

    fn endpoint_slice(&mut self, raw: wire::EndpointSlice) -> EndpointSlice {
        let meta = self.meta(raw.metadata);
        let endpoints = raw.endpoints.into_iter().map(|endpoint| Endpoint {
            node: endpoint.node_name.map(|name| self.text(name)),
            pod: self.unless_empty(endpoint.target_ref.name),
            ready: endpoint.conditions.ready.unwrap_or(true),
        });
        EndpointSlice { meta, endpoints: endpoints.collect() }
    }
}

/// Deployment tools keep a copy of the whole object, environment values included, in annotations.
fn is_not_a_manifest(key: &str, value: &str) -> bool {
    steers_disruption(key)
        || (value.len() <= 1024 && key != "kubectl.kubernetes.io/last-applied-configuration")
}

fn condition<'a>(conditions: &'a [wire::Condition], kind: &str) -> Option<&'a wire::Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

fn named_claims(spec: &wire::PodSpec) -> impl Iterator<Item = Text> {
    let sources = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    sources.map(|source| source.claim_name.clone())
}

/// Every DaemonSet pod and every volume has terms of its own, so spare capacity adds up.
fn tight(mut terms: Vec<NodeTerm>) -> Vec<NodeTerm> {
    for list in terms.iter_mut().flat_map(|term| [&mut term.expressions, &mut term.fields]) {
        list.iter_mut().for_each(|requirement| requirement.values.shrink_to_fit());
        list.shrink_to_fit();
    }
    terms.shrink_to_fit();
    terms
}

/// The scheduler's sum: sidecars run beside everything that starts after them.
fn requests(spec: &wire::PodSpec) -> Resources {
    let (mut sidecars, mut starting) = (Resources::default(), Resources::default());
    for container in &spec.init_containers {
        let now = sidecars + container.resources.requests.resources();
        starting = starting.most(now);
        if container.restart_policy == "Always" {
            sidecars = now;
        }
    }
    let running: Resources = spec.containers.iter().map(|c| c.resources.requests.resources()).sum();
    spec.resources.requests.or(starting.most(running + sidecars)) + spec.overhead.resources()
}

fn host_ports(spec: &wire::PodSpec) -> Vec<HostPort> {
    let sidecars = spec.init_containers.iter().filter(|it| it.restart_policy == "Always");
    let ports = sidecars.chain(&spec.containers).flat_map(|container| &container.ports);
    let host_ports = ports.filter(|it| it.host_port > 0).map(|it| HostPort {
        port: it.host_port,
        protocol: if it.protocol.is_empty() { "TCP".into() } else { it.protocol.clone() },
        address: Some(it.host_ip.clone()).filter(|ip| !matches!(ip.as_str(), "" | "0.0.0.0")),
    });
    host_ports.collect()
}

fn spread(raw: wire::Spread) -> Option<SpreadConstraint> {
    (raw.when_unsatisfiable == "DoNotSchedule").then(|| SpreadConstraint {
        topology_key: raw.topology_key,
        max_skew: raw.max_skew,
        min_domains: raw.min_domains,
        selector: raw.label_selector,
        match_label_keys: raw.match_label_keys,
        ignores_node_affinity: raw.node_affinity_policy == "Ignore",
        honours_taints: raw.node_taints_policy == "Honor",
    })
}

fn restarts(status: &wire::PodStatus) -> Option<Restarts> {
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let restarted = containers.filter(|container| container.restart_count > 0);
    let last = restarted.clone().filter_map(|it| it.last_state.terminated.finished_at).max()?;
    let count = restarted.map(|it| it.restart_count).fold(0, u32::saturating_add);
    Some(Restarts { count, last })
}

fn covers(rule: &wire::Rule, operations: &[&str], resources: &[&str]) -> bool {
    let lists = |list: &[String], wanted: &[&str]| {
        list.iter().any(|item| item == "*" || item == "*/*" || wanted.contains(&item.as_str()))
    };
    lists(&rule.api_groups, &[""])
        && lists(&rule.operations, operations)
        && lists(&rule.resources, resources)
}
