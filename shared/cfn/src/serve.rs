//! Gives every request exactly one answer, whatever its handler does.

use crate::{Courier, Reply, Request, deliver, request::return_address};
use futures::FutureExt;
use noderoll_core::Code;
use noderoll_ports::Call;
use serde_json::Value;
use std::{any::Any, fmt::Display, panic::AssertUnwindSafe, time::Duration};
use tokio::time::{Instant, timeout};

/// Kept back from the handler, so that the answer has several attempts.
const DELIVERY_TIME: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Now(Reply),
    /// The return address is stored, and someone else will answer.
    Later,
}

/// The reason for a FAILED answer. Any error converts to it with `?`.
#[derive(Debug)]
pub struct Failure(pub String);

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

/// Runs `handler` with the time that it may take, then answers.
///
/// An event without a `ResponseURL`, such as the daily call, is ignored. An error means that the
/// answer did not arrive; returning it makes Lambda try the event again.
pub async fn serve<F: Future<Output = Result<Answer, Failure>>>(
    event: &Value,
    time_left: Duration,
    courier: &dyn Courier,
    handler: impl FnOnce(Request, Duration) -> F,
) -> Call<()> {
    let Some(address) = return_address(event) else { return Ok(()) };
    let started = Instant::now();
    let allowed = time_left - DELIVERY_TIME.min(time_left / 2);
    let work = async { handler(Request::read(event, address.clone())?, allowed).await };
    let reply = match timeout(allowed, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(Ok(Answer::Later))) => return Ok(()),
        Ok(Ok(Ok(Answer::Now(reply)))) => reply,
        Ok(Ok(Err(Failure(reason)))) => Reply::failed(reason),
        Ok(Err(panic)) => Reply::failed(format!(
            "noderoll crashed, which is a bug; please report it: {} [{}]",
            panic_text(panic.as_ref()),
            Code::Crashed
        )),
        Err(_) => Reply::failed(format!(
            "The function ran out of time after {} s. Its log shows what it waited for; in a VPC, \
             check its routes to AWS and to the cluster.",
            allowed.as_secs()
        )),
    };
    tracing::info!(
        resource = address.logical_id,
        request = address.request_id,
        success = reply.success,
        reason = reply.reason,
        "answering CloudFormation"
    );
    let patience = time_left.saturating_sub(started.elapsed());
    deliver(courier, &address.url, &reply.body(&address), patience).await
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
