//! One worker's hold on one record: the lease, and every write under it.

use super::{
    Services, salvage,
    store::{OPEN, Stored},
};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    health::Entries,
    outcome::Cause,
    progress::{Directive, NodeEvent, Progress},
    rollout::{Control, Happening, LEASE_LENGTH, Lease, Record, WRITE_MARGIN, Work, directive},
    text::clip,
};
use noderoll_ports::{Call, CallError, Fault, Journal, LeaseLost, Pinned, stack::Revision};
use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};
use tokio::{sync::watch, time::sleep};

/// How long an outside write can still land after its caller was dropped.
const WRITE_IN_FLIGHT: SignedDuration = SignedDuration::from_secs(10);
const SAVE_FOLLOWS: Duration = Duration::from_millis(50);
const BLOCKER_BYTES: usize = 600;

/// No lock is held over an await: writes may overlap, and their serial numbers order them.
pub struct Tenure<'a> {
    pub services: &'a Services,
    pub id: String,
    stops_at: Timestamp,
    /// What the record's first write replaces.
    taken_from: Revision,
    held: Mutex<Held>,
    copy: salvage::Copy,
    pins: Pinned,
    directive: watch::Sender<Directive>,
}

struct Held {
    record: Record,
    revision: Revision,
    /// The expiry that the table is known to hold.
    expires: Timestamp,
    /// The serial of the last write that is known to have arrived.
    confirmed: u64,
    /// The serial of the last write that was sent without a pin.
    last_unpinned: u64,
    last_fence: Option<Timestamp>,
    control: Control,
    why_stopped: Option<Cause>,
    unsent: Vec<Happening>,
}

impl<'a> Tenure<'a> {
    /// `None` if another worker got there first.
    pub async fn take(
        services: &'a Services,
        stored: Stored<Record>,
        stops_at: Timestamp,
    ) -> Call<Option<Self>> {
        let control = services.store.binding_control(&stored.value.id).await?;
        let tenure = Self {
            services,
            id: stored.value.id.clone(),
            stops_at,
            taken_from: stored.revision,
            copy: salvage::Copy::default(),
            held: Mutex::new(Held {
                record: stored.value,
                revision: services.store.first_revision(),
                expires: Timestamp::MIN,
                confirmed: 0,
                last_unpinned: 0,
                last_fence: None,
                control,
                why_stopped: None,
                unsent: Vec::new(),
            }),
            pins: Pinned::default(),
            directive: watch::Sender::new(Directive::Proceed),
        };
        tenure.obey(None);
        match tenure.put(Some(services.now() + LEASE_LENGTH)).await {
            Err(error) if error.fault == Fault::Conflict => Ok(None),
            written => written.map(|()| Some(tenure)),
        }
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read<T>(&self, look: impl FnOnce(&Record) -> T) -> T {
        look(&self.held().record)
    }

    /// Changes and stores the record, which also renews the lease.
    pub async fn write(&self, change: impl FnOnce(&mut Record)) -> Result<(), LeaseLost> {
        change(&mut self.held().record);
        // The directive depends on the stage, so a new stage must not see the old one's.
        self.obey(None);
        self.put(Some(self.services.now() + LEASE_LENGTH))
            .await
            .map_err(|error| self.give_up(&error))
    }

    fn give_up(&self, error: &CallError) -> LeaseLost {
        tracing::warn!(rollout = self.id, %error, "giving up the lease");
        LeaseLost
    }

    fn step(&self) -> usize {
        self.read(|record| record.stages.iter().filter(|stage| stage.done).count())
    }

    /// As [`Self::write`], for a change that ending the rollout in order would depend on.
    pub async fn save(&self, change: impl FnOnce(&mut Record)) -> Result<(), LeaseLost> {
        self.write(change).await?;
        let (record, revision) = self.latest();
        self.copy.keep(&self.services.store, &record, &revision).await;
        Ok(())
    }

    fn latest(&self) -> (Record, Revision) {
        let held = self.held();
        (held.record.clone(), held.revision.clone())
    }

    async fn put(&self, expires: Option<Timestamp>) -> Call<()> {
        let (record, revision) = {
            let mut held = self.held();
            held.revision.serial += 1;
            let pinned_by =
                self.pins.is_shared().then(|| self.services.invocation.request_id.clone());
            if pinned_by.is_none() {
                held.last_unpinned = held.revision.serial;
            }
            held.record.lease =
                expires.map(|expires| Lease { expires, stops_at: self.stops_at, pinned_by });
            (held.record.clone(), held.revision.clone())
        };
        let store = &self.services.store;
        match store.write_as(&revision, (OPEN, &self.id), &record, Some(&self.taken_from)).await {
            // A later write of ours may have overtaken this one, and it holds the same changes.
            Err(error) if error.fault == Fault::Conflict => {
                let stored = store.read::<Record>(OPEN, &self.id).await?;
                stored.filter(|stored| stored.revision.writer == revision.writer).ok_or(error)?;
            }
            written => written?,
        }
        let mut held = self.held();
        held.expires = expires.map_or(Timestamp::MIN, |expires| expires.max(held.expires));
        held.confirmed = held.confirmed.max(revision.serial);
        Ok(())
    }

    /// Lets the next worker in. `cut_short` says that an outside write may be on its way.
    pub async fn release(self, cut_short: bool) {
        // After a freeze, a pinned write leaves long after its fence.
        let last_sent =
            if self.is_pinned() { Some(self.services.now()) } else { self.held().last_fence };
        let lands_by = last_sent.filter(|_| cut_short).map(|at| at + WRITE_IN_FLIGHT);
        if let Err(error) = self.put(lands_by).await {
            tracing::warn!(rollout = self.id, %error, "the lease is left to expire");
        }
    }

    pub async fn close(&self) -> Call<()> {
        let (record, revision) = self.latest();
        if record.is_rollout() {
            self.services.store.archive(record).await?;
            salvage::drop_copy(&self.services.store, &self.id).await?;
        }
        self.services.store.remove(OPEN, &self.id, &revision).await
    }

    /// Returns once the lease outlasts one outside write.
    async fn fence(&self) -> Result<(), LeaseLost> {
        while self.held().expires < self.services.now() + WRITE_MARGIN {
            self.write(|_| ()).await?;
        }
        self.held().last_fence = Some(self.services.now());
        Ok(())
    }

    /// Returns once the table holds a pinned lease. The first write after the last pin unpins it.
    async fn pin(&self) -> Result<Pinned, LeaseLost> {
        let pin = self.pins.clone();
        while !self.is_pinned() {
            self.write(|_| ()).await?;
        }
        self.fence().await?;
        Ok(pin)
    }

    /// Returns once the lease is pinned for no write, and no save has come to unpin it.
    pub async fn idle_pin(&self) {
        loop {
            self.pins.let_go().await;
            sleep(SAVE_FOLLOWS).await;
            if self.is_pinned() && !self.pins.is_shared() {
                return;
            }
        }
    }

    fn is_pinned(&self) -> bool {
        let held = self.held();
        held.confirmed > held.last_unpinned
    }

    /// Works out the directive again, with `control` if it is newly read.
    pub fn obey(&self, control: Option<Control>) {
        let mut held = self.held();
        if let Some(control) = control {
            held.control = control;
        }
        let (now_in_force, why) = directive(&held.record, &held.control, self.services.now());
        held.why_stopped = why;
        self.directive.send_if_modified(|old| std::mem::replace(old, now_in_force) != now_in_force);
    }

    pub fn directive(&self) -> Directive {
        *self.directive.borrow()
    }

    pub fn why_stopped(&self) -> Option<Cause> {
        self.held().why_stopped.clone()
    }

    pub fn report(&self, mut progress: Progress) {
        progress.blocker = progress.blocker.map(|blocker| clip(&blocker, BLOCKER_BYTES));
        let (mut held, at) = (self.held(), self.services.now());
        let earlier = std::mem::replace(&mut held.record.progress, progress.clone());
        if (earlier.phase, earlier.replaced) != (progress.phase, progress.replaced) {
            held.record.progressed = at;
        }
        if earlier != progress {
            let group = current_group(&held.record);
            let new_phase = earlier.phase != progress.phase;
            held.unsent.push(Happening::Progress { at, group, progress, new_phase });
        }
    }

    pub fn unsent(&self) -> Vec<Happening> {
        self.held().unsent.clone()
    }

    pub fn mark_sent(&self, count: usize) {
        self.held().unsent.drain(..count);
    }

    /// The journal for a driver whose state `wrap` turns into the record's work.
    pub fn journal<S>(&self, wrap: fn(Box<S>) -> Work) -> StageJournal<'_, S> {
        StageJournal { tenure: self, wrap }
    }
}

