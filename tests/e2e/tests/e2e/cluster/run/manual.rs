//! The manual's walk-throughs for a terminal, taken from its own text.

use anyhow::{Context, Result};
use noderoll_core::Minor;
use noderoll_harness::{
    cli,
    kubernetes::{Kubernetes, Options, User},
    model_server,
    process::repository,
    roll::Joined,
};
use noderoll_sim::world::{Managed, Settings, World};
use std::sync::Arc;

/// The first block of commands after `heading`, without their comments.
fn commands(page: &str, heading: &str) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(repository().join(page))?;
    let block = text.split(heading).nth(1).and_then(|it| it.split("```").nth(1));
    let lines = block.context("a block of commands")?.lines().skip(1);
    Ok(lines.filter_map(|it| Some(it.split('#').next()?.trim().to_owned())).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_commands_roll_a_group_and_then_upgrade_the_cluster() -> Result<()> {
    let (cluster, version) = ("shop".to_owned(), Minor(33));
    let world =
        World::new(Settings { kubernetes: false, cluster, version, ..Settings::real_time() });
    world.add_template("workers", &[""; 7]);
    world.add_managed(Managed::new("workers", 2).template("workers", 1));
    let options = Options { version: Some(version), ..Options::default() };
    let harness = Arc::new(Kubernetes::start(options).await?);
    harness.take_eks_tokens_as(User::Admin);
    let _joined = Joined::start(&world, &harness).await?;
    let aws = model_server::start(world.cloud()).await?;

    let roll = commands("README.md", "### From a terminal")?;
    for line in [roll, commands("docs/upgrade.md", "# Upgrading")?].concat() {
        if let Some(file) = line.strip_prefix("kubectl apply -f ") {
            harness.apply_file(file).await?;
            continue;
        }
        let words = line.strip_prefix("noderoll ").context(line.clone())?;
        let answer = if words.starts_with("run") { "--yes --set BakeSeconds=1" } else { "" };
        let mut call = cli::noderoll(format!("{words} {answer}").trim())?;
        call.env("AWS_ENDPOINT_URL", &aws);
        let ran = cli::run(call).await?;
        assert_eq!(ran.code, 0, "{line}: {ran:?}");
    }
    assert_eq!(world.versions("workers"), [7, 7]);
    super::upgrade::assert_all_at(&harness, "34").await
}
