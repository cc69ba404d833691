//! How soon an event cordons its node, and a storm of Spot warnings.

use anyhow::{Context, Result, ensure};
use futures::{
    StreamExt,
    future::{try_join, try_join_all},
    stream::BoxStream,
};
use jiff::Timestamp;
use noderoll_core::kube::{Kind, Object};
use noderoll_harness::{
    kubernetes::{
        NodeSpec, Options, User,
        objects::{budget, deployment, pod},
    },
    lambda::Function,
    nodeevents::{Availability, Kops, deliver},
    process::eventually,
};
use noderoll_kubernetes::{cluster::cluster, connect::Connection};
use noderoll_ports::cluster::{Change, Query};
use noderoll_quick::events;
use noderoll_sim::world::WorldEvent;
use serde_json::json;
use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};
use tokio::time::sleep;

const SAMPLES: usize = 21;
const STORM: usize = 100;
const MALFORMED: usize = 50;
const APPS: u32 = 10;
const REPLICAS: u32 = 30;
const MAX_UNAVAILABLE: u32 = 3;
/// What Lambda starts a queue with. It adds more within seconds, and this benchmark never does.
const POLLERS: usize = 5;
const BATCH: usize = 10;
const NOTICE: Duration = Duration::from_secs(120);

#[tokio::main]
pub async fn run() -> Result<()> {
    let second = Duration::from_secs(1);
    let options = Options { start_delay: second, stop_delay: second, ..Options::default() };
    let kops = Kops::start((SAMPLES + STORM) as u32, options).await?;
    let (samples, storm_nodes) = kops.workers.split_at(SAMPLES);
    println!("| Measure | Result |\n|---|---|");
    to_cordon(&kops, samples).await?;
    storm(&kops, storm_nodes).await
}

async fn to_cordon(kops: &Kops, nodes: &[String]) -> Result<()> {
    for node in nodes {
        kops.join(node).await?;
        kops.kubernetes.apply(pod("default", node, node)).await?;
    }
    sleep(Duration::from_secs(2)).await;
    let mut function = kops.function(&[("BARE_PODS", "evict")]).await?;
    let mut millis = Vec::new();
    for node in nodes {
        let mut changes = watch(kops, Query::all(Kind::Node).named(node)).await?;
        let (batch, started) = ([events::spot(node, Timestamp::now())], Instant::now());
        let cordoned = async {
            loop {
                match changes.next().await {
                    Some(Change::Put(Object::Node(node))) if node.unschedulable => {
                        return Ok(started.elapsed());
                    }
                    Some(Change::Put(_)) => {}
                    other => anyhow::bail!("the watch broke: {other:?}"),
                }
            }
        };
        let (failed, took) = try_join(deliver(&mut function, &batch), cordoned).await?;
        ensure!(failed.is_empty(), "{}", function.process.log());
        millis.push(took.as_millis());
    }
    println!("| Event to cordon, first invocation | {} ms |", millis.remove(0));
    millis.sort_unstable();
    let (count, slowest) = (millis.len(), millis[millis.len() - 1]);
    println!(
        "| Event to cordon, next {count} | median {} ms, slowest {slowest} ms |",
        millis[count / 2]
    );
    Ok(())
}

