//! A stack of the released commit, updated to this one as `CHANGELOG.md` says.

use super::{
    add_workers,
    site::{Site, VERSION, ids, world},
};
use anyhow::{Context, Result};
use noderoll_harness::process::repository;
use noderoll_sim::world::Group;
use serde_json::{Value, json};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/check-release upgrade builds the released commit, and runs this"]
async fn a_released_stack_is_updated_without_moving_a_node_and_then_rolls_as_before() -> Result<()>
{
    let world = world();
    add_workers(&world);
    world.add_template("own", &["ami-1", "ami-2", "ami-3", "ami-4"]);
    world.add_group(Group::new("own", 2).template("own", 1));
    let site = Site::start(&world).await;
    let deploy = async |parameters: &[(&str, &str)], status: &str| {
        let deployed = site.stack.deploy(parameters).await.unwrap();
        assert_eq!(deployed.status, status, "{parameters:?}: {deployed:#?}");
    };
    let instances = || [ids(&world, "workers"), ids(&world, "own")];
    site.stack.use_release().await?;
    site.harness.apply_file("target/format-1/source/rbac.yaml").await?;
    let secret = site.kubeconfig_secret().await;
    let first = [
        ("EksClusterName", "demo"),
        ("EksNodeGroup", "workers"),
        ("AutoScalingGroups", "own"),
        ("KubeconfigSecret", &secret),
        (VERSION, "2"),
    ];
    deploy(&first, "CREATE_COMPLETE").await;
    let (before, outputs) = (instances(), site.stack.outputs().await?);

    let changelog = std::fs::read_to_string(repository().join("CHANGELOG.md"))?;
    let step =
        changelog.lines().find_map(|it| it.strip_prefix("sam deploy --parameter-overrides "));
    let step = step.context("the upgrade step")?.replace("NODE_ROLE", "own");
    site.apply_rbac().await;
    site.stack.use_checkout().await?;
    deploy(&Vec::from_iter(step.split(' ').filter_map(|it| it.split_once('='))), "UPDATE_COMPLETE")
        .await;
    let now = site.stack.outputs().await?;
    assert!(outputs.keys().all(|name| now.contains_key(name)), "{outputs:?} became {now:?}");
    assert_eq!((instances(), &now["TableName"]), (before, &outputs["TableName"]));

    deploy(&[(VERSION, "3")], "UPDATE_COMPLETE").await;
    assert_eq!([world.versions("workers"), world.versions("own")].concat(), [3; 5]);
    let history = site.stack.noderoll("history -o json").await?;
    let rollouts = history.json()["rollouts"].as_array().cloned().unwrap_or_default();
    let ends = Value::from_iter(rollouts.iter().map(|it| json!([it["state"], it["code"]])));
    // The release stored no code.
    let expected = ["replaced", "nothing-to-do", "unclassified"].map(|code| ["succeeded", code]);
    assert_eq!((history.code, ends), (0, json!(expected)), "{history:?}");

    // The steps in the changelog's tables that set a parameter and suit these groups.
    let steps = [
        ("ClusterAccess", "manual"),
        ("AuthMap", "true"),
        ("BarePods", "evict"),
        ("MoveSingleReplicas", "false"),
        ("AllowDowngrade", "true"),
        ("MaxSurge", "1"),
        ("BakeSeconds", "0"),
    ];
    for (name, value) in steps {
        assert!(changelog.contains(&format!("`{name}={value}`")), "{name}");
    }
    deploy(&[&steps[..], &[(VERSION, "4")]].concat(), "UPDATE_COMPLETE").await;
    assert_eq!([world.versions("workers"), world.versions("own")].concat(), [4; 5]);
    assert_eq!(site.stack.delete().await?, "DELETE_COMPLETE");
    Ok(())
}
