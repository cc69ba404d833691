//! The driver of a move: its calls, with its drains running beside them.

use super::observe::Observer;
use crate::{
    lock::GroupLock,
    roll::{
        calls::{Calls, reply_to},
        drains::{Drains, drains},
        drive::spacing_for,
    },
    rollout::Link,
    step::{self, Driver},
};
use async_trait::async_trait;
use noderoll_core::{
    GroupName, Outcome,
    cache::News,
    group_move::{Action, Memory, State, Unfinished, acknowledge, decide},
    health::Monitor,
    lock::LockStatus,
    roll::Reply,
    rollout::Record,
    step::{Context, Decision},
};
use noderoll_ports::{
    Call, CallError, Journal, LeaseLost, StepError, cloud::Cloud, unless_lease_lost,
};
use std::{sync::Arc, time::Duration};

/// Returns once the sources are at zero or the move is undone, or the outcome says what is left.
pub async fn drive(
    cloud: &Cloud,
    Link { drainer, informer }: &Link,
    record: &Record,
    mut state: State,
    journal: &dyn Journal<State>,
) -> Result<Outcome, LeaseLost> {
    let (is_resumed, subject) = (state.has_begun(), state.route.subject());
    let baseline = if is_resumed { journal.baseline().await? } else { Ok(Vec::new()) };
    let cache = Arc::new(informer.subscribe(&drainer.cluster, &format!("{subject}/{}", record.id)));
    let (drainer, (drains, runner)) = (&drainer.fed_by(&cache), drains());
    let mut sides = Vec::from_iter(state.route.groups().enumerate());
    sides.sort_by_key(|(_, group)| *group);
    let lock = |group| {
        GroupLock::new(drainer.cluster.clone(), &*cloud.clock, journal, &record.id, (group, false))
            .for_a_move()
    };
    let cluster = record.spec.cluster.as_deref().unwrap_or_default();
    let mut driver = MoveDriver {
        calls: Calls { cloud, drainer, fence: journal, cache: &cache },
        rollout: &record.id,
        cluster,
        locks: sides.into_iter().map(|(side, group)| (side, lock(group))).collect(),
        observer: Observer::new(cluster, &state),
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
    for (side, lock) in &driver.locks {
        lock.release(state.unfinished(*side), journal.directive()).await?;
    }
    Ok(outcome.leaving(subject, left))
}

struct MoveDriver<'a> {
    calls: Calls<'a>,
    rollout: &'a str,
    cluster: &'a str,
    /// Each with its side. They are taken in order of name, so that no two moves can each hold
    /// what the other waits for.
    locks: Vec<(usize, GroupLock<'a, Option<Unfinished>>)>,
    observer: Observer<'a>,
    drains: Drains,
    memory: Memory,
    list_nodes: bool,
}

impl MoveDriver<'_> {
    /// Gives the error that keeps us from knowing whether we hold them.
    async fn hold_locks(&mut self) -> Result<Option<CallError>, LeaseLost> {
        let mut status = Ok(LockStatus::Held);
        for (side, lock) in &mut self.locks {
            if status == Ok(LockStatus::Held) {
                status = unless_lease_lost(lock.hold().await)?;
            }
            let reading = &mut self.observer.readings[*side];
            reading.seen.lock =
                status.clone().unwrap_or_else(|error| LockStatus::Unknown(error.failure().text));
            reading.inherited.clone_from(&lock.undo);
        }
        Ok(status.err())
    }

    fn lock_of(&self, side: usize) -> Option<&GroupLock<'_, Option<Unfinished>>> {
        self.locks.iter().find(|it| it.0 == side).map(|it| &it.1)
    }
}

