//! A node and its load balancers: when it counts in them, and when it may leave them.

use super::{
    Action, Census, READ_LAG_SECONDS, Registration, View, after,
    census::KnownNode,
    mark::Ingress,
    planner::Turn,
    roster::{Lack, Seat},
};
use crate::{
    fleet::{Member, TargetHealth},
    kube::Text,
};
use std::collections::{BTreeMap, BTreeSet};

/// For a Service's load balancer, which we cannot see, to find the moved pods and drop the node.
const INGRESS_SECONDS: u32 = 30;

/// Target groups that are healthy only where a pod runs, each with that pod's workload.
pub(super) type PodTargets = BTreeMap<String, Text>;

pub(super) fn target_group_name(arn: &str) -> String {
    format!("TargetGroup/{}", arn.split('/').nth(1).unwrap_or(arn))
}

fn takes_traffic(target: &TargetHealth) -> bool {
    target.state != "unused" && !target.state.ends_with("draining")
}

pub(super) fn target_lack<'a>(member: &Member, arn: &str, view: &View<'a>) -> Option<Lack<'a>> {
    let (arn, targets) = view.targets.get_key_value(arn)?;
    match targets.get(&member.id) {
        None => Some(Lack::Target(arn, "not registered")),
        Some(ports) => (ports.iter().find(|target| target.state != "healthy"))
            .map(|target| Lack::Target(arn, &target.state)),
    }
}

pub(super) fn pod_target_lack<'a>(
    member: &Member,
    node: &KnownNode,
    pod_targets: &PodTargets,
    view: &View<'a>,
) -> Option<Lack<'a>> {
    let pods = &view.cluster.ok()?.pods;
    let due = pod_targets.iter().filter(|(_, workload)| pods.is_ready_on(workload, node.name()));
    due.into_iter().find_map(|(arn, _)| target_lack(member, arn, view))
}

/// Looks for a workload whose pods explain where each target group is healthy.
pub(super) fn pod_targets(old: &[&Member], census: &Census, view: &View) -> PodTargets {
    let nodes = old.iter().filter_map(|member| Some((*member, census.node_of(&member.id)?)));
    let nodes: Vec<_> = nodes.filter(|(_, known)| known.node.ready).collect();
    let explain = |arn: &String| {
        let (healthy, unhealthy): (Vec<_>, Vec<_>) =
            nodes.iter().copied().partition(|(member, _)| target_lack(member, arn, view).is_none());
        let (pods, first) = (&census.pods, healthy.first()?.1.name());
        let is_on = |workload: &Text, (_, node): &(&Member, &KnownNode)| {
            pods.is_ready_on(workload, node.name())
        };
        let is_apart =
            |it: &&Text| !unhealthy.is_empty() && !unhealthy.iter().any(|n| is_on(it, n));
        let mut workloads =
            pods.ingresses_on(first).chain(pods.workloads_on(first).filter(is_apart));
        let workload = workloads.find(|it| healthy.iter().all(|node| is_on(it, node)))?;
        Some((arn.clone(), workload.clone()))
    };
    view.targets.keys().filter_map(explain).collect()
}

impl<'a> Turn<'a> {
    /// The workloads on a node that a load balancer reaches through that node alone.
    pub fn ingresses_on(&self, node: &'a str) -> BTreeSet<&'a Text> {
        let Ok(Census { pods, .. }) = self.view.cluster else { return BTreeSet::new() };
        let is_target = |it: &&Text| self.run.pod_targets.values().any(|other| other == *it);
        pods.ingresses_on(node).chain(pods.workloads_on(node).filter(is_target)).collect()
    }

    fn registrations(
        &self,
        id: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a TargetHealth)> + use<'a> {
        self.view.targets.iter().flat_map(move |(arn, targets)| {
            targets.get(id).into_iter().flatten().map(move |target| (arn.as_str(), target))
        })
    }

