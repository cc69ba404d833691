//! Everyone else who changes the group meanwhile.

use super::*;
use noderoll_core::{Amount, Phase, TemplateVersion, drain::Edit, fleet::Sizes};
use noderoll_ports::cluster::Subject;
use noderoll_sim::world::{Cause, Machine};
use tokio::time::{sleep, timeout};

fn roomy(group: impl FnOnce(Group) -> Group) -> World {
    let world = empty_world(0, None);
    populate(&world, group(Group::new(WORKERS, 6)));
    world
}

fn an_old_machine(world: &World) -> Machine {
    let open = |m: &Machine| world.node(&m.node_name).is_some_and(|node| !node.unschedulable);
    world.running(WORKERS).into_iter().find(|m| m.image == "ami-1" && open(m)).unwrap()
}

/// https://github.com/kubernetes/kops/issues/8867
#[tokio::test(start_paused = true)]
async fn an_instance_that_is_lost_before_its_turn_counts_as_done() {
    for loss in [World::kill, World::interrupt, World::mark_unhealthy] {
        let world = workers(4, None);
        let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(1));
        let outcome = harness.run_while(async {
            happens(&world, 2, is_cordon).await;
            loss(&world, &an_old_machine(&world).id);
        });
        assert_succeeded(&outcome.await);
        assert_eq!(world.versions(WORKERS), [2; 4]);
        assert_whole(&harness).await;
    }
}

#[tokio::test(start_paused = true)]
async fn losing_any_instance_at_any_moment_ends_well() {
    for moment in (10..330).step_by(23) {
        for pick in 0..4 {
            let world = workers(3, None);
            let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(1));
            let outcome = harness.run_while(async {
                sleep(seconds(moment)).await;
                ids(&world, WORKERS).get(pick).inspect(|id| world.kill(id));
            });
            assert_succeeded(&outcome.await);
            assert_whole(&harness).await;
            assert_eq!(world.versions(WORKERS), [2; 3], "instance {pick} at {moment} s");
        }
    }
}

