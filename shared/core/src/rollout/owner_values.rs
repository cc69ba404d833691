//! What a rollout has set on a group, which whatever created the group would otherwise put back.

use crate::{Minor, Target, TemplateVersion, fleet::NodeGroup};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Only what the rollout was asked to change. Empty until the group has it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnerValues {
    launch_template_version: Option<u64>,
    kubernetes_version: Option<String>,
    release_version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    addon_version: Option<String>,
}

impl OwnerValues {
    pub fn of_scaling_group(target: &Target) -> Self {
        let launch_template_version = match target.template_version {
            Some(TemplateVersion::Number(number)) => Some(number),
            _ => None,
        };
        Self { launch_template_version, ..Self::default() }
    }

    /// `group` is at `target`.
    pub fn of_node_group(group: &NodeGroup, target: &Target) -> Self {
        let has_new_image = !group.has_custom_ami()
            && (target.kubernetes_version.is_some() || target.release.is_some());
        Self {
            kubernetes_version: has_new_image.then(|| group.version.to_string()),
            release_version: has_new_image.then(|| group.release.clone()),
            ..Self::of_scaling_group(target)
        }
    }

    pub fn of_control_plane(version: Minor) -> Self {
        Self { kubernetes_version: Some(version.to_string()), ..Self::default() }
    }

    pub fn of_addon(version: &str) -> Self {
        Self { addon_version: Some(version.to_owned()), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for OwnerValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = [
            self.launch_template_version.map(|it| format!("launch template version {it}")),
            self.kubernetes_version.as_ref().map(|it| format!("Kubernetes version {it}")),
            self.release_version.as_ref().map(|it| format!("release version {it}")),
            self.addon_version.as_ref().map(|it| format!("add-on version {it}")),
        ];
        f.write_str(&values.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
