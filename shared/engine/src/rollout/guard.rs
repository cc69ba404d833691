//! One worker's hold on one record: the lease, and every write under it.

use super::{
    copy::{Copy, drop_copy},
    engine::Engine,
    history::Chunk,
    store::{OPEN, Stored},
};
use crate::informer::lock;
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    Cause, Directive, NodeEvent, Progress, clip,
    health::Entries,
    rollout::{
        Control, HistoryEvent, LEASE_LENGTH, LONGEST_FREEZE, Lease, Record, StepState,
        WRITE_MARGIN, directive,
    },
};
use noderoll_ports::{
    Call, CallError, Fault, Fence, Journal, LeaseLost, WriteGuard, stack::Revision,
};
use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};
use tokio::{sync::watch, time::sleep};

/// How long an outside write can still land after its caller was dropped.
const WRITE_IN_FLIGHT: SignedDuration = SignedDuration::from_secs(10);
const SAVE_FOLLOWS: Duration = Duration::from_millis(50);
const BLOCKER_BYTES: usize = 600;

/// No lock is held over an await: writes may overlap, and their serial numbers order them.
pub struct LeaseGuard<'a> {
    pub engine: &'a Engine,
    pub id: String,
    stops_at: Timestamp,
    /// What the record's first write replaces.
    taken_from: Revision,
    held: Mutex<Held>,
    copy: Copy,
    pub(super) history: Mutex<Option<Chunk>>,
    write_guards: WriteGuard,
    directive: watch::Sender<Directive>,
}

struct Held {
    record: Record,
    revision: Revision,
    /// The expiry that the table is known to hold.
    expires: Timestamp,
    /// The serial of the last write that is known to have arrived.
    confirmed: u64,
    /// The serial of the last write that was sent without a write guard.
    last_unguarded: u64,
    last_fence: Option<Timestamp>,
    control: Control,
    why_stopped: Option<Cause>,
    unsent: Vec<HistoryEvent>,
}

impl<'a> LeaseGuard<'a> {
    /// `None` if another worker got there first.
    pub async fn take(
        engine: &'a Engine,
        mut stored: Stored<Record>,
        stops_at: Timestamp,
    ) -> Call<Option<Self>> {
        stored.value.resume(engine.now());
        let control = engine.store.binding_control(&stored.value.id).await?;
        let guard = Self {
            engine,
            id: stored.value.id.clone(),
            stops_at,
            taken_from: stored.revision,
            copy: Copy::default(),
            history: Mutex::default(),
            held: Mutex::new(Held {
                record: stored.value,
                revision: engine.store.first_revision(),
                expires: Timestamp::MIN,
                confirmed: 0,
                last_unguarded: 0,
                last_fence: None,
                control,
                why_stopped: None,
                unsent: Vec::new(),
            }),
            write_guards: WriteGuard::default(),
            directive: watch::Sender::new(Directive::Proceed),
        };
        guard.obey(None);
        match guard.put(Some(engine.now() + LEASE_LENGTH)).await {
            Err(error) if error.fault == Fault::Conflict => Ok(None),
            written => written.map(|()| Some(guard)),
        }
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        lock(&self.held)
    }

    pub fn read<T>(&self, look: impl FnOnce(&Record) -> T) -> T {
        look(&self.held().record)
    }

    /// Changes and stores the record, which also renews the lease.
    pub async fn write(&self, change: impl FnOnce(&mut Record)) -> Result<(), LeaseLost> {
        // After a long sleep, as of a laptop, the watches are stale and the group's Lease may have
        // passed on. So the step starts again from what is stored.
        if self.engine.now() > self.held().expires + LONGEST_FREEZE {
            return Err(LeaseLost);
        }
        change(&mut self.held().record);
        // The directive depends on the step, so a new step must not see the old one's.
        self.obey(None);
        self.put(Some(self.engine.now() + LEASE_LENGTH)).await.map_err(|error| self.give_up(&error))
    }

    fn give_up(&self, error: &CallError) -> LeaseLost {
        tracing::warn!(rollout = self.id, %error, "giving up the lease");
        LeaseLost
    }

    fn step(&self) -> usize {
        self.read(|record| record.steps.iter().filter(|step| step.done).count())
    }

