//! Looks at a group without changing it.

use super::resolve;
use crate::{SAMPLED_INSTANCES, preflight::check_alarms};
use noderoll_core::{
    Amount, Code, Finding, Target, drain,
    fleet::{AuthenticationMode, Instance, ScalingGroup},
    kube::{Kind, Node, Typed},
    ownership::clusters_named,
    roll::{Assessment, GroupSpec, Settings, Survey, assess, check_windows_mapping},
};
use noderoll_ports::{
    Call, OrAbsent,
    cloud::Cloud,
    cluster::{Cluster, Query},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// AWS's default, for a snapshot.
pub(crate) const USUAL_DEREGISTRATION_SECONDS: u32 = 300;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The EKS cluster's name.
    pub cluster_name: Option<&'a str>,
    pub group: &'a ScalingGroup,
    pub target: &'a Target,
    pub settings: &'a Settings,
    pub max_unavailable: Option<Amount>,
    pub drain: &'a drain::Options,
}

pub async fn prepare(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    request: Request<'_>,
) -> Call<Assessment> {
    let Request { cluster_name, group, target, settings, max_unavailable, drain } = request;
    let spec = GroupSpec {
        group: group.name.clone(),
        settings: settings.clone(),
        max_unavailable,
        drain: drain.clone(),
        ..GroupSpec::default()
    };
    let subject = spec.subject();
    let mut findings = Vec::new();

    let launches = resolve::goal(cloud, &group.source, None).await?;
    let asked = match target.template_version {
        None => Some(launches.clone()),
        version => resolve::goal(cloud, &group.source, version).await.or_absent()?,
    };
    if let (None, Some(version)) = (&asked, target.template_version) {
        let message = format!("The launch template of {subject} has no version {version}.");
        let fix = "Create that version first, or name one that exists.";
        findings.push(
            Finding::blocker(Code::NoSuchTemplateVersion, message, fix).about([subject.clone()]),
        );
    }
    let goal = asked.unwrap_or_else(|| launches.clone());

    let warm_pool = match group.has_warm_pool {
        true => cloud.scaling.warm_pool(&group.name).await.or_uncaptured()?,
        false => Some(Vec::new()),
    };
    let (warm_pool_unknown, warm_pool) = (warm_pool.is_none(), warm_pool.unwrap_or_default());
    let most = if goal.depends_on_images() { usize::MAX } else { SAMPLED_INSTANCES };
    let ids: Vec<String> =
        group.members.iter().chain(&warm_pool).take(most).map(|m| m.id.clone()).collect();
    let instances = cloud.compute.instances(&ids).await.or_uncaptured()?.unwrap_or_default();

    let nodes: Option<Vec<Arc<Node>>> = match cluster {
        Some(cluster) => {
            cluster.list(&Query::all(Kind::Node)).await.or_uncaptured()?.map(|objects| {
                objects.iter().filter_map(Node::of).map(|it| it.identified(&instances)).collect()
            })
        }
        None => None,
    };
    let instances = instances.into_iter().map(|i| (i.id.clone(), i)).collect();
    let masters = nodes.iter().flatten().filter(|node| node.is_control_plane());
    let masters = masters.filter_map(|node| node.instance_id()).map(str::to_owned).collect();
    let ended = resolve::ended(cloud, masters).await.or_uncaptured()?.unwrap_or_default();
    let delay = resolve::balancer_seconds(cloud, group).await.or_uncaptured()?;

    let survey = Survey {
        cluster: cluster_name,
        group,
        target,
        launches: &launches,
        goal: &goal,
        instances: &instances,
        ended: &ended.into_iter().collect(),
        warm_pool: &warm_pool,
        warm_pool_unknown,
        nodes: nodes.as_deref(),
        balancer_seconds: delay.unwrap_or(USUAL_DEREGISTRATION_SECONDS),
    };
    let mut assessed = assess(spec, &survey);
    findings.append(&mut assessed.findings);
    if assessed.has_work {
        findings.extend(check_alarms(cloud, &settings.alarms).await?);
        if let Some(id) = cloud.scaling.active_refresh(&group.name).await.or_uncaptured()?.flatten()
        {
            let message = format!("{subject} has instance refresh {id} in progress.");
            let fix = "The rollout waits up to an hour for it. Cancel it to start sooner.";
            let finding = Finding::warning(Code::InstanceRefresh, message, fix);
            findings.push(finding.about([subject.clone()]));
        }
        match cluster {
            Some(cluster) if assessed.spec.windows => {
                findings
                    .extend(check_windows(cloud, &**cluster, group, &subject, &instances).await?);
            }
            Some(_) => {}
            None => {
                let message = format!("{subject} cannot be drained without access to Kubernetes.");
                let fix = "Give ClusterName or KubeconfigSecret, and apply rbac.yaml.";
                findings
                    .push(Finding::blocker(Code::NoClusterAccess, message, fix).about([subject]));
            }
        }
    }
    Ok(Assessment { findings, ..assessed })
}

async fn check_windows(
    cloud: &Cloud,
    cluster: &dyn Cluster,
    group: &ScalingGroup,
    subject: &str,
    instances: &BTreeMap<String, Instance>,
) -> Call<Option<Finding>> {
    let read = async {
        let mode = match clusters_named(&group.tags).next() {
            Some(name) => cloud.eks.cluster(name).await?.authentication_mode,
            None => AuthenticationMode::ApiAndConfigMap,
        };
        Call::Ok((mode, cluster.aws_auth().await?.unwrap_or_default()))
    };
    match read.await {
        Ok((mode, data)) => {
            let profiles: BTreeSet<&str> =
                instances.values().filter_map(|i| i.instance_profile.as_deref()).collect();
            Ok(check_windows_mapping(subject, mode, &data, &profiles))
        }
        Err(error) if error.is_temporary() => Err(error),
        Err(error) => {
            let message =
                format!("The Windows role mapping of {subject} was not checked: {error}.");
            let fix = "On EKS the node role needs eks:kube-proxy-windows.";
            Ok(Some(Finding::note(Code::NotRun, message, fix)))
        }
    }
}
