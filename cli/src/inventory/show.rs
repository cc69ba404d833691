//! The inventory as text.

use super::read::ClusterReport;
use jiff::Timestamp;
use noderoll_core::{
    counted,
    inventory::{AddonReport, ComputeReport, Support, SupportPhase},
};

pub fn lines(clusters: &[ClusterReport]) -> Vec<String> {
    if clusters.is_empty() {
        return vec!["This region has no EKS cluster. Pass --region for another.".to_owned()];
    }
    Vec::from_iter(clusters.iter().map(cluster)).join(&String::new())
}

fn cluster(it: &ClusterReport) -> Vec<String> {
    let mut heading = it.name.clone();
    if let Some(version) = &it.version {
        heading += &format!(" runs Kubernetes {version}");
        heading.extend(unusual(it.status.as_deref()).map(|status| format!(" and is {status}")));
        let newer = it.newest_version.iter().filter(|newest| *newest != version);
        heading.extend(newer.map(|newest| format!(". The newest is {newest}")));
    } else {
        heading += " could not be read";
    }
    let mut lines = vec![heading + "."];
    lines.extend(it.support.as_ref().map(support));
    lines.extend(it.addons.iter().flat_map(addon));
    lines.extend(it.compute.iter().flat_map(compute));
    lines.extend(
        it.nodes_unread
            .iter()
            .map(|why| format!("  note: Only what AWS knows of the nodes is shown, because {why}")),
    );
    lines.extend(it.errors.iter().map(|error| format!("  error: {error}")));
    lines
}

fn unusual(status: Option<&str>) -> Option<&str> {
    status.filter(|status| *status != "ACTIVE")
}

fn support(it: &Support) -> String {
    let day = |moment: Timestamp| moment.strftime("%F").to_string();
    let (standard, forced, cost) =
        (day(it.standard_ends), day(it.forced_upgrade), it.extended_dollars_a_year);
    match it.phase {
        SupportPhase::Standard if cost == 0 => {
            format!(
                "  Standard support ends on {standard}, and EKS then upgrades the control plane by itself."
            )
        }
        SupportPhase::Standard => format!(
            "  Standard support ends on {standard}. Extended support then costs ${cost} more a year, until {forced}."
        ),
        SupportPhase::Extended => format!(
            "  Extended support costs ${cost} more a year. It ends on {forced}, and EKS then upgrades the control plane by itself."
        ),
        SupportPhase::Ended => {
            format!(
                "  Support ended on {forced}, so EKS may upgrade the control plane at any time."
            )
        }
    }
}

fn addon(AddonReport { addon, behind, .. }: &AddonReport) -> Vec<String> {
    let facts = [Some(addon.version.as_str()), unusual(Some(&addon.status))]
        .map(|it| it.map(str::to_owned));
    entry(&format!("add-on {}", addon.name), facts, behind)
}

fn compute(it: &ComputeReport) -> Vec<String> {
    let facts = [
        Some(counted(it.nodes, "node")),
        Some(it.kubernetes_versions.join(" and ")).filter(|versions| !versions.is_empty()),
        it.ami_type.clone(),
        it.release.clone(),
        it.template_version.map(|number| format!("template version {number}")),
    ];
    entry(format!("{} {}", it.kind, it.name).trim_end(), facts, &it.behind)
}

fn entry(
    label: &str,
    facts: impl IntoIterator<Item = Option<String>>,
    behind: &[String],
) -> Vec<String> {
    let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
    let behind = (!behind.is_empty()).then(|| format!("    behind: {}", behind.join("; ")));
    [format!("  {label}: {facts}")].into_iter().chain(behind).collect()
}
