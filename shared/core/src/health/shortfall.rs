//! Which of the workloads that we moved have fewer ready pods than they are owed.

use super::{Health, Role, SKEW, baseline::Entry, cache::UnsteadyPod};
use crate::{Code, counted, kube::Text};
use foldhash::HashMap;
use jiff::Timestamp;
use std::{cmp::Reverse, collections::BTreeMap, fmt};

/// In rising order of gravity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    /// A pod is on a node that is about to end, and is replaced only then.
    Ending,
    /// Its controller has not made the pod, or no longer wants it.
    Missing,
    Starting,
    Unscheduled,
    /// A pod has restarted, or lost its readiness.
    Failing,
}

#[derive(Debug, Clone)]
pub struct Shortfall {
    pub workload: Text,
    pub ready: u32,
    pub wanted: u32,
    pub why: Why,
    /// Most of its pods on new nodes are steady, so such nodes can run it.
    pub proven: bool,
    /// The pod that shows the shortfall is on a new node.
    pub on_new_node: bool,
    /// An operator decides its size, which cannot be read.
    pub operated: bool,
    pub(super) pod: Option<UnsteadyPod>,
}

impl Shortfall {
    /// The pod that shows it, if there is one, and the workload.
    pub fn objects(&self) -> impl Iterator<Item = &str> {
        self.pod.iter().map(|pod| pod.pod.as_str()).chain([self.workload.as_str()])
    }

    pub fn node(&self) -> Option<&str> {
        self.pod.as_ref()?.node.as_deref()
    }

    pub fn pod_created(&self) -> Option<Timestamp> {
        self.pod.as_ref().map(|pod| pod.created)
    }

    /// For a pod that is ready again, when it last failed.
    pub fn last_failure(&self) -> Option<Timestamp> {
        Some(self.pod.as_ref().filter(|pod| pod.ready)?.restarts?.last)
    }

    /// The pod is only starting, and has no volume that could keep it from doing as its siblings.
    pub fn is_sure_to_pass(&self) -> bool {
        self.why == Why::Starting
            && self.proven
            && self.pod.as_ref().is_some_and(|pod| pod.template.shape.claims.is_empty())
    }
}

/// A sentence without its full stop.
impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(UnsteadyPod { pod, node, ready, restarts, trouble, .. }) = &self.pod else {
            let wanted = counted(self.wanted as usize, "ready pod");
            return write!(f, "{} has {} of its {wanted}", self.workload, self.ready);
        };
        let trouble = trouble.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        let new = if self.on_new_node { "the new " } else { "" };
        match (node, restarts) {
            (Some(node), Some(restarts)) if *ready => {
                let times = counted(restarts.count as usize, "time");
                write!(f, "{pod} has restarted {times} on {new}Node/{node}")
            }
            (Some(node), _) => write!(f, "{pod} is not ready on {new}Node/{node}{trouble}"),
            (None, _) => write!(f, "{pod} has no node to run on{trouble}"),
        }
    }
}

/// What was found out about one workload before its pods are looked at.
struct Count<'a> {
    /// Ready pods on nodes that are about to end.
    ending: u32,
    restarted: &'a [&'a UnsteadyPod],
    /// Steady siblings do not make up for a pod that restarts on a new node.
    strict: bool,
}

