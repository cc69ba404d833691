//! Persistent volumes, their claims and their attachments.

use super::{Meta, Node, NodeTerm, Text, ZONE_LABEL};

/// Volumes from before node affinity give their zones in one of these labels.
const ZONE_LABELS: [&str; 2] = [ZONE_LABEL, "failure-domain.beta.kubernetes.io/zone"];

/// A PersistentVolumeClaim.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pvc {
    pub meta: Meta,
    /// Absent until bound.
    pub volume: Option<Text>,
    pub access_modes: Vec<Text>,
}

impl Pvc {
    /// Only one node can mount it at a time.
    pub fn is_exclusive(&self) -> bool {
        !self.access_modes.iter().any(|mode| mode.ends_with("Many"))
    }
}

/// A PersistentVolume.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Volume {
    pub meta: Meta,
    /// The nodes that can mount it: any one term must match. Empty: all.
    pub node_terms: Vec<NodeTerm>,
    /// Its source is `local` or `hostPath`.
    pub on_node_disk: bool,
}

impl Volume {
    /// Whether the node can mount it.
    pub fn reaches(&self, node: &Node) -> bool {
        let mut labelled = ZONE_LABELS.iter().filter_map(|key| self.meta.labels.get(key));
        NodeTerm::any_matches(&self.node_terms, node)
            && node.zone().is_none_or(|zone| labelled.all(|it| it.split("__").any(|it| it == zone)))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VolumeAttachment {
    pub meta: Meta,
    pub node: Text,
    /// The PersistentVolume's name. Absent for an inline volume.
    pub volume: Option<Text>,
    pub attached: bool,
}
