//! Reads what the stage of a hop, an add-on's update or a node pool's drift needs.

use super::survey::{addons, insights};
use crate::preflight::{blocker_now, pods_on_some};
use noderoll_core::{
    Minor,
    rollout::RolloutSpec,
    upgrade::{Memory, Observation, Stage, State, Task, Topic},
};
use noderoll_ports::{Call, cloud::Cloud, cluster::Cluster};

pub(super) async fn observe(
    cloud: &Cloud,
    kubernetes: &dyn Cluster,
    spec: &RolloutSpec,
    state: &State,
    Memory { stuck, is_held_back, .. }: &Memory,
) -> Call<Observation> {
    let (cluster, mut seen) = (spec.cluster.as_deref().unwrap_or_default(), Observation::default());
    let addon = matches!(state.task, Task::Addon { .. }).then(|| state.subject.name());
    if state.needs_pools() {
        let facts = kubernetes.facts(Topic::NodePools).await?;
        (seen.pools, seen.classes) = (facts.pools, facts.classes);
    }
    if !matches!(state.task, Task::Hop { .. }) && state.needs_cache() {
        seen.served = Minor::leading(&kubernetes.version().await?);
    }
    match (&state.stage, &state.task) {
        (Stage::Ending { .. }, _) => {}
        (Stage::Following { update }, _) => {
            seen.update = Some(cloud.versions.update(cluster, addon, update).await?)
        }
        (_, Task::Addon { .. }) => {
            seen.addons.push(cloud.versions.addon(cluster, state.subject.name()).await?)
        }
        (Stage::Checking { .. }, Task::Hop { .. }) => seen.addons = addons(cloud, cluster).await?,
        (Stage::Verifying, Task::Hop { .. }) => {
            seen.cluster = Some(cloud.eks.cluster(cluster).await?);
            seen.served = Minor::leading(&kubernetes.version().await?);
        }
        (_, Task::Hop { .. }) if *is_held_back => {
            seen.cluster = Some(cloud.eks.cluster(cluster).await?)
        }
        (_, Task::Hop { from, to, .. }) => {
            seen.addons = addons(cloud, cluster).await?;
            if spec.preflight.runs_checks() {
                seen.insights = insights(cloud, cluster, to < from).await?;
            }
            seen.cluster = Some(cloud.eks.cluster(cluster).await?);
        }
        (Stage::Replacing { .. }, Task::NodePool { .. }) if !stuck.is_empty() => {
            let budget = blocker_now(kubernetes, stuck, cloud.clock.now()).await?;
            seen.stuck =
                Some((pods_on_some(kubernetes, stuck).await?, budget.map(|it| it.message)));
        }
        (_, Task::NodePool { .. } | Task::Fargate { .. }) => {}
    }
    Ok(seen)
}
