//! Nodes that are unready, missing or on an operating system that has ended.

use super::{NAMED, scene::Scene};
use crate::{Code, Finding, counted, kube::Node, some_of};
use std::collections::BTreeSet;

pub(super) fn check(scene: &Scene) -> Vec<Finding> {
    let mut findings = Vec::new();
    let (doomed, others): (Vec<&Node>, Vec<&Node>) = (scene.nodes.iter().copied())
        .filter(|node| !node.ready)
        .partition(|node| scene.replacer(&node.meta.name).is_some());
    findings.extend(about(&doomed, |names| {
        Finding::warning(
            Code::NodeNotReady,
            format!("A node that is not ready cannot finish its evictions: {names}."),
            "Repair the node, or terminate its instance first.",
        )
    }));
    findings.extend(about(&others, |names| {
        Finding::warning(
            Code::NodeNotReady,
            format!("A node that is not ready cannot take displaced pods: {names}."),
            "Find out why before replacing others.",
        )
    }));

    let joined: BTreeSet<&str> = scene.nodes.iter().filter_map(|node| node.instance_id()).collect();
    for group in &scene.subject.groups {
        let missing: Vec<&String> =
            group.replace.iter().filter(|id| !joined.contains(id.as_str())).collect();
        if group.is_managed() && !missing.is_empty() && missing.len() == group.replace.len() {
            findings.push(not_in_cluster(group.reference()));
        } else if !missing.is_empty() {
            let message = format!(
                "{} has {} that no node stands for, so no pod on them was checked: {}.",
                group.reference(),
                counted(missing.len(), "instance"),
                some_of(&missing, NAMED)
            );
            let fix = "Check that this is the right cluster, and why they have not joined.";
            let instances = missing.iter().map(|id| format!("Instance/{id}"));
            findings.push(Finding::warning(Code::NodeMissing, message, fix).about(instances));
        }
        // A managed group's AMI type says this for certain.
        let mut old = scene.doomed_in(group);
        old.retain(|node| {
            !group.is_managed() && group.destination.is_none() && node.os_image == "Amazon Linux 2"
        });
        findings.extend(about(&old, |names| {
            Finding::note(
                Code::Al2Ended,
                format!("EKS publishes no more AMIs for Amazon Linux 2, which runs on {names}."),
                "Make sure that the new image is AL2023 or Bottlerocket.",
            )
        }));
    }
    findings
}

fn not_in_cluster(group: String) -> Finding {
    let message =
        format!("No instance of {group} is a node of this cluster, so no pod was checked.");
    let fix = "Check the cluster's name and the kubeconfig.";
    Finding::blocker(Code::GroupNotInCluster, message, fix).about([group])
}

fn about(nodes: &[&Node], finding: impl FnOnce(String) -> Finding) -> Option<Finding> {
    let references = || nodes.iter().map(|node| node.reference());
    (!nodes.is_empty()).then(|| finding(some_of(references(), NAMED)).about(references()))
}
