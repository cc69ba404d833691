//! Notices that leave time: a few nodes at once, only into room, and released when it is over.

use super::*;
use noderoll_core::{
    Amount, Phase,
    kube::{Effect, Meta, Pdb, Selector, Taint, ZONE_LABEL},
};
use noderoll_quick::{harness::DriverHarness, kops::MASTERS};

const HOUR: u64 = 3600;

/// Eight workers, each with two pods of `millis`.
async fn pool(millis: u64) -> (Scene, Vec<Machine>) {
    let world = kops_world(world::Settings::default(), 8);
    let add_taints = vec![Taint::new("master", "", Effect::NoSchedule)];
    world.edit(
        Subject::Node(&world.running(MASTERS)[0].node_name),
        &Edit { add_taints, ..Edit::default() },
    );
    world.add_app(App::deployment("web", 16).cpu(millis));
    sleep(seconds(600)).await;
    let machines = world.running(WORKERS);
    (Scene { stack: Stack::new(&world), node: machines[0].clone(), world }, machines)
}

fn ids(machines: &[Machine]) -> Vec<&str> {
    machines.iter().map(|machine| machine.id.as_str()).collect()
}

impl Scene {
    fn cordoned(&self) -> usize {
        self.world.nodes().iter().filter(|node| node.unschedulable).count()
    }

    /// Lets time pass, and gives the most nodes that were being drained and pods that had no node.
    async fn watch(&self, time: u64) -> (usize, usize) {
        let mut most = (0, 0);
        for _ in 0..time * 2 {
            let pods = self.world.pods_of("web");
            let has_pod = |name: &str| pods.iter().any(|it| it.is_on(name) && !it.is_terminating());
            let nodes = self.world.nodes();
            let draining =
                nodes.iter().filter(|node| node.unschedulable && has_pod(&node.meta.name));
            let unplaceable = pods.iter().filter(|pod| pod.node.is_none());
            most = (most.0.max(draining.count()), most.1.max(unplaceable.count()));
            sleep(Duration::from_millis(500)).await;
        }
        most
    }
}

#[tokio::test(start_paused = true)]
async fn many_notices_take_two_nodes_at_a_time() {
    for is_rebalance in [true, false] {
        let (scene, machines) = pool(100).await;
        scene.world.add_budget(Pdb {
            meta: Meta::named("default", "web"),
            selector: Some(Selector::of([("app", "web")])),
            max_unavailable: Some(Amount::Count(1)),
            ..Default::default()
        });
        let (ids, now) = (ids(&machines[..6]), scene.world.now());
        let rebalances = ids.iter().map(|id| events::rebalance(id, now)).collect();
        scene
            .deliver(&if is_rebalance { rebalances } else { vec![events::scheduled(&ids, now)] })
            .await;
        assert_eq!((scene.watch(300).await, scene.cordoned()), ((2, 0), 6));
        assert_eq!(scene.world.account().most_moves, 1, "no pod went to a node with a notice");
    }
}

#[tokio::test(start_paused = true)]
async fn a_recommendation_for_a_whole_pool_strands_no_pod() {
    for (warned, drained) in [(8, 0), (6, 2)] {
        let (scene, machines) = pool(1900).await;
        let now = scene.world.now();
        let notices: Vec<_> =
            machines[..warned].iter().map(|it| events::rebalance(&it.id, now)).collect();
        scene.deliver(&notices).await;
        assert_eq!((scene.watch(1100).await.1, scene.cordoned()), (0, drained));
        assert!(scene.stack.open_records().is_empty() && !scene.stack.schedule_is_on());
        let put_off = scene.world.events().into_iter().filter(|it| it.reason == "DrainPutOff");
        assert_eq!(put_off.count(), warned - drained);
    }
}

