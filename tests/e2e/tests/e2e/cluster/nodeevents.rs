//! The real `nodeevents` and `status` binaries, on a cluster of kops' shape.

use anyhow::Result;
use jiff::Timestamp;
use noderoll_core::fleet::LifecycleAction;
use noderoll_harness::{
    kubernetes::{
        NodeSpec, Options,
        objects::{budget, deployment, pod},
    },
    nodeevents::{Availability, Kops, attachment, deliver},
    process::eventually,
};
use noderoll_quick::{
    events,
    kops::{HOOK, WORKERS},
};
use noderoll_sim::world::{Group, WorldEvent};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

async fn kops(workers: u32) -> Result<Kops> {
    let delay = Duration::from_millis(200);
    let options =
        Options { start_delay: delay, stop_delay: delay, audit: true, ..Options::default() };
    Kops::start(workers, options).await
}

/// Ahead by a second, because events are dated in whole seconds and instances are not.
fn now() -> Timestamp {
    Timestamp::now() + Duration::from_secs(1)
}

async fn join_with_pod(kops: &Kops, instance: &str) -> Result<()> {
    kops.join(instance).await?;
    kops.kubernetes.apply(pod("default", instance, instance)).await?;
    kops.kubernetes.wait_for_pod("default", instance, "Running").await.map(drop)
}

async fn has_pod(kops: &Kops, instance: &str) -> Result<bool> {
    Ok(kops.kubernetes.get("v1", "Pod", "default", instance).await?.is_some())
}

async fn wait_for_event(kops: &Kops, node: &str, reason: &str) -> Result<Value> {
    eventually(&format!("{reason} on {node}"), async || {
        let events = kops.kubernetes.list("v1", "Event", "default").await?;
        Ok(events
            .into_iter()
            .find(|e| e["involvedObject"]["name"] == node && e["reason"] == reason))
    })
    .await
}

async fn wait_for_completion(kops: &Kops, action: &LifecycleAction) -> Result<()> {
    let completed = WorldEvent::HookEnded { action: action.clone(), timed_out: false };
    let seen = async || Ok(kops.world.timeline().into_iter().find(|entry| entry.what == completed));
    eventually("the hook to be completed", seen).await.map(drop)
}

#[tokio::test]
async fn every_kind_of_event_drains_its_node_and_leaves_an_event_on_it() -> Result<()> {
    let kops = kops(8).await?;
    for instance in &kops.workers {
        join_with_pod(&kops, instance).await?;
    }
    let [spot, bridged, direct, risky, stopping, retiring, retiring_too, bystander] =
        &kops.workers[..]
    else {
        unreachable!()
    };
    let hooks = [kops.remove(bridged).await?, kops.remove(direct).await?];
    let batch = [
        events::spot(spot, now()),
        events::hook(&hooks[0], now()),
        events::direct_hook(&hooks[1], now()),
        events::rebalance(risky, now()),
        events::state_change(stopping, "stopping", now()),
        events::scheduled(&[retiring, retiring_too], now()),
        events::state_change(bystander, "running", now()),
        events::test_notification(),
    ];
    let settings =
        [("TAINT_NODES", "true"), ("EXCLUDE_FROM_LOAD_BALANCERS", "true"), ("BARE_PODS", "evict")];
    let mut function = kops.function(&settings).await?;
    assert_eq!(deliver(&mut function, &batch).await?, [0; 0], "{}", function.process.log());

    for (node, reason, taint) in [
        (spot, "SpotInterruption", Some("spot-itn")),
        (bridged, "ASGLifecycle", Some("asg-lifecycle-termination")),
        (direct, "ASGLifecycle", Some("asg-lifecycle-termination")),
        (risky, "RebalanceRecommendation", Some("rebalance-recommendation")),
        (stopping, "StateChange", None),
        (retiring, "ScheduledEvent", Some("scheduled-maintenance")),
        (retiring_too, "ScheduledEvent", Some("scheduled-maintenance")),
    ] {
        wait_for_event(&kops, node, reason).await?;
        wait_for_event(&kops, node, "CordonAndDrain").await?;
        assert!(!has_pod(&kops, node).await?, "{reason}");
        let node = kops.node(node).await?;
        assert_eq!(node["spec"]["unschedulable"], true);
        assert!(node["metadata"]["labels"][EXCLUSION].is_string());
        let taints = node["spec"]["taints"].as_array().into_iter().flatten();
        let mut ours =
            taints.filter_map(|t| t["key"].as_str()?.strip_prefix("aws-node-termination-handler/"));
        assert_eq!(ours.next(), taint);
    }
    for hook in &hooks {
        wait_for_completion(&kops, hook).await?;
    }
    assert!(has_pod(&kops, bystander).await?);
    assert_eq!(kops.node(bystander).await?["spec"]["unschedulable"], Value::Null);

    let written = kops.kubernetes.calls()?.iter().filter(|call| call.verb == "patch").count();
    assert_eq!(deliver(&mut function, &batch).await?, [0; 0]);
    let calls = kops.kubernetes.calls()?;
    assert_eq!(calls.iter().filter(|call| call.verb == "patch").count(), written, "a repeat wrote");
    assert!(calls.iter().all(|call| call.allowed));
    Ok(())
}

