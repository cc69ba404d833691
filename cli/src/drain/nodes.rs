//! Which nodes `noderoll drain` is to empty.

use super::{CALLS_AT_ONCE, PATIENCE};
use crate::output::Problem;
use futures::{StreamExt, TryStreamExt, stream};
use noderoll_core::{
    candidates,
    kube::{Kind, NODEGROUP_LABEL},
    some_of,
};
use noderoll_kubernetes::cluster::KubeCluster;
use noderoll_ports::{
    Call, Fault,
    cluster::{Cluster, Query},
    retry_for,
};
use std::collections::BTreeSet;

const NAME_BYTES: usize = 253;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct NodeArgs {
    #[arg(value_name = "NODE", value_parser = node_name)]
    nodes: Vec<String>,
    /// Every node that this label selector matches, written as for kubectl
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = selector)]
    selector: Option<String>,
    /// Every node of this EKS managed node group
    #[arg(long, value_name = "NAME")]
    nodegroup: Option<String>,
}

impl NodeArgs {
    /// At least one, and each exists.
    pub async fn find(&self, cluster: &KubeCluster) -> Result<Vec<String>, Problem> {
        match (&self.selector, &self.nodegroup) {
            (Some(selector), _) => selected(cluster, selector).await,
            (_, Some(group)) => in_group(cluster, group).await,
            _ => named(cluster, &self.nodes).await,
        }
    }
}

async fn selected(cluster: &KubeCluster, selector: &str) -> Result<Vec<String>, Problem> {
    match retry_for(PATIENCE, || cluster.select_nodes(selector)).await {
        Err(error) if error.fault == Fault::Rejected && cluster.version().await.is_ok() => {
            Err(Problem::BadInput(format!("--selector is not valid: {}", error.message)))
        }
        Ok(none) if none.is_empty() => Err(Problem::Failed(format!(
            "No node matches {selector}. See kubectl get nodes --show-labels."
        ))),
        nodes => Ok(nodes?),
    }
}

async fn in_group(cluster: &dyn Cluster, group: &str) -> Result<Vec<String>, Problem> {
    let query = Query::all(Kind::Node).labelled(NODEGROUP_LABEL, None);
    let nodes = retry_for(PATIENCE, || cluster.list(&query)).await?;
    let groups = || {
        nodes
            .iter()
            .filter_map(|it| Some((it.meta().labels.get(NODEGROUP_LABEL)?, &it.meta().name)))
    };
    let own: Vec<String> =
        groups().filter(|(its, _)| *its == group).map(|(_, node)| node.to_string()).collect();
    if own.is_empty() {
        let others = candidates(group, groups().map(|(its, _)| its).collect::<BTreeSet<_>>());
        return Err(Problem::Failed(format!(
            "The cluster has no node group {group} with nodes. {others}"
        )));
    }
    Ok(own)
}

async fn named(cluster: &KubeCluster, names: &[String]) -> Result<Vec<String>, Problem> {
    let (mut names, mut seen) = (names.to_vec(), BTreeSet::new());
    names.retain(|name| seen.insert(name.clone()));
    let missing = async |name: &String| -> Call<Option<String>> {
        let query = Query::all(Kind::Node).named(name);
        Ok(retry_for(PATIENCE, || cluster.list(&query)).await?.is_empty().then(|| name.clone()))
    };
    let missing: Vec<_> =
        stream::iter(&names).map(missing).buffered(CALLS_AT_ONCE).try_collect().await?;
    let Some(first) = missing.iter().flatten().next() else { return Ok(names) };
    Err(Problem::Failed(format!(
        "The cluster has no node named {}. {} Nothing was changed.",
        some_of(missing.iter().flatten(), 5),
        candidates(first, cluster.select_nodes("").await?)
    )))
}

/// Also takes what `kubectl get nodes -o name` prints.
fn node_name(text: &str) -> Result<String, String> {
    let name = text.strip_prefix("node/").unwrap_or(text);
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    match !name.is_empty() && name.len() <= NAME_BYTES && name.chars().all(is_allowed) {
        true => Ok(name.to_owned()),
        false => Err("a node's name has only lower-case letters, digits, - and .".to_owned()),
    }
}

/// An unset variable in a script must not drain the whole cluster.
fn selector(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("an empty selector would match every node")
    } else {
        Ok(text.to_owned())
    }
}
