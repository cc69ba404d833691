//! Built inside the commit that released format 1, by `scripts/make-halfway-fixtures`.
//!
//! It runs that release's handlers on its model, and prints a line whenever a record reaches a new
//! phase: the table, the Leases, and the world as that release's `snapshot` sees it.

#[path = "../../cli/src/snapshot/capture.rs"]
mod capture;

/// All that `capture` needs of the command.
mod plan {
    pub mod source {
        pub struct Source {
            pub cloud: noderoll_ports::cloud::Cloud,
            pub cluster: Option<std::sync::Arc<dyn noderoll_ports::cluster::Cluster>>,
            pub remarks: Vec<noderoll_core::finding::Finding>,
        }
    }
}

use noderoll_core::{
    nodeevents,
    progress::Phase,
    rollout::{Control, Record},
};
use noderoll_engine::nodeevents::{Context, Message, StackHost, handle};
use noderoll_ports::Clock;
use noderoll_sim::{
    stack::Stack,
    world::{App, Flaw, Group, Managed, Settings, World},
};
use serde_json::{Value, json};
use std::{collections::BTreeSet, time::Duration};
use tokio::time::sleep;

const GROUP: &str = "workers";
const SCENES: [&str; 8] = [
    "managed",
    "self-managed",
    "paused",
    "bad-canary",
    "bad-later",
    "control-plane",
    "windows",
    "node-event",
];

fn main() {
    for scene in SCENES {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        tokio::task::LocalSet::new().block_on(&runtime, play(scene));
    }
}

fn world_for(scene: &str) -> World {
    let world = World::new(Settings::default());
    world.add_template(GROUP, &if scene == "managed" { ["", ""] } else { ["ami-1", "ami-2"] });
    let group =
        Group::new(GROUP, 3).template(GROUP, 1).tag("aws-node-termination-handler/managed", "");
    match scene {
        "managed" => drop(world.add_managed(Managed::new(GROUP, 3).template(GROUP, 1))),
        "control-plane" => world.add_group(group.control_plane()),
        "windows" => world.add_group(group.windows()),
        _ => world.add_group(group),
    }
    let roles = "- rolearn: arn:aws:iam::111122223333:role/w\n  groups: [eks:kube-proxy-windows]";
    world.set_aws_auth(Some([("mapRoles".to_owned(), roles.to_owned())].into()));
    world.set_flaw("ami-2", (scene == "bad-canary").then_some(Flaw::NeverJoins));
    let web = App::deployment("web", 3).max_unavailable(1).stops_in(Duration::from_secs(12));
    // Kubernetes gives this label to a Deployment's pods, and that release's model did not.
    let web = web.label("pod-template-hash", "7d9c");
    let masters = "node-role.kubernetes.io/control-plane";
    let toleration = noderoll_core::kube::Toleration {
        key: masters.into(),
        any_value: true,
        ..Default::default()
    };
    world.add_app(web.spec(|spec| spec.placement.tolerations = [toleration].into()));
    world
}

async fn begin(scene: &'static str, stack: Stack) {
    if scene != "node-event" {
        let mut properties = json!({
            "LaunchTemplateVersion": "2", "AutoScalingGroups": GROUP,
            "BakeSeconds": "20", "JoinTimeoutSeconds": "150",
        });
        if scene == "managed" {
            properties =
                json!({"LaunchTemplateVersion": "2", "NodeGroups": GROUP, "MaxUnavailable": "2"});
        }
        return drop(stack.deploy(properties).await);
    }
    let world = stack.world();
    let variable = |name: &str| match name {
        "CLUSTER_NAME" => Some(world.cluster_name()),
        "ON_REBALANCE" => Some("drain".to_owned()),
        _ => None,
    };
    let (settings, services) =
        (&nodeevents::Settings::from_environment(variable).unwrap(), &stack.services("events"));
    let body = json!({
        "source": "aws.ec2", "detail-type": "EC2 Instance Rebalance Recommendation",
        "time": world.now(), "detail": {"instance-id": world.running(GROUP)[0].id},
    });
    let context =
        Context { cloud: &services.cloud, host: &StackHost { services, settings }, settings };
    handle(
        &context,
        &[Message { id: "1".into(), body: body.to_string() }],
        Duration::from_secs(30),
    )
    .await;
}

