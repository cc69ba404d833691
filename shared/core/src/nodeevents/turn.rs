//! When a node is drained for a notice that leaves time: a few at once, and only where pods have room.

use super::{
    Cause, Departure,
    marks::{Marking, is_closing, is_waiting, turn_of},
};
use crate::{
    health::{Baseline, Health, Nodes, Role},
    kube::Node,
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

    pub fn turn(&self, census: &Census, now: Timestamp) -> Turn {
        let known =
            census.node_named(&self.job.node).filter(|it| it.node.meta.uid == self.node_uid);
        let Some(known) = known.filter(|it| is_waiting(&it.node) || is_closing(&it.node)) else {
            return Turn::Never;
        };
        let node = &known.node;
        if is_closing(node) || self.wait.is_some_and(|wait| wait.is_last && now >= wait.until) {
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
