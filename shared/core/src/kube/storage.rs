//! Persistent volumes, their claims and their attachments.

use super::{Meta, NodeTerm, Text};

/// A PersistentVolumeClaim.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Claim {
    pub meta: Meta,
    /// Absent until bound.
    pub volume: Option<Text>,
    pub access_modes: Vec<Text>,
}

impl Claim {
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

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VolumeAttachment {
    pub meta: Meta,
    pub node: Text,
    /// The PersistentVolume's name. Absent for an inline volume.
    pub volume: Option<Text>,
    pub attached: bool,
}
