//! Every change that starts a rollout gets the long wait, whatever became of the WaitCondition.

use super::*;
use noderoll_core::Minor;
use noderoll_ports::Clock;
use noderoll_sim::world::{Script, Trouble};

#[track_caller]
fn assert_waited(world: &World, deployed: &Deployment) {
    assert_green(deployed);
    let finished = world.updates().pop().unwrap().finished;
    assert!(finished.is_some_and(|at| at <= deployed.decided), "{deployed:#?}");
}

#[tokio::test(start_paused = true)]
async fn any_change_of_target_is_waited_for_through_ten_hours() {
    let (world, stack) = created().await;
    world.edit_cluster(|cluster| cluster.version = Minor(35));
    world.publish_release("1.34.3-20261210");
    for change in [
        version("11"),
        json!({"NodeGroups": "workers:12"}),
        json!({"ReleaseVersion": "1.34.3-20261210"}),
        json!({"ReleaseVersion": "", "KubernetesVersion": "1.35"}),
    ] {
        world.script_update("workers", Script::stall_after(1, 600 * MINUTE));
        let deployed = stack.deploy(change).await;
        assert_waited(&world, &deployed);
        assert!(
            deployed.signal.is_none() && deployed.reason.contains("workers runs"),
            "{deployed:#?}"
        );
    }
    assert_eq!(requests(&world).len(), 4);
    assert_comes_to_rest(&stack).await;
    assert!(stack.items().iter().all(|item| item.partition != "links"));
}

#[tokio::test(start_paused = true)]
async fn a_late_link_fails_with_the_reason_and_its_rollback_does_not() {
    let (world, stack) = created().await;
    stack.shorten_links(1);
    assert_green(&stack.deploy(version("11")).await);
    world.script_update("workers", Script::fail_after(2, "NodeCreationFailure", "no"));
    assert_red(&stack.deploy(json!({"NodeGroups": "workers:3"})).await, &["NodeCreationFailure"]);
    assert_comes_to_rest(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn the_last_link_never_turns_green_in_place_of_a_verdict() {
    let (world, stack) = created().await;
    stack.shorten_links(1);
    world.script_update("workers", Script::stall_after(1, 300 * MINUTE));
    assert_red(&stack.deploy(version("11")).await, &["did not answer in time"]);
}

#[tokio::test(start_paused = true)]
async fn a_link_hands_on_after_an_outage_of_the_table() {
    let (world, stack) = created().await;
    world.script_update("workers", Script::stall_after(1, 70 * MINUTE));
    let outage = async {
        sleep(49 * MINUTE).await;
        world.inject(Trouble::outage("dynamodb:*").lasting(6 * MINUTE));
    };
    assert_waited(&world, &deploy_while(&stack, version("11"), outage).await);
}

/// A stack at version 1 whose update to 2 has failed halfway, and was not rolled back.
async fn failed_in_place(chain: &str) -> (World, Stack) {
    let (world, stack) = created().await;
    stack.disable_rollback();
    world.script_update("workers", Script::fail_after(1, "Unknown", "no"));
    let failed = stack.deploy(json!({"LaunchTemplateVersion": "2", "WaitChain": chain})).await;
    assert_eq!(failed.status, "UPDATE_FAILED");
    (world, stack)
}

#[tokio::test(start_paused = true)]
async fn going_back_without_a_rollback_does_not_trust_the_old_wait_condition() {
    for chain in ["true", "false"] {
        let (world, stack) = failed_in_place(chain).await;
        assert_waited(&world, &stack.deploy(version("1")).await);
        assert!(world.versions("workers").iter().all(|version| *version == 1));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_rollback_any_change_tries_the_failed_target_again() {
    for chain in ["true", "false"] {
        let (world, stack) = failed_in_place(chain).await;
        assert_waited(&world, &stack.deploy(json!({"Force": "true"})).await);
        assert!(world.versions("workers").iter().all(|version| *version == 2));
        assert_green(&stack.deploy(json!({"Force": "false"})).await);
        assert_eq!(requests(&world).len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_link_hears_at_once_that_the_record_is_in_a_newer_format() {
    let (world, stack) = created().await;
    world.script_update("workers", Script::stall_after(1, 300 * MINUTE));
    let rewrite = async {
        sleep(5 * MINUTE).await;
        let mut open = stack.items().into_iter().find(|item| item.partition == "open").unwrap();
        (open.format, open.revision.writer) = (open.format + 1, "newer".to_owned());
        stack.insert_item(open);
    };
    let began = world.now();
    let deployed = deploy_while(&stack, version("11"), rewrite).await;
    assert!(deployed.reason.contains("newer noderoll"), "{deployed:#?}");
    assert!(deployed.decided < began + 30 * MINUTE, "{deployed:#?}");
}
