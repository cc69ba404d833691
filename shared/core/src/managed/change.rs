//! What to ask of EKS, and what it would refuse.

use crate::{
    Amount, Code, Finding, GroupName, Minor, Release, Target, TemplateVersion,
    fleet::{EksCluster, LaunchTemplateVersion, NodeGroup, VersionChange},
};
use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};

const MOST_UNAVAILABLE: u32 = 100;

/// The Kubernetes version that the group ends at.
pub fn target_minor(group: &NodeGroup, target: &Target) -> Minor {
    target.kubernetes_version.or_else(|| release_minor(group, target)).unwrap_or(group.version)
}

fn release_minor(group: &NodeGroup, target: &Target) -> Option<Minor> {
    match &target.release {
        // Bottlerocket numbers its releases by its own version.
        Some(Release::Exact(release)) if !group.ami_type.starts_with("BOTTLEROCKET") => {
            Minor::leading(release)
        }
        _ => None,
    }
}

/// The request that changes only what `target` names. Its template version must be a number.
pub fn change_for(group: &NodeGroup, target: &Target, force: bool) -> VersionChange {
    // Each omitted field has a default that would change something, so all are sent.
    let template = group.template.as_ref().and_then(|template| {
        match target.template_version.unwrap_or(template.version) {
            TemplateVersion::Number(number) => Some((template.id.clone(), number)),
            TemplateVersion::Latest | TemplateVersion::Default => None,
        }
    });
    if group.has_custom_ami() {
        return VersionChange { template, version: None, release: None, force };
    }
    let version = target_minor(group, target);
    let release = match &target.release {
        Some(Release::Exact(release)) => Some(release.clone()),
        None if version == group.version => Some(group.release.clone()),
        Some(Release::Latest) | None => None,
    };
    VersionChange { template, version: Some(version), release, force }
}

/// Blockers for what EKS would refuse. `template` is the version that `target` names.
pub fn refusals(
    cluster: Option<&EksCluster>,
    group: &NodeGroup,
    target: &Target,
    template: Option<&LaunchTemplateVersion>,
) -> Vec<Finding> {
    let found = [
        template_refusal(group, target),
        template.and_then(|template| image_refusal(group, template)),
        version_refusal(cluster, group, target),
        status_refusal(group),
    ];
    let object = GroupName::Managed(group.name.clone()).to_string();
    found.into_iter().flatten().map(|finding| finding.about([object.clone()])).collect()
}

fn template_refusal(group: &NodeGroup, target: &Target) -> Option<Finding> {
    let name = &group.name;
    match (&group.template, &target.template) {
        (None, asked) if asked.is_some() || target.template_version.is_some() => {
            Some(Finding::blocker(
                Code::NoLaunchTemplate,
                format!(
                    "Node group {name} was created without a launch template, and EKS \
                     cannot add one."
                ),
                "Leave the template and its version empty, or create a new node group.",
            ))
        }
        (Some(own), Some(asked)) if *asked != own.name && *asked != own.id => {
            Some(Finding::blocker(
                Code::OtherLaunchTemplate,
                format!(
                    "Node group {name} uses launch template {} ({}), not {asked}.",
                    own.name, own.id
                ),
                "EKS cannot switch templates: add a version to the group's own template.",
            ))
        }
        _ => None,
    }
}

fn image_refusal(group: &NodeGroup, template: &LaunchTemplateVersion) -> Option<Finding> {
    let names_image = template.image.is_some() || template.image_from_ssm;
    let (has, runs, fix) = match (group.has_custom_ami(), names_image) {
        (true, false) => ("no", "a custom AMI", "Add a template version with an ImageId."),
        (false, true) => {
            ("an", "EKS's AMI", "Add a template version without one, or create a new node group.")
        }
        _ => return None,
    };
    let message = format!(
        "Version {} of {} has {has} ImageId, but node group {} runs {runs}, which an update \
         cannot change.",
        template.number, template.name, group.name
    );
    Some(Finding::blocker(Code::AmiTypeChange, message, fix))
}

