//! Ends a rollout whose record cannot be read, from a copy of that record.

use super::store::{COPIES, Store, Unreadable};
use noderoll_core::{
    Cause, Leftover, Outcome, Status,
    rollout::{LEASE_LENGTH, Lease, Record, RolloutSpec},
};
use noderoll_ports::Call;

const UNKNOWN_OWNER: &str = "unknown";

fn cause(unreadable: &Unreadable) -> Cause {
    unreadable.error.cause().about([format!("Rollout/{}", unreadable.item.key)])
}

/// The outcome of a rollout that nobody can clean up after.
pub(crate) fn lost(unreadable: &Unreadable) -> Outcome {
    let why = "its record cannot be read".to_owned();
    cause(unreadable).ends(Status::Failed).leaving("its groups", [Leftover::Unchecked { why }])
}

/// Puts a record that a worker can end in the place of a damaged one.
pub(crate) async fn replace_damaged(store: &Store, damaged: &Unreadable) -> Call<()> {
    let (id, now) = (&damaged.item.key, store.clock.now());
    let record = match store.inspect::<Record>(COPIES, id).await?.and_then(Result::ok) {
        Some(copy) => {
            store.ask_to_stop(id, &cause(damaged)).await?;
            // Its last worker may not have noticed yet.
            let expires = now + LEASE_LENGTH;
            Record {
                lease: Some(Lease { expires, stops_at: expires, guarded_by: None }),
                ..copy.value
            }
        }
        None => {
            let mut record =
                Record::unplanned(id.clone(), UNKNOWN_OWNER, now, RolloutSpec::default());
            record.conclude(lost(damaged));
            record
        }
    };
    store.replace_damaged(&damaged.item, &record).await
}
