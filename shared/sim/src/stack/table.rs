//! The rollout table, in DynamoDB or in ConfigMaps, behind the world's gate.

use super::{
    account::{Caller, Items},
    lock,
};
use async_trait::async_trait;
use noderoll_ports::{
    Call, CallError, Fault,
    stack::{Item, Revision, Table},
};
use std::sync::Arc;

/// DynamoDB's limit, which is the lower.
const MOST_ITEM_BYTES: usize = 400 * 1024;

#[derive(Clone, Copy)]
pub(super) enum Backend {
    DynamoDb,
    ConfigMaps,
}

pub(super) struct ModelTable(pub Arc<Caller>, pub Backend);

impl ModelTable {
    /// `actions` names the call for each backend. A write gives its item's place.
    async fn call<T>(
        &self,
        actions: [&str; 2],
        writes: Option<(&str, &str)>,
        serve: impl FnOnce(&mut Items) -> Result<T, (Fault, &'static str)>,
    ) -> Call<T> {
        let (Self(caller, backend), action) = (self, actions[self.1 as usize]);
        let about = writes.map(|(partition, key)| caller.world.about(format!("{partition}/{key}")));
        let serve = || {
            let account = &mut *lock(&caller.stack.account);
            let items = match backend {
                Backend::DynamoDb => &mut account.items,
                Backend::ConfigMaps => &mut account.config_maps,
            };
            serve(items).map_err(|(fault, why)| CallError::new(action, fault, why))
        };
        about.as_ref().unwrap_or(&caller.world).gate(action, writes.is_some(), serve).await
    }
}

const CONDITION_FAILED: (Fault, &str) = (Fault::Conflict, "the condition failed");

#[async_trait]
impl Table for ModelTable {
    async fn get(&self, partition: &str, key: &str) -> Call<Option<Item>> {
        let key = (partition.to_owned(), key.to_owned());
        self.call(["dynamodb:GetItem", "get configmaps"], None, |items| {
            Ok(items.get(&key).cloned())
        })
        .await
    }

    async fn list(&self, partition: &str) -> Call<Vec<Item>> {
        self.call(["dynamodb:Query", "list configmaps"], None, |items| {
            let from = items.range((partition.to_owned(), String::new())..).map(|(_, item)| item);
            Ok(from.take_while(|item| item.partition == partition).cloned().collect())
        })
        .await
    }

    async fn put(&self, item: &Item, replacing: Option<&Revision>) -> Call<()> {
        self.call(
            ["dynamodb:PutItem", "update configmaps"],
            Some((&item.partition, &item.key)),
            |items| {
                let key = (item.partition.clone(), item.key.clone());
                if item.body.expose().len() > MOST_ITEM_BYTES {
                    return Err((Fault::Rejected, "the item is too large"));
                } else if !item
                    .may_replace(items.get(&key).map(|stored| &stored.revision), replacing)
                {
                    return Err(CONDITION_FAILED);
                }
                items.insert(key, item.clone());
                Ok(())
            },
        )
        .await
    }

    async fn delete(&self, partition: &str, key: &str, writer: &str) -> Call<()> {
        self.call(["dynamodb:DeleteItem", "delete configmaps"], Some((partition, key)), |items| {
            let key = (partition.to_owned(), key.to_owned());
            if items.get(&key).is_some_and(|stored| stored.revision.writer != writer) {
                return Err(CONDITION_FAILED);
            }
            items.remove(&key);
            Ok(())
        })
        .await
    }
}
