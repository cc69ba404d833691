//! One node's drain: cordon, remove the pods, wait for volumes, and prove it.

use super::{Drainer, MovesOff, budgets::Covers, work::PodActor};
use crate::informer::lock;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use jiff::SignedDuration;
use noderoll_core::{
    Code, Finding, after,
    closed_budgets::LASTING_SECONDS,
    drain::{
        Action, Answer, Edit, Eviction, EvictionTracker, Job, NextEvictions, Report, Status,
        Verdict, Why,
    },
    kube::{Kind, Node, Pod},
};
use noderoll_ports::{
    CallError, Fence, LeaseLost, OrAbsent, StepError,
    cluster::{Query, Subject},
    unless_lease_lost,
};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

/// Calls in flight for one node. Moves mostly wait, so they do not count.
const CALLS_AT_ONCE: usize = 16;
/// After this we evict without a view of the budgets. The server enforces them either way.
const BUDGET_LISTING: Duration = Duration::from_secs(5);
const BEFORE_WATCHING_AGAIN: Duration = Duration::from_millis(200);
/// Nobody was there for the end of a drain whose verdict comes this late.
const OVERSLEPT: SignedDuration = SignedDuration::from_secs(5);
/// How long a watch may be refused before it is given up.
const BROKEN_FOR: Duration = Duration::from_secs(3);

pub(super) async fn drain(
    drainer: &Drainer,
    job: &Job,
    fence: &dyn Fence,
    tell: &(dyn Fn(&Status) + Sync),
) -> Result<Report, LeaseLost> {
    let notify = Arc::<Notify>::default();
    let mut run = Run {
        drainer,
        job,
        fence,
        tell,
        told: Status::default(),
        tracker: EvictionTracker::new(job, drainer.clock.now()),
        covers: Covers::new(drainer.budgets(), &notify),
        notify,
        plan: NextEvictions::default(),
        findings: Vec::new(),
    };
    let ended = unless_lease_lost(run.until_verdict().await)?;
    let overslept = drainer.clock.now().duration_since(run.tracker.end()) > OVERSLEPT;
    let in_outage = ended.as_ref().err().map(CallError::may_pass);
    let verdict = ended.unwrap_or_else(|error| {
        run.findings.push(unreachable(&error));
        Verdict::Blocked
    });
    drainer.explain_all(&mut run.plan).await;
    // An earlier drain may have been killed during a move, whatever this one was asked.
    run.findings.extend(super::undone(drainer.undo_moves(MovesOff::Node(&job.node), fence).await?));
    let mut report = run.tracker.report(verdict, &run.plan);
    report.inconclusive = in_outage.unwrap_or(report.inconclusive || overslept);
    report.findings.append(&mut run.findings);
    report.findings.sort_by_key(|finding| finding.severity);
    Ok(report)
}

fn unreachable(error: &CallError) -> Finding {
    let fix = "Check that the API server can be reached, and that rbac.yaml is applied.";
    Finding::blocker(Code::CallFailed, format!("{}.", error.to_string().trim_end_matches('.')), fix)
}

struct Run<'a> {
    drainer: &'a Drainer,
    job: &'a Job,
    fence: &'a dyn Fence,
    tell: &'a (dyn Fn(&Status) + Sync),
    told: Status,
    tracker: EvictionTracker,
    covers: Covers<'a>,
    notify: Arc<Notify>,
    /// The latest, which names what is left.
    plan: NextEvictions,
    findings: Vec<Finding>,
}

