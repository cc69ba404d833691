//! Brings the record's current group to an outcome, with the driver for its kind.

use super::{
    leftovers,
    prepare::prepare_self_managed,
    put_off,
    services::Link,
    store::{CLAIMS, OPEN},
    tenure::Tenure,
};
use crate::{managed, nodeevents, roll};
use noderoll_core::{
    code::Code,
    managed::{REFUSAL_PATIENCE, State, Step},
    nodeevents::Departure,
    outcome::{Cause, Outcome, Status},
    progress::{Directive, Phase, Progress},
    rollout::{Order, Record, Stage, Work},
    target::GroupName,
};
use noderoll_ports::{Call, Fault, LeaseLost, retry_for};
use std::time::Duration;
use tokio::time::sleep;

const RECHECK: Duration = Duration::from_secs(2);

pub async fn run(tenure: &Tenure<'_>) -> Result<Outcome, LeaseLost> {
    let Record { order, stages, work, follows, .. } = tenure.read(Record::clone);
    let work = match (work, stages.iter().find(|stage| !stage.done)) {
        (Some(work), _) => work,
        (None, None) => return Ok(follow(tenure, &follows).await),
        (None, Some(stage)) => match await_turn(tenure, &order, stage).await {
            Err(outcome) => return Ok(outcome),
            Ok(work) => {
                tenure.save(|record| record.set_work(work.clone())).await?;
                work
            }
        },
    };
    let cloud = &tenure.services.cloud;
    match work {
        Work::Managed(state) => {
            let connection =
                retry_for(Duration::MAX, || tenure.services.working_connection(&order));
            let journal = tenure.journal(Work::Managed);
            managed::drive(cloud, connection, &tenure.id, &order.drain, *state, &journal).await
        }
        Work::SelfManaged(state) => {
            let Link { drainer, lookout, .. } = await_link(tenure, &order).await;
            let journal = tenure.journal(Work::SelfManaged);
            roll::drive(cloud, &drainer, &lookout, &tenure.id, *state, &journal).await
        }
        Work::Departure(departure) => {
            let Link { drainer, lookout, .. } = await_link(tenure, &order).await;
            let (journal, asked) = (tenure.journal(Work::Departure), Departure::clone(&departure));
            let clock = &*cloud.clock;
            let mut outcome =
                match nodeevents::await_turn(clock, &drainer, &lookout, asked, &journal).await? {
                    Ok(begun) => nodeevents::drive(cloud, &drainer, begun, &journal).await?,
                    Err(outcome) => outcome,
                };
            if departure.cause.leaves_time() && outcome.cause.code != Code::NoRoom {
                let reopened =
                    nodeevents::reopen_if_needed(clock, &drainer, &lookout, &departure, &journal);
                outcome = reopened.await?.unwrap_or(outcome);
            }
            if outcome.cause.code == Code::NoRoom {
                put_off::keep(tenure.services, &departure).await?;
            }
            Ok(outcome)
        }
    }
}

/// The work may be half done, so only the limit on a stop ends this wait.
async fn await_link(tenure: &Tenure<'_>, order: &Order) -> Link {
    loop {
        match tenure.services.link(order).await {
            Ok(link) => return link,
            Err(error) => wait(tenure, Phase::Waiting, Some(error.to_string())).await,
        }
    }
}

async fn wait(tenure: &Tenure<'_>, phase: Phase, blocker: Option<String>) {
    tenure.report(Progress { phase, blocker, ..tenure.read(|record| record.progress.clone()) });
    sleep(RECHECK).await;
}

/// Waits until the group is free and the rollout may go on, then reads the group afresh.
async fn await_turn(tenure: &Tenure<'_>, order: &Order, stage: &Stage) -> Result<Work, Outcome> {
    let mut refused_since = None;
    loop {
        match tenure.directive() {
            Directive::Proceed => {}
            Directive::Pause => {
                wait(tenure, Phase::Paused, None).await;
                continue;
            }
            Directive::WindDown | Directive::Stop { .. } => {
                let blocker = tenure.read(|record| record.progress.blocker.clone());
                let cause = Cause::new(Code::Stopped, blocker.unwrap_or_default());
                return Err(untouched(stage, cause).ends(Status::Stopped));
            }
        }
        let attempt = async {
            Call::Ok(match claim(tenure, order, &stage.group).await? {
                Some(rival) => Err(rival),
                None => Ok(begin(tenure, order, stage).await?),
            })
        };
        let blocker = match attempt.await {
            Ok(Ok(begun)) => return begun,
            Ok(Err(rival)) => format!("Rollout {rival} is working on {}.", stage.group),
            Err(error) if error.is_temporary() => error.to_string(),
            Err(error) => {
                let now = tenure.services.now();
                if now >= *refused_since.get_or_insert(now) + REFUSAL_PATIENCE {
                    return Err(untouched(stage, error.cause()).ends(Status::Failed));
                }
                error.to_string()
            }
        };
        wait(tenure, Phase::Waiting, Some(blocker)).await;
    }
}

