//! Pause, resume and abort in every phase leave the group whole.

use super::*;
use noderoll_core::rollout::Steer;
use noderoll_core::{
    Cause, Code, Outcome, Phase,
    fleet::ScalingGroup,
    rollout::{HistoryEvent, Record},
};
use noderoll_ports::Clock;
use noderoll_sim::world::{App, Flaw, Group, TemplateSpec};
use std::collections::BTreeSet;

/// Moments this far apart fall in every phase, and at every step of a node.
const STEP: Duration = Duration::from_secs(23);

fn pool(flaw: Option<Flaw>) -> (World, Stack, Value) {
    let world = World::new(Settings::default());
    world.add_template("pool", &["ami-old"]);
    let image = TemplateSpec::image("ami-new");
    world.add_template_version("pool", flaw.map_or(image.clone(), |flaw| image.flawed(flaw)));
    let balancer = world.add_target_group("web", Duration::from_secs(30));
    world.add_group(Group::new("pool", 3).bounds(3, 3).behind(&balancer));
    world.add_app(App::deployment("web", 6).max_unavailable(1));
    let spec = json!({"AutoScalingGroups": "pool", "LaunchTemplateVersion": 2, "BakeSeconds": 60, "PodReadyTimeoutSeconds": 90});
    (world.clone(), Stack::new(&world), spec)
}

#[track_caller]
fn assert_whole(world: &World, before: &ScalingGroup, context: &str) {
    let after = world.group("pool");
    assert_eq!((after.sizes, &after.suspended), (before.sizes, &before.suspended), "{context}");
    assert_eq!(world.running("pool").len(), 3, "{context}");
    for node in world.nodes() {
        let marked = node
            .meta
            .annotations
            .iter()
            .any(|(key, _)| key.contains("noderoll") || key.contains("autoscaler"));
        assert!(
            node.ready && !node.unschedulable && node.taints.is_empty() && !marked,
            "{context}: {node:?}"
        );
    }
    let healthy = world
        .targets(&after.target_groups[0])
        .into_iter()
        .filter(|target| target.state == "healthy");
    assert_eq!(healthy.count(), 3, "{context}");
    assert_eq!(world.account().harms(), [] as [String; 0], "{context}");
}

/// The rollout that is running at `moment`, if it has not ended by then.
async fn running_at(stack: &Stack, moment: Duration) -> Option<Record> {
    sleep(moment).await;
    stack.open_records().pop().filter(|record| record.outcome.is_none())
}

