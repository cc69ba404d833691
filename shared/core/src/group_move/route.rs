//! Which groups a move empties, and into which.

use crate::{GroupName, some_of};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// Auto Scaling's limit, which is the longer.
const LONGEST_NAME: usize = 255;

/// The destination as the user named it. The kind is needed only if both kinds have that name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum MoveTo {
    Group(GroupName),
    Name(String),
}

impl MoveTo {
    pub fn name(&self) -> &str {
        match self {
            Self::Group(group) => group.name(),
            Self::Name(name) => name,
        }
    }

    /// The groups that it can mean. Only an EKS cluster has managed ones.
    pub fn candidates(&self, is_on_eks: bool) -> Vec<GroupName> {
        match self {
            Self::Group(group) => vec![group.clone()],
            Self::Name(name) => {
                // EKS would answer any other name with a validation error.
                let is_valid = name.len() <= 63
                    && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
                let managed = (is_on_eks && is_valid).then(|| GroupName::Managed(name.clone()));
                managed.into_iter().chain([GroupName::SelfManaged(name.clone())]).collect()
            }
        }
    }
}

impl FromStr for MoveTo {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.trim().split_once('/') {
            Some(("Nodegroup", name)) => Self::Group(GroupName::Managed(name.to_owned())),
            Some(("AutoScalingGroup", name)) => {
                Self::Group(GroupName::SelfManaged(name.to_owned()))
            }
            _ => Self::Name(text.trim().to_owned()),
        };
        match parsed.name() {
            name if name.contains(':') => {
                Err("give the group's name with no version, since it is taken as it is".to_owned())
            }
            name if name.is_empty() || name.len() > LONGEST_NAME => {
                Err("give the name of one group".to_owned())
            }
            _ => Ok(parsed),
        }
    }
}

impl fmt::Display for MoveTo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(group) => group.fmt(f),
            Self::Name(name) => f.write_str(name),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub sources: Vec<GroupName>,
    pub destination: GroupName,
}

impl Route {
    /// The sources, and then the destination. Every list of a move's sides has this order.
    pub fn groups(&self) -> impl Iterator<Item = &GroupName> {
        self.sources.iter().chain([&self.destination])
    }

    /// The name of its step.
    pub fn subject(&self) -> GroupName {
        GroupName::Move(self.destination.name().to_owned())
    }

    pub(super) fn named_sources(&self) -> String {
        some_of(&self.sources, 3)
    }
}
