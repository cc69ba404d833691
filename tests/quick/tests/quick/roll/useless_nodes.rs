//! New nodes that are Ready, and cannot run what the old ones ran.

use super::*;
use noderoll_core::{
    Amount, Directive, Phase,
    kube::{Meta, Node, ZONE_LABEL},
};
use noderoll_ports::{
    Clock,
    cluster::{Edit, Subject},
};
use tokio::time::{sleep, timeout};

const LOST_LABEL: Flaw = Flaw::LosesLabel("pool");

fn labelled(nodes: u32, flaw: Flaw) -> World {
    let world = empty_world(0, Some(flaw));
    world.add_group(Group::new(WORKERS, nodes).label("pool", "general"));
    world
}

fn picky(replicas: u32) -> App {
    App::deployment("shop", replicas).select("pool", "general")
}

fn add_others(world: &World) {
    world.add_group(Group::new("others", 1).template(WORKERS, 1).label("pool", "general"));
}

/// Rolls, and expects a rollback before any pod has moved.
async fn assert_found_in_time(world: &World, code: Code, naming: &str) {
    let (old, harness) = (ids(world, WORKERS), DriverHarness::to_version(world, WORKERS, 2));
    assert_rolled_back(&harness.run().await, code, naming);
    assert_eq!((ids(world, WORKERS), world.account().pod_moves), (old, 0));
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_label_or_a_stuck_taint_is_found_before_any_drain() {
    for (flaw, code, naming) in [
        (LOST_LABEL, Code::PodPinned, "lacks the label pool=general"),
        (Flaw::StuckTaint("example.com/gate"), Code::PodPinned, "has the taint example.com/gate"),
        (
            Flaw::StuckTaint("efs.csi.aws.com/agent-not-ready"),
            Code::NodeNotJoined,
            "start-up taint",
        ),
    ] {
        let world = labelled(4, flaw);
        world.add_app(picky(4));
        assert_found_in_time(&world, code, naming).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_pod_on_the_last_node_is_enough() {
    let world = labelled(9, LOST_LABEL);
    world.add_app(App::deployment("web", 8).cpu(3000));
    world.add_app(picky(1));
    assert_found_in_time(&world, Code::PodPinned, "waive pod-pinned:Deployment/default/shop").await;
}

#[tokio::test(start_paused = true)]
async fn a_replica_in_another_group_does_not_hide_that_the_rest_have_no_place() {
    for app in [picky(3).one_per_node(), picky(3).cpu(5000), picky(3).host_port(80)] {
        let world = labelled(2, LOST_LABEL);
        add_others(&world);
        world.add_app(app);
        assert_found_in_time(&world, Code::PodPinned, "Deployment/default/shop").await;
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_that_no_pod_could_use_are_refused_until_that_is_waived() {
    let world = labelled(2, LOST_LABEL);
    world.add_app(picky(2));
    add_others(&world);
    assert_found_in_time(&world, Code::CanaryUnproven, "canary-unproven:AutoScalingGroup/workers")
        .await;

    let mut harness = DriverHarness::to_version(&world, WORKERS, 2);
    harness.drain.waivers =
        ["canary-unproven:AutoScalingGroup/workers".to_owned()].into_iter().collect();
    let outcome = harness.run().await;
    assert!(
        outcome.is_success() && outcome.cause.message.contains("No workload has run"),
        "{outcome}"
    );
    assert_eq!(ready(&world, "shop"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_waived_pod_is_given_up_and_no_other() {
    let world = labelled(3, LOST_LABEL);
    world.add_app(App::deployment("web", 3));
    world.add_app(picky(1));
    let mut harness = DriverHarness::to_version(&world, WORKERS, 2);
    let waivers = ["pod-pinned:Deployment/default/shop", "single-replica:Deployment/default/shop"];
    harness.drain.waivers = waivers.map(str::to_owned).into_iter().collect();
    assert_succeeded(&harness.run().await);
    assert_eq!((ready(&world, "web"), ready(&world, "shop")), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn smaller_nodes_are_refused_if_they_cannot_hold_the_pods() {
    let world = labelled(4, Flaw::LessRoom(50));
    world.add_app(App::deployment("web", 20).cpu(1000));
    assert_found_in_time(&world, Code::NoRoom, "The new nodes are smaller").await;

    let world = labelled(4, Flaw::LessRoom(50));
    world.add_app(App::deployment("web", 12).cpu(1000));
    assert_succeeded(&DriverHarness::to_version(&world, WORKERS, 2).run().await);
}

#[tokio::test(start_paused = true)]
async fn a_label_that_an_agent_adds_late_is_waited_for() {
    let world = labelled(1, LOST_LABEL);
    world.add_app(picky(2));
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    let outcome = harness.run_while(async {
        sleep(seconds(400)).await;
        let labels = [("pool".to_owned(), Some("general".to_owned()))].into();
        let edit = Edit { labels, ..Default::default() };
        world.edit(Subject::Node(&newest(&world).node_name), &edit);
    });
    assert_succeeded(&outcome.await);
    assert_eq!(ready(&world, "shop"), 2);
}

/// Karpenter's nodes may be of any kind, so only trying tells.
#[tokio::test(start_paused = true)]
async fn a_place_that_only_a_provisioner_could_supply_is_tried_while_the_old_node_is_kept() {
    for does_supply in [true, false] {
        let world = labelled(3, LOST_LABEL);
        world.add_app(App::deployment("web", 6));
        world.add_app(picky(2));
        let provisioned = |name: &str, pool: &str| {
            let labels = [("karpenter.sh/nodepool", "default"), ("pool", pool)].into();
            Node { meta: Meta { labels, ..Meta::named("", name) }, ready: true, ..Node::default() }
        };
        let mut spare = provisioned("spare", "other");
        spare.unschedulable = true;
        world.add_object(spare);
        let (old, harness) = (ids(&world, WORKERS), DriverHarness::to_version(&world, WORKERS, 2));
        let outcome = harness.run_while(async {
            while world.pods_of("shop").iter().all(|pod| pod.node.is_some()) {
                sleep(seconds(1)).await;
            }
            sleep(seconds(60)).await;
            if does_supply {
                world.add_object(provisioned("started", "general"));
            }
        });
        let outcome = outcome.await;
        assert_eq!((outcome.is_success(), ready(&world, "shop")), (does_supply, 2), "{outcome}");
        assert!(does_supply || ids(&world, WORKERS) == old);
    }
}

#[tokio::test(start_paused = true)]
async fn the_canary_is_given_the_only_pod_wherever_that_is() {
    for loaded in 0..3 {
        let world = empty_world(0, Some(Flaw::BreaksPods));
        world.add_group(Group::new(WORKERS, 3).zones(&["us-east-1a", "us-east-1b"]));
        let nodes = world.running(WORKERS);

        let cordon = |cordon| {
            let edit = Edit { cordon: Some(cordon), ..Default::default() };
            let others = nodes.iter().filter(|it| it.id != nodes[loaded].id);
            others.for_each(|it| world.edit(Subject::Node(&it.node_name), &edit));
        };
        cordon(true);
        world.add_app(App::deployment("solo", 1));
        cordon(false);
        let (old, harness) = (ids(&world, WORKERS), DriverHarness::to_version(&world, WORKERS, 2));
        assert_rolled_back(&harness.run().await, Code::PodNotReady, "Deployment/default/solo");
        assert_eq!((ids(&world, WORKERS), lowest_ready(&world, "solo")), (old, 1));
    }
}

/// The API never lets the only pod of such a budget be evicted while it is down.
#[tokio::test(start_paused = true)]
async fn a_budget_does_not_keep_a_broken_pod_on_the_node_that_breaks_it() {
    let world = labelled(1, Flaw::BreaksPods);
    world.add_app(App::stateful_set("db", 1).max_unavailable(1));
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_rolled_back(&harness.run().await, Code::PodNotReady, "Pod/default/db-0");
    assert_eq!((ready(&world, "db"), world.versions(WORKERS)), (1, vec![1]));
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn every_disk_gets_a_node_in_its_zone_whatever_the_surge() {
    for (nodes, surge) in [(4, None), (4, Some(1)), (3, Some(1)), (7, Some(2))] {
        let world = empty_world(0, None);
        world.add_group(Group::new(WORKERS, nodes));
        world.add_app(App::stateful_set("db", nodes).volume().one_per_node());
        let mut harness = DriverHarness::to_version(&world, WORKERS, 2);
        harness.settings.max_surge = surge.map(Amount::Count);
        assert_succeeded(&harness.run().await);
        assert_eq!(ready(&world, "db"), nodes as usize);
        assert_whole(&harness).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_node_of_a_disk_in_a_zone_without_capacity_is_never_drained() {
    let world = empty_world(0, None);
    world.add_group(Group::new(WORKERS, 3));
    world.add_app(App::stateful_set("db", 3).volume());
    world.exhaust_zone(WORKERS, "us-east-1c");
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_failed(&harness.run().await, Code::NoRoom, "no node that stays in us-east-1c has room");
    let kept = world.running(WORKERS).into_iter().find(|it| it.zone == "us-east-1c").unwrap();
    assert_eq!(count(&world, |it| *it == WorldEvent::Cordoned { instance: kept.id.clone() }), 0);
    assert_eq!(ready(&world, "db"), 3);
    assert_whole(&harness).await;
}

/// A drained node stays a domain with no pods, so the spread holds pods back until it is gone.
#[tokio::test(start_paused = true)]
async fn a_topology_spread_does_not_wait_for_the_node_that_is_kept() {
    for key in [ZONE_LABEL, "kubernetes.io/hostname"] {
        let world = empty_world(0, None);
        world.add_group(Group::new(WORKERS, 4));
        world.add_app(App::deployment("api", 9).spread_over(key));
        assert_succeeded(&DriverHarness::to_version(&world, WORKERS, 2).run().await);
        assert_eq!(ready(&world, "api"), 9);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_is_kept_for_a_workload_that_does_not_come_back_even_across_crashes() {
    let world = workers(6, None);
    let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(1));
    let mut home = String::new();
    let after_the_canary = async {
        harness.reaches(Phase::Replacing).await;
        // Its volume never leaves the old node.
        world.edit_timings(|timings| timings.volume_detach = seconds(86_400));

        world.add_app(
            App::stateful_set("db", 1).volume().cpu(2000).select(ZONE_LABEL, "us-east-1c"),
        );
        home = world.pods_of("db")[0].node.as_deref().unwrap().to_owned();
    };
    tokio::select! {
        biased;
        () = after_the_canary => {}
        outcome = harness.run() => panic!("{outcome}"),
    }
    let outcome = loop {
        if let Ok(outcome) = timeout(seconds(170), harness.run()).await {
            break outcome;
        }
    };
    assert_eq!(outcome.cause.code, Code::PodNotReady, "{outcome}");
    assert!(world.node(&home).is_some_and(|node| !node.unschedulable), "{outcome}");
}

#[tokio::test(start_paused = true)]
async fn a_stop_takes_away_a_bad_node_that_someone_elses_scale_up_brought() {
    let world = labelled(1, Flaw::BreaksPods);
    world.edit_group(WORKERS, |group| group.sizes.max = 5);
    world.add_app(App::deployment("web", 4));
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    let outcome = harness.run_while(async {
        harness.reaches(Phase::Canary).await;
        sleep(seconds(30)).await;
        world.trigger_policy(WORKERS, 1);
        sleep(seconds(300)).await;
        harness.direct(Directive::Stop { by: world.now() + seconds(700) });
    });
    assert_eq!(outcome.await.left_behind, []);
    assert_eq!((world.versions(WORKERS), ready(&world, "web")), (vec![1, 1], 4));
}
