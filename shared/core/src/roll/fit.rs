//! Whether a group is this cluster's, and whether the target fits it.

use super::{
    goal::{Goal, UnknownImage},
    spec::GroupSpec,
};
use crate::{
    Code, Finding, Severity, Target, TemplateVersion,
    fleet::{Instance, LaunchSource, Member, ScalingGroup},
    kube::Node,
    ownership::{Joined, is_tagged_for},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// What was read about a group.
pub struct Survey<'a> {
    /// The EKS cluster's name.
    pub cluster: Option<&'a str>,
    pub group: &'a ScalingGroup,
    pub target: &'a Target,
    /// What the group launches now, and would launch with the target's version.
    pub launches: &'a Goal,
    pub goal: &'a Goal,
    pub instances: &'a BTreeMap<String, Instance>,
    /// Control-plane instances that EC2 no longer runs, though their nodes are still listed.
    pub ended: &'a BTreeSet<String>,
    pub warm_pool: &'a [Member],
    pub warm_pool_unknown: bool,
    /// Absent if Kubernetes was not read.
    pub nodes: Option<&'a [Arc<Node>]>,
    pub balancer_seconds: u32,
}

/// Instances without a node are terminated undrained, so a mix-up here would drop every pod.
pub(super) fn wrong_cluster(spec: &GroupSpec, survey: &Survey, has_work: bool) -> Option<Finding> {
    let (group, subject) = (survey.group, spec.subject());
    let joined = survey.nodes.map(|nodes| Joined::new(nodes).has_node_in(group));
    let tagged = survey.cluster.and_then(|cluster| is_tagged_for(&group.tags, cluster));
    // Instances that are still launching have an excuse, if the tags say that they are ours.
    let is_due =
        |member: &Member| member.state == "InService" || (tagged.is_none() && !member.is_leaving());
    let (message, fix) = match (joined, tagged) {
        (Some(true), _) => return None,
        (_, Some(false)) => (
            format!("{subject} is tagged for another cluster."),
            "Check the names of the group and the cluster.",
        ),
        (Some(false), _) if has_work && group.members.iter().any(is_due) => (
            format!("No instance of {subject} is a node of this cluster."),
            "Check the cluster's name or kubeconfig. If none ever joined, terminate them yourself.",
        ),
        _ => return None,
    };
    Some(Finding::blocker(Code::GroupNotInCluster, message, fix).about([subject]))
}

/// Parts of the target that cannot apply to this group.
pub(super) fn mismatches(spec: &GroupSpec, survey: &Survey) -> Vec<Finding> {
    let (subject, target) = (spec.subject(), survey.target);
    let mut findings = Vec::new();
    match (&survey.group.source, survey.group.source.own_template(), &target.template) {
        (LaunchSource::Configuration(name), ..)
            if target.template.is_some() || target.template_version.is_some() =>
        {
            findings.push(Finding::blocker(
                Code::NoLaunchTemplate,
                format!("{subject} uses launch configuration {name}, which has no versions."),
                "Leave out the template and its version, and change the group in its own stack.",
            ));
        }
        (_, Some(own), Some(asked)) if *asked != own.id && *asked != own.name => {
            findings.push(Finding::blocker(
                Code::OtherLaunchTemplate,
                format!("{subject} uses launch template {}, not {asked}.", own.name),
                "Name the template that the group uses, or change the group in its own stack.",
            ));
        }
        _ => {}
    }
    if target.kubernetes_version.is_some() || target.release.is_some() {
        findings.push(Finding::warning(
            Code::VersionNotApplied,
            format!("{subject} is self-managed, so its image decides its Kubernetes version."),
            "Put the new image in the group's launch settings.",
        ));
    }
    if target.template_version.is_some() {
        findings.extend(pinned_overrides(&subject, survey));
    }
    findings.into_iter().map(|finding| finding.about([subject.clone()])).collect()
}

/// A version is set on the group's own template. An override that names a template keeps its own.
fn pinned_overrides(subject: &str, survey: &Survey) -> Vec<Finding> {
    let Goal::Templates(launches) = survey.goal else { return Vec::new() };
    let Some((own, overrides)) = launches.split_first() else { return Vec::new() };
    let differing = overrides.iter().filter(|it| (&it.id, it.version) != (&own.id, own.version));
    let findings = differing.map(|it| {
        let types = it.instance_type.as_deref().unwrap_or("some instance types");
        let message = format!(
            "{subject} has an override that keeps {types} on version {} of {}.",
            it.version, it.name
        );
        match it.id == own.id {
            true => Finding::blocker(
                Code::OverridePinned,
                message,
                "Change or remove that override's template in the group's own stack.",
            ),
            false => Finding::warning(
                Code::VersionNotApplied,
                message,
                "Give that template its new version in the group's own stack.",
            ),
        }
    });
    findings.collect()
}

/// What could make an instance outdated, and was not compared.
pub(super) fn uncompared(spec: &GroupSpec, survey: &Survey) -> Vec<Finding> {
    let (subject, group) = (spec.subject(), survey.group);
    let launches = if let Goal::Templates(launches) = survey.goal { &launches[..] } else { &[] };
    let image = launches.iter().find_map(|it| {
        let (severity, why) = match it.unknown_image? {
            UnknownImage::Parameter => (Severity::Warning, "takes it from an SSM parameter"),
            UnknownImage::Version => (Severity::Note, "may take it from an SSM parameter"),
        };
        let message = format!(
            "The image of {subject} was not compared: version {} of {} {why}, whose value is \
             not in the snapshot.",
            it.version, it.name
        );
        let fix = "Take the snapshot with noderoll snapshot, or plan against the account.";
        Some(Finding::new(severity, Code::NotRun, message, fix))
    });
    let by_attributes = matches!(&group.source, LaunchSource::Mixed { overrides, .. }
        if overrides.iter().any(|it| it.instance_type.is_none()));
    let types = by_attributes.then(|| {
        let message = format!(
            "The instance types of {subject} were not compared with its InstanceRequirements."
        );
        Finding::note(
            Code::NotRun,
            message,
            "To apply new requirements, make a new template version.",
        )
    });
    let pool = survey.warm_pool_unknown.then(|| {
        let message = format!("The warm pool of {subject} was not compared: a snapshot has none.");
        Finding::warning(Code::NotRun, message, "Plan against the account.")
    });
    [image, types, pool].into_iter().flatten().map(|it| it.about([subject.clone()])).collect()
}

/// The highest template version that the group has now, if the goal's is lower, and the goal's.
pub(super) fn lowered(survey: &Survey, members: &[&Member]) -> Option<(u64, u64)> {
    let (own, to) = (survey.group.source.own_template()?, survey.goal.version()?);
    let running =
        members.iter().filter_map(|member| member.template.as_deref()).filter(|it| it.id == own.id);
    let running = running.filter_map(|it| match it.version {
        TemplateVersion::Number(number) => Some(number),
        _ => None,
    });
    let from = running.chain(survey.launches.version()).max()?;
    (to < from).then_some((from, to))
}
