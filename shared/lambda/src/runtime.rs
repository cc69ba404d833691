//! The Lambda event loop. Nothing here can fail before an event is read.

use jiff::Timestamp;
use lambda_runtime::{Error, LambdaEvent, service_fn};
use noderoll_aws::{SdkConfig, load_config, stack::HttpCourier};
use noderoll_cfn::{Answer, Failure, Request, serve};
use noderoll_ports::{Clock, SystemClock, stack::Invocation};
use serde_json::Value;
use std::{process::ExitCode, time::Duration};
use tokio::sync::OnceCell;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// Calls `handler` with each event.
pub async fn run(handler: impl AsyncFn(Value, Invocation) -> Result<Value, Error>) -> ExitCode {
    // Only our own crates log: libraries would print URLs and headers.
    let ours = Targets::new().with_target("noderoll", Level::INFO);
    let json = fmt::layer().json().flatten_event(true).with_span_list(false);
    tracing_subscriber::registry().with(json).with(ours).init();

    let handler = &handler;
    let ended = lambda_runtime::run(service_fn(move |event: LambdaEvent<Value>| async move {
        let deadline = Timestamp::try_from(event.context.deadline())?;
        let invocation = Invocation { request_id: event.context.request_id, deadline };
        let result = handler(event.payload, invocation).await;
        result.inspect_err(|error| tracing::error!(%error, "the invocation failed"))
    }));
    match ended.await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(%error, "the Lambda runtime stopped");
            ExitCode::FAILURE
        }
    }
}

/// As `run`, and CloudFormation gets one answer to each request.
pub async fn run_custom_resource(
    handler: impl AsyncFn(Request, Duration, Invocation) -> Result<Answer, Failure>,
) -> ExitCode {
    let courier = HttpCourier::default();
    run(async |event, invocation| {
        let time_left = SystemClock.until(invocation.deadline);
        let answer = |request, allowed| handler(request, allowed, invocation);
        serve(&event, time_left, &courier, answer).await?;
        Ok(Value::Null)
    })
    .await
}

/// Loaded on first use, so that the daily call costs almost nothing.
pub async fn aws_config() -> &'static SdkConfig {
    static CONFIG: OnceCell<SdkConfig> = OnceCell::const_new();
    CONFIG.get_or_init(|| load_config(None, None)).await
}

/// An environment variable that the template sets.
pub fn setting(name: &str) -> Result<String, String> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).ok_or_else(|| {
        format!(
            "The function has no {name} in its environment. Deploy it with noderoll's template."
        )
    })
}
