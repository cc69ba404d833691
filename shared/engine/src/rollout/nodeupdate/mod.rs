//! The `nodeupdate` function: sorts CloudFormation's requests into starting and stopping.

mod deploy;
mod forestall;
mod rollback;

use super::{Services, patching::remember_order, stop::stop, verdict::with_attributes};
use noderoll_cfn::{Answer, Failure, Kind, Reply, Request};
use noderoll_core::{
    code::Code,
    digest::digest,
    outcome::Cause,
    rollout::{Order, Record, StackMood},
    text::sentences,
};
use noderoll_ports::{Fault, retry_for, stack::Stacks};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// Answers at once, to prove that a function in a VPC can reach CloudFormation's bucket.
const ROUTE_CHECK: &str = "Custom::RouteCheck";
/// Deleted before the table and the functions, so that no rollout is left half way.
const GUARD: &str = "Custom::StackGuard";
/// A new access entry takes some seconds to work.
const ACCESS_SPREADS: Duration = Duration::from_secs(45);
/// Kept back, so that a stop answers SUCCESS before the function's own limit answers FAILED.
const SPARE: Duration = Duration::from_secs(5);

/// `services` is an error when the function is misconfigured, which must not block a rollback.
pub async fn handle(
    stacks: &dyn Stacks,
    services: Result<Services, String>,
    request: Request,
    allowed: Duration,
) -> Result<Answer, Failure> {
    let limit = Instant::now() + allowed.saturating_sub(SPARE);
    let ours = |record: &Record| record.owner == request.address.physical_id;
    let services = &services;
    let release = async |everything: bool, code: Code, why: &str| {
        let why = &Cause::new(code, why);
        let left = match services {
            Err(problem) => problem.clone(),
            Ok(services) => {
                let patience = allowed / 8;
                let spared = match code {
                    Code::StackRolledBack => {
                        timeout(patience, rollback::still_wanted(services, &request))
                            .await
                            .ok()
                            .and_then(Result::ok)
                            .unwrap_or_default()
                    }
                    _ => Vec::new(),
                };
                let early = || forestall::forestall(services, &request, everything, &spared, why);
                if !matches!(timeout(patience, retry_for(patience, early)).await, Ok(Ok(()))) {
                    tracing::warn!("a request that is still being planned may not be stopped");
                }
                let chosen =
                    |record: &Record| (everything || ours(record)) && !spared.contains(&record.id);
                stop(services, chosen, why, limit - Instant::now()).await.report
            }
        };
        let reason = sentences(["No rollout was started.", &left]);
        Ok(Answer::Now(with_attributes(Reply::success(reason), &rollout_id(&request), None)))
    };
    match (request.resource_type.as_str(), request.kind) {
        (GUARD, Kind::Delete) => {
            release(true, Code::ResourceDeleted, "noderoll's stack is being deleted.").await
        }
        (GUARD, _) => {
            Ok(Answer::Now(Reply::success(await_access(services.as_ref().ok(), &request).await)))
        }
        (ROUTE_CHECK, _) => Ok(Answer::Now(Reply::success(""))),
        (_, Kind::Delete) => {
            release(false, Code::ResourceDeleted, "The resource is being deleted.").await
        }
        (_, Kind::Create) if let Err(problem) = services => Err(problem.into()),
        _ => {
            let known = services.as_ref().ok();
            let mood = rollback::mood(stacks, known, &request, allowed / 4).await?;
            if let Some(services) = known.filter(|_| mood != StackMood::NotWaiting) {
                remember_order(services, &request).await;
            }
            match (mood, request.kind) {
                (StackMood::RollingBack, Kind::Update) if !has_record(known, &request).await => {
                    release(false, Code::StackRolledBack, "The stack is rolling back.").await
                }
                _ => deploy::deploy(stacks, services.as_ref()?, &request, mood, limit).await,
            }
        }
    }
}

/// Then it repeats the request that is being rolled back, and must get the same answer.
async fn has_record(services: Option<&Services>, request: &Request) -> bool {
    let Some(services) = services else { return false };
    matches!(services.store.find(&rollout_id(request)).await, Ok(Some(_)))
}

/// Keeps a first rollout from skipping its Kubernetes checks. It never fails the stack.
async fn await_access(services: Option<&Services>, request: &Request) -> String {
    let cluster = request.properties["AwaitAccessTo"].as_str().filter(|name| !name.is_empty());
    let (Some(services), Some(cluster)) = (services, cluster) else { return String::new() };
    let order = Order { cluster: Some(cluster.to_owned()), ..Order::default() };
    let give_up = Instant::now() + ACCESS_SPREADS;
    loop {
        match services.working_connection(&order).await {
            Ok(_) => return String::new(),
            Err(error) if error.fault != Fault::Denied || Instant::now() >= give_up => {
                return format!("The cluster cannot be read yet: {error}");
            }
            Err(_) => sleep(Duration::from_secs(2)).await,
        }
    }
}

/// The same for every delivery of one request.
fn rollout_id(request: &Request) -> String {
    let address = &request.address;
    digest(&[&address.stack_id, &address.logical_id, &address.request_id])
}
