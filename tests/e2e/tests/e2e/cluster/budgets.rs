//! Generated budgets and workloads, judged by the real disruption controller and eviction API.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use jiff::Timestamp;
use noderoll_core::{
    Code,
    kube::{Kind, Object, Pdb, PdbStatus, Pod, Typed},
    preflight::{Group, Inventory, Subject, check_cluster},
};
use noderoll_harness::{
    kubernetes::{Kubernetes, NEVER_READY, NodeSpec, Options, User, objects},
    process::eventually,
};
use noderoll_kubernetes::{cluster::cluster, connect::Connection};
use noderoll_ports::cluster::{Cluster, Query};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

const SEED: u64 = 4;
const CASES: usize = 90;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    Allowed,
    Held,
    Overlap,
}

/// One or two workloads under one or two budgets, and how many pods that makes.
fn generate(app: &str, rng: &mut Rng) -> (Vec<Value>, usize) {
    let (mut all, mut pods) = (Vec::new(), 0);
    for part in 0..[1, 1, 2][rng.usize(..3)] {
        let (name, replicas) = (format!("{app}-{part}"), rng.u32(1..=3));
        let labels = json!({"app": name, "case": app});
        let kind = rng.usize(..8);
        if kind == 0 {
            all.extend((0..replicas).map(|n| {
                let mut pod = objects::pod("default", &format!("{name}-{n}"), "old");
                pod["metadata"]["labels"] = labels.clone();
                pod
            }));
            pods += replicas as usize;
            continue;
        }
        let mut workload = match kind {
            1 => objects::daemon_set("default", &name),
            2 | 3 => objects::stateful_set("default", &name, replicas),
            _ => objects::deployment("default", &name, replicas),
        };
        workload["spec"]["template"]["metadata"]["labels"] = labels;
        all.push(workload);
        pods += if kind == 1 { 1 } else { replicas as usize };
    }
    for copy in 0..if rng.usize(..10) == 0 { 2 } else { 1 } {
        let amount = match rng.bool() {
            true => json!(rng.u32(0..=3)),
            false => json!(["0%", "25%", "50%", "67%", "100%"][rng.usize(..5)]),
        };
        let limit = match rng.usize(..13) {
            0 => json!({}),
            1..7 => json!({"minAvailable": amount}),
            _ => json!({"maxUnavailable": amount}),
        };
        let mut budget = objects::budget("default", &format!("{app}-{copy}"), limit);
        budget["spec"]["selector"] = match rng.bool() {
            true => json!({"matchLabels": {"case": app}}),
            false => {
                json!({"matchExpressions": [{"key": "case", "operator": "In", "values": [app]}]})
            }
        };
        if rng.usize(..3) == 0 {
            budget["spec"]["unhealthyPodEvictionPolicy"] = "AlwaysAllow".into();
        }
        all.push(budget);
    }
    (all, pods)
}

/// The cluster, once it has `total` pods, `ready` of them ready, and every budget has counted them.
async fn settled(cluster: &dyn Cluster, total: usize, ready: usize) -> Result<Inventory> {
    let mut last_seen = String::new();
    let settled = eventually("the controllers to settle", async || {
        let mut inventory = Inventory::new();
        for kind in Kind::ALL {
            inventory.insert(kind, cluster.list(&Query::all(kind)).await?);
        }
        let pods: Vec<_> = inventory[&Kind::Pod].iter().filter_map(Pod::of).collect();
        let budgets: Vec<_> = inventory[&Kind::Pdb].iter().filter_map(Pdb::of).collect();
        let is_behind = |budget: &&Arc<Pdb>| {
            let own: Vec<_> = pods.iter().filter(|pod| budget.covers(pod)).collect();
            let healthy = own.iter().filter(|pod| pod.ready).count() as i32;
            // A pod's change wakes only one of its budgets, and eviction reads neither.
            let shared =
                own.iter().any(|pod| budgets.iter().filter(|it| it.covers(pod)).count() > 1);
            !shared
                && budget.status.sync_failure.is_none()
                && (budget.is_stale() || budget.status.current_healthy != healthy)
        };
        let behind: Vec<_> = budgets.iter().filter(is_behind).map(|it| &it.meta.name).collect();
        let counts = (pods.len(), pods.iter().filter(|pod| pod.ready).count());
        last_seen = format!("pods {counts:?} of {:?}, budgets behind: {behind:?}", (total, ready));
        Ok((counts == (total, ready) && behind.is_empty()).then_some(inventory))
    })
    .await;
    settled.context(last_seen)
}

async fn dry_run(harness: &Kubernetes, pod: &str) -> Result<Answer> {
    let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let request =
        http::Request::post(format!("/api/v1/namespaces/default/pods/{pod}/eviction?dryRun=All"))
            .header("content-type", "application/json")
            .body(body.to_string().into_bytes().into())?;
    match harness.admin.send(request).await?.status().as_u16() {
        200 | 201 => Ok(Answer::Allowed),
        429 => Ok(Answer::Held),
        500 => Ok(Answer::Overlap),
        other => anyhow::bail!("evicting {pod} answered {other}"),
    }
}

