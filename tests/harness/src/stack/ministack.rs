//! ministack: CloudFormation, Lambda, DynamoDB, EventBridge, SQS and S3 that we did not write.

use crate::{
    call_log,
    process::{Process, command, free_port, repository, sdk_config, tool},
};
use anyhow::Result;
use aws_sdk_dynamodb::types::{AttributeDefinition, BillingMode, KeySchemaElement, KeyType};
use aws_sdk_eventbridge::types::RuleState;
use noderoll_aws::SdkConfig;
use tempfile::TempDir;

pub struct Ministack {
    pub url: String,
    pub process: Process,
    _scratch: TempDir,
}

impl Ministack {
    /// The functions that it runs inherit `environment`.
    pub async fn start(environment: &[(&str, &str)]) -> Result<Self> {
        let (port, scratch) = (free_port()?, tempfile::tempdir()?);
        let url = format!("http://127.0.0.1:{port}");
        let mut server = command(tool("python")?);
        server.arg(repository().join("tests/tools/ministack_server.py"));
        for (name, value) in environment.iter().copied().chain([("AWS_ENDPOINT_URL", url.as_str())])
        {
            match name.starts_with("AWS_ENDPOINT_URL") {
                true => server.env(name, call_log::tap(None, value).await?),
                false => server.env(name, value),
            };
        }
        server.env("TMPDIR", scratch.path()).envs([
            ("BIND_HOST", "127.0.0.1"),
            ("MINISTACK_HOST", "127.0.0.1"),
            ("GATEWAY_PORT", &port.to_string()),
            ("SFTP_ENABLED", "0"),
            ("IOT_MTLS_ENABLED", "0"),
            ("LAMBDA_EXECUTOR", "local"),
            // It would otherwise look for a Docker engine.
            ("DOCKER_HOST", "tcp://127.0.0.1:9"),
        ]);
        let mut process = Process::start(&mut server)?;
        process.wait_for_port(port).await?;
        Ok(Self { url, process, _scratch: scratch })
    }

    pub fn config(&self) -> SdkConfig {
        sdk_config(&self.url)
    }

    /// A table and a rule without a stack, and the environment that points a function at them.
    pub async fn bare_resources(&self) -> Result<[(&'static str, &str); 4]> {
        let mut table = aws_sdk_dynamodb::Client::new(&self.config()).create_table();
        for (name, kind) in [("pk", KeyType::Hash), ("sk", KeyType::Range)] {
            let definition =
                AttributeDefinition::builder().attribute_name(name).attribute_type("S".into());
            table = table.attribute_definitions(definition.build()?).key_schema(
                KeySchemaElement::builder().attribute_name(name).key_type(kind).build()?,
            );
        }
        table.table_name("rollouts").billing_mode(BillingMode::PayPerRequest).send().await?;
        let rule = aws_sdk_eventbridge::Client::new(&self.config()).put_rule().name("tick");
        rule.schedule_expression("rate(1 minute)").state(RuleState::Disabled).send().await?;
        Ok([
            ("AWS_ENDPOINT_URL", &self.url),
            ("TABLE_NAME", "rollouts"),
            ("SCHEDULE_RULE", "tick"),
            ("STACK_NAME", "noderoll"),
        ])
    }

    pub async fn rule_is_on(&self, name: &str) -> Result<bool> {
        let rule = aws_sdk_eventbridge::Client::new(&self.config()).describe_rule().name(name);
        Ok(rule.send().await?.state == Some(RuleState::Enabled))
    }
}
