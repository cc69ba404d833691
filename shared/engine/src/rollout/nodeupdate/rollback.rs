//! Tells a rollback from a deployment, whose properties look alike.

use super::rollout_id;
use crate::rollout::{Services, store::ATTEMPTS};
use noderoll_cfn::{Kind, Request};
use noderoll_core::{
    digest::digest,
    rollout::{NodeUpdate, StackMood, Waiter},
};
use noderoll_ports::{Call, retry_for, stack::Stacks};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::time::Duration;

/// An Update, kept so that its rollback is known even when DescribeStacks fails.
#[derive(Clone, Serialize, Deserialize)]
struct Attempt {
    rollout: String,
    from: String,
    to: String,
}

pub async fn mood(
    stacks: &dyn Stacks,
    services: Option<&Services>,
    request: &Request,
    patience: Duration,
) -> Call<StackMood> {
    let status = retry_for(patience, || stacks.status(&request.address.stack_id)).await;
    let mood = status.map(|status| StackMood::of(&status));
    let Some(services) = services.filter(|_| request.kind == Kind::Update) else { return mood };
    let attempt = Attempt {
        rollout: rollout_id(request),
        from: fingerprint(&request.old_properties),
        to: fingerprint(&request.properties),
    };
    let resource = &request.address.physical_id;
    if mood.is_err() && undoes_a_failure(services, resource, &attempt).await == Ok(true) {
        return Ok(StackMood::RollingBack);
    }
    if matches!(mood, Ok(StackMood::Deploying) | Err(_))
        && let Err(error) = services.store.modify((ATTEMPTS, resource), |_| attempt.clone()).await
    {
        tracing::warn!(%error, "the attempt was not recorded");
    }
    mood
}

/// The rollouts that the stack began before the update that failed, towards the goal that it now
/// returns to. Only with `Wait=false` can one still be running.
pub async fn still_wanted(services: &Services, request: &Request) -> Call<Vec<String>> {
    let Ok(restored) = NodeUpdate::read(&request.properties) else { return Ok(Vec::new()) };
    let resource = &request.address.physical_id;
    let failed =
        services.store.read::<Attempt>(ATTEMPTS, resource).await?.map(|it| it.value.rollout);
    let wanted = services.store.open_records().await?.into_iter().filter(|record| {
        record.owner == *resource
            && record.waiter == Waiter::Nobody
            && Some(&record.id) != failed.as_ref()
            && record.order.has_same_goal(&restored.order)
    });
    Ok(wanted.map(|record| record.id).collect())
}

async fn undoes_a_failure(services: &Services, resource: &str, attempt: &Attempt) -> Call<bool> {
    let last = services.store.read::<Attempt>(ATTEMPTS, resource).await?.map(|stored| stored.value);
    let Some(last) = last.filter(|last| (&last.from, &last.to) == (&attempt.to, &attempt.from))
    else {
        return Ok(false);
    };
    let succeeded = services.store.find(&last.rollout).await?.is_some_and(|record| {
        record.outcome.map_or(record.waiter == Waiter::Nobody, |outcome| outcome.is_success())
    });
    Ok(!succeeded)
}

fn fingerprint(properties: &Value) -> String {
    let mut sorted = properties.clone();
    sorted.sort_all_objects();
    digest(&[&sorted.to_string()])
}