impl Health<'_> {
    /// By workload. With `strict`, as for a canary, every restart on a new node counts.
    pub fn shortfalls(&self, strict: bool) -> BTreeMap<Text, Shortfall> {
        let mut ending = HashMap::<&Text, u32>::default();
        let roles = &self.nodes.roles;
        let given = roles.iter().filter(|(_, role)| **role == Role::Ending).map(|(node, _)| *node);
        let absent =
            self.pods.absent_nodes().map(Text::as_str).filter(|it| !roles.contains_key(it));
        for node in given.chain(absent) {
            self.pods.workloads_on(node).for_each(|it| *ending.entry(it).or_default() += 1);
        }
        let mut restarted = HashMap::<&Text, Vec<&UnsteadyPod>>::default();
        for pod in self.pods.unsettled(self.now) {
            restarted.entry(&pod.template.workload).or_default().push(pod);
        }
        let shortfalls = self.baseline.moved().filter_map(|(workload, entry)| {
            let count = Count {
                ending: ending.get(workload).copied().unwrap_or_default(),
                restarted: restarted.get(workload).map_or(&[], Vec::as_slice),
                strict,
            };
            Some((workload.clone(), self.shortfall(workload, entry, &count)?))
        });
        shortfalls.collect()
    }

    fn shortfall(&self, workload: &Text, entry: &Entry, count: &Count) -> Option<Shortfall> {
        let has_more_on = |role, than: u32| {
            let nodes = self.pods.ready_by_node(workload).iter();
            let mut sum = 0;
            nodes.filter(|(node, _)| self.role(node) == role).any(|(_, pods)| {
                sum += pods;
                sum > than
            })
        };
        let ready = self.pods.ready_pods(workload).saturating_sub(count.ending);
        // A single replica stays while its successor starts, so its count never falls.
        let is_moving = entry.ready == 1 && ready == 1 && has_more_on(Role::Draining, 0);
        if ready >= entry.ready && count.restarted.is_empty() && !is_moving {
            return None;
        }

        let is_habit =
            entry.was_restarting || count.restarted.iter().any(|pod| self.is_on_old_node(pod));
        let mut shaky = count.restarted.to_vec();
        shaky.retain(|pod| pod.ready && !self.is_on_old_node(pod));
        // Some pods of a crash loop are always too young to have crashed, so it takes a majority.
        let proven = has_more_on(Role::New, if is_habit { 0 } else { 2 * shaky.len() as u32 });
        if is_habit || (proven && !count.strict) {
            shaky.clear();
        }
        let steady = ready.saturating_sub(shaky.len() as u32 + u32::from(is_moving));

        let (excused, mut waiting): (Vec<&UnsteadyPod>, Vec<&UnsteadyPod>) =
            self.pods.waiting(workload).partition(|pod| {
                let is_flapping = is_habit && pod.restarts.is_some();
                let is_bad_deploy = || proven && !self.pods.has_ready_revision(&pod.template);
                match &pod.node {
                    None => self.accepts_loss_of(&pod.template),
                    Some(node) if self.role(node) == Role::Ending => {
                        self.waivers.covers(Code::PodReturns, workload)
                    }
                    Some(_) if is_flapping => proven || self.is_on_old_node(pod),
                    Some(_) => self.failed_in_place(pod, entry) || is_bad_deploy(),
                }
            });
        let lacking = entry.ready.saturating_sub(steady) as usize;
        // An excused pod may be a deploy's extra one, so it cannot stand in for a replacement.
        let has_replacement = waiting.iter().any(|pod| pod.created >= entry.at - SKEW);
        if lacking == 0 || ((excused.len() >= lacking || is_moving) && !has_replacement) {
            return None;
        }

        // Older pods were waiting before we came.
        waiting.sort_by_key(|pod| Reverse(pod.created));
        waiting.truncate(lacking.saturating_sub(shaky.len() + count.ending as usize));
        let why_of = |pod: &UnsteadyPod| match &pod.node {
            None => Why::Unscheduled,
            Some(node)
                if self.nodes.roles.get(node.as_str()) == Some(&Role::Ending)
                    && self.pods.layout.node(node).is_some() =>
            {
                Why::Ending
            }
            Some(_) if pod.has_failed && !is_habit => Why::Failing,
            Some(_) => Why::Starting,
        };
        let shown = waiting.len() + shaky.len() + excused.len() + count.ending as usize;
        let unshown = if shown < lacking { Why::Missing } else { Why::Ending };
        let gravest = waiting.into_iter().chain(shaky).max_by_key(|pod| (why_of(pod), !pod.ready));
        let pod = gravest.filter(|pod| why_of(pod) >= unshown);
        Some(Shortfall {
            workload: workload.clone(),
            ready: steady,
            wanted: entry.ready,
            why: pod.map_or(unshown, why_of),
            proven,
            on_new_node: pod.is_some_and(|pod| pod.node.is_some() && !self.is_on_old_node(pod)),
            operated: entry.operated,
            pod: pod.cloned(),
        })
    }
}
