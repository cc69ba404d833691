//! When a retiring node may leave its load balancers, and when it has.

use super::{
    action::{Action, Output},
    group::{Group, InstanceStatus, NotReadyReason, target_group_name},
    memory::Memory,
    readiness::NodeRules,
};
use crate::{
    READ_LAG_SECONDS, after,
    fleet::TargetHealth,
    health::{Monitor, PodCache},
    kube::Text,
    mark::{Ingress, Registration},
};
use std::collections::{BTreeMap, BTreeSet};

/// For a Service's load balancer, which we cannot see, to find the moved pods and drop the node.
const INGRESS_SECONDS: u32 = 30;
/// One in so many of an ingress's pods may be on their way at once.
const INGRESS_SHARE: u32 = 4;
const SERVICES: &str = "the load balancers of its Services";

fn takes_traffic(target: &TargetHealth) -> bool {
    target.state != "unused" && !target.state.ends_with("draining")
}

fn registrations<'a>(
    group: &Group<'a>,
    id: &'a str,
) -> impl Iterator<Item = (&'a str, &'a TargetHealth)> {
    group.seen.targets.iter().flat_map(move |(arn, targets)| {
        targets.get(id).into_iter().flatten().map(move |target| (arn.as_str(), target))
    })
}

/// The workloads on a node that a load balancer reaches through that node alone.
pub(crate) fn ingresses_on<'a>(
    group: &Group<'a>,
    rules: &NodeRules,
    node: &str,
) -> BTreeSet<&'a Text> {
    let Ok(pods) = group.cluster.map(|cache| &cache.pods) else { return BTreeSet::new() };
    let is_target = |it: &&Text| rules.pod_targets.values().any(|other| other == *it);
    pods.ingresses_on(node).chain(pods.workloads_on(node).filter(is_target)).collect()
}

/// By ingress workload, how many of the nodes just chosen for a drain run one of its pods.
#[derive(Default)]
pub(crate) struct ChosenIngresses<'a>(BTreeMap<&'a Text, u32>);

impl<'a> ChosenIngresses<'a> {
    /// Whether any of `workloads` is moving as many pods as it may, counting those on `retiring`.
    pub fn is_at_limit<'i>(
        &self,
        workloads: &BTreeSet<&Text>,
        retiring: impl Iterator<Item = &'i InstanceStatus<'i>> + Clone,
        pods: &PodCache,
        monitor: &Monitor,
    ) -> bool {
        let serving = retiring.filter(|it| it.retiring.is_some_and(|it| it.ingress.is_some()));
        workloads.iter().any(|workload| {
            let leaving = (serving.clone().filter_map(InstanceStatus::node_name))
                .filter(|node| monitor.moved_from(node).is_none_or(|it| it.contains(*workload)));
            leaving.count() as u32 + self.0.get(*workload).unwrap_or(&0)
                >= (pods.ready_pods(workload) / INGRESS_SHARE).max(1)
        })
    }

    pub fn add(&mut self, workloads: BTreeSet<&'a Text>) {
        workloads.into_iter().for_each(|it| *self.0.entry(it).or_default() += 1);
    }
}

/// Where we will deregister the instance. Auto Scaling does the rest when it is terminated.
pub(crate) fn to_deregister(group: &Group, id: &str) -> Vec<Registration> {
    // Such a group might replace a deregistered instance before its drain is over.
    let is_safe = !group.seen.group.checks_targets;
    let targets = registrations(group, id).filter(|(_, it)| is_safe && takes_traffic(it));
    targets.map(|(arn, it)| Registration { target_group: arn.to_owned(), port: it.port }).collect()
}

/// For each target group, how many healthy instances we have not told to leave.
pub(crate) struct HealthyTargets<'a>(BTreeMap<&'a str, usize>);

impl<'a> HealthyTargets<'a> {
    pub fn count(group: &Group<'a>, memory: &Memory) -> Self {
        let count = |targets: &BTreeMap<String, Vec<TargetHealth>>| {
            let staying = targets.iter().filter(|(id, _)| {
                !memory.deregistered.contains_key(*id) && !memory.terminated.contains(*id)
            });
            staying.filter(|(_, ports)| ports.iter().any(|t| t.state == "healthy")).count()
        };
        Self(group.seen.targets.iter().map(|(arn, all)| (arn.as_str(), count(all))).collect())
    }

    /// Takes a retiring instance out. Gives the load balancer that it still has to wait for.
    pub fn leave(
        &mut self,
        group: &Group<'a>,
        rules: &NodeRules,
        memory: &Memory,
        instance: &InstanceStatus<'a>,
        out: &mut Output,
    ) -> Option<String> {
        let (retirement, known, now) = (instance.retiring?, instance.node?, group.now());
        let mut awaited = None;
        match retirement.ingress {
            Some(Ingress::Serving) => {
                let is_unchecked = |other: &InstanceStatus| match other.not_ready {
                    Some(NotReadyReason::Target(arn, _)) => rules.pod_targets.contains_key(arn),
                    _ => false,
                };
                let is_moving = group.is_forward
                    && (memory.workloads.shortfalls_of(known.name()).any(|it| it.on_new_node)
                        || group.awaited().any(is_unchecked));
                if memory.is_drained(known.name()) && !is_moving {
                    let edit = group.marker(known).exclude(now).keep();
                    out.push(Action::Mark { node: known.name().to_owned(), edit });
                }
                return Some(SERVICES.to_owned());
            }
            Some(Ingress::ExcludedSince(since)) if now < after(since, INGRESS_SECONDS) => {
                out.by(after(since, INGRESS_SECONDS), now);
                awaited = Some(SERVICES.to_owned());
            }
            _ => {}
        }
        let (asked, mut leaving) = (memory.deregistered.get(instance.id()), None);
        for (arn, target) in registrations(group, instance.id()) {
            if !takes_traffic(target) {
                leaving = leaving.or((target.state != "unused").then_some(arn));
                continue;
            }
            let others = self.0.entry(arn).or_default();
            if target.state == "healthy" && asked.is_none() {
                // The last healthy target may be our only way to the API. It serves to the end,
                // unless a successor is about to take over.
                if *others <= 1 {
                    let mut all = group.seen.targets[arn].values().flatten();
                    leaving = leaving.or(all.any(|t| t.state == "initial").then_some(arn));
                    continue;
                }
                *others -= 1;
            }
            // What the mark does not list could not be undone. Auto Scaling deregisters it.
            let target = Registration { target_group: arn.to_owned(), port: target.port };
            if retirement.targets.contains(&target) {
                leaving = Some(arn);
                if asked.is_none_or(|at| now >= after(*at, READ_LAG_SECONDS)) {
                    out.push(Action::Deregister { instance: instance.id().to_owned(), target });
                }
            }
        }
        leaving.map(target_group_name).or(awaited)
    }
}
