//! How work ended, as data. Programs branch on the status and the code, never on the words.

use crate::{Amount, Code, Finding, TemplateVersion, counted, sentences, some_of};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Keeps a record small, whatever a finding lists.
const MOST_OBJECTS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// A fresh observation showed every node at the target.
    Succeeded,
    Failed,
    RolledBack,
    /// Ended by a directive.
    Stopped,
}

/// Why work ended, or has to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub code: Code,
    /// Each reads `Kind/namespace/name` or `Kind/name`.
    pub objects: Vec<String>,
    /// The evidence and the fix, for people only.
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    pub cause: Cause,
    pub left_behind: Vec<LeftBehind>,
}

/// Something that we changed and could not put back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftBehind {
    pub group: String,
    #[serde(flatten)]
    pub what: Leftover,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Leftover {
    DesiredCapacity {
        now: u32,
        wanted: u32,
        why: Option<String>,
    },
    MinSize {
        now: u32,
        wanted: u32,
    },
    MaxSize {
        now: u32,
        wanted: u32,
    },
    ReadyCapacity {
        now: u32,
        wanted: u32,
        why: Option<String>,
    },
    SuspendedProcess {
        process: String,
        why: Option<String>,
    },
    /// `launches` says that the group still protects new instances.
    ScaleInProtection {
        instances: usize,
        launches: bool,
    },
    /// Workloads that we moved, and that lack ready pods. `workloads` names only some.
    ShortWorkloads {
        count: usize,
        workloads: Vec<String>,
    },
    TemplateVersion {
        now: Option<u64>,
        wanted: TemplateVersion,
    },
    /// Cordons or taints. `nodes` names only some.
    NodeMarks {
        count: usize,
        nodes: Vec<String>,
    },
    MaxUnavailable {
        now: Amount,
        wanted: Amount,
    },
    /// A Deployment may have the second replica of a move.
    ExtraReplica {
        why: String,
    },
    /// Karpenter replaces no drifted node of the pool.
    DriftHeld,
    /// Nodes that an upgrade of the cluster had no way to bring along.
    OldKubelets {
        count: usize,
        version: String,
    },
    /// The clean-up could not look, so more may be left.
    Unchecked {
        why: String,
    },
}

impl Cause {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, objects: Vec::new(), message: message.into() }
    }

    #[must_use]
    pub fn about(mut self, objects: impl IntoIterator<Item = impl ToString>) -> Self {
        for object in objects.into_iter().map(|object| object.to_string()) {
            if self.objects.len() < MOST_OBJECTS && !self.objects.contains(&object) {
                self.objects.push(object);
            }
        }
        self
    }

    /// With sentences before and after its own.
    #[must_use]
    pub fn between(self, before: &str, after: &str) -> Self {
        Self { message: sentences([before, &self.message, after]), ..self }
    }

    pub fn ends(self, status: Status) -> Outcome {
        Outcome { status, cause: self, left_behind: Vec::new() }
    }
}

impl From<&Finding> for Cause {
    fn from(finding: &Finding) -> Self {
        Self::new(finding.code, finding.words()).about(&finding.objects)
    }
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        self.status == Status::Succeeded
    }

    #[must_use]
    pub fn leaving(
        mut self,
        group: impl ToString,
        left: impl IntoIterator<Item = Leftover>,
    ) -> Self {
        let group = group.to_string();
        let left = left.into_iter().map(|what| LeftBehind { group: group.clone(), what });
        self.left_behind.extend(left);
        self
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.message, self.code)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_success() {
            true => f.write_str(&self.cause.message)?,
            false => self.cause.fmt(f)?,
        }
        for same in self.left_behind.chunk_by(|one, next| one.group == next.group) {
            let list: Vec<String> = same.iter().map(|left| left.what.to_string()).collect();
            write!(f, " Left behind: {}, in {}.", list.join("; "), same[0].group)?;
        }
        Ok(())
    }
}

impl fmt::Display for Leftover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let aside = |why: &str| format!(" ({})", why.trim_end_matches('.'));
        let if_known = |why: &Option<String>| why.as_deref().map(aside).unwrap_or_default();
        match self {
            Self::DesiredCapacity { now, wanted, why } => {
                write!(f, "desired capacity {now} instead of {wanted}{}", if_known(why))
            }
            Self::MinSize { now, wanted } => write!(f, "minimum size {now} instead of {wanted}"),
            Self::MaxSize { now, wanted } => write!(f, "maximum size {now} instead of {wanted}"),
            Self::ReadyCapacity { now, wanted, why } => {
                write!(f, "ready capacity of {now} instead of {wanted}{}", if_known(why))
            }
            Self::SuspendedProcess { process, why } => {
                write!(f, "{process} suspended{}", if_known(why))
            }
            Self::ScaleInProtection { instances, launches } => {
                let launches = if *launches { " and on new ones" } else { "" };
                write!(f, "scale-in protection on {}{launches}", counted(*instances, "instance"))
            }
            Self::ShortWorkloads { count, workloads } => {
                write!(
                    f,
                    "{} short of ready pods ({})",
                    counted(*count, "workload"),
                    some_of(workloads, 3)
                )
            }
            Self::TemplateVersion { wanted, .. } => {
                write!(f, "the new launch template version instead of {wanted}")
            }
            Self::NodeMarks { count, nodes } => {
                write!(
                    f,
                    "cordons or taints on {} ({})",
                    counted(*count, "node"),
                    some_of(nodes, 2)
                )
            }
            Self::MaxUnavailable { now, wanted } => write!(
                f,
                "maxUnavailable {now} instead of {wanted} (the group's next rollout puts it back, \
                 or a stack's daily check; else set it yourself)"
            ),
            Self::ExtraReplica { why } => {
                write!(f, "perhaps a second replica of a moved Deployment{}", aside(why))
            }
            Self::DriftHeld => f.write_str("drift on hold (the next upgrade releases it)"),
            Self::OldKubelets { count, version } => {
                write!(f, "{} on Kubernetes {version}", counted(*count, "node"))
            }
            Self::Unchecked { why } => write!(
                f,
                "perhaps sizes, suspended processes or cordons that were not checked{}",
                aside(why)
            ),
        }
    }
}
