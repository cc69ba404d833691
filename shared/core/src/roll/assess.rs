//! What a rollout of one group would do, and what stands in its way.

use super::{
    fit::{Survey, lowered, mismatches, uncompared, wrong_cluster},
    spec::GroupSpec,
};
use crate::{
    Code, Finding, counted,
    fleet::{Member, ScalingGroup},
    ownership::managing_node_group,
    pace::{CONTROL_PLANE_BOOT, Schedule, USUAL_BOOT, USUAL_POD_START, WINDOWS_BOOT},
    some_of,
};
use std::{collections::BTreeSet, time::Duration};

/// Auto Scaling's delay before a launch, and our own rounds.
const WAVE_OVERHEAD: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assessment {
    pub spec: GroupSpec,
    /// Instance ids.
    pub replace: Vec<String>,
    /// What those run, and what their successors will.
    pub from: String,
    pub to: String,
    pub findings: Vec<Finding>,
    /// In nodes, and no more than there are to replace.
    pub surge: u32,
    pub unavailable: u32,
    pub schedule: Schedule,
    /// Also true if only the group's own version, or its warm pool, is outdated.
    pub has_work: bool,
    /// The highest template version that the group has now, and the lower one that it would get.
    pub lowered: Option<(u64, u64)>,
}

impl Assessment {
    /// Whether it would read differently if another rollout had the group.
    pub fn depends_on_lease(&self) -> bool {
        !self.has_work || self.findings.iter().any(|it| it.code == Code::ProcessSuspended)
    }

    /// That rollout suspends Launch now and then, and may yet be undone. The step looks again when
    /// its turn comes.
    pub fn wait_for_other_rollout(&mut self) {
        self.findings.retain(|it| it.code != Code::ProcessSuspended);
        self.has_work = true;
    }
}

/// Completes `spec`, which holds what the user asked, with what kind of group this is.
pub fn assess(mut spec: GroupSpec, survey: &Survey) -> Assessment {
    let Survey { group, goal, .. } = *survey;
    let members: Vec<&Member> = group.members.iter().filter(|m| m.holds_capacity()).collect();
    let ids: BTreeSet<&str> = members.iter().map(|member| member.id.as_str()).collect();
    let all_nodes = || survey.nodes.unwrap_or_default().iter();
    let nodes: Vec<_> =
        all_nodes().filter(|node| node.instance_id().is_some_and(|id| ids.contains(id))).collect();

    spec.version = survey.target.template_version.and(goal.version());
    spec.windows = nodes.iter().any(|node| node.is_windows())
        || ids.iter().any(|id| survey.instances.get(*id).is_some_and(|i| i.windows));
    if is_tagged_as_control_plane(group) || nodes.iter().any(|node| node.is_control_plane()) {
        let elsewhere = all_nodes().filter(|node| {
            let id = node.instance_id().unwrap_or_default();
            let ours = group.members.iter().any(|member| member.id == id);
            node.is_control_plane() && !ours && !survey.ended.contains(id)
        });
        spec.control_plane = Some(group.sizes.desired + elsewhere.count() as u32);
    }

    if spec.expects_downtime() {
        // Pods that only the control plane runs may have nowhere else to be ready.
        spec.drain.move_single_replicas = false;
        spec.drain.waivers.extend(&[Code::LastReadyPod.to_string()].into_iter().collect());
    }
    let met =
        |member: &Member| goal.is_met_in(&group.source, member, survey.instances.get(&member.id));
    let outdated: Vec<&Member> = members.iter().copied().filter(|m| met(m) != Some(true)).collect();
    let stale_pool = survey.warm_pool.iter().any(|m| !m.is_leaving() && met(m) == Some(false));
    let has_work = !outdated.is_empty() || stale_pool || goal != survey.launches;

    let mut findings = Vec::from_iter(wrong_cluster(&spec, survey, has_work));
    findings.extend(mismatches(&spec, survey));
    if outdated.len() < members.len() {
        findings.extend(uncompared(&spec, survey));
    }
    let parked = group.members.iter().filter(|m| m.is_on_standby() && met(m) != Some(true));
    findings.extend(about_instances(parked, |ids| {
        Finding::warning(
            Code::StandbyLeft,
            format!("{} has outdated instances on standby, which stay: {ids}.", spec.subject()),
            "Return them to service to have them replaced.",
        )
    }));
    if has_work {
        findings.extend(obstacles(&spec, group));
    }
    if !outdated.is_empty() {
        findings.extend(control_plane_downtime(&spec));
        findings.extend(about_instances(outdated.iter().copied().filter(|m| m.protected), |ids| {
            Finding::note(
                Code::ProtectedReplaced,
                format!("Scale-in protection does not stop a replacement: {ids}."),
                "Put an instance on standby to keep it.",
            )
        }));
        findings.extend(about_instances(
            outdated.iter().copied().filter(|m| met(m).is_none()),
            |ids| {
                Finding::note(
                    Code::NotRun,
                    format!("The image of {ids} is not known, so it is taken to be outdated."),
                    "Plan against the live account to compare images.",
                )
            },
        ));
    }

    let window = spec.window(group);
    let units: u32 = outdated.iter().map(|member| member.units()).sum();
    let waves = 1 + units.saturating_sub(window.node).div_ceil(window.width().max(1));
    let waves = if outdated.is_empty() { 0 } else { waves };
    let bake = Duration::from_secs(spec.settings.bake_seconds.into()) * waves.min(1);
    let schedule = Schedule {
        boots: waves,
        boot: match () {
            () if spec.windows => WINDOWS_BOOT,
            () if spec.control_plane.is_some() => CONTROL_PLANE_BOOT,
            () => USUAL_BOOT,
        },
        drains: waves,
        least_drain: USUAL_POD_START.max(Duration::from_secs(survey.balancer_seconds.into())),
        draining: Duration::ZERO,
        fixed: WAVE_OVERHEAD * waves + bake,
    };
    let nodes_in = |units: u32| (units / window.node).min(outdated.len() as u32);
    Assessment {
        replace: outdated.iter().map(|member| member.id.clone()).collect(),
        from: launched_from(&outdated, survey),
        to: goal.to_string(),
        surge: nodes_in(window.surge),
        unavailable: nodes_in(window.unavailable),
        schedule,
        spec,
        findings,
        has_work,
        lowered: lowered(survey, &members),
    }
}

