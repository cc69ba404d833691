//! The versions of an EKS control plane and of its add-ons.

use super::{
    eks::{EksApi, read_update},
    present, timestamp, word,
};
use crate::During;
use async_trait::async_trait;
use aws_sdk_eks::types as sdk;
use noderoll_core::{
    Minor, Secret,
    fleet::{Addon, AddonVersion, EksProblem, Insight, Update},
    inventory::SupportDates,
};
use noderoll_ports::{Call, cloud::Versions};

#[async_trait]
impl Versions for EksApi {
    async fn support_dates(&self) -> Call<Vec<SupportDates>> {
        let request = self.client.describe_cluster_versions().include_all(true);
        let versions = request.into_paginator().items().send().try_collect().await;
        let dates = versions.during("eks:DescribeClusterVersions")?.into_iter().filter_map(|it| {
            Some(SupportDates {
                version: Minor::leading(it.cluster_version()?)?,
                released: it.release_date().and_then(timestamp),
                standard_ends: timestamp(it.end_of_standard_support_date()?)?,
                extended_ends: timestamp(it.end_of_extended_support_date()?)?,
            })
        });
        Ok(dates.collect())
    }

    async fn addon_names(&self, cluster: &str) -> Call<Vec<String>> {
        let pages = self.client.list_addons().cluster_name(cluster).into_paginator();
        pages.items().send().try_collect().await.during("eks:ListAddons")
    }

    async fn addon(&self, cluster: &str, name: &str) -> Call<Addon> {
        const ACTION: &str = "eks:DescribeAddon";
        let request = self.client.describe_addon().cluster_name(cluster).addon_name(name);
        let addon = request.send().await.during(ACTION)?.addon.and_then(|it| read_addon(name, it));
        present(addon, ACTION, "add-on with a version")
    }

    async fn addon_versions(&self, name: &str, kubernetes: Minor) -> Call<Vec<AddonVersion>> {
        let (request, minor) = (self.client.describe_addon_versions(), kubernetes.to_string());
        let pages = request.addon_name(name).kubernetes_version(&minor).into_paginator();
        let addons =
            pages.items().send().try_collect().await.during("eks:DescribeAddonVersions")?;
        let versions = addons.iter().flat_map(|it| it.addon_versions()).filter_map(|it| {
            // Each Kubernetes version has its own default.
            let fit =
                it.compatibilities().iter().find(|it| it.cluster_version() == Some(&minor))?;
            Some(AddonVersion {
                version: it.addon_version.clone()?,
                is_default: fit.default_version,
            })
        });
        Ok(versions.collect())
    }

    async fn rollback_insights(&self, cluster: &str) -> Call<Vec<Insight>> {
        self.insights(cluster, "ROLLBACK_READINESS".into()).await
    }

    async fn update_ids(&self, cluster: &str) -> Call<Vec<String>> {
        let pages = self.client.list_updates().name(cluster).into_paginator();
        pages.items().send().try_collect().await.during("eks:ListUpdates")
    }

    async fn update(&self, cluster: &str, addon: Option<&str>, id: &str) -> Call<Update> {
        const ACTION: &str = "eks:DescribeUpdate";
        let request =
            self.client.describe_update().name(cluster).set_addon_name(addon.map(str::to_owned));
        let reply = request.update_id(id).send().await.during(ACTION)?;
        present(reply.update().and_then(read_update), ACTION, "update")
    }

    async fn update_cluster(
        &self,
        cluster: &str,
        version: Minor,
        force: bool,
        token: &str,
    ) -> Call<Update> {
        const ACTION: &str = "eks:UpdateClusterVersion";
        let request =
            self.client.update_cluster_version().name(cluster).version(version.to_string());
        let reply = request.force(force).client_request_token(token).send().await.during(ACTION)?;
        present(reply.update().and_then(read_update), ACTION, "update")
    }

    async fn update_addon(&self, cluster: &str, wanted: &Addon, token: &str) -> Call<Update> {
        const ACTION: &str = "eks:UpdateAddon";
        let request = (self.client.update_addon())
            .cluster_name(cluster)
            .addon_name(&wanted.name)
            .addon_version(&wanted.version)
            .set_service_account_role_arn(wanted.role.clone())
            .set_configuration_values(
                wanted.configuration.as_ref().map(|it| it.expose().to_owned()),
            )
            .resolve_conflicts(sdk::ResolveConflicts::Preserve)
            .client_request_token(token);
        let reply = request.send().await.during(ACTION)?;
        present(reply.update().and_then(read_update), ACTION, "update")
    }
}

fn read_addon(name: &str, addon: sdk::Addon) -> Option<Addon> {
    let issues = addon.health().map(|health| health.issues()).unwrap_or_default().iter();
    let issues = issues.map(|it| EksProblem {
        code: word(it.code()),
        message: word(it.message()),
        resources: it.resource_ids().to_vec(),
    });
    Some(Addon {
        name: name.to_owned(),
        status: word(addon.status()),
        health_issues: issues.collect(),
        version: addon.addon_version?,
        // EKS refuses an empty role, and an empty configuration is none.
        role: addon.service_account_role_arn.filter(|it| !it.is_empty()),
        configuration: addon
            .configuration_values
            .filter(|it| !["", "{}"].contains(&it.trim()))
            .map(Secret::new),
        pod_identities: addon.pod_identity_associations.unwrap_or_default(),
    })
}
