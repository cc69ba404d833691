//! The call behind each action on a group, its instances and their nodes.

use crate::{
    drain::{Drainer, MovesOff},
    informer::Subscription,
};
use noderoll_core::{
    Leftover,
    health::Monitor,
    roll::{Action, GroupSpec, Reply},
};
use noderoll_ports::{
    Call, CallError, Fault, Fence, LeaseLost, StepError, cloud::Cloud, unless_lease_lost,
};

#[derive(Clone, Copy)]
pub(crate) struct Calls<'a> {
    pub cloud: &'a Cloud,
    pub drainer: &'a Drainer,
    pub fence: &'a dyn Fence,
    pub cache: &'a Subscription,
}

/// What a call that failed may have done.
pub(crate) fn reply_to(answer: Call<Reply>) -> Reply {
    let failed = |error: CallError| {
        if error.fault == Fault::Unavailable { Reply::Lost } else { Reply::Refused }
    };
    answer.unwrap_or_else(failed)
}

impl Calls<'_> {
    pub async fn perform(&self, spec: &GroupSpec, action: &Action) -> Result<Reply, StepError> {
        match unless_lease_lost(self.call(spec, action).await)? {
            Ok(()) => Ok(Reply::Done),
            Err(error) if error.fault == Fault::NotFound && !action.is_on_group() => {
                Ok(Reply::Gone)
            }
            // The kubelet wrote first. The watch brings its version.
            Err(error) if error.fault == Fault::Conflict && action.is_on_node() => {
                Ok(Reply::Refused)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A single replica's move is undone with its node's drain, but the node may have gone while
    /// nobody was at work.
    pub async fn undo_orphaned_moves(
        &self,
        spec: &GroupSpec,
    ) -> Result<Option<Leftover>, LeaseLost> {
        if !spec.drain.move_single_replicas || self.cache.lock().error().is_some() {
            return Ok(None);
        }
        let failure = self.drainer.undo_moves(MovesOff::GoneNodes, self.fence).await?.err();
        Ok(failure.map(|error| Leftover::ExtraReplica { why: error.to_string() }))
    }

    /// Lists the nodes if `is_asked`, and reads what the health check needs. Gives the error that
    /// hides the cluster, which may be `blind` already.
    pub async fn refresh(
        &self,
        blind: Option<CallError>,
        is_asked: bool,
        monitor: &mut Monitor,
        errors: &mut Vec<CallError>,
    ) -> Option<CallError> {
        let mut blind = blind.or_else(|| self.cache.lock().error().cloned());
        if is_asked && blind.is_none() {
            blind = self.cache.list_nodes().await.err();
        }
        if blind.is_none() {
            errors.extend(self.cache.refresh_for(monitor, self.cloud.clock.now()).await.err());
        }
        blind
    }

    /// Why Kubernetes cannot be seen, now that all else has been read.
    pub fn why_blind(
        &self,
        blind: Option<CallError>,
        errors: &mut Vec<CallError>,
    ) -> Option<String> {
        let watched = self.cache.lock();
        let blind = blind.or_else(|| watched.error().cloned());
        errors.splice(..0, blind.clone());
        let starting =
            watched.is_starting().then(|| "Kubernetes is still being listed.".to_owned());
        blind.map(|error| error.failure().text).or(starting)
    }

    async fn call(&self, spec: &GroupSpec, action: &Action) -> Result<(), StepError> {
        let (Cloud { scaling, balancers, compute, .. }, group) = (self.cloud, &spec.group);
        Ok(match action {
            Action::SetVersion(version) | Action::RevertVersion(version) => {
                scaling.set_template_version(group, *version).await
            }
            Action::Suspend(process) => scaling.suspend(group, process).await,
            Action::Resume(process) => scaling.resume(group, process).await,
            Action::Protect { instances, on } => scaling.protect(group, instances, *on).await,
            Action::ProtectLaunches(on) => scaling.protect_launches(group, *on).await,
            Action::Resize { max, desired } => scaling.resize(group, None, *max, *desired).await,
            Action::Mark { node, edit } | Action::Retire { node, edit, .. } => {
                self.cache.edit_node(node, edit).await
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
                if spec.drain.move_single_replicas {
                    self.drainer.undo_moves(MovesOff::Node(node), self.fence).await??;
                    self.fence.check().await?;
                }
                self.cache.edit_node(node, edit).await
            }
            Action::Deregister { instance, target } => {
                balancers.deregister(&target.target_group, instance, target.port).await
            }
            Action::Terminate { instance, decrement, .. } => {
                scaling.terminate(instance, *decrement).await
            }
            Action::DiscardWarm { instance } => compute.terminate_instance(instance).await,
        }?)
    }
}
