//! Adds to a snapshot what only an upgrade of the cluster needs.
//!
//! Most snapshots are for something else, so a read that fails is no remark. A plan that needs it
//! says what it could not check.

use noderoll_core::{Minor, fleet::Addon, kube::Kind, upgrade::Topic};
use noderoll_engine::upgrade::addons;
use noderoll_files::Snapshot;
use noderoll_ports::{Call, cloud::Cloud, cluster::Cluster, retry_for};
use std::{collections::BTreeSet, time::Duration};

const PATIENCE: Duration = Duration::from_secs(3);

async fn read<T, F: Future<Output = Call<T>>>(call: impl FnMut() -> F) -> Option<T> {
    retry_for(PATIENCE, call).await.ok()
}

pub async fn add(
    snapshot: &mut Snapshot,
    cloud: &Cloud,
    kubernetes: Option<&dyn Cluster>,
    reads_secrets: bool,
) {
    let Some((name, version)) =
        snapshot.clusters.values().next().map(|it| (it.name.clone(), it.version))
    else {
        return;
    };
    let (catalogue, versions) = (&mut snapshot.catalogue, &cloud.versions);
    let dates = read(|| versions.support_dates()).await.unwrap_or_default();
    catalogue.dates = dates.into_iter().map(|it| (it.version, it)).collect();
    let newest = catalogue.dates.keys().copied().max().unwrap_or(version);
    let later = Vec::from_iter((version.next().0..=newest.0).map(Minor));

    if let Some(kubernetes) = kubernetes.filter(|_| snapshot.objects.contains_key(&Kind::Node)) {
        let topics =
            [Topic::NodePools, Topic::Components].into_iter().chain(Topic::of_removals(&later));
        for topic in topics.filter(|it| reads_secrets || *it != Topic::HelmReleases) {
            if let Some(facts) = read(|| kubernetes.facts(topic)).await {
                snapshot.facts.extend(facts);
                snapshot.topics.insert(topic);
            }
        }
    }
    let Some(installed) = read(|| addons(cloud, &name)).await else { return };
    let copies = snapshot.facts.components.iter().filter_map(|it| it.software.addon());
    for addon in BTreeSet::from_iter(installed.iter().map(|it| &*it.name).chain(copies)) {
        for minor in [version.previous(), version].into_iter().chain(later.iter().copied()) {
            let offered = read(|| versions.addon_versions(addon, minor)).await;
            catalogue.offered.extend(offered.map(|all| ((addon.to_owned(), minor), all)));
        }
    }
    let plain = |it: Addon| {
        (
            it.name.clone(),
            Addon { role: None, pod_identities: Vec::new(), configuration: None, ..it },
        )
    };
    catalogue.addons = Some(installed.into_iter().map(plain).collect());
}
