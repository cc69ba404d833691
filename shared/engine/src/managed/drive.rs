//! The loop for one managed group: observe, decide, save, act.

use super::{observe::Observer, restore, watch::Watch};
use futures::FutureExt;
use jiff::Timestamp;
use noderoll_core::{
    code::Code,
    digest::digest,
    drain,
    fleet::{UpdateStatus, VersionChange},
    managed::{
        Move, PutBack, REFUSAL_PATIENCE, RESTORE_LIMIT, Start, State, Step, VERIFY_LIMIT, failure,
        interruption, start, verify,
    },
    outcome::{Leftover, Outcome, Status},
    progress::{Directive, Phase},
};
use noderoll_ports::{Call, CallError, Fault, Journal, LeaseLost, cloud::Cloud, cluster::Cluster};
use std::{sync::Arc, time::Duration};
use tokio::time::sleep;

const POLL: Duration = Duration::from_secs(2);
/// While throttled, or while someone else's update runs.
const SLOW_POLL: Duration = Duration::from_secs(5);

/// `connection` is only for explaining and for moving single replicas, so it may fail.
pub async fn drive(
    cloud: &Cloud,
    connection: impl Future<Output = Call<Arc<dyn Cluster>>> + Send,
    rollout: &str,
    options: &drain::Options,
    state: State,
    journal: &dyn Journal<State>,
) -> Result<Outcome, LeaseLost> {
    let (cluster, group) = (state.cluster.clone(), state.group.clone());
    let watch = Watch::new(cloud, &cluster, &group, options, journal, state.total);
    let observer = Observer::new(cloud, &cluster, &group);
    let mut driver = Driver { cloud, rollout, journal, watch: &watch, observer, state };
    let connection = connection.shared();
    let outcome = tokio::select! {
        biased;
        outcome = driver.run() => outcome?,
        Err(lost) = watch.run(connection.clone()) => return Err(lost),
    };
    watch.finish(outcome, connection).await
}

enum Setback {
    Call(CallError),
    Lease(LeaseLost),
}

impl From<CallError> for Setback {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

impl From<LeaseLost> for Setback {
    fn from(lost: LeaseLost) -> Self {
        Self::Lease(lost)
    }
}

struct Driver<'a> {
    cloud: &'a Cloud,
    rollout: &'a str,
    journal: &'a dyn Journal<State>,
    watch: &'a Watch<'a>,
    observer: Observer<'a>,
    state: State,
}

