//! Reads the floor's inputs from the scenario and from the copy before anything has moved.

use super::{copy::scaling_group, scenario::Scenario};
use noderoll_core::{
    Amount, GroupName,
    fleet::ScalingGroup,
    kube::{Kind, Pdb, Pod},
    preflight::{Coverage, Group},
    rollout::{Plan, RolloutSpec, Step},
    upgrade::Task,
};
use noderoll_ports::cluster::Query;
use noderoll_sim::{
    floor::{Floor, pace},
    world::{Machine, World},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

const USUAL_SURGE: Amount = Amount::Percent(10);
const MOST_AT_ONCE_IN_EKS: u32 = 100;

pub fn floor(world: &World, spec: &RolloutSpec, plan: &Plan, scenario: &Scenario) -> Duration {
    let timings = scenario.timings();
    let shortest = |time: Duration| time.mul_f64(1.0 - timings.jitter);
    let replace: BTreeSet<&String> = plan.replace.iter().collect();
    let coverage = Coverage::new(world.objects::<Pdb>(&Query::all(Kind::Pdb)).into_iter());
    let bake = Duration::from_secs(spec.roll.bake_seconds.into());
    let of_step = |step: &Step, planned: &Group, boot: Duration| {
        match &step.task {
            Some(Task::Hop { .. }) => return timings.eks_hop + bake,
            Some(Task::Addon { .. }) => return timings.eks_addon + bake,
            Some(_) => return shortest(timings.boot) * step.nodes.min(1) + bake,
            None => {}
        }
        let (name, group) = (&step.group, scaling_group(world, step.groups()[0]));
        let mut old = Vec::from_iter(
            step.groups().into_iter().flat_map(|it| world.running(&scaling_group(world, it).name)),
        );
        old.retain(|machine| {
            matches!(name, GroupName::Managed(_)) || replace.contains(&machine.id)
        });
        let balancer = if group.target_groups.is_empty() {
            Duration::ZERO
        } else {
            scenario.deregistration_delay
        };
        let pods: Vec<Vec<Arc<Pod>>> = old.iter().map(|it| movable_pods(world, it)).collect();
        let grace = |pods: &Vec<Arc<Pod>>| pods.iter().map(|pod| pod.spec.grace_seconds).max();
        let least_grace = pods.iter().map(grace).min().flatten().unwrap_or(0);
        let floor = Floor {
            nodes: old.len() as u32,
            boot: shortest(boot),
            drain: shortest(timings.pod_stop).min(Duration::from_secs(least_grace.into())),
            budget: match spec.drain.force {
                true => Duration::ZERO,
                false => {
                    tightest(&coverage, &pods.concat(), shortest(scenario.used.shortest_pod_start))
                }
            },
            ..Floor::default()
        };
        match name {
            GroupName::Managed(name) => {
                let own = world.node_group(name).update_config.max_unavailable;
                let at_once = spec.max_unavailable.unwrap_or(own).of(floor.nodes);
                Floor { unavailable: at_once.min(MOST_AT_ONCE_IN_EKS), ..floor }
                    .managed(timings.eks_settle)
                    + bake
            }
            GroupName::Move(_) => {
                let has_launched = planned.surge > 0;
                let boot = if has_launched { floor.boot } else { Duration::ZERO };
                Floor { unavailable: planned.at_once, boot, balancer, bake, ..floor }.moved()
            }
            _ => {
                let mut nodes = old.iter().filter_map(|machine| world.node(&machine.node_name));
                let (surge, unavailable) =
                    limits(spec, &group, nodes.any(|n| n.is_control_plane()));
                Floor { surge, unavailable, balancer, bake, ..floor }.self_managed()
            }
        }
    };
    let steps = plan.steps.iter().zip(&plan.groups).zip(&plan.outlook.schedules);
    steps.map(|((step, planned), it)| of_step(step, planned, it.boot)).sum()
}

/// The surge and the unavailable nodes, by the documented defaults.
fn limits(spec: &RolloutSpec, group: &ScalingGroup, control_plane: bool) -> (u32, u32) {
    let usual = USUAL_SURGE.of(group.sizes.desired).max(group.zones.len() as u32);
    let asked = spec.roll.max_surge.map(|amount| amount.of(group.sizes.desired));
    let surge = asked.unwrap_or(if control_plane { 0 } else { usual });
    let unavailable = spec.max_unavailable.map(|amount| amount.of(group.sizes.desired));
    match (control_plane, surge) {
        (true, 0) => (0, 1),
        (true, _) => (1, 0),
        (false, _) => (surge, unavailable.unwrap_or((surge == 0).into())),
    }
}

fn movable_pods(world: &World, machine: &Machine) -> Vec<Arc<Pod>> {
    let mut pods = world.pods_on(&machine.node_name);
    pods.retain(|pod| !(pod.is_daemon() || pod.is_mirror() || pod.bypasses_budgets()));
    pods
}

/// The longest that any one budget holds `pods` back.
fn tightest(coverage: &Coverage<Arc<Pdb>>, pods: &[Arc<Pod>], pod_start: Duration) -> Duration {
    let mut covered = BTreeMap::<usize, u32>::new();
    for at in pods.iter().filter(|pod| pod.ready && !pod.is_bare()).flat_map(|pod| coverage.of(pod))
    {
        *covered.entry(at).or_default() += 1;
    }
    let held = |(at, covered): (usize, u32)| {
        let status = &coverage.budgets[at].status;
        let pods = covered.min(status.current_healthy.try_into().ok()?);
        let healthiest = status.expected_pods.max(status.current_healthy);
        let allowed = u32::try_from(healthiest - status.desired_healthy).ok()?;
        (allowed > 0).then(|| pace(pods, allowed, pod_start))
    };
    covered.into_iter().filter_map(held).max().unwrap_or_default()
}
