//! One invocation: every message at once, and none for long.
//!
//! Lambda starts with five batches in flight, so a slow drain here would hold back the queue.
//! Whatever is not finished within a few seconds goes to `status`.

use super::{
    drive::see_through,
    lookup::Lookup,
    receive::{Received, receive},
    record,
};
use crate::drain::Unfenced;
use futures::{
    StreamExt,
    future::{join, pending},
    stream,
};
use noderoll_core::{
    nodeevents::{Departure, Notice, Settings, read_message},
    outcome::{Outcome, Status},
};
use noderoll_ports::{cloud::Cloud, nodeevents::Host};
use std::{collections::BTreeSet, time::Duration};
use tokio::time::{Instant, timeout_at};

/// From the start of the invocation. An empty node, or one whose pods stop quickly, is done by then.
const DRAINING: Duration = Duration::from_secs(3);
/// A notice that has not reached its cordon by then goes back to the queue.
const RECEIVING: Duration = Duration::from_secs(12);
/// Kept back to answer Lambda.
const ANSWERING: Duration = Duration::from_secs(1);
/// A Health event can name hundreds of instances.
const NOTICES_AT_ONCE: usize = 50;

pub struct Context<'a> {
    pub cloud: &'a Cloud,
    pub host: &'a dyn Host,
    pub settings: &'a Settings,
}

pub struct Message {
    pub id: String,
    pub body: String,
}

/// Gives the ids of the messages that must be delivered again.
pub async fn handle(
    context: &Context<'_>,
    messages: &[Message],
    time_left: Duration,
) -> BTreeSet<String> {
    let started = Instant::now();
    let mut failed = BTreeSet::new();
    let mut notices = distinct_notices(messages, &mut failed);
    notices.sort_by(|(a, _), (b, _)| a.cause.cmp(&b.cause));
    let ids: BTreeSet<_> = notices.iter().map(|(notice, _)| notice.instance.clone()).collect();
    let lookup = Lookup::new(context, ids.into_iter().collect());

    let limits = (started + RECEIVING.min(time_left / 2), started + DRAINING.min(time_left / 2));
    let begun: Vec<_> = notices.iter().map(|notice| begin(&lookup, notice, limits)).collect();
    // Those that reach their limit together are handed over together, and none waits for a slow one.
    let ended = stream::iter(begun).buffer_unordered(NOTICES_AT_ONCE).ready_chunks(NOTICES_AT_ONCE);
    let give_up = started + time_left.saturating_sub(ANSWERING);
    let mut unsettled =
        ended.map(|chunk| settle(context, chunk, give_up)).buffer_unordered(usize::MAX);
    while let Some(ids) = unsettled.next().await {
        failed.extend(ids);
    }
    failed
}

/// A notice, and the messages that carry it.
type Carried = (Notice, Vec<String>);

fn distinct_notices(messages: &[Message], failed: &mut BTreeSet<String>) -> Vec<Carried> {
    let mut notices: Vec<Carried> = Vec::new();
    for Message { id, body } in messages {
        let read = read_message(body).unwrap_or_else(|error| {
            tracing::warn!(message_id = id, %error, "a message cannot be read");
            failed.insert(id.clone());
            Vec::new()
        });
        for notice in read {
            match notices.iter_mut().find(|(known, _)| *known == notice) {
                Some((_, carriers)) => carriers.push(id.clone()),
                None => notices.push((notice, vec![id.clone()])),
            }
        }
    }
    notices
}

enum Left {
    Nothing,
    Everything,
    Drain(Box<Departure>),
}

async fn begin<'a>(
    lookup: &Lookup<'_>,
    (notice, carriers): &'a Carried,
    (receive_by, drain_until): (Instant, Instant),
) -> (&'a [String], Left) {
    let (instance, event) = (&notice.instance, notice.cause.reason());
    let left = match timeout_at(receive_by, receive(lookup, notice)).await {
        Ok(Ok(Received::Settled(cause))) => {
            tracing::info!(instance, event, "{cause}");
            Left::Nothing
        }
        Ok(Ok(Received::Waiting(departure))) => Left::Drain(departure),
        Ok(Ok(Received::Draining(departure))) => drain(lookup, departure, drain_until).await,
        Ok(Err(error)) => {
            tracing::warn!(instance, event, %error, "the event will be tried again");
            Left::Everything
        }
        Err(_) => {
            tracing::warn!(instance, event, "no answer in time; the event will be tried again");
            Left::Everything
        }
    };
    (carriers, left)
}

async fn drain(lookup: &Lookup<'_>, departure: Box<Departure>, until: Instant) -> Left {
    let (cloud, Ok(drainer)) = (lookup.context.cloud, lookup.drainer().await) else {
        return Left::Everything;
    };
    let kind = (departure.cause.reason(), false);
    let announced = record(drainer.cluster(), &*cloud.clock, &departure, kind, departure.why());
    let announced = timeout_at(until.max(Instant::now() + ANSWERING), announced);
    let drained = see_through(cloud, drainer, &departure, &Unfenced, &|_| (), pending());
    let (_, drained) = join(announced, timeout_at(until, drained)).await;
    match drained {
        Ok(Ok(Outcome { status: Status::Failed, .. })) | Err(_) => Left::Drain(departure),
        Ok(_) => Left::Nothing,
    }
}

async fn settle(context: &Context<'_>, chunk: Vec<(&[String], Left)>, by: Instant) -> Vec<String> {
    let (mut failed, mut at_risk, mut departures) = (Vec::new(), Vec::new(), Vec::new());
    for (carriers, left) in chunk {
        match left {
            Left::Nothing => {}
            Left::Everything => failed.extend_from_slice(carriers),
            Left::Drain(departure) => {
                at_risk.extend_from_slice(carriers);
                departures.push(*departure);
            }
        }
    }
    if departures.is_empty() {
        return failed;
    }
    let error = match timeout_at(by, context.host.hand_over(&departures)).await {
        Ok(Ok(())) => return failed,
        Ok(Err(error)) => error.to_string(),
        Err(elapsed) => elapsed.to_string(),
    };
    tracing::warn!(error, "could not hand drains over; their events will be tried again");
    [failed, at_risk].concat()
}