/// https://github.com/hellofresh/eks-rolling-update/issues/107
#[tokio::test(start_paused = true)]
async fn rebalancing_is_suspended_and_only_our_suspension_is_lifted() {
    for theirs in [vec![], vec!["AZRebalance".to_owned(), "AlarmNotification".to_owned()]] {
        let world = roomy(|group| Group { suspended: theirs, ..group });
        let harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(3));
        let outcome = harness.run_while(async {
            happens(&world, 1, |what| matches!(what, WorldEvent::Resized { .. })).await;
            assert!(world.group(WORKERS).suspended.contains("AZRebalance"));
        });
        assert_succeeded(&outcome.await);
        assert_whole(&harness).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_size_that_a_person_sets_is_kept_and_an_autoscalers_step_is_added() {
    for (tag, expected) in [("team", 10), ("k8s.io/cluster-autoscaler/enabled", 8)] {
        let world = roomy(|group| group.tag(tag, ""));
        let mut harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(2));
        let outcome = harness.run_while(async {
            harness.until(|progress| progress.replaced >= 2).await;
            assert_eq!(world.group(WORKERS).sizes.desired, 8);
            let pinned = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
            assert!(world.nodes().iter().all(|node| node.meta.annotations.contains_key(pinned)));
            world.set_desired(WORKERS, 10);
        });
        assert_succeeded(&outcome.await);
        harness.before.sizes.desired = expected;
        assert_whole(&harness).await;
        assert_eq!(world.versions(WORKERS), vec![2; expected as usize]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_smaller_size_and_new_bounds_are_kept() {
    let world = roomy(|group| group.bounds(6, 6));
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    let sizes = Sizes { min: 2, max: 20, desired: 4 };
    let outcome = harness.run_while(async {
        harness.until(|progress| progress.replaced >= 2).await;
        world.edit_group(WORKERS, |group| group.sizes = sizes);
    });
    assert_succeeded(&outcome.await);
    assert_eq!((world.group(WORKERS).sizes, world.versions(WORKERS)), (sizes, vec![2; 4]));
}

#[tokio::test(start_paused = true)]
async fn protected_instances_go_standby_ones_stay_and_hooks_run_their_course() {
    let world = roomy(|group| Group { protected: true, ..group.hook("theirs", 300) });
    let parked = an_old_machine(&world);
    world.enter_standby(&parked.id);
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    let codes: Vec<_> = harness.prepare().await.findings.into_iter().map(|f| f.code).collect();
    assert_eq!(codes, [Code::StandbyLeft, Code::ProtectedReplaced]);
    let outcome = harness.run().await;
    assert!(outcome.is_success() && outcome.cause.message.contains(&parked.id), "{outcome:?}");
    assert_whole(&harness).await;
    assert_eq!(world.versions(WORKERS), [1, 2, 2, 2, 2, 2]);
    let timeouts =
        count(&world, |what| matches!(what, WorldEvent::HookEnded { timed_out: true, .. }));
    assert_eq!(timeouts, world.account().terminations.len());
}

#[tokio::test(start_paused = true)]
async fn an_instance_refresh_is_waited_out() {
    let world = workers(3, None);
    let refresh = world.start_refresh(WORKERS, seconds(3000));
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    let outcome = harness.run_while(async {
        sleep(seconds(600)).await;
        assert!(harness.progress().blocker.unwrap().contains(&refresh));
        assert!(world.writes().iter().all(|call| call.action.contains("leases")));
        world.cancel_refresh(WORKERS);
    });
    assert_succeeded(&outcome.await);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_someone_else_sets_halts_the_rollout_and_is_kept() {
    let world = workers(4, None);
    let third =
        TemplateVersion::Number(world.add_template_version(WORKERS, TemplateSpec::image("ami-3")));
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    let outcome = harness.run_while(async {
        harness.until(|progress| progress.replaced >= 1).await;
        world.set_group_version(WORKERS, third);
    });
    assert_failed(&outcome.await, Code::LaunchSettingsChanged, "launch settings were changed");
    assert_eq!(world.group(WORKERS).source.own_template().unwrap().version, third);
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn a_second_stack_waits_for_the_groups_lease() {
    let world = workers(3, None);
    world.add_template_version(WORKERS, TemplateSpec::image("ami-3"));
    let first = DriverHarness::to_version(&world, WORKERS, 2);
    let second =
        DriverHarness { id: "second".to_owned(), ..DriverHarness::to_version(&world, WORKERS, 3) };
    let later = async {
        first.reaches(Phase::Canary).await;
        let waits = second.until(|p| p.blocker.as_ref().is_some_and(|b| b.contains(&first.id)));
        second.run_while(waits).await
    };
    let (one, two) = tokio::join!(biased; first.run(), later);
    [one, two].iter().for_each(assert_succeeded);
    assert_eq!((world.versions(WORKERS), launches(&world)), (vec![3; 3], 6));
    assert_whole(&second).await;
}

#[tokio::test(start_paused = true)]
async fn the_marks_and_settings_of_an_abandoned_rollout_are_put_back_by_the_next() {
    let world = balanced_workers(0, 3, None);
    let abandoned = DriverHarness::to_version(&world, WORKERS, 2);
    timeout(seconds(140), abandoned.run()).await.unwrap_err();
    assert_eq!(count(&world, is_cordon), 1);
    let left = world.group(WORKERS);
    assert!(left.protects_new && left.suspended.contains("AZRebalance"));
    assert_ne!(left.sizes, abandoned.before.sizes);
    let harness = DriverHarness {
        id: "second".to_owned(),
        before: abandoned.before.clone(),
        ..DriverHarness::to_version(&world, WORKERS, 2)
    };
    assert_succeeded(&harness.run().await);
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn nodes_that_were_all_cordoned_beforehand_still_wait_for_their_successors() {
    let world = workers(4, None);
    for node in world.nodes() {
        world.edit(Subject::Node(&node.meta.name), &Edit { cordon: Some(true), ..Edit::default() });
    }
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_succeeded(&harness.run().await);
    assert_eq!(world.account().lowest_ready[WORKERS], 4);
}

#[tokio::test(start_paused = true)]
async fn an_old_node_that_is_not_ready_is_replaced_too() {
    let world = empty_world(0, None);
    world.add_group(Group::new(WORKERS, 3));
    world.add_app(App::deployment("web", 6));
    world.set_node_ready(&an_old_machine(&world).node_name, false);
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_succeeded(&harness.run().await);
    assert_eq!(world.versions(WORKERS), [2; 3]);
    sleep(seconds(300)).await;
    let account = world.account();
    assert_eq!(account.lowest_schedulable[WORKERS], 2);
    assert!(account.terminations.iter().all(|end| end.cause != Cause::ScaleIn));
}
