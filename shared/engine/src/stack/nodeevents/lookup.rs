//! Finds instances and nodes, with one call for a whole batch where one will do.

use crate::{drain::Drainer, rollout::Engine};
use noderoll_core::{
    cordon::NODE_EVENT_MARK,
    fleet::Instance,
    kube::{Kind, Node, Typed},
    nodeevents::Settings,
};
use noderoll_ports::{
    Call, Fault, OrAbsent,
    cluster::{Cluster, Query},
    retry_for,
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::sync::OnceCell;

/// Beyond this the queue's own retry is the better wait: it holds up no other message.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Lookup<'a> {
    pub engine: &'a Engine,
    pub settings: &'a Settings,
    ids: Vec<String>,
    instances: OnceCell<Call<Vec<Instance>>>,
    drainer: OnceCell<Call<Drainer>>,
    nodes: OnceCell<Call<Vec<Arc<Node>>>>,
}

impl<'a> Lookup<'a> {
    pub fn new(engine: &'a Engine, settings: &'a Settings, ids: Vec<String>) -> Self {
        let (instances, drainer, nodes) = Default::default();
        Self { engine, settings, ids, instances, drainer, nodes }
    }

    pub async fn instance(&self, id: &str) -> Call<Option<Instance>> {
        let compute = &self.engine.cloud.compute;
        let describe = || retry_for(PATIENCE, || compute.instances(&self.ids));
        match self.instances.get_or_init(describe).await {
            Ok(all) => Ok(all.iter().find(|instance| instance.id == id).cloned()),
            // One instance in an impaired zone fails the call for all.
            Err(error) if error.fault == Fault::Unavailable && self.ids.len() > 1 => {
                Ok(compute.instances(&[id.to_owned()]).await?.pop())
            }
            Err(error) => Err(error.clone()),
        }
    }

    pub async fn group_tags(&self, group: &str) -> Call<BTreeMap<String, String>> {
        let found = retry_for(PATIENCE, || self.engine.cloud.scaling.group(group)).await;
        Ok(found.or_absent()?.map(|group| group.tags).unwrap_or_default())
    }

    /// Connects on first use, since most events in a region are about other instances.
    pub async fn drainer(&self) -> Call<&Drainer> {
        let (Engine { cloud, connector, .. }, Settings { cluster, kubeconfig_secret, .. }) =
            (self.engine, self.settings);
        let attempt = || connector.connect(Some(cluster), kubeconfig_secret.as_deref());
        let connect =
            || async { Ok(Drainer::new(retry_for(PATIENCE, attempt).await?, cloud.clock.clone())) };
        self.drainer.get_or_init(connect).await.as_ref().map_err(Clone::clone)
    }

    /// A name alone counts only for an instance that is known to be this cluster's.
    pub async fn node(&self, instance: &Instance) -> Call<Option<Arc<Node>>> {
        let cluster = self.drainer().await?.cluster();
        let is_it = |node: &Node| {
            node.runs_on(instance) && (!node.provider_id.is_empty() || self.owns(instance))
        };
        for name in instance.node_names() {
            let node = nodes(cluster, Query::all(Kind::Node).named(name)).await?.pop();
            if let Some(node) = node.filter(|node| is_it(node)) {
                return Ok(Some(node));
            }
        }
        // Every termination ends in such an event, when its node is usually gone already.
        if instance.state == "terminated" && !self.settings.marking.out_of_service_taint {
            return Ok(None);
        }
        let all = self.nodes.get_or_init(|| nodes(cluster, Query::all(Kind::Node))).await;
        Ok(all.as_ref().map_err(Clone::clone)?.iter().find(|node| is_it(node)).cloned())
    }

    /// Cheap enough for every launch: it finds only a node that we marked.
    pub async fn marked_node(&self, instance: &Instance) -> Call<Option<Arc<Node>>> {
        let query = Query::all(Kind::Node).labelled(NODE_EVENT_MARK, Some(&instance.id));
        Ok(nodes(self.drainer().await?.cluster(), query).await?.pop())
    }

    fn owns(&self, instance: &Instance) -> bool {
        instance.is_running() && self.settings.is_ours(&instance.tags) == Some(true)
    }
}

pub(super) async fn nodes(cluster: &dyn Cluster, query: Query) -> Call<Vec<Arc<Node>>> {
    Ok(retry_for(PATIENCE, || cluster.list(&query)).await?.iter().filter_map(Node::of).collect())
}
