//! What a move changes for the pods, beyond what the scheduler looks at.

use super::{Group, NAMED};
use crate::{
    Code, Finding,
    group_move::Destination,
    kube::{ARCHITECTURE_LABEL, Node},
    roll::group::target_group_name,
    some_of,
};
use std::collections::BTreeSet;

/// `old` are the sources' nodes, and `new` those that the destination has.
pub(super) fn check(
    group: &Group,
    destination: &Destination,
    old: &[&Node],
    new: &[&Node],
) -> Vec<Finding> {
    let findings = [
        architecture(destination, old, new),
        operating_system(destination, old, new),
        node_role(destination),
    ];
    let findings =
        findings.into_iter().flatten().map(|it| it.about([destination.group.name.to_string()]));
    target_groups(group, destination).into_iter().chain(findings).collect()
}

fn target_groups(group: &Group, destination: &Destination) -> Option<Finding> {
    let to = destination.group.scaling_group.as_ref()?;
    let mut missing = BTreeSet::new();
    for from in &group.scaling_groups {
        let arns = from.target_groups.iter().filter(|it| !to.target_groups.contains(it));
        missing.extend(arns.map(|arn| target_group_name(arn)));
        let names = from.classic_balancers.iter().filter(|it| !to.classic_balancers.contains(it));
        missing.extend(names.map(|name| format!("LoadBalancer/{name}")));
    }
    let message = format!(
        "{} is not attached to {}, which would lose the old nodes and get no new ones.",
        destination.group.name,
        some_of(&missing, NAMED)
    );
    let fix = "Attach it to the destination's Auto Scaling group.";
    (!missing.is_empty())
        .then(|| Finding::blocker(Code::TargetGroupMissing, message, fix).about(missing))
}

fn architecture(destination: &Destination, old: &[&Node], new: &[&Node]) -> Option<Finding> {
    let of = |nodes: &[&Node]| {
        BTreeSet::from_iter(
            nodes.iter().filter_map(|it| it.meta.labels.get(ARCHITECTURE_LABEL).map(str::to_owned)),
        )
    };
    let types = destination.group.instance_types();
    let described =
        types.into_iter().map(Some).chain([None]).filter_map(|it| destination.architecture(it));
    let to = of(new).pop_first().or(described.map(str::to_owned).next())?;
    let from = of(old).into_iter().find(|it| *it != to)?;
    let message = format!(
        "The pods move from {from} to {to}, and the canary tries only some of their images."
    );
    Some(Finding::warning(
        Code::ArchitectureChanges,
        message,
        format!("Check that every image, the DaemonSets' too, is built for {to}."),
    ))
}

fn operating_system(destination: &Destination, old: &[&Node], new: &[&Node]) -> Option<Finding> {
    let ami_type = destination.group.node_group.as_ref().map_or("", |it| &it.ami_type);
    let is_new = |prefix: &str, image: &str| {
        let was = |node: &&Node| node.os_image.starts_with(image);
        let all_were = old.iter().all(was)
            || (!destination.sources.is_empty()
                && destination.sources.iter().all(|it| it.ami_type.starts_with(prefix)));
        (ami_type.starts_with(prefix) || new.iter().any(was)) && !all_were
    };
    let (message, fix) = if is_new("AL2023", "Amazon Linux 2023") {
        (
            "AL2023 requires IMDSv2, and EKS gives it a metadata hop limit of 1 unless a launch \
             template says otherwise. Pods that use the node's role, or ask for their region or \
             VPC, then get no answer. It also uses cgroup v2 and nodeadm.",
            "Give such pods a role of their own, or set HttpPutResponseHopLimit to 2. Check for \
             the VPC CNI 1.16.2 or later, and for runtimes that read cgroup v2's limits.",
        )
    } else if is_new("BOTTLEROCKET", "Bottlerocket") {
        (
            "Bottlerocket has no shell or package manager, a read-only root file system, SELinux \
             and cgroup v2.",
            "Check the pods and DaemonSets that mount the host's paths or change its settings.",
        )
    } else {
        return None;
    };
    Some(Finding::warning(Code::OsChanges, message, fix))
}

fn node_role(destination: &Destination) -> Option<Finding> {
    let to = Some(&destination.group.node_group.as_ref()?.node_role).filter(|it| !it.is_empty())?;
    let from = destination
        .sources
        .iter()
        .map(|it| &it.node_role)
        .find(|it| *it != to && !it.is_empty())?;
    let short = |arn: &str| arn.rsplit('/').next().unwrap_or_default().to_owned();
    let message = format!(
        "Pods that have no role of their own will use the node role {} and not {}.",
        short(to),
        short(from)
    );
    Some(Finding::warning(
        Code::NodeRoleChanges,
        message,
        "Check that it allows what they need, and pulling their images.",
    ))
}
