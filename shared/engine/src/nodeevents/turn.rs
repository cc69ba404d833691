//! Holds a departure back until it is the node's turn, and then closes the node.

use super::record;
use crate::{
    drain::Drainer,
    mirror::Bell,
    roll::{Lookout, Watches},
};
use noderoll_core::{
    code::Code,
    nodeevents::{Aftermath, Departure, Turn, Wait, marks},
    outcome::{Cause, Outcome, Status},
    progress::{Directive, Phase, Progress},
};
use noderoll_ports::{Call, Clock, Journal, LeaseLost, cluster::Subject};
use std::time::Duration;
use tokio::time::sleep;

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Gives the departure to go on with, or why there is none.
pub(crate) async fn await_turn(
    clock: &dyn Clock,
    drainer: &Drainer,
    lookout: &Lookout,
    departure: Departure,
    journal: &dyn Journal<Departure>,
) -> Result<Result<Departure, Outcome>, LeaseLost> {
    let Some(wait) = departure.wait else { return Ok(Ok(departure)) };
    let watches = lookout.watch(drainer.cluster(), &departure.id, &Bell::default());
    let (cause, status) = loop {
        let blocker = match try_turn(clock, drainer, &watches, (&departure, wait), journal).await? {
            Ok(Turn::Now(_)) => {
                let begun = departure.begun(clock.now());
                journal.save(&begun).await?;
                return Ok(Ok(begun));
            }
            Ok(Turn::Never) => {
                break (
                    Cause::new(Code::Stopped, "The node no longer needs a drain."),
                    Status::Stopped,
                );
            }
            Ok(Turn::Later(reason)) if wait.is_over(clock.now()) => {
                let cause = Cause::new(Code::NoRoom, reason).between("It stays in service.", "");
                journal.fence().await?;
                record(
                    drainer.cluster(),
                    clock,
                    &departure,
                    ("DrainPutOff", true),
                    cause.message.clone(),
                )
                .await;
                break (cause, Status::Failed);
            }
            Ok(Turn::Later(reason)) => reason,
            Err(error) => error.to_string(),
        };
        if matches!(*journal.directive().borrow(), Directive::Stop { .. }) {
            break (Cause::new(Code::Stopped, blocker), Status::Stopped);
        }
        journal.report(Progress {
            phase: Phase::Waiting,
            total: 1,
            blocker: Some(blocker),
            replaced: 0,
        });
        sleep(LOOK_EVERY).await;
    };
    Ok(Err(cause.between(&departure.why(), "").ends(status)))
}

async fn try_turn(
    clock: &dyn Clock,
    drainer: &Drainer,
    watches: &Watches,
    (departure, wait): (&Departure, Wait),
    journal: &dyn Journal<Departure>,
) -> Result<Call<Turn>, LeaseLost> {
    let (cluster, name) = (drainer.cluster(), &departure.job.node);
    // The next node must be judged with this one closed.
    let _alone = watches.take_turn().await;
    let look = async {
        watches.listed().await?;
        watches.refresh(cluster, clock.now()).await?;
        let turn = || departure.turn(&watches.lock().census, clock.now());
        match turn() {
            // The watch may not show the mark yet.
            Turn::Never => watches.list_nodes(cluster).await.map(|()| turn()),
            turn => Ok(turn),
        }
    };
    let turn = look.await;
    if let Ok(Turn::Now(node)) = &turn
        && let Some(edit) = marks::leave(
            node,
            &departure.notice(),
            wait.urgency(clock.now()),
            wait.marking,
            clock.now(),
        )
    {
        let _pinned = journal.pin().await?;
        match cluster.edit(Subject::Node(name), &edit).await {
            Ok(written) => watches.lock().census.written(&written),
            Err(error) => return Ok(Err(error)),
        }
    }
    Ok(turn)
}

/// After a drain in turn, reopens the node if a pod needs it. Gives the outcome if it did.
pub(crate) async fn reopen_if_needed(
    clock: &dyn Clock,
    drainer: &Drainer,
    lookout: &Lookout,
    departure: &Departure,
    journal: &dyn Journal<Departure>,
) -> Result<Option<Outcome>, LeaseLost> {
    let (cluster, drained) = (drainer.cluster(), clock.now());
    let watches = lookout.watch(cluster, &departure.id, &Bell::default());
    while !matches!(*journal.directive().borrow(), Directive::Stop { .. }) {
        sleep(LOOK_EVERY).await;
        if watches.listed().await.and(watches.refresh(cluster, clock.now()).await).is_err() {
            continue;
        }
        let aftermath = departure.aftermath(&watches.lock().census, drained, clock.now());
        let (workload, edit) = match aftermath {
            Aftermath::Settled => break,
            Aftermath::Unsettled => continue,
            Aftermath::Stranded(workload, edit) => (workload, edit),
        };
        let _pinned = journal.pin().await?;
        if cluster.edit(Subject::Node(&departure.job.node), &edit).await.is_ok() {
            let message =
                format!("A pod of {workload} found no other node, so it is back in service.");
            record(cluster, clock, departure, ("DrainPutOff", true), message.clone()).await;
            let cause = Cause::new(Code::NoRoom, message).between(&departure.why(), "");
            return Ok(Some(cause.about([workload]).ends(Status::Failed)));
        }
    }
    Ok(None)
}
