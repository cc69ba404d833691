//! How an EKS add-on stands against the versions that EKS offers for its cluster.

use crate::fleet::{Addon, AddonVersion, version_numbers as numbers};
use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct AddonReport {
    #[serde(flatten)]
    pub addon: Addon,
    pub default_version: Option<String>,
    pub newest_version: Option<String>,
    pub behind: Vec<String>,
}

impl AddonReport {
    /// `offered` are for the cluster's Kubernetes version, in any order.
    pub fn of(addon: Addon, offered: &[AddonVersion]) -> Self {
        let newest = |versions: &mut dyn Iterator<Item = &AddonVersion>| {
            versions.max_by_key(|it| numbers(&it.version)).map(|it| it.version.clone())
        };
        let default_version = newest(&mut offered.iter().filter(|it| it.is_default));
        let newest_version = newest(&mut offered.iter());
        let is_offered = offered.is_empty() || offered.iter().any(|it| it.version == addon.version);
        let unoffered = (!is_offered).then(|| "not offered for this Kubernetes version".to_owned());
        let newer = newest_version.iter().filter(|it| numbers(it) > numbers(&addon.version));
        let behind = unoffered.into_iter().chain(newer.map(|it| format!("{it} is out"))).collect();
        Self { addon, default_version, newest_version, behind }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn behind(version: &str, offered: &[&str]) -> Vec<String> {
        let addon = Addon {
            name: "coredns".into(),
            version: version.into(),
            status: "ACTIVE".into(),
            ..Addon::default()
        };
        let offer = |it: &&str| AddonVersion { version: (*it).to_owned(), is_default: false };
        AddonReport::of(addon, &Vec::from_iter(offered.iter().map(offer))).behind
    }

    #[test]
    fn versions_and_builds_are_compared_as_numbers() {
        let offered = ["v1.11.4-eksbuild.10", "v1.9.3-eksbuild.20", "v1.11.4-eksbuild.2"];
        assert_eq!(behind("v1.11.4-eksbuild.10", &offered), [] as [String; 0]);
        assert_eq!(behind("v1.11.4-eksbuild.2", &offered), ["v1.11.4-eksbuild.10 is out"]);
        assert_eq!(
            behind("v1.12.0-eksbuild.1", &offered),
            ["not offered for this Kubernetes version"]
        );
        assert_eq!(behind("v1.12.0-eksbuild.1", &[]), [] as [String; 0]);
    }
}
