//! Moves that work.

use super::*;
use noderoll_core::{
    Code,
    kube::{HOSTNAME_LABEL, Resources},
};
use noderoll_sim::world::WorldEvent;

#[tokio::test(start_paused = true)]
async fn every_kind_moves_to_every_kind_and_each_pod_moves_once() {
    for (from, to) in KINDS.into_iter().flat_map(|from| KINDS.map(|to| (from, to))) {
        let site = Site::between(from, to, None);
        let outcome = site.run().await;
        assert_eq!(
            (outcome.cause.code, &outcome.left_behind[..]),
            (Code::Moved, &[][..]),
            "{from:?} {to:?}: {outcome}"
        );
        assert_eq!(site.sizes(), [sizes(0, 0, 12), sizes(0, 6, 20)]);
        assert_eq!((site.ready_in(NEW, "web"), site.world.account().pod_moves), (12, 12));
        let resizes = site.world.writes().into_iter().filter(|it| {
            it.action.starts_with("autoscaling:") && !it.action.ends_with("Protection")
        });
        assert!(
            resizes.into_iter().all(|it| !it.subject.unwrap().starts_with("eks-")),
            "a managed group is resized by EKS"
        );
        site.assert_tidy().await;
        assert_eq!(site.run().await.cause.code, Code::NothingToDo);
    }
}

#[tokio::test(start_paused = true)]
async fn the_emptied_nodes_stay_through_a_pause_in_the_last_bake() {
    let site = Site::between(Kind::Managed, Kind::Managed, None);
    let before = site.ids(OLD);
    let outcome = site.run_while(async {
        site.last_bake().await;
        site.steer(Steer::Pause).await;
        sleep(7200 * SECOND).await;
        assert_eq!((site.ids(OLD), site.ready_in(NEW, "web")), (before, 12));
        assert_eq!(site.stack.open_records()[0].progress.phase, Phase::Paused);
        site.steer(Steer::Resume).await;
    });
    assert_eq!(outcome.await.cause.code, Code::Moved);
}

