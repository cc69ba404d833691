//! The driver of a self-managed group: its calls, with its drains running beside them.

use super::{
    calls::{Calls, reply_to},
    drains::{Drains, drains},
    observe::Observer,
};
use crate::{
    drain::Drainer,
    informer::SharedInformer,
    lock::GroupLock,
    step::{self, Driver},
};
use async_trait::async_trait;
use noderoll_core::{
    GroupName, Outcome,
    cache::News,
    health::Monitor,
    lock::LockStatus,
    roll::{Action, Memory, Reply, State, Undo, acknowledge, decide},
    step::{Context, Decision},
};
use noderoll_ports::{
    Call, CallError, Journal, LeaseLost, StepError, cloud::Cloud, unless_lease_lost,
};
use std::{sync::Arc, time::Duration};

/// Each round reads the whole group, so beyond a small one it is read less often.
const SPACING_PER_ROOT_OF_MEMBERS: Duration = Duration::from_millis(30);
const SMALL: usize = 20;

pub(crate) fn spacing_for(members: usize) -> Duration {
    SPACING_PER_ROOT_OF_MEMBERS * members.saturating_sub(SMALL).isqrt() as u32
}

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
        calls: Calls { cloud, drainer, fence: journal, cache: &cache },
        rollout,
        lock: GroupLock::new(drainer.cluster.clone(), &*cloud.clock, journal, rollout, group),
        observer: Observer::default(),
        drains,
        memory: Memory::resume(&state, Monitor::resume(baseline)),
        list_nodes: cache.is_second_hand,
    };
    let calls = driver.calls;
    let outcome =
        runner.beside(calls, step::run(&mut driver, &mut state, journal, &*cloud.clock)).await?;
    let left = match is_resumed && state.has_begun() {
        true => calls.undo_orphaned_moves(&state.spec).await?,
        false => None,
    };
    let outcome = outcome.leaving(state.spec.subject(), left);
    let undo = state.undo(&driver.memory.workloads.baseline);
    driver.lock.release(undo, journal.directive()).await.map(|()| outcome)
}

struct GroupDriver<'a> {
    calls: Calls<'a>,
    rollout: &'a str,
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
        let Calls { cloud, drainer, cache, .. } = self.calls;
        let blind = self
            .calls
            .refresh(lock.clone().err(), self.list_nodes, &mut self.memory.workloads, errors)
            .await;
        seen.lock = lock.unwrap_or_else(|error| LockStatus::Unknown(error.failure().text));
        seen.inherited.clone_from(&self.lock.undo);
        seen.listed = self.list_nodes && blind.is_none();
        self.list_nodes &= !seen.listed;
        self.observer
            .read(cloud, blind.is_none().then_some(drainer.cluster()), cache, state)
            .await?;
        Ok(self.calls.why_blind(blind, errors))
    }

    fn decide(
        &mut self,
        state: &mut State,
        blind: Option<Option<String>>,
        context: Context,
    ) -> Decision<Action> {
        state.heed_lock(self.rollout, &self.observer.seen.lock, &self.lock.changed_by);
        self.drains.report_to(&mut self.memory.drains);
        let (watched, observation) = (self.calls.cache.lock(), &self.observer.seen);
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
        self.calls
            .cache
            .heed(if out.follow_pods { News::Workloads } else { News::Nodes }, &observation.group);
        self.drains.follow(&mut self.memory.drains, |_| state.drain_options());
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
        self.calls.perform(&state.spec, action).await
    }

    fn acknowledge(
        &mut self,
        state: &mut State,
        action: &Action,
        reply: Call<Reply>,
        decision: &mut Decision<Action>,
    ) {
        let now = self.calls.cloud.clock.now();
        acknowledge(state, &mut self.memory, action, reply_to(reply), now, decision);
    }

    async fn changed(&self) {
        self.calls.cache.notify.notified().await;
    }

    fn spacing(&self) -> Duration {
        spacing_for(self.observer.seen.group.members.len())
    }
}
