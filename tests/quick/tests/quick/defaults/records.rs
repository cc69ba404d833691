//! A record that cannot be read is an error that names it, never an absence.

use super::*;
use noderoll_core::Secret;
use noderoll_ports::stack::{Item, Revision};

/// What is left of an item that lost every attribute but its keys.
fn keys_only(partition: &str, key: &str) -> Item {
    Item {
        partition: partition.into(),
        key: key.into(),
        revision: Revision { writer: String::new(), serial: 0 },
        format: 0,
        body: Secret::new(""),
        expires: None,
    }
}

/// Deploys, and damages the rollout's record once `ready` holds. Gives the rollout's id too.
async fn damaged(
    stack: &Stack,
    settings: Value,
    ready: impl Fn() -> bool,
    damage: impl Fn(Item) -> Item,
) -> (Deployment, String) {
    let strike = async {
        until(ready).await;
        let record = stack.items().into_iter().find(|item| item.partition == "open").unwrap();
        stack.running().iter().for_each(|name| stack.crash(name));
        stack.insert_item(damage(record.clone()));
        record.key
    };
    tokio::join!(stack.deploy(to_version_2(stack.world(), settings)), strike)
}

#[tokio::test(start_paused = true)]
async fn a_damaged_record_fails_the_stack_by_name_and_the_group_is_put_back() {
    let damages: [fn(Item) -> Item; 2] = [
        |item| Item { body: Secret::new("{\"id\":"), ..item },
        |item| keys_only(&item.partition, &item.key),
    ];
    for (damage, launched) in damages.into_iter().flat_map(|damage| [(damage, 1), (damage, 3)]) {
        let world = self_managed(6);
        world.add_app(App::deployment("web", 12).max_unavailable(1));
        let (stack, before) = (Stack::new(&world), world.group(WORKERS));
        let surged = || world.machines().len() >= 6 + launched;
        let (deployed, id) = damaged(&stack, json!({}), surged, damage).await;
        assert_red(&deployed, "record-unreadable", &[&format!("open/{id}")]);

        sleep(seconds(600)).await;
        let after = world.group(WORKERS);
        assert_eq!(
            (after.sizes, after.suspended, after.source),
            (before.sizes, before.suspended, before.source)
        );
        assert!(world.nodes().iter().all(|node| node.taints.is_empty() && !node.unschedulable));
        assert_eq!(world.account().harms(), [""; 0]);
        assert!(!stack.schedule_is_on());
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_in_a_newer_format_fails_the_stack_and_is_left_as_it_is() {
    let world = managed(3);
    let stack = Stack::new(&world);
    let begun = || world.machines().len() > 3;
    let (deployed, id) =
        damaged(&stack, json!({}), begun, |item| Item { format: 99, ..item }).await;
    assert_red(&deployed, "record-unreadable", &[&format!("open/{id}")]);
    assert!(stack.items().iter().any(|item| item.partition == "open" && item.format == 99));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_request_to_pause_or_stop_stops_the_rollout() {
    let world = self_managed(6);
    let stack = Stack::new(&world);
    let surged = || world.machines().len() > 6;
    let (deployed, id) =
        damaged(&stack, json!({}), surged, |item| keys_only("control", &item.key)).await;
    assert_red(&deployed, "record-unreadable", &[&format!("control/{id}")]);
    assert_eq!(world.group(WORKERS).sizes.desired, 6);
}

#[tokio::test(start_paused = true)]
async fn a_stray_item_fails_no_other_rollout() {
    let world = self_managed(2);
    let stack = Stack::new(&world);
    ["open", "done", "requests"]
        .iter()
        .for_each(|partition| stack.insert_item(keys_only(partition, "stray")));
    assert_rolled(&world, &stack.deploy(to_version_2(&world, json!({}))).await);
    assert!(stack.delete().await.succeeded());
}
