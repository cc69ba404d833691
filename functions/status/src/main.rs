//! Advances rollouts and signals the WaitCondition.

use noderoll_engine::rollout::tick;
use noderoll_lambda::{run, wiring::services};
use serde_json::Value;
use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(async |event, invocation| {
        tick(&services(invocation).await?, &event).await?;
        Ok(Value::Null)
    })
    .await
}
