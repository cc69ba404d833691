//! Pods that nothing would bring back, and workloads that would go down.

use super::*;
use noderoll_core::{Amount, kube::Strategy};
use noderoll_sim::world::{Flaw, TemplateSpec};

fn batch_pod() -> App {
    with_spec(App::bare("report"), json!({"restartPolicy": "Never"}))
}

fn with_scratch(app: App) -> App {
    with_spec(app, json!({"volumes": [{"name": "tmp", "emptyDir": {}}]}))
}

#[tokio::test(start_paused = true)]
async fn a_bare_pod_that_never_ends_blocks_until_the_printed_waiver_is_given() {
    const WAIVER: &str = "bare-pod:Pod/default/shell";
    for world in both_kinds(2) {
        world.add_app(App::bare("shell"));
        assert_refused(&world, &roll(&world, json!({})).await, "bare-pod", &[WAIVER]);
        assert_rolled(&world, &roll(&world, json!({"Waive": WAIVER})).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiver_or_an_annotation_spares_only_its_own_object() {
    let world = self_managed(2);
    world.add_app(App::bare("marked").annotate("noderoll.io/waive", "no-room, bare-pod"));
    world.add_app(App::bare("named"));
    world.add_app(App::bare("precious"));
    let named = "bare-pod:Pod/default/named";
    let deployed = roll(&world, json!({"Waive": named})).await;
    assert_refused(&world, &deployed, "bare-pod", &["bare-pod:Pod/default/precious"]);
    assert!(!deployed.reason.contains("marked") && !deployed.reason.contains("named"));
    let both = format!("{named},bare-pod:Pod/default/precious");
    assert_rolled(&world, &roll(&world, json!({"Waive": both})).await);
}

#[tokio::test(start_paused = true)]
async fn a_bare_pod_that_ends_by_itself_is_waited_for() {
    let world = self_managed(1);
    world.add_app(batch_pod());
    let finish = async {
        sleep(seconds(600)).await;
        let pods = world.pods_of("report");
        assert!(pods.len() == 1 && !pods[0].is_terminating(), "it was evicted");
        world.finish_pod(&pods[0]);
    };
    assert_rolled(&world, &tokio::join!(roll(&world, json!({})), finish).0);
}

#[tokio::test(start_paused = true)]
async fn a_wish_that_eks_would_not_honour_blocks_a_managed_group() {
    let held = App::deployment("web", 2).annotate("karpenter.sh/do-not-disrupt", "true");
    for (app, settings, code, object) in [
        (batch_pod(), json!({}), "bare-pod", "Pod/default/report"),
        (held, json!({}), "do-not-disrupt", "Deployment/default/web"),
        (
            with_scratch(App::deployment("web", 2)),
            json!({"EmptyDirPods": "wait"}),
            "local-data",
            "Deployment/default/web",
        ),
    ] {
        let world = managed(2);
        world.add_app(app);
        assert_refused(&world, &roll(&world, settings).await, code, &[&format!("{code}:{object}")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiver_for_a_deployment_lets_the_drain_evict_its_scratch_data() {
    let world = self_managed(2);
    world.add_app(with_scratch(App::deployment("web", 2)));
    let settings = json!({"EmptyDirPods": "wait", "Waive": "local-data:Deployment/default/web"});
    assert_rolled(&world, &roll(&world, settings).await);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_tied_to_its_node_blocks() {
    for by_selector in [true, false] {
        let world = self_managed(2);
        let (node, app) = (world.nodes()[0].meta.name.clone(), App::deployment("tied", 1));
        let (app, code) = match by_selector {
            true => (app.select("kubernetes.io/hostname", &node), "pod-pinned"),
            false => (app.on_node(&node), "pod-returns"),
        };
        world.add_app(app);
        let waiver = format!("{code}:Deployment/default/tied");
        assert_refused(&world, &roll(&world, json!({})).await, code, &[&waiver]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_workload_loses_its_last_ready_pod_whether_its_pods_share_a_node_or_a_wave() {
    for (nodes, surge) in [(1, "1"), (3, "3"), (6, "6")] {
        let world = self_managed(nodes);
        world.add_app(with_scratch(App::deployment("controller", 1)));
        world.add_app(App::stateful_set("cache", 2));
        world.add_app(App::deployment("loose", 2).max_unavailable(2));
        (0..4).for_each(|n| world.add_app(App::deployment(&format!("web-{n}"), 2)));
        assert_rolled(&world, &roll(&world, json!({"MaxSurge": surge})).await);
        sleep(seconds(60)).await;
        for workload in world.account().workloads {
            assert!(workload.lowest_ready >= 1, "{nodes} nodes: {workload:?}");
            assert_eq!(workload.ready, workload.desired, "{workload:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_single_replica_that_may_not_run_twice_is_evicted_and_named() {
    let no_surge =
        Strategy::Rolling { max_surge: Amount::Count(0), max_unavailable: Amount::Count(1) };
    for (strategy, settings) in [
        (no_surge, json!({"MoveSingleReplicas": "true"})),
        (no_surge, json!({})),
        (Strategy::Recreate, json!({})),
    ] {
        let world = self_managed(1);
        world.add_app(App::deployment("solo", 1).strategy(strategy));
        let deployed = roll(&world, settings).await;
        assert_rolled(&world, &deployed);
        assert_eq!(world.count("patch deployments"), 0);
        assert_names(&deployed, "single-replica", &["Deployment/default/solo"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_only_ready_pod_of_a_sick_workload_stays_until_it_is_waived() {
    const WAIVER: &str = "last-ready-pod:Deployment/default/web";
    let world = self_managed(1);
    world.add_app(App::deployment("web", 2).cpu(5000));
    world.add_app(App::deployment("filler", 1).recreate().cpu(2000));
    let pinned = json!({"DrainTimeoutSeconds": "60", "MaxSurge": "0"});
    let deployed = roll(&world, pinned).await;
    assert_red(&deployed, "drain-blocked", &[WAIVER]);
    assert_eq!(lowest_ready(&world, "Deployment/default/web"), 1);
    assert_rolled(&world, &roll(&world, json!({"MaxSurge": "0", "Waive": WAIVER})).await);
}

fn crashing(nodes: u32, after: u64) -> World {
    let world = World::new(Settings::default());
    world.add_template(WORKERS, &["ami-1"]);
    let flaw = Flaw::CrashesPods(seconds(after));
    world.add_template_version(WORKERS, TemplateSpec::image("ami-2").flawed(flaw));
    world.add_group(Group::new(WORKERS, nodes));
    world.add_app(App::deployment("web", 2 * nodes).max_unavailable(1));
    world
}

#[tokio::test(start_paused = true)]
async fn an_image_whose_pods_crash_soon_after_they_start_is_rolled_back() {
    for (after, settings) in
        [(20, json!({})), (55, json!({})), (200, json!({"BakeSeconds": "300"}))]
    {
        let world = crashing(3, after);
        let old: Vec<_> = world.running(WORKERS).into_iter().map(|machine| machine.id).collect();
        let deployed = roll(&world, settings).await;
        assert!(
            !deployed.succeeded() && deployed.reason.contains("Pod/default/web-"),
            "{deployed:#?}"
        );
        assert_eq!(Vec::from_iter(world.running(WORKERS).into_iter().map(|m| m.id)), old);
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_that_outlasts_the_bake_is_not_hidden_by_its_youngest_pods() {
    for after in [20, 25, 30, 40, 50] {
        let world = crashing(12, after);
        world.edit_timings(|timings| {
            (timings.boot, timings.pod_start, timings.pod_stop) =
                (seconds(6), seconds(1), seconds(1));
        });
        let deployed = roll(&world, json!({"BakeSeconds": "0", "MaxSurge": "2"})).await;
        assert_red(&deployed, "pod-not-ready", &["Pod/default/web-"]);
    }
}

#[tokio::test(start_paused = true)]
async fn pods_that_keep_starting_on_the_canary_do_not_count_against_it() {
    use noderoll_ports::cluster::{Edit, Subject};
    let world = self_managed(3);
    world.add_app(App::deployment("web", 6));
    let autoscaler = async {
        for replicas in 7..30 {
            sleep(seconds(25)).await;
            let edit = Edit { replicas: Some(replicas), ..Edit::default() };
            world.edit(Subject::Deployment { namespace: "default", name: "web" }, &edit);
        }
    };
    let baked = roll(&world, json!({"BakeSeconds": "60"}));
    assert_rolled(&world, &tokio::join!(baked, autoscaler).0);
}
