//! `noderoll inventory`.

mod read;
mod show;

use crate::{
    connect::Account,
    output::{Exit, Globals},
};
use clap::builder::NonEmptyStringValueParser;
use futures::{StreamExt, TryStreamExt, stream};
use read::Reader;
use std::collections::BTreeSet;

const CLUSTERS_AT_ONCE: usize = 4;

/// Shows what each EKS cluster of the region runs, what is behind, and when support ends
#[derive(clap::Args)]
#[command(after_help = "Examples:
  noderoll inventory --region eu-west-1
  noderoll inventory --cluster shop --cluster staging --output json")]
pub struct Args {
    /// Only this cluster. Give it once for each
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    cluster: Vec<String>,
}

pub async fn run(args: Args, globals: &Globals) -> Exit {
    let account = Account::open(globals).await?;
    globals.announce(account.place(None));
    for name in &args.cluster {
        account.cluster(name).await?;
    }
    let names = BTreeSet::from_iter(match args.cluster.is_empty() {
        true => account.directory().clusters().await?,
        false => args.cluster,
    });
    let reader = Reader::new(&account, globals).await;
    let reports = stream::iter(&names).map(|name| reader.cluster(name)).buffered(CLUSTERS_AT_ONCE);
    let clusters: Vec<_> = reports.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
    globals.print(&serde_json::json!({ "clusters": clusters }), show::lines(&clusters));
    Ok(clusters.iter().all(|it| it.errors.is_empty()))
}
