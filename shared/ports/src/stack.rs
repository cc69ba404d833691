//! What the stack gives its functions: a table, a schedule, an event bus, and its own status.

use crate::{Call, cluster::Cluster};
use async_trait::async_trait;
use jiff::Timestamp;
use noderoll_core::Secret;
use serde_json::Value;
use std::sync::Arc;

/// One call of a function by Lambda.
#[derive(Debug, Clone)]
pub struct Invocation {
    /// The same for each attempt at one event.
    pub request_id: String,
    pub deadline: Timestamp,
}

/// Tells one write of an item from every other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Revision {
    /// Empty for an item that has lost its revision.
    pub writer: String,
    pub serial: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    pub partition: String,
    pub key: String,
    pub revision: Revision,
    /// The version of `body`'s format.
    pub format: u32,
    pub body: Secret,
    pub expires: Option<Timestamp>,
}

impl Item {
    /// The condition of [`Table::put`], for a table that cannot evaluate it by itself.
    pub fn may_replace(&self, stored: Option<&Revision>, replacing: Option<&Revision>) -> bool {
        let is_ours = |old: &Revision| {
            old.writer == self.revision.writer && old.serial <= self.revision.serial
        };
        stored == replacing || stored.is_some_and(is_ours)
    }
}

/// Reads are strongly consistent, and every write is safe to repeat.
#[async_trait]
pub trait Table: Send + Sync {
    async fn get(&self, partition: &str, key: &str) -> Call<Option<Item>>;
    /// In key order.
    async fn list(&self, partition: &str) -> Call<Vec<Item>>;
    /// `Conflict` unless the stored item is `replacing` (absent for `None`), or is from the same
    /// writer and no later than `item`.
    async fn put(&self, item: &Item, replacing: Option<&Revision>) -> Call<()>;
    /// `Conflict` if the item exists and `writer` did not write it last.
    async fn delete(&self, partition: &str, key: &str, writer: &str) -> Call<()>;
}

#[async_trait]
pub trait Events: Send + Sync {
    /// The one-minute rule that calls `status`.
    async fn switch_schedule(&self, on: bool) -> Call<()>;
    /// Puts an event from this stack on the default bus.
    async fn publish(&self, detail_type: &str, detail: Value) -> Call<()>;
    /// Records CloudWatch metrics for this stack.
    fn measure(&self, metrics: &[(&str, i64)]);
}

/// The `detail-type` that calls `status` at once.
pub const WAKE_EVENT: &str = "Work Waiting";

#[async_trait]
pub trait Stacks: Send + Sync {
    /// CloudFormation's word, such as `UPDATE_ROLLBACK_IN_PROGRESS`.
    async fn status(&self, stack_id: &str) -> Call<String>;
}

#[async_trait]
pub trait Connector: Send + Sync {
    /// Makes no call to the cluster, which may be down for now. The secret wins over the EKS cluster's name.
    async fn connect(&self, cluster: Option<&str>, secret: Option<&str>) -> Call<Arc<dyn Cluster>>;
}
