//! Works on one record while the lease and the invocation last.

use super::{
    engine::Engine, guard::LeaseGuard, history, host::Host, leftovers, plan::plan_for, step,
    store::OPEN,
};
use futures::future::join;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    Cause, Code, Leftover, Outcome, Status,
    rollout::{Approach, Record},
};
use noderoll_ports::{Call, LeaseLost};
use std::{convert::Infallible, time::Duration};
use tokio::time::{sleep, timeout};

const RENEW_EVERY: Duration = Duration::from_secs(8);
const LISTEN_EVERY: Duration = Duration::from_secs(2);
const PLAN_PATIENCE: Duration = Duration::from_secs(300);
const GLANCE: Duration = Duration::from_millis(250);
/// Past its limit, a driver that has not ended is dropped, so that the verdict is in time.
const OVERRUN: SignedDuration = SignedDuration::from_secs(50);

/// Takes the record when it may, and works until it closes, `stops_at` comes, or `enough` holds.
pub async fn attend(
    engine: &Engine,
    host: &dyn Host,
    id: &str,
    stops_at: Timestamp,
    enough: fn(&Record) -> bool,
) -> Call<()> {
    let mut has_held = false;
    loop {
        match take_when_free(engine, id, stops_at, |it| enough(it) || host.is_leaving()).await {
            Ok(Some(guard)) => {
                has_held = true;
                hold(guard, host, stops_at, enough).await;
            }
            // The lease may still carry our write guard, and then a tick would leave it for minutes.
            Err(error)
                if has_held
                    && error.is_temporary()
                    && engine.now() < stops_at
                    && !host.is_leaving() => {}
            ended => return ended.map(drop),
        }
        sleep(GLANCE).await;
    }
}

/// `None` if the record needs no more from this worker.
async fn take_when_free<'a>(
    engine: &'a Engine,
    id: &str,
    stops_at: Timestamp,
    enough: impl Fn(&Record) -> bool,
) -> Call<Option<LeaseGuard<'a>>> {
    while let Some(stored) = engine.store.read::<Record>(OPEN, id).await? {
        match engine.approach(&stored.value, stops_at) {
            _ if enough(&stored.value) => break,
            Approach::Leave => break,
            Approach::WaitUntil(moment) => engine.sleep_until(moment).await,
            Approach::Take => {
                if let Some(guard) = LeaseGuard::take(engine, stored, stops_at).await? {
                    return Ok(Some(guard));
                }
            }
        }
        sleep(GLANCE).await;
    }
    Ok(None)
}

async fn hold(
    guard: LeaseGuard<'_>,
    host: &dyn Host,
    stops_at: Timestamp,
    enough: fn(&Record) -> bool,
) {
    let done_enough = async {
        while !(guard.read(enough) || host.is_leaving()) {
            sleep(host.asked_every()).await;
        }
    };
    let chores = join(listen(&guard), history::continually(&guard, host));
    let cut_short = tokio::select! {
        biased;
        Err(LeaseLost) = renew(&guard) => return,
        () = guard.engine.sleep_until(stops_at) => true,
        () = done_enough => host.is_leaving(),
        _ = chores => return,
        ended = advance(&guard, host) => match ended {
            Ok(()) => return close(&guard, host).await,
            Err(LeaseLost) => return,
        },
    };
    history::briefly(&guard, host).await;
    guard.release(cut_short).await;
}

async fn advance(guard: &LeaseGuard<'_>, host: &dyn Host) -> Result<(), LeaseLost> {
    // A worker that stalled may have archived the record, or a late repeat created it again.
    if let Ok(Some(_)) = guard.engine.store.closed(&guard.id).await {
        return Ok(());
    }
    if guard.read(|record| !record.planned && record.outcome.is_none()) {
        plan(guard).await?;
    }
    let mut watches = None;
    while guard.read(|record| record.outcome.is_none()) {
        let outcome = tokio::select! {
            biased;
            outcome = Box::pin(step::run(guard, &mut watches)) => outcome?,
            outcome = overrun(guard) => outcome,
        };
        leftovers::keep(guard).await;
        let why_stopped = guard.why_stopped();
        guard.save(|record| record.end_step(outcome, why_stopped)).await?;
    }
    drop(watches);
    host.deliver(&guard.read(Record::clone)).await;
    Ok(())
}

async fn close(guard: &LeaseGuard<'_>, host: &dyn Host) {
    history::briefly(guard, host).await;
    let record = guard.read(Record::clone);
    let success = record.outcome.as_ref().map(Outcome::is_success);
    tracing::info!(rollout = record.id, success, reason = record.reason(), "finished");
    host.finished(&record).await;
    if let Err(error) = guard.close().await {
        tracing::warn!(rollout = guard.id, %error, "the record stays open for now");
    }
}

async fn plan(guard: &LeaseGuard<'_>) -> Result<(), LeaseLost> {
    let spec = guard.read(|record| record.spec.clone());
    match plan_for(guard.engine, &spec, PLAN_PATIENCE).await {
        Ok(plan) => guard.write(|record| record.adopt_plan(&plan)).await,
        Err(error) => {
            let failed = error.cause().between("Nothing was changed.", "").ends(Status::Failed);
            guard.write(|record| record.conclude(failed)).await
        }
    }
}

/// A worker that arrives after the limit still gets its time to put things back.
async fn overrun(guard: &LeaseGuard<'_>) -> Outcome {
    let arrived = guard.engine.now();
    while guard
        .directive()
        .stop_by()
        .is_none_or(|by| guard.engine.now() < by.max(arrived) + OVERRUN)
    {
        sleep(LISTEN_EVERY).await;
    }
    let group = guard.read(|record| record.step().map(|step| step.group.to_string()));
    let left = Leftover::Unchecked { why: "the time ran out".to_owned() };
    let stopped = Cause::new(Code::Stopped, "Cleaning up did not finish.").about(&group);
    stopped.ends(Status::Stopped).leaving(group.unwrap_or_default(), [left])
}

async fn renew(guard: &LeaseGuard<'_>) -> Result<Infallible, LeaseLost> {
    loop {
        timeout(RENEW_EVERY, guard.idle_write_guard()).await.ok();
        guard.write(|_| ()).await?;
    }
}

async fn listen(guard: &LeaseGuard<'_>) {
    // Node events come by the hundred, and only the stack's deletion stops one.
    let pause = if guard.read(Record::is_rollout) { LISTEN_EVERY } else { RENEW_EVERY * 2 };
    loop {
        sleep(pause).await;
        match guard.engine.store.binding_control(&guard.id).await {
            Ok(control) => guard.obey(Some(control)),
            Err(error) => tracing::warn!(rollout = guard.id, %error, "could not look for a stop"),
        }
    }
}
