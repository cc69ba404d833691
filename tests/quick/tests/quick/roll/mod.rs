//! Self-managed groups.

mod autoscalers;
mod balancers;
mod busy;
mod control_plane;
mod directives;
mod faults;
mod gate;
mod neighbours;
mod outdated;
mod replacing;
mod useless_nodes;

use noderoll_core::{Code, Leftover, Outcome, Status};
use noderoll_quick::harness::DriverHarness;
use noderoll_sim::world::{App, Flaw, Group, Machine, Settings, TemplateSpec, World, WorldEvent};
use std::time::Duration;

const WORKERS: &str = "workers";

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Version 1 of the template is what runs, and version 2 has `flaw`.
fn empty_world(seed: u64, flaw: Option<Flaw>) -> World {
    let world = World::new(Settings::seeded(seed));
    world.add_template(WORKERS, &["ami-1"]);
    world.add_template_version(WORKERS, TemplateSpec { flaw, ..TemplateSpec::image("ami-2") });
    world
}

fn populate(world: &World, group: Group) {
    let nodes = group.sizes.desired;
    world.add_group(group);
    world.add_app(App::daemon_set("agent"));
    world.add_app(App::deployment("web", nodes * 2).max_unavailable(1));
}

/// A group whose minimum and maximum leave no room.
fn workers(nodes: u32, flaw: Option<Flaw>) -> World {
    let world = empty_world(0, flaw);
    populate(&world, Group::new(WORKERS, nodes).bounds(nodes, nodes));
    world
}

fn balanced_workers(seed: u64, nodes: u32, flaw: Option<Flaw>) -> World {
    let world = empty_world(seed, flaw);
    let arn = world.add_target_group("web", seconds(60));
    populate(&world, Group::new(WORKERS, nodes).bounds(nodes, nodes).behind(&arn));
    world
}

fn ids(world: &World, group: &str) -> Vec<String> {
    world.running(group).into_iter().map(|machine| machine.id).collect()
}

fn count(world: &World, of: impl Fn(&WorldEvent) -> bool) -> usize {
    world.timeline().iter().filter(|entry| of(&entry.what)).count()
}

fn launches(world: &World) -> usize {
    world.machines().iter().filter(|machine| machine.launched > world.started()).count()
}

/// Waits for the `nth` event of a kind, counting from the world's start.
async fn happens(world: &World, nth: usize, of: impl Fn(&WorldEvent) -> bool) {
    let (mut entries, mut seen) = (world.subscribe(), 0);
    while seen < nth {
        seen += usize::from(of(&entries.recv().await.unwrap().what));
    }
}

fn is_cordon(what: &WorldEvent) -> bool {
    matches!(what, WorldEvent::Cordoned { .. })
}

fn ready(world: &World, app: &str) -> usize {
    world.pods_of(app).iter().filter(|pod| pod.is_healthy()).count()
}

fn lowest_ready(world: &World, app: &str) -> u32 {
    let workloads = world.account().workloads;
    workloads.iter().find(|it| it.workload.ends_with(&format!("/{app}"))).unwrap().lowest_ready
}

fn newest(world: &World) -> Machine {
    world.running(WORKERS).into_iter().max_by_key(|machine| machine.launched).unwrap()
}

async fn assert_whole(harness: &DriverHarness) {
    assert_eq!(harness.damage().await, [""; 0]);
}

#[track_caller]
fn assert_succeeded(outcome: &Outcome) {
    assert!(outcome.is_success() && outcome.left_behind.is_empty(), "{outcome:?}");
}

#[track_caller]
fn assert_ended(outcome: &Outcome, status: Status, code: Code, naming: &str) {
    assert_eq!((outcome.status, outcome.cause.code), (status, code), "{outcome:?}");
    assert!(outcome.to_string().contains(naming), "{outcome:?}");
    assert!(outcome.cause.objects.iter().any(|object| object.starts_with("AutoScalingGroup/")));
}

#[track_caller]
fn assert_failed(outcome: &Outcome, code: Code, naming: &str) {
    assert_ended(outcome, Status::Failed, code, naming);
}

#[track_caller]
fn assert_rolled_back(outcome: &Outcome, code: Code, naming: &str) {
    assert_ended(outcome, Status::RolledBack, code, naming);
}

/// The desired capacity that was left behind, and what it should be.
fn surge_left(outcome: &Outcome) -> Option<(u32, u32)> {
    outcome.left_behind.iter().find_map(|left| match left.what {
        Leftover::DesiredCapacity { now, wanted, .. } => Some((now, wanted)),
        _ => None,
    })
}