#[tokio::test(start_paused = true)]
async fn the_destination_gets_as_much_capacity_as_the_source_had() {
    let cpus = |count: u64| {
        Some(Resources { cpu_millis: count * 1000, memory_bytes: count << 32, gpus: 0, pods: 110 })
    };
    for (has, size, most, wanted) in
        [(0, 16, 30, 4), (0, 4, 30, 16), (0, 4, 10, 10), (8, 8, 30, 8), (11, 8, 30, 11)]
    {
        let site = Site::with(Kind::SelfManaged, old(8), None);
        site.world.add_template_version(
            "nodes",
            TemplateSpec { instance_type: Some("x2.big".into()), ..TemplateSpec::image("ami-3") },
        );
        site.add(
            Kind::SelfManaged,
            Group { allocatable: cpus(size), ..new(has, most).template("nodes", 3) },
        );
        let outcome = site.run().await;
        assert_eq!(
            (outcome.cause.code, site.sizes()[1].desired),
            (Code::Moved, wanted),
            "{has} of {size} CPUs: {outcome}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn several_sources_are_emptied_together_and_no_pod_stops_over() {
    let site = Site::between(Kind::Managed, Kind::Managed, None).set("AutoScalingGroups", "older");
    site.add(Kind::SelfManaged, Group::new("older", 3).template("nodes", 1));
    assert_eq!(site.run().await.cause.code, Code::Moved);
    assert_eq!(
        (
            site.ids("older").len(),
            site.ids(OLD).len(),
            site.ids(NEW).len(),
            site.world.account().pod_moves
        ),
        (0, 0, 9, 12)
    );
    site.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn volumes_single_replicas_and_pods_that_keep_apart_all_find_a_node() {
    let site = Site::with(
        Kind::SelfManaged,
        Group { spread: vec![2, 2, 2, 0], ..old(4) }.bounds(4, 4),
        None,
    );
    site.world.edit_group(OLD, |group| group.suspended = ["AZRebalance".into()].into());
    site.world.add_app(App::stateful_set("db", 4).volume().one_per_node().max_unavailable(1));
    site.world.add_app(App::deployment("solo", 1).min_available(1));
    site.world.add_app(App::deployment("api", 8).spread_over(HOSTNAME_LABEL));
    site.add(Kind::Managed, new(0, 20));
    let outcome = site.run().await;
    assert_eq!(outcome.cause.code, Code::Moved, "{outcome}");
    assert_eq!(["db", "solo", "api"].map(|app| site.ready_in(NEW, app)), [4, 1, 8]);
    site.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn pods_that_tolerate_the_cordon_go_last_and_keep_their_budget() {
    let site = Site::with(Kind::Managed, old(4), None);
    site.world.add_app(App::deployment("operator", 3).tolerate_all().max_unavailable(1));
    site.add(Kind::Managed, new(0, 9));
    let outcome = site.run().await;
    assert_eq!((outcome.cause.code, site.ready_in(NEW, "operator")), (Code::Moved, 3), "{outcome}");
    let account = site.world.account();
    let lowest = account
        .workloads
        .iter()
        .find(|it| it.workload.ends_with("/operator"))
        .map(|it| it.lowest_ready);
    assert_eq!((lowest, account.breaches.len()), (Some(2), 0));
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_always_has_healthy_targets_and_old_ones_drain_before_they_stop() {
    let site = Site::with(Kind::SelfManaged, old(3), None);
    let arn = site.world.add_target_group("web", 300 * SECOND);
    site.add(Kind::SelfManaged, Group::new("front", 3).template("nodes", 1).behind(&arn));
    site.add(Kind::SelfManaged, new(0, 9).behind(&arn));
    let site = site.set("AutoScalingGroups", "front");
    let watch = async {
        loop {
            assert!(
                site.world.targets(&arn).iter().filter(|it| it.state == "healthy").count() >= 3
            );
            sleep(SECOND).await;
        }
    };
    let outcome = tokio::select! { outcome = site.run() => outcome, () = watch => unreachable!() };
    assert_eq!(outcome.cause.code, Code::Moved, "{outcome}");
    assert_eq!(site.world.targets(&arn).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn one_instance_that_never_joins_is_replaced_and_fails_nothing() {
    let site = Site::between(Kind::Managed, Kind::SelfManaged, None);
    let outcome = site.run_while(async {
        site.until(|_| site.ids(NEW).len() == 6).await;
        site.world.set_flaw("ami-2", Some(Flaw::NeverJoins));
        site.world.kill(&site.ids(NEW)[0]);
        site.until(|_| site.world.machines().len() == 13).await;
        site.world.set_flaw("ami-2", None);
    });
    let outcome = outcome.await;
    let launches = site
        .world
        .timeline()
        .into_iter()
        .filter(|it| matches!(it.what, WorldEvent::Launched { .. }));
    assert_eq!(
        (outcome.cause.code, launches.count(), site.ids(NEW).len()),
        (Code::Moved, 8, 6),
        "{outcome}"
    );
    site.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_stack_waits_for_a_move_and_the_same_parameters_start_no_other() {
    let site = Site::between(Kind::Managed, Kind::Managed, None);
    assert!(site.stack.deploy(json!({"NodeGroups": OLD})).await.succeeded());
    let deployed = site.stack.deploy(site.properties.clone()).await;
    assert!(
        deployed.succeeded() && site.ids(OLD).is_empty() && site.ready_in(NEW, "web") == 12,
        "{deployed:?}"
    );
    let writes = site.world.count("eks:Update*");
    assert!(site.stack.deploy(json!({"BakeSeconds": "5"})).await.succeeded());
    assert_eq!(site.world.count("eks:Update*"), writes);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_keeps_coming_back_is_not_evicted_for_every_fresh_proof() {
    let site = Site::with(Kind::Managed, old(2), None);
    site.world.add_app(App::deployment("operator", 2).tolerate_all().starts_in(30 * SECOND));
    site.add(Kind::Managed, new(0, 2));
    let outcome = site.run().await;
    let evictions = site.world.writes().into_iter().filter(|it| {
        it.action.contains("eviction")
            && it.subject.as_ref().is_some_and(|it| it.contains("operator"))
    });
    assert_eq!((outcome.cause.code, evictions.count()), (Code::Moved, 2), "{outcome}");
}
