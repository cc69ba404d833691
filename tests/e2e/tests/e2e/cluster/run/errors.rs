//! What the commonest mistakes look like at 80 columns.

use super::site::Moto;
use anyhow::Result;
use axum::{Router, http::StatusCode};
use noderoll_harness::{
    cli,
    kubernetes::{Kubernetes, NodeSpec, Options, User},
    process::serve,
    terminal::Terminal,
};
use serde_json::{Value, json};
use std::fs;

const EXPIRED: &str = "<ErrorResponse><Error><Code>ExpiredToken</Code><Message>The security token included in the request is expired</Message></Error></ErrorResponse>";
const PROFILES: &str = "[profile prod]\ncredential_process = sh -c 'echo The SSO session has expired >&2; false'\n[profile staging]\n";

#[tokio::test]
async fn bad_credentials_and_wrong_names_are_explained_in_a_few_lines() -> Result<()> {
    let harness = Kubernetes::start(Options { api_only: true, ..Options::default() }).await?;
    for name in ["node-a", "node-b"] {
        harness
            .add_node(NodeSpec::named(name).label("eks.amazonaws.com/nodegroup", "general"))
            .await?;
    }
    let mut moto = Moto::start().await?;
    let (role, subnets) = ("arn:aws:iam::123456789012:role/any", json!([moto.subnet]));
    for name in ["shop", "billing"] {
        moto.aws.call("eks create_cluster", json!({"name": name, "version": "1.34", "roleArn": role, "resourcesVpcConfig": {"subnetIds": subnets}})).await?;
    }
    for name in ["general", "gpu"] {
        moto.aws.call("eks create_nodegroup", json!({"clusterName": "shop", "nodegroupName": name, "nodeRole": role, "subnets": subnets})).await?;
    }
    let template = json!({"Resources": {"Queue": {"Type": "AWS::SQS::Queue"}}}).to_string();
    moto.aws
        .call(
            "cloudformation create_stack",
            json!({"StackName": "noderoll", "TemplateBody": template}),
        )
        .await?;
    let expired = serve(Router::new().fallback(async || (StatusCode::FORBIDDEN, EXPIRED))).await?;

    let folder = tempfile::tempdir()?;
    let mut kubeconfig: Value = serde_json::from_str(&harness.kubeconfig_text(User::Admin))?;
    fs::write(folder.path().join("current"), kubeconfig.to_string())?;
    kubeconfig["users"][0]["user"]["token"] = json!("no-longer-valid");
    fs::write(folder.path().join("stale"), kubeconfig.to_string())?;
    fs::write(folder.path().join("profiles"), PROFILES)?;

    let mut screens = String::new();
    for (circumstance, words) in [
        ("without credentials", "run --cluster shop --nodegroup general"),
        ("with expired credentials", "run --cluster shop --nodegroup general"),
        (
            "with a profile that has expired",
            "run --cluster shop --nodegroup general --profile prod",
        ),
        ("with a stale kubeconfig", "run --asg workers:2 --kubeconfig stale"),
        ("with a stale kubeconfig", "status --kubeconfig stale"),
        ("with a wrong name", "run --cluster shpo --nodegroup general"),
        ("with a wrong name", "run --cluster shop --nodegroup genral --kubeconfig current"),
        ("with a wrong name", "run --asg wokers --kubeconfig current"),
        ("with a wrong name", "run --asg workers --kubeconfig current --context prod"),
        ("with a wrong name", "run --asg workers --profile stagin"),
        ("with a wrong name", "status --stack nodroll"),
        ("with a wrong name", "drain node-c --kubeconfig current"),
        ("with a wrong name", "drain --nodegroup genral --kubeconfig current"),
    ] {
        let mut call = cli::noderoll(words)?;
        call.current_dir(folder.path())
            .env("AWS_CONFIG_FILE", "profiles")
            .env("AWS_ENDPOINT_URL", &moto.url);
        match circumstance {
            "without credentials" => {
                call.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY")
            }
            "with expired credentials" => call.env("AWS_ENDPOINT_URL", &expired),
            _ => &mut call,
        };
        noderoll_harness::call_log::tap_endpoints(&mut call).await?;
        let mut terminal = Terminal::start(call)?;
        let (status, screen) = terminal.end().await?;
        assert!(terminal.is_coloured("error:") || terminal.is_coloured("BLOCKER"), "{screen}");
        screens +=
            &format!("# {circumstance}, exit status {status}\n$ noderoll {words}\n{screen}\n");
    }
    expect_test::expect_file!["../../golden/errors.txt"].assert_eq(&screens);
    Ok(())
}
