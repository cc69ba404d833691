//! Builds the model of a snapshot.

use super::scenario::Scenario;
use noderoll_core::{
    GroupName, TemplateVersion,
    fleet::{LaunchTemplateVersion, ScalingGroup},
    health::is_cluster_autoscaler,
    kube::{Kind, Pod, Typed},
    ownership::managing_node_group,
    rollout::{Plan, RolloutSpec, Step},
};
use noderoll_files::Snapshot;
use noderoll_sim::world::{Inventory, Settings, World};

pub fn copy(mut snapshot: Snapshot, spec: &RolloutSpec, plan: &Plan, scenario: &Scenario) -> World {
    let usual = Settings::seeded(scenario.seed);
    let name = spec.cluster.clone().unwrap_or(usual.cluster.clone());
    plan.outlook.assume_the_best(&mut snapshot.objects);
    let autoscaled = autoscaled_groups(&snapshot);
    // The plan has said if it could not check the skew, so an unknown control plane is new enough.
    let versions = plan
        .groups
        .iter()
        .flat_map(|it| it.version.or(it.node_group.as_ref().map(|it| it.version)));
    let assumed = versions.max().map(|version| version.to_string());
    let Snapshot { mut clusters, mut templates, mut node_groups, .. } = snapshot;
    node_groups.retain(|(cluster, _), _| *cluster == name);

    // The plan has said that it could not check such a version. Here it is taken to exist.
    for step in plan.steps.iter().filter(|step| matches!(step.group, GroupName::Managed(_))) {
        let group = node_groups.get(&(name.clone(), step.group.name().to_owned()));
        if let Some(own) = group.and_then(|group| group.template.as_ref())
            && let Some(TemplateVersion::Number(number)) = step.target.template_version
        {
            templates.entry((own.id.clone(), number)).or_insert_with(|| LaunchTemplateVersion {
                id: own.id.clone(),
                name: own.name.clone(),
                number,
                is_default: false,
                image: None,
                image_from_ssm: false,
                instance_type: None,
            });
        }
    }

    let inventory = Inventory {
        objects: snapshot.objects.into_values().flatten().collect(),
        aws_auth: snapshot.aws_auth,
        kubernetes_version: snapshot.kubernetes_version.or(assumed),
        cluster: clusters.remove(&name),
        node_groups: node_groups.into_values().collect(),
        insights: snapshot.insights.unwrap_or_default(),
        addons: snapshot.catalogue.addons.unwrap_or_default().into_values().collect(),
        addon_versions: snapshot.catalogue.offered,
        facts: snapshot.facts,
        scaling_groups: snapshot.scaling_groups.into_values().collect(),
        templates: templates.into_values().collect(),
        instances: snapshot.instances.into_values().collect(),
        subnets: snapshot.subnets.into_values().collect(),
        targets: snapshot.targets,
        deregistration_delay: Some(scenario.deregistration_delay),
        learns_pod_starts: scenario.pod_start_time.is_none(),
    };
    let settings = Settings {
        epoch: snapshot.taken,
        cluster: name,
        logs_calls: false,
        timings: scenario.timings(),
        ..usual
    };
    let world = World::from_inventory(settings, inventory);
    spec.roll.alarms.iter().for_each(|alarm| world.set_alarm(alarm, false));
    for (step, schedule) in
        plan.steps.iter().zip(&plan.outlook.schedules).filter(|(step, _)| step.task.is_none())
    {
        let group = scaling_group(&world, launching(step)).name;
        world.set_boot_time(&group, schedule.boot);
        world.describe_nodes(&group, &plan.outlook.described_nodes);
    }
    plan.standing.iter().for_each(|it| world.assume_upgrade_to(it.goal.version));
    autoscaled.iter().for_each(|group| world.add_autoscaler_that_only_adds(group));
    world.add_provisioner();
    world
}

/// EKS tags every managed group for Cluster Autoscaler, whether or not the cluster runs it.
fn autoscaled_groups(snapshot: &Snapshot) -> Vec<String> {
    let mut pods = snapshot.objects.get(&Kind::Pod).into_iter().flatten().filter_map(Pod::of);
    let is_running =
        pods.any(|pod| pod.workload().is_some_and(|(_, name)| is_cluster_autoscaler(name)));
    let autoscaled = snapshot.scaling_groups.values().filter(|group| {
        group.is_autoscaled() && (is_running || managing_node_group(&group.tags).is_none())
    });
    autoscaled.map(|group| group.name.clone()).collect()
}

/// The groups that have work, then those that were named and have none, if they exist.
pub fn groups(snapshot: &Snapshot, spec: &RolloutSpec, plan: &Plan) -> Vec<GroupName> {
    let mut groups = Vec::new();
    for group in plan.steps.iter().flat_map(Step::groups).filter(|it| it.has_instances()) {
        groups.extend(Some(group.clone()).filter(|it| !groups.contains(it)));
    }
    let exists = |group: &&GroupName| match group {
        GroupName::Managed(name) => {
            let key = (spec.cluster.clone().unwrap_or_default(), name.clone());
            snapshot.node_groups.contains_key(&key)
        }
        _ => snapshot.scaling_groups.contains_key(group.name()),
    };
    let idle = spec.groups.iter().filter(|group| !groups.contains(group)).filter(exists);
    groups.extend(idle.cloned().collect::<Vec<_>>());
    groups
}

/// The group in which the step launches instances.
pub fn launching(step: &Step) -> &GroupName {
    step.route.as_ref().map_or(&step.group, |route| &route.destination)
}

/// A node group can share its name with an Auto Scaling group that is not its own.
pub fn scaling_group(world: &World, group: &GroupName) -> ScalingGroup {
    match group {
        GroupName::Managed(name) => world.group(&world.node_group(name).scaling_groups[0]),
        _ => world.group(group.name()),
    }
}
