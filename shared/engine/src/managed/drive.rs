//! The driver of a managed group: its calls to EKS, with the progress and the moves beside them.

use super::{lock::UpdateLock, moves, observe::Observer, progress::ProgressReader};
use crate::{
    drain::MovesOff,
    informer::lock,
    recovery::HealthReader,
    rollout::Engine,
    step::{self, Driver},
};
use async_trait::async_trait;
use futures::FutureExt;
use noderoll_core::{
    Outcome, Target,
    drain::moves::may_have_moved,
    health::Monitor,
    inventory::ComputeKind,
    managed::{
        Action, GroupReading, Observation, Reply, State, Tracker, UpdateStage, acknowledge, decide,
    },
    rollout::Record,
    step::{Context, Decision},
};
use noderoll_ports::{Call, CallError, Fault, Journal, LeaseLost, OrAbsent, StepError, retry_for};
use std::time::Duration;

pub async fn drive(
    engine: &Engine,
    record: &Record,
    mut state: State,
    journal: &dyn Journal<State>,
) -> Result<Outcome, LeaseLost> {
    let (cloud, options) = (&engine.cloud, &record.spec.drain);
    // This link only explains waits and moves single replicas, so the update does not need it.
    let link = retry_for(Duration::MAX, || engine.working_link(&record.spec)).shared();
    let (cluster, group) = (state.cluster.clone(), state.group.clone());
    let observer = || Observer::new(cloud, &cluster, &group);
    let tracker = Tracker::resume(state.total, &record.progress, engine.now());
    let reader = &ProgressReader::new(observer(), tracker);
    let baseline = journal.baseline().await?;
    // Only a worker that could read the cluster stores a baseline.
    let had_access = !baseline.as_ref().is_ok_and(Vec::is_empty);
    let health = HealthReader::new(engine, record, Monitor::resume(baseline));
    let group_lock = UpdateLock::new(engine, record, journal);
    let mut driver =
        UpdateDriver { engine, record, reader, observer: observer(), health, group_lock };
    let moving = async {
        match link.clone().await.map(|link| reader.link.get_or_init(|| link)) {
            Ok(link) if options.move_single_replicas => {
                let cordoned = || lock(&reader.tracker).cordoned.clone();
                return moves::continually(&link.drainer, options, journal, cordoned).await;
            }
            Ok(_) => {}
            Err(error) => tracing::info!(%error, "following the update without the cluster"),
        }
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        outcome = step::run(&mut driver, &mut state, journal, &*cloud.clock) => outcome?,
        Err(lost) = moving => return Err(lost),
        never = reader.run() => match never {},
    };
    let is_due = may_have_moved(options, &outcome, &driver.group_lock.status);
    let link = link.map(|link| if had_access { link.map(Some) } else { Ok(link.ok()) });
    let off = MovesOff::Provider(ComputeKind::Managed, &state.group);
    let left = if is_due { moves::undo(link, off, journal).await? } else { None };
    driver.group_lock.release(&state).await?;
    Ok(outcome.leaving(state.subject(), left))
}

struct UpdateDriver<'a> {
    engine: &'a Engine,
    record: &'a Record,
    reader: &'a ProgressReader<'a>,
    observer: Observer<'a>,
    health: HealthReader<'a>,
    group_lock: UpdateLock<'a>,
}

impl UpdateDriver<'_> {
    async fn survey(&mut self, target: &Target) -> Call<GroupReading> {
        let link = self.engine.link(&self.record.spec).await.ok();
        self.observer.survey(target, link.as_ref().map(|link| &link.drainer.cluster)).await
    }
}

#[async_trait]
impl Driver for UpdateDriver<'_> {
    type State = State;
    type Observation = Observation;
    type Action = Action;
    type Reply = Reply;

    async fn observe(
        &mut self,
        state: &State,
        errors: &mut Vec<CallError>,
    ) -> Result<Observation, StepError> {
        self.group_lock.hold(state, errors).await?;
        match state.stage {
            UpdateStage::Starting { .. } | UpdateStage::Checking { .. } => {
                self.health.read(&state.subject(), errors).await?
            }
            _ => self.health.rest(state.update().is_some(), errors).await,
        }
        let (eks, State { cluster, group, target, .. }) = (&self.engine.cloud.eks, state);
        Ok(match &state.stage {
            UpdateStage::Starting { .. } => Observation::Group(self.survey(target).await?.into()),
            UpdateStage::Following { update } => {
                let update = eks.update(cluster, group, update).await?;
                let blocker = self.reader.blocker_of(&update).await;
                Observation::Update(update.into(), blocker)
            }
            UpdateStage::Verifying { .. } => {
                let mut seen = self.observer.glance().await?;
                if seen.stragglers().next().is_some() {
                    seen = self.survey(target).await?;
                }
                Observation::Group(seen.into())
            }
            UpdateStage::Checking { .. } => {
                Observation::Group(self.observer.glance().await?.into())
            }
            UpdateStage::Restoring { .. } if state.restore.is_some() => {
                let group = eks.node_group(cluster, group).await.or_absent()?;
                let running = self.observer.running_updates().await.unwrap_or_default();
                Observation::Setting(
                    group.map(Box::new),
                    running.iter().any(|it| it.replaces_nodes),
                )
            }
            UpdateStage::Requesting { .. } | UpdateStage::Restoring { .. } => Observation::Nothing,
        })
    }

    fn decide(
        &mut self,
        state: &mut State,
        seen: Option<Observation>,
        context: Context,
    ) -> Decision<Action> {
        self.group_lock.inform(state);
        let (tracker, status) = (&mut lock(&self.reader.tracker), &self.group_lock.status);
        self.health
            .with(status, |check| decide(&self.record.id, state, tracker, seen, check, context))
    }

    async fn saved(&mut self, state: &State) -> Result<(), LeaseLost> {
        self.group_lock.carry(state).await
    }

    async fn perform(&self, state: &State, action: &Action) -> Result<Reply, StepError> {
        self.group_lock.check_carried(state)?;
        let (eks, State { cluster, group, .. }) = (&self.engine.cloud.eks, state);
        let started = match action {
            Action::UpdateConfig(config, token) => eks.update_config(cluster, group, config, token),
            Action::UpdateVersion(change, token) => {
                eks.update_version(cluster, group, change, token)
            }
        };
        match started.await {
            Err(error) if error.fault == Fault::Conflict => Ok(Reply::Busy(error.to_string())),
            Err(error) if error.fault == Fault::Rejected => Ok(Reply::Rejected(error.to_string())),
            started => Ok(Reply::Accepted(started?)),
        }
    }

    fn acknowledge(
        &mut self,
        state: &mut State,
        _: &Action,
        reply: Call<Reply>,
        decision: &mut Decision<Action>,
    ) {
        if let Ok(reply) = reply {
            acknowledge(state, reply, self.engine.cloud.clock.now(), decision);
        }
    }
}
