//! Everything that one invocation works with.

use super::{NodeRoles, Remote, store::Store};
use crate::{drain::Drainer, mirror::lock, roll::Lookout};
use jiff::Timestamp;
use noderoll_cfn::Courier;
use noderoll_core::{
    kube::Kind,
    rollout::{Approach, Order, Record, approach},
};
use noderoll_ports::{
    Call,
    cloud::Cloud,
    cluster::{Cluster, Query},
    retry_for,
    stack::{Connector, Events, Invocation},
};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::OnceCell;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Services {
    pub invocation: Invocation,
    pub cloud: Cloud,
    pub store: Store,
    pub events: Arc<dyn Events>,
    pub courier: Arc<dyn Courier>,
    pub connector: Arc<dyn Connector>,
    /// The stack says `ClusterAccess=none`.
    pub may_roll_blind: bool,
    /// Absent with an imported role, whose policy we do not know.
    pub node_roles: Option<NodeRoles>,
    pub links: Links,
}

#[derive(Clone, Default)]
pub struct Links {
    by_cluster: Arc<Mutex<BTreeMap<ClusterKey, Arc<OnceCell<Link>>>>>,
    /// A plan holds a whole cluster in memory, so plans are made one at a time.
    pub(super) planning: Arc<tokio::sync::Mutex<()>>,
}

/// The cluster's name, and its kubeconfig's.
type ClusterKey = [Option<String>; 2];

/// One connection and one set of watches, however many records use them.
#[derive(Clone)]
pub(super) struct Link {
    cluster: Arc<dyn Cluster>,
    pub drainer: Drainer,
    pub lookout: Lookout,
}

impl Services {
    pub fn now(&self) -> Timestamp {
        self.cloud.clock.now()
    }

    pub(super) fn approach(&self, record: &Record, stops_at: Timestamp) -> Approach {
        approach(record.lease.as_ref(), &self.invocation.request_id, self.now(), stops_at)
    }

    pub fn remote(&self) -> Remote {
        Remote {
            store: self.store.clone(),
            events: self.events.clone(),
            clock: self.cloud.clock.clone(),
        }
    }

    pub async fn sleep_until(&self, moment: Timestamp) {
        tokio::time::sleep(self.cloud.clock.until(moment)).await;
    }

    pub async fn connect(&self, order: &Order) -> Call<Arc<dyn Cluster>> {
        Ok(self.link(order).await?.cluster)
    }

    pub(super) async fn link(&self, order: &Order) -> Call<Link> {
        let key = [order.cluster.clone(), order.kubeconfig_secret.clone()];
        let link = lock(&self.links.by_cluster).entry(key).or_default().clone();
        let connect = || async {
            let cluster = self
                .connector
                .connect(order.cluster.as_deref(), order.kubeconfig_secret.as_deref())
                .await?;
            let drainer = Drainer::new(cluster.clone(), self.cloud.clock.clone());
            Ok(Link { cluster, drainer, lookout: Lookout::default() })
        };
        link.get_or_try_init(connect).await.cloned()
    }

    /// A connection that has just let us read nodes.
    pub async fn working_connection(&self, order: &Order) -> Call<Arc<dyn Cluster>> {
        let cluster = retry_for(CONNECT_PATIENCE, || self.connect(order)).await?;
        prove_access(&*cluster).await.map(|()| cluster)
    }
}

pub async fn prove_access(cluster: &dyn Cluster) -> Call<()> {
    let query = Query::all(Kind::Node).named("noderoll-access-check");
    retry_for(CONNECT_PATIENCE, || cluster.list(&query)).await.map(drop)
}