    /// As [`Self::write`], for a change that ending the rollout in order would depend on.
    pub async fn save(&self, change: impl FnOnce(&mut Record)) -> Result<(), LeaseLost> {
        self.write(change).await?;
        let (record, revision) = self.latest();
        self.copy.keep(&self.engine.store, &record, &revision).await;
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
            held.record.attended = Some(self.engine.now());
            let guarded_by = self.write_guards.is_shared().then(|| self.engine.worker_id.clone());
            if guarded_by.is_none() {
                held.last_unguarded = held.revision.serial;
            }
            held.record.lease =
                expires.map(|expires| Lease { expires, stops_at: self.stops_at, guarded_by });
            (held.record.clone(), held.revision.clone())
        };
        let store = &self.engine.store;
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
        // After a freeze, a guarded write leaves long after its fence.
        let last_sent =
            if self.is_guarded() { Some(self.engine.now()) } else { self.held().last_fence };
        let lands_by = last_sent.filter(|_| cut_short).map(|at| at + WRITE_IN_FLIGHT);
        if let Err(error) = self.put(lands_by).await {
            tracing::warn!(rollout = self.id, %error, "the lease is left to expire");
        }
    }

    pub async fn close(&self) -> Call<()> {
        let (record, revision) = self.latest();
        if record.is_rollout() {
            self.engine.store.archive(record).await?;
            drop_copy(&self.engine.store, &self.id).await?;
        }
        self.engine.store.remove(OPEN, &self.id, &revision).await
    }

    /// Returns once the lease guards no write, and no save has come to drop the guard.
    pub async fn idle_write_guard(&self) {
        loop {
            self.write_guards.let_go().await;
            sleep(SAVE_FOLLOWS).await;
            if self.is_guarded() && !self.write_guards.is_shared() {
                return;
            }
        }
    }

    fn is_guarded(&self) -> bool {
        let held = self.held();
        held.confirmed > held.last_unguarded
    }

    /// Works out the directive again, with `control` if it is newly read.
    pub fn obey(&self, control: Option<Control>) {
        let mut held = self.held();
        if let Some(control) = control {
            held.control = control;
        }
        held.record.steering = held.control.steering.clone();
        let (now_in_force, why) = directive(&held.record, &held.control, self.engine.now());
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
        let (mut held, at) = (self.held(), self.engine.now());
        let earlier = std::mem::replace(&mut held.record.progress, progress.clone());
        if (earlier.phase, earlier.replaced) != (progress.phase, progress.replaced) {
            held.record.progressed = at;
        }
        if earlier != progress {
            let group = current_group(&held.record);
            let new_phase = earlier.phase != progress.phase;
            let step = held.record.steps.iter().position(|step| !step.done);
            held.unsent.push(HistoryEvent::Progress { at, group, step, progress, new_phase });
        }
    }

    /// The oldest `most` of the events that the history lacks.
    pub fn unsent(&self, most: usize) -> Vec<HistoryEvent> {
        self.held().unsent.iter().take(most).cloned().collect()
    }

    pub fn mark_sent(&self, count: usize) {
        self.held().unsent.drain(..count);
    }

    /// The journal for a driver whose state `wrap` turns into the record's `step_state`.
    pub fn journal<S>(&self, wrap: fn(Box<S>) -> StepState) -> StepJournal<'_, S> {
        StepJournal { guard: self, wrap }
    }
}

fn current_group(record: &Record) -> String {
    record.step().map(|step| step.group.to_string()).unwrap_or_default()
}

pub struct StepJournal<'a, S> {
    guard: &'a LeaseGuard<'a>,
    wrap: fn(Box<S>) -> StepState,
}

#[async_trait]
impl<S: Clone + Sync> Journal<S> for StepJournal<'_, S> {
    async fn save(&self, state: &S) -> Result<(), LeaseLost> {
        let work = (self.wrap)(Box::new(state.clone()));
        self.guard.save(|record| record.set_step_state(work)).await
    }

    async fn add_to_baseline(&self, entries: &Entries) -> Result<(), LeaseLost> {
        let LeaseGuard { engine, id, .. } = self.guard;
        let written = engine.store.append_baseline(id, self.guard.step(), entries).await;
        written.map_err(|error| self.guard.give_up(&error))
    }

    async fn baseline(&self) -> Result<Result<Vec<Entries>, Cause>, LeaseLost> {
        let LeaseGuard { engine, id, .. } = self.guard;
        match engine.store.baseline(id, self.guard.step()).await {
            Err(error) if error.fault != Fault::Unreadable => Err(self.guard.give_up(&error)),
            read => Ok(read.map_err(|error| error.cause())),
        }
    }

    fn directive(&self) -> watch::Receiver<Directive> {
        self.guard.directive.subscribe()
    }

    fn report(&self, progress: Progress, events: Vec<NodeEvent>) {
        self.guard.report(progress);
        let group = self.guard.read(current_group);
        let events =
            events.into_iter().map(|event| HistoryEvent::Node { group: group.clone(), event });
        self.guard.held().unsent.extend(events);
    }
}

#[async_trait]
impl<S> Fence for StepJournal<'_, S> {
    async fn check(&self) -> Result<(), LeaseLost> {
        let guard = self.guard;
        while guard.held().expires < guard.engine.now() + WRITE_MARGIN {
            guard.write(|_| ()).await?;
        }
        guard.held().last_fence = Some(guard.engine.now());
        Ok(())
    }

    /// Returns once the table holds a guarded lease. The first write after the last guard lifts that.
    async fn guard_write(&self) -> Result<WriteGuard, LeaseLost> {
        let write_guard = self.guard.write_guards.clone();
        while !self.guard.is_guarded() {
            self.guard.write(|_| ()).await?;
        }
        self.check().await.map(|()| write_guard)
    }
}
