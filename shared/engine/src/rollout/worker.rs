//! Works on one record while the lease and the invocation last.

use super::{Services, announce, leftovers, plan_for, stage, store::OPEN, tenure::Tenure, verdict};
use futures::future::{Either, join};
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    code::Code,
    outcome::{Cause, Leftover, Outcome, Status},
    progress::Directive,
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
    services: &Services,
    id: &str,
    stops_at: Timestamp,
    enough: fn(&Record) -> bool,
) -> Call<()> {
    let mut has_held = false;
    loop {
        match take_when_free(services, id, stops_at, enough).await {
            Ok(Some(tenure)) => {
                has_held = true;
                hold(tenure, stops_at, enough).await;
            }
            // The lease may still be pinned to us, and then a tick would leave it for minutes.
            Err(error) if has_held && error.is_temporary() && services.now() < stops_at => {}
            ended => return ended.map(drop),
        }
        sleep(GLANCE).await;
    }
}

/// `None` if the record needs no more from this worker.
async fn take_when_free<'a>(
    services: &'a Services,
    id: &str,
    stops_at: Timestamp,
    enough: fn(&Record) -> bool,
) -> Call<Option<Tenure<'a>>> {
    while let Some(stored) = services.store.read::<Record>(OPEN, id).await? {
        match services.approach(&stored.value, stops_at) {
            _ if enough(&stored.value) => break,
            Approach::Leave => break,
            Approach::WaitUntil(moment) => services.sleep_until(moment).await,
            Approach::Take => {
                if let Some(tenure) = Tenure::take(services, stored, stops_at).await? {
                    return Ok(Some(tenure));
                }
            }
        }
        sleep(GLANCE).await;
    }
    Ok(None)
}

async fn hold(tenure: Tenure<'_>, stops_at: Timestamp, enough: fn(&Record) -> bool) {
    let done_enough = async {
        while !tenure.read(enough) {
            sleep(GLANCE).await;
        }
    };
    let chores = join(listen(&tenure), announce::continually(&tenure));
    let cut_short = tokio::select! {
        biased;
        Err(LeaseLost) = renew(&tenure) => return,
        () = tenure.services.sleep_until(stops_at) => true,
        () = done_enough => false,
        _ = chores => return,
        ended = advance(&tenure) => match ended {
            Ok(()) => return verdict::close(&tenure).await,
            Err(LeaseLost) => return,
        },
    };
    announce::briefly(&tenure).await;
    tenure.release(cut_short).await;
}

async fn advance(tenure: &Tenure<'_>) -> Result<(), LeaseLost> {
    // A worker that stalled may have archived the record, or a late repeat created it again.
    if let Ok(Some(_)) = tenure.services.store.closed(&tenure.id).await {
        return Ok(());
    }
    if tenure.read(|record| !record.planned && record.outcome.is_none()) {
        plan(tenure).await?;
    }
    while tenure.read(|record| record.outcome.is_none()) {
        let ended =
            futures::future::select(Box::pin(stage::run(tenure)), Box::pin(overrun(tenure)));
        let outcome = match ended.await {
            Either::Left((outcome, _)) => outcome?,
            Either::Right((outcome, _)) => outcome,
        };
        leftovers::keep(tenure).await;
        let why_stopped = tenure.why_stopped();
        tenure.save(|record| record.end_stage(outcome, why_stopped)).await?;
    }
    verdict::send(tenure).await;
    Ok(())
}

async fn plan(tenure: &Tenure<'_>) -> Result<(), LeaseLost> {
    let order = tenure.read(|record| record.order.clone());
    match plan_for(tenure.services, &order, PLAN_PATIENCE).await {
        Ok(plan) => tenure.write(|record| record.adopt_plan(&plan)).await,
        Err(error) => {
            let failed = error.cause().between("Nothing was changed.", "").ends(Status::Failed);
            tenure.write(|record| record.conclude(failed)).await
        }
    }
}

/// A worker that arrives after the limit still gets its time to put things back.
async fn overrun(tenure: &Tenure<'_>) -> Outcome {
    let arrived = tenure.services.now();
    let overdue = || match tenure.directive() {
        Directive::Stop { by } => tenure.services.now() >= by.max(arrived) + OVERRUN,
        _ => false,
    };
    while !overdue() {
        sleep(LISTEN_EVERY).await;
    }
    let group = tenure.read(|record| record.stage().map(|stage| stage.group.to_string()));
    let left = Leftover::Unchecked { why: "the time ran out".to_owned() };
    let stopped = Cause::new(Code::Stopped, "Cleaning up did not finish.").about(&group);
    stopped.ends(Status::Stopped).leaving(group.unwrap_or_default(), [left])
}

async fn renew(tenure: &Tenure<'_>) -> Result<Infallible, LeaseLost> {
    loop {
        timeout(RENEW_EVERY, tenure.idle_pin()).await.ok();
        tenure.write(|_| ()).await?;
    }
}

async fn listen(tenure: &Tenure<'_>) {
    // Node events come by the hundred, and only the stack's deletion stops one.
    let pause = if tenure.read(Record::is_rollout) { LISTEN_EVERY } else { RENEW_EVERY * 2 };
    loop {
        sleep(pause).await;
        match tenure.services.store.binding_control(&tenure.id).await {
            Ok(control) => tenure.obey(Some(control)),
            Err(error) => tracing::warn!(rollout = tenure.id, %error, "could not look for a stop"),
        }
    }
}
