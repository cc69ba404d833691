//! Reads the cluster once more, before a group's step and after the last step of an upgrade.

use super::survey::nodes_and_own_groups;
use crate::rollout::Engine;
use noderoll_core::{
    Cause, Minor, Outcome, Status,
    rollout::RolloutSpec,
    upgrade::{Standing, confirm_nodes},
};
use noderoll_ports::{Call, CallError, retry_for};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(600);

/// Either reading may lag behind a hop, so a change is believed only if both show it.
pub async fn control_plane_changed(
    engine: &Engine,
    spec: &RolloutSpec,
    standing: &Standing,
) -> Call<Option<Cause>> {
    let described = engine.cloud.eks.cluster(spec.cluster.as_deref().unwrap_or_default()).await?;
    if standing.check_control_plane(described.version).is_none() {
        return Ok(None);
    }
    let served = engine.link(spec).await?.cluster().version().await?;
    Ok(standing.check_control_plane(Minor::leading(&served).unwrap_or(described.version)))
}

/// `outcome` is the last step's success.
pub async fn confirm(
    engine: &Engine,
    spec: &RolloutSpec,
    standing: &Standing,
    mut outcome: Outcome,
) -> Outcome {
    let arrived = &Standing { control_plane: standing.goal.version, ..standing.clone() };
    let read = || async {
        if let Some(cause) = control_plane_changed(engine, spec, arrived).await? {
            return Ok(Err(cause));
        }
        let link = engine.link(spec).await?;
        let found = nodes_and_own_groups(&engine.cloud, link.cluster(), spec, &spec.groups).await?;
        Ok(confirm_nodes(&found, &spec.groups, standing.goal))
    };
    let unread = |error: CallError| error.cause().between("The nodes could not be confirmed.", "");
    match retry_for(PATIENCE, read).await.map_err(unread).flatten() {
        Ok(left) => outcome.left_behind.extend(left),
        Err(cause) => (outcome.status, outcome.cause) = (Status::Failed, cause),
    }
    outcome
}
