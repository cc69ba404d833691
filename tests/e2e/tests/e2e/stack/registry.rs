//! The example stack on ministack, whose CloudFormation decides which requests the registrar gets.

use anyhow::{Context, Result, ensure};
use aws_sdk_cloudformation::{
    Client,
    types::{Capability, Parameter},
};
use noderoll_aws::stack::CloudFormation;
use noderoll_harness::{
    process::{binary, command, eventually, repository, tool},
    registry::{self, AbsentType, ENDPOINT_VARIABLE},
    stack::Ministack,
};
use noderoll_ports::stack::Stacks;
use noderoll_quick::registry::{NAME, packages, url};
use noderoll_sim::registry::ModelRegistry;
use serde_json::json;
use std::{io::Write, sync::Arc};

/// The registrar alone: every call that it makes to CloudFormation goes to the registry's model.
fn registrar_stack(ministack: &Ministack) -> Result<String> {
    let trust = json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}});
    let template = json!({
        "Transform": "AWS::Serverless-2016-10-31",
        "Resources": {
            "Role": {"Type": "AWS::IAM::Role", "Properties": {"AssumeRolePolicyDocument": {"Statement": [trust]}}},
            "Function": {
                "Type": "AWS::Serverless::Function",
                "Metadata": {"DockerBuildTarget": "registrar"},
                "Properties": {"FunctionName": "noderoll-registrar", "ImageUri": "registrar", "Timeout": 900, "Role": {"Fn::GetAtt": ["Role", "Arn"]}},
            },
        },
        "Outputs": {
            "Token": {"Value": {"Fn::GetAtt": ["Function", "Arn"]}, "Export": {"Name": "noderoll-registrar-service-token"}},
            "RoleName": {"Value": {"Ref": "Role"}, "Export": {"Name": "noderoll-registrar-role-name"}},
        },
    });
    let mut file = tempfile::NamedTempFile::new()?;
    write!(file, "{template}")?;
    let mut packager = command(tool("python")?);
    packager.arg(repository().join("tests/tools/package.py")).arg(file.path());
    packager.arg("--program").arg(binary("bootstrap")?);
    let packaged = packager.env("AWS_ENDPOINT_URL", &ministack.url).output()?;
    ensure!(packaged.status.success(), "{}", String::from_utf8_lossy(&packaged.stderr));
    Ok(String::from_utf8(packaged.stdout)?)
}

fn parameters(package: &str) -> Option<Vec<Parameter>> {
    let values = [("TypeName", NAME), ("PackageBucket", "types"), ("PackageKey", package)];
    let parameter =
        |(key, value)| Parameter::builder().parameter_key(key).parameter_value(value).build();
    Some(values.map(parameter).to_vec())
}

#[tokio::test]
async fn the_example_stack_is_created_updated_rolled_back_and_deleted() -> Result<()> {
    let model = Arc::new(ModelRegistry::default());
    model.fail_package(&url("bad"), "Invalid 'protocolVersion' settings");
    let registry = registry::start(Arc::clone(&model), AbsentType::ListsNothing).await?;
    let ministack = Ministack::start(&[(ENDPOINT_VARIABLE, &registry)]).await?;
    let (client, stacks) =
        (Client::new(&ministack.config()), CloudFormation::new(&ministack.config()));
    let settled = async |stack: &str| {
        let ended =
            async || Ok(Some(stacks.status(stack).await?).filter(|s| !s.ends_with("PROGRESS")));
        eventually("the stack to settle", ended).await
    };
    let reasons = async |stack: &str| -> Result<String> {
        let events = client.describe_stack_events().stack_name(stack).send().await?;
        Ok(events
            .stack_events()
            .iter()
            .filter_map(|event| event.resource_status_reason())
            .collect())
    };
    let create = |name: &str, template: &str| {
        let request = client.create_stack().stack_name(name).template_body(template);
        request
            .capabilities(Capability::CapabilityNamedIam)
            .capabilities(Capability::CapabilityAutoExpand)
    };
    create("noderoll", &registrar_stack(&ministack)?).send().await?;
    assert_eq!(settled("noderoll").await?, "CREATE_COMPLETE", "{}", reasons("noderoll").await?);

    let example =
        std::fs::read_to_string(repository().join("examples/register-type/template.yaml"))?;
    let created = create("table", &example).set_parameters(parameters("a")).send().await?;
    let id = created.stack_id().context("no stack")?;
    assert_eq!(settled(id).await?, "CREATE_COMPLETE", "{}", reasons(id).await?);
    let (outputs, sent) = (stacks.outputs(id).await?, model.submissions().remove(0));
    assert_eq!(sent.execution_role.as_ref(), Some(&outputs["ExecutionRoleArn"]));
    assert_eq!(sent.logging.map(|logging| logging.group).as_ref(), Some(&outputs["LogGroup"]));
    assert_eq!(outputs["TypeVersionArn"], format!("{}/00000001", outputs["TypeArn"]));

    for (package, status) in [("b", "UPDATE_COMPLETE"), ("bad", "UPDATE_ROLLBACK_COMPLETE")] {
        let update = client.update_stack().stack_name("table").template_body(&example);
        let update = update.capabilities(Capability::CapabilityNamedIam);
        update.set_parameters(parameters(package)).send().await?;
        assert_eq!(settled(id).await?, status, "{}", reasons(id).await?);
        assert_eq!(packages(&model), "b*");
        assert_eq!(stacks.outputs(id).await?["VersionId"], "00000002");
    }
    assert!(reasons(id).await?.contains("Invalid 'protocolVersion' settings"));

    client.delete_stack().stack_name("table").send().await?;
    assert_eq!(settled(id).await?, "DELETE_COMPLETE", "{}", reasons(id).await?);
    assert_eq!((&*packages(&model), model.submissions().len()), ("", 3));
    Ok(())
}
