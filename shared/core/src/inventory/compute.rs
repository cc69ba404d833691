//! Every kind of compute that a cluster has, and how far each is behind.

use super::{ComputeKind, Providers};
use crate::{
    Minor, TemplateVersion, counted,
    fleet::{NodeGroup, ScalingGroup},
    kube::Node,
    managed::newest_release,
    preflight::LAST_AL2,
    upgrade::most_skew,
};
use serde::Serialize;
use std::{collections::BTreeSet, sync::Arc};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TemplateVersions {
    /// What the group launches.
    pub used: u64,
    pub latest: u64,
}

#[derive(Debug, Clone, Default)]
pub struct FoundCompute {
    /// Each with the newest release that AWS has published for its AMI type and version.
    pub managed: Vec<(NodeGroup, Option<TemplateVersions>, Option<String>)>,
    pub self_managed: Vec<(ScalingGroup, Option<TemplateVersions>)>,
    /// Empty if Kubernetes could not be read.
    pub nodes: Vec<Arc<Node>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct ComputeReport {
    pub kind: ComputeKind,
    /// Empty where the kind has no groups.
    pub name: String,
    pub nodes: usize,
    /// The kubelets' minors. Without them, a managed group's own.
    pub kubernetes_versions: Vec<String>,
    pub ami_type: Option<String>,
    pub release: Option<String>,
    pub template_version: Option<u64>,
    pub behind: Vec<String>,
}

/// The groups, and then the nodes that are in none of them.
pub fn compute(control_plane: Minor, found: &FoundCompute) -> Vec<ComputeReport> {
    let own = found.self_managed.iter().map(|(group, _)| group);
    let mut providers = Providers::new(found.nodes.iter().map(|it| &**it), own);
    let mut reports = Vec::new();
    for (group, template, published) in &found.managed {
        let nodes = providers.take(ComputeKind::Managed, &group.name);
        let mut report =
            of_nodes(ComputeKind::Managed, &group.name, &nodes, Some(group.version), control_plane);
        report.nodes = if nodes.is_empty() { group.sizes.desired as usize } else { nodes.len() };
        if group.ami_type.starts_with("AL2_") {
            report.behind.push(format!("Amazon Linux 2 ends at {LAST_AL2}"));
        }
        let newest = published.clone().map(|it| newest_release(group, group.version, it));
        report.behind.extend(
            newest.filter(|it| *it != group.release).map(|it| format!("release {it} is out")),
        );
        (report.ami_type, report.release) =
            (Some(group.ami_type.clone()), Some(group.release.clone()));
        reports.push(report.launching(*template));
    }
    for (group, template) in &found.self_managed {
        let members = || group.members.iter().filter(|it| it.holds_capacity());
        let nodes = providers.take(ComputeKind::SelfManaged, &group.name);
        let mut report =
            of_nodes(ComputeKind::SelfManaged, &group.name, &nodes, None, control_plane);
        report.nodes = members().count();
        if let Some((own, versions)) = group.source.own_template().zip(*template) {
            let used = members().filter_map(|it| it.template.as_ref()).filter(|it| it.id == own.id);
            let older =
                used.filter(|it| it.version < TemplateVersion::Number(versions.used)).count();
            let note = format!("{} on an older template version", counted(older, "instance"));
            report.behind.extend((older > 0).then_some(note));
        }
        reports.push(report.launching(*template));
    }
    let others = providers.rest();
    reports.extend(others.map(|((kind, name), it)| of_nodes(kind, name, &it, None, control_plane)));
    reports
}

fn of_nodes(
    kind: ComputeKind,
    name: &str,
    nodes: &[&Node],
    described: Option<Minor>,
    control_plane: Minor,
) -> ComputeReport {
    let mut versions = BTreeSet::from_iter(nodes.iter().filter_map(|it| it.kubelet_minor()));
    versions.extend(described.filter(|_| versions.is_empty()));
    let lag = versions.first().filter(|oldest| **oldest < control_plane).map(|oldest| {
        let minors = control_plane.0 - oldest.0;
        let limit = match minors.cmp(&most_skew(*oldest)) {
            std::cmp::Ordering::Less => "",
            std::cmp::Ordering::Equal => ", which is all that Kubernetes allows",
            std::cmp::Ordering::Greater => ", which is more than Kubernetes allows",
        };
        format!("{} behind the control plane{limit}", counted(minors as usize, "minor"))
    });
    ComputeReport {
        kind,
        name: name.to_owned(),
        nodes: nodes.len(),
        kubernetes_versions: versions.iter().map(Minor::to_string).collect(),
        behind: Vec::from_iter(lag),
        ..ComputeReport::default()
    }
}

impl ComputeReport {
    fn launching(mut self, template: Option<TemplateVersions>) -> Self {
        let newer = template.filter(|it| it.latest > it.used);
        self.behind.extend(newer.map(|it| format!("template version {} is out", it.latest)));
        Self { template_version: template.map(|it| it.used), ..self }
    }
}
