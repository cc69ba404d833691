//! The read-only plan that `nodeupdate`, `plan` and `rehearse` share.

use crate::{group_move, lock::is_in_work, managed, preflight, roll, upgrade};
use noderoll_core::{
    Code, Finding, GroupName, Minor, Severity, Target, TemplateVersion,
    fleet::ScalingGroup,
    kube::{Kind, Node, Typed},
    ownership::{Joined, managing_node_group},
    preflight::{Group, Outlook, Subject},
    roll::Assessment,
    rollout::{
        MOST_GROUPS, Plan, RolloutSpec, Step, lower_template_version, tagged_groups,
        unapplied_settings,
    },
};
use noderoll_ports::{
    Call, OrAbsent,
    cloud::Cloud,
    cluster::{Cluster, Query},
};
use std::sync::Arc;

#[derive(Default)]
pub struct GroupPlan {
    pub findings: Vec<Finding>,
    /// Absent if the group is at the target, or refused.
    pub work: Option<(Step, Group)>,
    pub control_plane: bool,
    /// The template version that the group has, and the lower one that it would get.
    pub lowered: Option<(u64, u64)>,
}

impl GroupPlan {
    pub fn only(finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::default() }
    }

    /// Every group heeds the same alarms, and an upgrade of the cluster may plan one twice.
    pub fn hand_over_findings(&mut self, all: &mut Vec<Finding>) {
        self.findings.retain(|finding| !all.contains(finding));
        all.append(&mut self.findings);
    }
}

pub async fn prepare(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
) -> Call<Plan> {
    let (groups, mut findings) = groups(cloud, cluster, spec).await?;
    if findings.iter().any(Finding::blocks) {
        return Ok(Plan::new(Vec::new(), Vec::new(), findings));
    }
    if spec.upgrade.is_asked() {
        return upgrade::prepare(cloud, cluster, spec, &groups, findings).await;
    }
    let mut plans = Vec::new();
    if let Some(move_to) = &spec.move_to {
        let mut plan = group_move::prepare(cloud, cluster, spec, &groups, move_to).await?;
        findings.append(&mut plan.findings);
        plans.push(plan);
    }
    for group in groups.iter().filter(|_| spec.move_to.is_none()) {
        let mut plan = plan_group(cloud, cluster, spec, (group, groups.len()), None).await?;
        plan.hand_over_findings(&mut findings);
        plans.push(plan);
    }
    if !spec.patching {
        findings.extend(unapplied_settings(spec, &groups));
    } else if findings.iter().filter(|it| it.code == Code::CustomAmiNotPatched).count()
        == groups.len()
    {
        // A window that could never patch anything must not look like a success.
        findings.iter_mut().for_each(|finding| finding.severity = Severity::Blocker);
    }
    plans.sort_by_key(|plan| !plan.control_plane);
    let (steps, groups): (Vec<Step>, Vec<Group>) =
        plans.into_iter().filter_map(|plan| plan.work).unzip();
    Ok(checked(cloud, cluster, spec, (steps, Subject { groups, ..Subject::default() }), findings)
        .await)
}

/// One of `count` groups. `assumed` is what the control plane will run by then, if not what it does.
pub(crate) async fn plan_group(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
    (group, count): (&GroupName, usize),
    assumed: Option<Minor>,
) -> Call<GroupPlan> {
    let mut plan = match group {
        GroupName::Managed(name) => managed::prepare(cloud, cluster, spec, name, assumed).await?,
        _ => self_managed(cloud, cluster, spec, group.name()).await?,
    };
    plan.findings.extend(plan.lowered.map(|it| lower_template_version(spec, count, group, it)));
    Ok(plan)
}

/// Runs preflight's checks. `subject` has a group for each step, and takes the rest from `spec`.
pub(crate) async fn checked(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
    (mut steps, subject): (Vec<Step>, Subject),
    mut findings: Vec<Finding>,
) -> Plan {
    let replace = subject.groups.iter().flat_map(|group| group.replace.clone()).collect();
    let (drain, times) = (spec.drain.clone(), spec.times);
    let subject = Subject { cluster: spec.cluster.clone(), drain, times, ..subject };
    let mut outlook = Outlook::unchecked(&subject);
    if !(steps.is_empty() && subject.beside.is_empty()) {
        let mut found = Vec::new();
        if spec.preflight.runs_checks() {
            (found, outlook) = preflight::check(cloud, cluster, &subject).await;
        }
        findings.extend(spec.preflight.apply(found, &outlook.annotated));
    }
    for (step, schedule) in steps.iter_mut().zip(&outlook.schedules) {
        step.estimate_seconds = schedule.seconds();
    }
    Plan { outlook, groups: subject.groups, ..Plan::new(steps, replace, findings) }
}

