//! Drains nodes whose instances AWS is about to take away.

mod batch;
mod drive;
mod host;
mod lookup;
mod receive;
mod turn;

pub use batch::{Context, Message, handle};
pub use drive::drive;
pub use host::StackHost;
pub(crate) use turn::{await_turn, reopen_if_needed};

use noderoll_core::{digest::digest, nodeevents::Departure};
use noderoll_ports::{
    Clock,
    cluster::{Cluster, Event},
};

/// An Event is a courtesy, so a failure is only logged.
async fn record(
    cluster: &dyn Cluster,
    clock: &dyn Clock,
    departure: &Departure,
    (reason, warning): (&str, bool),
    message: String,
) {
    let event = Event {
        id: digest(&[&departure.id, reason]),
        node: departure.job.node.clone(),
        node_uid: departure.node_uid.clone(),
        at: clock.now(),
        warning,
        reason: reason.to_owned(),
        message,
    };
    tracing::info!(instance = departure.instance, node = event.node, reason, "{}", event.message);
    if let Err(error) = cluster.record(&event).await {
        tracing::warn!(%error, "could not write an Event");
    }
}
