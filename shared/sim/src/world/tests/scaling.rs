use super::*;
use noderoll_core::{TemplateVersion, fleet::Override};

fn first(world: &World) -> String {
    world.running("w")[0].id.clone()
}

fn state_of(world: &World, id: &str) -> Option<String> {
    world.group("w").members.into_iter().find(|member| member.id == id).map(|m| m.state.to_string())
}

#[tokio::test(start_paused = true)]
async fn a_terminated_instance_is_replaced_from_the_current_version() {
    let world = world_with(Group::new("w", 3));
    let scaling = world.cloud().scaling;
    scaling.set_template_version("w", TemplateVersion::Latest).await.unwrap();
    let old = first(&world);
    scaling.terminate(&old, false).await.unwrap();
    wait(91).await;
    assert_eq!((world.versions("w"), world.nodes().len()), (vec![1, 1, 2], 2));
    wait(2).await;
    assert_eq!(world.nodes().len(), 3);
    assert_eq!(fault(scaling.terminate(&old, false).await), Some(Fault::NotFound));
}

#[tokio::test(start_paused = true)]
async fn a_repeated_decrement_costs_a_second_node_until_the_minimum_stops_it() {
    let world = world_with(Group::new("w", 3));
    let (scaling, id) = (world.cloud().scaling, first(&world));
    scaling.terminate(&id, true).await.unwrap();
    scaling.terminate(&id, true).await.unwrap();
    let refusal = scaling.terminate(&id, true).await.unwrap_err();
    assert!(refusal.message.contains("desiredSize equals minSize"), "{refusal}");
    wait(60).await;
    assert_eq!(causes(&world), [Cause::Requested, Cause::ScaleIn]);
}

#[tokio::test(start_paused = true)]
async fn bounds_take_the_desired_capacity_along_but_refuse_one_outside_them() {
    let world = world_with(Group::new("w", 3));
    let scaling = world.cloud().scaling;
    assert_eq!(fault(scaling.resize("w", None, None, Some(7)).await), Some(Fault::Rejected));
    assert_eq!(fault(scaling.resize("w", Some(7), None, None).await), Some(Fault::Rejected));
    scaling.resize("w", None, Some(2), None).await.unwrap();
    assert_eq!(world.group("w").sizes, sizes(1, 2, 2));
}

#[tokio::test(start_paused = true)]
async fn scale_in_takes_outdated_instances_undrained_and_spares_protected_ones() {
    let world = world_with(Group::new("w", 2).zones(&["a"]));
    world.add_app(App::deployment("web", 2).min_available(2));
    let kept = first(&world);
    world.protect(&kept, true);
    world.set_group_version("w", TemplateVersion::Number(2));
    world.set_desired("w", 4);
    wait(100).await;
    world.set_desired("w", 3);
    wait(5).await;
    assert_eq!(world.versions("w"), [1, 2, 2]);
    assert_eq!(world.account().harms().len(), 2, "{:?}", world.account().harms());
    world.set_desired("w", 0);
    wait(5).await;
    assert_eq!(Vec::from_iter(world.running("w").into_iter().map(|m| m.id)), [kept]);
}

