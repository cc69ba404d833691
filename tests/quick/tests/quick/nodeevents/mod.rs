//! Deadlines, heartbeats, crashes and disorder, with the real handlers in virtual time.

mod in_turn;
mod with_rollout;

use noderoll_core::{
    cordon::NODE_EVENT_MARK, drain::Job, fleet::LifecycleAction, nodeevents::Settings,
};
use noderoll_engine::{
    drain::{Drainer, Unfenced},
    stack::nodeevents::{Message, handle},
};
use noderoll_ports::{
    Clock,
    cluster::{Edit, Subject},
};
use noderoll_quick::{
    events,
    kops::{CLUSTER, HOOK, MANAGED_TAG, WORKERS, kops_world},
};
use noderoll_sim::{
    stack::Stack,
    world::{self, App, Group, Machine, Side, Trouble, World, WorldEvent},
};
use std::{collections::BTreeMap, time::Duration};
use tokio::time::{Instant, sleep};

struct Scene {
    world: World,
    stack: Stack,
    /// The worker that runs every pod at first.
    node: Machine,
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

async fn scene(apps: impl IntoIterator<Item = App>) -> Scene {
    let world = kops_world(world::Settings::default(), 3);
    let node = world.running(WORKERS).remove(0);
    let cordon_others = |cordon| {
        let edit = Edit { cordon: Some(cordon), ..Edit::default() };
        let others = world.nodes().into_iter().filter(|other| other.meta.name != node.node_name);
        others.for_each(|other| world.edit(Subject::Node(&other.meta.name), &edit));
    };
    cordon_others(true);
    apps.into_iter().for_each(|app| world.add_app(app));
    cordon_others(false);
    sleep(seconds(600)).await;
    Scene { stack: Stack::new(&world), world, node }
}

impl Scene {
    /// Gives the positions of the messages that failed.
    async fn deliver_with(&self, variables: &[(&str, &str)], bodies: &[String]) -> Vec<String> {
        let variables: BTreeMap<_, _> =
            [("CLUSTER_NAME", CLUSTER)].iter().chain(variables).copied().collect();
        let variable = |name: &str| variables.get(name).map(|text| (*text).to_owned());
        let settings = &Settings::from_environment(variable).unwrap();
        let host = &self.stack.host(&format!("nodeevents-{}", self.world.calls().len()));
        let message =
            |(id, body): (usize, &String)| Message { id: id.to_string(), body: body.clone() };
        let messages: Vec<_> = bodies.iter().enumerate().map(message).collect();
        handle(host, settings, &messages, seconds(30)).await.into_iter().collect()
    }

    async fn deliver(&self, bodies: &[String]) {
        assert_eq!(self.deliver_with(&[], bodies).await, [""; 0]);
    }

    async fn hook_event(&self, instance: &str) -> String {
        self.world.mark_unhealthy(instance);
        sleep(seconds(1)).await;
        let waiting = self.world.waiting_hooks().into_iter().find(|a| a.instance == instance);
        events::hook(&waiting.unwrap(), self.world.now())
    }

    fn is_cordoned(&self, machine: &Machine) -> bool {
        self.world.node(&machine.node_name).unwrap().unschedulable
    }

