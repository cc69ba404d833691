//! Admission webhooks, the namespaces that they select, and the endpoints that serve them.

use super::{Key, Labels, Meta, Selector, Text};

/// A ValidatingWebhookConfiguration or a MutatingWebhookConfiguration.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Webhooks {
    pub meta: Meta,
    pub mutating: bool,
    pub hooks: Vec<Webhook>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Webhook {
    pub name: Text,
    /// Absent when it is called by URL.
    pub service: Option<Key>,
    /// `failurePolicy` is `Fail`.
    pub fails_closed: bool,
    /// Its rules cover creating, binding or evicting pods.
    pub gates_pods: bool,
    /// Its rules name evictions, so it is there to refuse some.
    pub gates_evictions: bool,
    /// Its rules cover registering or editing nodes.
    pub gates_nodes: bool,
    pub namespace_selector: Selector,
    pub object_selector: Selector,
    /// Something that we cannot evaluate, such as `matchConditions`, may exempt a request.
    pub conditional: bool,
}

/// The one label that every namespace has.
pub const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Namespace {
    pub meta: Meta,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Service {
    pub meta: Meta,
    /// Its type is `ExternalName`, so it has no endpoints of its own.
    pub external: bool,
    /// With `externalTrafficPolicy: Local`, the labels of its pods. Only their nodes take traffic.
    pub local_to: Option<Labels>,
}

pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EndpointSlice {
    pub meta: Meta,
    pub endpoints: Vec<Endpoint>,
}

impl EndpointSlice {
    pub fn service(&self) -> Option<&str> {
        self.meta.labels.get(SERVICE_NAME_LABEL)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Endpoint {
    pub node: Option<Text>,
    /// In the slice's namespace.
    pub pod: Option<Text>,
    pub ready: bool,
}
