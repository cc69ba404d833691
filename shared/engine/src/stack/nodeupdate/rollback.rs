//! Reads what tells a rollback from a deployment, whose properties look alike.

use crate::{
    rollout::store::ATTEMPTS,
    stack::{REQUEST_PATIENCE, host::StackHost},
};
use noderoll_cfn::{Kind, Request};
use noderoll_core::stack::{Attempt, NodeUpdate, StackPhase, outlives_rollback};
use noderoll_ports::{Call, retry_for, stack::Stacks};
use std::time::Duration;

pub async fn stack_phase(
    stacks: &dyn Stacks,
    host: Option<&StackHost>,
    request: &Request,
    patience: Duration,
) -> Call<StackPhase> {
    let status = retry_for(patience, || stacks.status(&request.address.stack_id)).await;
    let phase = status.map(|status| StackPhase::of(&status));
    let Some(host) = host.filter(|_| phase.is_err() && request.kind == Kind::Update) else {
        return phase;
    };
    if let Ok(Some(last)) = last_attempt(host, request).await
        && let Ok(record) = host.store.find(&last.rollout).await
        && attempt_of(request).rolls_back(&last, record.as_ref())
    {
        return Ok(StackPhase::RollingBack);
    }
    note_attempt(host, request).await;
    phase
}

/// Stores the request as the resource's latest, with what it inherits from the one before.
pub async fn note_attempt(host: &StackHost, request: &Request) -> Attempt {
    let note = || async {
        let mut attempt = attempt_of(request);
        if let Some(last) = last_attempt(host, request).await? {
            let record = host.store.find(&last.rollout).await?;
            attempt = attempt.after(last, record.as_ref());
        }
        host.store.modify((ATTEMPTS, &request.address.physical_id), |_| attempt.clone()).await?;
        Ok(attempt)
    };
    // A damaged item must not keep a stack from ever deploying again.
    retry_for(REQUEST_PATIENCE, note).await.unwrap_or_else(|error| {
        tracing::warn!(%error, "the attempt was not recorded");
        attempt_of(request)
    })
}

pub fn attempt_of(request: &Request) -> Attempt {
    Attempt::new(request.address.rollout_id(), &request.old_properties, &request.properties)
}

/// The ids of the resource's rollouts that a rollback leaves running.
pub async fn still_wanted(host: &StackHost, request: &Request) -> Call<Vec<String>> {
    let Ok(restored) = NodeUpdate::read(&request.properties) else { return Ok(Vec::new()) };
    let failed = last_attempt(host, request).await?;
    let wanted = host.store.open_records().await?.into_iter().filter(|it| {
        it.owner == request.address.physical_id
            && outlives_rollback(it, failed.as_ref(), &restored.spec)
    });
    Ok(wanted.map(|record| record.id).collect())
}

async fn last_attempt(host: &StackHost, request: &Request) -> Call<Option<Attempt>> {
    Ok(host.store.read(ATTEMPTS, &request.address.physical_id).await?.map(|stored| stored.value))
}
