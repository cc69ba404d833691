//! Reads what the checks need, and reports each that could not run.

mod alarms;
mod blocker;
mod gather;

pub(crate) use alarms::check_alarms;
pub use blocker::blocker_now;
pub(crate) use blocker::pods_on_some;

use noderoll_core::{
    Code, Finding, Minor, Severity, clip,
    fleet::EksCluster,
    preflight,
    preflight::{Outlook, Subject},
    rollout::kubernetes_not_checked,
};
use noderoll_ports::{Call, CallError, Fault, cloud::Cloud, cluster::Cluster, retry_for};
use std::{sync::Arc, time::Duration};

/// How long one read may keep failing before its check is given up.
const PATIENCE: Duration = Duration::from_secs(15);

const CAUSE_BYTES: usize = 240;

/// Every finding, worst first, and what else was learnt. Writes nothing.
pub async fn check(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    subject: &Subject,
) -> (Vec<Finding>, Outlook) {
    let cluster = cluster.map(Arc::as_ref);
    let (mut findings, (in_cluster, outlook)) =
        futures::join!(check_aws(cloud, cluster, subject), check_cluster(cloud, cluster, subject));
    findings.extend(in_cluster);
    findings.sort_by_key(|finding| (finding.severity, finding.code == Code::NotRun));
    (findings, outlook)
}

async fn check_cluster(
    cloud: &Cloud,
    cluster: Option<&dyn Cluster>,
    subject: &Subject,
) -> (Vec<Finding>, Outlook) {
    let Some(cluster) = cluster else {
        return (vec![kubernetes_not_checked()], Outlook::unchecked(subject));
    };
    let (mut inventory, skipped) = gather::inventory(cluster).await;
    let instances = gather::instances(cloud, subject, &mut inventory).await;
    let (mut findings, outlook) =
        preflight::check_cluster(subject, &inventory, &instances, cloud.clock.now());
    findings.extend(skipped);
    (findings, outlook)
}

pub fn no_cluster_access(error: &CallError) -> Finding {
    let cause = clip(error.to_string().trim_end_matches('.'), CAUSE_BYTES);
    let message = format!("The cluster cannot be read, so no pod was checked ({cause}).");
    let fix = "Run kubectl apply -f rbac.yaml and deploy with ClusterAccess=rbac; a private \
               endpoint also needs SubnetIds. ClusterAccess=none rolls managed groups unchecked.";
    Finding::blocker(Code::NoClusterAccess, message, fix)
}

async fn check_aws(
    cloud: &Cloud,
    cluster: Option<&dyn Cluster>,
    subject: &Subject,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut described = None;
    if let Some(name) = subject.cluster.as_ref().filter(|_| !subject.is_upgrade) {
        described = Some(retry_for(PATIENCE, || cloud.eks.cluster(name)).await);
        findings.extend(match retry_for(PATIENCE, || cloud.eks.upgrade_insights(name)).await {
            Ok(insights) => preflight::check_insights(subject, &insights),
            Err(error) => vec![not_run("EKS upgrade insights", &error)],
        });
    }
    let eks = described.as_ref().and_then(|described| described.as_ref().ok());
    findings.extend(preflight::check_groups(subject, eks));

    if !subject.is_upgrade
        && subject.groups.iter().any(|group| group.version.is_some() || group.is_managed())
    {
        findings.extend(match control_plane(described, cluster).await {
            Ok(version) => preflight::check_versions(subject, version),
            Err(error) => vec![not_run("version skew", &error)],
        });
    }
    for group in subject.groups.iter().filter(|group| group.surge > 0) {
        let ids = group.subnets();
        let subnets = if ids.is_empty() {
            let message = format!("{} names no subnet", group.name);
            Err(CallError::new("ec2:DescribeSubnets", Fault::NotInSnapshot, message))
        } else {
            retry_for(PATIENCE, || cloud.compute.subnets(&ids)).await
        };
        let finding = match subnets {
            Ok(subnets) => preflight::check_subnets(group, &subnets),
            Err(error) => Some(not_run("free subnet addresses", &error)),
        };
        findings.extend(finding.filter(|finding| !findings.contains(finding)));
    }
    findings
}

async fn control_plane(
    described: Option<Call<EksCluster>>,
    cluster: Option<&dyn Cluster>,
) -> Call<Minor> {
    let unknown = |cause: &str| CallError::new("get /version", Fault::Rejected, cause);
    match (described, cluster) {
        (Some(Ok(described)), _) => Ok(described.version),
        (_, Some(cluster)) => {
            let version = retry_for(PATIENCE, || cluster.version()).await?;
            Minor::leading(&version).ok_or_else(|| unknown("the answer is not a version"))
        }
        (Some(Err(error)), None) => Err(error),
        (None, None) => Err(unknown("there is no access to the cluster")),
    }
}

pub(crate) fn not_run(checks: &str, error: &CallError) -> Finding {
    let CallError { action, message, .. } = error;
    let (severity, cause, fix) = match error.fault {
        Fault::NotInSnapshot => {
            let listing = action.strip_prefix("list ").map(|kind| format!("kubectl get {kind} -A"));
            let call = listing.as_ref().unwrap_or(action);
            (Severity::Note, message.clone(), format!("Add the output of {call} to the snapshot."))
        }
        Fault::Denied => (
            Severity::Warning,
            format!("{action} was denied"),
            format!("Allow noderoll to {action}."),
        ),
        _ => (Severity::Warning, error.to_string(), "Try again once that call works.".to_owned()),
    };
    let message = format!("Not checked: {checks} ({}).", cause.trim_end_matches('.'));
    Finding::new(severity, Code::NotRun, message, fix)
}
