//! How to answer a notice, and the drain that follows.

use super::{
    marks::{self, Marking, Urgency},
    notice::{Cause, Notice},
    settings::{Reaction, Settings},
};
use crate::{
    digest,
    drain::{Edit, Job, Options},
    fleet::{Instance, LifecycleAction},
    kube::Node,
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

const SPOT_NOTICE: SignedDuration = SignedDuration::from_secs(120);
/// After this, an instance that still runs was not interrupted after all.
const SPOT_OVERDUE: SignedDuration = SignedDuration::from_secs(300);
/// For a node that is already out of time: enough to delete its pods, so that they restart.
const LAST_CHANCE: SignedDuration = SignedDuration::from_secs(15);
/// Auto Scaling ends a hook after this many heartbeat periods, whatever we send.
const MOST_HEARTBEATS: i64 = 100;
/// Kept back from that limit for forced pods and their volumes.
const HOOK_RESERVE: SignedDuration = SignedDuration::from_secs(180);
/// A scheduled change that is further away than this is looked at again by a later daily check.
const LAST_DAYS: SignedDuration = SignedDuration::from_hours(48);
/// Between the end of the last drain and the start of the change.
const MARGIN: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Response {
    Ignore(&'static str),
    /// Its instance is running again, so the marks of its last interruption go.
    Release,
    Cordon,
    Drain,
    /// There is time, so the node is drained when it is its turn and its pods have room.
    DrainInTurn,
}

/// Trusts the instance as it is now over a notice that may be late or out of order.
pub fn respond(
    notice: &Notice,
    instance: &Instance,
    settings: &Settings,
    now: Timestamp,
) -> Response {
    let is_running = instance.is_running();
    let chosen = |reaction| match reaction {
        _ if !is_running => Response::Ignore("the instance has already stopped"),
        Reaction::Drain => Response::DrainInTurn,
        Reaction::Cordon => Response::Cordon,
        Reaction::Ignore => Response::Ignore("the stack is set to ignore such events"),
    };
    match notice.cause {
        // Whether the action is still waiting is for Auto Scaling to say.
        Cause::Hook { .. } => Response::Drain,
        Cause::Started | Cause::Reused | Cause::Resolved if is_running => Response::Release,
        Cause::Started | Cause::Reused | Cause::Resolved => {
            Response::Ignore("the instance has stopped again")
        }
        _ if instance.launched > notice.at => Response::Ignore("the instance has started since"),
        Cause::Spot if is_running && now.duration_since(notice.at) > SPOT_OVERDUE => {
            Response::Ignore("the instance outlived the warning")
        }
        Cause::Spot | Cause::Stopping => Response::Drain,
        Cause::Rebalance => chosen(settings.on_rebalance),
        Cause::Scheduled { .. } => chosen(settings.on_scheduled_change),
    }
}

impl Response {
    /// What it changes on the node at once.
    pub fn edit(
        self,
        node: &Node,
        notice: &Notice,
        instance: &Instance,
        marking: Marking,
        now: Timestamp,
    ) -> Option<Edit> {
        let is_off = matches!(&*instance.state, "stopped" | "terminated");
        match self {
            Self::Release => marks::release(node, notice, instance),
            Self::DrainInTurn => marks::warn(node, notice),
            _ => marks::leave(
                node,
                notice,
                if is_off { Urgency::Off } else { Urgency::Now },
                marking,
                now,
            ),
        }
    }
}

/// One node's drain for one notice. Any worker can take it up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interruption {
    /// The same for a duplicate of the notice.
    pub id: String,
    pub cluster: Option<String>,
    pub kubeconfig_secret: Option<String>,
    pub instance: String,
    pub node_uid: String,
    pub cause: Cause,
    pub at: Timestamp,
    pub job: Job,
    pub hook: Option<Hook>,
    /// What the node gets when its turn comes. Format 1 marked every node at once.
    #[serde(default)]
    pub marking: Marking,
    /// Present until the node has had its turn.
    pub wait: Option<Wait>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    pub action: LifecycleAction,
    pub heartbeat_seconds: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    until: Timestamp,
    /// AWS will stop the instance soon after `until`, so it is then drained with or without room.
    is_last: bool,
}

impl Wait {
    pub fn is_over(&self, now: Timestamp) -> bool {
        now >= self.until
    }

    pub fn urgency(&self, now: Timestamp) -> Urgency {
        if self.is_last && self.is_over(now) { Urgency::Now } else { Urgency::TimeToSpare }
    }
}

impl Interruption {
    pub(super) fn drain_time(&self) -> SignedDuration {
        SignedDuration::from_secs(self.job.options.timeout_seconds.into())
    }

    fn starts(&self) -> Option<Timestamp> {
        if let Cause::Scheduled { starts, .. } = self.cause { starts } else { None }
    }

    /// The same interruption, waiting for its turn from now on.
    #[must_use]
    pub fn waiting(mut self, now: Timestamp) -> Self {
        // Health's time can be long past, as for a change that is under way over weeks.
        let is_near = |starts: &Timestamp| (now..now + LAST_DAYS).contains(starts);
        let last = self.starts().filter(is_near).map(|starts| starts - self.drain_time() - MARGIN);
        let until = last.map_or(now + self.drain_time(), |last| last.max(now));
        self.wait = Some(Wait { until, is_last: last.is_some() });
        self.job.deadline = until + self.drain_time();
        self
    }

    /// Its turn has come.
    pub(super) fn begin(&mut self, now: Timestamp) {
        (self.wait, self.job.deadline) = (None, self.job.deadline.min(now + self.drain_time()));
    }

    /// Whether another day will do for a node that did not get its turn.
    pub fn can_be_put_off(&self, now: Timestamp) -> bool {
        self.starts().is_some_and(|starts| now < starts)
    }

    pub fn new(
        notice: &Notice,
        node: &Node,
        hook: Option<Hook>,
        settings: &Settings,
        now: Timestamp,
    ) -> Self {
        let Notice { instance, at, cause } = notice.clone();
        let timeout = SignedDuration::from_secs(settings.drain.timeout_seconds.into());
        // A notice from the future must not stretch a deadline.
        let sent = at.min(now);
        let deadline = match (&cause, &hook) {
            (Cause::Spot, _) => (sent + SPOT_NOTICE).max(now + LAST_CHANCE),
            (Cause::Stopping, _) => now + LAST_CHANCE,
            (_, Some(hook)) => {
                let most =
                    SignedDuration::from_secs(i64::from(hook.heartbeat_seconds) * MOST_HEARTBEATS);
                sent + timeout.min(most - HOOK_RESERVE)
            }
            _ => now + timeout,
        };
        let node_ends = matches!(cause, Cause::Spot | Cause::Stopping);
        let options = Options {
            // The instance goes either way, and a deletion at least gives a pod its grace period.
            force: hook.is_some(),
            // Only a hook can hold an instance back for its volumes.
            volume_wait_seconds: hook.as_ref().map_or(0, |_| settings.drain.volume_wait_seconds),
            move_single_replicas: settings.drain.move_single_replicas && cause != Cause::Stopping,
            ..settings.drain.clone()
        };
        let detail = hook.as_ref().map_or("", |hook| &hook.action.hook);
        Self {
            id: digest(&[&instance, cause.reason(), detail, &at.to_string()]),
            cluster: Some(settings.cluster.clone()),
            kubeconfig_secret: settings.kubeconfig_secret.clone(),
            node_uid: node.meta.uid.to_string(),
            job: Job { node: node.meta.name.to_string(), deadline, node_ends, options },
            instance,
            cause,
            at,
            hook,
            marking: settings.marking,
            wait: None,
        }
    }

    pub fn notice(&self) -> Notice {
        Notice { instance: self.instance.clone(), at: self.at, cause: self.cause.clone() }
    }

    /// A sentence for the node's Event and the history.
    pub fn why(&self) -> String {
        let instance = &self.instance;
        match &self.cause {
            Cause::Spot => {
                let deadline = self.job.deadline.strftime("%H:%M:%S UTC");
                format!("EC2 is reclaiming Spot instance {instance} at {deadline}.")
            }
            Cause::Stopping => format!("Instance {instance} is stopping."),
            Cause::Hook { group, hook } => {
                format!("Auto Scaling group {group} is removing {instance}, held by hook {hook}.")
            }
            Cause::Rebalance => format!("Spot instance {instance} is likely to be interrupted."),
            Cause::Scheduled { code, .. } => format!("AWS has scheduled {code} for {instance}."),
            Cause::Started | Cause::Reused => format!("Instance {instance} is running again."),
            Cause::Resolved => format!("The change that AWS scheduled for {instance} is over."),
        }
    }
}

impl Cause {
    /// The instance is not going yet, so its node is drained in turn.
    pub fn leaves_time(&self) -> bool {
        matches!(self, Self::Rebalance | Self::Scheduled { .. })
    }

    /// The Event's reason, as aws-node-termination-handler spells it, so that alerts carry over.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Spot => "SpotInterruption",
            Self::Stopping => "StateChange",
            Self::Hook { .. } => "ASGLifecycle",
            Self::Rebalance => "RebalanceRecommendation",
            Self::Scheduled { .. } => "ScheduledEvent",
            Self::Started | Self::Reused | Self::Resolved => "Uncordon",
        }
    }
}
