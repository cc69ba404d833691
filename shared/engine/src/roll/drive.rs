//! The loop: observe, decide, save, act.

use super::{
    act::{Actor, reply_to},
    drains::{Drains, drains},
    leases::Leases,
    observe::Observer,
    resolve::replicas,
    watch::{Lookout, Watches},
};
use crate::{
    drain::{Drainer, Fenced},
    mirror::Bell,
};
use jiff::Timestamp;
use noderoll_core::{
    kube::Text,
    outcome::Outcome,
    progress::Directive,
    roll::{
        Memory, News, Plan, Reply, Setback, State, Tenure, View, acknowledge, decide, decide_unseen,
    },
    text::clip,
};
use noderoll_ports::{Call, CallError, Fault, Journal, LeaseLost, cloud::Cloud, cluster::Cluster};
use std::time::Duration;
use tokio::{
    sync::watch::Receiver,
    time::{Instant, sleep, sleep_until, timeout},
};

/// Between turns that each follow from the last.
const STEP: Duration = Duration::from_millis(20);
/// Between other turns. Each reads the whole group, so a large one is read less often.
const SPACING: Duration = Duration::from_millis(250);
const SPACING_PER_ROOT_OF_MEMBERS: Duration = Duration::from_millis(30);
/// Members that cost nothing to read.
const SMALL: u32 = 20;
/// After this many actions, more are likely to be due.
const BUSY_TURN: usize = 25;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// A refused call is not made in every turn, and must not be forgotten in between.
const REFUSAL_STANDS: Duration = Duration::from_secs(20);
const FIRST_LISTING: Duration = Duration::from_secs(60);
const SETBACK_BYTES: usize = 400;

/// Rolls the group, and returns once it is whole again or the outcome says what is left.
///
/// The future can be dropped at any await, and started again from the last saved state.
pub async fn drive(
    cloud: &Cloud,
    drainer: &Drainer,
    lookout: &Lookout,
    rollout: &str,
    state: State,
    journal: &dyn Journal<State>,
) -> Result<Outcome, LeaseLost> {
    let baseline = if state.has_begun() { journal.baseline().await? } else { Ok(Vec::new()) };
    let bell = Bell::default();
    let watches = lookout.watch(drainer.cluster(), &state.spec.group, &bell);
    let drainer = &watches.feed(drainer);
    let (drains, runner) = drains();
    let fence = Fenced(journal);
    let mut driver = Driver {
        cloud,
        drainer,
        rollout,
        journal,
        directive: journal.directive(),
        bell: &bell,
        leases: Leases::new(drainer.cluster(), &*cloud.clock, rollout, &state.spec),
        list_nodes: watches.is_second_hand,
        watches,
        observer: Observer::default(),
        drains,
        memory: Memory::resuming(&state, baseline),
        read_replicas: Vec::new(),
        saved: state.clone(),
        state,
        members: 0,
        read_at: Timestamp::UNIX_EPOCH,
        setback: None,
        backoff: Duration::ZERO,
    };
    tokio::select! {
        biased;
        outcome = driver.run() => outcome,
        lost = runner.run(drainer, &*cloud.clock, &fence, &bell) => Err(lost),
    }
}

struct Driver<'a> {
    cloud: &'a Cloud,
    drainer: &'a Drainer,
    rollout: &'a str,
    journal: &'a dyn Journal<State>,
    directive: Receiver<Directive>,
    bell: &'a Bell,
    leases: Leases<'a>,
    watches: Watches,
    observer: Observer,
    drains: Drains,
    memory: Memory,
    state: State,
    saved: State,
    list_nodes: bool,
    read_replicas: Vec<Text>,
    members: u32,
    read_at: Timestamp,
    /// With the moment at which it stops being reported.
    setback: Option<(Setback, Instant)>,
    backoff: Duration,
}

fn setback(error: &CallError) -> Setback {
    let text = clip(error.to_string().trim_end_matches('.'), SETBACK_BYTES);
    let lasting = !error.is_temporary() && error.fault != Fault::Conflict;
    Setback { text: format!("{text}."), lasting }
}

