use super::*;
use noderoll_core::{Amount, NodeStep};
use noderoll_sim::world::Machine;

#[tokio::test(start_paused = true)]
async fn a_group_with_no_room_surges_first_and_ends_at_its_own_sizes() {
    let world = workers(4, None);
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_succeeded(&harness.run().await);
    assert_eq!(world.versions(WORKERS), [2; 4]);
    assert_whole(&harness).await;
    let account = world.account();
    assert_eq!(account.lowest_schedulable[WORKERS], 4);
    assert_eq!((launches(&world), account.most_moves), (4, 1));
    for step in [
        NodeStep::Launched,
        NodeStep::Ready,
        NodeStep::Draining,
        NodeStep::Drained,
        NodeStep::Terminated,
    ] {
        let events = harness.journal.events.lock().unwrap();
        assert_eq!(events.iter().filter(|event| event.step == step).count(), 4, "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_window_is_filled_and_never_exceeded() {
    let world = workers(20, None);
    let mut harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Percent(20));
    harness.max_unavailable = Some(Amount::Count(2));
    assert_succeeded(&harness.run().await);
    assert_whole(&harness).await;
    let desired = world.timeline().into_iter().filter_map(|entry| match entry.what {
        WorldEvent::Resized { sizes, .. } => Some(sizes.desired),
        _ => None,
    });
    assert_eq!((desired.max(), world.account().lowest_schedulable[WORKERS]), (Some(24), 18));
    assert_eq!(launches(&world), 20);
}

#[tokio::test(start_paused = true)]
async fn without_a_surge_the_sizes_are_never_written() {
    let world = workers(3, None);
    let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(0));
    assert_succeeded(&harness.run().await);
    assert_whole(&harness).await;
    assert_eq!(count(&world, |what| matches!(what, WorldEvent::Resized { .. })), 0);
    assert_eq!(world.account().lowest_schedulable[WORKERS], 2);
}

#[tokio::test(start_paused = true)]
async fn one_slow_node_does_not_hold_up_the_others() {
    let world = workers(9, None);
    let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(3));
    let outcome = harness.run_while(async {
        happens(&world, 2, is_cordon).await;
        let cordoned = |m: &Machine| world.node(&m.node_name).is_some_and(|n| n.unschedulable);
        let slow = world.running(WORKERS).into_iter().find(cordoned).unwrap();
        let app = App::job("slow", 1).on_node(&slow.node_name).stops_in(seconds(800));
        world.add_app(app.spec(|spec| spec.grace_seconds = 800));
        harness.until(|progress| progress.replaced == 8).await;
        assert!(ids(&world, WORKERS).contains(&slow.id));
    });
    assert_succeeded(&outcome.await);
}

#[tokio::test(start_paused = true)]
async fn a_node_has_left_its_load_balancer_before_it_is_terminated() {
    let world = balanced_workers(0, 3, None);
    let old = ids(&world, WORKERS);
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_succeeded(&harness.run().await);
    assert_whole(&harness).await;
    let timeline = world.timeline();
    let (mut healthy, mut draining) = (std::collections::BTreeSet::new(), Vec::new());
    healthy.extend(old.iter().cloned());
    for entry in &timeline {
        match &entry.what {
            WorldEvent::Target { instance, state, .. } if state == "healthy" => {
                healthy.insert(instance.clone());
            }
            WorldEvent::Target { instance, state, .. } if state == "draining" => {
                healthy.remove(instance);
                draining.push((instance.clone(), entry.at));
                assert!(healthy.len() >= 3);
            }
            WorldEvent::Leaving { instance, .. } => {
                let (_, since) = draining.iter().find(|(id, _)| id == instance).unwrap();
                assert!(entry.at.duration_since(*since).as_secs() >= 60);
            }
            _ => {}
        }
    }
    assert_eq!(draining.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn pods_with_zonal_volumes_find_a_node_in_their_zone() {
    let world = workers(6, None);
    world.add_app(App::stateful_set("db", 6).volume().max_unavailable(1));
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_succeeded(&harness.run().await);
    assert_whole(&harness).await;
    assert!(world.account().terminations.iter().all(|end| end.volumes_attached == 0));
    assert!(world.pods_of("db").iter().all(|pod| pod.ready));
}

/// https://github.com/awsdocs/amazon-eks-user-guide/issues/842
#[tokio::test(start_paused = true)]
async fn windows_may_take_longer_to_join_than_linux() {
    for windows in [true, false] {
        let world = empty_world(0, None);
        world.add_template_version(WORKERS, TemplateSpec::image("ami-3").booting_in(seconds(1200)));
        populate(&world, Group { windows, ..Group::new(WORKERS, 2) });
        let roles =
            "- rolearn: arn:aws:iam::111122223333:role/w\n  groups: [eks:kube-proxy-windows]";
        world.set_aws_auth(Some([("mapRoles".to_owned(), roles.to_owned())].into()));
        let outcome = DriverHarness::to_version(&world, WORKERS, 3).run().await;
        match windows {
            true => assert_succeeded(&outcome),
            false => assert_rolled_back(
                &outcome,
                Code::NodeNotJoined,
                "has not joined the cluster after 15m",
            ),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_stored_state_and_the_calls_for_a_node_do_not_grow_with_the_group() {
    let mut calls = Vec::new();
    for nodes in [40, 400] {
        let world = empty_world(0, None);
        let arn = world.add_target_group("web", seconds(30));
        world.add_group(Group::new(WORKERS, nodes).behind(&arn));
        (0..nodes).for_each(|n| world.add_app(App::deployment(&format!("app-{n}"), 2)));
        let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Percent(100));
        assert_succeeded(&harness.run().await);
        assert!(harness.journal.largest_state_bytes() < 5000);
        calls.push(world.count("*") / u64::from(nodes));
        assert_whole(&harness).await;
    }
    assert!(calls[1] <= calls[0], "{calls:?}");
}

#[tokio::test(start_paused = true)]
async fn the_zones_end_even_so_that_rebalancing_has_nothing_to_terminate() {
    for nodes in 2..=10 {
        for surge in 1..=4 {
            let world = workers(nodes, None);
            world.edit_timings(|timings| timings.jitter = 0.4);
            let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(surge));
            assert_succeeded(&harness.run().await);
            assert_eq!(harness.damage().await, [""; 0], "{nodes} nodes, {surge} at once");
            assert!(launches(&world) <= nodes as usize + 1, "{nodes} nodes, {surge} at once");
        }
    }
}