/// https://github.com/aws/aws-node-termination-handler/issues/575
/// https://github.com/aws/aws-node-termination-handler/issues/367
#[tokio::test]
async fn strays_and_bad_messages_hold_up_neither_a_hook_nor_a_spot_warning() -> Result<()> {
    let kops = kops(3).await?;
    let [never_joined, spot, risky] = &kops.workers[..] else { unreachable!() };
    kops.world.add_group(Group::new("untagged", 1).template(WORKERS, 1).hook(HOOK, 300));
    let untagged = &kops.world.running("untagged")[0].id;
    for instance in [spot, risky, untagged] {
        join_with_pod(&kops, instance).await?;
    }
    let (ours, theirs) = (kops.remove(never_joined).await?, kops.remove(untagged).await?);
    let batch = [
        "{not json".to_owned(),
        events::spot("i-00000000000000bad", now()),
        events::hook(&ours, now()),
        events::spot("i-not-an-id", now()),
        events::hook(&theirs, now()),
        events::rebalance(risky, now()),
        events::spot(spot, now()),
    ];
    let mut function = kops.function(&[("ON_REBALANCE", "cordon"), ("BARE_PODS", "evict")]).await?;
    assert_eq!(deliver(&mut function, &batch).await?, [0, 3], "{}", function.process.log());
    assert_eq!(kops.world.waiting_hooks(), [theirs]);
    wait_for_event(&kops, spot, "CordonAndDrain").await?;
    assert!(has_pod(&kops, untagged).await? && has_pod(&kops, risky).await?);
    assert_eq!(kops.node(risky).await?["spec"]["unschedulable"], true);
    assert_eq!(kops.node(untagged).await?["spec"]["unschedulable"], Value::Null);

    kops.kubernetes.stop_api();
    let batch = [events::test_notification(), events::spot(risky, now())];
    assert_eq!(deliver(&mut function, &batch).await?, [1]);
    assert_eq!(function.invoke(json!({}), Duration::from_secs(30)).await?, Value::Null);
    Ok(())
}

/// https://github.com/aws/aws-node-termination-handler/issues/651
#[tokio::test]
async fn a_slow_drain_goes_on_in_status_and_the_hook_waits_for_the_volume() -> Result<()> {
    let kops = kops(1).await?;
    let (harness, node) = (&kops.kubernetes, &kops.workers[0]);
    // A name that only the provider id ties to the instance.
    harness.add_node(NodeSpec::instance("custom", "us-east-1a", node)).await?;
    let limit = budget("default", "web", json!({"maxUnavailable": 1}));
    harness
        .apply_all([deployment("default", "web", 3), limit, attachment("data", "custom")])
        .await?;
    harness.wait_for_budget("default", "web", 3).await?;
    let availability = Availability::watch(harness).await?;

    // The replacements have nowhere to go yet, so the budget stays closed.
    let hook = kops.remove(node).await?;
    let mut function = kops.function(&[]).await?;
    assert_eq!(deliver(&mut function, &[events::hook(&hook, now())]).await?, [0; 0]);
    drop(function);
    harness.add_node(NodeSpec::named("new")).await?;
    eventually("the pods to leave", async || {
        let pods = harness.list("v1", "Pod", "default").await?;
        Ok(pods.iter().all(|pod| pod["spec"]["nodeName"] != "custom").then_some(()))
    })
    .await?;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(kops.world.waiting_hooks(), std::slice::from_ref(&hook));

    harness.delete("storage.k8s.io/v1", "VolumeAttachment", "", "data").await?;
    wait_for_completion(&kops, &hook).await?;
    assert_eq!(availability.lowest("web"), 2);
    let is_off = async || Ok((!kops.ministack.rule_is_on("tick").await?).then_some(()));
    eventually("the schedule to go off", is_off).await
}
