//! EventBridge, DescribeStacks and CloudFormation's bucket, behind the world's gate.

use super::{Function, Stack, lock};
use crate::world::World;
use async_trait::async_trait;
use jiff::Timestamp;
use noderoll_cfn::Courier;
use noderoll_core::Secret;
use noderoll_ports::stack::Item;
use noderoll_ports::{
    Call, CallError, Clock, Fault,
    cluster::Cluster,
    stack::{Connector, Events, Stacks, WAKE_EVENT},
};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::Notify;

pub(super) type Items = BTreeMap<(String, String), Item>;

#[derive(Default)]
pub(super) struct Account {
    pub items: Items,
    /// Those of `noderoll run`.
    pub config_maps: Items,
    pub schedule_on: bool,
    pub stack_status: String,
    pub received: Vec<Received>,
    pub arrival: Arc<Notify>,
    pub published: Vec<Published>,
    pub metrics: Vec<(String, i64)>,
    pub no_cluster_access: bool,
}

/// A PUT to a signed URL.
#[derive(Debug, Clone)]
pub struct Received {
    pub at: Timestamp,
    pub url: String,
    pub body: Value,
    pub stack_status: String,
}

#[derive(Debug, Clone)]
pub struct Published {
    pub detail_type: String,
    pub detail: Value,
}

/// The account as one process sees it.
pub(super) struct Caller {
    pub stack: Stack,
    pub world: World,
}

impl Caller {
    async fn call<T>(
        &self,
        action: &str,
        is_write: bool,
        serve: impl FnOnce(&mut Account) -> Call<T>,
    ) -> Call<T> {
        self.world.gate(action, is_write, || serve(&mut lock(&self.stack.account))).await
    }
}

#[async_trait]
impl Events for Caller {
    async fn switch_schedule(&self, on: bool) -> Call<()> {
        let action = if on { "events:EnableRule" } else { "events:DisableRule" };
        self.call(action, true, |account| {
            account.schedule_on = on;
            Ok(())
        })
        .await
    }

    async fn publish(&self, detail_type: &str, detail: Value) -> Call<()> {
        let serve = || {
            let event = Published { detail_type: detail_type.to_owned(), detail };
            lock(&self.stack.account).published.push(event);
            if detail_type == WAKE_EVENT {
                self.stack.invoke(Function::Status, json!({}));
            }
            Ok(())
        };
        self.world.gate("events:PutEvents", true, serve).await
    }

    fn measure(&self, metrics: &[(&str, i64)]) {
        let metrics = metrics.iter().map(|(name, value)| ((*name).to_owned(), *value));
        lock(&self.stack.account).metrics.extend(metrics);
    }
}

#[async_trait]
impl Stacks for Caller {
    async fn status(&self, _stack_id: &str) -> Call<String> {
        self.call("cloudformation:DescribeStacks", false, |account| {
            Ok(account.stack_status.clone())
        })
        .await
    }
}

#[async_trait]
impl Courier for Caller {
    async fn put(&self, url: &Secret, body: &str) -> Call<()> {
        self.call("signed-url:Put", true, |account| {
            let body = serde_json::from_str(body).unwrap_or_default();
            account.received.push(Received {
                at: self.stack.world.now(),
                url: url.expose().to_owned(),
                body,
                stack_status: account.stack_status.clone(),
            });
            account.arrival.notify_waiters();
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl Connector for Caller {
    async fn connect(
        &self,
        _cluster: Option<&str>,
        _secret: Option<&str>,
    ) -> Call<Arc<dyn Cluster>> {
        if lock(&self.stack.account).no_cluster_access {
            return Err(CallError::new(
                "list nodes",
                Fault::Denied,
                "the cluster does not know this role",
            ));
        }
        Ok(self.world.cluster())
    }
}