fn untouched(stage: &Stage, cause: Cause) -> Cause {
    cause.between(&format!("{} was not touched.", stage.group), "").about([&stage.group])
}

pub fn group_key(cluster: Option<&str>, group: &GroupName) -> String {
    match group {
        GroupName::Managed(_) => format!("{group}/{}", cluster.unwrap_or_default()),
        GroupName::SelfManaged(_) => group.to_string(),
    }
}

/// Claims the group, or names the rollout that has it. A claim lapses when its holder moves on.
async fn claim(tenure: &Tenure<'_>, order: &Order, group: &GroupName) -> Call<Option<String>> {
    let (store, key) = (&tenure.services.store, group_key(order.cluster.as_deref(), group));
    loop {
        let claim = store.read::<String>(CLAIMS, &key).await?;
        if let Some(holder) =
            claim.as_ref().map(|claim| &claim.value).filter(|id| **id != tenure.id)
        {
            let record = store.read::<Record>(OPEN, holder).await?.map(|stored| stored.value);
            let record = record.filter(|record| record.outcome.is_none());
            if record.is_some_and(|record| record.stage().is_some_and(|s| s.group == *group)) {
                return Ok(Some(holder.clone()));
            }
        }
        if store.write((CLAIMS, &key), &tenure.id, claim.as_ref().map(|c| &c.revision)).await? {
            return Ok(None);
        }
    }
}

async fn begin(tenure: &Tenure<'_>, order: &Order, stage: &Stage) -> Call<Result<Work, Outcome>> {
    let services = tenure.services;
    Ok(match &stage.group {
        GroupName::Managed(name) => Ok(Work::Managed(Box::new(State {
            cluster: order.cluster.clone().unwrap_or_default(),
            group: name.clone(),
            target: stage.target.clone(),
            force: order.drain.force,
            max_unavailable: order.max_unavailable,
            step: Step::starting(services.now()),
            total: stage.nodes,
            restore: leftovers::inherit(services, order, &stage.group).await?,
            refused_since: None,
        }))),
        GroupName::SelfManaged(name) => {
            let cluster = services.connect(order).await?;
            let _turn = services.links.planning.lock().await;
            let group = services.cloud.scaling.group(name).await?;
            let prepared =
                prepare_self_managed(&services.cloud, Some(&cluster), order, &group, &stage.target)
                    .await?;
            match prepared.findings.iter().find(|finding| finding.blocks()) {
                Some(blocker) => Err(untouched(stage, blocker.into()).ends(Status::Failed)),
                None => Ok(Work::SelfManaged(Box::new(prepared.state))),
            }
        }
    })
}

/// Passes on the verdict of rollouts that were already running when this wait began.
async fn follow(tenure: &Tenure<'_>, ids: &[String]) -> Outcome {
    let missing = |what: &str| {
        Cause::new(Code::RecordMissing, format!("{what} is no longer on record."))
            .ends(Status::Failed)
    };
    let mut last = missing("The rollout to wait for");
    for id in ids {
        last = loop {
            match tenure.services.store.find(id).await {
                Ok(Some(Record { outcome: Some(outcome), .. })) => break outcome,
                Ok(None) => break missing(&format!("Rollout {id}")),
                Err(error) if error.fault == Fault::Unreadable => {
                    break error.cause().ends(Status::Failed);
                }
                _ if matches!(tenure.directive(), Directive::Stop { .. }) => {
                    let message = format!("Rollout {id} has not finished.");
                    break Cause::new(Code::Stopped, message).ends(Status::Stopped);
                }
                _ => wait(tenure, Phase::Waiting, Some(format!("Rollout {id} is running."))).await,
            }
        };
        if !last.is_success() {
            break;
        }
    }
    last
}
