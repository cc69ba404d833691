//! How an EKS add-on stands against the versions that EKS offers for its cluster.

use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Addon {
    pub name: String,
    pub version: String,
    /// EKS's word, such as `ACTIVE` or `DEGRADED`.
    pub status: String,
}

/// One that EKS offers for some Kubernetes version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddonVersion {
    pub version: String,
    pub is_default: bool,
}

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

/// Those of `v1.19.0-eksbuild.12`.
fn numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn behind(version: &str, offered: &[&str]) -> Vec<String> {
        let addon =
            Addon { name: "coredns".into(), version: version.into(), status: "ACTIVE".into() };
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
