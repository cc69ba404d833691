//! The rollout table on DynamoDB.

use crate::{During, SdkConfig};
use async_trait::async_trait;
use aws_sdk_dynamodb::{
    Client,
    types::AttributeValue::{self, N, S},
};
use jiff::Timestamp;
use noderoll_core::Secret;
use noderoll_ports::{
    Call,
    stack::{Item, Revision, Table},
};
use std::{collections::HashMap, str::FromStr};

type Attributes = HashMap<String, AttributeValue>;

pub struct DynamoTable {
    client: Client,
    name: String,
}

impl DynamoTable {
    pub fn new(config: &SdkConfig, name: String) -> Self {
        Self { client: Client::new(config), name }
    }
}

#[async_trait]
impl Table for DynamoTable {
    async fn get(&self, partition: &str, key: &str) -> Call<Option<Item>> {
        let request = self.client.get_item().table_name(&self.name).consistent_read(true);
        let answer = request.set_key(Some(keys(partition, key))).send().await;
        Ok(answer.during("dynamodb:GetItem")?.item.as_ref().map(item))
    }

    async fn list(&self, partition: &str) -> Call<Vec<Item>> {
        let request = (self.client.query().table_name(&self.name).consistent_read(true))
            .key_condition_expression("pk = :partition")
            .expression_attribute_values(":partition", S(partition.to_owned()));
        let pages = request.into_paginator().items().send().try_collect().await;
        Ok(pages.during("dynamodb:Query")?.iter().map(item).collect())
    }

    async fn put(&self, item: &Item, replacing: Option<&Revision>) -> Call<()> {
        let (writer, serial) =
            (S(item.revision.writer.clone()), N(item.revision.serial.to_string()));
        let mut request = (self.client.put_item().table_name(&self.name))
            .set_item(Some(keys(&item.partition, &item.key)))
            .item("writer", writer.clone())
            .item("serial", serial.clone())
            .item("format", N(item.format.to_string()))
            .item("body", S(item.body.expose().to_owned()))
            .expression_attribute_names("#writer", "writer")
            .expression_attribute_names("#serial", "serial")
            .expression_attribute_values(":writer", writer)
            .expression_attribute_values(":serial", serial);
        if let Some(expires) = item.expires {
            request = request.item("expires", N(expires.as_second().to_string()));
        }
        let expected = match replacing {
            None => "attribute_not_exists(pk)",
            // A damaged item has no revision to compare, so it must still be without one.
            Some(old) if old.writer.is_empty() => {
                request = request
                    .expression_attribute_values(":text", S("S".to_owned()))
                    .expression_attribute_values(":number", S("N".to_owned()));
                "(attribute_exists(pk) AND NOT (attribute_type(#writer, :text) AND attribute_type(#serial, :number)))"
            }
            Some(old) => {
                request = request
                    .expression_attribute_values(":old_writer", S(old.writer.clone()))
                    .expression_attribute_values(":old_serial", N(old.serial.to_string()));
                "(#writer = :old_writer AND #serial = :old_serial)"
            }
        };
        let condition = format!("{expected} OR (#writer = :writer AND #serial <= :serial)");
        request.condition_expression(condition).send().await.during("dynamodb:PutItem").map(drop)
    }

    async fn delete(&self, partition: &str, key: &str, writer: &str) -> Call<()> {
        let request = (self.client.delete_item().table_name(&self.name))
            .set_key(Some(keys(partition, key)))
            .condition_expression("attribute_not_exists(pk) OR #writer = :writer")
            .expression_attribute_names("#writer", "writer")
            .expression_attribute_values(":writer", S(writer.to_owned()));
        request.send().await.during("dynamodb:DeleteItem").map(drop)
    }
}

fn keys(partition: &str, key: &str) -> Attributes {
    HashMap::from([
        ("pk".to_owned(), S(partition.to_owned())),
        ("sk".to_owned(), S(key.to_owned())),
    ])
}

/// An item that lacks attributes is still given, so that whoever cannot read it can name it.
fn item(attributes: &Attributes) -> Item {
    let text = |name| attributes.get(name).and_then(|value| value.as_s().ok()).cloned();
    let revision = text("writer").zip(number(attributes, "serial"));
    let (writer, serial) = revision.unwrap_or_default();
    Item {
        partition: text("pk").unwrap_or_default(),
        key: text("sk").unwrap_or_default(),
        revision: Revision { writer, serial },
        format: number(attributes, "format").unwrap_or_default(),
        body: Secret::new(text("body").unwrap_or_default()),
        expires: number(attributes, "expires")
            .and_then(|second| Timestamp::from_second(second).ok()),
    }
}

fn number<T: FromStr>(attributes: &Attributes, name: &str) -> Option<T> {
    attributes.get(name)?.as_n().ok()?.parse().ok()
}
