//! Gives each drain its node's pods from the one watch of all pods.
//!
//! A watch for each of 500 drains would use half of the 1,024 files that Lambda allows, and every
//! change would be sent and decoded twice.

use futures::{
    StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
    stream::{self, BoxStream},
};
use noderoll_core::kube::{Object, Text};
use noderoll_ports::{
    CallError, backoff,
    cluster::{Change, Cluster, Query},
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::sleep;

/// By node. A newer drain of a node replaces an older one.
#[derive(Default)]
pub(super) struct PodFanOut(BTreeMap<Text, UnboundedSender<Change>>);

fn node_of(object: &Object) -> Option<&Text> {
    match object {
        Object::Pod(pod) => pod.node.as_ref(),
        _ => None,
    }
}

impl PodFanOut {
    /// `broken` is why the watch of all pods is down, if it is.
    ///
    /// Changes are kept from before the listing. Some may be older than it, but then the newer
    /// ones follow.
    pub fn subscribe(
        &mut self,
        cluster: Arc<dyn Cluster>,
        node: &str,
        broken: Option<CallError>,
    ) -> BoxStream<'static, Change> {
        let (sender, changes) = unbounded();
        broken
            .into_iter()
            .for_each(|error| drop(sender.unbounded_send(Change::Interrupted(error))));
        self.0.retain(|_, sender| !sender.is_closed());
        self.0.insert(node.into(), sender);
        after_listing(cluster, Query::pods_on(node), changes)
    }

    pub fn pass_on(&self, change: &Change) {
        let send = |sender: &UnboundedSender<Change>, change| drop(sender.unbounded_send(change));
        match change {
            Change::Put(object) | Change::Removed(object) => {
                let sender = node_of(object).and_then(|node| self.0.get(node));
                sender.into_iter().for_each(|sender| send(sender, change.clone()));
            }
            Change::Interrupted(_) => self.0.values().for_each(|it| send(it, change.clone())),
            Change::Reset(objects) => {
                let mut pods: BTreeMap<_, _> =
                    self.0.keys().map(|node| (node, Vec::new())).collect();
                for object in objects {
                    let share = node_of(object).and_then(|node| pods.get_mut(node));
                    share.into_iter().for_each(|share| share.push(object.clone()));
                }
                let shares = self.0.values().zip(pods.into_values());
                shares.for_each(|(sender, share)| send(sender, Change::Reset(share)));
            }
        }
    }
}

fn after_listing(
    cluster: Arc<dyn Cluster>,
    query: Query,
    changes: UnboundedReceiver<Change>,
) -> BoxStream<'static, Change> {
    let pauses = std::iter::once(Duration::ZERO).chain(backoff());
    let attempts = stream::unfold(Some((cluster, query, pauses)), |attempt| async {
        let (cluster, query, mut pauses) = attempt?;
        sleep(pauses.next()?).await;
        Some(match cluster.list(&query).await {
            Ok(pods) => (Change::Reset(pods), None),
            Err(error) => (Change::Interrupted(error), Some((cluster, query, pauses))),
        })
    });
    attempts.chain(changes).boxed()
}
