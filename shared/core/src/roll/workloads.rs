//! The health check, applied to one group: what each node gave up, and whether it has come back.

use super::{
    Drain, Memory, Spec, View, after,
    gate::MOST_CLOCKS,
    planner::{Failure, Turn},
    roster::{Roster, Seat},
    state::{Run, Stage},
};
use crate::{
    code::Code,
    fleet::LaunchSource,
    health::{Cure, Health, Nodes, Reach, Role, Shortfall, Why},
    kube::Text,
    outcome::Cause,
    text::span,
};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// A shortfall this old stops new drains.
const HESITATE_SECONDS: u32 = 120;
/// Younger shortfalls are routine, and not worth a write of the record.
const STORED_AFTER_SECONDS: u32 = 30;
/// For an operator to make a pod again. A workload that is still smaller was scaled down.
const OPERATOR_SECONDS: u32 = 120;
/// A controller makes a pod at once, so after this we ask whether it still wants one.
const MISSING_SECONDS: u32 = 2;
const REREAD_SECONDS: u32 = 15;
const MOST_READS: usize = 20;
/// For the watch to show that a drained node's pods have left.
const WATCH_LAG_SECONDS: u32 = 30;

#[derive(Debug, Default)]
pub(super) struct Tracking {
    /// By retiring node.
    departures: HashMap<String, Departed>,
    short_since: BTreeMap<Text, Timestamp>,
    replicas_read: BTreeMap<Text, Timestamp>,
    was_forward: bool,
}

#[derive(Debug, Default)]
struct Departed {
    workloads: BTreeSet<Text>,
    /// We saw the node before its drain began. If not, it may have given up any workload.
    is_complete: bool,
}

impl Tracking {
    pub fn forget(&mut self, node: &str) {
        self.departures.remove(node);
    }

    pub fn may_have_left(&self, node: &str, workload: &str) -> bool {
        self.departures
            .get(node)
            .is_none_or(|it| !it.is_complete || it.workloads.contains(workload))
    }
}

/// What the workloads that a drained node gave up still need of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Nothing,
    /// It can go, if another node takes its place.
    Successor,
    /// Putting it back in service may be the only way to make them whole.
    Itself,
}

pub(super) fn nodes<'a>(
    spec: &Spec,
    run: &Run,
    roster: &Roster<'a>,
    memory: &Memory,
    view: &View<'a>,
) -> Nodes<'a> {
    let is_restoring = matches!(run.stage, Stage::Restoring(_));
    let mut roles = HashMap::with_capacity(roster.seats.len());
    if let Ok(census) = view.cluster {
        let retired = census.nodes().filter(|known| {
            known.mark().is_some_and(|mark| mark.retiring.is_some() && mark.group == spec.group)
        });
        roles.extend(
            census
                .nodes()
                .filter(|it| it.leaving && it.node.ready)
                .map(|it| (it.name(), Role::Draining)),
        );
        let leaving = view.group.members.iter().filter(|member| member.is_leaving());
        let ending = retired.chain(leaving.filter_map(|member| census.node_of(&member.id)));
        roles.extend(ending.map(|known| (known.name(), Role::Ending)));
    }
    roles.extend(roster.seats.iter().filter_map(|seat| {
        let node = seat.node_name()?;
        let role = match seat.retiring {
            Some(_) if memory.is_drained(node) => Role::Ending,
            Some(_) => Role::Draining,
            None if seat.unwanted => Role::Outdated,
            None if seat.is_interrupted() => Role::Draining,
            None if !seat.new && is_restoring => Role::Other,
            None => Role::New,
        };
        Some((node, role))
    }));
    Nodes::new(roles, &view.group.zones, matches!(view.group.source, LaunchSource::Mixed { .. }))
}

