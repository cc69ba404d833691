//! A pod, and what it shares with its siblings.

use super::{MIRROR_ANNOTATION, Meta, Placement, Resources, Text};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";
const BATCH_KINDS: [&str; 4] = ["Job", "Run", "Workflow", "Pod"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pod {
    pub meta: Meta,
    /// Absent until scheduled.
    pub node: Option<Text>,
    pub spec: Arc<PodSpec>,
    /// Persistent volume claims in the pod's namespace, generic ephemeral ones included.
    pub claims: Vec<Text>,
    /// So many of `claims`, at the end, are ephemeral: the next pod gets new ones.
    pub ephemeral_claims: u16,
    pub phase: Phase,
    pub ready: bool,
    /// When `ready` last changed.
    pub ready_since: Option<Timestamp>,
    pub started: Option<Timestamp>,
    /// Why it does not run, such as `Unschedulable` or `CrashLoopBackOff`.
    pub trouble: Option<Text>,
    pub restarts: Option<Restarts>,
}

/// Of all a pod's containers together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Restarts {
    pub count: u32,
    /// When a container last exited.
    pub last: Timestamp,
}

/// What the pods of one template have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PodSpec {
    pub placement: Placement,
    /// As the scheduler counts them, with init containers, sidecars and overhead.
    pub requests: Resources,
    pub grace_seconds: u32,
    pub priority_class: Text,
    pub priority: i32,
    pub has_empty_dir: bool,
    pub host_network: bool,
    /// Its `restartPolicy` or `activeDeadlineSeconds` lets it finish.
    pub ends_by_itself: bool,
}

impl Default for PodSpec {
    fn default() -> Self {
        Self {
            placement: Placement::default(),
            requests: Resources::default(),
            grace_seconds: 30,
            priority_class: Text::default(),
            priority: 0,
            has_empty_dir: false,
            host_network: false,
            ends_by_itself: false,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

/// Within a namespace. A StatefulSet's next pod has the same name, and another UID.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodId {
    pub name: Text,
    pub uid: Text,
}

impl Pod {
    /// The claims that its replacement will mount too.
    pub fn lasting_claims(&self) -> &[Text] {
        &self.claims[..self.claims.len().saturating_sub(self.ephemeral_claims.into())]
    }

    pub fn id(&self) -> PodId {
        PodId { name: self.meta.name.clone(), uid: self.meta.uid.clone() }
    }

    pub fn reference(&self) -> String {
        self.meta.reference("Pod")
    }

    /// Such as `Pod/shop/web-1 (CrashLoopBackOff)`.
    pub fn reference_with_trouble(&self) -> String {
        let trouble = self.trouble.as_ref().map(|trouble| format!(" ({trouble})"));
        self.reference() + &trouble.unwrap_or_default()
    }

    /// The object that a user would edit to change the pod, as far as the pod itself shows.
    pub fn workload_reference(&self) -> String {
        let (kind, name) = self.workload().unwrap_or(("Pod", &self.meta.name));
        format!("{kind}/{}/{name}", self.meta.namespace)
    }

    /// A kind and a name. A Deployment names each ReplicaSet after itself and a template's hash.
    pub fn workload(&self) -> Option<(&str, &str)> {
        let owner = self.meta.owner.as_deref()?;
        let hash = self.meta.labels.get(TEMPLATE_HASH_LABEL).filter(|_| owner.kind == "ReplicaSet");
        Some(match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
            Some(deployment) => ("Deployment", deployment),
            None => (&owner.kind, &owner.name),
        })
    }

    /// Its controller keeps such pods running. The pods of batch work need never become ready.
    pub fn is_kept_running(&self) -> bool {
        let is_batch = |kind: &str| BATCH_KINDS.iter().any(|suffix| kind.ends_with(suffix));
        self.meta.owner.as_ref().is_some_and(|owner| !is_batch(&owner.kind))
    }

    /// It is batch work, or a bare pod, that will finish if it is left alone.
    pub fn will_finish(&self) -> bool {
        !self.is_kept_running() && (self.spec.ends_by_itself || self.meta.owner.is_some())
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.node.as_deref() == Some(node)
    }

    /// It stands for a static pod, which only the kubelet can remove.
    pub fn is_mirror(&self) -> bool {
        self.meta.annotations.contains_key(MIRROR_ANNOTATION) || self.meta.is_owned_by("Node")
    }

    pub fn is_daemon(&self) -> bool {
        self.meta.is_owned_by("DaemonSet")
    }

    /// No controller would replace it.
    pub fn is_bare(&self) -> bool {
        self.meta.owner.is_none() && !self.is_mirror()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_terminating(&self) -> bool {
        self.meta.deleted.is_some()
    }

    pub fn is_critical(&self) -> bool {
        matches!(&*self.spec.priority_class, "system-cluster-critical" | "system-node-critical")
    }

    /// Counts towards a disruption budget's healthy pods.
    pub fn is_healthy(&self) -> bool {
        self.ready && !self.is_terminating()
    }

    /// The eviction API asks no budget about it.
    pub fn bypasses_budgets(&self) -> bool {
        self.phase == Phase::Pending || self.is_finished() || self.is_terminating()
    }

    /// What it takes from a node, its pod slot included.
    pub fn footprint(&self) -> Resources {
        Resources { pods: 1, ..self.spec.requests }
    }

    /// A `<any prefix>/do-not-disrupt` annotation: `true`, or a duration from the pod's start.
    pub fn do_not_disrupt(&self) -> Option<Hold<'_>> {
        let asked =
            self.meta.annotations.iter().filter(|(key, _)| key.ends_with("/do-not-disrupt"));
        let holds = asked.filter_map(|(annotation, value)| {
            if value.eq_ignore_ascii_case("true") {
                return Some(Hold { annotation, until: None });
            }
            let span: SignedDuration = value.parse().ok()?;
            let until = self.started.or(self.meta.created)?.checked_add(span).ok();
            Some(Hold { annotation, until })
        });
        holds.max_by_key(|hold| hold.until.unwrap_or(Timestamp::MAX))
    }
}

/// A pod's request to be left alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hold<'a> {
    pub annotation: &'a str,
    /// Absent: for as long as it runs.
    pub until: Option<Timestamp>,
}

impl Hold<'_> {
    pub fn applies_at(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}
