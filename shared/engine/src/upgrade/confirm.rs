//! Reads every node once more, after the last step of an upgrade.

use super::survey::nodes_and_own_groups;
use crate::rollout::Engine;
use noderoll_core::{
    Outcome, Status,
    rollout::RolloutSpec,
    upgrade::{Goal, confirm_nodes},
};
use noderoll_ports::{CallError, retry_for};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(600);

/// `outcome` is the last step's success.
pub async fn confirm(
    engine: &Engine,
    spec: &RolloutSpec,
    goal: Goal,
    mut outcome: Outcome,
) -> Outcome {
    let read = || async {
        let link = engine.link(spec).await?;
        nodes_and_own_groups(&engine.cloud, link.cluster(), spec, &spec.groups).await
    };
    let unread = |error: CallError| error.cause().between("The nodes could not be confirmed.", "");
    match retry_for(PATIENCE, read)
        .await
        .map_err(unread)
        .and_then(|found| confirm_nodes(&found, goal))
    {
        Ok(left) => outcome.left_behind.extend(left),
        Err(cause) => (outcome.status, outcome.cause) = (Status::Failed, cause),
    }
    outcome
}
