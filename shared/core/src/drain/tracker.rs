//! Decides each pod's next step from what is on the node and what the server has answered.
//!
//! Losing a tracker loses only its counts and pauses: a new one carries on from the same pods.

use super::{
    Eviction, Job, Moved, PdbPermits, Removal, Report, Verdict, Why,
    permits::{Permission, goes_free},
    report::{Rank, findings},
};
use crate::{
    Severity,
    kube::{Key, Pdb, Pod, Text},
};
use jiff::{SignedDuration, Timestamp};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// How long after its grace period a pod is still waited for.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(60);
/// What forced pods get to shut down, and their volumes to detach.
const AFTER_FORCE: SignedDuration = SignedDuration::from_secs(120);
/// For a deletion to reach the kubelet before the node stops.
const MARGIN: SignedDuration = SignedDuration::from_secs(5);
const FIRST_PAUSE: SignedDuration = SignedDuration::from_millis(250);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(5);
const SIBLING_PAUSE: SignedDuration = SignedDuration::from_secs(2);
/// Asking again sooner would only add to the load that keeps a watch behind.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(120);
/// A pod that has not been ready for this long is broken, and not just starting.
const BROKEN_AFTER: SignedDuration = SignedDuration::from_secs(30);
/// Answers in a row that waiting cannot mend, before we believe them.
const STRIKES: u32 = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// `permit` names the budget whose turn must be given back.
    Evict {
        removal: Removal,
        permit: Option<Key>,
    },
    Delete(Removal),
    /// Start its replacement first, if it is a Deployment's only replica.
    Move,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Eviction(Eviction),
    Deleted,
    /// Not asked for, because its workload has no other ready pod.
    LastReady,
    Failed {
        error: String,
        temporary: bool,
    },
    /// Its Deployment has a new replica, and has deleted this one.
    Moved,
    /// To be evicted like any other pod. With a cause if it is a single replica.
    NotMoved(Option<String>),
}

#[derive(Debug, Default)]
pub struct NextEvictions {
    pub actions: Vec<(Arc<Pod>, Action)>,
    /// Every pod that has yet to leave, those of `actions` included.
    pub waiting: Vec<(Arc<Pod>, Why)>,
    /// Pods that the drain does not wait for, although they still run or hold volumes.
    pub staying: Vec<(Arc<Pod>, Option<Why>)>,
    /// When to plan again, even if nothing changes.
    pub wake_at: Timestamp,
    /// No amount of waiting will empty the node.
    pub hopeless: bool,
}

impl NextEvictions {
    pub fn blocker(&self) -> Option<String> {
        let (pod, why) = self.waiting.iter().min_by_key(|(_, why)| why.rank())?;
        (why.rank() < Rank::Leaving).then(|| why.sentence(&pod.reference()))
    }

    fn wake_by(&mut self, moment: Timestamp) {
        self.wake_at = self.wake_at.min(moment);
    }
}

#[derive(Default)]
struct Entry {
    /// How many pods of its controller went before it, each replaced on this same node.
    round: u32,
    asking: bool,
    asked: bool,
    counted: bool,
    moving: Option<Why>,
    move_settled: bool,
    /// The last answer, and when to ask again.
    pause: Option<(Why, Timestamp)>,
    failures: u32,
    strikes: u32,
}

pub struct EvictionTracker {
    job: Job,
    end: Timestamp,
    entries: BTreeMap<Text, Entry>,
    /// By controller: the round of any pod that appears from now on.
    rounds: BTreeMap<Text, u32>,
    evicted: u32,
    workloads: BTreeSet<Moved>,
    costs: Vec<(Arc<Pod>, Why)>,
}

