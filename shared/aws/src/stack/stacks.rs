//! A stack's status and outputs.

use crate::{During, SdkConfig, cloud::timestamp};
use async_trait::async_trait;
use aws_sdk_cloudformation::{Client, types::Stack};
use jiff::Timestamp;
use noderoll_core::stack::StackPhase;
use noderoll_ports::{Call, CallError, Fault, stack::Stacks};
use std::collections::BTreeMap;

const ACTION: &str = "cloudformation:DescribeStacks";

pub struct CloudFormation(Client);

/// What the command needs to know of a stack made from `template.yaml`.
pub struct Installation {
    pub name: String,
    pub table: String,
    pub rule: String,
    /// Those that are not empty.
    pub parameters: BTreeMap<String, String>,
}

impl CloudFormation {
    pub fn new(config: &SdkConfig) -> Self {
        Self(Client::new(config))
    }

    pub async fn outputs(&self, stack: &str) -> Call<BTreeMap<String, String>> {
        let outputs = self.describe(stack).await?.outputs.unwrap_or_default();
        Ok(outputs
            .into_iter()
            .filter_map(|output| output.output_key.zip(output.output_value))
            .collect())
    }

    /// Read from the resources, since a stack has no outputs until its first rollout has ended.
    pub async fn installation(&self, stack: &str) -> Call<Option<Installation>> {
        let described = self.describe(stack).await.map_err(|error| match error.fault {
            // CloudFormation has no code of its own for this.
            Fault::Rejected if error.message.contains("does not exist") => {
                CallError { fault: Fault::NotFound, ..error }
            }
            _ => error,
        })?;
        let request = self.0.describe_stack_resources().stack_name(stack);
        let resources = request.send().await.during("cloudformation:DescribeStackResources")?;
        let resource = |name: &str| {
            let found =
                resources.stack_resources().iter().find(|r| r.logical_resource_id() == Some(name));
            found?.physical_resource_id.clone()
        };
        let parameters = described.parameters().iter().cloned();
        let parameters = parameters.filter_map(|it| it.parameter_key.zip(it.parameter_value));
        Ok(resource("Rollouts").zip(resource("Tick")).map(|(table, rule)| Installation {
            name: described.stack_name().unwrap_or(stack).to_owned(),
            table,
            rule,
            parameters: parameters.filter(|(_, value)| !value.is_empty()).collect(),
        }))
    }

    /// When the stack's latest deploy began, and whether it is still creating or updating it.
    pub async fn latest_deploy(&self, stack: &str) -> Call<(Timestamp, bool)> {
        let stack = self.describe(stack).await?;
        let is_running = stack
            .stack_status()
            .is_some_and(|status| StackPhase::of(status.as_str()) == StackPhase::Deploying);
        let began = stack.last_updated_time().or(stack.creation_time()).and_then(timestamp);
        Ok((began.unwrap_or_default(), is_running))
    }

    async fn describe(&self, stack: &str) -> Call<Stack> {
        let answer = self.0.describe_stacks().stack_name(stack).send().await.during(ACTION)?;
        let found = answer.stacks.unwrap_or_default().into_iter().next();
        found.ok_or_else(|| {
            CallError::new(ACTION, Fault::NotFound, format!("there is no stack {stack}"))
        })
    }
}

#[async_trait]
impl Stacks for CloudFormation {
    async fn status(&self, stack_id: &str) -> Call<String> {
        let status = self.describe(stack_id).await?.stack_status;
        let status = status
            .ok_or_else(|| CallError::new(ACTION, Fault::Unavailable, "no status came back"))?;
        Ok(status.as_str().to_owned())
    }
}
