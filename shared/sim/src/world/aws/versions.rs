//! The model's control plane and add-ons, as the engine sees them.

use super::port::Port;
use crate::world::{World, state::absent};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    Minor,
    fleet::{Addon, AddonVersion, Insight, Update},
    inventory::SupportDates,
};
use noderoll_ports::{Call, cloud::Versions};

/// Made up: a release every 120 days, with that of 1.34 on 2 October 2025.
fn usual_dates(version: Minor) -> SupportDates {
    let days = |count: i64| SignedDuration::from_hours(24 * count);
    let released = Timestamp::constant(1_759_363_200, 0) + days(120 * (i64::from(version.0) - 34));
    SupportDates {
        version,
        released: Some(released),
        standard_ends: released + days(426),
        extended_ends: released + days(791),
    }
}

impl World {
    pub fn add_rollback_insight(&self, insight: Insight) {
        self.with(|state| state.aws.eks.versions.rollback_insights.push(insight));
    }
}

#[async_trait]
impl Versions for Port {
    async fn support_dates(&self) -> Call<Vec<SupportDates>> {
        let answer = self.0.read("eks:DescribeClusterVersions", "", |_| {
            Ok((28..=36).map(Minor).map(usual_dates).collect())
        });
        answer.await
    }

    async fn addon_names(&self, cluster: &str) -> Call<Vec<String>> {
        let answer = self.0.read("eks:ListAddons", cluster, |state| {
            state.aws.eks.find_cluster(cluster)?;
            Ok(state.aws.eks.versions.addons.keys().cloned().collect())
        });
        answer.await
    }

    async fn addon(&self, cluster: &str, name: &str) -> Call<Addon> {
        self.0
            .read("eks:DescribeAddon", name, |state| state.find_addon(cluster, name).cloned())
            .await
    }

    async fn addon_versions(&self, name: &str, kubernetes: Minor) -> Call<Vec<AddonVersion>> {
        let key = format!("{name} {kubernetes}");
        let answer = self.0.read("eks:DescribeAddonVersions", &key, |state| {
            Ok(state
                .aws
                .eks
                .versions
                .offered
                .get(&(name.to_owned(), kubernetes))
                .cloned()
                .unwrap_or_default())
        });
        answer.await
    }

    async fn rollback_insights(&self, cluster: &str) -> Call<Vec<Insight>> {
        let answer = self.0.read("eks:ListInsights", "rollback", |state| {
            state.aws.eks.find_cluster(cluster)?;
            Ok(state.aws.eks.versions.rollback_insights.clone())
        });
        answer.await
    }

    async fn update_ids(&self, cluster: &str) -> Call<Vec<String>> {
        let answer = self.0.read("eks:ListUpdates", "", |state| {
            state.aws.eks.find_cluster(cluster)?;
            let own = state.aws.eks.versions.updates.iter().filter(|it| it.addon.is_none());
            Ok(own.rev().map(|it| it.update.id.clone()).collect())
        });
        answer.await
    }

    async fn update(&self, cluster: &str, addon: Option<&str>, id: &str) -> Call<Update> {
        let answer = self.0.read("eks:DescribeUpdate", id, |state| {
            state.aws.eks.find_cluster(cluster)?;
            let found = state
                .aws
                .eks
                .versions
                .updates
                .iter()
                .find(|it| it.addon.as_deref() == addon && it.update.id == id);
            found.map(|it| it.update.clone()).ok_or_else(|| absent("update", id))
        });
        answer.await
    }

    async fn update_cluster(
        &self,
        cluster: &str,
        version: Minor,
        force: bool,
        token: &str,
    ) -> Call<Update> {
        let world = self.0.about(version.to_string());
        world
            .write("eks:UpdateClusterVersion", |state| {
                state.update_cluster(cluster, version, force, token)
            })
            .await
    }

    async fn update_addon(&self, cluster: &str, wanted: &Addon, token: &str) -> Call<Update> {
        let world = self.0.about(format!("{} {}", wanted.name, wanted.version));
        world.write("eks:UpdateAddon", |state| state.update_addon(cluster, wanted, token)).await
    }
}
