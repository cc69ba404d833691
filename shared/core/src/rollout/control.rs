//! What people and deadlines ask of a running rollout.

use super::{Record, Step, Waiter};
use crate::{Cause, Code, Directive, GroupName, after};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Time to put a self-managed group back. It fits one invocation of `nodeupdate`, which waits.
pub const CLEANUP_SECONDS: u32 = 720;
const MANAGED_CLEANUP_SECONDS: u32 = 60;
/// A driver's last writes come after the limit that it is given.
const LAST_WRITES: SignedDuration = SignedDuration::from_secs(30);

const STEERING_KEPT: usize = 20;

/// Stored apart from the record, so that asking never races with the worker's writes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Control {
    pub paused: bool,
    /// Never taken back.
    pub stop: Option<Stop>,
    /// The limit of the first stop that a stack is waiting for, which an abort must keep too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited_by: Option<Timestamp>,
    /// The latest few, oldest first.
    pub steering: Vec<Steering>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Steer {
    Pause,
    Resume,
    Abort,
}

/// Who asked what of a rollout.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steering {
    pub at: Timestamp,
    pub action: Steer,
    pub by: String,
}

impl fmt::Display for Steering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.action {
            Steer::Pause => "Paused",
            Steer::Resume => "Resumed",
            Steer::Abort => "Aborted",
        };
        write!(f, "{action} by {} at {:.0}.", self.by, self.at)
    }
}

impl Control {
    /// An earlier stop keeps its own cause and limit.
    #[must_use]
    pub fn steered(mut self, steering: &Steering) -> Self {
        let Steering { at, action, by } = steering;
        match action {
            Steer::Abort => {
                let cause = Cause::new(Code::Aborted, format!("It was aborted by {by}."));
                self.stop.get_or_insert(Stop::new(*at, cause));
            }
            _ => self.paused = *action == Steer::Pause,
        }
        if !self.steering.contains(steering) {
            self.steering.drain(..self.steering.len().saturating_sub(STEERING_KEPT - 1));
            self.steering.push(steering.clone());
        }
        self
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub by: Timestamp,
    pub cause: Cause,
}

impl Stop {
    pub fn new(now: Timestamp, cause: Cause) -> Self {
        Self { by: after(now, CLEANUP_SECONDS), cause }
    }
}

/// How long before the end of a wait of `seconds` the work must stop.
pub fn cleanup_seconds(steps: &[Step], seconds: u32) -> u32 {
    let needs = steps.iter().map(|step| match step.group.is_updated_by_eks() {
        true => MANAGED_CLEANUP_SECONDS,
        false => CLEANUP_SECONDS.saturating_add(undo_seconds(step, 0)).min(seconds / 4),
    });
    needs.max().unwrap_or(MANAGED_CLEANUP_SECONDS)
}

/// Undoing a move takes every pod back, so beyond the usual time to clean up it gets twice what the
/// move was to take, or has `taken`.
fn undo_seconds(step: &Step, taken: u64) -> u32 {
    let needs = step.estimate_seconds.max(taken).saturating_mul(2);
    step.route.as_ref().map_or(0, |_| needs.try_into().unwrap_or(u32::MAX))
}

/// The directive in force, and the cause of a rollout that is ended by it.
pub fn directive(record: &Record, control: &Control, now: Timestamp) -> (Directive, Option<Cause>) {
    let overdue = (now >= record.stop_at).then(|| {
        let message = match record.waiter {
            Waiter::Nobody => "The rollout's time limit has passed.",
            Waiter::Condition(_) | Waiter::Chain(_) => "The stack's wait is about to time out.",
            Waiter::Resource(_) => {
                "The custom resource is about to time out. Give it a WaitHandle or a WaitChain for a longer wait."
            }
        };
        Stop { by: record.deadline, cause: Cause::new(Code::TimedOut, message) }
    });
    let stopped = control.stop.as_ref().map_or(record.created, |stop| stop.by);
    let taken = stopped.duration_since(record.created).as_secs().unsigned_abs();
    let undo = record.step().map_or(0, |step| undo_seconds(step, taken));
    let asked = control.stop.clone().map(|stop| {
        let latest = control.awaited_by.unwrap_or(record.deadline).min(record.deadline);
        Stop { by: after(stop.by, undo).min(latest).max(stop.by), ..stop }
    });
    match asked.into_iter().chain(overdue).min_by_key(|stop| stop.by) {
        Some(Stop { mut by, cause }) => {
            // Where no stack waits, the time to clean up counts from when somebody is there to do it.
            let is_awaited = record.waiter != Waiter::Nobody
                || matches!(
                    cause.code,
                    Code::StackRolledBack | Code::ResourceDeleted | Code::Superseded
                );
            if let Some(resumed) = record.resumed.filter(|_| !is_awaited) {
                by = by.max(after(resumed, CLEANUP_SECONDS.saturating_add(undo)));
            }
            (Directive::Stop { by: by - LAST_WRITES }, Some(cause))
        }
        None if last_start(record).is_some_and(|at| now >= at) => {
            let message = "The maintenance window has closed, or would close before EKS finished.";
            (Directive::WindDown, Some(Cause::new(Code::WindowClosed, message)))
        }
        None if control.paused => (Directive::Pause, None),
        None => (Directive::Proceed, None),
    }
}

/// EKS cannot be stopped when a window closes, so its update starts only if the estimate fits.
fn last_start(record: &Record) -> Option<Timestamp> {
    let managed = record.step().filter(|step| matches!(step.group, GroupName::Managed(_)));
    let needs = std::time::Duration::from_secs(managed.map_or(0, |step| step.estimate_seconds));
    record.wind_down_at.map(|closes| closes - needs)
}
