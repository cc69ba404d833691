//! The API's JSON, as far as we read it. Everything else is skipped without being stored.

use super::{
    Address, Effect, Labels, NodeTerm, Phase, PodTerm, Resources, Selector, Taint, Text,
    quantity_millis,
};
use crate::Amount;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

/// Go writes an empty list or map as `null`.
pub(super) fn nullable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Declares structs whose fields may all be absent or null.
macro_rules! lenient {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "a mapping")]
        pub(super) struct $name {
            $($(#[$attribute])* #[serde(deserialize_with = "nullable")] pub $field: $type),*
        }
    )*};
}

lenient! {
    Metadata {
        namespace: Text,
        name: Text,
        uid: Text,
        resource_version: Text,
        generation: i64,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<Timestamp>,
        finalizers: Vec<Text>,
        labels: Labels,
        annotations: Labels,
        owner_references: Vec<OwnerReference>,
    }
    OwnerReference { api_version: Text, kind: Text, name: Text, uid: Text, controller: bool }
    Condition {
        #[serde(rename = "type")]
        kind: String,
        status: String,
        reason: String,
        message: String,
        last_transition_time: Option<Timestamp>,
    }
    Quantities {
        cpu: Option<Millis>,
        memory: Option<Millis>,
        #[serde(rename = "nvidia.com/gpu")]
        gpus: Option<Millis>,
        pods: Option<Millis>,
    }

    Node { metadata: Metadata, spec: NodeSpec, status: NodeStatus }
    NodeSpec {
        #[serde(rename = "providerID")]
        provider_id: Text,
        unschedulable: bool,
        taints: Vec<Taint>,
    }
    NodeStatus {
        conditions: Vec<Condition>,
        addresses: Vec<Address>,
        allocatable: Quantities,
        node_info: NodeInfo,
    }
    NodeInfo { kubelet_version: Text, operating_system: Text, os_image: Text }

    Pod { metadata: Metadata, spec: PodSpec, status: PodStatus }
    PodSpec {
        node_name: Text,
        node_selector: Labels,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<Spread>,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        overhead: Quantities,
        resources: Requests,
        volumes: Vec<PodVolume>,
        termination_grace_period_seconds: Option<i64>,
        priority_class_name: Text,
        priority: i32,
        host_network: bool,
        restart_policy: String,
        active_deadline_seconds: Option<i64>,
    }
    Affinity { node_affinity: NodeAffinity, pod_affinity: PodTerms, pod_anti_affinity: PodTerms }
    NodeAffinity { required_during_scheduling_ignored_during_execution: NodeTerms }
    NodeTerms { node_selector_terms: Vec<NodeTerm> }
    PodTerms { required_during_scheduling_ignored_during_execution: Vec<PodTerm> }
    Spread {
        topology_key: Text,
        max_skew: u32,
        min_domains: u32,
        when_unsatisfiable: String,
        label_selector: Option<Selector>,
        match_label_keys: Vec<Text>,
        node_affinity_policy: String,
        node_taints_policy: String,
    }
    Toleration { key: Text, operator: TolerationOperator, value: Text, effect: TolerationEffect }
    Container { resources: Requests, restart_policy: String, ports: Vec<Port> }
    Port {
        host_port: u16,
        protocol: Text,
        #[serde(rename = "hostIP")]
        host_ip: Text,
    }
    Requests { requests: Quantities }
    PodVolume {
        name: String,
        empty_dir: Option<Present>,
        ephemeral: Option<Present>,
        persistent_volume_claim: Option<ClaimSource>,
    }
    Present {}
    ClaimSource { claim_name: Text }
    PodStatus {
        phase: Phase,
        start_time: Option<Timestamp>,
        conditions: Vec<Condition>,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
    }
    ContainerStatus { state: ContainerState, last_state: ContainerState, restart_count: u32 }
    ContainerState { waiting: Waiting, terminated: Terminated }
    Terminated { finished_at: Option<Timestamp> }
    Waiting { reason: String }

    Pdb { metadata: Metadata, spec: BudgetSpec, status: PdbStatus }
    BudgetSpec {
        selector: Option<Selector>,
        min_available: Option<Share>,
        max_unavailable: Option<Share>,
        unhealthy_pod_eviction_policy: String,
    }
    PdbStatus {
        observed_generation: i64,
        disruptions_allowed: i32,
        current_healthy: i32,
        desired_healthy: i32,
        expected_pods: i32,
        conditions: Vec<Condition>,
    }

    Workload { metadata: Metadata, spec: WorkloadSpec, status: WorkloadStatus }
    WorkloadSpec {
        replicas: Option<u32>,
        selector: Selector,
        strategy: Strategy,
        paused: bool,
        min_ready_seconds: u32,
        template: Template,
    }
    Strategy {
        #[serde(rename = "type")]
        kind: String,
        rolling_update: RollingUpdate,
    }
    RollingUpdate { max_surge: Option<Share>, max_unavailable: Option<Share> }
    Template { metadata: Metadata, spec: PodSpec }
    WorkloadStatus {
        observed_generation: i64,
        desired_number_scheduled: u32,
        #[serde(alias = "currentNumberScheduled")]
        replicas: u32,
        #[serde(alias = "numberReady")]
        ready_replicas: u32,
        #[serde(alias = "numberAvailable")]
        available_replicas: u32,
        #[serde(alias = "updatedNumberScheduled")]
        updated_replicas: u32,
    }

    Job { metadata: Metadata, spec: JobSpec, status: JobStatus }
    JobSpec {
        backoff_limit: Option<u32>,
        backoff_limit_per_index: Option<u32>,
        pod_failure_policy: FailurePolicy,
    }
    FailurePolicy { rules: Vec<FailureRule> }
    FailureRule { action: String, on_pod_conditions: Vec<Condition> }
    JobStatus { failed: u32 }

    Hpa { metadata: Metadata, spec: AutoscalerSpec }
    AutoscalerSpec { scale_target_ref: OwnerReference, min_replicas: Option<u32>, max_replicas: u32 }

    Pvc { metadata: Metadata, spec: ClaimSpec }
    ClaimSpec { volume_name: Text, access_modes: Vec<Text> }
    Volume { metadata: Metadata, spec: VolumeSpec }
    VolumeSpec { node_affinity: VolumeAffinity, local: Option<Present>, host_path: Option<Present> }
    VolumeAffinity { required: NodeTerms }
    Attachment { metadata: Metadata, spec: AttachmentSpec, status: AttachmentStatus }
    AttachmentSpec { node_name: Text, source: AttachmentSource }
    AttachmentSource { persistent_volume_name: Option<Text> }
    AttachmentStatus { attached: bool }

    Webhooks { metadata: Metadata, webhooks: Vec<Webhook> }
    Webhook {
        name: Text,
        client_config: ClientConfig,
        failure_policy: String,
        rules: Vec<Rule>,
        namespace_selector: Selector,
        object_selector: Selector,
        match_conditions: Vec<Present>,
    }
    ClientConfig { service: Option<ServiceReference> }
    ServiceReference { namespace: Text, name: Text }
    Namespace { metadata: Metadata }
    Service { metadata: Metadata, spec: ServiceSpec }
    ServiceSpec {
        #[serde(rename = "type")]
        kind: String,
        selector: Labels,
        external_traffic_policy: String,
    }
    Rule { api_groups: Vec<String>, operations: Vec<String>, resources: Vec<String> }
    EndpointSlice { metadata: Metadata, endpoints: Vec<Endpoint> }
    Endpoint { node_name: Option<Text>, target_ref: OwnerReference, conditions: EndpointConditions }
    EndpointConditions { ready: Option<bool> }
}

