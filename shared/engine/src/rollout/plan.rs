//! Plans a rollout with the engine's own access.

use super::{engine::Engine, prepare::prepare};
use crate::preflight::no_cluster_access;
use noderoll_core::rollout::{Plan, RolloutSpec};
use noderoll_ports::{Call, CallError, Fault, retry_for};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// The same stack update may have rewritten our role's policy seconds ago.
const POLICY_SPREADS: Duration = Duration::from_secs(20);
const RECHECK: Duration = Duration::from_secs(2);
const OUTAGE_LIMIT: Duration = Duration::from_secs(180);

/// It waits out an outage. It changes nothing.
pub async fn plan_for(engine: &Engine, spec: &RolloutSpec, patience: Duration) -> Call<Plan> {
    let started = Instant::now();
    let is_within = |limit| started.elapsed() < patience.min(limit);
    let is_new_policy =
        |error: &CallError| error.fault == Fault::Denied && is_within(POLICY_SPREADS);
    let plan = loop {
        let connection = engine.working_link(spec).await.map(|link| link.drainer.cluster);
        let in_turn = || async {
            let _turn = engine.links.planning.lock().await;
            let mut plan = Box::pin(prepare(&engine.cloud, connection.as_ref().ok(), spec)).await?;
            if let Some(scopes) = engine.scopes.as_ref().filter(|_| plan.refusal().is_none()) {
                scopes.check(&plan).await?.into_iter().rev().for_each(|it| plan.lead_with(it));
            }
            Ok(plan)
        };
        match (retry_for(patience, in_turn).await, &connection) {
            (Err(error), _) if is_new_policy(&error) => {}
            (Ok(mut plan), Err(error)) => {
                plan.note_unseen_cluster(no_cluster_access(error), engine.may_roll_blind);
                let may_pass =
                    is_new_policy(error) || (error.is_temporary() && is_within(OUTAGE_LIMIT));
                if !(plan.needs_cluster() && may_pass) {
                    break plan;
                }
            }
            (planned, _) => break planned?,
        }
        sleep(RECHECK).await;
    };
    for finding in &plan.findings {
        tracing::info!(severity = ?finding.severity, code = %finding.code, "{finding}");
    }
    Ok(plan)
}
