//! What a drain says while it runs, and when it ends.

use crate::{
    Cause, Code, Finding, Severity, clip,
    closed_budgets::because_of,
    counted,
    kube::{Pdb, Pod, Text},
    sentences, some_of, waiver,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

const PODS_NAMED: usize = 3;
const CAUSES_NAMED: usize = 3;
const QUOTED_BYTES: usize = 240;

/// The controller of a pod that we removed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moved {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Status {
    pub pods_left: usize,
    /// Absent while pods are merely on their way out.
    pub blocker: Option<String>,
    pub workloads: BTreeSet<Moved>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// A fresh listing of the cordoned node showed no pod that has to leave.
    Drained,
    NodeGone,
    #[default]
    Blocked,
    /// The command was told to end first.
    Interrupted,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    pub node: String,
    pub verdict: Verdict,
    /// Pods removed in this run, by any means.
    pub evicted: u32,
    pub workloads: BTreeSet<Moved>,
    pub findings: Vec<Finding>,
    /// Its time went to an outage or to a frozen process, so no pod is known to be in the way.
    #[serde(skip)]
    pub inconclusive: bool,
    /// Running pods that came back to the node, and will end with it.
    #[serde(skip)]
    pub returned: usize,
    /// Their controllers.
    #[serde(skip)]
    pub returning: BTreeSet<Text>,
}

impl Report {
    pub fn is_done(&self) -> bool {
        matches!(self.verdict, Verdict::Drained | Verdict::NodeGone)
    }

    pub fn cause(&self) -> Cause {
        let code = if self.is_done() { Code::Drained } else { Code::DrainBlocked };
        let blockers = self.findings.iter().filter(|finding| finding.blocks());
        let cause = Cause::new(code, self.reason()).about([format!("Node/{}", self.node)]);
        cause.about(blockers.flat_map(|finding| &finding.objects))
    }

    pub fn reason(&self) -> String {
        let node = &self.node;
        match self.verdict {
            Verdict::NodeGone => format!("Node {node} no longer exists."),
            Verdict::Interrupted => format!("Node {node} was not drained yet."),
            Verdict::Drained => {
                format!("Node {node} is drained: {} left it.", counted(self.evicted as _, "pod"))
            }
            Verdict::Blocked => {
                let blockers: Vec<_> = self.findings.iter().filter(|f| f.blocks()).collect();
                let mut reason = format!("Node {node} was not drained.");
                for blocker in blockers.iter().take(CAUSES_NAMED) {
                    reason += &format!(" {}", blocker.message);
                }
                if let Some(rest @ 1..) = blockers.len().checked_sub(CAUSES_NAMED) {
                    reason += &format!(" And {}.", counted(rest, "more cause"));
                }
                let advice = blockers.first().map(|first| first.advice()).unwrap_or_default();
                sentences([&reason, &advice])
            }
        }
    }
}

/// What a drain would do, as far as can be told without asking for an eviction.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Preview {
    pub node: String,
    /// Those that have to leave.
    pub pods: Vec<String>,
    /// What holds any of them now.
    pub findings: Vec<Finding>,
}

impl Preview {
    pub fn of(node: &str, mut waiting: Vec<(Arc<Pod>, Why)>) -> Self {
        let pods = waiting.iter().map(|(pod, _)| pod.reference()).collect();
        waiting.retain(|(_, why)| why.rank() < Rank::Leaving);
        Self { node: node.to_owned(), pods, findings: findings(Severity::Blocker, &waiting) }
    }
}

