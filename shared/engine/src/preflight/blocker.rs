//! Finds what keeps nodes from emptying, in a number of calls that does not grow with them.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use noderoll_core::{
    Finding,
    kube::{Kind, Pdb, Pod, Typed},
    preflight::obstacle,
};
use noderoll_ports::{
    Call,
    cluster::{Cluster, Query},
};
use std::{collections::BTreeSet, sync::Arc};

const MOST_NODES_SEARCHED: usize = 20;
const MOST_BUDGETS_FOLLOWED: usize = 50;
const READS_AT_ONCE: usize = 4;

/// Names the pod, and the budget, that keep one of `nodes` from emptying.
pub async fn blocker_now(
    cluster: &dyn Cluster,
    nodes: &[String],
    now: Timestamp,
) -> Call<Option<Finding>> {
    // EKS cordons all of a group's old nodes at once, and does not say which it is draining.
    let held = match nodes.len() > MOST_NODES_SEARCHED {
        true => under_closed_budgets(cluster, nodes).await?,
        false => Vec::new(),
    };
    let searched = if held.is_empty() { nodes } else { &held };
    let pods = pods_on_some(cluster, searched).await?;
    let leaving = pods.iter().filter(|pod| !(pod.is_daemon() || pod.bypasses_budgets()));
    let namespaces: BTreeSet<&str> = leaving.map(|pod| pod.meta.namespace.as_str()).collect();
    let in_namespaces = namespaces.iter().map(|name| Query::all(Kind::Pdb).within(name));
    let budgets = list_each::<Pdb>(cluster, in_namespaces.collect()).await?;
    let found = obstacle(&pods, &budgets, &[], now);
    let is_named =
        |it: &&Arc<Pdb>| found.iter().any(|found| found.objects.contains(&it.reference()));
    let Some(budget) = budgets.iter().find(is_named) else { return Ok(found) };
    let others = list_each::<Pod>(cluster, vec![Query::pods_under(budget)]).await?;
    Ok(obstacle(&pods, &budgets, &others, now))
}

/// The pods on the first few of `nodes`.
pub(crate) async fn pods_on_some(cluster: &dyn Cluster, nodes: &[String]) -> Call<Vec<Arc<Pod>>> {
    let on_nodes = nodes.iter().take(MOST_NODES_SEARCHED).map(|node| Query::pods_on(node));
    list_each(cluster, on_nodes.collect()).await
}

/// Those of `nodes` that run a pod whose budget allows no disruption.
async fn under_closed_budgets(cluster: &dyn Cluster, nodes: &[String]) -> Call<Vec<String>> {
    let mut closed = list_each::<Pdb>(cluster, vec![Query::all(Kind::Pdb)]).await?;
    closed.retain(|budget| budget.is_closed());
    closed.truncate(MOST_BUDGETS_FOLLOWED);
    let pods =
        list_each::<Pod>(cluster, closed.iter().map(|it| Query::pods_under(it)).collect()).await?;
    let held = pods.iter().filter(|pod| closed.iter().any(|budget| budget.covers(pod)));
    let hosts: BTreeSet<&str> = held.filter_map(|pod| pod.node.as_deref()).collect();
    Ok(nodes.iter().filter(|node| hosts.contains(node.as_str())).cloned().collect())
}

async fn list_each<T: Typed>(cluster: &dyn Cluster, queries: Vec<Query>) -> Call<Vec<Arc<T>>> {
    let lists = stream::iter(queries).map(|query| async move { cluster.list(&query).await });
    let objects = lists.buffered(READS_AT_ONCE).try_concat().await?;
    Ok(objects.iter().filter_map(T::of).collect())
}