impl Driver<'_> {
    async fn run(&mut self) -> Result<Outcome, LeaseLost> {
        loop {
            if let Step::Restoring { outcome, until } = self.state.step.clone() {
                return self.restore(outcome, until).await;
            }
            let (mut next, pause) = match self.look().await {
                Ok(next) => {
                    self.set_refused_since(None).await?;
                    (next, POLL)
                }
                Err(Setback::Lease(lost)) => return Err(lost),
                Err(Setback::Call(error)) => (self.endure(error).await?, SLOW_POLL),
            };
            // A stop comes after one more look, because EKS may have finished meanwhile.
            if let (Move::Wait(_), Some(stopped)) =
                (&next, interruption(&self.state, self.directive()))
            {
                next = Move::End(stopped);
            }
            match next {
                Move::Wait(blocker) => {
                    self.watch.show(self.phase(blocker.is_some()), blocker);
                    sleep(pause).await;
                }
                Move::Go(step) => self.go(step).await?,
                Move::End(outcome) => {
                    self.go(Step::Restoring { outcome, until: self.now() + RESTORE_LIMIT }).await?;
                }
            }
        }
    }

    fn now(&self) -> Timestamp {
        self.cloud.clock.now()
    }

    fn directive(&self) -> Directive {
        *self.journal.directive().borrow()
    }

    fn phase(&self, blocked: bool) -> Phase {
        match self.state.step {
            Step::Starting { .. } if self.directive() == Directive::Pause => Phase::Paused,
            Step::Starting { .. } | Step::Requesting { .. } if blocked => Phase::Waiting,
            Step::Starting { .. } | Step::Requesting { .. } => Phase::Pending,
            Step::Following { .. } => Phase::Replacing,
            Step::Verifying { .. } => Phase::Verifying,
            Step::Restoring { .. } => Phase::Restoring,
        }
    }

    async fn go(&mut self, step: Step) -> Result<(), LeaseLost> {
        self.state.step = step;
        self.journal.save(&self.state).await
    }

    async fn look(&mut self) -> Result<Move, Setback> {
        match self.state.step.clone() {
            Step::Starting { until } if self.directive() == Directive::Proceed => {
                self.start(until).await
            }
            Step::Requesting { change, until }
                if !matches!(self.directive(), Directive::Stop { .. }) =>
            {
                self.request(&change, until).await
            }
            Step::Following { update } => Ok(self.follow(update).await?),
            Step::Verifying { update, until } => {
                let mut seen = self.observer.glance().await?;
                if seen.stragglers().next().is_some() {
                    seen = self.observer.survey(&self.state.target).await?;
                }
                self.watch.count(&seen);
                Ok(verify(&self.state, &update, until, &seen, self.now()))
            }
            _ => Ok(Move::Wait(None)),
        }
    }

    async fn start(&mut self, until: Timestamp) -> Result<Move, Setback> {
        let seen = self.observer.survey(&self.state.target).await?;
        let (config, restore) = match start(&self.state, until, &seen, self.now()) {
            Start::Move(next) => return Ok(next),
            Start::Tune { config, restore } => (config, restore),
        };
        self.state.restore = Some(restore);
        self.journal.save(&self.state).await?;
        let State { cluster, group, .. } = &self.state;
        let token = digest(&["tune", self.rollout, group]);
        let _pinned = self.journal.pin().await?;
        Ok(match self.cloud.eks.update_config(cluster, group, &config, &token).await? {
            update if update.status == UpdateStatus::Failed => {
                Move::End(failure(group, &update, None))
            }
            _ => Move::Wait(None),
        })
    }

    async fn request(&self, change: &VersionChange, until: Timestamp) -> Result<Move, Setback> {
        let State { cluster, group, .. } = &self.state;
        let token =
            digest(&["update", self.rollout, group, &serde_json::json!(change).to_string()]);
        let pinned = self.journal.pin().await?;
        let started = self.cloud.eks.update_version(cluster, group, change, &token).await;
        drop(pinned);
        match started {
            Ok(update) => Ok(Move::Go(Step::Following { update: update.id })),
            Err(error) if error.fault == Fault::Conflict => {
                self.watch.show(Phase::Waiting, Some(error.to_string()));
                sleep(SLOW_POLL).await;
                Ok(Move::Go(Step::Starting { until }))
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn follow(&self, id: String) -> Call<Move> {
        let State { cluster, group, .. } = &self.state;
        let update = self.cloud.eks.update(cluster, group, &id).await?;
        Ok(match update.status {
            UpdateStatus::InProgress => Move::Wait(None),
            UpdateStatus::Successful => {
                Move::Go(Step::Verifying { update: id, until: self.now() + VERIFY_LIMIT })
            }
            UpdateStatus::Failed | UpdateStatus::Cancelled => {
                let blocker = self.watch.culprit(&update).await;
                Move::End(failure(group, &update, blocker.as_ref()))
            }
        })
    }

    /// Throttling and outages only ever mean waiting. Anything else ends the work if it lasts.
    async fn endure(&mut self, error: CallError) -> Result<Move, LeaseLost> {
        tracing::warn!(rollout = self.rollout, %error, "a call failed");
        if error.is_temporary() || error.fault == Fault::Conflict {
            return Ok(Move::Wait(Some(error.to_string())));
        }
        let since = self.state.refused_since.unwrap_or(self.now());
        self.set_refused_since(Some(since)).await?;
        if error.fault != Fault::Rejected && self.now() < since + REFUSAL_PATIENCE {
            return Ok(Move::Wait(self.state.update().map(|_| error.to_string())));
        }
        let name = &self.state.group;
        let message = match self.state.update() {
            Some(update) => format!(
                "EKS may still be working on update {update} of node group {name}, but {error}"
            ),
            None => format!("Node group {name} was not updated: {error}"),
        };
        Ok(Move::End(self.state.outcome(Status::Failed, Code::CallRefused, message)))
    }

    async fn set_refused_since(&mut self, since: Option<Timestamp>) -> Result<(), LeaseLost> {
        if std::mem::replace(&mut self.state.refused_since, since) == since {
            return Ok(());
        }
        self.journal.save(&self.state).await
    }

    async fn restore(&mut self, outcome: Outcome, until: Timestamp) -> Result<Outcome, LeaseLost> {
        while let Some(setting) = self.state.restore.clone() {
            self.watch.show(Phase::Restoring, None);
            let attempt = match restore::look(self.cloud, &setting).await {
                Ok(PutBack::Write(config)) => {
                    let _pinned = self.journal.pin().await?;
                    restore::write(self.cloud, &setting, &config).await.map(|()| false)
                }
                Ok(next) => Ok(next == PutBack::Done),
                Err(error) => Err(error),
            };
            if attempt == Ok(true) {
                self.state.restore = None;
                self.journal.save(&self.state).await?;
                break;
            }
            let limit = match self.directive() {
                Directive::Stop { by } => by.min(until),
                _ => until,
            };
            if self.now() >= limit || self.is_replacing_nodes().await {
                let left = Leftover::MaxUnavailable { now: setting.wrote, wanted: setting.before };
                return Ok(outcome.leaving(self.state.subject(), [left]));
            }
            sleep(POLL).await;
        }
        Ok(outcome)
    }

    /// EKS refuses a new setting until such an update ends, and that is not waited for.
    async fn is_replacing_nodes(&mut self) -> bool {
        let running = self.observer.running_updates().await;
        running.is_ok_and(|updates| updates.iter().any(|update| update.replaces_nodes))
    }
}