#[async_trait]
impl Driver for MoveDriver<'_> {
    type State = State;
    /// Why Kubernetes cannot be seen, if it cannot. The observer keeps the rest between rounds.
    type Observation = Option<String>;
    type Action = Action;
    /// With the id of the EKS update that the action started, if any.
    type Reply = (Reply, Option<String>);

    async fn observe(
        &mut self,
        state: &State,
        errors: &mut Vec<CallError>,
    ) -> Result<Option<String>, StepError> {
        let unlocked = self.hold_locks().await?;
        let blind = self
            .calls
            .refresh(unlocked, self.list_nodes, &mut self.memory.nodes.workloads, errors)
            .await;
        let is_listed = self.list_nodes && blind.is_none();
        self.observer.readings.iter_mut().for_each(|it| it.seen.listed = is_listed);
        self.list_nodes &= !is_listed;
        self.observer.read(self.calls, state, blind.is_none()).await?;
        Ok(self.calls.why_blind(blind, errors))
    }

    fn decide(
        &mut self,
        state: &mut State,
        blind: Option<Option<String>>,
        context: Context,
    ) -> Decision<Action> {
        let readings = &self.observer.readings;
        let locks = self
            .locks
            .iter()
            .map(|(side, lock)| (*side, &readings[*side].seen.lock, &*lock.changed_by));
        state.heed_locks(self.rollout, locks);
        self.drains.report_to(&mut self.memory.nodes.drains);
        let watched = self.calls.cache.lock();
        let cluster =
            blind.as_ref().map(|why| why.as_deref().map_or(Ok(&watched.store.cache), Err));
        let out = decide(
            self.rollout,
            state,
            &mut self.memory,
            cluster.map(|it| (&readings[..], it)),
            context,
        );
        drop(watched);
        for reading in readings {
            self.calls.cache.heed(
                if out.nodes.follow_pods { News::Workloads } else { News::Nodes },
                &reading.seen.group,
            );
        }
        let mut drains = std::mem::take(&mut self.memory.nodes.drains);
        self.drains.follow(&mut drains, |node| state.drain_options(&self.memory, node));
        self.memory.nodes.drains = drains;
        self.list_nodes |= out.nodes.list_nodes;
        out.into_decision()
    }

    async fn saved(&mut self, state: &State) -> Result<(), LeaseLost> {
        for (side, lock) in &mut self.locks {
            lock.carry(state.unfinished(*side)).await?;
        }
        Ok(())
    }

    async fn perform(&self, state: &State, action: &Action) -> Result<Self::Reply, StepError> {
        let side = action.side().unwrap_or(state.route.sources.len());
        if let Some(lock) =
            self.lock_of(side).filter(|_| action.side().is_some() && state.can_be_undone())
        {
            lock.check_carried()?;
        }
        let (cloud, spec) = (self.calls.cloud, &self.observer.readings[side].spec);
        if let Action::Resize { change, token, .. } = action {
            if let Some(GroupName::Managed(name)) = state.route.groups().nth(side) {
                let update = cloud.eks.resize(self.cluster, name, *change, token).await?;
                return Ok((Reply::Done, Some(update.id)));
            }
            cloud.scaling.resize(&spec.group, change.min, change.max, change.desired).await?;
        }
        match action.as_in_a_roll() {
            Some(action) => Ok((self.calls.perform(spec, &action).await?, None)),
            None => Ok((Reply::Done, None)),
        }
    }

    fn acknowledge(
        &mut self,
        state: &mut State,
        action: &Action,
        reply: Call<Self::Reply>,
        decision: &mut Decision<Action>,
    ) {
        let reply = reply.map(|(reply, update)| {
            self.observer.resizes.extend(action.side().zip(update));
            reply
        });
        let now = self.calls.cloud.clock.now();
        acknowledge(state, &mut self.memory, action, reply_to(reply), now, decision);
    }

    async fn changed(&self) {
        self.calls.cache.notify.notified().await;
    }

    fn spacing(&self) -> Duration {
        spacing_for(self.observer.readings.iter().map(|it| it.seen.group.members.len()).sum())
    }
}
