use super::*;
use futures::StreamExt;
use noderoll_core::kube::{Effect, Kind, Object, Phase, Taint, VolumeAttachment, Workload};
use noderoll_ports::cluster::{Change, Lease, Query, Readiness};
use std::sync::Arc;

fn node_names(world: &World) -> Vec<String> {
    world.nodes().iter().map(|node| node.meta.name.to_string()).collect()
}

fn only_pod(world: &World, app: &str) -> Arc<Pod> {
    let mut pods = world.pods_of(app);
    assert_eq!(pods.len(), 1, "{pods:?}");
    pods.remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_budget_opens_when_the_replacement_is_ready() {
    let world = world_with(Group::new("w", 3));
    world.add_app(App::deployment("web", 3).max_unavailable(1));
    let pods = world.pods_of("web");
    assert!(node_names(&world).iter().all(|node| world.pods_on(node).len() == 1));
    let mut budget = world.cluster().watch(Query::all(Kind::Pdb));
    assert!(matches!(budget.next().await, Some(Change::Reset(all)) if all.len() == 1));
    assert_eq!(evict(&world, &pods[0]).await, Eviction::Accepted);
    assert!(matches!(evict(&world, &pods[1]).await, Eviction::Blocked(why) if why.contains("web")));
    for (allowed, second) in [(0, 0), (1, 10)] {
        let Some(Change::Put(Object::Pdb(now))) = budget.next().await else { panic!() };
        assert_eq!((now.status.disruptions_allowed, world.elapsed()), (allowed, secs(second)));
    }
    assert_eq!(evict(&world, &pods[0]).await, Eviction::Gone);
    assert_eq!(evict(&world, &pods[1]).await, Eviction::Accepted);
}

#[tokio::test(start_paused = true)]
async fn only_a_deletion_that_leaves_a_budget_short_is_a_breach() {
    let world = world_with(Group::new("w", 1));
    world.add_app(App::deployment("web", 3).min_available(2));
    let pods = world.pods_of("web");
    for (pod, breaches) in pods.iter().zip(0..2) {
        world.cluster().delete_pod(&removal(pod)).await.unwrap();
        assert_eq!(world.account().harms().len(), breaches);
    }
}

#[tokio::test(start_paused = true)]
async fn the_scheduler_avoids_a_soft_taint_until_nothing_else_has_room() {
    let world = world_with(Group::new("w", 3));
    let nodes = node_names(&world);
    let add_taints = vec![Taint::new("next", "", Effect::PreferNoSchedule)];
    world.edit(Subject::Node(&nodes[0]), &Edit { add_taints, ..Edit::default() });
    cordon(&world, &nodes[1]);
    let counts = || Vec::from_iter(nodes.iter().map(|node| world.pods_on(node).len()));
    world.add_app(App::deployment("first", 2).cpu(4000));
    assert_eq!(counts(), [0, 0, 2]);
    world.add_app(App::deployment("second", 3).cpu(4000));
    assert_eq!(counts(), [2, 0, 2]);
    assert!(
        world.pods_of("second").iter().any(|pod| pod.trouble.as_deref() == Some("Unschedulable"))
    );
    world.set_desired("w", 4);
    wait(110).await;
    assert!(world.pods_of("second").iter().all(|pod| pod.ready));
}

#[tokio::test(start_paused = true)]
async fn selectors_taints_and_anti_affinity_limit_where_pods_go() {
    let world = world_with(Group::new("w", 2));
    let taint = Taint::new("gpu", "", Effect::NoSchedule);
    world.add_group(Group::new("gpu", 1).template("w", 1).label("gpu", "yes").taint(taint));
    world.add_app(App::deployment("shy", 3).one_per_node());
    world.add_app(App::deployment("barred", 1).select("gpu", "yes"));
    world.add_app(App::deployment("welcome", 2).select("gpu", "yes").tolerate_all());
    let placed = |app| world.pods_of(app).iter().filter(|pod| pod.node.is_some()).count();
    assert_eq!(["shy", "barred", "welcome"].map(placed), [2, 0, 2]);
    assert_eq!(world.pods_on(&world.running("gpu")[0].node_name).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_tolerates_everything_returns_to_a_cordoned_node() {
    let world = world_with(Group::new("w", 2));
    world.add_app(App::deployment("driver", 2).tolerate_all());
    let node = node_names(&world).remove(0);
    cordon(&world, &node);
    let pod = world.pods_on(&node).remove(0);
    evict(&world, &pod).await;
    wait(6).await;
    assert_ne!(world.pods_on(&node)[0].meta.uid, pod.meta.uid);
}

#[tokio::test(start_paused = true)]
async fn a_stateful_pod_keeps_its_name_and_zone_and_waits_for_its_volume() {
    let world = world_with(Group::new("w", 4).zones(&["a", "b"]));
    world.add_app(App::stateful_set("db", 1).volume());
    let zone_of =
        |pod: &Pod| world.node(pod.node.as_ref().unwrap()).unwrap().zone().map(str::to_owned);
    let old = only_pod(&world, "db");
    cordon(&world, old.node.as_ref().unwrap());
    evict(&world, &old).await;
    let (stop, detach, start) = (5, 10, 10);
    wait(stop + detach + start - 1).await;
    assert!(!only_pod(&world, "db").ready);
    wait(1).await;
    let new = only_pod(&world, "db");
    assert_eq!((&new.meta.name, zone_of(&new), new.ready), (&old.meta.name, zone_of(&old), true));
    assert_eq!(evict(&world, &old).await, Eviction::Gone);
    let attachments = world.objects::<VolumeAttachment>(&Query::all(Kind::VolumeAttachment));
    assert_eq!(Vec::from_iter(attachments.iter().map(|a| Some(&a.node))), [new.node.as_ref()]);
}

/// <https://github.com/aws/aws-node-termination-handler/issues/651>
#[tokio::test(start_paused = true)]
async fn terminating_before_a_volume_detaches_costs_six_minutes() {
    let world = world_with(Group::new("w", 2).zones(&["a"]));
    world.add_app(App::stateful_set("db", 1).volume());
    let pod = only_pod(&world, "db");
    let machine = world.running("w").into_iter().find(|m| pod.is_on(&m.node_name)).unwrap();
    cordon(&world, &machine.node_name);
    evict(&world, &pod).await;
    wait(5).await;
    world.cloud().scaling.terminate(&machine.id, true).await.unwrap();
    assert_eq!(world.account().terminations[0].volumes_attached, 1);
    wait(369).await;
    assert_eq!(only_pod(&world, "db").phase, Phase::Pending);
    wait(1).await;
    assert!(only_pod(&world, "db").ready);
}

#[tokio::test(start_paused = true)]
async fn scaling_down_removes_the_cheapest_pod() {
    let world = world_with(Group::new("w", 2));
    world.add_app(App::deployment("web", 1).min_available(1));
    let (cluster, old) = (world.cluster(), only_pod(&world, "web"));
    let deployment = Subject::Deployment { namespace: "default", name: "web" };
    let scale = |replicas| Edit { replicas: Some(replicas), ..Edit::default() };
    cluster.edit(deployment, &scale(2)).await.unwrap();
    wait(10).await;
    let seen = world.objects::<Workload>(&Query::all(Kind::Deployment)).remove(0);
    assert_eq!((seen.status.available, seen.status.observed_generation), (2, 2));
    let cost = ("controller.kubernetes.io/pod-deletion-cost".to_owned(), Some("-1".to_owned()));
    let cheapen = Edit { annotations: [cost].into(), ..Edit::default() };
    cluster
        .edit(Subject::Pod { namespace: "default", name: &old.meta.name }, &cheapen)
        .await
        .unwrap();
    cluster.edit(deployment, &scale(1)).await.unwrap();
    wait(5).await;
    assert_ne!(only_pod(&world, "web").meta.uid, old.meta.uid);
    assert_eq!((world.account().workloads[0].lowest_ready, world.account().breaches), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn pods_end_within_their_grace_period_unless_nothing_can_confirm_it() {
    let world = world_with(Group::new("w", 2));
    let nodes = node_names(&world);
    world.add_app(App::bare("slow").stops_in(secs(500)).on_node(&nodes[0]));
    world.add_app(App::bare("stuck").stuck().on_node(&nodes[0]));
    world.add_app(App::bare("cut-off").on_node(&nodes[1]));
    world.set_node_ready(&nodes[1], false);
    let apps = ["slow", "stuck", "cut-off"];
    for app in apps {
        evict(&world, &only_pod(&world, app)).await;
    }
    wait(30).await;
    assert_eq!(apps.map(|app| world.pods_of(app).len()), [0, 1, 1]);
    world.set_node_ready(&nodes[1], true);
    assert_eq!(apps.map(|app| world.pods_of(app).len()), [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn each_flaw_shows_where_it_should() {
    for (flaw, node_ready, daemon_ready, pod_ready) in [
        (Flaw::NeverJoins, None, false, false),
        (Flaw::NeverReady, Some(false), false, false),
        (Flaw::BreaksDaemons, Some(true), false, true),
        (Flaw::BreaksPods, Some(true), true, false),
    ] {
        let world = world_with(Group::new("w", 0));
        world.add_app(App::daemon_set("agent"));
        world.add_app(App::deployment("web", 1));
        world.set_flaw("ami-1", Some(flaw));
        world.set_desired("w", 1);
        wait(200).await;
        let ready = |app| world.pods_of(app).iter().any(|pod| pod.ready);
        let seen = (world.nodes().pop().map(|node| node.ready), ready("agent"), ready("web"));
        assert_eq!(seen, (node_ready, daemon_ready, pod_ready), "{flaw:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn writes_to_an_older_version_conflict() {
    let world = world_with(Group::new("w", 1));
    let (cluster, node) = (world.cluster(), world.nodes().remove(0));
    let if_version = Some(node.meta.resource_version.to_string());
    let edit = Edit { if_version, cordon: Some(true), ..Edit::default() };
    let lease = Lease { name: "lock".to_owned(), ..Lease::default() };
    for expected in [None, Some(Fault::Conflict)] {
        assert_eq!(fault(cluster.edit(Subject::Node(&node.meta.name), &edit).await), expected);
        assert_eq!(fault(cluster.put_lease(&lease).await), expected);
    }
    let held = cluster.lease("", "lock").await.unwrap().unwrap();
    for expected in [None, Some(Fault::Conflict)] {
        assert_eq!(fault(cluster.put_lease(&held).await), expected);
    }
    assert_eq!(fault(cluster.edit(Subject::Node("absent"), &edit).await), Some(Fault::NotFound));
}

#[tokio::test(start_paused = true)]
async fn the_api_needs_a_majority_and_watches_reset_when_it_returns() {
    let world = world_with(Group::new("w", 3).control_plane());
    let (cluster, masters) = (world.cluster(), world.running("w"));
    world.kill(&masters[0].id);
    assert_ne!(cluster.api_server(&masters[0].node_name).await.unwrap(), Readiness::Ready);
    assert_eq!(cluster.api_server(&masters[1].node_name).await.unwrap(), Readiness::Ready);
    let mut changes = cluster.watch(Query::all(Kind::Pdb));
    changes.next().await;
    world.kill(&masters[1].id);
    assert_eq!(fault(cluster.version().await), Some(Fault::Unavailable));
    while let Some(Change::Interrupted(_)) = changes.next().await {}
    assert!(world.elapsed() > secs(90) && cluster.version().await.is_ok());
}

/// <https://github.com/kubernetes/kops/issues/14172>
#[tokio::test(start_paused = true)]
async fn deregistering_the_last_api_target_cuts_the_api_off() {
    let world = empty_world();
    world.add_template("w", &["ami-1"]);
    let arn = world.add_target_group("api", secs(30));
    world.add_group(Group::new("w", 1).control_plane().behind(&arn));
    assert!(world.cluster().version().await.is_ok());
    world.cloud().balancers.deregister(&arn, &world.running("w")[0].id, None).await.unwrap();
    assert_eq!(fault(world.cluster().version().await), Some(Fault::Unavailable));
}