/// Why a pod is still on the node, or what its leaving cost.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Why {
    SeveralBudgets(Vec<String>),
    /// The server will not take the request as it stands.
    Denied(String),
    /// With the unready pods that close it, once they are known.
    Pdb(Arc<Pdb>, Vec<Arc<Pod>>),
    /// By a budget that we do not see as closed, in the server's words.
    Blocked(String),
    Refused(String),
    /// It came back, and stopping the node would break this budget.
    Returns(Arc<Pdb>),
    DoNotDisrupt(String),
    KeptBare,
    KeptEmptyDir,
    /// The workload that has no other ready pod.
    LastReady(String),
    /// The Deployment whose second replica is starting.
    Moving(String),
    NoAnswer(String),
    NamespaceTerminating,
    Terminating,
    Queued,
    Critical,

    Returned,
    Stuck,
    Deleted,
    LostBare,
    LostEmptyDir,
    NotMoved(String),
}

/// The first is most worth a user's attention.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// Waiting cannot mend it.
    Lasting,
    Held,
    Leaving,
    /// It only waits for the other pods.
    Last,
}

impl Why {
    pub(super) fn rank(&self) -> Rank {
        match self {
            Self::SeveralBudgets(_) | Self::Denied(_) => Rank::Lasting,
            Self::Terminating | Self::Queued => Rank::Leaving,
            Self::Critical => Rank::Last,
            _ => Rank::Held,
        }
    }

    /// A code, the cause and the fix.
    fn words(&self) -> (Code, String, &'static str) {
        let quoted = |text: &str| clip(text.trim_end_matches('.'), QUOTED_BYTES);
        const MAKE_ROOM: &str = "Add a replica, mend the unready pods or relax the budget.";
        const MORE_TIME: &str = "Allow the drain more time.";
        match self {
            Self::SeveralBudgets(budgets) => (
                Code::BudgetOverlap,
                format!("more than one budget applies ({})", some_of(budgets, PODS_NAMED)),
                "Change the selectors so that each pod has one budget.",
            ),
            Self::Denied(error) => (
                Code::CallRefused,
                quoted(error),
                "Apply rbac.yaml, or mend what the server names.",
            ),
            Self::Pdb(budget, unready) => {
                (Code::BudgetClosed, closed(budget) + &because_of(unready), MAKE_ROOM)
            }
            Self::Blocked(words) => (Code::BudgetClosed, quoted(words), MAKE_ROOM),
            Self::Refused(words) => (
                Code::EvictionRefused,
                quoted(words),
                "Ask the owner of that webhook or policy to let the pod go.",
            ),
            Self::Returns(budget) => (
                Code::PodReturns,
                format!(
                    "came back to the cordoned node, and stopping it would break {}",
                    budget.reference()
                ),
                "Remove the toleration or the nodeName that lets it onto a cordoned node.",
            ),
            Self::DoNotDisrupt(annotation) => (
                Code::DoNotDisrupt,
                format!("annotated {annotation}"),
                "Let it finish, or remove the annotation.",
            ),
            Self::KeptBare => (
                Code::BarePod,
                "no controller would start it again".into(),
                "Delete it yourself, or let the drain evict bare pods.",
            ),
            Self::KeptEmptyDir => (
                Code::LocalData,
                "its emptyDir data would be lost".into(),
                "Delete it yourself, or let the drain evict pods with an emptyDir.",
            ),
            Self::LastReady(workload) => (
                Code::LastReadyPod,
                format!("{workload} has no other ready pod"),
                "See why its other pods are not ready, or make room for them.",
            ),
            Self::Moving(deployment) => (
                Code::ReplacementNotReady,
                format!("the replacement that {deployment} started is not available"),
                "See why the new pod is not ready with kubectl describe.",
            ),
            Self::NoAnswer(error) => (Code::NoAnswer, quoted(error), "Check the API server."),
            Self::NamespaceTerminating => (
                Code::NamespaceTerminating,
                "its namespace is being deleted, which forbids evictions".into(),
                "See what holds the namespace with kubectl describe namespace.",
            ),
            Self::Terminating => (Code::StillTerminating, "still shutting down".into(), MORE_TIME),
            Self::Queued => (Code::NotYetEvicted, "not yet evicted".into(), MORE_TIME),
            Self::Critical => (
                Code::CriticalGoesLast,
                "critical, so waiting for the other pods".into(),
                "Clear the other pods.",
            ),
            Self::Returned => (
                Code::PodReturns,
                "came back to the cordoned node, and was left there".into(),
                "Remove the toleration or the nodeName that lets it onto a cordoned node.",
            ),
            Self::Stuck => (
                Code::StuckTerminating,
                "deleted but not yet gone, and no longer waited for".into(),
                "Check its finalizers and the node's kubelet.",
            ),
            Self::Deleted => (
                Code::PodDeleted,
                "deleted without asking any budget, because time ran out".into(),
                "Check that its workload has recovered.",
            ),
            Self::LostBare => (
                Code::BarePod,
                "removed, and no controller will start it again".into(),
                "Create it again if it is still needed.",
            ),
            Self::LostEmptyDir => (
                Code::LocalData,
                "removed with its emptyDir data".into(),
                "Keep data that matters on a persistent volume.",
            ),
            Self::NotMoved(cause) => (
                Code::CannotMove,
                format!("its replacement cannot start first, because {cause}"),
                "Run two replicas, or accept a short outage.",
            ),
        }
    }

