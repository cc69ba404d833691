//! Finds the groups of a move, and looks at them without changing them.

use crate::{
    lock::is_in_work,
    preflight::check_alarms,
    roll::{USUAL_DEREGISTRATION_SECONDS, resolve},
    rollout::GroupPlan,
};
use noderoll_core::{
    Cause, Code, Finding, GroupName,
    group_move::{Assessment, FoundGroup, MoveTo, Route, State, assess},
    kube::{Kind, Node, Typed},
    rollout::{RolloutSpec, Step},
};
use noderoll_ports::{
    Call, Fault, OrAbsent,
    cloud::Cloud,
    cluster::{Cluster, Query},
};
use std::sync::Arc;

type Found<T> = Call<Result<T, Finding>>;

/// `groups` are those that the spec names, and those that its tag found.
pub async fn prepare(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
    groups: &[GroupName],
    move_to: &MoveTo,
) -> Call<GroupPlan> {
    let Assessment { route, mut findings, mut has_work, from, to, group, .. } =
        match survey(cloud, cluster, spec, groups, move_to).await? {
            Ok(assessed) => assessed,
            Err(refusal) => return Ok(GroupPlan::only(refusal)),
        };
    for source in &route.sources {
        has_work = has_work || is_in_work(cluster, source).await?;
    }
    if !has_work {
        return Ok(GroupPlan { findings, ..GroupPlan::default() });
    }
    findings.extend(check_alarms(cloud, &spec.roll.alarms).await?);
    if cluster.is_none() {
        let (message, fix) = (
            "No pod can be moved without access to Kubernetes.",
            "Give ClusterName or KubeconfigSecret, and apply rbac.yaml.",
        );
        findings.push(
            Finding::blocker(Code::NoClusterAccess, message, fix)
                .about([route.subject().to_string()]),
        );
    }
    let (nodes, seconds) = (group.replace.len() as u32, group.schedule.seconds());
    let step = Step::new(route.subject(), [from, to], nodes, seconds);
    let step = Step { route: Some(route), ..step };
    Ok(GroupPlan { findings, work: Some((step, group)), ..GroupPlan::default() })
}

/// Reads the groups afresh, and gives the step's first state or why it cannot start.
pub async fn begin(
    cloud: &Cloud,
    cluster: &Arc<dyn Cluster>,
    spec: &RolloutSpec,
    route: &Route,
) -> Call<Result<State, Cause>> {
    let destination = MoveTo::Group(route.destination.clone());
    Ok(match survey(cloud, Some(cluster), spec, &route.sources, &destination).await? {
        Err(refusal) => Err((&refusal).into()),
        Ok(Assessment { findings, state, .. }) => match findings.iter().find(|it| it.blocks()) {
            Some(blocker) => Err(blocker.into()),
            None => state.ok_or_else(|| {
                Cause::new(
                    Code::NoSuchGroup,
                    "EKS names no Auto Scaling group for one of the groups.",
                )
            }),
        },
    })
}

async fn survey(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
    groups: &[GroupName],
    move_to: &MoveTo,
) -> Found<Assessment> {
    let destination = match destination(cloud, spec, move_to).await? {
        Ok(found) => found,
        Err(refusal) => return Ok(Err(refusal)),
    };
    // A tag may well find the destination too.
    let names = Vec::from_iter(groups.iter().filter(|it| **it != destination.name));
    if names.is_empty() || spec.groups.contains(&destination.name) {
        let message = format!("{} cannot be moved to itself.", destination.name);
        let refusal = Finding::blocker(
            Code::GroupNotMovable,
            message,
            "Name the old groups, and give MoveTo the new one. If they are gone, empty MoveTo.",
        );
        return Ok(Err(refusal.about([destination.name.to_string()])));
    }
    let (mut sources, mut delay) = (Vec::new(), 0);
    for name in names {
        let Some(source) = find(cloud, spec, name).await? else {
            let refusal = Finding::blocker(
                Code::NoSuchGroup,
                format!("There is no {name}."),
                "Check the name and the region. If it was moved and deleted, empty MoveTo and \
                 name the new group.",
            );
            return Ok(Err(refusal.about([name.to_string()])));
        };
        if let Some(group) = &source.scaling_group {
            let longest = resolve::balancer_seconds(cloud, group).await.or_uncaptured()?;
            delay = delay.max(longest.unwrap_or(USUAL_DEREGISTRATION_SECONDS));
        }
        sources.push(source);
    }
    let nodes = match cluster {
        Some(cluster) => cluster.list(&Query::all(Kind::Node)).await.or_uncaptured()?,
        None => None,
    };
    let nodes: Option<Vec<_>> = nodes.map(|all| all.iter().filter_map(Node::of).collect());
    Ok(Ok(assess(spec, &sources, destination, nodes.as_deref(), delay)))
}

async fn destination(cloud: &Cloud, spec: &RolloutSpec, move_to: &MoveTo) -> Found<FoundGroup> {
    let (mut found, name) = (Vec::new(), move_to.name());
    for candidate in move_to.candidates(spec.cluster.is_some()) {
        found.extend(find(cloud, spec, &candidate).await.or_uncaptured()?.flatten());
    }
    Ok(match (found.pop(), found.is_empty()) {
        (Some(only), true) => Ok(only),
        (Some(_), false) => Err(Finding::blocker(
            Code::GroupNotMovable,
            format!("Both a node group and an Auto Scaling group are named {name}."),
            format!("Give MoveTo as Nodegroup/{name} or AutoScalingGroup/{name}."),
        )),
        (None, _) => Err(Finding::blocker(
            Code::NoSuchGroup,
            format!("The destination {move_to} was not found."),
            "Create it first, with any size. Check its name, the cluster and the region, or add it \
             to the snapshot.",
        )),
    })
}

async fn find(cloud: &Cloud, spec: &RolloutSpec, name: &GroupName) -> Call<Option<FoundGroup>> {
    let (node_group, scaling_group) = match (name, &spec.cluster) {
        (GroupName::Managed(name), Some(cluster)) => {
            let Some(group) = cloud.eks.node_group(cluster, name).await.or_absent()? else {
                return Ok(None);
            };
            let scaling = match &group.scaling_groups[..] {
                [only] => cloud.scaling.group(only).await.or_absent().or_uncaptured()?.flatten(),
                _ => None,
            };
            (Some(group), scaling)
        }
        (GroupName::SelfManaged(name), _) => (None, cloud.scaling.group(name).await.or_absent()?),
        _ => (None, None),
    };
    let mut found =
        FoundGroup { name: name.clone(), node_group, scaling_group, template_type: None };
    let own = found.scaling_group.as_ref().and_then(|it| it.source.own_template());
    if let Some(template) = found.node_group.as_ref().and_then(|it| it.template.as_ref()).or(own) {
        let key = template.id_or_name();
        found.template_type = match cloud.compute.template_version(key, template.version).await {
            Err(error) if matches!(error.fault, Fault::NotFound | Fault::NotInSnapshot) => None,
            version => version?.instance_type,
        };
    }
    Ok((found.node_group.is_some() || found.scaling_group.is_some()).then_some(found))
}
