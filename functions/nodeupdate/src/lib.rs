//! The custom resource that starts a rollout.

use noderoll_aws::stack::CloudFormation;
use noderoll_engine::stack::handle;
use noderoll_lambda::{aws_config, run_custom_resource, wiring::host};
use std::process::ExitCode;

pub async fn main() -> ExitCode {
    run_custom_resource(async |request, allowed, invocation| {
        let stacks = CloudFormation::new(aws_config().await);
        handle(&stacks, host(invocation).await, request, allowed).await
    })
    .await
}
