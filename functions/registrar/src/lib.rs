//! `Custom::RegisterType`: registers a version of a CloudFormation type.

use noderoll_aws::registry::CloudFormationRegistry;
use noderoll_cfn::Answer;
use noderoll_engine::registry::handle;
use noderoll_lambda::{aws_config, run_custom_resource};
use std::process::ExitCode;

pub async fn main() -> ExitCode {
    run_custom_resource(async |request, allowed, _| {
        let registry = CloudFormationRegistry::new(aws_config().await);
        handle(&registry, &request, allowed).await.map(Answer::Now)
    })
    .await
}