async fn storm(kops: &Kops, nodes: &[String]) -> Result<()> {
    let harness = &kops.kubernetes;
    for node in nodes {
        kops.join(node).await?;
    }
    let apps: Vec<_> = (0..APPS).map(|n| format!("app{n}")).collect();
    for app in &apps {
        let limit = budget("default", app, json!({"maxUnavailable": MAX_UNAVAILABLE}));
        harness.apply_all([deployment("default", app, REPLICAS), limit]).await?;
    }
    for app in &apps {
        harness.wait_for_budget("default", app, REPLICAS.into()).await?;
    }
    for spare in 0..4 {
        harness.add_node(NodeSpec::named(&format!("spare{spare}"))).await?;
    }
    let availability = Availability::watch(harness).await?;
    let mut functions = try_join_all((0..POLLERS).map(|_| kops.function(&[]))).await?;
    let deletions = last_pod_deletions(kops).await?;

    let (warned, mut queue) = (Timestamp::now(), Vec::new());
    for node in nodes {
        kops.world.interrupt(node);
        let hook = kops.remove(node).await?;
        queue.extend([
            events::spot(node, warned),
            events::spot(node, warned),
            events::hook(&hook, warned),
        ]);
    }
    queue.extend((0..MALFORMED).map(|n| format!("{{\"malformed\": {n}")));
    fastrand::Rng::with_seed(1).shuffle(&mut queue);
    let messages = queue.len();
    let (queue, malformed) = (RefCell::new(queue), RefCell::new(0));
    let poll = async |function: &mut Function| -> Result<usize> {
        let mut retried = 0;
        loop {
            let batch: Vec<_> =
                std::iter::from_fn(|| queue.borrow_mut().pop()).take(BATCH).collect();
            if batch.is_empty() {
                return Ok(retried);
            }
            for body in deliver(function, &batch).await?.into_iter().map(|at| &batch[at]) {
                if body.contains("malformed") {
                    *malformed.borrow_mut() += 1;
                } else {
                    retried += 1;
                    sleep(Duration::from_secs(30)).await;
                    queue.borrow_mut().push(body.clone());
                }
            }
        }
    };
    let retried: usize = try_join_all(functions.iter_mut().map(poll)).await?.into_iter().sum();
    let emptied = Timestamp::now().duration_since(warned).as_secs_f64();
    eventually("every hook to end", async || {
        Ok(kops.world.waiting_hooks().is_empty().then_some(()))
    })
    .await?;

    let pods = harness.list("v1", "Pod", "default").await?;
    let left = pods.iter().filter(|pod| nodes.iter().any(|node| pod["spec"]["nodeName"] == **node));
    ensure!(left.count() == 0, "pods are left on interrupted nodes");
    let deletions = deletions.lock().ok().context("a poisoned lock")?.clone();
    let (mut completed, mut last_hook) = (BTreeSet::new(), warned);
    for entry in kops.world.timeline() {
        if let WorldEvent::HookEnded { action, timed_out } = entry.what {
            ensure!(!timed_out, "the hook of {} timed out", action.instance);
            let emptied = deletions.get(&action.instance).copied().unwrap_or(warned);
            ensure!(emptied <= entry.at + OBSERVER_LAG, "{} stopped undrained", action.instance);
            last_hook = entry.at;
            completed.insert(action.instance);
        }
    }
    let last_pod = nodes.iter().filter_map(|node| deletions.get(node)).max().context("no pods")?;
    ensure!(*last_pod < warned + NOTICE, "a node was drained after its deadline");
    ensure!(completed.len() == STORM && *malformed.borrow() == MALFORMED, "the counts are wrong");
    let lowest = apps.iter().map(|app| availability.lowest(app)).min().unwrap_or(0);
    let since = |moment: Timestamp| moment.duration_since(warned).as_secs_f64();
    println!(
        "| Storm: {messages} messages taken from the queue | {emptied:.1} s, {retried} tried again |"
    );
    println!("| Storm: last of {STORM} nodes empty | {:.1} s of 120 s |", since(*last_pod));
    println!("| Storm: last of {STORM} hooks completed | {:.1} s |", since(last_hook));
    let needed = REPLICAS - MAX_UNAVAILABLE;
    println!("| Storm: fewest ready pods of any app | {lowest}, where budgets need {needed} |");
    ensure!(lowest >= needed as usize, "a budget was broken");
    Ok(())
}

/// Our own watch can hear of a pod's end a little after the function's does.
const OBSERVER_LAG: Duration = Duration::from_millis(500);

type Deletions = std::sync::Arc<std::sync::Mutex<BTreeMap<String, Timestamp>>>;

/// The changes from now on.
async fn watch(kops: &Kops, query: Query) -> Result<BoxStream<'static, Change>> {
    let file = kops.kubernetes.kubeconfig(User::Admin);
    let mut changes = cluster(Connection::like_kubectl(Some(&file), None)?).watch(query);
    ensure!(matches!(changes.next().await, Some(Change::Reset(_))), "the listing failed");
    Ok(changes)
}

/// By node, when a pod last left it. A gap in the watch empties it, which fails the run.
async fn last_pod_deletions(kops: &Kops) -> Result<Deletions> {
    let mut changes = watch(kops, Query::all(Kind::Pod)).await?;
    let deletions = Deletions::default();
    let seen = deletions.clone();
    tokio::spawn(async move {
        loop {
            match changes.next().await {
                Some(Change::Removed(Object::Pod(pod))) => {
                    let node = pod.node.clone().unwrap_or_default().to_string();
                    seen.lock().unwrap().insert(node, Timestamp::now());
                }
                Some(Change::Put(_)) => {}
                _ => return seen.lock().unwrap().clear(),
            }
        }
    });
    Ok(deletions)
}
