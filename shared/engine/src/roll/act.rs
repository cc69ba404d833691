//! Carries out a plan's actions, each behind the fence.

use super::watch::Watches;
use crate::drain::{Drainer, Fence, Halt, part};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    drain::Edit,
    roll::{Action, Reply, Spec},
};
use noderoll_ports::{Call, CallError, Fault, LeaseLost, cloud::Cloud, cluster::Subject};

const NODE_EDITS_AT_ONCE: usize = 16;
/// Auto Scaling and the load balancers throttle early, and for the whole account.
const AWS_CALLS_AT_ONCE: usize = 4;

/// A process can freeze between its reading and its write, while others resize the group.
const READING_KEEPS: SignedDuration = SignedDuration::from_secs(30);

pub(super) struct Actor<'a> {
    pub cloud: &'a Cloud,
    pub drainer: &'a Drainer,
    pub fence: &'a dyn Fence,
    pub watches: &'a Watches,
    pub spec: &'a Spec,
    /// When the reading that the actions rest on began.
    pub read_at: Timestamp,
}

fn at_once(action: &Action) -> usize {
    match action {
        Action::Mark { .. } | Action::Retire { .. } => NODE_EDITS_AT_ONCE,
        Action::Release { .. }
        | Action::Protect { .. }
        | Action::Deregister { .. }
        | Action::Terminate { .. }
        | Action::DiscardWarm { .. } => AWS_CALLS_AT_ONCE,
        _ => 1,
    }
}

/// What a result means for the action, and the error if it is worth reporting.
pub(super) fn reply_to(action: &Action, result: Call<()>) -> (Reply, Option<CallError>) {
    let Err(error) = result else { return (Reply::Done, None) };
    let on_node =
        matches!(action, Action::Mark { .. } | Action::Retire { .. } | Action::Release { .. });
    match error.fault {
        Fault::Unavailable => (Reply::Lost, Some(error)),
        Fault::NotFound if at_once(action) > 1 => (Reply::Gone, None),
        // The kubelet wrote first. The watch brings its version.
        Fault::Conflict if on_node => (Reply::Refused, None),
        _ => (Reply::Refused, Some(error)),
    }
}

impl Actor<'_> {
    /// One result for each action, in order.
    pub async fn carry_out(&self, actions: &[Action]) -> Result<Vec<Call<()>>, LeaseLost> {
        if actions.is_empty() {
            return Ok(Vec::new());
        }
        let _pinned = self.fence.pin().await?;
        let mut results = Vec::with_capacity(actions.len());
        for batch in actions.chunk_by(|a, b| at_once(a) == at_once(b)) {
            let calls: Vec<_> = batch.iter().map(|action| self.perform(action)).collect();
            let replies = stream::iter(calls).buffered(at_once(&batch[0])).map(part);
            results.extend(replies.try_collect::<Vec<_>>().await?);
        }
        Ok(results)
    }

    async fn perform(&self, action: &Action) -> Result<(), Halt> {
        let Cloud { scaling, balancers, compute, .. } = self.cloud;
        let group = &self.spec.group;
        self.fence.check().await?;
        if action.can_cost_a_node() && self.cloud.clock.now() > self.read_at + READING_KEEPS {
            let why = "the group was read too long ago";
            return Err(CallError::new(format!("changing {group}"), Fault::Conflict, why).into());
        }
        match action {
            Action::SetVersion(version) | Action::RevertVersion(version) => {
                scaling.set_template_version(group, *version).await?;
            }
            Action::Suspend(process) => scaling.suspend(group, process).await?,
            Action::Resume(process) => scaling.resume(group, process).await?,
            Action::Protect { instances, on } => scaling.protect(group, instances, *on).await?,
            Action::ProtectLaunches(on) => scaling.protect_launches(group, *on).await?,
            Action::Resize { max, desired } => scaling.resize(group, None, *max, *desired).await?,
            Action::Mark { node, edit } | Action::Retire { node, edit, .. } => {
                self.edit(node, edit).await?;
            }
            Action::Release { instance, node, targets, edit } => {
                for target in targets {
                    match balancers.register(&target.target_group, instance, target.port).await {
                        // Only a running instance can be registered.
                        Err(error) if matches!(error.fault, Fault::NotFound | Fault::Rejected) => {}
                        result => result?,
                    }
                    self.fence.check().await?;
                }
                if self.spec.drain.move_single_replicas {
                    self.drainer.undo_moves(Some(node), self.fence).await??;
                    self.fence.check().await?;
                }
                self.edit(node, edit).await?;
            }
            Action::Deregister { instance, target } => {
                balancers.deregister(&target.target_group, instance, target.port).await?;
            }
            Action::Terminate { instance, decrement, .. } => {
                scaling.terminate(instance, *decrement).await?;
            }
            Action::DiscardWarm { instance } => compute.terminate_instance(instance).await?,
        }
        Ok(())
    }

    async fn edit(&self, node: &str, edit: &Edit) -> Call<()> {
        let written = self.drainer.cluster().edit(Subject::Node(node), edit).await;
        let census = &mut self.watches.lock().census;
        match &written {
            Ok(object) => census.written(object),
            Err(error) if error.fault == Fault::NotFound => census.forget_node(node),
            Err(_) => {}
        }
        written.map(drop)
    }
}
