//! Ends a rollout whose record cannot be read, from a copy of that record.

use super::{
    Services,
    store::{COPIES, Listing, OPEN, Store, Unreadable},
    verdict,
};
use noderoll_cfn::deliver;
use noderoll_core::{
    outcome::{Leftover, Status},
    rollout::{LEASE_LENGTH, Lease, Order, Record},
};
use noderoll_ports::{Call, stack::Revision};
use serde::de::IgnoredAny;
use std::time::Duration;
use tokio::{sync::OnceCell, time::timeout};

const UNKNOWN_OWNER: &str = "unknown";
const SIGNAL_PATIENCE: Duration = Duration::from_secs(30);
/// The copy is only a fallback, so it must not hold the work up.
const COPY_PATIENCE: Duration = Duration::from_secs(3);

/// One worker's writes of one record's copy.
#[derive(Default)]
pub(super) struct Copy {
    /// What the first of them replaces.
    found: OnceCell<Option<Revision>>,
}

impl Copy {
    pub async fn keep(&self, store: &Store, record: &Record, revision: &Revision) {
        let kept = async {
            let found = self.found.get_or_try_init(|| revision_of_copy(store, &record.id)).await?;
            store.write_as(revision, (COPIES, &record.id), record, found.as_ref()).await
        };
        if record.is_rollout() && !matches!(timeout(COPY_PATIENCE, kept).await, Ok(Ok(()))) {
            tracing::warn!(rollout = record.id, "the record's copy is behind");
        }
    }
}

async fn revision_of_copy(store: &Store, id: &str) -> Call<Option<Revision>> {
    let copy = store.inspect::<IgnoredAny>(COPIES, id).await?;
    Ok(copy.map(|copy| copy.map_or_else(|it| it.item.revision, |it| it.revision)))
}

/// It holds a signed URL, so it goes with its record.
pub(super) async fn drop_copy(store: &Store, id: &str) -> Call<()> {
    match revision_of_copy(store, id).await?.filter(|revision| !revision.writer.is_empty()) {
        Some(revision) => store.remove(COPIES, id, &revision).await,
        None => Ok(()),
    }
}

/// The open records, after each damaged one has been replaced by one that a worker can end.
/// What stays unreadable is in a newer format, or could not be replaced yet.
pub(super) async fn open_records(services: &Services) -> Call<Listing<Record>> {
    let listing = services.store.list(OPEN).await?;
    if listing.unreadable.is_empty() {
        return Ok(listing);
    }
    for unreadable in &listing.unreadable {
        if let Err(error) = salvage(services, unreadable).await {
            tracing::error!(%error, "an unreadable record stays as it is for now");
        }
    }
    services.store.list(OPEN).await
}

async fn salvage(services: &Services, unreadable: &Unreadable) -> Call<()> {
    let (store, id, now) = (&services.store, &unreadable.item.key, services.now());
    let cause = unreadable.error.cause().about([format!("Rollout/{id}")]);
    let copy = store.inspect::<Record>(COPIES, id).await?.and_then(Result::ok).map(|it| it.value);
    let lost = || {
        let why = "its record cannot be read".to_owned();
        cause.clone().ends(Status::Failed).leaving("its groups", [Leftover::Unchecked { why }])
    };
    match copy {
        // The newer version may have moved on, so the copy is good only for telling the stack.
        Some(mut record) if unreadable.is_newer() => {
            record.conclude(lost());
            if let Some((url, body)) = verdict::message(&record) {
                deliver(&*services.courier, &url, &body, SIGNAL_PATIENCE).await?;
            }
            drop_copy(store, id).await
        }
        None if unreadable.is_newer() => Ok(()),
        Some(record) => {
            services.remote().ask_to_stop(id, &cause).await?;
            // Its last worker may not have noticed yet.
            let expires = now + LEASE_LENGTH;
            let lease = Some(Lease { expires, stops_at: expires, pinned_by: None });
            store.replace_damaged(&unreadable.item, &Record { lease, ..record }).await
        }
        None => {
            let mut record = Record::unplanned(id.clone(), UNKNOWN_OWNER, now, Order::default());
            record.conclude(lost());
            store.replace_damaged(&unreadable.item, &record).await
        }
    }
}
