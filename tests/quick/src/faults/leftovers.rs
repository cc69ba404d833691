//! What a rollout may change for a while, and must put back.

use super::{Scenario, scenario::MANAGED};
use noderoll_core::{
    fleet::{ScalingGroup, UpdateConfig},
    kube::{Kind, Meta, Pod, Workload},
    target::TemplateVersion,
};
use noderoll_ports::cluster::Query;
use noderoll_sim::world::World;

const MARKS: [&str; 4] = ["noderoll", "scale-down-disabled", "exclude-from", "pod-deletion-cost"];

/// The settings before the deployment.
#[derive(Clone)]
pub(super) struct Before {
    scenario: Scenario,
    pub group: Option<ScalingGroup>,
    update_config: Option<UpdateConfig>,
    replicas: Vec<u32>,
}

impl Before {
    pub fn of(world: &World, scenario: Scenario) -> Self {
        let managed = scenario.has_managed_group().then(|| world.node_group(MANAGED));
        let deployments = world.objects::<Workload>(&Query::all(Kind::Deployment));
        Self {
            scenario,
            group: scenario.own_group().map(|(name, _)| world.group(name)),
            update_config: managed.map(|group| group.update_config),
            replicas: deployments.iter().map(|deployment| deployment.replicas).collect(),
        }
    }

    pub fn has_update_config(&self, world: &World) -> bool {
        (self.update_config.as_ref())
            .is_none_or(|config| *config == world.node_group(MANAGED).update_config)
    }

    /// All but a managed group's `maxUnavailable`, each as a kind and the object that has it.
    pub fn leftovers(&self, world: &World) -> Vec<(&'static str, String)> {
        let mut left = Vec::new();
        if let Some(before) = &self.group {
            self.in_group(world, before, &mut left);
        }
        let deployments = world.objects::<Workload>(&Query::all(Kind::Deployment));
        for (deployment, replicas) in deployments.iter().zip(&self.replicas) {
            if deployment.replicas != *replicas || is_marked(&deployment.meta) {
                left.push(("a Deployment's replicas or label", deployment.reference()));
            }
        }
        for pod in world.objects::<Pod>(&Query::all(Kind::Pod)) {
            if !pod.is_terminating() && is_marked(&pod.meta) {
                left.push(("a pod's deletion cost", pod.reference()));
            }
        }
        let held = world.leases().into_iter().filter(|lease| lease.holder.is_some());
        left.extend(held.map(|lease| ("a Kubernetes Lease", lease.name)));
        left
    }

    fn in_group(&self, world: &World, before: &ScalingGroup, left: &mut Vec<(&str, String)>) {
        let (group, name) = (world.group(&before.name), &before.name);
        if group.sizes != before.sizes {
            left.push(("the sizes", format!("{name} {:?}", group.sizes)));
        }
        if group.suspended != before.suspended {
            left.push(("a suspended process", format!("{name} {:?}", group.suspended)));
        }
        let target = self.scenario.version();
        let launches = group.source.own_template().map(|template| template.version);
        let is_rolled = world.versions(name).iter().all(|version| *version == target);
        if launches == Some(TemplateVersion::Number(target)) && !is_rolled {
            left.push(("the template version", name.clone()));
        }
        for machine in world.running(name) {
            let marked = world.node(&machine.node_name).is_some_and(|node| {
                let tainted = node.taints.iter().any(|taint| is_mark(&taint.key));
                node.unschedulable || tainted || is_marked(&node.meta)
            });
            if marked {
                left.push((
                    "a node's cordon or marks",
                    format!("{} {}", machine.id, machine.node_name),
                ));
            }
            let is_registered = |arn: &String| {
                world.targets(arn).iter().any(|t| t.instance == machine.id && t.state != "draining")
            };
            if machine.joined.is_some() && !group.target_groups.iter().all(is_registered) {
                left.push(("a deregistered target", machine.id));
            }
        }
    }
}

fn is_mark(key: &str) -> bool {
    MARKS.iter().any(|mark| key.contains(mark))
}

fn is_marked(meta: &Meta) -> bool {
    meta.labels.iter().chain(meta.annotations.iter()).any(|(key, _)| is_mark(key))
}