    fn other_objects(&self) -> Vec<String> {
        match self {
            Self::Pdb(budget, unready) => {
                let unready = unready.iter().take(PODS_NAMED).map(|pod| pod.reference());
                [budget.reference()].into_iter().chain(unready).collect()
            }
            Self::Returns(budget) => vec![budget.reference()],
            Self::SeveralBudgets(budgets) => budgets.clone(),
            Self::Moving(workload) | Self::LastReady(workload) => vec![workload.clone()],
            _ => Vec::new(),
        }
    }

    /// The code whose waiver lets the pod go.
    fn waivable_as(&self) -> Option<Code> {
        match self {
            Self::KeptBare => Some(Code::BarePod),
            Self::KeptEmptyDir => Some(Code::LocalData),
            Self::LastReady(_) => Some(Code::LastReadyPod),
            Self::Moving(_) => Some(Code::SingleReplica),
            _ => None,
        }
    }

    pub fn sentence(&self, pods: &str) -> String {
        format!("{pods}: {}.", self.words().1)
    }
}

fn closed(budget: &Pdb) -> String {
    let (name, status) = (budget.reference(), &budget.status);
    match &status.sync_failure {
        Some(failure) => format!("{name} cannot count its pods: {}", clip(failure, QUOTED_BYTES)),
        None if budget.is_stale() => format!("{name} has not been processed by its controller"),
        None => format!(
            "{name} allows no disruption, with {} healthy and {} needed",
            status.current_healthy, status.desired_healthy
        ),
    }
}

/// One finding for each cause, naming every pod that has it.
pub(super) fn findings(severity: Severity, pods: &[(Arc<Pod>, Why)]) -> Vec<Finding> {
    let mut causes = BTreeMap::<_, (&Why, Vec<&Pod>)>::new();
    for (pod, why) in pods {
        causes.entry((why.rank(), why.words())).or_insert((why, Vec::new())).1.push(pod);
    }
    let found = causes.into_iter().map(|((_, (code, _, fix)), (why, pods))| {
        let severity = if *why == Why::LostEmptyDir { Severity::Note } else { severity };
        let names = || pods.iter().map(|pod| pod.reference());
        let waivers: BTreeSet<String> = (pods.iter())
            .filter_map(|pod| Some(waiver(why.waivable_as()?, &pod.workload_reference())))
            .collect();
        let fix = if let Why::Pdb(budget, _) = why { budget.advice(fix) } else { fix.to_owned() };
        let finding =
            Finding::new(severity, code, why.sentence(&some_of(names(), PODS_NAMED)), fix);
        Finding { waivers: Vec::from_iter(waivers), ..finding }
            .about(names())
            .about(why.other_objects())
    });
    found.collect()
}