impl<'a> Turn<'a> {
    /// Absent while Kubernetes cannot be seen.
    pub fn health(&self) -> Option<Health<'_>> {
        Some(Health {
            pods: &self.view.cluster.ok()?.pods,
            nodes: self.nodes,
            baseline: &self.memory.baseline,
            waivers: &self.spec.drain.waivers,
            now: self.now,
        })
    }

    /// Adds the workloads on a node to the baseline. `is_first` says that its drain has not begun.
    pub fn note_departures(&mut self, node: &str, is_first: bool) {
        let Ok(census) = self.view.cluster else { return };
        let departed = self.memory.workloads.departures.entry(node.to_owned()).or_default();
        departed.is_complete |= is_first;
        let known = departed.workloads.len();
        departed.workloads.extend(census.pods.hopefuls_on(node).cloned());
        if (is_first || departed.workloads.len() > known)
            && let Some(changes) = self.health().map(|health| health.before_drain(node))
        {
            self.memory.baseline.apply(changes);
        }
    }

    /// Finds the shortfalls, and keeps a clock for each.
    pub fn follow_workloads(&mut self) {
        let Some(health) = self.health() else { return };
        if !health.baseline.is_taken() {
            let first = health.take_stock(self.run.began, &self.run.counted);
            self.run.counted.clear();
            self.memory.baseline.apply(first);
        }
        // A pod can reach a node in the moment before its cordon.
        for node in self.roster.retiring().filter_map(Seat::node_name) {
            self.note_departures(node, false);
        }
        let Some(health) = self.health() else { return };
        // Once no old node is left to keep, waiting for a pod that restarts costs only time.
        let is_last_look = self.run.is_forward() && self.roster.unwanted().next().is_none();
        let shortfalls = health.shortfalls(self.trial().is_some() || is_last_look);
        let unscheduled =
            shortfalls.values().filter(|it| it.why == Why::Unscheduled).take(MOST_READS);
        self.cures = unscheduled
            .filter_map(|it| Some((it.workload.clone(), health.cure_for(it)?)))
            .collect();
        self.shortfalls = shortfalls;
        self.plan.follow_pods = self.trial().is_some();
        self.keep_clocks();
        self.look_for_scale_downs();
    }

    fn keep_clocks(&mut self) {
        let (is_growing, is_retiring) =
            (self.is_growing(), self.roster.retiring().next().is_some());
        let (now, is_forward) = (self.now, self.run.is_forward());
        let mut clocks = std::mem::take(&mut self.memory.workloads.short_since);
        if std::mem::replace(&mut self.memory.workloads.was_forward, is_forward) != is_forward {
            clocks.clear();
        }
        let clocks = self.shortfalls.iter().map(|(workload, it)| {
            let since = clocks.get(workload).or(self.run.suspects.get(workload)).unwrap_or(&now);
            // A large workload is short all through a wave, each time of another pod.
            let since = it.pod_created().map_or(*since, |created| created.min(now).max(*since));
            let is_coming = is_growing || (is_retiring && self.need_of(it) < Need::Itself);
            let awaits_us =
                it.why == Why::Ending || (is_coming && self.cures.contains_key(workload));
            (workload.clone(), if awaits_us { now } else { since })
        });
        let clocks: BTreeMap<Text, Timestamp> = clocks.collect();
        let mut old: Vec<_> =
            clocks.iter().filter(|(_, at)| now >= after(**at, STORED_AFTER_SECONDS)).collect();
        old.sort_by_key(|(_, since)| **since);
        self.run.suspects =
            old.into_iter().take(MOST_CLOCKS).map(|(it, at)| (it.clone(), *at)).collect();
        self.memory.workloads.short_since = clocks;
    }

    fn look_for_scale_downs(&mut self) {
        let (now, Memory { workloads, baseline, .. }) = (self.now, &mut *self.memory);
        workloads.replicas_read.retain(|_, at| now < after(*at, REREAD_SECONDS));
        // A pod may be missing because the operator, or a webhook, is itself down.
        let is_calm = self.shortfalls.values().all(|it| it.operated && it.why == Why::Missing);
        for (workload, it) in &self.shortfalls {
            let patience = match it.why {
                Why::Missing if it.operated => OPERATOR_SECONDS,
                Why::Missing => MISSING_SECONDS,
                _ => HESITATE_SECONDS,
            };
            let due = after(workloads.short_since[workload], patience);
            if now < due {
                self.plan.by(due, now);
            } else if it.operated && is_calm {
                baseline.lower(workload, it.ready);
                self.plan.soon();
            } else if !it.operated
                && self.plan.read_replicas.len() < MOST_READS
                && !workloads.replicas_read.contains_key(workload)
            {
                workloads.replicas_read.insert(workload.clone(), now);
                self.plan.read_replicas.push(workload.clone());
                self.plan.at_once();
            }
        }
    }

    /// Each shortfall that has lasted `seconds`.
    pub fn short_for(&self, seconds: u32) -> impl Iterator<Item = &Shortfall> {
        self.shortfalls.values().filter(move |it| {
            // A pod that is ready now is judged by its last restart, and gets its time to settle.
            let failing_at = it.last_failure().unwrap_or(self.now);
            failing_at >= after(self.memory.workloads.short_since[&it.workload], seconds)
        })
    }

    /// Fails if a workload has been short for too long. True while no further drain may start.
    pub fn check_workloads(&mut self) -> Result<bool, Failure> {
        let limit = self.spec.settings.pod_ready_seconds;
        // A rollback cures whatever runs badly on the nodes that it takes away.
        let counts = |it: &&Shortfall| self.run.is_forward() || it.why == Why::Unscheduled;
        if let Some(it) = self.short_for(limit).filter(counts).max_by_key(|it| it.on_new_node) {
            let message = format!(
                "{it} after {}, though {} was ready on the old nodes. Check the pod's events and \
                 {}, or raise PodReadyTimeoutSeconds.",
                span(limit.into()),
                it.workload,
                self.run.goal
            );
            let blames_image = self.trial().is_some() || (it.on_new_node && !it.proven);
            let cause = Cause::new(Code::PodNotReady, message).about(it.objects());
            return Err(if blames_image { Failure::Gate } else { Failure::Halt }(cause));
        }
        let is_doubtful = |it: &&Shortfall| it.why == Why::Faltering && !it.proven;
        let doubtful = self.shortfalls.values().filter(is_doubtful);
        let worrying =
            self.short_for(HESITATE_SECONDS).chain(doubtful).find(|_| self.run.is_forward());
        let reason = worrying.map(|it| format!("{it}."));
        if let Some(since) = self.memory.workloads.short_since.values().min() {
            self.plan.by(after(*since, limit), self.now);
        }
        Ok(reason.map(|reason| self.plan.blocked(|| reason)).is_some())
    }

    pub fn gravest_shortfall(&self) -> Option<&Shortfall> {
        self.shortfalls.values().max_by_key(|it| it.why)
    }

    /// Until then, nobody can say where a pod with a claim could run.
    pub fn knows_volumes(&self) -> bool {
        self.view.cluster.is_ok_and(|census| !census.pods.lacks_volumes())
    }

    pub fn shortfalls_of(&self, node: &str) -> impl Iterator<Item = &Shortfall> {
        let known = self.memory.workloads.departures.get(node).filter(|it| it.is_complete);
        let own = known.into_iter().flat_map(|it| &it.workloads);
        let all = known.is_none().then(|| self.shortfalls.values()).into_iter().flatten();
        own.filter_map(|workload| self.shortfalls.get(workload)).chain(all)
    }

    pub fn need_of(&self, shortfall: &Shortfall) -> Need {
        match (shortfall.why, self.cures.get(&shortfall.workload)) {
            (Why::Ending, _) | (_, Some(Cure::Removal)) => Need::Nothing,
            (_, Some(Cure::NewNode(Reach::EveryZone))) => Need::Successor,
            // Without a surge there is no other way to a node in its zone.
            (_, Some(Cure::NewNode(_))) if self.run.window.surge == 0 => Need::Successor,
            (Why::Unscheduled, _) => Need::Itself,
            _ if shortfall.is_sure_to_pass() || !self.run.is_forward() => Need::Nothing,
            _ => Need::Itself,
        }
    }

    /// Its drain is over, but the watch has yet to show that, or what became of its pods.
    pub fn seems_occupied(&self, seat: &Seat) -> bool {
        let caught_up = self.memory.emptied.get(seat.id()).map(|at| after(*at, WATCH_LAG_SECONDS));
        let found = self.view.cluster.ok().zip(seat.node_name());
        caught_up.is_some_and(|at| self.now < at)
            && found.is_some_and(|(census, node)| matches!(self.memory.drains.get(node), Some(Drain::Done { returned, .. }) if census.pods.load(node) > *returned))
    }

    pub fn need_for(&mut self, seat: &Seat) -> Need {
        let Some(node) = seat.node_name() else { return Need::Nothing };
        if self.seems_occupied(seat) {
            self.plan.soon();
            return Need::Itself;
        }
        let gravest =
            self.shortfalls_of(node).map(|it| (self.need_of(it), it)).max_by_key(|it| it.0);
        let Some((need, shortfall)) = gravest else { return Need::Nothing };
        let reason =
            (shortfall.why != Why::Starting).then(|| format!("{shortfall}, so {seat} is kept."));
        if need == Need::Itself {
            self.plan.follow_pods = true;
            reason.into_iter().for_each(|reason| self.plan.blocked(|| reason));
        }
        need
    }

    /// A budget that a bad node keeps unmet is the node's fault, and not the budget's.
    pub fn blame_for_blocked_drain(&self, blocked: Cause) -> Failure {
        let mut shortfalls = self.shortfalls.values().filter(|_| self.run.is_forward());
        let Some(it) = shortfalls.find(|it| it.on_new_node && !it.proven) else {
            return Failure::Halt(blocked);
        };
        let cause = Cause::new(Code::PodNotReady, format!("{it}.")).between("", &blocked.message);
        Failure::Gate(cause.about(it.objects()).about(blocked.objects))
    }
}
