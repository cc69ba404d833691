//! What the functions do before a record is open.

use super::{Services, permissions, prepare, store::OPEN};
use futures::future::try_join_all;
use noderoll_core::code::Code;
use noderoll_core::{
    finding::Finding,
    nodeevents::Departure,
    rollout::{Order, Plan, Record},
    text::clip,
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

const CAUSE_BYTES: usize = 240;

/// Plans `order` with whatever access the functions have. It changes nothing.
pub async fn plan_for(services: &Services, order: &Order, patience: Duration) -> Call<Plan> {
    let started = Instant::now();
    let is_within = |limit| started.elapsed() < patience.min(limit);
    let (connection, mut plan) = loop {
        let connection = services.working_connection(order).await;
        let cluster = connection.as_ref().ok();
        let is_new_policy = |error: &CallError| {
            error.fault == Fault::Denied && !services.imported_role && is_within(POLICY_SPREADS)
        };
        let in_turn = || async {
            let _turn = services.links.planning.lock().await;
            prepare(&services.cloud, cluster, order).await
        };
        let plan = match retry_for(patience, in_turn).await {
            Err(error) if is_new_policy(&error) => {
                sleep(RECHECK).await;
                continue;
            }
            planned => planned?,
        };
        // Only a group that we drain ourselves is worth waiting for the cluster.
        let needs_it = plan.findings.iter().any(|finding| finding.code == Code::NoClusterAccess);
        let may_pass = connection.as_ref().is_err_and(CallError::is_temporary);
        if !(needs_it && may_pass && is_within(OUTAGE_LIMIT)) {
            break (connection, plan);
        }
    };
    if let Err(error) = connection {
        let message = format!(
            "The Kubernetes checks were not run ({}).",
            clip(&error.to_string(), CAUSE_BYTES)
        );
        plan.findings.push(Finding::warning(Code::RolledBlind, message, "Set ClusterAccess."));
    }
    for finding in &plan.findings {
        tracing::info!(severity = ?finding.severity, code = %finding.code, "{finding}");
    }
    if services.imported_role && plan.refusal().is_none() {
        retry_for(patience, || permissions::check(services, order, &plan)).await?;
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
