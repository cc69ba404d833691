//! Drains nodes on lifecycle hooks, Spot warnings and scheduled changes.

// The handler's futures nest deeply.
#![recursion_limit = "256"]

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use noderoll_aws::stack::HttpCourier;
use noderoll_cfn::{Answer, Failure, Kind, Reply, Request, serve};
use noderoll_core::{
    Finding, Parsed, Properties,
    nodeevents::{Settings, queue},
};
use noderoll_engine::stack::nodeevents::{Message, handle};
use noderoll_lambda::{aws_config, run, setting, wiring::host};
use noderoll_ports::{Clock, SystemClock, retry_for, stack::Invocation};
use serde_json::Value;
use std::{error::Error, process::ExitCode, time::Duration};

const PATIENCE: Duration = Duration::from_secs(10);

pub async fn main() -> ExitCode {
    run(async |event, invocation| {
        if event.get("Records").is_some() {
            return messages(serde_json::from_value(event)?, invocation).await;
        }
        if event.get("ResponseURL").is_some() {
            let time_left = SystemClock.until(invocation.deadline);
            serve(&event, time_left, &HttpCourier::default(), |request, _| check(request)).await?;
        }
        Ok(Value::Null)
    })
    .await
}

fn settings() -> Parsed<Settings> {
    Settings::from_environment(|name| setting(name).ok())
}

async fn messages(
    event: SqsEvent,
    invocation: Invocation,
) -> Result<Value, Box<dyn Error + Send + Sync>> {
    let (settings, host) = (&settings()?, &host(invocation).await?);
    let time_left = SystemClock.until(host.deadline);
    let messages = event.records.into_iter().map(|record| Message {
        id: record.message_id.unwrap_or_default(),
        body: record.body.unwrap_or_default(),
    });
    let mut response = SqsBatchResponse::default();
    for id in handle(host, settings, &messages.collect::<Vec<_>>(), time_left).await {
        response.add_failure(id);
    }
    Ok(serde_json::to_value(response)?)
}

/// `Custom::NodeEventsQueue`: a deployment fails here, and not at the first Spot warning.
async fn check(request: Request) -> Result<Answer, Failure> {
    if request.kind == Kind::Delete {
        return Ok(Answer::Now(Reply::success("There is nothing to remove.")));
    }
    settings()?;
    let properties = Properties::read(&request.properties, &["QueueArn"])?;
    let (arn, config): (String, _) = (properties.required("QueueArn")?, aws_config().await);
    let found = retry_for(PATIENCE, || noderoll_aws::nodeevents::queue(config, &arn)).await?;
    let findings = queue::check(&found);
    let advice = match &findings[..] {
        [] => "The queue suits the function.".to_owned(),
        all => all.iter().map(Finding::to_string).collect::<Vec<_>>().join(" "),
    };
    Ok(Answer::Now(match findings.iter().any(Finding::blocks) {
        true => Reply::failed(advice),
        false => Reply::success(&advice).with("Advice", advice),
    }))
}