    /// The instance stopped with no pod or volume, no hook timed out, and the stack is idle.
    fn assert_ended_well(&self, case: &str) {
        let terminations = self.world.account().terminations;
        let ended = terminations.iter().find(|ended| ended.instance == self.node.id).expect(case);
        assert_eq!((&ended.pods_left[..], ended.volumes_attached), (&[][..], 0), "{case}");
        let timeline = self.world.timeline();
        let timed_out =
            |what: &WorldEvent| matches!(what, WorldEvent::HookEnded { timed_out: true, .. });
        assert!(!timeline.iter().any(|entry| timed_out(&entry.what)), "{case}");
        assert!(self.stack.open_records().is_empty() && !self.stack.schedule_is_on(), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_spot_warning_keeps_a_budget_for_as_long_as_the_grace_period_allows() {
    let scene =
        scene([App::deployment("web", 1).recreate().min_available(1).stops_in(seconds(30))]).await;
    let warned = scene.world.now();
    scene.world.interrupt(&scene.node.id);
    // The message was 20 seconds on its way.
    sleep(seconds(20)).await;
    scene.deliver(&[events::spot(&scene.node.id, warned)]).await;
    sleep(scene.world.until(warned + seconds(84))).await;
    assert!(!scene.world.pods_on(&scene.node.node_name)[0].is_terminating());
    sleep(seconds(2)).await;
    let grace_ends = scene.world.pods_on(&scene.node.node_name)[0].meta.deleted.unwrap();
    assert_eq!(grace_ends.duration_since(warned).as_secs(), 115);
    sleep(seconds(33)).await;
    assert_eq!(scene.world.pods_on(&scene.node.node_name), []);
}

#[tokio::test(start_paused = true)]
async fn a_bare_pod_is_waited_for_until_a_spot_warning_leaves_only_its_grace_period() {
    let scene = scene([App::bare("report")]).await;
    let warned = scene.world.now();
    scene.world.interrupt(&scene.node.id);
    scene.deliver(&[events::spot(&scene.node.id, warned)]).await;
    sleep(scene.world.until(warned + seconds(84))).await;
    assert!(!scene.world.pods_of("report")[0].is_terminating());
    sleep(seconds(2)).await;
    assert!(scene.world.pods_of("report")[0].is_terminating());
}

#[tokio::test(start_paused = true)]
async fn heartbeats_hold_a_hook_over_several_invocations_until_the_timeout() {
    let scene = scene([App::stateful_set("db", 1).volume().min_available(1)]).await;
    let event = scene.hook_event(&scene.node.id).await;
    assert!(scene.deliver_with(&[("DRAIN_TIMEOUT_SECONDS", "2400")], &[event]).await.is_empty());
    sleep(seconds(2390)).await;
    assert_eq!(scene.world.waiting_hooks().len(), 1);
    assert_eq!(scene.world.account().breaches.len(), 0);
    sleep(seconds(200)).await;
    scene.assert_ended_well("forced");
    assert!(scene.world.events().iter().any(|event| event.message.contains("time ran out")));
}

fn shop() -> [App; 2] {
    [App::deployment("web", 3).max_unavailable(1), App::stateful_set("db", 1).volume()]
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_write_is_mended_by_the_queue_or_the_schedule() {
    let undisturbed = scene(shop()).await;
    let event = undisturbed.hook_event(&undisturbed.node.id).await;
    undisturbed.deliver(&[event]).await;
    sleep(seconds(400)).await;
    undisturbed.assert_ended_well("undisturbed");
    let writes = undisturbed.world.writes().len() as u64;

    for (nth, side) in (1..=writes).flat_map(|nth| [(nth, Side::Before), (nth, Side::After)]) {
        let scene = scene(shop()).await;
        let batch = [scene.hook_event(&scene.node.id).await];
        let _trap = scene.world.trap_write(nth, side);
        while !scene.deliver_with(&[], &batch).await.is_empty() {
            sleep(seconds(30)).await;
        }
        sleep(seconds(1200)).await;
        scene.assert_ended_well(&format!("write {nth}, {side:?}"));
        assert_eq!(scene.world.account().harms(), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_a_rollout_is_draining_and_repeats_in_any_order_do_no_harm() {
    let scene = scene(shop()).await;
    let (world, id) = (&scene.world, &scene.node.id);
    let (node, deadline) = (scene.node.node_name.clone(), world.now() + seconds(900));
    let drainer = Drainer::new(world.cluster(), world.clock());
    let rollout = tokio::spawn(async move {
        drainer.drain(&Job { node, deadline, ..Job::default() }, &Unfenced, &|_| ()).await
    });
    let hook = scene.hook_event(id).await;
    let mut batch = [hook, events::spot(id, world.now()), events::rebalance(id, world.now())];
    for pause in [0, 5, 20, 60, 600] {
        sleep(seconds(pause)).await;
        scene.deliver(&batch).await;
        batch.rotate_left(1);
    }
    assert!(rollout.await.unwrap().unwrap().is_done());
    sleep(seconds(120)).await;
    scene.assert_ended_well("repeated");
    assert_eq!(world.account().harms(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn events_that_the_present_contradicts_change_nothing() {
    let scene = scene(shop()).await;
    let (world, id) = (&scene.world, &scene.node.id);
    let before_launch = scene.node.launched - seconds(60);
    let ended = LifecycleAction { group: WORKERS.into(), hook: HOOK.into(), instance: id.clone() };
    scene
        .deliver(&[
            events::state_change(id, "stopping", before_launch),
            events::rebalance(id, before_launch),
            events::spot(id, world.now() - seconds(400)),
            events::hook(&ended, world.now()),
        ])
        .await;
    assert!(!scene.is_cordoned(&scene.node));
}

#[tokio::test(start_paused = true)]
async fn only_our_clusters_tagged_instances_are_touched() {
    let scene = scene([]).await;
    let world = &scene.world;
    let machine = |group: Group| {
        let name = group.name.clone();
        world.add_group(group.template(WORKERS, 1).hook(HOOK, 300));
        world.running(&name).remove(0)
    };
    let foreign = machine(Group::new("foreign", 1).tag(MANAGED_TAG, "true"));
    world.edit_group("foreign", |group| {
        group.tags.remove(&format!("kubernetes.io/cluster/{CLUSTER}"));
        group.tags.insert(format!("kubernetes.io/cluster/test.{CLUSTER}"), "owned".into());
    });
    let (untagged, custom) =
        (machine(Group::new("untagged", 1)), machine(Group::new("c", 1).tag("mine", "")));
    sleep(seconds(1)).await;
    let mut batch =
        [&foreign, &untagged, &custom].map(|m| events::spot(&m.id, world.now())).to_vec();
    batch.push(scene.hook_event(&foreign.id).await);

    let cordoned = || [&foreign, &untagged, &custom].map(|machine| scene.is_cordoned(machine));
    scene.deliver(&batch).await;
    assert_eq!(cordoned(), [false; 3]);
    scene.deliver_with(&[("MANAGED_TAG", "mine")], &batch).await;
    assert_eq!(cordoned(), [false, false, true]);
    scene.deliver_with(&[("REQUIRE_MANAGED_TAG", "false")], &batch).await;
    assert_eq!(cordoned(), [false, true, true]);
    let on_hooks = ["*CompleteLifecycleAction", "*RecordLifecycleActionHeartbeat"];
    assert_eq!(on_hooks.map(|pattern| world.count(pattern)), [0; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_restarted_instance_loses_our_marks_and_keeps_those_of_others() {
    let scene = scene([]).await;
    let (world, name) = (&scene.world, &scene.node.node_name);
    let exclusion = "node.kubernetes.io/exclude-from-external-load-balancers";
    let labels = [(exclusion.to_owned(), Some(String::new()))].into();
    world.edit(Subject::Node(name), &Edit { labels, ..Edit::default() });
    let before = world.node(name).unwrap();
    let all = [("TAINT_NODES", "true"), ("EXCLUDE_FROM_LOAD_BALANCERS", "true")];
    scene.deliver_with(&all, &[events::scheduled(&[&scene.node.id], world.now())]).await;
    sleep(seconds(10)).await;
    let started = [events::state_change(&scene.node.id, "running", world.now())];
    scene.deliver(&started).await;
    assert!(scene.is_cordoned(&scene.node), "the first start's event came late");

    // The model cannot restart an instance, so the mark is dated before its launch instead.
    let mut mark: serde_json::Value = serde_json::from_str(
        world.node(name).unwrap().meta.annotations.get(NODE_EVENT_MARK).unwrap(),
    )
    .unwrap();
    mark["at"] = (scene.node.launched - seconds(60)).to_string().into();
    let annotations = [(NODE_EVENT_MARK.to_owned(), Some(mark.to_string()))].into();
    world.edit(Subject::Node(name), &Edit { annotations, ..Edit::default() });
    scene.deliver(&started).await;
    let after = world.node(name).unwrap();
    assert!(!after.unschedulable);
    assert_eq!((&after.taints, &after.meta.labels), (&before.taints, &before.meta.labels));
    assert_eq!(after.meta.annotations, before.meta.annotations);
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_for_one_message_does_not_delay_a_spot_warning() {
    let scene = scene(shop()).await;
    let (world, other) = (&scene.world, scene.world.running(WORKERS).remove(1));
    let batch = [scene.hook_event(&other.id).await, events::spot(&scene.node.id, world.now())];
    world.inject(Trouble::slow("autoscaling:*", seconds(60)));
    let started = Instant::now();
    let meanwhile = async {
        sleep(Duration::from_millis(250)).await;
        assert!(scene.is_cordoned(&scene.node));
        sleep(seconds(4)).await;
        assert_eq!(scene.stack.open_records().len(), 1, "status has the Spot drain");
    };
    let (failed, ()) = tokio::join!(scene.deliver_with(&[], &batch), meanwhile);
    assert_eq!(failed, ["0"]);
    assert!(started.elapsed() < seconds(15));
}
