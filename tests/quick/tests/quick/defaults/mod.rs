//! What a user who sets no flag gets, seen only through the stack's properties and its result.

mod access;
mod crossed;
mod managed_health;
mod pods;
mod records;
mod targets;
mod versions;
mod volumes;
mod webhooks;

use noderoll_core::kube::{Decoder, Kind, Object, Pod, Typed};
use noderoll_sim::{
    stack::{Deployment, Stack},
    world::{App, Group, Managed, Settings, World},
};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

const WORKERS: &str = "workers";

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A world with a template of several versions, and no group yet.
fn templated() -> World {
    let world = World::new(Settings::default());
    world.add_template(WORKERS, &["ami-1", "ami-2", "ami-3"]);
    world
}

fn self_managed(nodes: u32) -> World {
    let world = templated();
    world.add_group(Group::new(WORKERS, nodes));
    world
}

fn managed(nodes: u32) -> World {
    let world = World::new(Settings::default());
    world.add_template(WORKERS, &["", "", ""]);
    world.add_managed(Managed::new(WORKERS, nodes).template(WORKERS, 1));
    world
}

fn both_kinds(nodes: u32) -> [World; 2] {
    [self_managed(nodes), managed(nodes)]
}

/// The properties that take the workers to version 2, with `more` laid over them.
fn to_version_2(world: &World, more: Value) -> Value {
    let is_managed = world.group(WORKERS).tags.contains_key("eks:nodegroup-name");
    let list = if is_managed { "NodeGroups" } else { "AutoScalingGroups" };
    let mut properties = json!({list: WORKERS, "LaunchTemplateVersion": "2"});
    for (name, value) in more.as_object().into_iter().flatten() {
        properties[name] = value.clone();
    }
    properties
}

/// Deploys a new stack.
async fn roll(world: &World, more: Value) -> Deployment {
    Stack::new(world).deploy(to_version_2(world, more)).await
}

/// An object as the API server would send it.
fn decoded(kind: Kind, json: Value) -> Object {
    Decoder::new().object(kind, json.to_string().as_bytes()).unwrap()
}

/// Gives the app's pods this spec, in the API's JSON.
fn with_spec(app: App, spec: Value) -> App {
    let pod = decoded(Kind::Pod, json!({"metadata": {"name": "any"}, "spec": spec}));
    app.spec(|own| own.clone_from(&Pod::of(&pod).unwrap().spec))
}

fn lowest_ready(world: &World, workload: &str) -> u32 {
    let mut all = world.account().workloads.into_iter();
    all.find(|found| found.workload == workload).unwrap().lowest_ready
}

async fn until(mut holds: impl FnMut() -> bool) {
    for _ in 0..20_000 {
        if holds() {
            return;
        }
        sleep(seconds(1)).await;
    }
    panic!("it never happened");
}

/// Red with this code and these objects, and no instance or node was touched.
#[track_caller]
fn assert_refused(world: &World, deployed: &Deployment, code: &str, objects: &[&str]) {
    assert_red(deployed, code, objects);
    let changes = ["eks:Update*", "autoscaling:Update*", "autoscaling:Terminate*", "patch *"];
    assert_eq!(changes.map(|pattern| world.count(pattern)), [0; 4], "{deployed:#?}");
}

#[track_caller]
fn assert_red(deployed: &Deployment, code: &str, objects: &[&str]) {
    assert!(!deployed.succeeded(), "{deployed:#?}");
    assert_names(deployed, code, objects);
}

#[track_caller]
fn assert_names(deployed: &Deployment, code: &str, objects: &[&str]) {
    for expected in [&*format!("[{code}]")].iter().chain(objects) {
        assert!(deployed.reason.contains(expected), "{expected} is not in {deployed:#?}");
    }
}

#[track_caller]
fn assert_rolled(world: &World, deployed: &Deployment) {
    assert!(deployed.succeeded(), "{deployed:#?}");
    let versions = world.versions(WORKERS);
    assert!(!versions.is_empty() && versions.iter().all(|version| *version == 2), "{deployed:#?}");
}
