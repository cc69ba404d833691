//! What a principal becomes in the cluster.

use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fmt};

pub const MASTERS: &str = "system:masters";
pub const NODES: &str = "system:nodes";
pub const WINDOWS_PROXY: &str = "eks:kube-proxy-windows";
const BOOTSTRAPPERS: &str = "system:bootstrappers";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Right {
    Group(String),
    /// An access policy, in one namespace or in the whole cluster.
    Policy {
        policy: String,
        namespace: Option<String>,
    },
}

/// Stored as a pair, so that 2,000 of them fit an annotation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Pair", into = "Pair")]
pub struct Grant {
    pub username: Option<String>,
    pub rights: BTreeSet<Right>,
}

type Pair = (Option<String>, BTreeSet<Right>);

impl From<Pair> for Grant {
    fn from((username, rights): Pair) -> Self {
        Self { username, rights }
    }
}

impl From<Grant> for Pair {
    fn from(grant: Grant) -> Self {
        (grant.username, grant.rights)
    }
}

impl Grant {
    pub fn new<G: Into<String>>(
        username: Option<String>,
        groups: impl IntoIterator<Item = G>,
    ) -> Self {
        Self {
            username,
            rights: groups.into_iter().map(|name| Right::Group(name.into())).collect(),
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.rights.iter().filter_map(|right| match right {
            Right::Group(name) => Some(name.as_str()),
            Right::Policy { .. } => None,
        })
    }

    pub fn has_group(&self, name: &str) -> bool {
        self.groups().any(|group| group == name)
    }

    /// A policy for the whole cluster covers the same policy in a namespace.
    pub fn covers(&self, right: &Right) -> bool {
        self.rights.contains(right) || self.covers_more_widely(right)
    }

    /// Whether nothing of `other` is missing or named differently here.
    pub fn includes(&self, other: &Self) -> bool {
        (other.username.is_none() || other.username == self.username)
            && other.rights.iter().all(|right| self.covers(right))
    }

    /// Adds `other`'s rights, and takes its username if it has one.
    pub fn absorb(&mut self, other: &Self) {
        self.username = other.username.clone().or(self.username.take());
        self.rights.extend(other.rights.iter().cloned());
        let needed = self.rights.iter().filter(|right| !self.covers_more_widely(right));
        self.rights = needed.cloned().collect();
    }

    fn covers_more_widely(&self, right: &Right) -> bool {
        let Right::Policy { policy, namespace: Some(_) } = right else { return false };
        self.rights.contains(&Right::Policy { policy: policy.clone(), namespace: None })
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rights = self.rights.iter().map(|right| match right {
            Right::Group(name) => name.clone(),
            Right::Policy { policy, namespace } => {
                let name = policy.rsplit('/').next().unwrap_or(policy);
                format!("{name} in {}", namespace.as_deref().unwrap_or("the cluster"))
            }
        });
        let username = self.username.as_deref().unwrap_or("(default name)");
        write!(f, "{username} [{}]", rights.collect::<Vec<_>>().join(", "))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeType {
    Linux,
    Windows,
    Hybrid,
    Fargate,
}

impl NodeType {
    /// A type comes before any that gives more.
    pub const ALL: [Self; 4] = [Self::Linux, Self::Windows, Self::Hybrid, Self::Fargate];

    pub fn grant(self) -> Grant {
        let (name, more) = match self {
            Self::Linux => ("EC2PrivateDNSName", None),
            Self::Windows => ("EC2PrivateDNSName", Some(WINDOWS_PROXY)),
            Self::Hybrid => ("SessionName", None),
            Self::Fargate => ("SessionName", Some("system:node-proxier")),
        };
        let groups = [BOOTSTRAPPERS, NODES].into_iter().chain(more);
        Grant::new(Some(format!("system:node:{{{{{name}}}}}")), groups)
    }

    pub fn entry_type(self) -> &'static str {
        match self {
            Self::Linux => "EC2_LINUX",
            Self::Windows => "EC2_WINDOWS",
            Self::Hybrid => "HYBRID_LINUX",
            Self::Fargate => "FARGATE_LINUX",
        }
    }

    /// The first type whose access entry gives all of `grant`, if `grant` is a node's.
    pub fn of(grant: &Grant) -> Option<Self> {
        let is_node = grant.has_group(NODES) && grant.username.is_some();
        Self::ALL.into_iter().find(|kind| is_node && kind.grant().includes(grant))
    }
}