impl EvictionTracker {
    pub fn new(job: &Job, now: Timestamp) -> Self {
        let end = match job.options.force && !job.node_ends {
            true => job.deadline.max(now).saturating_add(AFTER_FORCE).unwrap_or(job.deadline),
            false => job.deadline,
        };
        Self {
            job: job.clone(),
            end,
            entries: BTreeMap::new(),
            rounds: job.options.returning.iter().map(|it| (it.clone(), 1)).collect(),
            evicted: 0,
            workloads: BTreeSet::new(),
            costs: Vec::new(),
        }
    }

    /// When the drain gives its verdict, whatever is left.
    pub fn end(&self) -> Timestamp {
        self.end
    }

    pub fn workloads(&self) -> &BTreeSet<Moved> {
        &self.workloads
    }

    /// Starts at most `room` actions, each of which must be [`Self::answered`].
    pub fn plan(
        &mut self,
        pods: &[Arc<Pod>],
        mut budgets_of: impl FnMut(&Pod) -> Vec<Arc<Pdb>>,
        permits: &mut PdbPermits,
        room: usize,
        now: Timestamp,
    ) -> NextEvictions {
        let mut plan = NextEvictions { wake_at: self.end, ..NextEvictions::default() };
        let (mut present, mut returned) = (Vec::new(), Vec::new());
        let mut ordinary_left = false;
        for pod in pods.iter().filter(|pod| !pod.is_finished()) {
            if pod.is_mirror() || pod.is_daemon() {
                plan.staying.push((pod.clone(), None));
                continue;
            } else if !self.job.options.selection.includes(pod) {
                plan.staying.push((pod.clone(), Some(Why::Returned)));
                continue;
            }
            let entry = self.entry(pod);
            let (asked, round) = (entry.asked, entry.round);
            if let Some(grace_ends) = pod.meta.deleted {
                if asked {
                    self.count(pod);
                }
                let stuck_at = grace_ends.saturating_add(STUCK_AFTER).unwrap_or(grace_ends);
                if now >= stuck_at || (now >= self.end && self.last_moment(pod).is_some()) {
                    plan.staying.push((pod.clone(), Some(Why::Stuck)));
                    continue;
                }
                plan.wake_by(stuck_at);
                plan.waiting.push((pod.clone(), Why::Terminating));
            } else if round > u32::from(!pod.spec.placement.tolerates_cordon()) {
                // Without the toleration, one late arrival can be a race with the scheduler.
                returned.push(pod);
                continue;
            } else {
                present.push(pod);
            }
            ordinary_left |= !pod.is_critical();
        }
        for pod in present {
            let room = room > plan.actions.len();
            let step = PodStatus { pod, ordinary_left, room, now };
            let why = self.step(step, &mut budgets_of, permits, &mut plan);
            plan.waiting.push((pod.clone(), why));
        }
        self.weigh_returned(&returned, &mut budgets_of, permits, now, &mut plan);

        let struck_out = |(pod, why): &(Arc<Pod>, Why)| {
            why.rank() == Rank::Lasting && self.entries[&pod.meta.uid].strikes >= STRIKES
        };
        let mut decisive = plan.waiting.iter().filter(|(_, why)| *why != Why::Critical).peekable();
        let lost = decisive.peek().is_some() && decisive.all(struck_out);
        plan.hopeless = lost && !self.job.options.force && !self.job.node_ends;
        plan
    }