fn version_refusal(
    cluster: Option<&EksCluster>,
    group: &NodeGroup,
    target: &Target,
) -> Option<Finding> {
    let (name, minor) = (&group.name, target_minor(group, target));
    if group.has_custom_ami() {
        return (minor != group.version || target.release.is_some()).then(|| {
            Finding::blocker(
                Code::CustomAmiVersion,
                format!(
                    "Node group {name} runs a custom AMI, so EKS takes no Kubernetes or release \
                     version for it."
                ),
                "Leave both empty, and give a launch template version with the new AMI.",
            )
        });
    }
    if let Some(built_for) = release_minor(group, target).filter(|built_for| *built_for != minor) {
        return Some(Finding::blocker(
            Code::ReleaseMismatch,
            format!("The release is built for Kubernetes {built_for}, but the target is {minor}."),
            format!("Give a {minor} release, or latest."),
        ));
    }
    match cluster {
        Some(cluster) if minor > cluster.version => Some(Finding::blocker(
            Code::AheadOfControlPlane,
            format!(
                "Node group {name} cannot run {minor} while the control plane runs {}.",
                cluster.version
            ),
            "Upgrade the control plane first, or give ClusterVersion, which does both.",
        )),
        _ if minor < group.version => Some(Finding::warning(
            Code::Downgrade,
            format!("Node group {name} would go from {} down to {minor}.", group.version),
            "EKS allows that only as part of a cluster rollback, and refuses otherwise.",
        )),
        _ => match &target.release {
            Some(Release::Exact(release))
                if minor == group.version && numbers(release) < numbers(&group.release) =>
            {
                Some(Finding::warning(
                    Code::Downgrade,
                    format!(
                        "Node group {name} would go back from release {} to {release}.",
                        group.release
                    ),
                    "Check that you mean to go back.",
                ))
            }
            _ => None,
        },
    }
}

/// Those of `1.34.2-20261120` or `1.34-2026.11.20`. Bottlerocket's end in a commit's hash.
fn numbers(release: &str) -> Vec<u64> {
    release.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

/// SSM can name a release some days after EKS has given it to a group.
pub fn newest_release(group: &NodeGroup, minor: Minor, published: String) -> String {
    let trails = minor == group.version && numbers(&published) < numbers(&group.release);
    if trails { group.release.clone() } else { published }
}

/// AWS makes a Windows AMI private after four months, and then no node can be launched from it.
pub fn withdrawn_release(group: &NodeGroup, target: &Target, now: Timestamp) -> Option<Finding> {
    let release = change_for(group, target, false).release?;
    let day = Date::strptime("%Y.%m.%d", release.split_once('-')?.1).ok()?;
    let is_private = day.checked_add(4.months()).ok()? < now.to_zoned(TimeZone::UTC).date();
    (group.ami_type.starts_with("WINDOWS") && is_private).then(|| {
        let message = format!(
            "Node group {} would get new nodes of release {release}, but AWS withdraws a Windows \
             AMI after four months.",
            group.name
        );
        let fix = "Ask for the release latest, with ReleaseVersion or --release-version.";
        Finding::blocker(Code::ReleaseWithdrawn, message, fix)
            .about([GroupName::Managed(group.name.clone()).to_string()])
    })
}

fn status_refusal(group: &NodeGroup) -> Option<Finding> {
    matches!(group.status.as_str(), "DELETING" | "DELETE_FAILED" | "CREATE_FAILED").then(|| {
        Finding::blocker(
            Code::GroupNotUpdatable,
            format!("Node group {} is {}.", group.name, group.status),
            "Create the node group again.",
        )
    })
}

pub fn unavailable_refusal(asked: Amount) -> Option<Finding> {
    let (Amount::Count(number) | Amount::Percent(number)) = asked;
    (!(1..=MOST_UNAVAILABLE).contains(&number)).then(|| {
        Finding::blocker(
            Code::MaxUnavailableRange,
            format!("EKS does not accept MaxUnavailable={asked}."),
            format!("Give 1 to {MOST_UNAVAILABLE}, as a count or a percentage."),
        )
    })
}

/// How many nodes EKS drains at once.
pub fn batch_size(group: &NodeGroup, asked: Option<Amount>) -> u32 {
    let amount = asked.unwrap_or(group.update_config.max_unavailable);
    amount.of(group.sizes.desired).clamp(1, MOST_UNAVAILABLE)
}