#[tokio::test(start_paused = true)]
async fn uneven_zones_are_rebalanced_unless_that_is_suspended() {
    let world = world_with(Group::new("w", 4).zones(&["a", "b"]));
    let scaling = world.cloud().scaling;
    scaling.suspend("w", "AZRebalance").await.unwrap();
    for machine in world.running("w").iter().filter(|machine| machine.zone == "a") {
        scaling.terminate(&machine.id, true).await.unwrap();
    }
    wait(600).await;
    assert_eq!(causes(&world), [Cause::Requested; 2]);
    scaling.resume("w", "AZRebalance").await.unwrap();
    wait(10).await;
    assert_eq!(world.running("w").len(), 3);
    wait(600).await;
    assert_eq!(causes(&world)[2..], [Cause::Rebalance]);
    assert_eq!(world.running("w").iter().filter(|machine| machine.zone == "a").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn launches_wait_while_suspended_and_report_their_failures() {
    let world = world_with(Group::new("w", 1));
    let scaling = world.cloud().scaling;
    scaling.suspend("w", "Launch").await.unwrap();
    world.set_desired("w", 2);
    world.fail_launches("w", Some("No capacity."));
    wait(100).await;
    assert_eq!(scaling.activities_since("w", world.started()).await.unwrap(), []);
    scaling.resume("w", "Launch").await.unwrap();
    wait(5).await;
    let activities = scaling.activities_since("w", world.started()).await.unwrap();
    assert!(activities[0].failure.as_ref().unwrap().starts_with("No capacity."));
    world.fail_launches("w", None);
    wait(70).await;
    assert_eq!(world.running("w").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_instance_leaves_its_load_balancer_then_waits_in_its_hook() {
    let world = empty_world();
    world.add_template("w", &["ami-1"]);
    let arn = world.add_target_group("web", secs(100));
    world.add_group(Group::new("w", 2).behind(&arn).hook("drain", 60));
    let (scaling, id) = (world.cloud().scaling, first(&world));
    scaling.terminate(&id, true).await.unwrap();
    wait(99).await;
    assert!(world.targets(&arn).iter().any(|t| t.instance == id && t.state == "draining"));
    assert_eq!(world.waiting_hooks(), []);
    wait(51).await;
    let action = world.waiting_hooks().remove(0);
    scaling.heartbeat(&action).await.unwrap();
    wait(59).await;
    assert_eq!(state_of(&world, &id).unwrap(), "Terminating:Wait");
    assert!(world.machine(&id).unwrap().is_running());
    wait(2).await;
    assert_eq!(fault(scaling.complete(&action).await), Some(Fault::NotFound));
    wait(30).await;
    assert_eq!((state_of(&world, &id), world.targets(&arn).len()), (None, 1));
}

#[tokio::test(start_paused = true)]
async fn a_new_target_turns_healthy_only_if_it_boots_well_and_was_registered() {
    for (flaw, suspended, expected) in [
        (None, false, Some("healthy")),
        (Some(Flaw::FailsHealthChecks), false, Some("unhealthy")),
        (None, true, None),
    ] {
        let world = empty_world();
        world.add_template("w", &["ami-1"]);
        let arn = world.add_target_group("web", secs(30));
        let suspended = Vec::from_iter(suspended.then(|| "AddToLoadBalancer".to_owned()));
        world.add_group(Group { suspended, ..Group::new("w", 0).behind(&arn) });
        world.set_flaw("ami-1", flaw);
        world.set_desired("w", 1);
        wait(100).await;
        assert!(world.targets(&arn).iter().all(|target| target.state != "healthy"));
        wait(20).await;
        assert_eq!(world.targets(&arn).pop().map(|target| target.state).as_deref(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn warm_instances_enter_service_outdated_and_end_only_through_ec2() {
    let world = world_with(Group { warm_pool: 1, ..Group::new("w", 1) });
    let cloud = world.cloud();
    world.set_group_version("w", TemplateVersion::Number(2));
    world.set_desired("w", 2);
    wait(5).await;
    assert_eq!(world.versions("w"), [1, 1]);
    let warm = cloud.scaling.warm_pool("w").await.unwrap().remove(0);
    assert_eq!(warm.template.unwrap().version, TemplateVersion::Number(2));
    assert_eq!(fault(cloud.scaling.terminate(&warm.id, false).await), Some(Fault::Rejected));
    cloud.compute.terminate_instance(&warm.id).await.unwrap();
    wait(5).await;
    assert_ne!(cloud.scaling.warm_pool("w").await.unwrap()[0].id, warm.id);
}

#[tokio::test(start_paused = true)]
async fn weights_make_capacity_differ_from_the_number_of_instances() {
    let overrides = vec![Override { weight: Some(4), ..Override::default() }];
    let world = world_with(Group { overrides, ..Group::new("w", 8) });
    world.set_desired("w", 9);
    wait(5).await;
    assert_eq!(world.running("w").len(), 3);
    world.cloud().scaling.terminate(&first(&world), true).await.unwrap();
    wait(200).await;
    assert_eq!((world.group("w").sizes.desired, world.running("w").len()), (5, 2));
}

#[tokio::test(start_paused = true)]
async fn an_ssm_image_changes_without_a_new_version() {
    let world = empty_world();
    world.set_parameter("/ami", "ami-1");
    world.add_template("w", &["resolve:ssm:/ami"]);
    world.add_group(Group::new("w", 1));
    world.set_parameter("/ami", "ami-2");
    let compute = world.cloud().compute;
    let version = compute.template_version("w", TemplateVersion::Default).await.unwrap();
    assert_eq!((version.image.as_deref(), version.image_from_ssm), (Some("ami-2"), true));
    assert_eq!(compute.instances(&[first(&world)]).await.unwrap()[0].image, "ami-1");
}

#[tokio::test(start_paused = true)]
async fn a_deleted_launch_configuration_disappears_from_its_instances() {
    let world = empty_world();
    world.add_configuration("old", TemplateSpec::image("ami-1"));
    world.add_group(Group::new("w", 1).configuration("old"));
    assert_eq!(world.group("w").members[0].configuration.as_deref(), Some("old"));
    world.delete_configuration("old");
    assert_eq!(world.group("w").members[0].configuration, None);
}

#[tokio::test(start_paused = true)]
async fn spot_loss_ignores_protection_and_is_nobodys_fault() {
    let world = world_with(Group { protected: true, ..Group::new("w", 2) });
    world.add_app(App::deployment("web", 2).min_available(2));
    let id = first(&world);
    world.interrupt(&id);
    wait(119).await;
    assert!(world.machine(&id).unwrap().is_running());
    wait(200).await;
    let account = world.account();
    assert_eq!((causes(&world), world.nodes().len()), (vec![Cause::Spot], 2));
    assert_eq!((account.breaches.len(), account.harms().len()), (1, 0));
    assert_eq!((account.workloads[0].lowest_ready, account.workloads[0].ready), (1, 2));
    assert_eq!(Vec::from_iter(account.capacity.iter().map(|c| c.ready_nodes)), [2, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_replaces_outdated_instances_but_not_those_on_standby() {
    let world = world_with(Group::new("w", 3).zones(&["a"]));
    world.enter_standby(&first(&world));
    world.set_group_version("w", TemplateVersion::Number(2));
    let id = world.start_refresh("w", secs(10));
    assert_eq!(world.cloud().scaling.active_refresh("w").await.unwrap(), Some(id));
    wait(400).await;
    assert_eq!(world.versions("w"), [1, 2, 2]);
    assert_eq!(world.cloud().scaling.active_refresh("w").await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_hears_of_instances_on_time_without_kubernetes() {
    let world = World::new(Settings { kubernetes: false, ..Settings::default() });
    world.add_template("w", &["ami-1"]);
    world.add_group(Group::new("w", 1));
    let mut entries = world.subscribe();
    world.set_desired("w", 2);
    let mut joined = Vec::new();
    while joined.len() < 2 {
        if let WorldEvent::Joined { .. } = entries.recv().await.unwrap().what {
            joined.push(world.elapsed().as_secs());
        }
    }
    assert_eq!((joined, world.nodes().len()), (vec![0, 92], 0));
}
