//! Reads one cluster. A call that fails costs only its own part of the report.

use crate::{
    connect::{Account, KubeconfigArgs},
    output::{Globals, Problem},
};
use noderoll_core::{
    Minor, TemplateVersion,
    fleet::{EksCluster, TemplateRef},
    inventory::{
        AddonReport, ComputeReport, FoundCompute, Support, SupportDates, TemplateVersions, compute,
    },
    kube::{Kind, Node, Typed},
};
use noderoll_engine::upgrade::self_managed_groups;
use noderoll_kubernetes::cluster::cluster;
use noderoll_ports::{Call, Fault, OrAbsent, cluster::Query, retry_for};
use serde::Serialize;
use std::{collections::BTreeSet, sync::Arc, time::Duration};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default, Serialize)]
pub struct ClusterReport {
    pub name: String,
    pub version: Option<String>,
    pub status: Option<String>,
    /// The newest that EKS offers.
    pub newest_version: Option<String>,
    pub support: Option<Support>,
    pub addons: Vec<AddonReport>,
    pub compute: Vec<ComputeReport>,
    /// Why the nodes are unknown. A private endpoint is no failure.
    pub nodes_unread: Option<String>,
    /// The calls to AWS that failed.
    pub errors: BTreeSet<String>,
}

impl ClusterReport {
    /// Something that vanishes meanwhile is left out.
    async fn read<T, F: Future<Output = Call<T>>>(&mut self, call: impl FnMut() -> F) -> Option<T> {
        let answer = retry_for(PATIENCE, call).await.or_absent();
        self.errors.extend(answer.as_ref().err().map(ToString::to_string));
        answer.ok().flatten()
    }
}

pub struct Reader<'a> {
    account: &'a Account,
    globals: &'a Globals,
    dates: Call<Vec<SupportDates>>,
}

impl<'a> Reader<'a> {
    pub async fn new(account: &'a Account, globals: &'a Globals) -> Self {
        let dates = retry_for(PATIENCE, || account.cloud.versions.support_dates()).await;
        Self { account, globals, dates }
    }

    /// Absent if it has just been deleted.
    pub async fn cluster(&self, name: &str) -> Result<Option<ClusterReport>, Problem> {
        let mut report = ClusterReport { name: name.to_owned(), ..ClusterReport::default() };
        let described = match retry_for(PATIENCE, || self.account.cloud.eks.cluster(name)).await {
            Ok(described) => described,
            Err(error) if error.fault == Fault::NotFound => return Ok(None),
            Err(error) if error.fault == Fault::Credentials => return Err(error.into()),
            Err(error) => {
                return Ok(Some(ClusterReport { errors: [error.to_string()].into(), ..report }));
            }
        };
        let version = described.version;
        (report.version, report.status) =
            (Some(version.to_string()), Some(described.status.clone()));
        self.support(&mut report, &described);
        self.addons(&mut report, name, version).await;
        let mut found = self.groups(&mut report, name).await;
        match self.nodes(name).await {
            Ok(nodes) => found.nodes = nodes,
            Err(why) => report.nodes_unread = Some(why.to_string()),
        }
        report.compute = compute(version, &found);
        Ok(Some(report))
    }

    fn support(&self, report: &mut ClusterReport, cluster: &EksCluster) {
        report.errors.extend(self.dates.as_ref().err().map(ToString::to_string));
        let all = self.dates.as_deref().unwrap_or_default();
        report.newest_version = all.iter().map(|it| it.version).max().map(|it| it.to_string());
        let (dates, now) =
            (all.iter().find(|it| it.version == cluster.version), self.account.cloud.clock.now());
        report.support =
            dates.map(|dates| Support::of(*dates, cluster.takes_extended_support, now));
    }

    /// Unlike an upgrade's reading, this goes on past an add-on that cannot be read.
    async fn addons(&self, report: &mut ClusterReport, cluster: &str, version: Minor) {
        let versions = &self.account.cloud.versions;
        for name in report.read(|| versions.addon_names(cluster)).await.unwrap_or_default() {
            if let Some(addon) = report.read(|| versions.addon(cluster, &name)).await {
                let offered = report.read(|| versions.addon_versions(&name, version)).await;
                report.addons.push(AddonReport::of(addon, &offered.unwrap_or_default()));
            }
        }
    }

    async fn groups(&self, report: &mut ClusterReport, cluster: &str) -> FoundCompute {
        let (cloud, mut found) = (&self.account.cloud, FoundCompute::default());
        for name in report.read(|| cloud.eks.node_group_names(cluster)).await.unwrap_or_default() {
            if let Some(group) = report.read(|| cloud.eks.node_group(cluster, &name)).await {
                let template = self.template(report, group.template.as_ref()).await;
                let newest =
                    report.read(|| cloud.eks.latest_release(&group.ami_type, group.version)).await;
                found.managed.push((group, template, newest.flatten()));
            }
        }
        for group in report.read(|| self_managed_groups(cloud, cluster)).await.unwrap_or_default() {
            let template = self.template(report, group.source.own_template()).await;
            found.self_managed.push((group, template));
        }
        found
    }

    async fn template(
        &self,
        report: &mut ClusterReport,
        template: Option<&TemplateRef>,
    ) -> Option<TemplateVersions> {
        let (template, version) = (template?.id_or_name(), &template?.version);
        let compute = &self.account.cloud.compute;
        let latest =
            report.read(|| compute.template_version(template, TemplateVersion::Latest)).await?;
        let used = match version {
            TemplateVersion::Number(number) => *number,
            moving => report.read(|| compute.template_version(template, *moving)).await?.number,
        };
        Some(TemplateVersions { used, latest: latest.number })
    }

    async fn nodes(&self, name: &str) -> Result<Vec<Arc<Node>>, Problem> {
        let connection =
            KubeconfigArgs::default().connect(self.account, Some(name), self.globals).await??;
        let objects = cluster(connection).list(&Query::all(Kind::Node)).await?;
        Ok(objects.iter().filter_map(Node::of).collect())
    }
}
