//! Holds the model's cluster to Kubernetes' version skew policy, from 1.25 on.

use noderoll_core::Minor;
use noderoll_sim::world::{World, WorldEvent};

/// Calls `report` for each kubelet or kube-proxy that is ever out of skew. It never returns.
pub async fn watch(world: World, has_proxy: bool, report: impl Fn(String)) {
    let mut entries = world.subscribe();
    while let Some(entry) = entries.recv().await {
        if let WorldEvent::HopFinished { .. }
        | WorldEvent::AddonUpdated { .. }
        | WorldEvent::Joined { .. } = entry.what
        {
            let kubelets = world
                .nodes()
                .into_iter()
                .filter(|it| it.ready)
                .map(|it| (it.reference(), it.kubelet_version.to_string()));
            let proxy =
                has_proxy.then(|| ("kube-proxy".to_owned(), world.addon("kube-proxy").version));
            let Minor(api_server) = world.cluster_version();
            for (name, version) in kubelets.chain(proxy) {
                if !Minor::leading(&version)
                    .is_some_and(|it| (api_server - 3..=api_server).contains(&it.0))
                {
                    report(format!("{name} runs {version} under 1.{api_server}"));
                }
            }
        }
    }
}
