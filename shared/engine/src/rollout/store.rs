//! What the table holds, and under which keys.

use super::migrate::migrate;
use jiff::SignedDuration;
use noderoll_core::{
    Secret,
    health::Entries,
    rollout::{Control, HistoryEvent, Record, Stop, Waiter},
};
use noderoll_ports::{
    Call, CallError, Clock, Fault, retry_for,
    stack::{Item, Revision, Table},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

pub const FORMAT: u32 = 2;
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(90 * 24);
const PATIENCE: Duration = Duration::from_secs(20);
/// Keeps a history item far below DynamoDB's 400 KB.
pub(super) const EVENTS_PER_ITEM: usize = 100;

/// The same for a baseline item, whose entries take up to 500 bytes each.
const ENTRIES_PER_ITEM: usize = 500;

/// Records by rollout id.
pub const OPEN: &str = "open";
pub const DONE: &str = "done";
pub(crate) const CONTROL: &str = "control";
/// A second copy of each open rollout's record, from which a damaged one is ended in order.
pub(crate) const COPIES: &str = "copies";
/// Items that could not be read, as they were, after something has taken their place.
const DAMAGED: &str = "damaged";
/// The id of the rollout that last began on a group, or for a request of the command.
pub const CLAIMS: &str = "claims";
/// Settings that could not be put back yet, by group.
pub const LEFTOVERS: &str = "leftovers";
/// Drains for scheduled changes that did not get their turn, and wait for the next daily check.
pub(crate) const PUT_OFF: &str = "put-off";
/// The links that wait for a rollout, each under its request's id.
pub(crate) const LINKS: &str = "links";
/// Each custom resource's latest Create or Update.
pub const ATTEMPTS: &str = "attempts";
/// The ids of each custom resource's latest requests, whose records may be yet to come.
pub const REQUESTS: &str = "requests";
/// Each custom resource's groups and settings, for scheduled patching. Format 1 named the key.
pub const SPECS: &str = "orders";

pub struct Stored<T> {
    pub value: T,
    pub revision: Revision,
}

pub struct Unreadable {
    pub item: Item,
    /// Names the item, and says what is wrong with it.
    pub error: CallError,
}

impl Unreadable {
    /// It is not damaged, so it must be left for the version that wrote it.
    pub fn is_newer(&self) -> bool {
        self.item.format > FORMAT
    }
}

pub struct Listing<T> {
    pub stored: Vec<Stored<T>>,
    pub unreadable: Vec<Unreadable>,
}

#[derive(Clone)]
pub struct Store {
    table: Arc<dyn Table>,
    pub clock: Arc<dyn Clock>,
    worker: String,
    writers: Arc<AtomicU64>,
}

impl Store {
    /// `worker` must differ between any two invocations.
    pub fn new(table: Arc<dyn Table>, clock: Arc<dyn Clock>, worker: String) -> Self {
        Self { table, clock, worker, writers: Arc::default() }
    }

    /// With a random name. Lambda's request id would not do: a retry of an event has the same one.
    pub fn for_this_process(table: Arc<dyn Table>, clock: Arc<dyn Clock>) -> Self {
        let worker = format!("{:016x}", RandomState::new().hash_one(clock.now()));
        Self::new(table, clock, worker)
    }

    pub fn first_revision(&self) -> Revision {
        let writer = format!("{}-{}", self.worker, self.writers.fetch_add(1, Ordering::Relaxed));
        Revision { writer, serial: 0 }
    }

    pub async fn read<T: DeserializeOwned>(
        &self,
        partition: &str,
        key: &str,
    ) -> Call<Option<Stored<T>>> {
        self.inspect(partition, key).await?.transpose().map_err(|it| it.error)
    }

    pub(crate) async fn inspect<T: DeserializeOwned>(
        &self,
        partition: &str,
        key: &str,
    ) -> Call<Option<Result<Stored<T>, Box<Unreadable>>>> {
        let item = retry_for(PATIENCE, || self.table.get(partition, key)).await?;
        Ok(item.map(|item| decode(&item).map_err(|error| Box::new(Unreadable { item, error }))))
    }

    pub async fn list<T: DeserializeOwned>(&self, partition: &str) -> Call<Listing<T>> {
        let mut listing = Listing { stored: Vec::new(), unreadable: Vec::new() };
        for item in retry_for(PATIENCE, || self.table.list(partition)).await? {
            match decode(&item) {
                Ok(stored) => listing.stored.push(stored),
                Err(error) => {
                    tracing::error!(%error);
                    listing.unreadable.push(Unreadable { item, error });
                }
            }
        }
        Ok(listing)
    }

    /// For a caller that has nothing to do about the items that cannot be read.
    pub async fn read_all<T: DeserializeOwned>(&self, partition: &str) -> Call<Vec<Stored<T>>> {
        Ok(self.list(partition).await?.stored)
    }

    /// Keeps `item` under `damaged`, and stores `value` in its place unless someone else has.
    pub(crate) async fn replace_damaged(
        &self,
        item: &Item,
        value: &(impl Serialize + Sync),
    ) -> Call<()> {
        let revision = self.first_revision();
        let key = format!("{}/{}/{}", item.partition, item.key, revision.writer);
        let expires = Some(self.clock.now() + KEPT_FOR);
        let kept = Item { partition: DAMAGED.to_owned(), key, revision, expires, ..item.clone() };
        retry_for(PATIENCE, || self.table.put(&kept, None)).await?;
        self.write((&item.partition, &item.key), value, Some(&item.revision)).await.map(drop)
    }

    pub async fn write_as(
        &self,
        revision: &Revision,
        (partition, key): (&str, &str),
        value: &(impl Serialize + Sync),
        replacing: Option<&Revision>,
    ) -> Call<()> {
        let body = serde_json::to_string(value).map_err(|error| {
            CallError::new("storing an item", Fault::Rejected, error.to_string())
        })?;
        let item = Item {
            partition: partition.to_owned(),
            key: key.to_owned(),
            revision: revision.clone(),
            format: FORMAT,
            body: Secret::new(body),
            expires: (![OPEN, SPECS].contains(&partition)).then(|| self.clock.now() + KEPT_FOR),
        };
        retry_for(PATIENCE, || self.table.put(&item, replacing)).await
    }

    /// `false` if someone else wrote first.
    pub async fn write(
        &self,
        place: (&str, &str),
        value: &(impl Serialize + Sync),
        replacing: Option<&Revision>,
    ) -> Call<bool> {
        match self.write_as(&self.first_revision(), place, value, replacing).await {
            Err(error) if error.fault == Fault::Conflict => Ok(false),
            written => written.map(|()| true),
        }
    }

    /// Reads, changes and writes until no one else got in between.
    pub async fn modify<T: Serialize + DeserializeOwned + Sync>(
        &self,
        place: (&str, &str),
        change: impl Fn(Option<T>) -> T,
    ) -> Call<()> {
        loop {
            let stored = self.read::<T>(place.0, place.1).await?;
            let (value, revision) = stored.map(|stored| (stored.value, stored.revision)).unzip();
            if self.write(place, &change(value), revision.as_ref()).await? {
                return Ok(());
            }
        }
    }

    pub async fn remove(&self, partition: &str, key: &str, revision: &Revision) -> Call<()> {
        retry_for(PATIENCE, || self.table.delete(partition, key, &revision.writer)).await
    }

    pub async fn open_records(&self) -> Call<Vec<Record>> {
        self.values(OPEN).await
    }

    pub async fn closed(&self, id: &str) -> Call<Option<Record>> {
        Ok(self.read(DONE, id).await?.map(|stored| stored.value))
    }

    /// A record is copied to `done` before it leaves `open`, so this order cannot miss it.
    pub async fn find(&self, id: &str) -> Call<Option<Record>> {
        match self.read::<Record>(OPEN, id).await?.map(|stored| stored.value) {
            Some(ended) if ended.outcome.is_some() => Ok(Some(ended)),
            // A write that was retried late can open a finished rollout again.
            open => Ok(self.closed(id).await?.or(open)),
        }
    }

    /// Keeps a finished record, without its signed URL.
    pub async fn archive(&self, mut record: Record) -> Call<()> {
        (record.waiter, record.lease) = (Waiter::Nobody, None);
        record.finished = Some(self.clock.now());
        self.write((DONE, &record.id), &record, None).await.map(drop)
    }

    pub async fn control(&self, id: &str) -> Call<Control> {
        Ok(self.read(CONTROL, id).await?.map(|stored| stored.value).unwrap_or_default())
    }

    /// As [`Self::control`], but what cannot be read may have been a stop, and becomes one.
    pub async fn binding_control(&self, id: &str) -> Call<Control> {
        match self.inspect(CONTROL, id).await? {
            None => Ok(Control::default()),
            Some(Ok(stored)) => Ok(stored.value),
            Some(Err(unreadable)) => {
                let stop = Some(Stop::new(self.clock.now(), unreadable.error.cause()));
                self.replace_damaged(&unreadable.item, &Control { stop, ..Control::default() })
                    .await?;
                self.control(id).await
            }
        }
    }

    /// A new place in a rollout's history, after all the earlier ones.
    pub(super) fn history_key(&self) -> String {
        // The serial is padded for keys that are made within one millisecond.
        let serial = self.writers.fetch_add(1, Ordering::Relaxed);
        format!("{:015}-{serial:08}-{}", self.clock.now().as_millisecond(), self.worker)
    }

    /// `step` tells the groups of one rollout apart.
    pub async fn append_baseline(&self, id: &str, step: usize, entries: &Entries) -> Call<()> {
        let entries: Vec<_> = entries.iter().collect();
        // An empty item still says that the baseline was taken.
        for batch in entries.chunks(ENTRIES_PER_ITEM).chain(entries.is_empty().then_some(&[][..])) {
            let batch: BTreeMap<_, _> = batch.iter().copied().collect();
            self.write((&baseline_of(id, step), &self.first_revision().writer), &batch, None)
                .await?;
        }
        Ok(())
    }

    pub async fn baseline(&self, id: &str, step: usize) -> Call<Vec<Entries>> {
        let Listing { stored, mut unreadable } = self.list(&baseline_of(id, step)).await?;
        unreadable
            .pop()
            .map_or(Ok(stored.into_iter().map(|it| it.value).collect()), |it| Err(it.error))
    }

    pub async fn history(&self, id: &str) -> Call<Vec<HistoryEvent>> {
        Ok(self.values::<Vec<HistoryEvent>>(&history_of(id)).await?.concat())
    }

    async fn values<T: DeserializeOwned>(&self, partition: &str) -> Call<Vec<T>> {
        Ok(self.read_all(partition).await?.into_iter().map(|stored| stored.value).collect())
    }
}

fn baseline_of(id: &str, step: usize) -> String {
    format!("baseline/{id}/{step}")
}

pub(super) fn history_of(id: &str) -> String {
    format!("history/{id}")
}

pub fn decode<T: DeserializeOwned>(item: &Item) -> Call<Stored<T>> {
    let place = format!("{}/{}", item.partition, item.key);
    let unreadable =
        |why: String| CallError::new(format!("reading {place}"), Fault::Unreadable, why);
    if item.format > FORMAT {
        return Err(unreadable(format!(
            "it has format {}, and this version reads up to {FORMAT}. Deploy the newer noderoll.",
            item.format
        )));
    }
    // serde's message can quote the body, which holds a signed URL.
    let damaged =
        |_| unreadable("the item is damaged. Only noderoll may write to its table.".to_owned());
    let value = match item.format {
        FORMAT => serde_json::from_str(item.body.expose()),
        older => serde_json::from_str(item.body.expose())
            .and_then(|body| serde_json::from_value(migrate(older, &item.partition, body))),
    };
    Ok(Stored { value: value.map_err(damaged)?, revision: item.revision.clone() })
}
