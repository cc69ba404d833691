//! What the functions do before a record is open.

use super::{Services, prepare, store::OPEN};
use crate::preflight::no_cluster_access;
use futures::future::try_join_all;
use noderoll_core::{
    nodeevents::Departure,
    rollout::{Order, Plan, Record},
};
use noderoll_ports::{Call, CallError, Fault, retry_for, stack::WAKE_EVENT};
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const HAND_OVER_LIMIT: Duration = Duration::from_secs(8);
/// The same stack update may have rewritten our role's policy seconds ago.
const POLICY_SPREADS: Duration = Duration::from_secs(20);
const RECHECK: Duration = Duration::from_secs(2);
const OUTAGE_LIMIT: Duration = Duration::from_secs(180);

/// Plans `order` with the functions' access, and waits out an outage to do so. It changes nothing.
pub async fn plan_for(services: &Services, order: &Order, patience: Duration) -> Call<Plan> {
    let started = Instant::now();
    let is_within = |limit| started.elapsed() < patience.min(limit);
    let is_new_policy =
        |error: &CallError| error.fault == Fault::Denied && is_within(POLICY_SPREADS);
    let plan = loop {
        let connection = services.working_connection(order).await;
        let in_turn = || async {
            let _turn = services.links.planning.lock().await;
            let mut plan = prepare(&services.cloud, connection.as_ref().ok(), order).await?;
            if let Some(node_roles) =
                services.node_roles.as_ref().filter(|_| plan.refusal().is_none())
            {
                node_roles
                    .check(&services.cloud, &plan)
                    .await?
                    .into_iter()
                    .rev()
                    .for_each(|it| plan.lead_with(it));
            }
            Ok(plan)
        };
        match (retry_for(patience, in_turn).await, &connection) {
            (Err(error), _) if is_new_policy(&error) => {}
            (Ok(mut plan), Err(error)) => {
                plan.note_unseen_cluster(no_cluster_access(error), services.may_roll_blind);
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

/// Leaves drains to `status`. A repeated event finds its record there already.
pub async fn hand_over(services: &Services, departures: &[Departure]) -> Call<()> {
    let records: Vec<Record> =
        departures.iter().map(|d| Record::for_departure(d, services.now())).collect();
    let stored = async {
        retry_for(HAND_OVER_LIMIT, || services.events.switch_schedule(true)).await?;
        try_join_all(
            records.iter().map(|record| services.store.write((OPEN, &record.id), record, None)),
        )
        .await?;
        // The woken `status` switches the schedule on again.
        retry_for(HAND_OVER_LIMIT, || services.events.publish(WAKE_EVENT, json!({}))).await
    };
    timeout(HAND_OVER_LIMIT, stored).await.unwrap_or_else(|_| {
        Err(CallError::new(
            "handing a drain over",
            Fault::Unavailable,
            "DynamoDB or EventBridge is slow",
        ))
    })
}
