//! What every object carries.

use super::{Labels, Text};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Meta {
    /// Empty outside namespaces.
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub resource_version: Text,
    pub generation: i64,
    pub created: Option<Timestamp>,
    /// `deletionTimestamp`: for a pod, the end of its grace period.
    pub deleted: Option<Timestamp>,
    pub has_finalizers: bool,
    pub labels: Labels,
    /// Nodes and workloads keep all but copies of whole manifests. Other kinds keep only those
    /// that [`steers_disruption`].
    pub annotations: Labels,
    /// The controlling owner.
    pub owner: Option<Arc<Owner>>,
}

impl Meta {
    pub fn named(namespace: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self { namespace: namespace.into(), name: name.into(), ..Self::default() }
    }

    /// Unique within a kind.
    pub fn key(&self) -> Key {
        (self.namespace.clone(), self.name.clone())
    }

    /// `Kind/namespace/name`, or `Kind/name`.
    pub fn reference(&self, kind: &str) -> String {
        match self.namespace.as_str() {
            "" => format!("{kind}/{}", self.name),
            namespace => format!("{kind}/{namespace}/{}", self.name),
        }
    }

    pub fn owner_reference(&self) -> Option<String> {
        let owner = self.owner.as_deref()?;
        Some(format!("{}/{}/{}", owner.kind, self.namespace, owner.name))
    }

    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }
}

/// A namespace and a name.
pub type Key = (Text, Text);

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
    pub uid: Text,
}

pub const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// Whether an annotation bears on evicting a pod or removing a node.
pub fn steers_disruption(key: &str) -> bool {
    key == MIRROR_ANNOTATION
        || key.ends_with("/do-not-disrupt")
        || key.starts_with("cluster-autoscaler.kubernetes.io/")
        || key.starts_with("noderoll")
}
