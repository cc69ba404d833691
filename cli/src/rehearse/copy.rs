//! Builds the model of a snapshot.

use super::scenario::Scenario;
use noderoll_core::{
    GroupName, TemplateVersion,
    fleet::{LaunchTemplateVersion, ScalingGroup},
    rollout::{Plan, RolloutSpec},
};
use noderoll_files::Snapshot;
use noderoll_sim::world::{Inventory, Settings, World};

pub fn copy(snapshot: Snapshot, spec: &RolloutSpec, plan: &Plan, scenario: &Scenario) -> World {
    let usual = Settings::seeded(scenario.seed);
    let name = spec.cluster.clone().unwrap_or(usual.cluster.clone());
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
        kubernetes_version: snapshot.kubernetes_version,
        cluster: clusters.remove(&name),
        node_groups: node_groups.into_values().collect(),
        insights: snapshot.insights.unwrap_or_default(),
        scaling_groups: snapshot.scaling_groups.into_values().collect(),
        templates: templates.into_values().collect(),
        instances: snapshot.instances.into_values().collect(),
        subnets: snapshot.subnets.into_values().collect(),
        targets: snapshot.targets,
        deregistration_delay: Some(scenario.deregistration_delay),
    };
    let settings =
        Settings { epoch: snapshot.taken, cluster: name, timings: scenario.timings(), ..usual };
    let world = World::from_inventory(settings, inventory);
    spec.roll.alarms.iter().for_each(|alarm| world.set_alarm(alarm, false));
    world
}

/// The groups that have work, then those that were named and have none, if they exist.
pub fn groups(snapshot: &Snapshot, spec: &RolloutSpec, plan: &Plan) -> Vec<GroupName> {
    let mut groups: Vec<GroupName> = plan.steps.iter().map(|step| step.group.clone()).collect();
    let exists = |group: &&GroupName| match group {
        GroupName::SelfManaged(name) => snapshot.scaling_groups.contains_key(name),
        GroupName::Managed(name) => {
            let key = (spec.cluster.clone().unwrap_or_default(), name.clone());
            snapshot.node_groups.contains_key(&key)
        }
    };
    let idle = spec.groups.iter().filter(|group| !groups.contains(group)).filter(exists);
    groups.extend(idle.cloned().collect::<Vec<_>>());
    groups
}

/// A node group can share its name with an Auto Scaling group that is not its own.
pub fn scaling_group(world: &World, group: &GroupName) -> ScalingGroup {
    match group {
        GroupName::SelfManaged(name) => world.group(name),
        GroupName::Managed(name) => world.group(&world.node_group(name).scaling_groups[0]),
    }
}
