//! Parts of a spec that would do nothing, or that are likely to be a mistake.

use super::RolloutSpec;
use crate::{
    Code, Finding, GroupName, Release, Severity, Target, TemplateVersion, drain, roll, some_of,
};

/// A setting that no group takes is a blocker. One that only some groups take is a warning.
pub fn unapplied_settings(spec: &RolloutSpec, groups: &[GroupName]) -> Vec<Finding> {
    if spec.move_to.is_some() && spec.upgrade.is_empty() {
        return Vec::from_iter(unapplied_in_a_move(spec));
    }
    if let Some(finding) = unapplied_in_an_upgrade(spec) {
        return vec![finding];
    }
    let (managed, own): (Vec<&GroupName>, Vec<_>) =
        groups.iter().partition(|group| matches!(group, GroupName::Managed(_)));
    let set = |settings: &[(&'static str, bool)]| -> Vec<&str> {
        settings.iter().filter(|(_, set)| *set).map(|(name, _)| *name).collect()
    };
    let (target, roll, drain) = (&spec.target, &spec.roll, &spec.drain);
    let (usual_roll, usual_drain) = (roll::Settings::default(), drain::Options::default());
    let for_managed = set(&[
        ("KubernetesVersion", target.kubernetes_version.is_some()),
        ("ReleaseVersion", target.release.is_some()),
    ]);
    let for_own = set(&[
        ("MaxSurge", roll.max_surge.is_some()),
        ("OnFailure", roll.on_failure != usual_roll.on_failure),
        ("JoinTimeoutSeconds", roll.join_seconds.is_some()),
        ("DrainTimeoutSeconds", drain.timeout_seconds != usual_drain.timeout_seconds),
        ("VolumeWaitSeconds", drain.volume_wait_seconds != usual_drain.volume_wait_seconds),
    ]);

    let finding = |severity, names: &[&str], groups: &[&GroupName], why: &str, fix: &str| {
        let message =
            format!("{} would do nothing for {}: {why}.", names.join(", "), some_of(groups, 3));
        Finding::new(severity, Code::SettingNotApplied, message, fix)
            .about(groups.iter().map(ToString::to_string))
    };
    let mut findings = Vec::new();
    if !for_managed.is_empty() && managed.is_empty() && !own.is_empty() {
        let why = "a self-managed group's image decides its version";
        let fix = "Leave that empty, and put the new image in the group's launch template.";
        findings.push(finding(Severity::Blocker, &for_managed, &own, why, fix));
    }
    if !for_own.is_empty() && !managed.is_empty() {
        let (severity, fix) = match own.is_empty() {
            true => (Severity::Blocker, "Put that back to its default."),
            false => (Severity::Warning, "Count on that only for the self-managed groups."),
        };
        let why = "EKS replaces a managed group's nodes by its own rules";
        findings.push(finding(severity, &for_own, &managed, why, fix));
    }
    findings
}

fn unapplied_in_an_upgrade(spec: &RolloutSpec) -> Option<Finding> {
    let Target { template, template_version, kubernetes_version, release } = &spec.target;
    let problem = if !spec.upgrade.is_asked() {
        (!spec.upgrade.is_empty()).then_some("Addons would do nothing without ClusterVersion.")?
    } else if spec.move_to.is_some() {
        "MoveTo cannot be part of an upgrade of the cluster, and needs a rollout of its own."
    } else if kubernetes_version.is_some() {
        "KubernetesVersion would do nothing, because the groups follow the cluster's version."
    } else if matches!(release, Some(Release::Exact(_))) {
        "ReleaseVersion would do nothing, because the groups get the newest release of their version."
    } else if (template.is_some() || template_version.is_some()) && !spec.names_groups() {
        "A launch template or its version would do nothing, because no group is named."
    } else {
        return None;
    };
    Some(Finding::blocker(Code::SettingNotApplied, problem, "Leave that empty."))
}

fn unapplied_in_a_move(
    RolloutSpec { target, versions, roll, .. }: &RolloutSpec,
) -> Option<Finding> {
    let settings = [
        ("a launch template", target.template.is_some()),
        ("a launch template version", target.template_version.is_some() || !versions.is_empty()),
        ("KubernetesVersion", target.kubernetes_version.is_some()),
        ("ReleaseVersion", target.release.is_some()),
        ("AllowControlPlaneDowntime", roll.allow_control_plane_downtime),
    ];
    let set = Vec::from_iter(settings.into_iter().filter(|it| it.1).map(|it| it.0));
    let message = format!(
        "A move takes its destination as it is, so {} would do nothing.",
        set.join(" and ")
    );
    (!set.is_empty()).then(|| {
        Finding::blocker(
            Code::SettingNotApplied,
            message,
            "Leave that out, and name the groups with no version.",
        )
    })
}

/// Each template counts its own versions, so one number for several groups is easily wrong for some.
pub fn lower_template_version(
    spec: &RolloutSpec,
    groups: usize,
    group: &GroupName,
    (from, to): (u64, u64),
) -> Finding {
    let message = format!("{group} would go back from launch template version {from} to {to}.");
    let is_number = matches!(spec.target.template_version, Some(TemplateVersion::Number(_)));
    let finding = if is_number
        && spec.own_version(group).is_none()
        && groups > 1
        && !spec.allow_downgrade
    {
        let fix = "Give its own version as NAME:VERSION, give $Latest, or set AllowDowngrade=true if you mean it.";
        Finding::blocker(Code::Downgrade, message, fix)
    } else {
        Finding::warning(Code::Downgrade, message, "Check that you mean to go back.")
    };
    finding.about([group.to_string()])
}
