//! All that a user asked for.

use crate::{
    Amount, GroupName, Parsed, Properties, Target, TemplateVersion, clip, drain,
    group_move::MoveTo, pace::GivenTimes, preflight, roll, upgrade,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

pub const MOST_GROUPS: usize = 100;
const ENTRY_SHOWN: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutSpec {
    /// The EKS cluster's name.
    pub cluster: Option<String>,
    /// The secret that holds the kubeconfig of any other cluster.
    pub kubeconfig_secret: Option<String>,
    pub groups: Vec<GroupName>,
    /// For these groups, in place of the template version in `target`.
    pub versions: BTreeSet<(GroupName, TemplateVersion)>,
    pub tag: Option<GroupTag>,
    pub target: Target,
    /// Empties the groups into this one, and replaces no node in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub move_to: Option<MoveTo>,
    /// For the whole cluster. The groups then only say which template versions they are to get.
    #[serde(skip_serializing_if = "upgrade::Request::is_empty")]
    pub upgrade: upgrade::Request,
    pub max_unavailable: Option<Amount>,
    pub allow_downgrade: bool,
    pub drain: drain::Options,
    pub preflight: preflight::Policy,
    pub roll: roll::Settings,
    /// Scheduled patching, which passes over the groups that have no releases.
    pub patching: bool,
    /// Only a rehearsal has any.
    #[serde(skip)]
    pub times: GivenTimes,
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
        "MoveTo",
        "Force",
        "MaxUnavailable",
        "AllowDowngrade",
    ];

    pub fn properties() -> Vec<&'static str> {
        let (drain, preflight) = (drain::Options::PROPERTIES, preflight::Policy::PROPERTIES);
        let (roll, upgrade) = (roll::Settings::PROPERTIES, upgrade::Request::PROPERTIES);
        [Self::OWN_PROPERTIES, drain, preflight, roll, upgrade].concat()
    }

    pub fn read(properties: &Properties) -> Parsed<Self> {
        let mut spec = Self {
            cluster: properties.optional("ClusterName")?,
            kubeconfig_secret: properties.optional("KubeconfigSecret")?,
            groups: Vec::new(),
            versions: BTreeSet::new(),
            tag: properties.optional("GroupTag")?,
            target: Target {
                template: properties.optional("LaunchTemplate")?,
                template_version: properties.optional("LaunchTemplateVersion")?,
                kubernetes_version: properties.optional("KubernetesVersion")?,
                release: properties.optional("ReleaseVersion")?,
            },
            move_to: properties.optional("MoveTo")?,
            upgrade: upgrade::Request::read(properties)?,
            max_unavailable: properties.optional("MaxUnavailable")?,
            allow_downgrade: properties.flag("AllowDowngrade")?.unwrap_or(false),
            drain: drain::Options {
                force: properties.flag("Force")?.unwrap_or(false),
                ..drain::Options::read(properties)?
            },
            preflight: preflight::Policy::read(properties)?,
            roll: roll::Settings::read(properties)?,
            patching: false,
            times: GivenTimes::default(),
        };
        let (managed, own) =
            (properties.names("NodeGroups")?, properties.names("AutoScalingGroups")?);
        spec.add_groups(&managed, GroupName::Managed)
            .map_err(|it| properties.bad("NodeGroups", it))?;
        spec.add_groups(&own, GroupName::SelfManaged)
            .map_err(|it| properties.bad("AutoScalingGroups", it))?;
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

    /// Each entry is `NAME` or `NAME:VERSION`. AWS allows no colon in either kind's name.
    pub fn add_groups(
        &mut self,
        entries: &[String],
        kind: fn(String) -> GroupName,
    ) -> Result<(), String> {
        let mut added = BTreeMap::new();
        for entry in entries {
            let (name, version) =
                entry.split_once(':').map_or((&**entry, None), |(name, it)| (name, Some(it)));
            let problem = |fix: &str| format!("has {:?}: {fix}", clip(entry, ENTRY_SHOWN));
            let version = version.map(|it| it.trim().parse()).transpose();
            let version =
                version.map_err(|fix: String| problem(&format!("after the colon, {fix}")))?;
            let group = kind(name.trim().to_owned());
            match added.insert(group.clone(), version) {
                _ if group.name().is_empty() => return Err(problem("write it as NAME:VERSION")),
                Some(earlier) if earlier != version => {
                    return Err(problem("give that group only once"));
                }
                Some(_) => {}
                None => {
                    self.versions.extend(version.map(|version| (group.clone(), version)));
                    self.groups.push(group);
                }
            }
        }
        Ok(())
    }

    pub fn own_version(&self, group: &GroupName) -> Option<TemplateVersion> {
        self.versions.iter().find(|(owner, _)| owner == group).map(|(_, version)| *version)
    }

    pub fn target_for(&self, group: &GroupName) -> Target {
        let template_version = self.own_version(group).or(self.target.template_version);
        Target { template_version, ..self.target.clone() }
    }

    pub fn names_groups(&self) -> bool {
        !self.groups.is_empty() || self.tag.is_some()
    }

    /// Settings say how to get there, so they are left out.
    pub fn has_same_goal(&self, other: &Self) -> bool {
        let groups = |spec: &Self| spec.groups.iter().cloned().collect::<BTreeSet<_>>();
        (&self.cluster, groups(self), &self.versions, &self.tag, &self.target)
            == (&other.cluster, groups(other), &other.versions, &other.tag, &other.target)
            && (&self.move_to, &self.upgrade) == (&other.move_to, &other.upgrade)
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