impl Driver<'_> {
    async fn run(&mut self) -> Result<Outcome, LeaseLost> {
        let listed = async {
            while self.state.outcome().is_none() && self.watches.lock().is_starting() {
                self.bell.rung().await;
            }
        };
        // Without it the first turn would take a slow listing for an outage.
        timeout(FIRST_LISTING, listed).await.ok();
        loop {
            if let Some(outcome) = self.state.outcome().cloned() {
                self.leases.release(self.state.undo(), self.journal).await?;
                return Ok(outcome);
            }
            let started = Instant::now();
            let (plan, unread) = self.plan().await?;
            self.journal.report(plan.progress.clone());
            plan.events.iter().for_each(|event| self.journal.note(event.clone()));
            if let Some(changes) = self.memory.baseline.take_unsaved() {
                self.journal.add_to_baseline(&changes).await?;
            }
            self.save().await?;
            self.leases.carry(self.state.undo(), self.journal).await?;
            let (progressed, failed) = self.act(&plan).await?;
            self.save().await?;
            if self.state.outcome().is_none() {
                self.pause(&plan, started, progressed, failed.or(unread)).await;
            }
        }
    }

    async fn save(&mut self) -> Result<(), LeaseLost> {
        if self.state != self.saved {
            self.journal.save(&self.state).await?;
            self.saved.clone_from(&self.state);
        }
        Ok(())
    }

    /// Also gives the error that kept something from being read.
    async fn plan(&mut self) -> Result<(Plan, Option<CallError>), LeaseLost> {
        let cluster = self.drainer.cluster();
        let (tenure, mut blind) = match self.leases.hold(self.journal).await? {
            Ok(tenure) => (tenure, self.watches.lock().error().cloned()),
            Err(error) => (Tenure::Unknown(setback(&error).text), Some(error)),
        };
        let mut listed = false;
        if self.list_nodes && blind.is_none() {
            blind = self.watches.list_nodes(cluster).await.err();
            listed = blind.is_none();
        }
        let visible = blind.is_none().then_some(cluster);
        let unread = match visible {
            Some(cluster) => self.read_details(cluster).await.err(),
            None => None,
        };
        self.read_at = self.cloud.clock.now();
        let reading = self.observer.read(self.cloud, visible, &self.watches, &self.state).await;

        let watched = self.watches.lock();
        let blind = blind.or_else(|| watched.error().cloned());
        let why_blind = blind.as_ref().map(setback);
        let standing = self.setback.as_ref().map(|(setback, _)| setback);
        let (now, directive) = (self.cloud.clock.now(), *self.directive.borrow_and_update());
        self.drains.report_to(&mut self.memory.drains);
        let plan = match &reading {
            Err(error) => {
                decide_unseen(&mut self.state, &mut self.memory, now, directive, &setback(error))
            }
            Ok(reading) => {
                self.members = reading.group.members.len() as u32;
                let observer = &self.observer;
                let view = View {
                    now,
                    read_at: self.read_at,
                    rollout: self.rollout,
                    directive,
                    tenure: &tenure,
                    inherited: &self.leases.undo,
                    setback: why_blind.as_ref().filter(|why| why.lasting).or(standing),
                    group: &reading.group,
                    launches: observer.launches.as_ref().map(|(_, goal)| goal),
                    asked: reading.asked.as_ref(),
                    instances: &observer.instances,
                    ended: &observer.ended,
                    warm_pool: &reading.warm_pool,
                    activities: reading.activities.as_deref(),
                    refresh: observer.refresh.as_deref(),
                    firing: &observer.firing,
                    targets: &reading.targets,
                    balancer_seconds: observer.balancer_seconds,
                    cluster: match &why_blind {
                        Some(why) => Err(&why.text),
                        None if watched.is_starting() => Err("Kubernetes is still being listed."),
                        None => Ok(&watched.census),
                    },
                    listed,
                    api_servers: &reading.api_servers,
                };
                decide(&mut self.state, &mut self.memory, &view)
            }
        };
        drop(watched);
        let interest = if plan.follow_pods { News::Workloads } else { News::Nodes };
        self.watches.heed(interest, reading.as_ref().ok().map(|reading| &reading.group));
        self.drains.follow(&mut self.memory.drains, self.state.drain_options());
        self.read_replicas.clone_from(&plan.read_replicas);
        self.list_nodes = plan.list_nodes || (self.list_nodes && !listed);
        Ok((plan, reading.err().or(blind).or(unread)))
    }

    /// What the health check needs and no watch brings.
    async fn read_details(&mut self, cluster: &dyn Cluster) -> Call<()> {
        self.watches.refresh(cluster, self.cloud.clock.now()).await?;
        for workload in std::mem::take(&mut self.read_replicas) {
            self.memory.baseline.lower(&workload, replicas(cluster, &workload).await?);
        }
        Ok(())
    }

    /// Gives whether anything was done, and the error that most needs reporting.
    async fn act(&mut self, plan: &Plan) -> Result<(bool, Option<CallError>), LeaseLost> {
        let actor = Actor {
            cloud: self.cloud,
            drainer: self.drainer,
            fence: &Fenced(self.journal),
            watches: &self.watches,
            spec: &self.state.spec,
            read_at: self.read_at,
        };
        let results = actor.carry_out(&plan.actions).await?;
        let now = self.cloud.clock.now();
        let (mut progressed, mut errors) = (false, Vec::new());
        for (action, result) in plan.actions.iter().zip(results) {
            let (reply, error) = reply_to(action, result);
            progressed |= reply == Reply::Done;
            errors.extend(error);
            if let Some(event) = acknowledge(&mut self.state, &mut self.memory, action, reply, now)
            {
                self.journal.note(event);
            }
        }
        Ok((progressed, errors.into_iter().min_by_key(|error| !setback(error).lasting)))
    }

    async fn pause(
        &mut self,
        plan: &Plan,
        started: Instant,
        progressed: bool,
        error: Option<CallError>,
    ) {
        let now = Instant::now();
        self.setback.take_if(|(_, until)| now >= *until);
        if let Some(error) = error {
            tracing::warn!(%error, group = self.state.spec.group, "trying again");
            let setback = setback(&error);
            let stands = if setback.lasting { REFUSAL_STANDS } else { Duration::ZERO };
            if setback.lasting || self.setback.is_none() {
                self.setback = Some((setback, now + stands));
            }
            let last = if progressed { Duration::ZERO } else { self.backoff };
            self.backoff = (last * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
            return sleep(self.backoff).await;
        }
        self.backoff = Duration::ZERO;
        let for_size = SPACING_PER_ROOT_OF_MEMBERS * self.members.saturating_sub(SMALL).isqrt();
        if progressed || plan.recheck.is_zero() {
            // A turn that did little is no reason to read a large group again at once.
            let did_little = (1..BUSY_TURN).contains(&plan.actions.len());
            return sleep(if did_little { STEP + for_size } else { STEP }).await;
        }
        let recheck = if plan.actions.is_empty() { plan.recheck } else { Duration::ZERO };
        tokio::select! {
            biased;
            Ok(()) = self.directive.changed() => return,
            () = self.bell.rung() => {}
            () = sleep(recheck) => {}
        }
        sleep_until(started + SPACING + for_size).await;
    }
}
