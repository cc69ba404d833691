//! What an up-to-date instance was launched from.

use crate::{
    TemplateVersion,
    fleet::{Instance, LaunchSource, Member, TemplateRef},
};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A group's launch settings with every alias resolved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Configuration(String),
    /// The group's own template first, then the overrides that differ from it.
    Templates(Vec<Launch>),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// Absent: any type that no other entry names.
    pub instance_type: Option<String>,
    pub id: String,
    pub name: String,
    pub version: u64,
    /// Present where the version does not decide the AMI: an SSM alias or an override.
    pub image: Option<String>,
    /// Why the AMI cannot be compared. Only a snapshot leaves it unknown.
    #[serde(skip)]
    pub unknown_image: Option<UnknownImage>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnknownImage {
    /// The version names an SSM parameter, whose value was not saved.
    Parameter,
    /// The version itself was not saved, so it may name one.
    Version,
}

impl Default for Goal {
    fn default() -> Self {
        Self::Templates(Vec::new())
    }
}

impl Launch {
    fn made(&self, template: &TemplateRef) -> bool {
        let same = if template.id.is_empty() {
            template.name == self.name
        } else {
            template.id == self.id
        };
        same && template.version == TemplateVersion::Number(self.version)
    }
}

impl Goal {
    /// `None` while the answer depends on an AMI that EC2 has not told us yet.
    fn is_met_by(&self, member: &Member, instance: Option<&Instance>) -> Option<bool> {
        let launches = match self {
            Self::Configuration(name) => return Some(member.configuration.as_ref() == Some(name)),
            Self::Templates(launches) => launches,
        };
        let Some(template) = &member.template else { return Some(false) };
        let own_type = Some(member.instance_type.as_str());
        let named = launches.iter().any(|launch| launch.instance_type.as_deref() == own_type);
        let applies = if named { own_type } else { None };
        let mut met = Some(false);
        for launch in launches {
            if launch.instance_type.as_deref() == applies && launch.made(template) {
                match (&launch.image, instance) {
                    (Some(_), None) => met = None,
                    (Some(image), Some(instance)) if *image != instance.image => {}
                    _ => return Some(true),
                }
            }
        }
        met
    }

    /// Whether the member is up to date, in a type that the group still launches. `None` where
    /// only the instance's image can tell, and it is not given.
    pub fn is_met_in(
        &self,
        source: &LaunchSource,
        member: &Member,
        instance: Option<&Instance>,
    ) -> Option<bool> {
        if source.still_offers(member) { self.is_met_by(member, instance) } else { Some(false) }
    }

    pub fn depends_on_images(&self) -> bool {
        matches!(self, Self::Templates(launches) if launches.iter().any(|l| l.image.is_some()))
    }

    pub fn version(&self) -> Option<u64> {
        match self {
            Self::Configuration(_) => None,
            Self::Templates(launches) => launches.first().map(|launch| launch.version),
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Configuration(name) => write!(f, "launch configuration {name}"),
            Self::Templates(launches) => launches.iter().take(1).try_for_each(|launch| {
                write!(f, "launch template {} version {}", launch.name, launch.version)?;
                launch.image.iter().try_for_each(|image| write!(f, " ({image})"))
            }),
        }
    }
}

impl LaunchSource {
    /// As in an instance refresh, a type that the overrides no longer list is outdated.
    pub fn still_offers(&self, member: &Member) -> bool {
        let Self::Mixed { overrides, .. } = self else { return true };
        let mut types = overrides.iter().map(|it| it.instance_type.as_deref());
        overrides.is_empty()
            || member.instance_type.is_empty()
            || types.any(|it| it.is_none_or(|it| member.instance_type == it))
    }

    /// The template that a version given by the user applies to.
    pub fn own_template(&self) -> Option<&TemplateRef> {
        match self {
            Self::Configuration(_) => None,
            Self::Template(template) | Self::Mixed { template, .. } => Some(template),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::Timestamp;

    fn launch(id: &str, version: u64) -> Launch {
        Launch { id: id.into(), name: id.into(), version, ..Launch::default() }
    }

    fn member(instance_type: &str, id: &str, version: u64) -> Member {
        let version = TemplateVersion::Number(version);
        Member {
            instance_type: instance_type.into(),
            template: Some(TemplateRef { id: id.into(), name: id.into(), version }.into()),
            ..Member::default()
        }
    }

    fn running(image: &str) -> Instance {
        Instance {
            id: "i-1".into(),
            image: image.into(),
            state: "running".into(),
            launched: Timestamp::UNIX_EPOCH,
            windows: false,
            private_dns_name: None,
            instance_profile: None,
            tags: [].into(),
        }
    }

    #[test]
    fn the_template_and_its_version_must_both_match() {
        let goal = Goal::Templates(vec![launch("lt-a", 2)]);
        assert_eq!(goal.is_met_by(&member("m", "lt-a", 2), None), Some(true));
        assert_eq!(goal.is_met_by(&member("m", "lt-a", 3), None), Some(false));
        assert_eq!(goal.is_met_by(&member("m", "lt-b", 2), None), Some(false));
        assert_eq!(goal.is_met_by(&Member::default(), None), Some(false));
    }

    #[test]
    fn an_override_decides_for_its_instance_type_alone() {
        let arm = Launch { instance_type: Some("m7g".into()), ..launch("lt-arm", 5) };
        let goal = Goal::Templates(vec![launch("lt-a", 2), arm]);
        assert_eq!(goal.is_met_by(&member("m7g", "lt-arm", 5), None), Some(true));
        assert_eq!(goal.is_met_by(&member("m7g", "lt-a", 2), None), Some(false));
        assert_eq!(goal.is_met_by(&member("m6i", "lt-arm", 5), None), Some(false));
    }

    #[test]
    fn an_ssm_image_changes_without_a_version() {
        let goal = Goal::Templates(vec![Launch { image: Some("ami-2".into()), ..launch("lt", 1) }]);
        let member = member("m", "lt", 1);
        assert_eq!(goal.is_met_by(&member, Some(&running("ami-2"))), Some(true));
        assert_eq!(goal.is_met_by(&member, Some(&running("ami-1"))), Some(false));
        assert_eq!(goal.is_met_by(&member, None), None);
    }

    #[test]
    fn a_deleted_launch_configuration_is_outdated() {
        let goal = Goal::Configuration("b".into());
        let with = |name: Option<&str>| Member {
            configuration: name.map(str::to_owned),
            ..Member::default()
        };
        assert_eq!(goal.is_met_by(&with(Some("b")), None), Some(true));
        assert_eq!(goal.is_met_by(&with(Some("a")), None), Some(false));
        assert_eq!(goal.is_met_by(&with(None), None), Some(false));
    }
}
