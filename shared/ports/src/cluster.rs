//! The Kubernetes API. No write takes longer than [`WRITE_TIMEOUT`], and none is retried.

use crate::Call;
use async_trait::async_trait;
use futures::stream::BoxStream;
use jiff::Timestamp;
use noderoll_core::{
    kube::{Kind, Object, Pdb},
    upgrade::{ClusterFacts, NodePool, Topic},
};
use std::{collections::BTreeMap, time::Duration};

pub use noderoll_core::drain::{Edit, Eviction, Removal};

/// A fenced write relies on it.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

#[async_trait]
pub trait Cluster: Send + Sync {
    /// A consistent read of every page. A name that does not exist gives an empty list.
    async fn list(&self, query: &Query) -> Call<Vec<Object>>;

    /// Never ends: it reconnects by itself, with pauses. Dropping it closes the watch.
    fn watch(&self, query: Query) -> BoxStream<'static, Change>;

    /// Asks the Eviction API. Losing a race with another write is a `Conflict`.
    async fn evict(&self, pod: &Removal) -> Call<Eviction>;

    /// Ignores budgets. A pod that is gone, or has another UID, counts as deleted.
    async fn delete_pod(&self, pod: &Removal) -> Call<()>;

    /// Gives the object as written. `NotFound` if it is gone.
    async fn edit(&self, subject: Subject<'_>, edit: &Edit) -> Call<Object>;

    /// Writes an Event on a node. Writing the same `id` again changes nothing.
    async fn record(&self, event: &Event) -> Call<()>;

    async fn lease(&self, namespace: &str, name: &str) -> Call<Option<Lease>>;

    /// Creates the lease if it has no `version`, or else replaces that version.
    /// A `Conflict` if someone else wrote first. To release a lease, write it with no holder.
    async fn put_lease(&self, lease: &Lease) -> Call<Lease>;

    /// Asks the API server on this control-plane node itself, not the cluster's address.
    async fn api_server(&self, node: &str) -> Call<Readiness>;

    /// The control plane's version, such as `v1.34.1-eks-113cf36`.
    async fn version(&self) -> Call<String>;

    /// A kind that the cluster does not serve has no objects.
    async fn facts(&self, topic: Topic) -> Call<ClusterFacts>;

    /// Writes the pool's budgets and our annotation. A `Conflict` if it has changed since it was read.
    async fn write_pool(&self, pool: &NodePool) -> Call<()>;

    /// The data of the `aws-auth` ConfigMap, if there is one.
    async fn aws_auth(&self) -> Call<Option<BTreeMap<String, String>>>;
}

/// The objects of one kind that meet every condition given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Query {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// Pods only: the node that they are bound to.
    pub node: Option<String>,
    /// Without a value, the label's presence is enough.
    pub labels: BTreeMap<String, Option<String>>,
}

impl Query {
    pub fn all(kind: Kind) -> Self {
        Self { kind, namespace: None, name: None, node: None, labels: BTreeMap::new() }
    }

    pub fn pods_on(node: &str) -> Self {
        Self { node: Some(node.to_owned()), ..Self::all(Kind::Pod) }
    }

    /// It may match more pods than the budget does.
    pub fn pods_under(budget: &Pdb) -> Self {
        let all = Self::all(Kind::Pod).within(&budget.meta.namespace);
        let labels = budget.selector.iter().flat_map(|selector| selector.labels.iter());
        labels.fold(all, |query, (key, value)| query.labelled(key, Some(value)))
    }

    #[must_use]
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    #[must_use]
    pub fn labelled(mut self, key: &str, value: Option<&str>) -> Self {
        self.labels.insert(key.to_owned(), value.map(str::to_owned));
        self
    }
}

#[derive(Debug, Clone)]
pub enum Change {
    /// Everything that matches. It comes before any `Put` or `Removed`, and again after a gap.
    Reset(Vec<Object>),
    Put(Object),
    /// Deleted, or no longer matching.
    Removed(Object),
    /// What was seen may be stale until the next `Reset`. It can come first, and repeat.
    Interrupted(crate::CallError),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject<'a> {
    Node(&'a str),
    Pod { namespace: &'a str, name: &'a str },
    Deployment { namespace: &'a str, name: &'a str },
}

/// What `kubectl describe node` shows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Event {
    /// Lower-case letters and digits, such as a digest.
    pub id: String,
    pub node: String,
    pub node_uid: String,
    pub at: Timestamp,
    pub warning: bool,
    /// One word in CamelCase.
    pub reason: String,
    pub message: String,
}

/// A `coordination.k8s.io` Lease.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Lease {
    pub namespace: String,
    pub name: String,
    /// The resource version that was read.
    pub version: Option<String>,
    pub holder: Option<String>,
    pub renewed: Timestamp,
    pub seconds: u32,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Readiness {
    /// Every check of `/readyz` passes, etcd's included.
    Ready,
    /// The checks that fail, or why the server could not be reached.
    NotReady(String),
}
