//! What would stop the control plane, an add-on or a controller anywhere on the path.

use super::{AddonChoice, Component, Goal, Leg, Software};
use crate::{
    Code, Finding, GroupName, Minor, Severity, after, candidates,
    fleet::{Addon, EksCluster, NodeGroup, Subnet, Update, UpdateStatus, version_numbers},
    inventory::SupportDates,
    managed::quote,
    preflight::{LAST_AL2, al2},
    rollout::RolloutSpec,
    sentences, some_of,
};
use jiff::Timestamp;

pub(super) const ROLLBACK_SECONDS: u32 = 7 * 24 * 3600;
pub(super) const UPDATE_FAILED: &str = "UPDATE_FAILED";
const FREE_ADDRESSES: u32 = 5;
/// The oldest Karpenter that each Kubernetes version takes, from its compatibility matrix.
const KARPENTER: [(u32, [u64; 3]); 9] = [
    (29, [0, 34, 0]),
    (30, [0, 37, 0]),
    (31, [1, 0, 5]),
    (32, [1, 2, 0]),
    (33, [1, 5, 0]),
    (34, [1, 6, 0]),
    (35, [1, 9, 0]),
    (36, [1, 13, 0]),
    (37, [1, 15, 0]),
];

pub struct ControlPlane<'a> {
    pub cluster: &'a EksCluster,
    pub goal: Goal,
    pub now: Timestamp,
}

/// Until when EKS can take the cluster back. EKS counts from the end of the upgrade, and tells only
/// its start, so this is some minutes early.
pub fn rollback_until(cluster: &EksCluster, updates: &[Update]) -> Option<Timestamp> {
    let done =
        updates.iter().filter(|it| it.status == UpdateStatus::Successful && it.version.is_some());
    let last = done.max_by_key(|it| it.created)?;
    (last.replaces_nodes && last.version == Some(cluster.version))
        .then(|| after(last.created, ROLLBACK_SECONDS))
}

