//! The template's queue, rules and check, on ministack.

use anyhow::{Context, Result};
use aws_sdk_sqs::types::QueueAttributeName::{MessageRetentionPeriod, QueueArn, VisibilityTimeout};
use jiff::Timestamp;
use noderoll_core::fleet::LifecycleAction;
use noderoll_harness::{
    kubernetes::{Kubernetes, NodeSpec, Options, User},
    lambda::{Function, Inbox},
    nodeevents::store_secret,
    process::eventually,
    stack::{DeployedStack, Ministack},
};
use noderoll_quick::{
    events,
    kops::{CLUSTER, WORKERS, kops_world},
};
use noderoll_sim::world::Settings;
use serde_json::{Value, json};

/// Gives its URL and its ARN.
async fn queue(ministack: &Ministack, name: &str, visibility: u32) -> Result<(String, String)> {
    let sqs = aws_sdk_sqs::Client::new(&ministack.config());
    let queue = sqs.create_queue().queue_name(name).attributes(MessageRetentionPeriod, "300");
    let url = queue.attributes(VisibilityTimeout, visibility.to_string()).send().await?.queue_url;
    let url = url.context("no URL")?;
    let read = sqs.get_queue_attributes().queue_url(&url).attribute_names(QueueArn).send().await?;
    Ok((url, read.attributes.context("no attributes")?[&QueueArn].clone()))
}

/// Only AWS can publish under its own sources, so the rules are asked instead.
async fn is_routed(ministack: &Ministack, event: &str, queue: &str) -> Result<bool> {
    let bus = aws_sdk_eventbridge::Client::new(&ministack.config());
    for rule in bus.list_rules().send().await?.rules() {
        let (Some(name), Some(pattern)) = (rule.name(), rule.event_pattern()) else { continue };
        let targets = bus.list_targets_by_rule().rule(name).send().await?;
        if targets.targets().iter().any(|target| target.arn() == queue)
            && bus.test_event_pattern().event_pattern(pattern).event(event).send().await?.result()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

#[tokio::test]
async fn a_queue_or_a_setting_that_cannot_work_fails_the_deployment_with_the_fix() -> Result<()> {
    let (ministack, inbox) = (Ministack::start(&[]).await?, Inbox::start().await?);
    let (_, kops) = queue(&ministack, "kops", 30).await?;
    let (_, hasty) = queue(&ministack, "hasty", 20).await?;
    for (kind, arn, rebalance, status, words) in [
        ("Create", &*kops, "", "SUCCESS", "RedrivePolicy"),
        ("Create", &*hasty, "", "FAILED", "Set its VisibilityTimeout to 30."),
        ("Create", "https://sqs.example.com/1/kops", "", "FAILED", "no queue's ARN"),
        ("Create", &kops.replace("kops", "missing"), "", "FAILED", "sqs:GetQueueUrl"),
        ("Update", &*kops, "evict", "FAILED", "OnRebalance"),
        ("Delete", "anything", "evict", "SUCCESS", ""),
    ] {
        let environment = [
            ("AWS_ENDPOINT_URL", &*ministack.url),
            ("CLUSTER_NAME", CLUSTER),
            ("ON_REBALANCE", rebalance),
        ];
        let mut function = Function::start("nodeevents", &environment).await?;
        let request = inbox.request(kind, "Custom::NodeEventsQueue", json!({"QueueArn": arn}));
        let answer = inbox.answer(&mut function, &request).await?;
        assert_eq!(answer["Status"], status, "{answer}");
        assert!(answer["Reason"].as_str().is_some_and(|text| text.contains(words)), "{answer}");
    }
    Ok(())
}

#[tokio::test]
async fn the_stack_hears_events_on_its_own_queue_or_on_the_one_that_kops_made() -> Result<()> {
    let harness = Kubernetes::start(Options { api_only: true, ..Options::default() }).await?;
    let world = kops_world(Settings { kubernetes: false, ..Settings::real_time() }, 2);
    let workers: Vec<_> = world.running(WORKERS).into_iter().map(|machine| machine.id).collect();
    for id in &workers {
        harness.add_node(NodeSpec::instance(id, "us-east-1a", id)).await?;
    }
    let cordoned = async |id: &str| {
        let node = async || harness.get("v1", "Node", "", id).await;
        let is_cordoned = |node: &Value| node["spec"]["unschedulable"] == true;
        eventually("the cordon", async || Ok(node().await?.filter(is_cordoned))).await
    };
    let stack = DeployedStack::start(world.cloud()).await?;
    let config = stack.ministack.config();
    let secret =
        store_secret(&stack.ministack, "kubeconfig", &harness.kubeconfig_text(User::Noderoll))
            .await?;

    let parameters =
        [("NodeEvents", "true"), ("KubernetesClusterName", CLUSTER), ("KubeconfigSecret", &secret)];
    let deployed = stack.deploy(&parameters).await?;
    assert_eq!(deployed.status, "CREATE_COMPLETE", "{deployed:?}");
    assert_eq!(stack.outputs().await?["NodeEventsQueueAdvice"], "The queue suits the function.");
    let own = &stack.outputs().await?["NodeEventsQueueArn"];
    let (id, now) = (&workers[0], Timestamp::now());
    let action = LifecycleAction { group: "g".into(), hook: "h".into(), instance: id.clone() };
    for (event, is_wanted) in [
        (events::spot(id, now), true),
        (events::rebalance(id, now), true),
        (events::state_change(id, "stopping", now), true),
        (events::hook(&action, now), true),
        (events::scheduled(&[id], now), true),
        (events::scheduled(&[id], now).replace("scheduledChange", "issue"), false),
    ] {
        assert_eq!(is_routed(&stack.ministack, &event, own).await?, is_wanted, "{event}");
    }
    let sqs = aws_sdk_sqs::Client::new(&config);
    let name = own.rsplit(':').next().context("no name")?;
    let url = sqs.get_queue_url().queue_name(name).send().await?.queue_url;
    sqs.send_message().set_queue_url(url).message_body(events::spot(id, now)).send().await?;
    cordoned(id).await?;

    let (url, arn) = queue(&stack.ministack, "shop-example-com-nth", 30).await?;
    let deployed = stack.deploy(&[("NodeEventsQueueArn", &arn)]).await?;
    assert_eq!(deployed.status, "UPDATE_COMPLETE", "{deployed:?}");
    let send = sqs.send_message().queue_url(url);
    send.message_body(events::spot(&workers[1], Timestamp::now())).send().await?;
    cordoned(&workers[1]).await.map(drop)
}