#[derive(Default, PartialEq, Deserialize)]
pub(super) enum TolerationOperator {
    Exists,
    #[default]
    #[serde(other)]
    Equal,
}

#[derive(Default, Deserialize)]
pub(super) enum TolerationEffect {
    #[default]
    #[serde(rename = "")]
    Any,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl From<TolerationEffect> for Option<Effect> {
    fn from(effect: TolerationEffect) -> Self {
        match effect {
            TolerationEffect::Any => None,
            TolerationEffect::NoSchedule => Some(Effect::NoSchedule),
            TolerationEffect::PreferNoSchedule => Some(Effect::PreferNoSchedule),
            TolerationEffect::NoExecute => Some(Effect::NoExecute),
        }
    }
}

/// A value that may be written as a string or as a number.
fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        other => other.to_string(),
    })
}

#[derive(Clone, Copy)]
pub(super) struct Millis(u64);

impl<'de> Deserialize<'de> for Millis {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = scalar(deserializer)?;
        (quantity_millis(&text).map(Self))
            .ok_or_else(|| D::Error::custom(format!("{text:?} is not a quantity such as 250m")))
    }
}

impl Quantities {
    /// `others` supplies the resources that are not named.
    pub fn or(&self, others: Resources) -> Resources {
        let whole = |held: Option<Millis>, other| held.map_or(other, |m| m.0.div_ceil(1000));
        Resources {
            cpu_millis: self.cpu.map_or(others.cpu_millis, |millis| millis.0),
            memory_bytes: whole(self.memory, others.memory_bytes),
            gpus: whole(self.gpus, others.gpus),
            pods: whole(self.pods, others.pods),
        }
    }

    pub fn resources(&self) -> Resources {
        self.or(Resources::default())
    }
}

/// A count or a percentage. A Deployment's surge may pass 100%.
pub(super) struct Share(pub Amount);

impl<'de> Deserialize<'de> for Share {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = scalar(deserializer)?;
        let amount = match text.strip_suffix('%') {
            Some(percent) => percent.parse().map(Amount::Percent),
            None => text.parse().map(Amount::Count),
        };
        (amount.map(Self))
            .map_err(|_| D::Error::custom(format!("{text:?} is not a count or a percentage")))
    }
}
