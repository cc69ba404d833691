//! What a cluster's own people do meanwhile is no failure of the rollout.

use super::*;
use noderoll_core::{Amount, Phase};
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn pods_that_start_during_the_bake_are_no_strikes_against_the_canary() {
    let world = workers(3, None);
    let mut harness = DriverHarness::to_version(&world, WORKERS, 2);
    harness.settings.bake_seconds = 300;
    let outcome = harness.run_while(async {
        harness.reaches(Phase::Baking).await;
        for replicas in 7..12 {
            world.scale("web", replicas);
            world.set_desired(WORKERS, world.group(WORKERS).sizes.desired + 1);
            sleep(seconds(50)).await;
            assert_eq!(harness.progress().phase, Phase::Baking);
        }
    });
    assert!(outcome.await.is_success());
}

#[tokio::test(start_paused = true)]
async fn scale_ups_scale_downs_and_deploys_at_any_moment_end_in_success() {
    let acts: [fn(&World); 5] = [
        |world| world.scale("api", 12),
        |world| world.scale("api", 2),
        |world| world.scale("api", 0),
        |world| world.deploy("api", true),
        |world| world.deploy("api", false),
    ];
    for (number, act) in acts.into_iter().enumerate() {
        for moment in (90..330).step_by(17) {
            let world = workers(3, None);
            world.add_app(App::deployment("api", 6));
            let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(1));
            let outcome = harness.run_while(async {
                sleep(seconds(moment)).await;
                act(&world);
            });
            let outcome = outcome.await;
            assert!(outcome.is_success(), "act {number} at {moment} s: {outcome}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_had_no_node_before_is_not_owed_one_after() {
    let world = workers(2, None);
    world.add_app(App::deployment("cache", 3).one_per_node());
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_succeeded(&harness.run().await);
    assert_eq!(ready(&world, "cache"), 2);
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn a_job_that_finishes_and_a_pod_that_falls_ill_elsewhere_are_not_ours() {
    let world = workers(3, None);
    world.add_group(Group::new("others", 1).template(WORKERS, 1));
    world.add_app(App::job("report", 4));
    world.add_app(App::deployment("api", 4).one_per_node());
    let elsewhere = world.running("others").remove(0).node_name;
    let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(1));
    let outcome = harness.run_while(async {
        harness.until(|progress| progress.replaced == 1).await;
        world.pods_of("report").iter().for_each(|pod| world.finish_pod(pod));
        world.set_pod_ready(
            world.pods_of("api").iter().find(|it| it.is_on(&elsewhere)).unwrap(),
            false,
        );
    });
    assert_succeeded(&outcome.await);
    assert_eq!(ready(&world, "api"), 3);
}

#[tokio::test(start_paused = true)]
async fn pods_that_come_back_to_two_nodes_of_a_wave_do_not_break_their_budget() {
    for (nodes, replicas) in [(4, 4), (6, 6), (6, 5)] {
        let world = empty_world(0, None);
        world.add_group(Group::new(WORKERS, nodes).zones(&["us-east-1a"]).hook("slow", 120));
        world.add_app(App::deployment("web", nodes * 2));
        world.add_app(App::stateful_set("agent", replicas).tolerate_all().max_unavailable(1));
        let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(nodes));
        assert_succeeded(&harness.run().await);
        let account = world.account();
        assert!(account.terminations.iter().any(|end| !end.pods_left.is_empty()), "none came back");
        assert_eq!((account.breaches, ready(&world, "agent")), (vec![], replicas as usize));
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_ready_pod_waits_on_the_watch_and_not_on_listings() {
    let lists = async |start| {
        let world = empty_world(0, None);
        world.add_group(Group::new(WORKERS, 1));
        world.add_app(App::stateful_set("db", 2).starts_in(seconds(start)));
        assert_succeeded(&DriverHarness::to_version(&world, WORKERS, 2).run().await);
        world.count("list pods")
    };
    let (brisk, slow) = (lists(5).await, lists(95).await);
    assert!(brisk > 0 && slow <= brisk + 4, "{brisk} and {slow}");
}
