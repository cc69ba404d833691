//! The driver of one node's interruption.

use super::drain::{record_event, see_through};
use crate::{
    informer::Subscription,
    rollout::Link,
    step::{self, Driver},
};
use async_trait::async_trait;
use noderoll_core::{
    NodeStep, Outcome, Phase, Progress, Status, drain,
    nodeevents::{Action, Drained, Interruption},
    step::{Context, Decision},
};
use noderoll_ports::{Call, CallError, Journal, LeaseLost, StepError, cloud::Cloud};
use tokio::sync::OwnedSemaphorePermit;

pub async fn drive(
    cloud: &Cloud,
    link: &Link,
    mut state: Interruption,
    journal: &dyn Journal<Interruption>,
) -> Result<Outcome, LeaseLost> {
    // Other notices come by the hundred, and need no view of the whole cluster.
    let cache = state
        .cause
        .leaves_time()
        .then(|| link.informer.subscribe(&link.drainer.cluster, &state.id));
    let mut driver =
        InterruptionDriver { cloud, link, journal, cache, permit: None, drained: None };
    step::run(&mut driver, &mut state, journal, &*cloud.clock).await
}

struct InterruptionDriver<'a> {
    cloud: &'a Cloud,
    link: &'a Link,
    journal: &'a dyn Journal<Interruption>,
    cache: Option<Subscription>,
    /// Held until the node is closed, so that the next node is judged with this one closed.
    permit: Option<OwnedSemaphorePermit>,
    drained: Drained,
}

#[async_trait]
impl Driver for InterruptionDriver<'_> {
    type State = Interruption;
    type Observation = ();
    type Action = Action;
    /// How the drain has ended, if the action says that.
    type Reply = Option<Outcome>;

    async fn observe(
        &mut self,
        state: &Interruption,
        _: &mut Vec<CallError>,
    ) -> Result<(), StepError> {
        let Some(cache) = self.cache.as_ref().filter(|_| state.needs_cluster(&self.drained)) else {
            return Ok(());
        };
        self.permit = cache.exclusively().await;
        cache.synced().await?;
        cache.refresh(self.cloud.clock.now()).await?;
        // The watch may not show the node's mark yet.
        if state.marked_node(&cache.lock().store.cache).is_none() {
            cache.list_nodes().await?;
        }
        Ok(())
    }

    fn decide(
        &mut self,
        state: &mut Interruption,
        seen: Option<()>,
        context: Context,
    ) -> Decision<Action> {
        let watched = seen.and(self.cache.as_ref()).map(Subscription::lock);
        let decision =
            state.decide(&self.drained, watched.as_ref().map(|it| &it.store.cache), context);
        self.permit.take_if(|_| !matches!(decision.actions[..], [Action::Close(_)]));
        decision
    }

    async fn perform(
        &self,
        state: &Interruption,
        action: &Action,
    ) -> Result<Option<Outcome>, StepError> {
        let (cloud, journal, cluster) = (self.cloud, self.journal, self.link.cluster());
        let put_off = |why| record_event(cluster, &*cloud.clock, state, ("DrainPutOff", true), why);
        if let (Action::Close(edit) | Action::Reopen(edit, _), Some(cache)) = (action, &self.cache)
        {
            cache.edit_node(&state.job.node, edit).await?;
        }
        match action {
            Action::Close(_) => {}
            Action::PutOff(why) => put_off(why.clone()).await,
            Action::Reopen(_, cause) => {
                put_off(cause.message.clone()).await;
                return Ok(Some(cause.clone().between(&state.why(), "").ends(Status::Failed)));
            }
            Action::Drain => {
                let tell = |status: &drain::Status| {
                    let blocker = status.blocker.clone();
                    journal.report(
                        Progress {
                            phase: Phase::Replacing,
                            total: 1,
                            blocker,
                            ..Progress::default()
                        },
                        Vec::new(),
                    );
                };
                let mut directive = journal.directive();
                let stopped = async {
                    if directive.wait_for(|now| now.stop_by().is_some()).await.is_err() {
                        std::future::pending::<()>().await;
                    }
                };
                return Ok(Some(
                    see_through(cloud, &self.link.drainer, state, journal, &tell, stopped).await?,
                ));
            }
        }
        Ok(None)
    }

    fn acknowledge(
        &mut self,
        state: &mut Interruption,
        _: &Action,
        reply: Call<Option<Outcome>>,
        decision: &mut Decision<Action>,
    ) {
        let now = self.cloud.clock.now();
        if let Ok(Some(outcome)) = reply {
            decision
                .events
                .extend(outcome.is_success().then(|| state.event(NodeStep::Drained, now)));
            self.drained = Some((now, outcome));
        }
        self.permit = None;
        decision.at_once();
    }
}
