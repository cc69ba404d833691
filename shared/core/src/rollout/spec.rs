//! All that a user asked for.

use crate::{Amount, GroupName, Parsed, Properties, Target, drain, preflight, roll};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fmt, str::FromStr};

pub const MOST_GROUPS: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutSpec {
    /// The EKS cluster's name.
    pub cluster: Option<String>,
    /// The secret that holds the kubeconfig of any other cluster.
    pub kubeconfig_secret: Option<String>,
    pub groups: Vec<GroupName>,
    pub tag: Option<GroupTag>,
    pub target: Target,
    pub max_unavailable: Option<Amount>,
    pub allow_downgrade: bool,
    pub drain: drain::Options,
    pub preflight: preflight::Policy,
    pub roll: roll::Settings,
    /// Scheduled patching, which passes over the groups that have no releases.
    pub patching: bool,
}

impl RolloutSpec {
    const OWN_PROPERTIES: &[&str] = &[
        "ClusterName",
        "KubeconfigSecret",
        "NodeGroups",
        "AutoScalingGroups",
        "GroupTag",
        "LaunchTemplate",
        "LaunchTemplateVersion",
        "KubernetesVersion",
        "ReleaseVersion",
        "Force",
        "MaxUnavailable",
        "AllowDowngrade",
    ];

    pub fn properties() -> Vec<&'static str> {
        let (drain, preflight) = (drain::Options::PROPERTIES, preflight::Policy::PROPERTIES);
        [Self::OWN_PROPERTIES, drain, preflight, roll::Settings::PROPERTIES].concat()
    }

    pub fn read(properties: &Properties) -> Parsed<Self> {
        let managed = properties.names("NodeGroups")?.into_iter().map(GroupName::Managed);
        let own = properties.names("AutoScalingGroups")?.into_iter().map(GroupName::SelfManaged);
        let mut seen = BTreeSet::new();
        let spec = Self {
            cluster: properties.optional("ClusterName")?,
            kubeconfig_secret: properties.optional("KubeconfigSecret")?,
            groups: managed.chain(own).filter(|group| seen.insert(group.clone())).collect(),
            tag: properties.optional("GroupTag")?,
            target: Target {
                template: properties.optional("LaunchTemplate")?,
                template_version: properties.optional("LaunchTemplateVersion")?,
                kubernetes_version: properties.optional("KubernetesVersion")?,
                release: properties.optional("ReleaseVersion")?,
            },
            max_unavailable: properties.optional("MaxUnavailable")?,
            allow_downgrade: properties.flag("AllowDowngrade")?.unwrap_or(false),
            drain: drain::Options {
                force: properties.flag("Force")?.unwrap_or(false),
                ..drain::Options::read(properties)?
            },
            preflight: preflight::Policy::read(properties)?,
            roll: roll::Settings::read(properties)?,
            patching: false,
        };
        if spec.groups.len() > MOST_GROUPS {
            let problem =
                format!("and AutoScalingGroups name over {MOST_GROUPS} groups: split them");
            return Err(properties.bad("NodeGroups", problem));
        }
        if spec.names_groups() && spec.cluster.is_none() && spec.kubeconfig_secret.is_none() {
            return Err(properties.bad("ClusterName", "is required, or else KubeconfigSecret"));
        }
        Ok(spec)
    }

    pub fn names_groups(&self) -> bool {
        !self.groups.is_empty() || self.tag.is_some()
    }

    /// Settings say how to get there, so they are left out.
    pub fn has_same_goal(&self, other: &Self) -> bool {
        let groups = |spec: &Self| spec.groups.iter().cloned().collect::<BTreeSet<_>>();
        (&self.cluster, groups(self), &self.tag, &self.target)
            == (&other.cluster, groups(other), &other.tag, &other.target)
    }
}

/// An Auto Scaling group tag. Without a value, its presence is enough.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupTag {
    pub key: String,
    pub value: Option<String>,
}

impl FromStr for GroupTag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').map_or((text, None), |(k, v)| (k, Some(v)));
        if key.is_empty() {
            return Err("give a tag as key or key=value".to_owned());
        }
        Ok(Self { key: key.to_owned(), value: value.map(str::to_owned) })
    }
}

impl fmt::Display for GroupTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key)?;
        self.value.as_ref().map_or(Ok(()), |value| write!(f, "={value}"))
    }
}
