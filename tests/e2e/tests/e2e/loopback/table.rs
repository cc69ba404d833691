//! The table's conditions, on a DynamoDB that we did not write.

use noderoll_aws::stack::DynamoTable;
use noderoll_core::Secret;
use noderoll_harness::stack::Ministack;
use noderoll_ports::{
    Fault,
    stack::{Item, Revision, Table},
};

pub fn item(key: &str, writer: &str, serial: u64) -> Item {
    Item {
        partition: "open".to_owned(),
        key: key.to_owned(),
        revision: Revision { writer: writer.to_owned(), serial },
        format: 1,
        body: Secret::new("x".repeat(300_000)),
        expires: Some("2099-01-01T00:00:00Z".parse().unwrap()),
    }
}

#[tokio::test]
async fn writes_are_conditional_and_safe_to_repeat_and_listings_cover_every_page() {
    let ministack = Ministack::start(&[]).await.unwrap();
    ministack.bare_resources().await.unwrap();
    assert_keeps_the_contract(&DynamoTable::new(&ministack.config(), "rollouts".to_owned())).await;
}

pub async fn assert_keeps_the_contract(table: &dyn Table) {
    let put = async |writer, serial, replacing: Option<(&str, u64)>| {
        let replacing = replacing.map(|(writer, serial)| item("a", writer, serial).revision);
        table.put(&item("a", writer, serial), replacing.as_ref()).await.map_err(|error| error.fault)
    };
    let refused = Err(Fault::Conflict);

    assert_eq!(put("first", 1, None).await, Ok(()));
    assert_eq!(put("first", 1, None).await, Ok(()), "a repeat after a lost reply");
    assert_eq!(put("second", 1, None).await, refused);
    assert_eq!(put("first", 3, None).await, Ok(()));
    assert_eq!(put("first", 2, None).await, refused, "an overtaken write");
    assert_eq!(
        put("second", 1, Some(("first", 1))).await,
        refused,
        "a takeover from an old reading"
    );
    assert_eq!(put("second", 1, Some(("first", 3))).await, Ok(()));
    assert_eq!(put("first", 4, None).await, refused, "a writer that lost its lease");
    assert_eq!(table.get("open", "a").await, Ok(Some(item("a", "second", 1))));

    assert_eq!(table.delete("open", "a", "first").await.map_err(|error| error.fault), refused);
    for _ in 0..2 {
        assert_eq!(table.delete("open", "a", "second").await, Ok(()));
    }
    assert_eq!(put("second", 2, Some(("first", 3))).await, refused, "a write after the close");

    let keys = ["b", "c", "d", "e", "f", "g"];
    for key in keys {
        table.put(&item(key, "first", 1), None).await.unwrap();
    }
    assert_eq!(
        table.list("open").await.unwrap().iter().map(|item| &item.key).collect::<Vec<_>>(),
        keys
    );
}

#[tokio::test]
async fn an_item_with_only_its_keys_is_listed_and_can_be_replaced_once() {
    use aws_sdk_dynamodb::types::AttributeValue::S;
    let ministack = Ministack::start(&[]).await.unwrap();
    ministack.bare_resources().await.unwrap();
    let put = aws_sdk_dynamodb::Client::new(&ministack.config()).put_item().table_name("rollouts");
    put.item("pk", S("open".into())).item("sk", S("a".into())).send().await.unwrap();
    let table = DynamoTable::new(&ministack.config(), "rollouts".to_owned());
    let stray = table.list("open").await.unwrap().remove(0);
    assert_eq!((&*stray.key, stray.format), ("a", 0));
    for (writer, expected) in [("first", Ok(())), ("second", Err(Fault::Conflict))] {
        let put = table.put(&item("a", writer, 0), Some(&stray.revision)).await;
        assert_eq!(put.map_err(|error| error.fault), expected);
    }
}