/// The groups that are named, then those that the tag finds.
async fn groups(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
) -> Call<(Vec<GroupName>, Vec<Finding>)> {
    let (mut groups, mut findings) = (spec.groups.clone(), Vec::new());
    if let Some(tag) = &spec.tag {
        let tagged = cloud.scaling.groups_tagged(&tag.key, tag.value.as_deref()).await?;
        let nodes = match cluster.filter(|_| spec.cluster.is_none()) {
            Some(cluster) => cluster.list(&Query::all(Kind::Node)).await.or_uncaptured()?,
            None => None,
        };
        let nodes: Option<Vec<_>> = nodes.map(|nodes| nodes.iter().filter_map(Node::of).collect());
        let joined = nodes.as_deref().map(Joined::new);
        let (found, left_out) = tagged_groups(&tagged, spec.cluster.as_deref(), joined.as_ref());
        findings.extend(left_out);
        if found.is_empty() {
            let message = format!("No Auto Scaling group of this cluster has the tag {tag}.");
            findings.push(Finding::blocker(
                Code::NoSuchGroup,
                message,
                "Check the tag and the region.",
            ));
        }
        groups.extend(found.into_iter().filter(|group| !spec.groups.contains(group)));
    }
    if groups.len() > MOST_GROUPS {
        let message = format!("A rollout takes up to {MOST_GROUPS} groups, not {}.", groups.len());
        findings.push(Finding::blocker(
            Code::TooManyGroups,
            message,
            "Split them over several rollouts.",
        ));
    }
    Ok((groups, findings))
}

async fn self_managed(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
    name: &str,
) -> Call<GroupPlan> {
    let object = GroupName::SelfManaged(name.to_owned());
    let refuse = |code, message: String, fix: String| {
        Ok(GroupPlan::only(Finding::blocker(code, message, fix).about([object.to_string()])))
    };
    let Some(group) = cloud.scaling.group(name).await.or_absent()? else {
        let message = format!("There is no Auto Scaling group {name}.");
        return refuse(Code::NoSuchGroup, message, "Check the name and the region.".to_owned());
    };
    if let Some(owner) = managing_node_group(&group.tags) {
        let message = format!("Auto Scaling group {name} belongs to EKS.");
        return refuse(
            Code::ManagedByEks,
            message,
            format!("Name the node group {owner} instead."),
        );
    }
    let target = spec.target_for(&object);
    let mut prepared = prepare_self_managed(cloud, cluster, spec, &group, &target).await?;
    if prepared.depends_on_lease() && is_in_work(cluster, &object).await? {
        prepared.wait_for_other_rollout();
    }
    let resolved = prepared.spec.version.map(TemplateVersion::Number);
    let (nodes, seconds) = (prepared.replace.len() as u32, prepared.schedule.seconds());
    let step = Step {
        target: Target { template_version: resolved.or(target.template_version), ..target },
        ..Step::new(object, [prepared.from, prepared.to], nodes, seconds)
    };
    let subject = Group {
        name: name.to_owned(),
        scaling_groups: vec![group],
        replace: prepared.replace,
        surge: prepared.surge,
        unavailable: prepared.unavailable,
        at_once: prepared.surge + prepared.unavailable,
        schedule: prepared.schedule,
        ..Group::default()
    };
    let work = prepared.has_work.then_some((step, subject));
    Ok(GroupPlan {
        findings: prepared.findings,
        work,
        control_plane: prepared.spec.control_plane.is_some(),
        lowered: prepared.lowered,
    })
}

pub async fn prepare_self_managed(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
    group: &ScalingGroup,
    target: &Target,
) -> Call<Assessment> {
    // Its newest AMI is whatever its template names now.
    let target = if spec.patching { &Target::default() } else { target };
    let (settings, max_unavailable, drain) = (&spec.roll, spec.max_unavailable, &spec.drain);
    let cluster_name = spec.cluster.as_deref();
    roll::prepare(
        cloud,
        cluster,
        roll::Request { cluster_name, group, target, settings, max_unavailable, drain },
    )
    .await
}
