//! Moves single replicas off the nodes that EKS is draining.

use crate::drain::{Drainer, Fenced};
use futures::future::join_all;
use noderoll_core::{managed::State, outcome::Leftover};
use noderoll_ports::{Call, Journal, LeaseLost, cloud::Cloud, cluster::Cluster};
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};

const LOOK_EVERY: Duration = Duration::from_secs(10);
const UNDO_PAUSE: Duration = Duration::from_secs(1);
/// EKS gives a node 15 minutes, and a move that fails must be undone inside them.
const MOVE_WITHIN: Duration = Duration::from_secs(600);
const UNDO_WITHIN: Duration = Duration::from_secs(180);

/// `doomed` names the old nodes that EKS has cordoned.
pub async fn continually(
    cloud: &Cloud,
    cluster: &Arc<dyn Cluster>,
    journal: &dyn Journal<State>,
    doomed: impl Fn() -> Vec<String>,
) -> Result<Infallible, LeaseLost> {
    let (drainer, fence) = (Drainer::new(cluster.clone(), cloud.clock.clone()), Fenced(journal));
    loop {
        let (nodes, deadline) = (doomed(), cloud.clock.now() + MOVE_WITHIN);
        let moves = nodes.iter().map(|node| drainer.move_single_replicas(node, deadline, &fence));
        for findings in join_all(moves).await {
            findings?.iter().for_each(|finding| tracing::info!("{finding}"));
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Undoes any move that the end of the update cut short, or says that it could not.
pub async fn undo(
    cloud: &Cloud,
    connection: impl Future<Output = Call<Arc<dyn Cluster>>>,
    journal: &dyn Journal<State>,
) -> Result<Option<Leftover>, LeaseLost> {
    let undo = async {
        // Without access, nothing was moved.
        let Ok(cluster) = connection.await else { return Ok(Ok(())) };
        let drainer = Drainer::new(cluster, cloud.clock.clone());
        loop {
            match drainer.undo_moves(None, &Fenced(journal)).await {
                Ok(Err(error)) if error.is_temporary() => sleep(UNDO_PAUSE).await,
                ended => return ended,
            }
        }
    };
    let why = match timeout(UNDO_WITHIN, undo).await {
        Ok(Ok(Ok(()))) => return Ok(None),
        Ok(Err(lost)) => return Err(lost),
        Ok(Ok(Err(error))) => error.to_string(),
        Err(_) => "the cluster did not answer.".to_owned(),
    };
    Ok(Some(Leftover::ExtraReplica { why }))
}