#[tokio::test(start_paused = true)]
async fn an_abort_at_any_moment_leaves_the_group_whole() {
    let mut phases = BTreeSet::new();
    for flaw in [None, Some(Flaw::BreaksPods)] {
        for step in 0.. {
            let (world, stack, spec) = pool(flaw);
            let before = world.group("pool");
            let abort = async {
                let record = running_at(&stack, Duration::from_secs(3) + STEP * step).await?;
                stack
                    .host("the operator")
                    .store
                    .ask_to_stop(&record.id, &Cause::new(Code::Aborted, "Aborted."))
                    .await
                    .unwrap();
                Some(record.progress.phase)
            };
            let (deployed, Some(phase)) = tokio::join!(stack.deploy(spec), abort) else { break };
            phases.insert(phase.to_string());
            assert_comes_to_rest(&stack).await;
            assert_whole(
                &world,
                &before,
                &format!("{flaw:?}, step {step}, {phase}: {}", deployed.reason),
            );
            assert!(!deployed.succeeded() || world.versions("pool") == [2, 2, 2]);
        }
    }
    for phase in [Phase::Canary, Phase::Baking, Phase::Replacing, Phase::RollingBack] {
        assert!(phases.contains(&phase.to_string()), "{phase} is not in {phases:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_at_any_moment_holds_and_a_resume_finishes() {
    for step in 0.. {
        let (world, stack, spec) = pool(None);
        let before = world.group("pool");
        let steer = async {
            let record = running_at(&stack, Duration::from_secs(3) + STEP * step).await?;
            let remote = stack.host("the operator").remote();
            remote.store.steer(&record.id, Steer::Pause, "ada").await.unwrap();
            sleep(Duration::from_secs(10)).await;
            // A node in flight finishes, and its successor may start. No other node is touched.
            let in_service = || -> BTreeSet<String> {
                let open = world.nodes().into_iter().filter(|node| !node.unschedulable);
                open.map(|node| node.meta.name.to_string()).collect()
            };
            let untouched = in_service();
            sleep(20 * MINUTE).await;
            assert!(untouched.is_subset(&in_service()), "step {step}");
            assert!(
                world.nodes().iter().filter(|node| node.ready && !node.unschedulable).count() >= 3
            );
            remote.store.steer(&record.id, Steer::Resume, "ada").await.ok()
        };
        let (deployed, Some(())) = tokio::join!(stack.deploy(spec), steer) else {
            assert!(step > 10);
            break;
        };
        assert_green(&deployed);
        assert_comes_to_rest(&stack).await;
        assert_whole(&world, &before, &format!("step {step}"));
        assert_eq!(world.versions("pool"), [2, 2, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_managed_rollout_pauses_between_groups_and_the_clock_keeps_running() {
    let (world, stack) = created().await;
    world.add_managed(Managed::new("more", 2).template("workers", 1));
    let pause = async {
        let record = running_at(&stack, MINUTE).await.unwrap();
        stack.host("the operator").store.steer(&record.id, Steer::Pause, "ada").await.unwrap();
    };
    let deployed = deploy_while(
        &stack,
        json!({"NodeGroups": "workers,more", "LaunchTemplateVersion": 2}),
        pause,
    )
    .await;
    assert_red(&deployed, &["about to time out", "Nodegroup/more was not touched"]);
    assert_eq!((world.versions("workers"), world.versions("more")), (vec![2; 3], vec![1; 2]));
    assert_eq!(
        stack.metric("SecondsWithoutProgress").into_iter().filter(|idle| *idle >= 1800).count(),
        0
    );
}

#[tokio::test(start_paused = true)]
async fn two_rollouts_of_one_group_take_turns() {
    let (world, stack, spec) = pool(None);
    let second = async {
        let first = running_at(&stack, MINUTE).await.unwrap();
        let remote = stack.host("the operator").remote();
        remote
            .admit(&Record::unplanned("second".into(), "command", world.now(), first.spec))
            .await
            .unwrap();
    };
    assert_green(&deploy_while(&stack, spec, second).await);
    assert_comes_to_rest(&stack).await;
    let second = stack.host("the test").store.closed("second").await.unwrap().unwrap();
    assert!(second.outcome.as_ref().is_some_and(Outcome::is_success), "{:?}", second.outcome);
    assert_eq!(world.machines().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn every_phase_change_is_published_and_a_stall_is_measured() {
    let (world, stack, spec) = pool(None);
    let stall = async {
        sleep(MINUTE).await;
        world.add_app(App::deployment("ledger", 3).one_per_node().min_available(3));
    };
    let mut spec = spec;
    spec["DrainTimeoutSeconds"] = json!(3000);
    let deployed = deploy_while(&stack, spec, stall).await;
    assert_comes_to_rest(&stack).await;

    let history = stack.host("the test").store.history(&deployed.update_id.unwrap()).await.unwrap();
    let mut phases: Vec<Value> = (history.iter())
        .filter_map(|entry| match entry {
            HistoryEvent::Progress { progress, .. } => Some(json!(progress.phase)),
            HistoryEvent::Node { .. } => None,
        })
        .collect();
    phases.dedup();
    phases.retain(|phase| phase != "pending");
    let details = |kind: &str| {
        stack
            .published()
            .into_iter()
            .filter(|event| event.detail_type == kind)
            .map(|event| event.detail)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        details("Rollout Phase Changed")
            .iter()
            .map(|detail| detail["phase"].clone())
            .collect::<Vec<_>>(),
        phases
    );
    assert!(phases.len() >= 2, "{phases:?}");
    let [finished] = &details("Rollout Finished")[..] else { panic!("not one end") };
    assert_eq!(
        (&finished["outcome"], &finished["reason"]),
        (&json!("failed"), &json!(deployed.reason))
    );
    assert!(stack.metric("SecondsWithoutProgress").into_iter().any(|idle| idle >= 1800));
}
