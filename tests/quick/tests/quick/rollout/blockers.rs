//! What a managed update is told about the pods in its way.

use super::*;
use noderoll_core::rollout::HistoryEvent;
use noderoll_engine::preflight::blocker_now;
use noderoll_sim::world::{App, Managed, Settings, World};

fn ledger() -> App {
    App::deployment("ledger", 1).recreate().min_available(1)
}

/// https://github.com/DataDog/datadog-agent/issues/13207
#[tokio::test(start_paused = true)]
async fn a_closed_budget_is_refused_in_seconds_and_touches_nothing() {
    let (world, stack) = created().await;
    world.add_app(ledger());
    let deployed = stack.deploy(version("2")).await;
    assert_red(&deployed, &["default/ledger", "budget-never-allows"]);
    assert!(world.elapsed() < MINUTE / 6 && world.updates().is_empty());
}

#[tokio::test(start_paused = true)]
async fn past_preflight_the_blocker_is_shown_meanwhile_and_named_in_the_failure() {
    for leniency in [("Preflight", "warn"), ("Waive", "budget-never-allows")] {
        let (world, stack) = created().await;
        world.add_app(ledger());
        let deployed =
            stack.deploy(json!({"LaunchTemplateVersion": 2, leniency.0: leniency.1})).await;
        let names = ["Pod/default/ledger-", "PodDisruptionBudget/default/ledger"];
        assert_red(&deployed, &[&names[..], &["PodEvictionFailure"]].concat());

        let remote = stack.host("the test").remote();
        let history =
            remote.store.history(&remote.rollouts().await.unwrap().0[0].id).await.unwrap();
        assert!(history.iter().any(|entry| matches!(entry, HistoryEvent::Progress { progress, .. }
            if progress.total == 3 && progress.blocker.as_ref().is_some_and(|text| text.contains(names[1])))));
    }
}

#[tokio::test(start_paused = true)]
async fn the_blocker_is_found_on_any_node_of_a_large_group() {
    let world = World::new(Settings::default());
    world.add_template("workers", &["ami-1", "ami-2"]);
    world.add_managed(Managed::new("workers", 60).template("workers", 1));
    world.add_app(App::deployment("web", 120).max_unavailable(10));
    world.add_app(ledger());
    let host = world.pods_of("ledger")[0].node.clone().unwrap().to_string();
    let mut nodes: Vec<String> = world.nodes().iter().map(|it| it.meta.name.to_string()).collect();
    nodes.sort_by_key(|node| *node == host);
    let found = blocker_now(&*world.cluster(), &nodes, world.started()).await.unwrap().unwrap();
    assert!(found.message.contains(&format!("on Node/{host} is held by")), "{found}");
    assert!(world.count("list *") < 10);
}

#[tokio::test(start_paused = true)]
async fn a_single_replica_is_moved_ahead_of_eks_and_is_never_down() {
    let (world, stack) = created().await;
    world.add_app(App::deployment("ledger", 1).min_available(1));
    assert_green(&stack.deploy(version("2")).await);
    assert_comes_to_rest(&stack).await;
    assert_eq!((world.versions("workers"), world.pods_of("ledger").len()), (vec![2; 3], 1));
    assert_eq!(world.account().harms(), [] as [String; 0]);
}
