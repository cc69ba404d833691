//! `run` at a terminal, with the model's EKS and a real control plane.

use super::masked;
use anyhow::{Context, Result};
use expect_test::expect_file;
use noderoll_harness::{
    cli,
    kubernetes::{Kubernetes, Options, User, objects},
    model_server,
    roll::Joined,
    terminal::Terminal,
};
use noderoll_sim::world::{Group, Managed, Settings, World};
use std::sync::Arc;

#[tokio::test(flavor = "multi_thread")]
async fn a_managed_group_is_rolled_after_a_yes_and_a_single_master_never() -> Result<()> {
    let world = World::new(Settings { kubernetes: false, ..Settings::real_time() });
    world.edit_cluster(|cluster| cluster.name = "shop".into());
    world.add_template("workers", &["", ""]);
    world.add_managed(Managed::new("workers", 2).template("workers", 1));
    world.add_group(Group::new("master", 1).template("workers", 1).control_plane());
    let harness = Arc::new(Kubernetes::start(Options::default()).await?);
    // Someone with nothing but AWS credentials, who is an admin and has applied no file.
    harness.take_eks_tokens_as(User::Admin);
    let _joined = Joined::start(&world, &harness).await?;
    harness.apply(objects::deployment("default", "web", 2)).await?;
    harness.wait_for_deployment("default", "web").await?;
    let aws = model_server::start(world.cloud()).await?;
    let noderoll = |words: &str| -> Result<_> {
        let mut call = cli::noderoll(&format!("{words} --cluster shop"))?;
        call.env("AWS_ENDPOINT_URL", &aws);
        Ok(call)
    };

    let master =
        cli::run(noderoll("run --asg master:2 --set AllowControlPlaneDowntime=true --yes")?)
            .await?;
    assert!(
        master.code == 1 && master.out.contains("BLOCKER [control-plane-downtime]"),
        "{master:?}"
    );
    assert!(master.out.contains("keeps its record in the cluster"), "{master:?}");

    let answer = async |line: &str| -> Result<_> {
        let mut terminal =
            Terminal::start(noderoll("run --nodegroup workers:2 --set BakeSeconds=1")?)?;
        terminal.wait_for("[y/N]").await?;
        terminal.type_line(line)?;
        terminal.end().await
    };
    assert_eq!((answer("").await?.0, world.updates().len()), (1, 0));
    let (status, screen) = answer("y").await?;
    assert_eq!((status, world.versions("workers")), (0, vec![2, 2]), "{screen}");
    let history = cli::run(noderoll("history -o json")?).await?.json();
    let id = |field: &str| history["rollouts"][0][field].as_str().context("an id");
    let ids = [id("id")?, &id("id")?[..12], id("update_id")?];
    expect_file!["../../golden/run-succeeds.txt"].assert_eq(&masked(&screen, &ids));
    Ok(())
}
