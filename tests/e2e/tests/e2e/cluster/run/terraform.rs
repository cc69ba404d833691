//! `examples/terraform`, applied by OpenTofu with the AWS provider on moto.

use super::site::{Moto, Site};
use anyhow::{Context, Result, ensure};
use noderoll_harness::{
    cli::{self, Ran},
    process::{command, repository, tool},
};
use serde_json::json;
use tempfile::TempDir;

struct Tofu {
    folder: TempDir,
    url: String,
}

impl Tofu {
    async fn init(moto: &Moto) -> Result<Self> {
        let tofu = Self { folder: tempfile::tempdir()?, url: moto.url.clone() };
        let (folder, plugins) = (tofu.folder.path(), repository().join(".tools/tofu/plugins"));
        std::fs::copy(repository().join("examples/terraform/main.tf"), folder.join("main.tf"))?;
        // conda-forge files the provider under another origin than OpenTofu's own.
        let origin = std::fs::read_dir(&plugins)?.next().context("no provider")??.file_name();
        let source = format!("{}/hashicorp/aws", origin.display());
        let installed = json!({"terraform": {"required_providers": {"aws": {"source": source}}}});
        std::fs::write(folder.join("override.tf.json"), installed.to_string())?;
        let values = json!({
            "cluster_name": "shop", "subnet_ids": [moto.subnet], "node_role_name": "nodes",
            "image_id": "ami-785db401",
        });
        std::fs::write(folder.join("terraform.tfvars.json"), values.to_string())?;
        tofu.succeeds(&format!("init -plugin-dir {}", plugins.display())).await?;
        Ok(tofu)
    }

    async fn run(&self, words: &str) -> Result<Ran> {
        let mut tofu = command(tool("tofu")?);
        tofu.current_dir(self.folder.path()).env("HOME", self.folder.path());
        let output = tokio::process::Command::from(tofu)
            .args(words.split(' '))
            .envs([
                ("AWS_ENDPOINT_URL", &*self.url),
                ("TF_CLI_ARGS", "-no-color"),
                ("TF_INPUT", "0"),
            ])
            .kill_on_drop(true)
            .output();
        output.await?.try_into()
    }

    async fn succeeds(&self, words: &str) -> Result<String> {
        let ran = self.run(words).await?;
        ensure!(ran.code == 0, "tofu {words}: {}{}", ran.out, ran.err);
        Ok(ran.out)
    }
}

/// A cluster whose API is private, and the nodes' role.
async fn add_cluster(moto: &mut Moto) -> Result<()> {
    let role = json!({"RoleName": "nodes", "AssumeRolePolicyDocument": "{}"});
    let role = moto.aws.call("iam create_role", role).await?["Role"]["Arn"].take();
    moto.aws.call("iam create_instance_profile", json!({"InstanceProfileName": "nodes"})).await?;
    let link = json!({"InstanceProfileName": "nodes", "RoleName": "nodes"});
    moto.aws.call("iam add_role_to_instance_profile", link).await?;
    let group = json!({"GroupName": "shop", "Description": "shop"});
    let group = moto.aws.call("ec2 create_security_group", group).await?["GroupId"].take();
    let cluster = json!({
        "name": "shop", "version": "1.34", "roleArn": role,
        "kubernetesNetworkConfig": {"serviceIpv4Cidr": "172.20.0.0/16"},
        "resourcesVpcConfig": {"subnetIds": [moto.subnet], "securityGroupIds": [group], "endpointPublicAccess": false, "endpointPrivateAccess": true},
    });
    moto.aws.call("eks create_cluster", cluster).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn terraform_moves_no_node_and_finds_nothing_to_put_back_after_a_rollout() -> Result<()> {
    let mut moto = Moto::empty().await?;
    add_cluster(&mut moto).await?;
    let (tofu, subnet) = (Tofu::init(&moto).await?, moto.subnet.clone());
    tofu.succeeds("apply -auto-approve").await?;
    let site = Site::on(moto).await?;
    let before = site.group().await?;
    let applied = tofu.succeeds("apply -auto-approve -var instance_type=m7i.large").await?;
    assert!(applied.contains("0 added, 2 changed, 0 destroyed"), "{applied}");
    assert_eq!(site.group().await?, before);

    let found = site.ask("init --cluster shop -o json").await?.json();
    assert_eq!(found["parameters"]["EksNodeGroup"], "general:1", "{found}");
    assert_eq!(found["parameters"]["SubnetIds"], subnet, "{found}");

    let target = tofu.succeeds("output -raw target").await?;
    site.during(async {
        let ran =
            cli::run(site.noderoll(&format!("run --yes --set BakeSeconds=1 {target}"))?).await?;
        assert_eq!(ran.code, 0, "{ran:?}");
        for group in ["Nodegroup/general", "AutoScalingGroup/workers"] {
            let line = format!("{group} must now hold or ignore: launch template version 2.");
            assert!(ran.out.contains(&line), "{ran:?}");
        }
        site.assert_whole_at(2).await
    })
    .await?;
    tofu.succeeds("plan -detailed-exitcode -var instance_type=m7i.large").await.map(drop)
}