impl Run<'_> {
    async fn until_verdict(&mut self) -> Result<Verdict, StepError> {
        let (drainer, job, fence, end) = (self.drainer, self.job, self.fence, self.tracker.end());
        let cordon = || drainer.persist(end, move || cordon(drainer, &job.node, fence));
        let list = || async { Ok(drainer.read::<Pod>(Query::pods_on(&job.node)).await?) };
        if !cordon().await? {
            return Ok(Verdict::NodeGone);
        }
        loop {
            self.remove_pods().await?;
            let attached = match self.plan.waiting.is_empty() {
                true => drainer.wait_for_volumes(job, &self.plan.staying, end).await,
                false => None,
            };
            // Someone may have uncordoned it meanwhile, and an open node does not stay empty.
            if !cordon().await? {
                self.plan = NextEvictions::default();
                return Ok(Verdict::NodeGone);
            }
            let pods = drainer.persist(end, list).await?;
            let now = drainer.clock.now();
            self.plan = self.covers.plan(&mut self.tracker, &pods, 0, now);
            drainer.explain_blocker(&mut self.plan, false).await;
            self.tell_status();
            if self.plan.waiting.is_empty() {
                self.findings.extend(attached);
                return Ok(Verdict::Drained);
            }
            if now >= end || self.plan.hopeless {
                return Ok(Verdict::Blocked);
            }
            sleep(BEFORE_WATCHING_AGAIN).await;
        }
    }

    /// Until the watch shows nothing to wait for, or waiting is over.
    async fn remove_pods(&mut self) -> Result<(), StepError> {
        let (drainer, end) = (self.drainer, self.tracker.end());
        let informer = drainer.pods_on(&self.job.node);
        informer.subscribe(&self.notify);
        let _ = timeout(BUDGET_LISTING, drainer.budgets().informer.synced()).await;

        self.tracker.forget_actions();
        let scaled_up = Mutex::new(Vec::new());
        let (job, fence, notify) = (self.job, self.fence, self.notify.clone());
        let work = PodActor {
            drainer,
            job,
            fence,
            pods: &informer,
            scaled_up: &scaled_up,
            notify: &notify,
        };
        let mut running = FuturesUnordered::new();
        let (mut calls, mut refused_since) = (0, None);
        loop {
            let now = drainer.clock.now();
            let is_live = informer.lock().is_current();
            let (pods, trouble) = (informer.all(), informer.lock().error().cloned());
            for (pod, deployment) in lock(&scaled_up).drain(..) {
                self.tracker.moving(&pod, deployment);
            }
            // A stale view is safe to act on: every removal names a UID.
            let room = if now < end { CALLS_AT_ONCE.saturating_sub(calls) } else { 0 };
            self.plan = self.covers.plan(&mut self.tracker, &pods, room, now);
            let is_full = room > 0 && self.plan.actions.len() == room;
            for (pod, action) in std::mem::take(&mut self.plan.actions) {
                calls += usize::from(action != Action::Move);
                let permit = self.covers.permit(&action);
                running.push(work.perform(pod, action, permit));
            }
            if is_full && calls < CALLS_AT_ONCE {
                continue;
            }
            let is_settled = self.plan.waiting.is_empty() && running.is_empty();
            if now >= end || self.plan.hopeless || (is_live && is_settled) {
                return Ok(());
            }
            let mut wake_at = self.plan.wake_at;
            match trouble {
                Some(error) if !error.may_pass() => {
                    let give_up = *refused_since.get_or_insert(now) + BROKEN_FOR;
                    if now >= give_up {
                        return Err(error.into());
                    }
                    wake_at = wake_at.min(give_up);
                }
                Some(error) => self.tell(Some(error.to_string())),
                None => {
                    refused_since = None;
                    if drainer.explain_blocker(&mut self.plan, calls == 0).await {
                        wake_at = wake_at.min(after(now, LASTING_SECONDS));
                    }
                    self.tell_status();
                }
            }

            let mut ended = tokio::select! {
            biased;
            Some(ended) = running.next() => Some(ended),
            () = notify.notified() => None,
            () = drainer.sleep_until(wake_at) => None,
            };
            let is_budget = |why: &Why| matches!(why, Why::Returns(_) | Why::Pdb(..));
            if running.is_empty() && self.plan.waiting.iter().any(|(_, why)| is_budget(why)) {
                // A failure leaves them counted, which is the safe side.
                drainer.review_staying(&job.node).await.ok();
            }
            while let Some(result) = ended {
                let (pod, answer) = result?;
                calls -= usize::from(!matches!(answer, Answer::Moved | Answer::NotMoved(_)));
                let budgets = match answer {
                    Answer::Eviction(Eviction::Blocked(_) | Eviction::SeveralBudgets) => {
                        self.covers.rematch(&pod)
                    }
                    _ => Vec::new(),
                };
                self.tracker.answered(&pod, answer, &budgets, drainer.clock.now());
                ended = running.next().now_or_never().flatten();
            }
        }
    }

    fn tell_status(&mut self) {
        self.tell(self.plan.blocker());
    }

    fn tell(&mut self, blocker: Option<String>) {
        let (pods_left, workloads) = (self.plan.waiting.len(), self.tracker.workloads());
        let told = &mut self.told;
        let moved_more = told.workloads.len() != workloads.len();
        if moved_more {
            told.workloads.clone_from(workloads);
        }
        if moved_more || told.pods_left != pods_left || told.blocker != blocker {
            (told.pods_left, told.blocker) = (pods_left, blocker);
            (self.tell)(told);
        }
    }
}

/// False if the node does not exist.
async fn cordon(drainer: &Drainer, node: &str, fence: &dyn Fence) -> Result<bool, StepError> {
    match drainer.read_one::<Node>(Query::all(Kind::Node).named(node)).await? {
        None => Ok(false),
        Some(node) if node.unschedulable => Ok(true),
        Some(_) => {
            let _guard = fence.guard_write().await?;
            let edit = Edit { cordon: Some(true), ..Edit::default() };
            Ok(drainer.cluster.edit(Subject::Node(node), &edit).await.or_absent()?.is_some())
        }
    }
}
