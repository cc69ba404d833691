//! The custom resource `Custom::EKSAuthMap`.

use noderoll_aws::stack::CloudFormation;
use noderoll_cfn::Answer;
use noderoll_engine::access::answer;
use noderoll_lambda::{aws_config, cluster::access_site, run_custom_resource, setting};
use std::process::ExitCode;

pub async fn main() -> ExitCode {
    run_custom_resource(async |request, allowed, _| {
        let stacks = CloudFormation::new(aws_config().await);
        let own_role = setting("ROLE_ARN");
        Ok(Answer::Now(answer(&request, allowed, own_role, &stacks, access_site).await))
    })
    .await
}
