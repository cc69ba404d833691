//! The read-only plan that `nodeupdate`, `plan` and `rehearse` share.

use crate::{managed, preflight, roll};
use noderoll_core::code::Code;
use noderoll_core::{
    finding::Finding,
    fleet::ScalingGroup,
    preflight::{Group, Subject},
    rollout::{MOST_GROUPS, Order, Plan, Stage, managing_node_group, tagged_group},
    target::{GroupName, Target, TemplateVersion},
};
use noderoll_ports::{Call, OrAbsent, cloud::Cloud, cluster::Cluster};
use std::sync::Arc;

#[derive(Default)]
pub struct GroupPlan {
    pub findings: Vec<Finding>,
    /// Absent if the group is at the target, or refused.
    pub work: Option<(Stage, Group)>,
    pub control_plane: bool,
}

impl GroupPlan {
    pub fn only(finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::default() }
    }
}

pub async fn prepare(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    order: &Order,
) -> Call<Plan> {
    let groups = match groups(cloud, order).await? {
        Ok(groups) => groups,
        Err(blocker) => return Ok(Plan::new(Vec::new(), Vec::new(), vec![blocker])),
    };
    let mut plans = Vec::new();
    for group in &groups {
        plans.push(match group {
            GroupName::Managed(name) => managed::prepare(cloud, order, name).await?,
            GroupName::SelfManaged(name) => self_managed(cloud, cluster, order, name).await?,
        });
    }
    plans.sort_by_key(|plan| !plan.control_plane);
    let mut findings: Vec<Finding> =
        plans.iter_mut().flat_map(|plan| plan.findings.drain(..)).collect();
    let (stages, groups): (Vec<Stage>, Vec<Group>) =
        plans.into_iter().filter_map(|plan| plan.work).unzip();
    let replace = groups.iter().flat_map(|group| group.replace.clone()).collect();
    if !stages.is_empty() {
        let subject =
            Subject { cluster: order.cluster.clone(), groups, drain: order.drain.clone() };
        let found = match order.preflight.runs_checks() {
            true => preflight::check(cloud, cluster, &subject).await,
            false => Vec::new(),
        };
        findings.extend(order.preflight.apply(found));
    }
    Ok(Plan::new(stages, replace, findings))
}

/// The groups that are named, then those that the tag finds.
async fn groups(cloud: &Cloud, order: &Order) -> Call<Result<Vec<GroupName>, Finding>> {
    let mut groups = order.groups.clone();
    if let Some(tag) = &order.tag {
        let tagged = cloud.scaling.groups_tagged(&tag.key, tag.value.as_deref()).await?;
        let mut found: Vec<GroupName> = tagged
            .iter()
            .filter_map(|group| tagged_group(group, order.cluster.as_deref()))
            .collect();
        if found.is_empty() {
            let message = format!("No Auto Scaling group of this cluster has the tag {tag}.");
            return Ok(Err(Finding::blocker(
                Code::NoSuchGroup,
                message,
                "Check the tag and the region.",
            )));
        }
        found.sort();
        found.dedup();
        groups.extend(found.into_iter().filter(|group| !order.groups.contains(group)));
    }
    if groups.len() > MOST_GROUPS {
        let message = format!("A rollout takes up to {MOST_GROUPS} groups, not {}.", groups.len());
        return Ok(Err(Finding::blocker(
            Code::TooManyGroups,
            message,
            "Split them over several rollouts.",
        )));
    }
    Ok(Ok(groups))
}

async fn self_managed(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    order: &Order,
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
    if let Some(owner) = managing_node_group(&group) {
        let message = format!("Auto Scaling group {name} belongs to EKS.");
        return refuse(
            Code::ManagedByEks,
            message,
            format!("Name the node group {owner} instead."),
        );
    }
    let prepared = prepare_self_managed(cloud, cluster, order, &group, &order.target).await?;
    let resolved =
        order.target.template_version.and(prepared.template_version).map(TemplateVersion::Number);
    let stage = Stage {
        group: object,
        target: Target {
            template_version: resolved.or(order.target.template_version),
            ..order.target.clone()
        },
        nodes: prepared.replace.len() as u32,
        estimate_seconds: prepared.estimate_seconds,
        done: false,
    };
    let subject = Group {
        name: name.to_owned(),
        scaling_groups: vec![group],
        replace: prepared.replace,
        surge: prepared.surge,
        unavailable: prepared.unavailable,
        ..Group::default()
    };
    let work = prepared.has_work.then_some((stage, subject));
    Ok(GroupPlan { findings: prepared.findings, work, control_plane: prepared.control_plane })
}

pub async fn prepare_self_managed(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    order: &Order,
    group: &ScalingGroup,
    target: &Target,
) -> Call<roll::Prepared> {
    // Its newest AMI is whatever its template names now.
    let target = if order.patching { &Target::default() } else { target };
    let (settings, max_unavailable, drain) = (&order.roll, order.max_unavailable, &order.drain);
    roll::prepare(cloud, cluster, roll::Request { group, target, settings, max_unavailable, drain })
        .await
}