    fn step(
        &mut self,
        PodStatus { pod, ordinary_left, room, now }: PodStatus,
        budgets_of: &mut impl FnMut(&Pod) -> Vec<Arc<Pdb>>,
        permits: &mut PdbPermits,
        plan: &mut NextEvictions,
    ) -> Why {
        let last_moment = self.last_moment(pod);
        let is_late = last_moment.is_some_and(|moment| now >= moment);
        if let Some(moment) = last_moment.filter(|_| !is_late) {
            plan.wake_by(moment);
        }
        let (entry, options) = (&self.entries[&pod.meta.uid], &self.job.options);
        let mut why = entry.pause.as_ref().map_or(Why::Queued, |(why, _)| why.clone());
        if entry.asking {
            return why;
        }
        if let Some((_, until)) = entry.pause.as_ref().filter(|(_, until)| now < *until) {
            plan.wake_by(*until);
            return why;
        }
        let action = if is_late {
            Action::Delete(self.removal(pod, now))
        } else if let Some(moving) = &entry.moving {
            return moving.clone();
        } else if let Some(hold) = pod.do_not_disrupt().filter(|hold| hold.applies_at(now)) {
            plan.wake_by(hold.until.unwrap_or(self.end));
            return Why::DoNotDisrupt(hold.annotation.to_owned());
        } else if options.keeps_bare(pod) {
            return Why::KeptBare;
        } else if options.keeps_empty_dir(pod) {
            return Why::KeptEmptyDir;
        } else if pod.is_critical() && ordinary_left {
            return Why::Critical;
        } else if !entry.move_settled && options.may_move(pod) {
            Action::Move
        } else if options.delete_broken_pods
            && is_broken(pod, now)
            && budgets_of(pod).iter().any(|budget| !goes_free(pod, budget))
        {
            // Its budget would keep it for as long as it is down, and it is down while it is here.
            Action::Delete(self.removal(pod, now))
        } else {
            let permit = match &budgets_of(pod)[..] {
                [budget] if !goes_free(pod, budget) => {
                    if budget.is_stale() || budget.status.disruptions_allowed <= 0 {
                        why = Why::Pdb(budget.clone(), Vec::new());
                    }
                    // The API server still counts the pods that will end with another drained node.
                    let staying = permits
                        .staying_beside(&self.job.node)
                        .filter(|it| budget.covers(it))
                        .count();
                    if staying > 0 && staying as i64 >= budget.status.disruptions_allowed.into() {
                        plan.wake_by(now + SIBLING_PAUSE);
                        return Why::Pdb(budget.clone(), Vec::new());
                    }
                    match permits.ask(budget, now) {
                        Permission::Open => Some(budget.meta.key()),
                        Permission::Taken => return why,
                        Permission::Closed { probe_at } => {
                            plan.wake_by(probe_at);
                            return why;
                        }
                    }
                }
                // The server's answer would say the same, but a dry run asks for none.
                several @ [_, _, ..] if !room && why == Why::Queued && !pod.bypasses_budgets() => {
                    return Why::SeveralBudgets(several.iter().map(|it| it.reference()).collect());
                }
                _ => None,
            };
            Action::Evict { removal: self.removal(pod, now), permit }
        };
        if room {
            self.begin(pod, &action, permits, now);
            self.entry(pod).pause = Some((why.clone(), now));
            plan.actions.push((pod.clone(), action));
        }
        why
    }

    fn begin(&mut self, pod: &Pod, action: &Action, permits: &mut PdbPermits, now: Timestamp) {
        let entry = self.entry(pod);
        match action {
            Action::Move => {
                entry.moving = Some(Why::Queued);
                return;
            }
            Action::Evict { permit: Some(budget), .. } => permits.take(budget, now),
            Action::Evict { .. } | Action::Delete(_) => {}
        }
        (entry.asking, entry.asked) = (true, true);
        // Now, because the watch can show the replacement before the answer arrives.
        let next = entry.round + 1;
        let round = self.rounds.entry(lineage(pod)).or_default();
        *round = next.max(*round);
    }

