//! The Kubernetes and add-on versions that EKS offers, and those that a cluster has.

use crate::{
    Directory, During,
    cloud::{present, timestamp, word},
};
use aws_sdk_eks::{Client, types::SupportType};
use noderoll_core::{
    Minor,
    inventory::{Addon, AddonVersion, SupportDates},
};
use noderoll_ports::Call;

impl Directory {
    /// Those that are out of support too.
    pub async fn support_dates(&self) -> Call<Vec<SupportDates>> {
        let request = Client::new(&self.0).describe_cluster_versions().include_all(true);
        let versions = request.into_paginator().items().send().try_collect().await;
        let dates = versions.during("eks:DescribeClusterVersions")?.into_iter().filter_map(|it| {
            Some(SupportDates {
                version: Minor::leading(it.cluster_version()?)?,
                standard_ends: timestamp(it.end_of_standard_support_date()?)?,
                extended_ends: timestamp(it.end_of_extended_support_date()?)?,
            })
        });
        Ok(dates.collect())
    }

    /// A cluster with no upgrade policy does.
    pub async fn takes_extended_support(&self, cluster: &str) -> Call<bool> {
        let request = Client::new(&self.0).describe_cluster().name(cluster);
        let cluster = request.send().await.during("eks:DescribeCluster")?.cluster;
        let policy = cluster.and_then(|it| it.upgrade_policy?.support_type);
        Ok(policy != Some(SupportType::Standard))
    }

    pub async fn addon_names(&self, cluster: &str) -> Call<Vec<String>> {
        let pages = Client::new(&self.0).list_addons().cluster_name(cluster).into_paginator();
        pages.items().send().try_collect().await.during("eks:ListAddons")
    }

    pub async fn addon(&self, cluster: &str, name: &str) -> Call<Addon> {
        const ACTION: &str = "eks:DescribeAddon";
        let request = Client::new(&self.0).describe_addon().cluster_name(cluster).addon_name(name);
        let addon = request.send().await.during(ACTION)?.addon.and_then(|it| {
            Some(Addon {
                name: name.to_owned(),
                status: word(it.status()),
                version: it.addon_version?,
            })
        });
        present(addon, ACTION, "add-on with a version")
    }

    pub async fn addon_versions(&self, name: &str, kubernetes: Minor) -> Call<Vec<AddonVersion>> {
        let (request, minor) =
            (Client::new(&self.0).describe_addon_versions(), kubernetes.to_string());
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
}
