//! Ends a rollout whose record cannot be read, from a copy of that record.

use super::{host::StackHost, verdict};
use crate::rollout::{
    drop_copy,
    store::{COPIES, Listing, OPEN, Unreadable},
};
use noderoll_cfn::deliver;
use noderoll_core::{
    Leftover, Status,
    rollout::{LEASE_LENGTH, Lease, Record, RolloutSpec},
};
use noderoll_ports::Call;
use std::time::Duration;

const UNKNOWN_OWNER: &str = "unknown";
const SIGNAL_PATIENCE: Duration = Duration::from_secs(30);

/// The open records, after each damaged one has been replaced by one that a worker can end.
/// What stays unreadable is in a newer format, or could not be replaced yet.
pub(super) async fn open_records(host: &StackHost) -> Call<Listing<Record>> {
    let listing = host.store.list(OPEN).await?;
    if listing.unreadable.is_empty() {
        return Ok(listing);
    }
    for unreadable in &listing.unreadable {
        if let Err(error) = salvage(host, unreadable).await {
            tracing::error!(%error, "an unreadable record stays as it is for now");
        }
    }
    host.store.list(OPEN).await
}

async fn salvage(host: &StackHost, unreadable: &Unreadable) -> Call<()> {
    let (store, id, now) = (&host.store, &unreadable.item.key, host.now());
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
                deliver(&*host.courier, &url, &body, SIGNAL_PATIENCE).await?;
            }
            drop_copy(store, id).await
        }
        None if unreadable.is_newer() => Ok(()),
        Some(record) => {
            host.remote().ask_to_stop(id, &cause).await?;
            // Its last worker may not have noticed yet.
            let expires = now + LEASE_LENGTH;
            let lease = Some(Lease { expires, stops_at: expires, guarded_by: None });
            store.replace_damaged(&unreadable.item, &Record { lease, ..record }).await
        }
        None => {
            let mut record =
                Record::unplanned(id.clone(), UNKNOWN_OWNER, now, RolloutSpec::default());
            record.conclude(lost());
            store.replace_damaged(&unreadable.item, &record).await
        }
    }
}
