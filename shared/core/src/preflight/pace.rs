//! Times each group by the cluster's own timestamps, and finds what would not end in time.

use super::{Group, Outlook, budgets::Guarded, scene::Scene};
use crate::{
    Code, Finding, counted,
    fleet::Instance,
    kube::{Pdb, Pod},
    managed::EKS_LIMIT_SECONDS,
    pace::{USUAL_POD_START, boot_time, pod_start_time},
    span,
};
use foldhash::HashMap;
use std::{collections::BTreeMap, time::Duration};

/// A pod that keeps its name is made again only once it has stopped, and its volume is free.
const USUAL_STOP: Duration = Duration::from_secs(5);
const USUAL_DETACH: Duration = Duration::from_secs(10);
/// With more waves than this, some nodes boot while others wait for a budget.
const WAVES_IN_STEP: u32 = 3;

/// The pods of one budget in one group. Each round of evictions waits until the round before is
/// ready again.
struct Queue<'a> {
    budget: &'a Pdb,
    slack: u32,
    round: Duration,
    group: &'a Group,
    by_node: BTreeMap<&'a str, u32>,
}

impl<'a> Queue<'a> {
    fn all_of(scene: &Scene<'a>, guarded: &Guarded<'a>, outlook: &Outlook) -> Vec<Self> {
        let Guarded { budget, slack, leaving } = guarded;
        let (round, mut queues) = (return_time(scene, leaving.iter().copied()), Vec::<Self>::new());
        for pod in
            leaving.iter().filter(|it| it.ready && !outlook.finishing.contains_key(&it.meta.key()))
        {
            let node = pod.node.as_deref().unwrap_or_default();
            let Some(group) = scene.replacer(node) else { continue };
            let at =
                queues.iter().position(|it| std::ptr::eq(it.group, group)).unwrap_or_else(|| {
                    queues.push(Self {
                        budget,
                        slack: *slack,
                        round,
                        group,
                        by_node: BTreeMap::new(),
                    });
                    queues.len() - 1
                });
            *queues[at].by_node.entry(node).or_default() += 1;
        }
        queues
    }

    fn time_for(&self, pods: u32) -> Duration {
        self.round * pods.div_ceil(self.slack)
    }

    fn pods(&self) -> u32 {
        self.by_node.values().sum()
    }

    /// Each node with its own pods, and those likely to be on the nodes that drain beside it.
    fn nodes(&self) -> impl Iterator<Item = (&'a str, u32, u32)> {
        let (all, size) = (self.pods(), self.group.replace.len().max(self.by_node.len()));
        let share = f64::from(at_once(self.group, size) - 1) / (size - 1).max(1) as f64;
        let beside = move |own: u32| (f64::from(all - own) * share).round() as u32;
        self.by_node.iter().map(move |(node, own)| (*node, *own, beside(*own)))
    }
}

pub(super) fn check<'a>(
    scene: &Scene<'a>,
    guarded: &[Guarded<'a>],
    instances: &[Instance],
    outlook: &mut Outlook,
) -> Vec<Finding> {
    let (mut findings, mut drains) = (Vec::new(), HashMap::default());
    let mut lengthen = |node: &'a str, time: Duration| {
        drains.entry(node).and_modify(|longest| *longest = time.max(*longest)).or_insert(time);
    };
    // Our own drain waits for the pods that it moved, and EKS does not.
    for family in scene.displaced.chunk_by(|one, other| one.pod.meta.owner == other.pod.meta.owner)
    {
        let time = return_time(scene, family.iter().map(|it| it.pod));
        for it in family.iter().filter(|it| !it.group.is_managed() && it.pod.is_kept_running()) {
            lengthen(&it.node.meta.name, time);
        }
    }
    let mut slowest = HashMap::<*const Group, (Duration, u32)>::default();
    for queue in guarded.iter().flat_map(|it| Queue::all_of(scene, it, outlook)) {
        // Nodes that wait for a budget fall out of step, so about half the others are in the way.
        queue
            .nodes()
            .for_each(|(node, own, beside)| lengthen(node, queue.time_for(own + beside / 2)));
        let longest = slowest.entry(queue.group).or_default();
        *longest = (queue.time_for(queue.pods()), queue.pods().div_ceil(queue.slack)).max(*longest);
        findings.extend(too_slow(scene, &queue));
    }
    let instances: HashMap<&str, &Instance> = instances.iter().map(|it| (&*it.id, it)).collect();
    for (group, schedule) in scene.subject.groups.iter().zip(&mut outlook.schedules) {
        let nodes = scene.doomed_in(group);
        let launched =
            nodes.iter().filter_map(|it| Some((*instances.get(it.instance_id()?)?, *it)));
        schedule.boot =
            scene.subject.times.boot.or_else(|| boot_time(launched)).unwrap_or(schedule.boot);
        findings.extend(slow_to_join(group, schedule.boot));

        let all: Duration = nodes.iter().filter_map(|node| drains.get(&*node.meta.name)).sum();
        let (queued, rounds) = slowest.get(&std::ptr::from_ref(group)).copied().unwrap_or_default();
        let unhidden = queued * WAVES_IN_STEP / schedule.drains.max(WAVES_IN_STEP);
        // All of a move's nodes boot before its first drain.
        let unhidden = if group.destination.is_some() { queued } else { unhidden };
        schedule.draining = unhidden.max(all / at_once(group, nodes.len()));
        // We count a new node only once its DaemonSets' pods are ready.
        let has_daemons =
            nodes.iter().take(1).flat_map(|it| scene.pods_on(it)).any(|it| it.is_daemon());
        if has_daemons && !group.is_managed() {
            schedule.fixed +=
                scene.subject.times.pod_start.unwrap_or(USUAL_POD_START) * schedule.boots;
        }
        // A wide wave that falls out of step leaves the zones uneven, which takes one more node.
        let zones = group.zones().len() as u32;
        let is_uneven = (2..group.at_once).contains(&zones) && rounds > schedule.drains;
        schedule.boots +=
            u32::from(is_uneven && !group.is_managed() && group.destination.is_none());
    }
    findings
}

/// From the eviction of one of these siblings until its replacement is ready.
fn return_time<'a>(scene: &Scene, pods: impl Iterator<Item = &'a Pod> + Clone) -> Duration {
    let start = scene.subject.times.pod_start.or_else(|| pod_start_time(pods.clone()));
    let named = pods.take(1).filter(|pod| !pod.meta.is_owned_by("ReplicaSet"));
    let waits = named.map(|pod| USUAL_STOP + USUAL_DETACH * u32::from(!pod.claims.is_empty()));
    start.unwrap_or(USUAL_POD_START) + waits.sum::<Duration>()
}

fn at_once(group: &Group, nodes: usize) -> u32 {
    group.at_once.min(nodes as u32).max(1)
}

fn too_slow(scene: &Scene, queue: &Queue) -> Option<Finding> {
    let Queue { budget, slack, round, group, .. } = queue;
    let (pods, node) = queue.nodes().map(|(node, own, beside)| (own + beside, node)).max()?;
    let (wait, limit) = (queue.time_for(pods) - *round, group.drain_limit(&scene.subject.drain));
    if wait.as_secs() < limit.into() {
        return None;
    }
    let message = format!(
        "{} cannot let Node/{node} go in time: {} must leave {slack} at a time, and each takes {} \
         to come back. That is {}, and the drain has {}.",
        budget.reference(),
        counted(pods as usize, "pod"),
        span(round.as_secs()),
        span(wait.as_secs()),
        span(limit.into()),
    );
    let fix = match group.is_managed() {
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