#[tokio::test(start_paused = true)]
async fn the_only_node_of_a_zone_keeps_the_pods_that_are_spread_over_zones() {
    let world = kops_world(world::Settings::default(), 3);
    world.add_app(App::deployment("api", 9).spread_over(ZONE_LABEL));
    sleep(seconds(600)).await;
    let master = world.running(MASTERS).remove(0);
    let node = world.running(WORKERS).into_iter().find(|it| it.zone != master.zone).unwrap();
    let scene = Scene { stack: Stack::new(&world), node, world };
    scene.deliver(&[events::rebalance(&scene.node.id, scene.world.now())]).await;
    sleep(seconds(1100)).await;
    assert_eq!((scene.cordoned(), scene.world.account().pod_moves), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn maintenance_that_finds_no_room_is_tried_daily_and_drained_before_it_starts() {
    let (scene, machines) = pool(3900).await;
    let (world, now) = (&scene.world, scene.world.now());
    scene
        .deliver(&[events::health(
            &ids(&machines[..1]),
            now,
            now + seconds(5 * 24 * HOUR),
            "upcoming",
        )])
        .await;
    for day in 0..3 {
        sleep(seconds(22 * HOUR)).await;
        assert_eq!((scene.cordoned(), scene.stack.schedule_is_on()), (0, false), "day {day}");
    }
    sleep(world.until(now + seconds(5 * 24 * HOUR - HOUR))).await;
    assert_eq!(scene.cordoned(), 0);
    sleep(seconds(HOUR - 240)).await;
    assert!(world.pods_on(&scene.node.node_name).iter().all(|pod| pod.is_daemon()));
}

#[tokio::test(start_paused = true)]
async fn a_node_returns_to_service_after_a_reboot_or_a_stay_in_a_warm_pool() {
    let (scene, machines) = pool(100).await;
    let (world, ids) = (&scene.world, ids(&machines));
    let before = world.nodes();
    scene
        .deliver(&[
            events::scheduled(&ids[..2], world.now()),
            events::rebalance(ids[1], world.now()),
        ])
        .await;
    sleep(seconds(120)).await;
    scene.deliver(&[events::health(&ids[..2], world.now(), world.now(), "closed")]).await;
    assert_eq!(
        [0, 1].map(|at| scene.is_cordoned(&machines[at])),
        [false, true],
        "one is still at risk"
    );

    scene.deliver(&[events::reused(ids[1], world.now() - seconds(600))]).await;
    assert!(scene.is_cordoned(&machines[1]), "that was an earlier return");
    scene.deliver(&[events::reused(ids[1], world.now())]).await;
    for (was, is) in before.iter().zip(world.nodes()) {
        assert_eq!(
            (&was.taints, &was.meta.labels, &was.meta.annotations),
            (&is.taints, &is.meta.labels, &is.meta.annotations)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_node_with_a_notice_counts_while_it_is_open_and_is_replaced_once_closed() {
    for (reaction, phase) in
        [("drain", Phase::Replacing), ("cordon", Phase::Replacing), ("cordon", Phase::Baking)]
    {
        let (scene, machines) = pool(100).await;
        let world = &scene.world;
        let version = world.add_template_version(WORKERS, world::TemplateSpec::image("ami-next"));
        let harness = DriverHarness::to_version(world, WORKERS, version);
        let mut warned = String::new();
        let outcome = harness.run_while(async {
            harness.reaches(phase).await;
            warned = world
                .running(WORKERS)
                .into_iter()
                .find(|it| !ids(&machines).contains(&&*it.id))
                .unwrap()
                .id;
            scene
                .deliver_with(
                    &[("ON_REBALANCE", reaction)],
                    &[events::rebalance(&warned, world.now())],
                )
                .await;
        });
        let outcome = outcome.await;
        assert!(outcome.is_success() && world.elapsed() < seconds(2400), "{outcome}");
        assert_eq!(world.versions(WORKERS), [version; 8]);
        let stays = ids(&world.running(WORKERS)).contains(&&*warned);
        assert_eq!(stays, reaction == "drain", "a drain waits until the rollout is over");
        assert_eq!(world.account().harms(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_in_an_impaired_zone_does_not_hide_the_others() {
    let (scene, machines) = pool(100).await;
    scene.world.impair_zone(&machines[1].zone);
    let elsewhere = machines.iter().find(|it| it.zone != machines[1].zone).unwrap();
    let notices = [&machines[1], elsewhere].map(|it| events::spot(&it.id, scene.world.now()));
    assert_eq!(scene.deliver_with(&[], &notices).await, ["0"]);
    assert!(scene.is_cordoned(elsewhere));
}
