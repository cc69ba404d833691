//! What a user asks a group to run.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// Absent fields stay as they are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// The launch template's name or id. The group must already use it.
    pub template: Option<String>,
    pub template_version: Option<TemplateVersion>,
    pub kubernetes_version: Option<Minor>,
    pub release: Option<Release>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", content = "name", rename_all = "kebab-case")]
pub enum GroupName {
    /// An EKS managed node group.
    Managed(String),
    /// An Auto Scaling group.
    SelfManaged(String),
    /// The step that empties some groups into the one of this name.
    Move(String),
    /// That of the EKS cluster of this name.
    ControlPlane(String),
    Addon(String),
    /// Of Karpenter or of EKS Auto Mode.
    #[serde(rename = "nodepool")]
    NodePool(String),
    /// All the Fargate pods of the cluster of this name.
    Fargate(String),
}

impl GroupName {
    pub fn name(&self) -> &str {
        let (Self::Managed(name)
        | Self::SelfManaged(name)
        | Self::Move(name)
        | Self::ControlPlane(name)
        | Self::Addon(name)
        | Self::NodePool(name)
        | Self::Fargate(name)) = self;
        name
    }

    /// An Auto Scaling group stands behind it.
    pub fn has_instances(&self) -> bool {
        matches!(self, Self::Managed(_) | Self::SelfManaged(_))
    }

    /// EKS carries out its update, which cannot be stopped.
    pub fn is_updated_by_eks(&self) -> bool {
        matches!(self, Self::Managed(_) | Self::ControlPlane(_) | Self::Addon(_))
    }
}

impl fmt::Display for GroupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Managed(name) => write!(f, "Nodegroup/{name}"),
            Self::SelfManaged(name) => write!(f, "AutoScalingGroup/{name}"),
            Self::Move(name) => write!(f, "Move/{name}"),
            Self::ControlPlane(name) => write!(f, "ControlPlane/{name}"),
            Self::Addon(name) => write!(f, "Addon/{name}"),
            Self::NodePool(name) => write!(f, "NodePool/{name}"),
            Self::Fargate(name) => write!(f, "Fargate/{name}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TemplateVersion {
    Number(u64),
    Latest,
    Default,
}

impl FromStr for TemplateVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "$latest" => Ok(Self::Latest),
            "$default" => Ok(Self::Default),
            number => (number.parse().ok().filter(|n| *n > 0).map(Self::Number))
                .ok_or_else(|| "give a version number, $Latest or $Default".to_owned()),
        }
    }
}

impl fmt::Display for TemplateVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Latest => f.write_str("$Latest"),
            Self::Default => f.write_str("$Default"),
        }
    }
}

/// A Kubernetes minor version: `Minor(34)` is 1.34.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Minor(pub u32);

impl Minor {
    /// The minor version that begins `1.34.2-20261120`, `1.34-2026.11.20` or `v1.34.2-eks-1`.
    pub fn leading(text: &str) -> Option<Self> {
        let rest = text.strip_prefix('v').unwrap_or(text).strip_prefix("1.")?;
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().map(Self)
    }

    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    #[must_use]
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl FromStr for Minor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (Self::leading(text).filter(|minor| minor.to_string() == text.trim_start_matches('v')))
            .ok_or_else(|| "give a minor version such as \"1.34\", quoted in YAML".to_owned())
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}

/// An EKS AMI release.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Release {
    Latest,
    Exact(String),
}

impl FromStr for Release {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let well_formed = text.starts_with(|c: char| c.is_ascii_digit())
            && text.len() <= 64
            && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
        if text.eq_ignore_ascii_case("latest") {
            Ok(Self::Latest)
        } else if well_formed {
            Ok(Self::Exact(text.to_owned()))
        } else {
            Err("give latest, or a release such as 1.34.2-20261120".to_owned())
        }
    }
}