/// With no outdated instance, what the group itself launches now.
fn launched_from(outdated: &[&Member], survey: &Survey) -> String {
    let image = |member: &Member| {
        let instance = survey.instances.get(&member.id).filter(|_| survey.goal.depends_on_images());
        instance.map(|it| format!(" ({})", it.image)).unwrap_or_default()
    };
    let source = |member: &&Member| match (&member.template, &member.configuration) {
        (Some(it), _) => {
            let dropped = !survey.group.source.still_offers(member);
            let on = if dropped { format!(" on {}", member.instance_type) } else { String::new() };
            format!("launch template {} version {}{}{on}", it.name, it.version, image(member))
        }
        (None, Some(name)) => format!("launch configuration {name}"),
        (None, None) => "a deleted launch configuration".to_owned(),
    };
    let sources: BTreeSet<String> = outdated.iter().map(source).collect();
    if sources.is_empty() { survey.launches.to_string() } else { some_of(sources, 2) }
}

pub(crate) fn is_tagged_as_control_plane(group: &ScalingGroup) -> bool {
    ["k8s.io/role/master", "k8s.io/role/control-plane"].iter().any(|k| group.tags.contains_key(*k))
        || group.tags.get("node.kubernetes.io/role").is_some_and(|role| role == "master")
}

fn about_instances<'a>(
    members: impl Iterator<Item = &'a Member>,
    finding: impl FnOnce(String) -> Finding,
) -> Option<Finding> {
    let objects: Vec<String> = members.map(|member| format!("Instance/{}", member.id)).collect();
    (!objects.is_empty()).then(|| finding(some_of(&objects, 3)).about(objects))
}

/// What is certain to stop a rollout. Checked again just before it starts.
pub(super) fn obstacles(spec: &GroupSpec, group: &ScalingGroup) -> Vec<Finding> {
    let subject = spec.subject();
    let mut findings = Vec::new();
    if group.deleting {
        let message = format!("{subject} is being deleted.");
        findings.push(Finding::blocker(
            Code::GroupNotUpdatable,
            message,
            "Leave it out of the rollout.",
        ));
    }
    if managing_node_group(&group.tags).is_some() {
        findings.push(Finding::blocker(
            Code::ManagedByEks,
            format!("{subject} belongs to an EKS managed node group."),
            "Name the node group instead.",
        ));
    }
    let balanced = (!group.target_groups.is_empty()).then_some("AddToLoadBalancer");
    for process in ["Launch", "Terminate"].into_iter().chain(balanced) {
        if group.suspended.contains(process) {
            findings.push(Finding::blocker(
                Code::ProcessSuspended,
                format!("{subject} has its {process} process suspended."),
                "Resume it with aws autoscaling resume-processes.",
            ));
        }
    }
    if spec.window(group).width() == 0 {
        findings.push(Finding::blocker(
            Code::NoWindow,
            format!("With no surge and no unavailable node, {subject} cannot be rolled."),
            "Set MaxSurge or MaxUnavailable to at least 1.",
        ));
    }
    findings.into_iter().map(|finding| finding.about([subject.clone()])).collect()
}

fn control_plane_downtime(spec: &GroupSpec) -> Option<Finding> {
    let size = spec.control_plane.filter(|size| *size <= 2)?;
    let message = format!(
        "The control plane has {}, so replacing one in {} takes the API down for a while.",
        counted(size as usize, "node"),
        spec.subject()
    );
    let finding = if spec.settings.allow_control_plane_downtime {
        Finding::warning(Code::ControlPlaneDowntime, message, "Run three to avoid that.")
    } else {
        let fix = "Set AllowControlPlaneDowntime to true, or run three.";
        Finding::blocker(Code::ControlPlaneDowntime, message, fix)
    };
    Some(finding.about([spec.subject()]))
}
