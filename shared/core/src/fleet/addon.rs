//! EKS add-ons, and the versions that EKS offers of them.

use super::EksProblem;
use crate::Secret;
use serde::Serialize;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Addon {
    pub name: String,
    pub version: String,
    /// EKS's word, such as `ACTIVE` or `DEGRADED`.
    pub status: String,
    /// The role of its service account. An update that omits it falls back to the node's role.
    #[serde(skip)]
    pub role: Option<String>,
    #[serde(skip)]
    pub pod_identities: Vec<String>,
    /// It can hold a licence key or a password.
    #[serde(skip)]
    pub configuration: Option<Secret>,
    #[serde(skip)]
    pub health_issues: Vec<EksProblem>,
}

/// One that EKS offers for some Kubernetes version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddonVersion {
    pub version: String,
    pub is_default: bool,
}

impl Addon {
    pub fn is_unhealthy(&self) -> bool {
        self.status == "DEGRADED" || self.status.ends_with("_FAILED")
    }

    pub fn is_changing(&self) -> bool {
        matches!(&*self.status, "CREATING" | "UPDATING" | "DELETING")
    }
}

/// The numbers in a version such as `v1.19.0-eksbuild.12`, by which versions are ordered.
pub fn version_numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
}