async fn play(scene: &'static str) {
    let world = world_for(scene);
    let stack = Stack::new(&world);
    tokio::task::spawn_local(begin(scene, stack.clone()));
    let mut earlier = Value::Null;
    let (mut seen, mut has_struck) = (BTreeSet::new(), false);
    loop {
        sleep(Duration::from_millis(10)).await;
        let Some(record) = stack.open_records().pop() else {
            match seen.is_empty() {
                true => continue,
                false => return print(scene, "closed", &stack, &mut earlier).await,
            }
        };
        if record.progress.phase == Phase::Replacing && !std::mem::replace(&mut has_struck, true) {
            world.set_flaw("ami-2", (scene == "bad-later").then_some(Flaw::NeverJoins));
            let pause = |control| Control { paused: scene == "paused", ..control };
            stack.services("operator").store.steer(&record.id, pause).await.unwrap();
        }
        // These scenes begin as `self-managed` does.
        let is_news = has_struck || !["paused", "bad-later"].contains(&scene);
        let phase = phase_of(&record, &world);
        if is_news && seen.insert(phase.clone()) {
            print(scene, &phase, &stack, &mut earlier).await;
        }
        if record.progress.phase == Phase::Paused {
            return;
        }
    }
}

fn phase_of(record: &Record, world: &World) -> String {
    let stored = json!(record);
    let places = ["/work/managed/step", "/work/self_managed/run/stage"];
    let stage = match places.iter().find_map(|place| stored.pointer(place)) {
        _ if record.outcome.is_some() => "decided",
        Some(Value::Object(stage)) => stage.keys().next().unwrap(),
        Some(Value::String(stage)) => stage,
        _ => "-",
    };
    let cordon =
        if world.nodes().iter().any(|node| node.unschedulable) { ", cordoned" } else { "" };
    format!("{}, {stage}{cordon}", stored["progress"]["phase"].as_str().unwrap())
}

/// To keep the file small, a line leaves out the files that are as in the `earlier` snapshot, and
/// only a closed record has its history.
async fn print(scene: &str, phase: &str, stack: &Stack, earlier: &mut Value) {
    let world = stack.world();
    let mut items = stack.items();
    items.retain(|item| phase == "closed" || !item.partition.starts_with("history/"));
    let items = items.into_iter().map(|item| {
        let body: Value = serde_json::from_str(item.body.expose()).unwrap();
        json!({"pk": item.partition, "sk": item.key, "body": body})
    });
    let leases = world.leases().into_iter().map(|it| {
        json!({"name": it.name, "holder": it.holder, "renewed": it.renewed, "seconds": it.seconds})
    });
    let mut line = json!({
        "scene": scene, "phase": phase, "at": world.now(),
        "items": Vec::from_iter(items), "leases": Vec::from_iter(leases),
        "signalled": stack.received().len() > 1,
    });
    if scene == "managed" {
        let updates = world.updates().into_iter().filter(|it| it.change.is_some());
        let updates = updates.map(|it| json!({"id": it.update.id, "created": it.update.created}));
        line["updates"] = updates.collect();
        line["max_unavailable"] = json!(world.node_group(GROUP).update_config.max_unavailable);
    } else if phase != "closed" {
        line["snapshot"] = snapshot(world).await;
        let earlier = std::mem::replace(earlier, line["snapshot"].clone());
        line["snapshot"].as_object_mut().unwrap().retain(|name, file| earlier[name] != *file);
    }
    println!("{line}");
}

async fn snapshot(world: &World) -> Value {
    // With calls that take no time, nothing moves while the world is read.
    world.edit_timings(|timings| timings.call = Duration::ZERO);
    let source = plan::source::Source {
        cloud: world.cloud(),
        cluster: Some(world.cluster()),
        remarks: Vec::new(),
    };
    let snapshot = capture::capture(source, Some(&world.cluster_name()), &[]).await.unwrap();
    world.edit_timings(|timings| timings.call = Settings::default().timings.call);
    let folder = tempfile::tempdir().unwrap();
    let files = snapshot.save(folder.path()).unwrap().into_iter().map(|path| {
        let mut document: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        // A snapshot leaves out most annotations, and the rollout's marks are among them.
        if path.ends_with("nodes.json") {
            for item in document["items"].as_array_mut().unwrap() {
                let node = world.node(item["metadata"]["name"].as_str().unwrap()).unwrap();
                item["metadata"]["annotations"] = node.meta.annotations.iter().collect();
            }
        }
        (path.file_name().unwrap().to_str().unwrap().to_owned(), document)
    });
    files.filter(|(_, document)| document["items"] != json!([])).collect()
}
