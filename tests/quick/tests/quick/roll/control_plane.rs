use super::*;
use noderoll_core::{Amount, Phase};
use tokio::time::{sleep, timeout};

const MASTERS: &str = "masters";

fn masters(count: u32, flaw: Option<Flaw>) -> World {
    let world = workers(2, flaw);
    let arn = world.add_target_group("api", seconds(120));
    let group = Group::new(MASTERS, count).template(WORKERS, 1).bounds(count, count);
    world.add_group(group.control_plane().behind(&arn));
    world
}

fn outages(world: &World) -> usize {
    count(world, |what| *what == WorldEvent::ApiDown)
}

fn with_downtime(world: &World) -> DriverHarness {
    let mut harness = DriverHarness::to_version(world, MASTERS, 2);
    harness.settings.allow_control_plane_downtime = true;
    harness
}

#[tokio::test(start_paused = true)]
async fn masters_go_one_at_a_time_and_surge_only_when_asked() {
    for (surge, lowest) in [(None, 2), (Some(Amount::Count(3)), 3)] {
        let world = masters(3, None);
        let mut harness = DriverHarness::to_version(&world, MASTERS, 2);
        (harness.settings.max_surge, harness.max_unavailable) = (surge, Some(Amount::Percent(100)));
        assert_succeeded(&harness.run().await);
        assert_whole(&harness).await;
        assert_eq!((world.versions(MASTERS), outages(&world)), (vec![2; 3], 0));
        assert_eq!(world.account().lowest_schedulable[MASTERS], lowest);
    }
}

#[tokio::test(start_paused = true)]
async fn rollouts_of_different_master_groups_take_turns() {
    let world = workers(2, None);
    let names = ["master-a", "master-b", "master-c"];
    for name in names {
        world.add_group(Group::new(name, 1).template(WORKERS, 1).bounds(1, 1).control_plane());
    }
    let rigs = names.map(|name| DriverHarness::to_version(&world, name, 2));
    futures::future::join_all(rigs.iter().map(DriverHarness::run))
        .await
        .iter()
        .for_each(assert_succeeded);
    assert_eq!(names.map(|name| world.versions(name)), [[2], [2], [2]]);
    assert_eq!(outages(&world), 0);
}

#[tokio::test(start_paused = true)]
async fn no_master_goes_while_another_groups_etcd_is_unwell() {
    let world = masters(2, None);
    world.add_group(Group::new("other", 1).template(WORKERS, 1).control_plane());
    let other = world.running("other").remove(0).node_name;
    world.set_etcd_healthy(&other, false);
    let harness = DriverHarness::to_version(&world, MASTERS, 2);
    let outcome = harness.run_while(async {
        sleep(seconds(600)).await;
        assert!(harness.progress().blocker.unwrap().contains(&other));
        assert_eq!(count(&world, is_cordon), 0);
        world.set_etcd_healthy(&other, true);
    });
    assert_succeeded(&outcome.await);
    assert_eq!(outages(&world), 0);
}

#[tokio::test(start_paused = true)]
async fn a_bad_image_costs_one_master_and_never_the_majority() {
    let world = masters(3, Some(Flaw::NeverJoins));
    let harness = DriverHarness::to_version(&world, MASTERS, 2);
    assert_rolled_back(&harness.run().await, Code::NodeNotJoined, "has not joined");
    assert_eq!((world.versions(MASTERS), launches(&world), outages(&world)), (vec![1; 3], 2, 0));
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn one_or_two_masters_need_leave_for_downtime() {
    for size in [1, 2] {
        let world = masters(size, None);
        let findings = DriverHarness::to_version(&world, MASTERS, 2).prepare().await.findings;
        assert!(findings[0].blocks() && findings[0].fix.contains("AllowControlPlaneDowntime"));
        let harness = with_downtime(&world);
        assert_succeeded(&harness.run().await);
        assert_eq!(world.versions(MASTERS), vec![2; size as usize]);
        assert_whole(&harness).await;
    }
}

/// https://github.com/kubernetes/kops/issues/14172
#[tokio::test(start_paused = true)]
async fn the_last_api_target_is_not_deregistered_before_its_drain() {
    let world = masters(1, None);
    let role = "node-role.kubernetes.io/control-plane";
    world.add_app(App::job("backup", 1).select(role, "").tolerate_all().stops_in(seconds(25)));
    assert_succeeded(&with_downtime(&world).run().await);
    assert_eq!((world.count("*DeregisterTargets"), outages(&world)), (0, 1));
    assert!(world.count("create pods/eviction") > 0);
}

#[tokio::test(start_paused = true)]
async fn a_single_master_that_never_comes_up_is_rolled_back_without_an_api() {
    let world = masters(1, Some(Flaw::NeverJoins));
    let harness = with_downtime(&world);
    harness.submit().await;
    // Each worker lives ten minutes, so most of them start while the API is down.
    let outcome = loop {
        if let Ok(outcome) = timeout(seconds(600), harness.run()).await {
            break outcome;
        }
        assert_ne!(harness.progress().phase, Phase::Waiting);
    };
    assert_rolled_back(&outcome, Code::NodeNotJoined, "has not joined");
    assert_eq!(world.versions(MASTERS), [1]);
    assert_whole(&harness).await;
}
