//! What AWS says about the groups: health, versions and insights.

use super::{Group, NAMED, Subject};
use crate::{
    Code, Finding, Minor, Severity, clip, counted,
    fleet::{EksCluster, Insight, NodeGroup},
    some_of,
    upgrade::most_skew,
};

pub(crate) const LAST_AL2: Minor = Minor(32);
/// EKS refuses to update a group that has any other health issue.
const TOLERATED_ISSUES: [&str; 5] = [
    "AsgInstanceLaunchFailures",
    "InstanceLimitExceeded",
    "InsufficientFreeAddresses",
    "ClusterUnreachable",
    "Ec2LaunchTemplateVersionMismatch",
];
const QUOTED_BYTES: usize = 300;

pub fn check_groups(subject: &Subject, cluster: Option<&EksCluster>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(cluster) = cluster.filter(|cluster| cluster.status == "UPDATING") {
        let message = format!("Cluster {} is being updated.", cluster.name);
        let finding = Finding::warning(Code::UpdateInProgress, message, "Let that finish first.");
        findings.push(finding.about([format!("Cluster/{}", cluster.name)]));
    }
    let al2_in = |group: &Group, managed: &NodeGroup| {
        al2(subject.cluster.as_deref(), managed, group.version.unwrap_or(managed.version))
    };
    for group in &subject.groups {
        let managed = group.node_group.iter().flat_map(|managed| {
            [status(group, managed), health(managed), al2_in(group, managed), suspended(group)]
        });
        let destination = group.destination.iter().flat_map(|it| &it.group.node_group);
        let managed = managed.chain(destination.flat_map(|it| [health(it), al2_in(group, it)]));
        let sources = group.destination.iter().flat_map(|it| &it.sources);
        let found = managed.chain(sources.map(health)).chain([unhealthy_members(group)]).flatten();
        findings.extend(found.map(|finding| finding.about([group.reference()])));
    }
    findings
}

fn status(group: &Group, managed: &NodeGroup) -> Option<Finding> {
    let NodeGroup { name, status, .. } = managed;
    match status.as_str() {
        "UPDATING" if !group.follows_update => Some(Finding::warning(
            Code::UpdateInProgress,
            format!(
                "Node group {name} is already being updated, and EKS runs one update at a time."
            ),
            "The rollout will wait for that update to end before it starts.",
        )),
        "CREATING" | "CREATE_FAILED" | "DELETING" | "DELETE_FAILED" => Some(Finding::blocker(
            Code::GroupUnhealthy,
            format!("Node group {name} is {status}, so EKS will not update it."),
            "Wait until it is ACTIVE, or create it again.",
        )),
        _ => None,
    }
}

fn health(managed: &NodeGroup) -> Option<Finding> {
    let issues = (managed.health_issues.iter())
        .map(|issue| format!("{} ({})", issue.code, clip(&issue.message, QUOTED_BYTES)));
    let problem = match some_of(issues, NAMED) {
        issues if !issues.is_empty() => format!("has health issues: {issues}"),
        _ if managed.status == "DEGRADED" => "is DEGRADED".to_owned(),
        _ => return None,
    };
    let message = format!("Node group {} {problem}.", managed.name);
    let mut codes = managed.health_issues.iter().map(|issue| issue.code.as_str());
    Some(match codes.find(|code| !TOLERATED_ISSUES.contains(code)) {
        Some(issue) => {
            let fix = format!("Repair {issue}: until then EKS refuses to update the group.");
            Finding::blocker(Code::GroupUnhealthy, message, fix)
        }
        None => Finding::warning(
            Code::GroupUnhealthy,
            message,
            "Repair it first: new nodes may fail too.",
        ),
    })
}

