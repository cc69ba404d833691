//! Lists the open records, and sees that no stack waits for one that cannot be read.

use super::{chain, host::StackHost, verdict};
use crate::rollout::{
    drop_copy, lost, replace_damaged,
    store::{COPIES, Listing, OPEN, Unreadable},
};
use noderoll_cfn::deliver;
use noderoll_core::rollout::Record;
use noderoll_ports::Call;
use std::time::Duration;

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
    let (store, id) = (&host.store, &unreadable.item.key);
    if !unreadable.is_newer() {
        return replace_damaged(store, unreadable).await;
    }
    // The newer version may have moved on, so the copy is good only for telling the stack.
    let Some(Ok(copy)) = store.inspect::<Record>(COPIES, id).await? else { return Ok(()) };
    let mut record = copy.value;
    record.conclude(lost(unreadable));
    if let Some((url, body)) = verdict::message(&record) {
        deliver(&*host.courier, &url, &body, SIGNAL_PATIENCE).await?;
    }
    chain::conclude(host, &record, SIGNAL_PATIENCE).await?;
    drop_copy(store, id).await
}
