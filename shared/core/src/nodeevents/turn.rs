//! When a node is drained for a notice that leaves time: a few at once, and only where pods have room.

use super::{
    Cause, Departure,
    marks::{Marking, Urgency, is_closing, is_waiting, reopen, turn_of},
};
use crate::{
    drain::Edit,
    health::{Baseline, Health, Nodes, Role},
    kube::{Node, Text},
    roll::Census,
    text::counted,
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

const MOST_AT_ONCE: usize = 2;
/// A scheduled change that is further away than this is looked at again by a later daily check.
const LAST_DAYS: SignedDuration = SignedDuration::from_hours(48);
/// Between the end of the last drain and the start of the change.
const MARGIN: SignedDuration = SignedDuration::from_mins(5);
/// After a drain, for controllers to make their pods again and the watch to show them.
const PODS_APPEAR: SignedDuration = SignedDuration::from_secs(20);
const PODS_FIND_NODES: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    until: Timestamp,
    /// AWS will stop the instance soon after `until`, so it is then drained with or without room.
    is_last: bool,
    pub marking: Marking,
}

impl Wait {
    pub fn is_over(&self, now: Timestamp) -> bool {
        now >= self.until
    }

    pub fn urgency(&self, now: Timestamp) -> Urgency {
        if self.is_last && self.is_over(now) { Urgency::Now } else { Urgency::TimeToSpare }
    }
}

/// What became of the pods of a node that was drained with time to spare.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Aftermath {
    Settled,
    Unsettled,
    /// A pod of this workload has found no other node, and the edit reopens ours.
    Stranded(Text, Edit),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Turn {
    Now(Arc<Node>),
    /// A sentence on what is in the way.
    Later(String),
    /// The node is gone, or has been released.
    Never,
}

impl Departure {
    fn drain_time(&self) -> SignedDuration {
        SignedDuration::from_secs(self.job.options.timeout_seconds.into())
    }

    fn starts(&self) -> Option<Timestamp> {
        if let Cause::Scheduled { starts, .. } = self.cause { starts } else { None }
    }

    /// The same departure, waiting for its turn from now on.
    #[must_use]
    pub fn waiting(mut self, marking: Marking, now: Timestamp) -> Self {
        // Health's time can be long past, as for a change that is under way over weeks.
        let is_near = |starts: &Timestamp| (now..now + LAST_DAYS).contains(starts);
        let last = self.starts().filter(is_near).map(|starts| starts - self.drain_time() - MARGIN);
        let until = last.map_or(now + self.drain_time(), |last| last.max(now));
        self.wait = Some(Wait { until, is_last: last.is_some(), marking });
        self.job.deadline = until + self.drain_time();
        self
    }

    /// The same departure, once its turn has come.
    #[must_use]
    pub fn begun(mut self, now: Timestamp) -> Self {
        (self.wait, self.job.deadline) = (None, self.job.deadline.min(now + self.drain_time()));
        self
    }

    /// Whether another day will do for a node that did not get its turn.
    pub fn can_be_put_off(&self, now: Timestamp) -> bool {
        self.starts().is_some_and(|starts| now < starts)
    }

    /// The scheduler need not use the room as we planned, and another worker may have taken it.
    pub fn aftermath(&self, census: &Census, drained: Timestamp, now: Timestamp) -> Aftermath {
        let known = census.node_named(&self.job.node);
        let Some((known, (edit, turn))) = known.and_then(|it| Some((it, reopen(&it.node)?))) else {
            return Aftermath::Settled;
        };
        let mut open = Node { unschedulable: false, ..Node::clone(&known.node) };
        open.taints.retain(|it| {
            !edit.remove_taints.iter().any(|key| it.key == *key)
                && !it.key.ends_with("/unschedulable")
        });
        match census.pods.waiting_for(&open, turn..drained + PODS_APPEAR) {
            Some(workload) if now >= drained + PODS_FIND_NODES => {
                Aftermath::Stranded(workload.clone(), edit)
            }
            None if now >= drained + PODS_APPEAR => Aftermath::Settled,
            _ => Aftermath::Unsettled,
        }
    }

    pub fn turn(&self, census: &Census, now: Timestamp) -> Turn {
        let known =
            census.node_named(&self.job.node).filter(|it| it.node.meta.uid == self.node_uid);
        let Some(known) = known.filter(|it| is_waiting(&it.node) || is_closing(&it.node)) else {
            return Turn::Never;
        };
        let node = &known.node;
        if is_closing(node) || self.wait.is_some_and(|wait| wait.urgency(now) == Urgency::Now) {
            return Turn::Now(Arc::clone(node));
        }
        if known.mark().is_some() {
            return Turn::Later("A rollout is working on its group.".to_owned());
        }
        let draining = census.nodes().filter(|other| {
            census.pods.load(other.name()) > 0
                && turn_of(&other.node).is_some_and(|since| now < since + self.drain_time())
        });
        if draining.count() >= MOST_AT_ONCE {
            return Turn::Later(format!(
                "{} with such a notice are being drained.",
                counted(MOST_AT_ONCE, "other node")
            ));
        }

        let roles = census.nodes().filter_map(|other| match () {
            () if is_closing(&other.node) || other.is_retiring() => {
                Some((other.name(), Role::Draining))
            }
            () => (is_waiting(&other.node) || other.mark().is_some())
                .then_some((other.name(), Role::Outdated)),
        });
        let (nodes, baseline) = (&Nodes::new(roles.collect(), &[], false), &Baseline::default());
        let health =
            Health { pods: &census.pods, nodes, baseline, waivers: &self.job.options.waivers, now };
        match health.room().beside_drained_nodes().vacate(&node.meta.name, |_| false) {
            Ok(()) => Turn::Now(Arc::clone(node)),
            Err(homeless) => Turn::Later(format!(
                "No node without such a notice has room for {}.",
                homeless.workload
            )),
        }
    }
}
