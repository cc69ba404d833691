//! A second copy of each open record, from which a damaged one is ended in order.

use super::store::{COPIES, Store};
use noderoll_core::rollout::Record;
use noderoll_ports::{Call, stack::Revision};
use serde::de::IgnoredAny;
use std::time::Duration;
use tokio::{sync::OnceCell, time::timeout};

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
pub(crate) async fn drop_copy(store: &Store, id: &str) -> Call<()> {
    match revision_of_copy(store, id).await?.filter(|revision| !revision.writer.is_empty()) {
        Some(revision) => store.remove(COPIES, id, &revision).await,
        None => Ok(()),
    }
}
