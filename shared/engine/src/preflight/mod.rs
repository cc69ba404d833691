//! Reads what the checks need. What cannot be read is reported as not run, and never blocks.

mod blocker;
mod gather;

pub use blocker::blocker_now;

use noderoll_core::code::Code;
use noderoll_core::{
    finding::{Finding, Severity},
    fleet::EksCluster,
    preflight::{self, Subject},
    target::Minor,
};
use noderoll_ports::{Call, CallError, Fault, cloud::Cloud, cluster::Cluster, retry_for};
use std::{sync::Arc, time::Duration};

/// How long one read may keep failing before its check is given up.
const PATIENCE: Duration = Duration::from_secs(15);

/// Every finding, worst first. Writes nothing.
pub async fn check(
    cloud: &Cloud,
    cluster: Option<&Arc<dyn Cluster>>,
    subject: &Subject,
) -> Vec<Finding> {
    if subject.groups.is_empty() {
        return Vec::new();
    }
    let cluster = cluster.map(Arc::as_ref);
    let (mut findings, in_cluster) =
        futures::join!(check_aws(cloud, cluster, subject), check_cluster(cloud, cluster, subject));
    findings.extend(in_cluster);
    findings.sort_by_key(|finding| (finding.severity, finding.code == Code::NotRun));
    findings
}

async fn check_cluster(
    cloud: &Cloud,
    cluster: Option<&dyn Cluster>,
    subject: &Subject,
) -> Vec<Finding> {
    let Some(cluster) = cluster else {
        return vec![Finding::note(
            Code::NotRun,
            "The Kubernetes checks did not run: there is no access to the cluster.",
            "Give noderoll access to the cluster, or add its nodes and pods to the snapshot.",
        )];
    };
    let (inventory, skipped) = gather::inventory(cluster).await;
    let mut findings = preflight::check_cluster(subject, &inventory, cloud.clock.now());
    findings.extend(skipped);
    findings
}

async fn check_aws(
    cloud: &Cloud,
    cluster: Option<&dyn Cluster>,
    subject: &Subject,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut described = None;
    if let Some(name) = &subject.cluster {
        described = Some(retry_for(PATIENCE, || cloud.eks.cluster(name)).await);
        findings.extend(match retry_for(PATIENCE, || cloud.eks.upgrade_insights(name)).await {
            Ok(insights) => preflight::check_insights(subject, &insights),
            Err(error) => vec![not_run("EKS upgrade insights", &error)],
        });
    }
    let eks = described.as_ref().and_then(|described| described.as_ref().ok());
    findings.extend(preflight::check_groups(subject, eks));

    if subject.groups.iter().any(|group| group.version.is_some() || group.is_managed()) {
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

fn not_run(checks: &str, error: &CallError) -> Finding {
    let CallError { action, message, .. } = error;
    let (severity, cause, fix) = match error.fault {
        Fault::NotInSnapshot => {
            (Severity::Note, message.clone(), "Take the snapshot with `noderoll snapshot`.".into())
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