    /// Where we will deregister the instance. Auto Scaling does the rest when it is terminated.
    pub fn to_deregister(&self, seat: &Seat<'a>) -> Vec<Registration> {
        // Such a group might replace a deregistered instance before its drain is over.
        let is_safe = !self.view.group.checks_targets;
        let targets = self.registrations(seat.id()).filter(|(_, it)| is_safe && takes_traffic(it));
        targets
            .map(|(arn, it)| Registration { target_group: arn.to_owned(), port: it.port })
            .collect()
    }

    /// For each target group, the healthy instances that we have not told to leave.
    pub fn healthy_targets(&self) -> BTreeMap<&'a str, usize> {
        let count = |targets: &BTreeMap<String, Vec<TargetHealth>>| {
            let staying = targets.iter().filter(|(id, _)| {
                !self.memory.deregistered.contains_key(*id) && !self.memory.terminated.contains(*id)
            });
            staying.filter(|(_, ports)| ports.iter().any(|t| t.state == "healthy")).count()
        };
        self.view.targets.iter().map(|(arn, targets)| (arn.as_str(), count(targets))).collect()
    }

    /// Gives the load balancer that a retiring node still has to wait for.
    pub fn leave_balancers(
        &mut self,
        seat: &Seat<'a>,
        healthy: &mut BTreeMap<&'a str, usize>,
    ) -> Option<String> {
        let services = || "the load balancers of its Services".to_owned();
        match seat.retiring?.ingress {
            Some(Ingress::Serving) => {
                self.exclude_once_moved(seat);
                Some(services())
            }
            Some(Ingress::ExcludedSince(since)) if self.now < after(since, INGRESS_SECONDS) => {
                self.plan.by(after(since, INGRESS_SECONDS), self.now);
                Some(
                    self.leave_target_groups(seat, healthy)
                        .map_or_else(services, target_group_name),
                )
            }
            _ => self.leave_target_groups(seat, healthy).map(target_group_name),
        }
    }

    fn exclude_once_moved(&mut self, seat: &Seat<'a>) {
        let Some(known) = seat.node else { return };
        let is_unchecked = |other: &Seat| matches!(other.lack, Some(Lack::Target(arn, _)) if self.run.pod_targets.contains_key(arn));
        let is_moving = self.run.is_forward()
            && (self.shortfalls_of(known.name()).any(|it| it.on_new_node)
                || self.roster.awaited().any(is_unchecked));
        if self.memory.is_drained(known.name()) && !is_moving {
            let edit = self.marker(known).exclude(self.now).keep();
            self.plan.actions.push(Action::Mark { node: known.name().to_owned(), edit });
        }
    }

    /// Gives a target group that the instance still has to wait for.
    fn leave_target_groups(
        &mut self,
        seat: &Seat<'a>,
        healthy: &mut BTreeMap<&'a str, usize>,
    ) -> Option<&'a str> {
        let asked = self.memory.deregistered.get(seat.id()).copied();
        let mut awaited = None;
        for (arn, target) in self.registrations(seat.id()) {
            if !takes_traffic(target) {
                awaited = awaited.or((target.state != "unused").then_some(arn));
                continue;
            }
            let others = healthy.entry(arn).or_default();
            if target.state == "healthy" && asked.is_none() {
                // The last healthy target may be our only way to the API. It serves to the end,
                // unless a successor is about to take over.
                if *others <= 1 {
                    let mut all = self.view.targets[arn].values().flatten();
                    awaited = awaited.or(all.any(|t| t.state == "initial").then_some(arn));
                    continue;
                }
                *others -= 1;
            }
            let registration = Registration { target_group: arn.to_owned(), port: target.port };
            // What the mark does not list could not be undone. Auto Scaling deregisters it.
            if !seat.retiring.is_some_and(|retirement| retirement.targets.contains(&registration)) {
                continue;
            }
            awaited = Some(arn);
            if asked.is_none_or(|at| self.now >= after(at, READ_LAG_SECONDS)) {
                let instance = seat.id().to_owned();
                self.plan.actions.push(Action::Deregister { instance, target: registration });
            }
        }
        awaited
    }
}
