//! Answers the `Custom::RolloutWait` links that wait for a rollout.
//!
//! A link stores itself and then reads the record. A worker stores the outcome and then reads the
//! links. So at least one of the two sees the other.

use super::{REQUEST_PATIENCE, host::StackHost, verdict};
use crate::rollout::store::{LINKS, Stored};
use noderoll_cfn::{Answer, Failure, Reply, Request, deliver};
use noderoll_core::{
    rollout::{Record, Waiter},
    stack::{Link, NONE_PENDING, PENDING, StackPhase},
};
use noderoll_ports::{Call, retry_for, stack::Stacks};
use std::time::Duration;

/// The next tick tries again.
const HAND_ON_PATIENCE: Duration = Duration::from_secs(10);

/// A link's Create or Update.
pub async fn join(
    stacks: &dyn Stacks,
    host: &Result<StackHost, String>,
    request: &Request,
) -> Result<Answer, Failure> {
    let done = |reason| Ok(Answer::Now(Reply::success(reason).with(PENDING, NONE_PENDING)));
    if request.properties["Rollout"] == NONE_PENDING {
        return done("There is no rollout to wait for.");
    }
    // A rollback brings back an earlier rollout's id, and must not fail on what became of that.
    let status = retry_for(REQUEST_PATIENCE, || stacks.status(&request.address.stack_id)).await;
    if status.is_ok_and(|status| StackPhase::of(&status) == StackPhase::RollingBack) {
        return done("The stack is rolling back.");
    }
    let host = host.as_ref()?;
    let link = Link::read(&request.properties, &request.address, host.now())?;
    let (store, key) = (&host.store, request.address.rollout_id());
    let find = || retry_for(REQUEST_PATIENCE, || store.find(&link.rollout));
    let unknown =
        || format!("Rollout {} is not on record. Flip WaitSlot to start one.", link.rollout);
    let mut record = find().await?.ok_or_else(unknown)?;
    if record.outcome.is_none() {
        retry_for(REQUEST_PATIENCE, || store.write((LINKS, &key), &link, None)).await?;
        record = find().await?.ok_or_else(unknown)?;
    }
    Ok(verdict::reply(&record).map_or(Answer::Later, Answer::Now))
}

/// Gives the record's outcome to its links.
pub async fn conclude(host: &StackHost, record: &Record, patience: Duration) -> Call<()> {
    let Some(reply) = verdict::reply(record).filter(|_| has_chain(record)) else { return Ok(()) };
    let links = retry_for(patience, || host.store.read_all::<Link>(LINKS)).await?;
    for link in links.iter().filter(|link| link.value.rollout == record.id) {
        answer(host, link, &reply, patience).await;
    }
    Ok(())
}

/// Lets the next link take over from each one whose hour is running out.
pub async fn hand_on(host: &StackHost, open: &[Record]) -> Call<()> {
    let waits = |record: &&Record| has_chain(record) && record.outcome.is_none();
    let running: Vec<&str> = open.iter().filter(waits).map(|record| record.id.as_str()).collect();
    if running.is_empty() {
        return Ok(());
    }
    for link in &host.store.read_all::<Link>(LINKS).await? {
        let id = link.value.rollout.as_str();
        if running.contains(&id) && link.value.is_due(host.now()) {
            let reply =
                Reply::success(format!("Rollout {id} goes on, and the next resource waits."));
            answer(host, link, &reply.with(PENDING, id), HAND_ON_PATIENCE).await;
        }
    }
    Ok(())
}

fn has_chain(record: &Record) -> bool {
    matches!(record.waiter, Waiter::Chain(_))
}

async fn answer(host: &StackHost, link: &Stored<Link>, reply: &Reply, patience: Duration) {
    let address = &link.value.address;
    let answered = async {
        deliver(&*host.courier, &address.url, &reply.body(address), patience).await?;
        host.store.remove(LINKS, &address.rollout_id(), &link.revision).await
    };
    if let Err(error) = answered.await {
        tracing::warn!(resource = address.logical_id, %error, "a link may not have its answer");
    }
}
