//! Advances rollouts and signals the WaitCondition.

use noderoll_engine::stack::tick;
use noderoll_lambda::{run, wiring::host};
use serde_json::Value;
use std::process::ExitCode;

pub async fn main() -> ExitCode {
    run(async |event, invocation| {
        tick(&host(invocation).await?, &event).await?;
        Ok(Value::Null)
    })
    .await
}
