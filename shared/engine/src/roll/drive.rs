//! The driver of a self-managed group: its calls, with its drains running beside them.

use super::{
    drains::{Drains, drains},
    observe::Observer,
};
use crate::{
    drain::{Drainer, MovesOff},
    informer::{SharedInformer, Subscription},
    lock::GroupLock,
    step::{self, Driver},
};
use async_trait::async_trait;
use noderoll_core::{
    GroupName, Leftover, Outcome,
    cache::News,
    health::Monitor,
    lock::LockStatus,
    roll::{Action, Memory, Reply, State, Undo, acknowledge, decide},
    step::{Context, Decision},
};
use noderoll_ports::{
    Call, CallError, Fault, Fence, Journal, LeaseLost, StepError, cloud::Cloud, unless_lease_lost,
};
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

/// Each round reads the whole group, so beyond a small one it is read less often.
const SPACING_PER_ROOT_OF_MEMBERS: Duration = Duration::from_millis(30);
const SMALL: usize = 20;
const FIRST_LISTING: Duration = Duration::from_secs(60);

/// Rolls the group, and returns once it is whole again or the outcome says what is left.
pub async fn drive(
    cloud: &Cloud,
    drainer: &Drainer,
    informer: &SharedInformer,
    rollout: &str,
    mut state: State,
    journal: &dyn Journal<State>,
) -> Result<Outcome, LeaseLost> {
    let is_resumed = state.has_begun();
    let baseline = if is_resumed { journal.baseline().await? } else { Ok(Vec::new()) };
    let cache = Arc::new(informer.subscribe(&drainer.cluster, &state.spec.group));
    let (drainer, (drains, runner)) = (&drainer.fed_by(&cache), drains());
    let group =
        (&GroupName::SelfManaged(state.spec.group.clone()), state.spec.control_plane.is_some());
    let mut driver = GroupDriver {
        cloud,
        drainer,
        rollout,
        fence: journal,
        cache: &cache,
        lock: GroupLock::new(drainer.cluster.clone(), &*cloud.clock, journal, rollout, group),
        observer: Observer::default(),
        drains,
        memory: Memory::resume(&state, Monitor::resume(baseline)),
        list_nodes: cache.is_second_hand,
    };
    // Without this wait a slow listing would be taken for an outage.
    timeout(FIRST_LISTING, cache.synced()).await.ok();
    let outcome = tokio::select! {
        biased;
        outcome = step::run(&mut driver, &mut state, journal, &*cloud.clock) => outcome?,
        lost = runner.run(drainer, &*cloud.clock, journal, &cache.notify) => return Err(lost),
    };
    // A move is undone with its node's drain, but the node may have gone while nobody was at work.
    let is_visible = cache.lock().error().is_none();
    let may_have_moved = state.has_begun() && state.spec.drain.move_single_replicas;
    let failure = match is_resumed && is_visible && may_have_moved {
        true => drainer.undo_moves(MovesOff::GoneNodes, journal).await?.err(),
        false => None,
    };
    let left = failure.map(|error| Leftover::ExtraReplica { why: error.to_string() });
    let outcome = outcome.leaving(state.spec.subject(), left);
    let undo = state.undo(&driver.memory.workloads.baseline);
    driver.lock.release(undo, journal.directive()).await.map(|()| outcome)
}

struct GroupDriver<'a> {
    cloud: &'a Cloud,
    drainer: &'a Drainer,
    rollout: &'a str,
    fence: &'a dyn Fence,
    cache: &'a Subscription,
    lock: GroupLock<'a, Undo>,
    observer: Observer,
    drains: Drains,
    memory: Memory,
    list_nodes: bool,
}

#[async_trait]
impl Driver for GroupDriver<'_> {
    type State = State;
    /// Why Kubernetes cannot be seen, if it cannot. The observer keeps the rest between rounds.
    type Observation = Option<String>;
    type Action = Action;
    type Reply = Reply;

    async fn observe(
        &mut self,
        state: &State,
        errors: &mut Vec<CallError>,
    ) -> Result<Option<String>, StepError> {
        let (lock, seen) = (unless_lease_lost(self.lock.hold().await)?, &mut self.observer.seen);
        let mut blind = lock.clone().err().or_else(|| self.cache.lock().error().cloned());
        seen.lock = lock.unwrap_or_else(|error| LockStatus::Unknown(error.failure().text));
        seen.inherited.clone_from(&self.lock.undo);
        if self.list_nodes && blind.is_none() {
            blind = self.cache.list_nodes().await.err();
        }
        seen.listed = self.list_nodes && blind.is_none();
        self.list_nodes &= !seen.listed;
        let cluster = blind.is_none().then_some(self.drainer.cluster());
        if cluster.is_some() {
            errors.extend(
                self.cache
                    .refresh_for(&mut self.memory.workloads, self.cloud.clock.now())
                    .await
                    .err(),
            );
        }
        self.observer.read(self.cloud, cluster, self.cache, state).await?;
        let watched = self.cache.lock();
        let blind = blind.or_else(|| watched.error().cloned());
        errors.splice(..0, blind.clone());
        let starting =
            watched.is_starting().then(|| "Kubernetes is still being listed.".to_owned());
        Ok(blind.map(|error| error.failure().text).or(starting))
    }

    fn decide(
        &mut self,
        state: &mut State,
        blind: Option<Option<String>>,
        context: Context,
    ) -> Decision<Action> {
        state.heed_lock(self.rollout, &self.observer.seen.lock, &self.lock.changed_by);
        self.drains.report_to(&mut self.memory.drains);
        let (watched, observation) = (self.cache.lock(), &self.observer.seen);
        let cluster =
            blind.as_ref().map(|why| why.as_deref().map_or(Ok(&watched.store.cache), Err));
        let out = decide(
            self.rollout,
            state,
            &mut self.memory,
            cluster.map(|it| (observation, it)),
            context,
        );
        drop(watched);
        self.cache
            .heed(if out.follow_pods { News::Workloads } else { News::Nodes }, &observation.group);
        self.drains.follow(&mut self.memory.drains, state.drain_options());
        self.list_nodes |= out.list_nodes;
        out.decision
    }

    async fn saved(&mut self, state: &State) -> Result<(), LeaseLost> {
        self.lock.carry(state.undo(&self.memory.workloads.baseline)).await
    }

    async fn perform(&self, state: &State, action: &Action) -> Result<Reply, StepError> {
        if action.needs_undoing() && !state.is_restoring() {
            self.lock.check_carried()?;
        }
        match unless_lease_lost(self.call(state, action).await)? {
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

    fn acknowledge(
        &mut self,
        state: &mut State,
        action: &Action,
        reply: Call<Reply>,
        decision: &mut Decision<Action>,
    ) {
        let failed = |error: CallError| {
            if error.fault == Fault::Unavailable { Reply::Lost } else { Reply::Refused }
        };
        acknowledge(
            state,
            &mut self.memory,
            action,
            reply.unwrap_or_else(failed),
            self.cloud.clock.now(),
            decision,
        );
    }

    async fn changed(&self) {
        self.cache.notify.notified().await;
    }

    fn spacing(&self) -> Duration {
        SPACING_PER_ROOT_OF_MEMBERS
            * self.observer.seen.group.members.len().saturating_sub(SMALL).isqrt() as u32
    }
}

impl GroupDriver<'_> {
    async fn call(&self, state: &State, action: &Action) -> Result<(), StepError> {
        let (Cloud { scaling, balancers, compute, .. }, group) = (self.cloud, &state.spec.group);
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
                if state.spec.drain.move_single_replicas {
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
