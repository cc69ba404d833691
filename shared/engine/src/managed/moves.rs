//! Moves single replicas off the nodes that EKS is draining.

use crate::{
    drain::{Drainer, MovesOff},
    rollout::Link,
};
use futures::{StreamExt, stream};
use noderoll_core::{
    Leftover,
    drain::{Options, moves},
    kube::{Kind, Pod, Selector, Text, Typed, Workload},
};
use noderoll_ports::{
    Call, Fence, LeaseLost, backoff,
    cluster::{Cluster, Query},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};
use tokio::time::{sleep, timeout};

/// EKS cordons all of a group's old nodes at once, and each move holds two watches.
const NODES_AT_ONCE: usize = 32;
const LOOK_EVERY: Duration = Duration::from_secs(10);
/// EKS gives a node 15 minutes, and a move that fails must be undone inside them.
const MOVE_WITHIN: Duration = Duration::from_secs(600);
const UNDO_WITHIN: Duration = Duration::from_secs(180);

/// `cordoned` names the old nodes that EKS has cordoned.
pub async fn continually(
    drainer: &Drainer,
    options: &Options,
    fence: &dyn Fence,
    cordoned: impl Fn() -> Vec<String>,
) -> Result<Infallible, LeaseLost> {
    let cluster = drainer.cluster();
    // A cordoned node gets no new pods, so one without a single replica needs no second look.
    let mut cleared = BTreeSet::new();
    loop {
        let mut nodes = cordoned();
        nodes.retain(|node| !cleared.contains(node));
        if !nodes.is_empty()
            && let Ok(singles) = &single_replicas(cluster).await
        {
            let mut visits = stream::iter(nodes)
                .map(|node| async move {
                    let Ok(pods) = cluster.list(&Query::pods_on(&node)).await else {
                        return Ok(None);
                    };
                    let is_single = |pod: Arc<Pod>| {
                        let mut selectors = singles.get(&pod.meta.namespace).into_iter().flatten();
                        !pod.is_terminating() && selectors.any(|it| it.matches(&pod.meta.labels))
                    };
                    if !pods.iter().filter_map(Pod::of).any(is_single) {
                        return Ok(Some(node));
                    }
                    let deadline = drainer.clock.now() + MOVE_WITHIN;
                    for finding in
                        drainer.move_single_replicas(&node, options, deadline, fence).await?
                    {
                        tracing::info!("{finding}");
                    }
                    Ok::<_, LeaseLost>(None)
                })
                .buffer_unordered(NODES_AT_ONCE);
            while let Some(clear) = visits.next().await {
                cleared.extend(clear?);
            }
        }
        sleep(LOOK_EVERY).await;
    }
}

/// By namespace, the selectors of the Deployments that have one replica and could run two, or are
/// being moved.
async fn single_replicas(cluster: &dyn Cluster) -> Call<BTreeMap<Text, Vec<Selector>>> {
    let deployments = cluster.list(&Query::all(Kind::Deployment)).await?;
    let singles = deployments.iter().filter_map(Workload::of).filter(|it| {
        (it.replicas == 1 || it.meta.labels.contains_key(moves::LABEL))
            && moves::obstacle(it, &[]).is_none()
    });
    let mut selectors = BTreeMap::<_, Vec<_>>::new();
    for single in singles {
        selectors.entry(single.meta.namespace.clone()).or_default().push(single.selector.clone());
    }
    Ok(selectors)
}

/// Undoes any move that the end of the update cut short, or says that it could not. `link` gives
/// none if no worker has ever had access.
pub async fn undo(
    link: impl Future<Output = Call<Option<Link>>>,
    off: MovesOff<'_>,
    fence: &dyn Fence,
) -> Result<Option<Leftover>, LeaseLost> {
    let undo = async {
        let link = match link.await {
            Ok(Some(link)) => link,
            Ok(None) => return Ok(Ok(Vec::new())),
            Err(error) => return Ok(Err(error)),
        };
        let mut pauses = backoff();
        loop {
            match link.drainer.undo_moves(off, fence).await {
                Ok(Err(error)) if error.is_temporary() => {
                    sleep(pauses.next().unwrap_or_default()).await
                }
                ended => return ended,
            }
        }
    };
    let why = match timeout(UNDO_WITHIN, undo).await {
        Ok(Ok(Ok(_))) => return Ok(None),
        Ok(Err(lost)) => return Err(lost),
        Ok(Ok(Err(error))) => error.to_string(),
        Err(_) => "the cluster did not answer.".to_owned(),
    };
    Ok(Some(Leftover::ExtraReplica { why }))
}
