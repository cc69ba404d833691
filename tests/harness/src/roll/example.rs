//! Deploys an example stack's rollout resource on ministack.
//!
//! The groups and launch settings beside it live in the model, so references to them become
//! parameters.

use crate::{
    process::eventually,
    stack::{Ministack, template_as_json},
};
use anyhow::{Context, Result};
use aws_sdk_cloudformation::{Client, types::Parameter};
use serde_json::{Map, Value, json};

pub struct Example {
    name: String,
    rollout: Value,
    client: Client,
}

/// `Launch.LatestVersionNumber` becomes `LaunchLatestVersionNumber`.
fn flatten(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(flatten).collect(),
        Value::Object(map) => match (map.get("Fn::GetAtt"), map.get("Fn::Sub")) {
            (Some(Value::Array(parts)), _) => {
                json!({"Ref": parts.iter().filter_map(Value::as_str).collect::<String>()})
            }
            (_, Some(Value::String(text))) => json!({"Fn::Sub": text.replace('.', "")}),
            _ => map.iter().map(|(key, value)| (key.clone(), flatten(value))).collect(),
        },
        other => other.clone(),
    }
}

impl Example {
    /// `name` is a folder under `examples`.
    pub fn read(ministack: &Ministack, name: &str) -> Result<Self> {
        let template = template_as_json(&format!("examples/{name}/template.yaml"))?;
        let rollout = flatten(&template["Resources"]["Rollout"]);
        Ok(Self { name: name.to_owned(), rollout, client: Client::new(&ministack.config()) })
    }

    /// Creates or updates the stack. Gives its status, and the reasons of any failures.
    pub async fn deploy(&self, values: &[(&str, &str)]) -> Result<(String, String)> {
        let values = [values, &[("NoderollStack", "noderoll")]].concat();
        let declared: Map<_, _> = values
            .iter()
            .map(|(name, _)| ((*name).to_owned(), json!({"Type": "String"})))
            .collect();
        let body =
            json!({"Parameters": declared, "Resources": {"Rollout": self.rollout}}).to_string();
        let parameter = |(name, value): &(&str, &str)| {
            Parameter::builder().parameter_key(*name).parameter_value(*value).build()
        };
        let parameters = Some(values.iter().map(parameter).collect());
        if self.status().await.is_ok() {
            let update = self.client.update_stack().stack_name(&self.name).template_body(body);
            update.set_parameters(parameters).send().await?;
        } else {
            let create = self.client.create_stack().stack_name(&self.name).template_body(body);
            create.set_parameters(parameters).send().await?;
        }
        let ended = async || Ok(Some(self.status().await?).filter(|s| !s.ends_with("IN_PROGRESS")));
        let status = eventually("the example stack to settle", ended).await?;
        let events = self.client.describe_stack_events().stack_name(&self.name).send().await?;
        let failed = events.stack_events().iter().filter(|event| {
            event.resource_status().is_some_and(|status| status.as_str().ends_with("FAILED"))
        });
        Ok((status, failed.filter_map(|event| event.resource_status_reason()).collect()))
    }

    async fn status(&self) -> Result<String> {
        let stacks = self.client.describe_stacks().stack_name(&self.name).send().await?;
        let status = stacks.stacks().first().and_then(|stack| stack.stack_status());
        Ok(status.context("no such stack")?.as_str().to_owned())
    }
}
