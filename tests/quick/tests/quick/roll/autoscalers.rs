//! Cluster Autoscaler, scaling policies, scheduled actions and Auto Scaling's own doings.

use super::*;
use noderoll_core::{Amount, Phase};
use noderoll_sim::world::Cause;
use tokio::time::sleep;

const TAG: &str = "k8s.io/cluster-autoscaler/enabled";

fn eight(group: impl FnOnce(Group) -> Group) -> (World, DriverHarness) {
    let world = empty_world(0, None);
    populate(&world, group(Group::new(WORKERS, 8).bounds(1, 20)));
    let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(5));
    (world, harness)
}

async fn surged(world: &World) {
    while world.running(WORKERS).len() < 13 {
        sleep(seconds(1)).await;
    }
}

/// Lets `act` loose on a group of 8 that is surged to 13, and expects it to end at `size`.
async fn assert_ends_at(size: u32, tag: &str, act: fn(&World)) {
    for delay in [5, 40, 95] {
        let (world, mut harness) = eight(|group| group.tag(tag, ""));
        let outcome = harness.run_while(async {
            surged(&world).await;
            sleep(seconds(delay)).await;
            act(&world);
        });
        let outcome = outcome.await;
        assert_succeeded(&outcome);
        assert!(outcome.cause.message.contains(&format!("size to be {size}")), "{outcome}");
        harness.before.sizes.desired = size;
        assert_whole(&harness).await;
        assert_eq!(world.versions(WORKERS), vec![2; size as usize]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_autoscalers_stale_write_costs_no_pod_and_adds_to_the_size() {
    assert_ends_at(10, TAG, |world| world.autoscale(WORKERS, 10)).await;
}

#[tokio::test(start_paused = true)]
async fn a_policy_adds_to_the_size_and_cannot_take_the_surge_for_spare() {
    assert_ends_at(9, "team", |world| world.trigger_policy(WORKERS, 1)).await;
    assert_ends_at(8, "team", |world| world.trigger_policy(WORKERS, -4)).await;
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_size_is_reached_by_draining() {
    for tag in ["team", TAG] {
        assert_ends_at(5, tag, |world| world.run_scheduled_action(WORKERS, 5)).await;
        assert_ends_at(15, tag, |world| world.run_scheduled_action(WORKERS, 15)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_surge_that_the_autoscaler_cancels_is_not_given_back_by_healthy_nodes() {
    let (world, harness) = eight(|group| group.tag(TAG, ""));
    let outcome = harness.run_while(async {
        harness.reaches(Phase::Baking).await;
        world.fail_launches(WORKERS, Some("We currently do not have sufficient capacity."));
        happens(&world, 1, |what| matches!(what, WorldEvent::LaunchFailed { .. })).await;
        sleep(seconds(10)).await;
        world.autoscale(WORKERS, world.running(WORKERS).len() as u32);
    });
    assert_failed(&outcome.await, Code::LaunchFailed, "sufficient capacity");
    assert_eq!((world.group(WORKERS).sizes.desired, world.account().lowest_ready[WORKERS]), (8, 8));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_the_autoscaler_ends_for_not_joining_does_not_shrink_the_group() {
    let world = workers(3, Some(Flaw::NeverJoins));
    world.edit_group(WORKERS, |group| (group.sizes.min, group.sizes.max) = (1, 9));
    world.add_autoscaler(WORKERS);
    let (old, mut harness) = (ids(&world, WORKERS), DriverHarness::to_version(&world, WORKERS, 2));
    harness.settings.join_seconds = Some(1200);
    assert_eq!(harness.run().await.status, Status::RolledBack);
    assert!(world.machines().iter().any(|machine| machine.cause == Some(Cause::ClusterAutoscaler)));
    assert_eq!((ids(&world, WORKERS), world.group(WORKERS).sizes.desired), (old, 3));
}

#[tokio::test(start_paused = true)]
async fn only_the_protection_that_we_added_is_taken_off() {
    for protects_new in [false, true] {
        let world = empty_world(0, Some(Flaw::NeverJoins));
        populate(&world, Group { protected: protects_new, ..Group::new(WORKERS, 60) });
        world.protect(&ids(&world, WORKERS)[7], !protects_new);
        let harness = DriverHarness::to_version(&world, WORKERS, 2);
        let outcome = harness.run_while(async {
            sleep(seconds(60)).await;
            assert!(world.group(WORKERS).members.iter().all(|member| member.protected));
        });
        assert_eq!(outcome.await.left_behind, []);
        sleep(seconds(300)).await;
        assert_eq!(world.group(WORKERS), harness.before);
    }
}

#[tokio::test(start_paused = true)]
async fn zones_that_began_uneven_are_evened_by_drains_or_left_alone() {
    for flaw in [None, Some(Flaw::BreaksPods)] {
        for spread in [vec![0, 0, 2], vec![0; 7]] {
            let world = empty_world(0, flaw);
            populate(
                &world,
                Group { spread: spread.clone(), ..Group::new(WORKERS, spread.len() as u32) },
            );
            let outcome = DriverHarness::to_version(&world, WORKERS, 2).run().await;
            sleep(seconds(3600)).await;
            assert_eq!(world.account().harms(), [""; 0], "{outcome}");
            let is_suspended = world.group(WORKERS).suspended.contains("AZRebalance");
            let is_said =
                outcome.to_string().contains("AZRebalance suspended (the zones are uneven");
            assert_eq!([is_suspended, is_said], [flaw.is_some(); 2], "{outcome}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_launch_that_a_hook_abandons_is_no_verdict() {
    let world = workers(3, None);
    world.abandon_next_launch(WORKERS, seconds(45));
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_succeeded(&harness.run().await);
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn warm_instances_that_have_joined_are_drained_first() {
    let world = empty_world(0, None);
    world.add_group(Group { warm_pool: 2, warm_nodes: true, ..Group::new(WORKERS, 2) });
    world.add_app(App::deployment("web", 8).max_unavailable(1));
    assert_eq!(
        world.nodes().iter().map(|it| world.pods_on(&it.meta.name).len()).collect::<Vec<_>>(),
        [2; 4]
    );
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_succeeded(&harness.run().await);
    assert_whole(&harness).await;
    assert!(world.machines().iter().all(|it| it.image == "ami-2" || it.stopped.is_some()));
}
