//! The driver of a hop, an add-on's update, a node pool's drift and a restart of Fargate pods.

use super::observe::observe;
use crate::{
    drain::MovesOff,
    lock::GroupLock,
    managed::moves,
    recovery::HealthReader,
    roll::{
        calls::Calls,
        drains::{Drains, drains},
    },
    rollout::{Engine, Link},
    step::{self, Driver},
};
use async_trait::async_trait;
use noderoll_core::{
    Outcome,
    drain::Edit,
    drain::moves::may_have_moved,
    health::Monitor,
    inventory::ComputeKind,
    lock::LockStatus,
    rollout::Record,
    step::{Context, Decision},
    upgrade::{Action, Memory, Observation, Reply, Stage, State, Task, acknowledge, decide},
};
use noderoll_ports::{
    Call, CallError, Fault, Journal, LeaseLost, OrAbsent, StepError,
    cluster::{Cluster, Subject},
    unless_lease_lost,
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::timeout;

/// The API servers are replaced during a hop, which must not keep us from following it.
const LEASE_PATIENCE: Duration = Duration::from_secs(3);

pub async fn drive(
    engine: &Engine,
    link: &Link,
    record: &Record,
    mut state: State,
    journal: &dyn Journal<State>,
) -> Result<Outcome, LeaseLost> {
    let (cloud, subject, (drains, runner)) = (&engine.cloud, state.subject.clone(), drains());
    let cluster = &link.drainer.cluster;
    let mut driver = UpgradeDriver {
        engine,
        record,
        cluster: &**cluster,
        lock: GroupLock::new(
            cluster.clone(),
            &*cloud.clock,
            journal,
            &record.id,
            (&subject, false),
        ),
        status: LockStatus::Held,
        health: HealthReader::new(engine, record, Monitor::resume(journal.baseline().await?)),
        memory: Memory::default(),
        drains,
    };
    let restarts_pods = matches!(state.task, Task::Fargate { .. });
    let work = step::run(&mut driver, &mut state, journal, &*cloud.clock);
    let outcome = if restarts_pods {
        let cache = Arc::new(link.informer.subscribe(cluster, &format!("{subject}/{}", record.id)));
        let drainer = &link.drainer.fed_by(&cache);
        let outcome =
            runner.beside(Calls { cloud, drainer, fence: journal, cache: &cache }, work).await?;
        let is_due = may_have_moved(&record.spec.drain, &outcome, &driver.status);
        let left = if is_due {
            moves::undo(
                async { Ok(Some(link.clone())) },
                MovesOff::Provider(ComputeKind::Fargate, ""),
                journal,
            )
            .await?
        } else {
            None
        };
        outcome.leaving(subject, left)
    } else {
        work.await?
    };
    driver.lock.release(None, journal.directive()).await?;
    Ok(outcome)
}

struct UpgradeDriver<'a> {
    engine: &'a Engine,
    record: &'a Record,
    cluster: &'a dyn Cluster,
    lock: GroupLock<'a, ()>,
    status: LockStatus,
    health: HealthReader<'a>,
    memory: Memory,
    drains: Drains,
}

#[async_trait]
impl Driver for UpgradeDriver<'_> {
    type State = State;
    type Observation = Observation;
    type Action = Action;
    type Reply = Reply;

    async fn observe(
        &mut self,
        state: &State,
        errors: &mut Vec<CallError>,
    ) -> Result<Observation, StepError> {
        let is_needed = state.needs_cache();
        let patience = if is_needed { Duration::MAX } else { LEASE_PATIENCE };
        if let Ok(held) = timeout(patience, self.lock.hold()).await {
            self.status = unless_lease_lost(held)?.unwrap_or_else(|error| {
                let why = error.failure().text;
                errors.extend(is_needed.then_some(error));
                LockStatus::Unknown(why)
            });
        }
        match is_needed {
            true => self.health.read(&state.subject, errors).await?,
            false => self.health.rest(!matches!(state.stage, Stage::Ending { .. }), errors).await,
        }
        Ok(observe(&self.engine.cloud, self.cluster, &self.record.spec, state, &self.memory)
            .await?)
    }

    fn decide(
        &mut self,
        state: &mut State,
        seen: Option<Observation>,
        context: Context,
    ) -> Decision<Action> {
        let Self { record, memory, drains, .. } = self;
        drains.report_to(&mut memory.drains);
        self.health
            .with(&self.status, |check| decide(record, (state, memory), seen, check, context))
    }

    async fn saved(&mut self, _: &State) -> Result<(), LeaseLost> {
        // A drain that the planner has called off must not come back with a late report.
        let mut late = BTreeMap::new();
        self.drains.report_to(&mut late);
        late.retain(|node, _| self.memory.drains.contains_key(node));
        self.memory.drains.append(&mut late);
        self.drains.follow(&mut self.memory.drains, |_| self.record.spec.drain.clone());
        Ok(())
    }

    async fn perform(&self, _: &State, action: &Action) -> Result<Reply, StepError> {
        let (versions, cluster) =
            (&self.engine.cloud.versions, self.record.spec.cluster.as_deref().unwrap_or_default());
        let started = match action {
            Action::UpdateCluster { version, force, token } => {
                versions.update_cluster(cluster, *version, *force, token).await
            }
            Action::UpdateAddon { wanted, token } => {
                versions.update_addon(cluster, wanted, token).await
            }
            Action::WritePool(pool) => {
                return Ok(self.cluster.write_pool(pool).await.map(|()| Reply::Done)?);
            }
            Action::Uncordon(node) => {
                let edit = Edit { cordon: Some(false), ..Edit::default() };
                return Ok(self
                    .cluster
                    .edit(Subject::Node(node), &edit)
                    .await
                    .or_absent()
                    .map(|_| Reply::Done)?);
            }
        };
        match started {
            Err(error) if error.fault == Fault::Conflict => Ok(Reply::Busy(error.failure().text)),
            started => Ok(Reply::Accepted(started?)),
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
        acknowledge(state, action, reply.unwrap_or_else(failed), decision);
    }
}