impl ControlPlane<'_> {
    fn hops(&self) -> Vec<Minor> {
        self.goal.hops(self.cluster.version)
    }

    fn about(&self, finding: Finding, version: Minor) -> Finding {
        finding.about([GroupName::ControlPlane(self.cluster.name.clone()).to_string()]).at(version)
    }

    pub fn check_offered(&self, dates: &[SupportDates]) -> Option<Finding> {
        let EksCluster { version, takes_extended_support, .. } = *self.cluster;
        self.hops().into_iter().find_map(|hop| {
            let finding = match dates.iter().find(|it| it.version == hop) {
                None => {
                    let newest = dates.iter().map(|it| it.version).max().unwrap_or(version);
                    let fix = format!("The newest that it offers is {newest}.");
                    Finding::blocker(
                        Code::VersionNotOffered,
                        format!("EKS does not offer {hop} here."),
                        fix,
                    )
                }
                Some(it) if hop < version && self.now >= it.extended_ends => Finding::blocker(
                    Code::NoRollback,
                    format!("EKS's support of {hop} has ended."),
                    format!("Mend the fault on {version}."),
                ),
                Some(it)
                    if hop < version && self.now >= it.standard_ends && !takes_extended_support =>
                {
                    Finding::blocker(
                        Code::NoRollback,
                        format!(
                            "{hop} is in extended support, which the cluster has opted out of."
                        ),
                        "Set its upgrade policy to EXTENDED first.",
                    )
                }
                Some(_) => return None,
            };
            Some(self.about(finding, hop))
        })
    }

    /// `lead_seconds` pass before EKS is asked to go back.
    pub fn check_rollback(&self, until: Option<Timestamp>, lead_seconds: u64) -> Option<Finding> {
        let (from, to) = (self.cluster.version, self.goal.version);
        let message = match until {
            _ if to >= from => return None,
            None => format!(
                "The cluster's last change of version was no upgrade to {from}, so EKS cannot take it back."
            ),
            Some(until)
                if after(self.now, lead_seconds.try_into().unwrap_or(u32::MAX)) >= until =>
            {
                format!(
                    "EKS takes the cluster back to {to} only until {until:.0}, which leaves too little time."
                )
            }
            Some(_) => return None,
        };
        Some(self.about(
            Finding::blocker(Code::NoRollback, message, format!("Mend the fault on {from}.")),
            to,
        ))
    }

    /// `subnets` are those of the cluster's that EC2 knows.
    pub fn check_subnets(&self, subnets: &[Subnet]) -> Option<Finding> {
        let (hop, free) = (
            *self.hops().first()?,
            subnets.iter().map(|it| u64::from(it.free_addresses)).sum::<u64>(),
        );
        let free_in =
            |id: &String| subnets.iter().find(|it| it.id == *id).map(|it| it.free_addresses);
        let tight = Vec::from_iter(
            self.cluster.subnets.iter().filter(|id| free_in(id) < Some(FREE_ADDRESSES)),
        );
        let is_hopeless =
            free < FREE_ADDRESSES.into() || tight.iter().any(|id| free_in(id).is_none());
        let described = tight.iter().map(|id| match free_in(id) {
            Some(free) => format!("{id} has {free}"),
            None => format!("{id} is gone"),
        });
        let message = format!(
            "To go to {hop}, EKS needs up to {FREE_ADDRESSES} free addresses in the cluster's subnets, and {}.",
            some_of(described, 3)
        );
        let severity = if is_hopeless { Severity::Blocker } else { Severity::Warning };
        let finding = Finding::new(
            severity,
            Code::SubnetAddresses,
            message,
            "Free some, or give the cluster other subnets.",
        );
        (!tight.is_empty())
            .then(|| self.about(finding, hop).about(tight.iter().map(|id| format!("Subnet/{id}"))))
    }

    /// A hop waits for another update. Without one, the version to catch up with may be about to change.
    pub fn check_status(&self) -> Option<Finding> {
        let EksCluster { name, version, status, .. } = self.cluster;
        let is_waited_for = status == "UPDATING" && !self.hops().is_empty();
        let severity = if is_waited_for { Severity::Warning } else { Severity::Blocker };
        let message = format!("Cluster {name} is {status}, on {version}.");
        let finding =
            Finding::new(severity, Code::UpdateInProgress, message, "Let it become ACTIVE first.");
        (status != "ACTIVE").then(|| self.about(finding, *version))
    }

    pub fn check_al2(&self, groups: &[NodeGroup]) -> Vec<Finding> {
        let ended = groups.iter().filter(|_| self.goal.version > LAST_AL2).filter_map(|group| {
            let finding = al2(Some(&self.cluster.name), group, LAST_AL2.next())?;
            Some(
                finding
                    .about([GroupName::Managed(group.name.clone()).to_string()])
                    .at(LAST_AL2.next()),
            )
        });
        ended.collect()
    }

    pub fn warn_of_owner(&self) -> Option<Finding> {
        let (name, version) = (&self.cluster.name, self.goal.version);
        let harm = if self.goal.is_downgrade {
            "upgrade it again"
        } else {
            "really downgrade it, since EKS allows that for seven days"
        };
        let message = format!(
            "Whatever created cluster {name} must hold or ignore version {version} from now on. With a stale version, its next apply can {harm}."
        );
        let fix = format!(
            "Commit version = \"{version}\", with the values of the add-ons and groups that the result prints."
        );
        (!self.hops().is_empty())
            .then(|| self.about(Finding::warning(Code::StaleOwner, message, fix), version))
    }
}

pub(super) fn check_health(addon: &Addon) -> Option<Finding> {
    let object = GroupName::Addon(addon.name.clone()).to_string();
    let message =
        sentences([&format!("{object} is {}.", addon.status), &quote(&addon.health_issues)]);
    let fix = "Repair it first, so that an upgrade's own harm can be seen.";
    addon
        .is_unhealthy()
        .then(|| Finding::blocker(Code::AddonUnhealthy, message, fix).about([object]))
}