fn current_group(record: &Record) -> String {
    record.stage().map(|stage| stage.group.to_string()).unwrap_or_default()
}

pub struct StageJournal<'a, S> {
    tenure: &'a Tenure<'a>,
    wrap: fn(Box<S>) -> Work,
}

#[async_trait]
impl<S: Clone + Sync> Journal<S> for StageJournal<'_, S> {
    async fn save(&self, state: &S) -> Result<(), LeaseLost> {
        let work = (self.wrap)(Box::new(state.clone()));
        self.tenure.save(|record| record.set_work(work)).await
    }

    async fn add_to_baseline(&self, entries: &Entries) -> Result<(), LeaseLost> {
        let Tenure { services, id, .. } = self.tenure;
        let written = services.store.append_baseline(id, self.tenure.step(), entries).await;
        written.map_err(|error| self.tenure.give_up(&error))
    }

    async fn baseline(&self) -> Result<Result<Vec<Entries>, Cause>, LeaseLost> {
        let Tenure { services, id, .. } = self.tenure;
        match services.store.baseline(id, self.tenure.step()).await {
            Err(error) if error.fault != Fault::Unreadable => Err(self.tenure.give_up(&error)),
            read => Ok(read.map_err(|error| error.cause())),
        }
    }

    async fn fence(&self) -> Result<(), LeaseLost> {
        self.tenure.fence().await
    }

    async fn pin(&self) -> Result<Pinned, LeaseLost> {
        self.tenure.pin().await
    }

    fn directive(&self) -> watch::Receiver<Directive> {
        self.tenure.directive.subscribe()
    }

    fn report(&self, progress: Progress) {
        self.tenure.report(progress);
    }

    fn note(&self, event: NodeEvent) {
        let mut held = self.tenure.held();
        let group = current_group(&held.record);
        held.unsent.push(Happening::Node { group, event });
    }
}
