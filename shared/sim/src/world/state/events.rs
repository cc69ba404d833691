//! What happened, in order.

use super::ec2::Cause;
use jiff::Timestamp;
use noderoll_core::{
    Minor,
    fleet::{LifecycleAction, Sizes, UpdateStatus},
};
use tokio::sync::mpsc::UnboundedSender;

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub at: Timestamp,
    pub what: WorldEvent,
}

/// `World::machine` describes any instance named here, even after its end.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum WorldEvent {
    Launched {
        instance: String,
    },
    LaunchFailed {
        group: String,
        reason: String,
    },
    /// Its kubelet is up. Instances that a scene starts with join at once.
    Joined {
        instance: String,
    },
    Cordoned {
        instance: String,
    },
    Uncordoned {
        instance: String,
    },
    /// It has no pod left that a drain would move.
    Emptied {
        instance: String,
    },
    /// Its group has begun to terminate it. It runs until it is `Stopped`.
    Leaving {
        instance: String,
        cause: Cause,
    },
    HookWaiting(LifecycleAction),
    HookEnded {
        action: LifecycleAction,
        timed_out: bool,
    },
    SpotWarning {
        instance: String,
    },
    /// Powered off, with whatever still ran on it.
    Stopped {
        instance: String,
    },
    /// Terminated. Its node should now be deleted.
    Gone {
        instance: String,
    },
    Resized {
        group: String,
        sizes: Sizes,
    },
    /// Cluster Autoscaler has asked for so many more nodes than it believed there were, or fewer.
    Autoscaled {
        group: String,
        change: i32,
    },
    Target {
        target_group: String,
        instance: String,
        state: String,
    },
    /// The cluster's own control plane can no longer be reached.
    ApiDown,
    ApiUp,
    HopStarted {
        version: Minor,
    },
    HopFinished {
        version: Minor,
    },
    AddonUpdated {
        name: String,
        version: String,
    },
    UpdateStarted {
        group: String,
        id: String,
    },
    UpdateFinished {
        group: String,
        id: String,
        status: UpdateStatus,
    },
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub entries: Vec<Entry>,
    pub subscribers: Vec<UnboundedSender<Entry>>,
}