    /// Evicting these again would only loop, so they stay, unless that costs a budget too much.
    fn weigh_returned(
        &self,
        returned: &[&Arc<Pod>],
        budgets_of: &mut impl FnMut(&Pod) -> Vec<Arc<Pdb>>,
        permits: &mut PdbPermits,
        now: Timestamp,
        plan: &mut NextEvictions,
    ) {
        let mut staying = Vec::new();
        for &pod in returned {
            let last_moment = self.last_moment(pod);
            let broken = budgets_of(pod).into_iter().find(|budget| {
                let here = returned.iter().copied().filter(|other| other.ready);
                let lost = here
                    .chain(permits.staying_beside(&self.job.node))
                    .filter(|other| budget.covers(other));
                pod.ready && lost.count() as i64 > budget.status.disruptions_allowed.into()
            });
            match broken.filter(|_| last_moment.is_none_or(|moment| now < moment)) {
                Some(budget) => {
                    plan.wake_by(last_moment.unwrap_or(self.end).min(now + SIBLING_PAUSE));
                    plan.waiting.push((pod.clone(), Why::Returns(budget)));
                }
                None => {
                    staying.push(Arc::clone(pod));
                    plan.staying.push((pod.clone(), Some(Why::Returned)));
                }
            }
        }
        permits.set_staying(&self.job.node, staying);
    }

    /// The actions in flight were dropped, and will not be answered.
    pub fn forget_actions(&mut self) {
        self.entries.values_mut().for_each(|entry| (entry.asking, entry.moving) = (false, None));
    }

    /// The pod's Deployment has been scaled up, and the pod now waits for its replacement.
    pub fn moving(&mut self, pod: &Pod, deployment: String) {
        self.entry(pod).moving = Some(Why::Moving(deployment));
    }

    /// `budgets` are those that cover the pod.
    pub fn answered(
        &mut self,
        pod: &Arc<Pod>,
        answer: Answer,
        budgets: &[Arc<Pdb>],
        now: Timestamp,
    ) {
        let entry = self.entry(pod);
        match answer {
            Answer::Moved | Answer::NotMoved(_) => {
                (entry.moving, entry.move_settled) = (None, true)
            }
            _ => entry.asking = false,
        }
        let backoff = (FIRST_PAUSE * (1 << entry.failures.min(8))).min(LONGEST_PAUSE);
        let (why, pause) = match &answer {
            Answer::NotMoved(cause) => {
                return self.costs.extend(cause.clone().map(|c| (pod.clone(), Why::NotMoved(c))));
            }
            // The pause lets the watch catch up.
            Answer::Moved | Answer::Deleted => (Why::Terminating, LONGEST_PAUSE),
            Answer::Eviction(Eviction::Accepted | Eviction::Gone) => (Why::Terminating, WATCH_LAG),
            Answer::Eviction(Eviction::Blocked(words)) => match budgets {
                // Its turns say when to ask again.
                [budget] if !goes_free(pod, budget) => {
                    (Why::Blocked(words.clone()), SignedDuration::ZERO)
                }
                _ => (Why::Blocked(words.clone()), backoff),
            },
            Answer::Eviction(Eviction::SeveralBudgets) => {
                (Why::SeveralBudgets(budgets.iter().map(|b| b.reference()).collect()), backoff)
            }
            Answer::Eviction(Eviction::NamespaceTerminating) => {
                (Why::NamespaceTerminating, LONGEST_PAUSE)
            }
            Answer::Eviction(Eviction::SlowDown(_)) => {
                (Why::NoAnswer("the API server is limiting our requests".into()), backoff)
            }
            Answer::LastReady => {
                (Why::LastReady(pod.workload_reference()), backoff.min(SIBLING_PAUSE))
            }
            Answer::Eviction(Eviction::Refused(words)) => (Why::Refused(words.clone()), backoff),
            Answer::Failed { error, temporary: true } => (Why::NoAnswer(error.clone()), backoff),
            Answer::Failed { error, temporary: false } => (Why::Denied(error.clone()), backoff),
        };
        entry.failures += 1;
        entry.strikes = if why.rank() == Rank::Lasting { entry.strikes + 1 } else { 0 };
        // No pause runs past the moment at which the pod must be deleted.
        let last_moment = self.last_moment(pod).filter(|moment| now < *moment);
        let until = last_moment.map_or(now + pause, |moment| moment.min(now + pause));
        self.entry(pod).pause = Some((why, until));
        if answer == Answer::Deleted {
            self.costs.push((pod.clone(), Why::Deleted));
        }
        if matches!(answer, Answer::Moved | Answer::Deleted | Answer::Eviction(Eviction::Accepted))
        {
            self.count(pod);
        }
    }