/// The finding about each pod that has one.
fn predictions(inventory: &Inventory) -> BTreeMap<String, noderoll_core::Finding> {
    let group = Group { replace: vec!["i-01d".into()], surge: 1, ..Group::default() };
    let mut subject = Subject { groups: vec![group], ..Subject::default() };
    subject.drain.move_single_replicas = false;
    let mut by_pod = BTreeMap::new();
    for finding in check_cluster(&subject, inventory, &[], Timestamp::now()).0 {
        let pods = finding.objects.iter().filter_map(|it| it.strip_prefix("Pod/default/"));
        if matches!(
            finding.code,
            Code::BudgetNeverAllows | Code::BudgetExhausted | Code::BudgetOverlap
        ) {
            by_pod.extend(pods.map(|pod| (pod.to_owned(), finding.clone())));
        }
    }
    by_pod
}

/// Its budget is open now, and it holds a bare pod, whose share never comes back.
fn is_used_up_later(finding: &noderoll_core::Finding, inventory: &Inventory) -> bool {
    let named =
        || inventory.values().flatten().filter(|it| finding.objects.contains(&it.reference()));
    named().any(|it| matches!(it, Object::Pdb(budget) if budget.status.disruptions_allowed > 0))
        && named().any(|it| matches!(it, Object::Pod(pod) if pod.is_bare()))
}

/// Compares every pod's answer, and gives the pods that were refused.
async fn compare(harness: &Kubernetes, inventory: &Inventory) -> Result<BTreeSet<String>> {
    let mut blind = inventory.clone();
    for object in blind.values_mut().flatten() {
        // A budget that the controller cannot count keeps old figures, which cannot be derived.
        match object {
            Object::Pdb(it) if it.status.sync_failure.is_none() => {
                Arc::make_mut(it).status = PdbStatus::default();
            }
            _ => {}
        }
    }
    let views = [predictions(inventory), predictions(&blind)];
    let (mut refused, mut tally) = (BTreeSet::new(), BTreeMap::<Answer, usize>::new());
    for pod in inventory[&Kind::Pod].iter().filter_map(Pod::of).filter(|pod| !pod.is_daemon()) {
        let real = dry_run(harness, &pod.meta.name).await?;
        *tally.entry(real).or_default() += 1;
        for finding in views.iter().map(|view| view.get(&*pod.meta.name)) {
            let agrees = match finding {
                None => real == Answer::Allowed,
                Some(it) if it.code == Code::BudgetOverlap => real == Answer::Overlap,
                // A dry run spends nothing, so it cannot show a budget running out later.
                Some(it) if is_used_up_later(it, inventory) => real != Answer::Overlap,
                Some(_) => real == Answer::Held,
            };
            ensure!(agrees, "{} was {real:?}, but preflight said {finding:?}", pod.meta.name);
        }
        refused.extend((real != Answer::Allowed).then(|| pod.meta.name.to_string()));
    }
    println!("{tally:?}");
    ensure!(
        tally.len() == 3 && tally.values().all(|pods| *pods >= 10),
        "too few of a kind: {tally:?}"
    );
    Ok(refused)
}

#[tokio::test]
async fn preflight_agrees_with_the_disruption_controller() -> Result<()> {
    let harness = Kubernetes::start(Options::default()).await?;
    harness.add_node(NodeSpec { pods: 1000, ..NodeSpec::instance("old", "a", "i-01d") }).await?;
    let cluster = cluster(Connection::like_kubectl(Some(&harness.kubeconfig(User::Admin)), None)?);
    let (mut rng, mut total) = (Rng::with_seed(SEED), 0);
    for case in 0..CASES {
        let (all, pods) = generate(&format!("case{case}"), &mut rng);
        harness.apply_all(all).await?;
        total += pods;
    }

    // With every pod healthy, a refusal is for ever: each must be a blocker.
    let healthy = settled(&*cluster, total, total).await?;
    let for_ever = compare(&harness, &healthy).await?;
    let said = predictions(&healthy);
    ensure!(for_ever.iter().all(|pod| said[pod].blocks()), "a lasting refusal only warned");

    let mut sick: Vec<_> = healthy[&Kind::Pod].iter().map(|pod| pod.meta().name.clone()).collect();
    sick.retain(|_| rng.usize(..4) == 0);
    for pod in &sick {
        let patch = json!({"metadata": {"annotations": {NEVER_READY: "true"}}});
        harness.patch("v1", "Pod", "default", pod, patch).await?;
    }

    // With some unready, more are refused, but none that recovery would free may be a blocker.
    let ailing = settled(&*cluster, total, total - sick.len()).await?;
    let for_now = compare(&harness, &ailing).await?;
    ensure!(for_now.difference(&for_ever).count() >= 5, "sickness spent too few budgets");
    for (pod, finding) in predictions(&ailing).iter().filter(|(_, finding)| finding.blocks()) {
        ensure!(said.get(pod).is_some_and(|it| it.blocks()), "a false refusal: {finding}");
    }
    Ok(())
}
