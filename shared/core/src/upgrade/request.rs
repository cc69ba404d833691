//! What a user asks of a whole cluster, and what that means for the cluster as it is.

use crate::{Code, Finding, Minor, Parsed, Properties, clip, fleet::version_numbers};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt, str::FromStr};

/// More minors than EKS has ever supported at once.
const MOST_HOPS: u32 = 12;
const MOST_ADDONS: usize = 100;
const ENTRY_BYTES: usize = 160;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub version: Option<ClusterVersion>,
    /// The only way down a minor.
    pub downgrade_to: Option<Minor>,
    pub addons: BTreeMap<String, AddonChoice>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterVersion {
    /// Whatever the control plane runs.
    Current,
    Minor(Minor),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddonChoice {
    Keep,
    Version(String),
}

/// Where the cluster is to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Goal {
    pub version: Minor,
    /// What is newer is lowered, and what is older stays.
    pub is_downgrade: bool,
}

impl Request {
    pub const PROPERTIES: &[&str] = &["ClusterVersion", "DowngradeClusterTo", "Addons"];

    pub fn read(properties: &Properties) -> Parsed<Self> {
        let mut request = Self {
            version: properties.optional("ClusterVersion")?,
            downgrade_to: properties.optional("DowngradeClusterTo")?,
            addons: BTreeMap::new(),
        };
        request
            .add_addons(&properties.names("Addons")?)
            .map_err(|it| properties.bad("Addons", it))?;
        Ok(request)
    }

    /// Each entry is `NAME=VERSION` or `NAME=keep`.
    pub fn add_addons(&mut self, entries: &[String]) -> Result<(), String> {
        if entries.len() > MOST_ADDONS {
            return Err(format!(
                "has over {MOST_ADDONS} entries: name only those that need a choice"
            ));
        }
        for entry in entries {
            let problem = |fix: &str| format!("has {:?}: {fix}", clip(entry, ENTRY_BYTES));
            let (name, choice) = entry.split_once('=').unwrap_or_default();
            let choice = match choice.trim() {
                keep if keep.eq_ignore_ascii_case("keep") => Some(AddonChoice::Keep),
                version if version_numbers(version).is_empty() => None,
                version => Some(AddonChoice::Version(version.to_owned())),
            };
            let choice = choice.filter(|_| !name.trim().is_empty() && entry.len() <= ENTRY_BYTES);
            let choice = choice.ok_or_else(|| problem("write it as NAME=VERSION or NAME=keep"))?;
            if *self.addons.entry(name.trim().to_owned()).or_insert(choice.clone()) != choice {
                return Err(problem("give that add-on only once"));
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_asked(&self) -> bool {
        self.version.is_some() || self.downgrade_to.is_some()
    }

    /// `current` is what the control plane runs.
    pub fn goal(&self, current: Minor) -> Result<Goal, Finding> {
        let refuse = |code, message: String, fix: String| Err(Finding::blocker(code, message, fix));
        match (self.version, self.downgrade_to) {
            (Some(asked), Some(version)) if asked != ClusterVersion::Minor(version) => refuse(
                Code::SettingNotApplied,
                format!("ClusterVersion is {asked}, but DowngradeClusterTo is {version}."),
                format!(
                    "To go back, set both to {version}. Otherwise leave DowngradeClusterTo empty."
                ),
            ),
            (_, Some(version)) if version == current || version.next() == current => {
                Ok(Goal { version, is_downgrade: true })
            }
            (_, Some(version)) => refuse(
                Code::NoRollback,
                format!(
                    "The control plane runs {current}, so EKS cannot take it back to {version}."
                ),
                format!("It goes back one minor at most, to {}.", current.previous()),
            ),
            (Some(ClusterVersion::Minor(version)), None) if version < current => refuse(
                Code::Downgrade,
                format!(
                    "The control plane runs {current}, and ClusterVersion never lowers it to {version}."
                ),
                format!(
                    "Give {current} or current. To go back one minor, give DowngradeClusterTo; a stack \
                     heeds that only in the update that changes it."
                ),
            ),
            (Some(ClusterVersion::Minor(version)), None) if version.0 - current.0 > MOST_HOPS => {
                refuse(
                    Code::VersionNotOffered,
                    format!(
                        "{version} is over {MOST_HOPS} minors ahead of the control plane's {current}."
                    ),
                    "Check the version.".to_owned(),
                )
            }
            (Some(ClusterVersion::Minor(version)), None) => {
                Ok(Goal { version, is_downgrade: false })
            }
            (_, None) => Ok(Goal { version: current, is_downgrade: false }),
        }
    }
}

impl Goal {
    /// The versions that a control plane at `from` goes to, in order.
    pub fn hops(self, from: Minor) -> Vec<Minor> {
        match self.version < from {
            true => vec![self.version],
            false => (from.next().0..=self.version.0).map(Minor).collect(),
        }
    }
}

impl FromStr for ClusterVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.eq_ignore_ascii_case("current") {
            true => Ok(Self::Current),
            false => text.parse().map(Self::Minor).map_err(|fix| format!("{fix}, or current")),
        }
    }
}

impl fmt::Display for ClusterVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Current => f.write_str("current"),
            Self::Minor(minor) => minor.fmt(f),
        }
    }
}