pub(crate) fn al2(cluster: Option<&str>, managed: &NodeGroup, target: Minor) -> Option<Finding> {
    let NodeGroup { name, ami_type, .. } = managed;
    let cluster = cluster.unwrap_or("CLUSTER");
    let fix = format!(
        "An update cannot change the AMI type. Create an AL2023 or Bottlerocket node group, and \
         give it as MoveTo, or run: noderoll run --cluster {cluster} --nodegroup {name} --move-to \
         NEW_GROUP"
    );
    ami_type.starts_with("AL2_").then(|| {
        let (severity, problem) = if target > LAST_AL2 {
            (Severity::Blocker, format!("ends at {LAST_AL2}, so it has no AMI for {target}"))
        } else {
            (Severity::Warning, "has had no new AMI since 26 November 2025".to_owned())
        };
        let message = format!("Node group {name} runs Amazon Linux 2, which {problem}.");
        Finding::new(severity, Code::Al2Ended, message, fix)
    })
}

fn suspended(group: &Group) -> Option<Finding> {
    group.scaling_groups.iter().find_map(|scaling| {
        let process =
            ["Launch", "Terminate"].into_iter().find(|p| scaling.suspended.contains(*p))?;
        Some(Finding::warning(
            Code::GroupUnhealthy,
            format!(
                "{process} is suspended on {}, which EKS needs to replace nodes.",
                scaling.name
            ),
            "Resume the process.",
        ))
    })
}

fn unhealthy_members(group: &Group) -> Option<Finding> {
    let members = group.scaling_groups.iter().flat_map(|scaling| &scaling.members);
    let sick: Vec<&String> =
        members.filter(|it| !it.healthy && !it.is_leaving()).map(|it| &it.id).collect();
    (!sick.is_empty()).then(|| {
        let message = format!(
            "Auto Scaling calls {} of {} unhealthy, and may terminate them undrained: {}.",
            counted(sick.len(), "instance"),
            group.name,
            some_of(&sick, NAMED)
        );
        Finding::warning(Code::GroupUnhealthy, message, "Let it replace them first.")
    })
}

/// Compares what new nodes will run with the control plane.
pub fn check_versions(subject: &Subject, control_plane: Minor) -> Vec<Finding> {
    let findings = subject.groups.iter().filter_map(|group| {
        let target = group.version.or(group.node_group.as_ref().map(|managed| managed.version))?;
        let runs =
            format!("{} would run {target} with a {control_plane} control plane", group.name);
        let allowed = most_skew(target);
        let finding = match control_plane.0.checked_sub(target.0) {
            // A self-managed kubelet that is too new is unsupported, but it often joins.
            None => Finding::new(
                if group.is_managed() { Severity::Blocker } else { Severity::Warning },
                Code::VersionSkew,
                format!("{runs}, and nodes must not be newer."),
                "Upgrade the control plane first. On EKS, ClusterVersion does both.",
            ),
            Some(behind) if behind > allowed => Finding::warning(
                Code::VersionSkew,
                format!(
                    "{runs}, more than the {allowed} versions behind that Kubernetes supports."
                ),
                format!("Set KubernetesVersion to {control_plane}."),
            ),
            Some(_) => return None,
        };
        Some(finding.about([group.reference()]))
    });
    findings.collect()
}

/// An insight about a version that no group is moving to is only a note.
pub fn check_insights(subject: &Subject, insights: &[Insight]) -> Vec<Finding> {
    let upgrades = subject.groups.iter().filter_map(|group| {
        group.version.filter(|to| group.node_group.as_ref().is_none_or(|now| now.version < *to))
    });
    let newest = upgrades.max();
    let failing = insights.iter().filter(|it| matches!(it.status.as_str(), "ERROR" | "WARNING"));
    let findings = failing.map(|Insight { name, kubernetes_version, status, reason }| {
        let applies = newest.is_some() && *kubernetes_version <= newest;
        let version = kubernetes_version.map(|it| format!(" for {it}")).unwrap_or_default();
        let reason = clip(reason.trim_end_matches('.'), QUOTED_BYTES);
        Finding::new(
            if applies { Severity::Warning } else { Severity::Note },
            Code::UpgradeInsight,
            format!("EKS's upgrade insight \"{name}\"{version} is {status}: {reason}."),
            "Follow its advice in the EKS console, under Upgrade insights.",
        )
    });
    findings.collect()
}