/// `legs` are the path's.
pub fn check_addons(
    addons: &[Addon],
    legs: &[Leg],
    spec: &RolloutSpec,
    goal: Goal,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for addon in addons {
        let object = GroupName::Addon(addon.name.clone()).to_string();
        let is_updated =
            legs.iter().any(|leg| matches!(leg, Leg::Addon { name, .. } if *name == addon.name));
        let is_retried = addon.status == UPDATE_FAILED && is_updated;
        let severity = if is_retried { Severity::Warning } else { Severity::Blocker };
        findings.extend(check_health(addon).map(|it| Finding { severity, ..it }));
        if let Some(AddonChoice::Version(asked)) = spec.upgrade.addons.get(&addon.name)
            && version_numbers(asked) < version_numbers(&addon.version)
            && !(goal.is_downgrade || spec.allow_downgrade)
        {
            let message = format!("{object} would go back from {} to {asked}.", addon.version);
            let fix = "Take it out of Addons, or set AllowDowngrade=true if you mean it.";
            findings.push(Finding::blocker(Code::Downgrade, message, fix).about([object]));
        }
    }
    let names = || addons.iter().map(|it| &it.name);
    for unknown in spec.upgrade.addons.keys().filter(|asked| names().all(|it| it != *asked)) {
        let message = format!("Addons names {unknown}, which is no EKS add-on of this cluster.");
        findings.push(Finding::blocker(
            Code::SettingNotApplied,
            message,
            candidates(unknown, names()),
        ));
    }
    findings
}

/// noderoll updates neither Karpenter nor Cluster Autoscaler. `versions` are all on the path.
pub fn check_controllers(
    components: &[Component],
    has_pools: bool,
    versions: &[Minor],
) -> Vec<Finding> {
    let (Some(&first), Some(&last)) = (versions.first(), versions.last()) else {
        return Vec::new();
    };
    let check = |Component { software, workload, version }: &Component| {
        let finding = match (software, version) {
            (Software::Karpenter, Some(version)) => {
                versions.iter().find_map(|at| check_karpenter(workload, version, *at))?
            }
            (Software::ClusterAutoscaler, Some(version))
                if Minor::leading(version) != Some(last) =>
            {
                let at =
                    versions.iter().copied().find(|it| Minor::leading(version) != Some(*it))?;
                let message = format!(
                    "{workload} runs {version}, and Cluster Autoscaler supports only its own minor, not {at}."
                );
                Finding::warning(
                    Code::ControllerVersion,
                    message,
                    format!("Update it to {last} once the control plane is there."),
                )
                .at(at)
            }
            (_, Some(_)) => return None,
            (_, None) => Finding::warning(
                Code::ControllerVersion,
                format!(
                    "The version of {workload} is not known, because its image has no such tag."
                ),
                format!("Check that it supports {last}."),
            )
            .at(first),
        };
        Some(finding.about([workload.clone()]))
    };
    let mut findings = Vec::from_iter(components.iter().filter_map(check));
    if has_pools && components.iter().all(|it| it.software != Software::Karpenter) {
        let message =
            "The cluster has NodePools, but no Deployment runs an image karpenter/controller.";
        findings.push(
            Finding::warning(
                Code::ControllerVersion,
                message,
                format!("Check that your Karpenter supports {last}."),
            )
            .at(first),
        );
    }
    findings
}

fn check_karpenter(workload: &str, version: &str, at: Minor) -> Option<Finding> {
    let (known, least) = KARPENTER.into_iter().rfind(|(minor, _)| *minor <= at.0)?;
    let finding = if version_numbers(version)[..] < least[..] {
        let least = least.map(|it| it.to_string()).join(".");
        let message = format!(
            "{workload} runs Karpenter {version}, and Kubernetes {at} needs {least} or later."
        );
        Finding::blocker(Code::ControllerVersion, message, "Upgrade Karpenter first.")
    } else {
        let message = format!("This noderoll does not know which Karpenter {at} needs.");
        let fix = format!("Check {version} against Karpenter's compatibility matrix.");
        (known < at.0).then(|| Finding::warning(Code::ControllerVersion, message, fix))?
    };
    Some(finding.at(at))
}
