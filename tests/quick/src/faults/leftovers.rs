//! What a rollout may change for a while, and must put back.

use super::{
    Hosts, Neighbour, Scenario,
    checker::InvariantChecker,
    scenario::{FRESH, MANAGED, WORKERS},
};
use noderoll_core::{
    Leftover, TemplateVersion,
    cordon::NODE_EVENT_MARK,
    fleet::{ScalingGroup, Sizes, UpdateConfig},
    kube::{Kind, Meta, Pod, Workload},
};
use noderoll_ports::{Clock, cluster::Query};
use noderoll_sim::world::{Flaw, World};
use std::{collections::BTreeMap, sync::Arc};

const MARKS: [&str; 4] = ["noderoll", "scale-down-disabled", "exclude-from", "pod-deletion-cost"];

pub(super) const SIZES: &str = "the sizes";

/// The settings before the deployment.
#[derive(Clone)]
pub(super) struct Before {
    /// By workload, its ready pods.
    pub ready: BTreeMap<String, u32>,
    /// Some pod was waiting for room.
    pub is_overfull: bool,
    pub group: Option<ScalingGroup>,
    /// A move's source, and then its destination.
    pub moved: Vec<ScalingGroup>,
    update_config: Option<UpdateConfig>,
    replicas: Vec<u32>,
}

impl Before {
    pub fn of(world: &World, scenario: Scenario) -> Self {
        let managed = scenario.has_managed_group().then(|| world.node_group(MANAGED));
        let deployments = world.objects::<Workload>(&Query::all(Kind::Deployment));
        let waits =
            |pod: &Arc<Pod>| pod.node.is_none() && pod.spec.placement.anti_affinity.is_empty();
        Self {
            is_overfull: world.objects(&Query::all(Kind::Pod)).iter().any(waits),
            ready: world
                .account()
                .workloads
                .into_iter()
                .map(|it| (it.workload, it.ready))
                .collect(),
            group: scenario.own_group().map(|(name, _)| world.group(name)),
            moved: [WORKERS, FRESH]
                .into_iter()
                .filter(|_| scenario.is_move())
                .map(|it| world.group(it))
                .collect(),
            update_config: managed.map(|group| group.update_config),
            replicas: deployments.iter().map(|deployment| deployment.replicas).collect(),
        }
    }

    pub fn has_update_config(&self, world: &World) -> bool {
        (self.update_config.as_ref())
            .is_none_or(|config| *config == world.node_group(MANAGED).update_config)
    }
}

impl InvariantChecker {
    /// All but a managed group's `maxUnavailable`, each as a kind and the object that has it.
    pub fn leftovers(&self) -> Vec<(&'static str, String)> {
        let (world, mut left) = (self.world(), Vec::new());
        if let Some(before) = &self.before.group {
            self.in_group(world, before, &mut left);
        }
        self.in_moved_groups(&mut left);
        if self.scenario.is_upgrade() {
            self.left_by_upgrade(&mut left);
        }
        let deployments = world.objects::<Workload>(&Query::all(Kind::Deployment));
        // A node event may be moving a single replica as the rollout ends.
        let has_warning = self.acts().iter().any(|(at, act)| {
            matches!(act, Neighbour::SpotLoss(_)) && world.now() < *at + super::seconds(120)
        });
        let is_draining = self.scenario.plot().is_some()
            && (has_warning || self.stack.open_records().iter().any(|it| !it.is_rollout()));
        let mut acts = self.acts().into_iter().rev();
        let scaled =
            acts.find_map(|(_, act)| if let Neighbour::Scale(to) = act { Some(to) } else { None });
        for (deployment, replicas) in deployments.iter().zip(&self.before.replicas) {
            let replicas = scaled.filter(|_| deployment.meta.name == "web").unwrap_or(*replicas);
            if (deployment.replicas != replicas || is_marked(&deployment.meta)) && !is_draining {
                left.push(("a Deployment's replicas or label", deployment.reference()));
            }
        }
        for pod in world.objects::<Pod>(&Query::all(Kind::Pod)) {
            if !pod.is_terminating() && is_marked(&pod.meta) && !is_draining {
                left.push(("a pod's deletion cost", pod.reference()));
            }
        }
        let held = world.leases().into_iter().filter(|lease| lease.holder.is_some());
        left.extend(held.map(|lease| ("a Kubernetes Lease", lease.name)));
        left
    }

    /// The cluster is a drawn one, and a rollout has said that it left such a thing behind.
    pub fn admits(&self, of: fn(&Leftover) -> bool) -> bool {
        let records = self.records().into_iter();
        let mut left = records.filter_map(|record| record.outcome).flat_map(|it| it.left_behind);
        self.scenario.plot().is_some() && left.any(|it| of(&it.what))
    }

    fn in_group(&self, world: &World, before: &ScalingGroup, left: &mut Vec<(&str, String)>) {
        let (group, name) = (world.group(&before.name), &before.name);
        let plot = self.scenario.plot();
        let admits = |of| self.admits(of);

        // Pods that fit nowhere else may keep a node of the surge.
        let (least, most) = self.right_sizes(before.sizes.desired);
        let may_keep = plot.as_ref().is_some_and(|it| {
            // A pod that was waiting from the start may be running by the time that the other host comes.
            !it.can_hold()
                || it.has_node_events()
                || (self.hosts == Hosts::Both && it.has_waiting_pod())
                || matches!(it.flaw, Some(Flaw::LessRoom(_)))
        }) && admits(|it| matches!(it, Leftover::DesiredCapacity { .. }));
        let Sizes { min, max, desired } = group.sizes;
        let is_right = desired >= least
            && (may_keep || desired <= most)
            && (min, max)
                == (before.sizes.min, before.sizes.max.max(if may_keep { desired } else { 0 }));
        if !is_right {
            left.push((SIZES, format!("{name} {:?}, not {least} to {most}", group.sizes)));
        }
        let mut suspended = group.suspended.clone();
        if admits(|it| matches!(it, Leftover::SuspendedProcess { why: Some(_), .. })) {
            suspended.remove("AZRebalance");
        }
        if suspended != before.suspended {
            left.push(("a suspended process", format!("{name} {suspended:?}")));
        }
        let mut staying = group.members.iter().filter(|member| !member.is_leaving());
        if group.protects_new != before.protects_new
            || staying.any(|it| it.protected != before.protects_new)
        {
            left.push(("scale-in protection", name.clone()));
        }
        let target = self.scenario.version();
        let launches = group.source.own_template().map(|template| template.version);
        let is_rolled = world.versions(name).iter().all(|version| *version == target);
        if launches == Some(TemplateVersion::Number(target)) && !is_rolled {
            left.push(("the template version", name.clone()));
        }
        self.on_nodes(&group, left);
    }

    pub fn on_nodes(&self, group: &ScalingGroup, left: &mut Vec<(&str, String)>) {
        let world = self.world();
        for machine in world.running(&group.name) {
            let marked = world.node(&machine.node_name).is_some_and(|node| {
                let tainted = node.taints.iter().any(|taint| is_mark(&taint.key));
                match node.meta.annotations.contains_key(NODE_EVENT_MARK) {
                    true => {
                        node.meta.annotations.contains_key("noderoll.io/roll")
                            && !node.unschedulable
                    }
                    false => node.unschedulable || tainted || is_marked(&node.meta),
                }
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
