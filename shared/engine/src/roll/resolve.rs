//! Reads what a plan and a running rollout both need.

use noderoll_core::{
    TemplateVersion,
    fleet::{Instance, LaunchSource, ScalingGroup, TemplateRef},
    roll::{Goal, Launch, UnknownImage},
};
use noderoll_ports::{Call, Fault, OrAbsent, cloud::Cloud};

/// What `source` launches, with `version` in place of its own template's if given.
pub(super) async fn goal(
    cloud: &Cloud,
    source: &LaunchSource,
    version: Option<TemplateVersion>,
) -> Call<Goal> {
    let (template, overrides) = match source {
        LaunchSource::Configuration(name) => return Ok(Goal::Configuration(name.clone())),
        LaunchSource::Template(template) => (template, &[][..]),
        LaunchSource::Mixed { template, overrides } => (template, &overrides[..]),
    };
    let own = launch(cloud, template, version.unwrap_or(template.version)).await?;
    let mut launches = vec![own.clone()];
    let mut others: Vec<(&TemplateRef, Launch)> = Vec::new();
    for special in overrides.iter().filter(|o| o.template.is_some() || o.image.is_some()) {
        let base = match &special.template {
            None => own.clone(),
            Some(template) => match others.iter().find(|(known, _)| *known == template) {
                Some((_, launch)) => launch.clone(),
                None => {
                    let launch = launch(cloud, template, template.version).await?;
                    others.push((template, launch.clone()));
                    launch
                }
            },
        };
        let image = special.image.clone().or(base.image);
        launches.push(Launch { instance_type: special.instance_type.clone(), image, ..base });
    }
    Ok(Goal::Templates(launches))
}

async fn launch(cloud: &Cloud, template: &TemplateRef, version: TemplateVersion) -> Call<Launch> {
    let key = template.id_or_name();
    match (cloud.compute.template_version(key, version).await, version) {
        (Ok(found), _) => Ok(Launch {
            instance_type: None,
            id: found.id,
            name: found.name,
            version: found.number,
            unknown_image: (found.image_from_ssm && found.image.is_none())
                .then_some(UnknownImage::Parameter),
            image: found.image.filter(|_| found.image_from_ssm),
        }),
        (Err(error), TemplateVersion::Number(version)) if error.fault == Fault::NotInSnapshot => {
            let (id, name) = (template.id.clone(), template.name.clone());
            let unknown_image = Some(UnknownImage::Version);
            Ok(Launch { id, name, version, unknown_image, ..Launch::default() })
        }
        (Err(error), _) => Err(error),
    }
}

/// The longest deregistration delay of the group's target groups.
pub(crate) async fn balancer_seconds(cloud: &Cloud, group: &ScalingGroup) -> Call<u32> {
    let mut longest = 0;
    for arn in &group.target_groups {
        let delay = cloud.balancers.deregistration_delay_seconds(arn).await.or_absent()?;
        longest = longest.max(delay.unwrap_or_default());
    }
    Ok(longest)
}

/// Those of `ids` that EC2 has terminated, is terminating or has forgotten.
pub(super) async fn ended(cloud: &Cloud, mut ids: Vec<String>) -> Call<Vec<String>> {
    if !ids.is_empty() {
        let mut found = cloud.compute.instances(&ids).await?;
        found.retain(|i: &Instance| !matches!(i.state.as_str(), "shutting-down" | "terminated"));
        ids.retain(|id| !found.iter().any(|instance| instance.id == *id));
    }
    Ok(ids)
}
