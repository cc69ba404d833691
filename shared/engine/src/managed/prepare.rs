//! Works out, without changing anything, what a managed group needs.

use super::observe::Observer;
use crate::{lock::is_in_work, preflight::check_alarms, rollout::GroupPlan};
use noderoll_core::{
    Code, Finding, GroupName, Minor, Release, Target, TemplateVersion,
    fleet::{EksCluster, LaunchTemplateVersion, NodeGroup},
    managed::{
        GroupReading, at_target, batch_size, configuration, leads_to, newest_release, refusals,
        schedule, target_minor, unavailable_refusal, withdrawn_release,
    },
    preflight,
    rollout::{RolloutSpec, Step},
};
use noderoll_ports::{Call, Fault, OrAbsent, cloud::Cloud, cluster::Cluster};
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

const PAST_PATIENCE: Duration = Duration::from_secs(10);

/// `assumed` is what the control plane will run by then, where an earlier step changes that.
pub async fn prepare(
    cloud: &Cloud,
    kubernetes: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
    name: &str,
    assumed: Option<Minor>,
) -> Call<GroupPlan> {
    let object = GroupName::Managed(name.to_owned());
    let refuse = |code, message: String, fix: &str| {
        Ok(GroupPlan::only(Finding::blocker(code, message, fix).about([object.to_string()])))
    };
    let Some(cluster) = &spec.cluster else {
        return refuse(
            Code::NoCluster,
            format!("Node group {name} needs its EKS cluster's name."),
            "Give it.",
        );
    };
    let Some(group) = cloud.eks.node_group(cluster, name).await.or_absent()? else {
        let message = format!("EKS has no node group {name} in a cluster {cluster}.");
        return refuse(Code::NoSuchGroup, message, "Check both names and the region.");
    };
    if spec.patching && group.has_custom_ami() {
        let message =
            format!("Node group {name} runs a custom AMI, which has no releases to patch to.");
        let passed_over =
            Finding::warning(Code::CustomAmiNotPatched, message, "Deploy a new template version.");
        return Ok(GroupPlan::only(passed_over.about([object.to_string()])));
    }
    let mut findings = Vec::new();
    let (target, template) =
        resolve(cloud, &group, &spec.target_for(&object), &mut findings).await?;
    let control_plane = cloud.eks.cluster(cluster).await.or_uncaptured()?;
    let control_plane =
        control_plane.map(|it| EksCluster { version: assumed.unwrap_or(it.version), ..it });
    findings.extend(refusals(control_plane.as_ref(), &group, &target, template.as_ref()));
    findings.extend(spec.max_unavailable.and_then(unavailable_refusal));
    if findings.iter().any(Finding::blocks) {
        return Ok(GroupPlan { findings, ..GroupPlan::default() });
    }
    let mut observer = Observer::new(cloud, cluster, name);
    let seen = observer.survey(&target, kubernetes).await?;
    if seen.scaling.len() < seen.group.scaling_groups.len() {
        findings.push(not_run(
            &format!("The instances of node group {name}"),
            "autoscaling describe-auto-scaling-groups",
        ));
    }
    let lowered = match (group.template.as_ref().map(|own| own.version), target.template_version) {
        (Some(TemplateVersion::Number(from)), Some(TemplateVersion::Number(to))) => {
            (to < from).then_some((from, to))
        }
        _ => None,
    };
    if seen.is_at(&target) && !is_in_work(kubernetes, &object).await? {
        return Ok(GroupPlan { findings, lowered, ..GroupPlan::default() });
    }
    findings.extend(check_alarms(cloud, &spec.roll.alarms).await?);
    findings.extend(withdrawn_release(&group, &target, cloud.clock.now()));
    // An estimate is not worth a failure, or a long wait.
    let mut past = seen.clone();
    timeout(PAST_PATIENCE, observer.read_past(&mut past)).await.ok();
    let mut after = at_target(&group, &target);
    if group.has_custom_ami() {
        after.release =
            template.and_then(|it| it.image).unwrap_or_else(|| "of that version".into());
    }
    let work = Some(work(spec, object, target, (seen, &past), configuration(&after)));
    Ok(GroupPlan { findings, work, lowered, control_plane: false })
}

fn work(
    spec: &RolloutSpec,
    name: GroupName,
    target: Target,
    (seen, past): (GroupReading, &GroupReading),
    to: String,
) -> (Step, preflight::Group) {
    let is_outdated = !seen.is_at(&target);
    let replace: Vec<String> =
        seen.members().filter(|_| is_outdated).map(|it| it.id.clone()).collect();
    let group = &seen.group;
    let nodes = if seen.scaling.is_empty() && is_outdated {
        group.sizes.desired
    } else {
        replace.len() as u32
    };
    let change = [configuration(group), to];
    let batch = batch_size(group, spec.max_unavailable);
    let zones = seen.scaling.iter().map(|scaling| scaling.zones.len() as u32).sum::<u32>();
    let minimal = group.update_config.strategy.as_deref() == Some("MINIMAL");
    let surge = if minimal { 0 } else { batch.max(2 * zones).min(nodes) };
    let mut schedule = schedule(past, nodes, batch, surge);
    schedule.fixed += Duration::from_secs(spec.roll.bake_seconds.into());
    let subject = preflight::Group {
        name: group.name.clone(),
        version: (!group.has_custom_ami()).then(|| target_minor(group, &target)),
        surge,
        at_once: batch,
        schedule,
        unavailable: if minimal { batch } else { 0 },
        follows_update: seen
            .running_update()
            .is_some_and(|update| leads_to(update, group, &target)),
        replace,
        node_group: Some(seen.group),
        scaling_groups: seen.scaling,
        ..Default::default()
    };
    (Step { target, ..Step::new(name, change, nodes, schedule.seconds()) }, subject)
}

/// Replaces aliases by what they stand for now, and gives the template version that is meant.
async fn resolve(
    cloud: &Cloud,
    group: &NodeGroup,
    asked: &Target,
    findings: &mut Vec<Finding>,
) -> Call<(Target, Option<LaunchTemplateVersion>)> {
    let (mut target, mut template) = (asked.clone(), None);
    if let (Some(own), Some(version)) = (&group.template, asked.template_version) {
        let what = format!("Version {version} of launch template {}", own.name);
        match cloud.compute.template_version(&own.id, version).await {
            Ok(found) => {
                target.template_version = Some(TemplateVersion::Number(found.number));
                template = Some(found);
            }
            Err(error) if error.fault == Fault::NotFound => findings.push(Finding::blocker(
                Code::NoSuchTemplateVersion,
                format!("{what} does not exist."),
                "Create it, or give a version that exists.",
            )),
            Err(error)
                if error.fault == Fault::NotInSnapshot
                    && matches!(version, TemplateVersion::Number(_)) =>
            {
                findings.push(not_run(&what, "ec2 describe-launch-template-versions"));
            }
            Err(error) => return Err(error),
        }
    }
    if asked.release == Some(Release::Latest) && !group.has_custom_ami() {
        let minor = target_minor(group, asked);
        let latest = cloud.eks.latest_release(&group.ami_type, minor).await;
        if let Some(release) = latest.or_uncaptured()?.flatten() {
            target.release = Some(Release::Exact(newest_release(group, minor, release)));
        }
    }
    Ok((target, template))
}

fn not_run(what: &str, command: &str) -> Finding {
    let fix = format!("Add the output of aws {command} to the snapshot.");
    Finding::note(Code::NotRun, format!("{what} could not be checked."), fix)
}
