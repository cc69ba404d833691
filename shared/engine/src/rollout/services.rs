//! Everything that one invocation works with.

use super::{Remote, store::Store};
use crate::drain::Drainer;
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
    sync::{Arc, Mutex, PoisonError},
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
    /// The role is not ours, so it may lack something that a later step needs.
    pub imported_role: bool,
    pub links: Links,
}

/// One connection and one set of drain watches per cluster, however many records use it.
#[derive(Clone, Default)]
pub struct Links(Arc<Mutex<BTreeMap<[Option<String>; 2], Link>>>);

type Link = Arc<OnceCell<(Arc<dyn Cluster>, Drainer)>>;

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
        Ok(self.link(order).await?.0)
    }

    pub async fn link(&self, order: &Order) -> Call<(Arc<dyn Cluster>, Drainer)> {
        let key = [order.cluster.clone(), order.kubeconfig_secret.clone()];
        let link = self
            .links
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key)
            .or_default()
            .clone();
        let connect = || async {
            let cluster = self
                .connector
                .connect(order.cluster.as_deref(), order.kubeconfig_secret.as_deref())
                .await?;
            Ok((cluster.clone(), Drainer::new(cluster, self.cloud.clock.clone())))
        };
        link.get_or_try_init(connect).await.cloned()
    }

    /// A connection that has just let us read nodes.
    pub async fn working_connection(&self, order: &Order) -> Call<Arc<dyn Cluster>> {
        retry_for(CONNECT_PATIENCE, || async {
            let cluster = self.connect(order).await?;
            cluster.list(&Query::all(Kind::Node).named("noderoll-access-check")).await?;
            Ok(cluster)
        })
        .await
    }
}
