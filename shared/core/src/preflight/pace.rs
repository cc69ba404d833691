//! Times each group by the cluster's own timestamps, and finds what would not end in time.

use super::{Group, Outlook, budgets::Guarded, scene::Scene, subject::EKS_LIMIT_SECONDS};
use crate::{
    Code, Finding, counted,
    fleet::Instance,
    kube::Pod,
    pace::{Schedule, USUAL_POD_START, boot_time, pod_start_time},
    span,
};
use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

pub(super) fn check(
    scene: &Scene,
    guarded: &[Guarded],
    instances: &[Instance],
    outlook: &mut Outlook,
) -> Vec<Finding> {
    let mut drains = HashMap::<&str, Duration>::new();
    let mut findings = Vec::new();
    // Our own drain waits for the pods that it moved, and EKS does not.
    for family in scene.displaced.chunk_by(|one, other| one.pod.meta.owner == other.pod.meta.owner)
    {
        let start = start_time(scene, family.iter().map(|it| it.pod));
        for it in family.iter().filter(|it| !it.group.is_managed() && it.pod.is_kept_running()) {
            lengthen(&mut drains, &it.node.meta.name, start);
        }
    }
    for it in guarded {
        findings.extend(check_budget(scene, it, outlook, &mut drains));
    }
    let instances: HashMap<&str, &Instance> = instances.iter().map(|it| (&*it.id, it)).collect();
    for (group, schedule) in scene.subject.groups.iter().zip(&mut outlook.schedules) {
        let nodes = scene.doomed_in(group);
        let launched =
            nodes.iter().filter_map(|it| Some((*instances.get(it.instance_id()?)?, *it)));
        let boot = scene.subject.times.boot.or_else(|| boot_time(launched));
        let all: Duration = nodes.iter().filter_map(|node| drains.get(&*node.meta.name)).sum();
        let draining = all / at_once(group, nodes.len());
        *schedule = Schedule { boot: boot.unwrap_or(schedule.boot), draining, ..*schedule };
        findings.extend(slow_to_join(group, schedule.boot));
    }
    findings
}

fn start_time<'a>(scene: &Scene, pods: impl Iterator<Item = &'a Pod>) -> Duration {
    scene.subject.times.pod_start.or_else(|| pod_start_time(pods)).unwrap_or(USUAL_POD_START)
}

fn lengthen<'a>(drains: &mut HashMap<&'a str, Duration>, node: &'a str, time: Duration) {
    drains.entry(node).and_modify(|longest| *longest = time.max(*longest)).or_insert(time);
}

fn at_once(group: &Group, nodes: usize) -> u32 {
    group.at_once.min(nodes as u32).max(1)
}

/// Each round of evictions waits until the round before is ready again.
fn check_budget<'a>(
    scene: &Scene,
    Guarded { budget, slack, leaving }: &Guarded<'a>,
    outlook: &Outlook,
    drains: &mut HashMap<&'a str, Duration>,
) -> Option<Finding> {
    let start = start_time(scene, leaving.iter().copied());
    let mut by_group = BTreeMap::<_, (&Group, BTreeMap<&str, u32>)>::new();
    for pod in
        leaving.iter().filter(|pod| pod.ready && !outlook.finishing.contains_key(&pod.meta.key()))
    {
        let node = pod.node.as_deref()?;
        let group = scene.replacer(node)?;
        let (_, nodes) =
            by_group.entry((&group.name, group.is_managed())).or_insert((group, BTreeMap::new()));
        *nodes.entry(node).or_default() += 1;
    }
    let mut slowest = None;
    for (group, nodes) in by_group.into_values() {
        let (all, size) = (nodes.values().sum::<u32>(), group.replace.len().max(nodes.len()));
        let others = f64::from(at_once(group, size) - 1) / (size - 1).max(1) as f64;
        let limit = Duration::from_secs(group.drain_limit(&scene.subject.drain).into());
        for (node, own) in nodes {
            // The nodes that drain beside this one share the budget.
            let pods = own + (f64::from(all - own) * others).round() as u32;
            let rounds = pods.div_ceil(*slack);
            lengthen(drains, node, start * rounds);
            let wait = start * (rounds - 1);
            if wait >= limit {
                slowest = slowest.max(Some((wait, limit, node, pods, group.is_managed())));
            }
        }
    }
    let (wait, limit, node, pods, is_managed) = slowest?;
    let message = format!(
        "{} cannot let Node/{node} go in time: {} must leave {slack} at a time, and each takes {} \
         to start. That is {}, and the drain has {}.",
        budget.reference(),
        counted(pods as usize, "pod"),
        span(start.as_secs()),
        span(wait.as_secs()),
        span(limit.as_secs()),
    );
    let fix = match is_managed {
        true => {
            "Let the budget spare more pods, spread them over more nodes, or lower MaxUnavailable."
        }
        false => "Raise DrainTimeoutSeconds, lower MaxSurge, or let the budget spare more pods.",
    };
    Some(
        Finding::warning(Code::BudgetTooSlow, message, fix)
            .about([budget.reference(), format!("Node/{node}")]),
    )
}

fn slow_to_join(group: &Group, boot: Duration) -> Option<Finding> {
    (group.is_managed() && boot.as_secs() >= EKS_LIMIT_SECONDS.into()).then(|| {
        let (name, boot) = (group.reference(), span(boot.as_secs()));
        let message =
            format!("The nodes of {name} take {boot} to boot, and EKS allows 15 minutes.");
        let fix = "Shorten the user data, or build its work into the image.";
        Finding::warning(Code::SlowToJoin, message, fix).about([name])
    })
}
