//! What a managed update is told about the pods in its way.

use super::*;
use noderoll_core::{Progress, kube::Pod, rollout::HistoryEvent};
use noderoll_engine::preflight::blocker_now;
use noderoll_ports::Clock;
use noderoll_sim::world::{App, Group, Managed, Settings, World};
use std::sync::Arc;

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
            remote.store.history(&remote.store.rollouts().await.unwrap().0[0].id).await.unwrap();
        let names_the_budget = |entry: &HistoryEvent| match entry {
            HistoryEvent::Progress { progress, .. } => {
                let blocker = progress.blocker.as_deref().unwrap_or_default();
                progress.total == 3 && blocker.contains(names[1])
            }
            HistoryEvent::Node { .. } => false,
        };
        assert!(history.iter().any(names_the_budget));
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

/// Makes one pod of `web` unready, and gives its name.
fn crash_a_pod(world: &World) -> String {
    let pod = world.pods_of("web").into_iter().rfind(|pod| pod.is_healthy()).unwrap();
    world.set_pod_ready(&pod, false);
    pod.reference()
}

fn stored_progress(stack: &Stack) -> Progress {
    stack.open_records().remove(0).progress
}

#[tokio::test(start_paused = true)]
async fn a_managed_groups_blocker_is_stored_within_12_seconds_at_any_size_and_outlasts_a_hand_over()
{
    for nodes in [20, 1200] {
        let world = World::new(Settings::default());
        world.add_template("workers", &["ami-1", "ami-2"]);
        world.add_managed(Managed::new("workers", nodes).template("workers", 1));
        world.add_app(App::deployment("web", 3).max_unavailable(1));
        let stack = Stack::new(&world);
        let watch = async {
            let is_cordoned =
                |pod: &Pod| world.node(pod.node.as_ref().unwrap()).unwrap().unschedulable;
            let is_ripe = |pods: Vec<Arc<Pod>>| {
                pods.iter().all(|pod| pod.is_healthy())
                    && pods.iter().filter(|pod| is_cordoned(pod)).count() > 1
            };
            while !is_ripe(world.pods_of("web")) {
                sleep(Duration::from_millis(500)).await;
            }
            let sick = crash_a_pod(&world);
            sleep(Duration::from_secs(12)).await;
            let first = stored_progress(&stack);
            assert!(
                first.blocker.as_ref().is_some_and(|it| it.contains(&format!("because {sick}"))),
                "{first:?}"
            );
            assert!(first.gives_up_at > Some(world.now() + 14 * MINUTE));
            if nodes == 20 {
                stack.running().iter().for_each(|name| stack.crash(name));
                for _ in 0..300 {
                    sleep(Duration::from_secs(1)).await;
                    assert_eq!(stored_progress(&stack).blocker, first.blocker);
                }
            }
            assert!(!stack.running().is_empty());
        };
        let changes = json!({
            "NodeGroups": "workers",
            "LaunchTemplateVersion": 2,
            "MaxUnavailable": nodes.div_ceil(100),
        });
        tokio::select! {
            biased;
            () = watch => {}
            ended = stack.deploy(changes) => panic!("{ended:#?}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_pod_that_closed_a_budget_is_named_meanwhile_and_in_the_failure() {
    for group in ["NodeGroups", "AutoScalingGroups"] {
        let world = World::new(Settings::default());
        world.add_template("pool", &["ami-1", "ami-2"]);
        match group {
            "NodeGroups" => drop(world.add_managed(Managed::new("pool", 1).template("pool", 1))),
            _ => world.add_group(Group::new("pool", 1).template("pool", 1)),
        }
        // Two pods are down, so the budget keeps those too.
        world.add_app(App::deployment("web", 3).max_unavailable(1));
        let (stack, mut sick) = (Stack::new(&world), [crash_a_pod(&world), crash_a_pod(&world)]);
        sick.sort();
        let because =
            |text: &str| text.contains(&format!("because {}", sick[0])) && text.contains(&sick[1]);
        let mut promised = None;
        let watch = async {
            sleep(10 * MINUTE).await;
            let progress = stored_progress(&stack);
            assert!(progress.blocker.as_deref().is_some_and(because), "{progress:?}");
            promised = progress.gives_up_at;
        };
        let deployed =
            deploy_while(&stack, json!({group: "pool", "LaunchTemplateVersion": 2}), watch).await;
        assert!(because(&deployed.reason), "{deployed:#?}");
        let error = deployed.decided.duration_since(promised.unwrap()).abs();
        assert!(error.as_secs() < 120, "{group}: {error:#}");
    }
}
