//! The `nodeupdate` function.

mod deploy;
mod pending;
mod rollback;

use super::{
    chain, host::StackHost, patching::remember_spec, stop::stop, verdict::with_attributes,
};
use noderoll_cfn::{Answer, Failure, Kind, Reply, Request};
use noderoll_core::{
    Cause, Code,
    rollout::{Record, RolloutSpec},
    sentences,
    stack::{Route, StackPhase},
};
use noderoll_ports::{Fault, retry_for, stack::Stacks};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// A new access entry takes some seconds to work.
const ACCESS_SPREADS: Duration = Duration::from_secs(45);
/// Kept back, so that a stop answers SUCCESS before the function's own limit answers FAILED.
const SPARE: Duration = Duration::from_secs(5);

/// `host` is an error when the function is misconfigured, which must not block a rollback.
pub async fn handle(
    stacks: &dyn Stacks,
    host: Result<StackHost, String>,
    request: Request,
    allowed: Duration,
) -> Result<Answer, Failure> {
    let (limit, known) = (Instant::now() + allowed.saturating_sub(SPARE), host.as_ref().ok());
    let (id, mut phase) = (request.address.rollout_id(), StackPhase::Deploying);
    let mut route = Route::of(&request.resource_type, request.kind);
    if route == Route::Deploy && (known.is_some() || request.kind == Kind::Update) {
        phase = rollback::stack_phase(stacks, known, &request, allowed / 4).await?;
        let mut has_record = false;
        if let Some(host) = known.filter(|_| phase != StackPhase::NotWaiting) {
            remember_spec(host, &request).await;
            has_record = phase == StackPhase::RollingBack
                && matches!(host.store.find(&id).await, Ok(Some(_)));
        }
        route = Route::in_phase(phase, request.kind, has_record);
    }
    Ok(Answer::Now(match route {
        Route::Deploy => {
            return deploy::deploy(stacks, host.as_ref()?, &request, phase, limit).await;
        }
        Route::AwaitRollout => return chain::join(stacks, &host, &request).await,
        Route::Succeed => Reply::success(""),
        Route::AwaitAccess => Reply::success(await_access(known, &request).await),
        Route::Stop { all, why } => {
            let left = match &host {
                Ok(host) => stop_rollouts(host, &request, all, &why, limit).await,
                Err(problem) => problem.clone(),
            };
            with_attributes(
                Reply::success(sentences(["No rollout was started.", &left])),
                &id,
                None,
            )
        }
    }))
}

/// Stops the resource's rollouts, or with `all` every one, and says what they left.
async fn stop_rollouts(
    host: &StackHost,
    request: &Request,
    all: bool,
    why: &Cause,
    limit: Instant,
) -> String {
    let (patience, mut spared) = ((limit - Instant::now()) / 8, Vec::new());
    if why.code == Code::StackRolledBack
        && let Ok(Ok(wanted)) = timeout(patience, rollback::still_wanted(host, request)).await
    {
        spared = wanted;
    }
    let cancel = || pending::cancel(host, request, all, &spared, why);
    if !matches!(timeout(patience, retry_for(patience, cancel)).await, Ok(Ok(()))) {
        tracing::warn!("a request that is still being planned may not be stopped");
    }
    let chosen =
        |it: &Record| (all || it.owner == request.address.physical_id) && !spared.contains(&it.id);
    stop(host, chosen, why, limit - Instant::now()).await.report
}

/// Keeps a first rollout from skipping its Kubernetes checks. It never fails the stack.
async fn await_access(host: Option<&StackHost>, request: &Request) -> String {
    let cluster = request.properties["AwaitAccessTo"].as_str().filter(|name| !name.is_empty());
    let (Some(host), Some(cluster)) = (host, cluster) else { return String::new() };
    let spec = RolloutSpec { cluster: Some(cluster.to_owned()), ..RolloutSpec::default() };
    let give_up = Instant::now() + ACCESS_SPREADS;
    while let Err(error) = host.working_link(&spec).await {
        if error.fault != Fault::Denied || Instant::now() >= give_up {
            return format!("The cluster cannot be read yet: {error}");
        }
        sleep(Duration::from_secs(2)).await;
    }
    String::new()
}
