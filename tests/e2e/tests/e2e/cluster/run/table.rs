//! The table's conditions, on real ConfigMaps.

use crate::loopback::table::{assert_keeps_the_contract, item};
use anyhow::Result;
use futures::future::join_all;
use noderoll_core::Secret;
use noderoll_harness::kubernetes::{Kubernetes, Options, User};
use noderoll_kubernetes::{cluster::ConfigMapTable, connect::Connection};
use noderoll_ports::stack::{Item, Table};

#[tokio::test]
async fn config_maps_keep_the_tables_contract_also_in_a_race_and_expire() -> Result<()> {
    let harness = Kubernetes::start(Options { api_only: true, ..Options::default() }).await?;
    let table = ConfigMapTable::new(&Connection::like_kubectl(
        Some(&harness.kubeconfig(User::Admin)),
        None,
    )?);
    assert_keeps_the_contract(&table).await;

    let small = |key: &str, writer: &str| Item {
        partition: "history/a b".to_owned(),
        body: Secret::new(String::new()),
        ..item(key, writer, 0)
    };
    let mut replacing = None;
    for round in 0..2 {
        let rivals: Vec<Item> =
            (0..8).map(|rival| small("a,b=c/\u{e9}", &format!("{round}-{rival}"))).collect();
        let results = join_all(rivals.iter().map(|it| table.put(it, replacing.as_ref()))).await;
        let winners: Vec<&Item> =
            rivals.iter().zip(results).filter(|(_, it)| it.is_ok()).map(|(it, _)| it).collect();
        assert_eq!(winners, table.list("history/a b").await?.iter().collect::<Vec<_>>());
        replacing = Some(winners[0].revision.clone());
    }

    for number in 0..120 {
        let expires = (number > 0).then(|| jiff::Timestamp::from_second(number)).transpose()?;
        table.put(&Item { expires, ..small(&number.to_string(), "first") }, None).await?;
    }
    assert_eq!(table.list("history/a b").await?.len(), 121, "more than a page");
    table.delete_expired(jiff::Timestamp::from_second(119)?).await?;
    let kept: Vec<String> = table.list("history/a b").await?.into_iter().map(|it| it.key).collect();
    assert_eq!(kept, ["0", "119", "a,b=c/\u{e9}"]);
    Ok(())
}