    /// `plan` comes from a fresh listing, if the verdict is `Drained`.
    pub fn report(&self, verdict: Verdict, plan: &NextEvictions) -> Report {
        let left = plan.staying.iter().filter_map(|(pod, why)| Some((pod.clone(), why.clone()?)));
        let warnings: Vec<_> = left.chain(self.costs.iter().cloned()).collect();
        let mut found = findings(Severity::Blocker, &plan.waiting);
        found.extend(findings(Severity::Warning, &warnings));
        let returned = || plan.staying.iter().filter(|(_, why)| *why == Some(Why::Returned));
        Report {
            node: self.job.node.clone(),
            verdict,
            evicted: self.evicted,
            workloads: self.workloads.clone(),
            findings: found,
            returned: returned().count(),
            returning: returned().map(|(pod, _)| lineage(pod)).collect(),
            inconclusive: plan
                .waiting
                .iter()
                .all(|(_, why)| matches!(why, Why::NoAnswer(_) | Why::Queued)),
        }
    }

    fn entry(&mut self, pod: &Pod) -> &mut Entry {
        self.entries.entry(pod.meta.uid.clone()).or_insert_with(|| Entry {
            round: self.rounds.get(&lineage(pod)).copied().unwrap_or_default(),
            ..Entry::default()
        })
    }

    fn count(&mut self, pod: &Arc<Pod>) {
        if std::mem::replace(&mut self.entry(pod).counted, true) {
            return;
        }
        self.evicted += 1;
        match &pod.meta.owner {
            Some(owner) => drop(self.workloads.insert(Moved {
                kind: owner.kind.to_string(),
                namespace: pod.meta.namespace.to_string(),
                name: owner.name.to_string(),
            })),
            None => self.costs.push((pod.clone(), Why::LostBare)),
        }
        if pod.spec.has_empty_dir {
            self.costs.push((pod.clone(), Why::LostEmptyDir));
        }
    }

    /// When the pod is deleted, whatever holds it.
    fn last_moment(&self, pod: &Pod) -> Option<Timestamp> {
        let needs = SignedDuration::from_secs(pod.spec.grace_seconds.into()) + MARGIN;
        match self.job.node_ends {
            true => Some(self.end.saturating_sub(needs).unwrap_or(Timestamp::MIN)),
            false => self.job.options.force.then_some(self.job.deadline),
        }
    }

    /// A grace period that would outlast the node is cut, so that the pod ends in order.
    fn removal(&self, pod: &Pod, now: Timestamp) -> Removal {
        let left = (self.end.duration_since(now) - MARGIN / 2).as_secs().max(1);
        let is_late = self.last_moment(pod).is_some_and(|moment| now >= moment);
        let cut = u32::try_from(left).ok().filter(|left| is_late && *left < pod.spec.grace_seconds);
        Removal {
            namespace: pod.meta.namespace.to_string(),
            name: pod.meta.name.to_string(),
            uid: pod.meta.uid.to_string(),
            grace_seconds: cut,
        }
    }
}

struct PodStatus<'a> {
    pod: &'a Arc<Pod>,
    ordinary_left: bool,
    room: bool,
    now: Timestamp,
}

fn is_broken(pod: &Pod, now: Timestamp) -> bool {
    let since = pod.ready_since.or(pod.meta.created);
    !pod.ready && since.is_some_and(|since| now.duration_since(since) >= BROKEN_AFTER)
}

/// What a pod has in common with its replacement.
fn lineage(pod: &Pod) -> Text {
    match &pod.meta.owner {
        Some(owner) => format!("{}/{}/{}", owner.kind, pod.meta.namespace, owner.name).into(),
        None => pod.reference().into(),
    }
}
