//! The custom resource, the worker and the signal.

mod blockers;
mod chain;
mod managed;
mod patching;
mod refusals;
mod rollback;
mod steering;
mod together;
mod waiting;
mod waking;

use noderoll_core::fleet::VersionChange;
use noderoll_sim::{
    stack::{Deployment, Stack},
    world::{Managed, Settings, World},
};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

const MINUTE: Duration = Duration::from_secs(60);

/// Three managed nodes on version 1 of a template that has 14.
fn add_workers(world: &World) {
    world.add_template("workers", &[""; 14]);
    world.add_managed(Managed::new("workers", 3).template("workers", 1));
}

/// A stack that names the workers and has found them at version 1.
async fn created() -> (World, Stack) {
    let world = World::new(Settings::default());
    add_workers(&world);
    let stack = Stack::new(&world);
    let first = stack.deploy(json!({"NodeGroups": "workers", "LaunchTemplateVersion": "1"})).await;
    assert_eq!(first.status, "CREATE_COMPLETE", "{}", first.reason);
    (world, stack)
}

fn version(version: &str) -> Value {
    json!({ "LaunchTemplateVersion": version })
}

/// The version updates that EKS has been asked for.
fn requests(world: &World) -> Vec<VersionChange> {
    world.updates().into_iter().filter_map(|record| record.change).collect()
}

#[track_caller]
fn assert_green(deployment: &Deployment) {
    assert!(deployment.succeeded(), "{deployment:#?}");
}

#[track_caller]
fn assert_red(deployment: &Deployment, words: &[&str]) {
    assert!(deployment.status.ends_with("ROLLBACK_COMPLETE"), "{deployment:#?}");
    for word in words {
        assert!(deployment.reason.contains(word), "{word:?} is not in {:?}", deployment.reason);
    }
}

/// Nothing is open and the schedule is off, within a few ticks.
async fn assert_comes_to_rest(stack: &Stack) {
    sleep(5 * MINUTE).await;
    assert_eq!(stack.open_records(), []);
    assert!(!stack.schedule_is_on());
}

/// Deploys `changes`, and runs `meanwhile` beside it.
async fn deploy_while(
    stack: &Stack,
    changes: Value,
    meanwhile: impl Future<Output = ()>,
) -> Deployment {
    tokio::join!(stack.deploy(changes), meanwhile).0
}
