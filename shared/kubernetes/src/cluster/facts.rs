//! What only an upgrade of the cluster reads and writes.

use super::{
    paths::segment,
    transport::{Api, ITEMS_A_PAGE},
};
use http::Method;
use noderoll_core::upgrade::{ClusterFacts, NodePool, REMOVED_APIS, RemovedApi, Topic};
use noderoll_ports::{Call, OrAbsent};
use serde_json::json;

const KARPENTER: &str = "karpenter.sh/v1";
/// Each can take a megabyte.
const SECRETS_A_PAGE: usize = 20;

pub(super) async fn read(api: &Api, topic: Topic) -> Call<ClusterFacts> {
    let mut facts = ClusterFacts::default();
    let kind = |api_version: &str, kind, plural| (api_version.to_owned(), kind, plural);
    let kinds = match topic {
        Topic::NodePools => vec![
            kind(KARPENTER, "NodePool", "nodepools"),
            kind("karpenter.k8s.aws/v1", "EC2NodeClass", "ec2nodeclasses"),
        ],
        Topic::Components => vec![
            kind("apps/v1", "Deployment", "deployments"),
            kind("apps/v1", "DaemonSet", "daemonsets"),
        ],
        Topic::RemovedIn(version) => {
            let removed = REMOVED_APIS.iter().filter(|it| it.removed_in == version);
            removed.map(|it| (it.successor(), it.kind, it.plural)).collect()
        }
        Topic::Metric => {
            let reply = api.get("get /metrics", "/metrics").await?.success()?;
            facts.take_in_metrics(&String::from_utf8_lossy(&reply.body));
            Vec::new()
        }
        Topic::HelmReleases => {
            let path =
                format!("/api/v1/secrets?labelSelector={}", segment("owner=helm,status=deployed"));
            api.for_each("list secrets", &path, SECRETS_A_PAGE, |json| {
                facts.take_in("v1", "Secret", json)
            })
            .await?;
            Vec::new()
        }
    };
    for (api_version, kind, plural) in kinds {
        // A cluster that is too old for an API's successor has its objects only under the old one.
        let is_same =
            |it: &&RemovedApi| topic == Topic::RemovedIn(it.removed_in) && it.kind == kind;
        let earlier = REMOVED_APIS.iter().filter(is_same).map(|it| it.api_version);
        for served in Vec::from_iter([&*api_version].into_iter().chain(earlier)) {
            let (action, path) = (format!("list {plural}"), format!("/apis/{served}/{plural}?"));
            let take_in = |json: &[u8]| facts.take_in(&api_version, kind, json);
            if api.for_each(&action, &path, ITEMS_A_PAGE, take_in).await.or_absent()?.is_some() {
                break;
            }
        }
    }
    Ok(facts)
}

pub(super) async fn write_pool(api: &Api, pool: &NodePool) -> Call<()> {
    let annotations = json!({NodePool::HOLD_ANNOTATION: pool.is_marked.then_some("true")});
    let patch = json!({
        "metadata": {"resourceVersion": pool.resource_version, "annotations": annotations},
        "spec": {"disruption": {"budgets": pool.budgets}},
    });
    let path = format!("/apis/{KARPENTER}/nodepools/{}", segment(&pool.name));
    api.write("patch nodepools", Method::PATCH, &path, &patch).await?.success().map(drop)
}
