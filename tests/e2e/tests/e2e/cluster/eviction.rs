//! Builds each case in a real cluster, copies that into the model, and asks both the same things.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use noderoll_core::kube::{Kind, Object, Pdb, PdbStatus, Phase, Pod, Typed};
use noderoll_harness::{
    kubernetes::{Kubernetes, NEVER_READY, NEVER_STOPS, NodeSpec, Options, PHASE, User, objects},
    process::eventually,
};
use noderoll_kubernetes::connect::Connection;
use noderoll_ports::{
    Fault,
    cluster::{Cluster, Eviction, Query, Removal},
};
use noderoll_sim::world::{Inventory, Settings, World};
use serde_json::{Value, json};
use std::{collections::HashSet, sync::Arc, time::Duration};
use tokio::time::timeout;

const NODE: &str = "node";
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Owner {
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    Nobody,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Oddity {
    Unready,
    Pending,
    Succeeded,
    Terminating,
}

/// One namespace. Every pod has the label `tier=all`, which every budget selects by default.
#[derive(Debug, Clone)]
struct Case {
    workloads: Vec<(Owner, u32)>,
    /// What is wrong with its first pods, in order of name.
    oddities: Vec<Oddity>,
    budgets: Vec<Value>,
}

fn case(workloads: &[(Owner, u32)], oddities: &[Oddity], budgets: &[Value]) -> Case {
    Case { workloads: workloads.to_vec(), oddities: oddities.to_vec(), budgets: budgets.to_vec() }
}

fn written_cases() -> Vec<Case> {
    use Oddity::*;
    use Owner::*;
    let least = |amount: Value| json!({"minAvailable": amount});
    let most = |amount: Value| json!({"maxUnavailable": amount});
    let (web, one) = ([(Deployment, 3)], json!(1));
    let always = json!({"minAvailable": 3, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    vec![
        case(&web, &[], &[]),
        case(&web, &[], &[most(json!(0))]),
        case(&web, &[], &[most(json!("34%"))]),
        case(&web, &[], &[least(json!("34%"))]),
        case(&web, &[], &[json!({})]),
        case(&web, &[], &[json!({"minAvailable": 3, "selector": {}})]),
        case(&web, &[], &[json!({"minAvailable": 3, "selector": null})]),
        case(&[(Nobody, 3)], &[Pending, Unready], &[least(json!(0)), least(json!(0))]),
        case(&web, &[Unready], &[least(json!(2))]),
        case(&web, &[Unready], &[least(json!(3))]),
        case(&web, &[Unready], &[always]),
        case(&[(Deployment, 1)], &[Unready], &[most(one.clone())]),
        case(&[(Deployment, 2), (StatefulSet, 2)], &[], &[most(json!("50%"))]),
        case(&[(Nobody, 4)], &[Pending, Succeeded, Terminating], &[least(one.clone())]),
        case(&[(Nobody, 2)], &[], &[least(one.clone())]),
        case(&[(Nobody, 2)], &[], &[most(one.clone())]),
        case(&[(Deployment, 2), (Nobody, 1)], &[], &[most(one.clone())]),
        case(&[(DaemonSet, 1)], &[], &[most(one.clone())]),
        case(&[(Job, 2)], &[], &[most(one.clone())]),
        case(&[(Job, 2)], &[], &[least(one)]),
    ]
}

fn drawn_case(rng: &mut fastrand::Rng) -> Case {
    let owners = [Owner::Deployment, Owner::StatefulSet, Owner::Nobody];
    let workloads: Vec<_> =
        (0..rng.usize(1..=2)).map(|_| (owners[rng.usize(..3)], rng.u32(1..=3))).collect();
    let amount = match rng.bool() {
        true => json!(rng.u32(0..=4)),
        false => json!(format!("{}%", rng.u32(0..=100))),
    };
    let budget = json!({
        (if rng.bool() { "minAvailable" } else { "maxUnavailable" }): amount,
        "unhealthyPodEvictionPolicy": if rng.bool() { "AlwaysAllow" } else { "IfHealthyBudget" },
    });
    let pods: u32 = workloads.iter().map(|(_, pods)| pods).sum();
    let oddities = vec![Oddity::Unready; rng.usize(0..=pods.min(2) as usize)];
    Case { workloads, oddities, budgets: vec![budget] }
}

fn manifests(namespace: &str, name: &str, owner: Owner, pods: u32) -> Vec<Value> {
    let mut workload = match owner {
        Owner::Deployment | Owner::Job => objects::deployment(namespace, name, pods),
        Owner::StatefulSet => objects::stateful_set(namespace, name, pods),
        Owner::DaemonSet => objects::daemon_set(namespace, name),
        Owner::Nobody => {
            let bare = |number| {
                let mut pod = objects::pod(namespace, &format!("{name}-{number}"), NODE);
                pod["metadata"]["labels"]["tier"] = "all".into();
                pod
            };
            return (0..pods).map(bare).collect();
        }
    };
    let template = &mut workload["spec"]["template"];
    template["metadata"]["labels"]["tier"] = "all".into();
    if owner == Owner::Job {
        template["spec"]["restartPolicy"] = "Never".into();
        workload["spec"] = json!({"parallelism": pods, "template": template});
        (workload["apiVersion"], workload["kind"]) = ("batch/v1".into(), "Job".into());
    }
    vec![workload]
}

async fn listed<T: Typed>(cluster: &dyn Cluster, kind: Kind, space: &str) -> Result<Vec<Arc<T>>> {
    let mut objects = cluster.list(&Query::all(kind).within(space)).await?;
    objects.sort_by_key(|object| object.meta().key());
    Ok(objects.iter().filter_map(T::of).collect())
}

async fn build(
    harness: &Kubernetes,
    real: &dyn Cluster,
    namespace: &str,
    case: &Case,
) -> Result<()> {
    harness.apply(objects::namespace(namespace)).await?;
    eventually("a service account", async || {
        harness.get("v1", "ServiceAccount", namespace, "default").await
    })
    .await?;
    for (index, (owner, pods)) in case.workloads.iter().enumerate() {
        let mut objects = manifests(namespace, &format!("app{index}"), *owner, *pods);
        for (pod, oddity) in objects.iter_mut().zip(&case.oddities) {
            // A pod cannot go back to Pending, so only a new one can be held there.
            if *oddity == Oddity::Pending && *owner == Owner::Nobody {
                pod["metadata"]["annotations"] = json!({PHASE: "Pending"});
            }
        }
        harness.apply_all(objects).await?;
    }
    let total: u32 = case.workloads.iter().map(|(_, pods)| pods).sum();
    let pods = eventually("every pod", async || {
        let pods = listed::<Pod>(real, Kind::Pod, namespace).await?;
        let settled = pods.iter().skip(case.oddities.len()).all(|pod| pod.ready);
        Ok((pods.len() == total as usize && settled).then_some(pods))
    })
    .await?;
    for (index, pod) in pods.iter().enumerate() {
        let oddity = case.oddities.get(index);
        let mut annotations = json!({NEVER_STOPS: ""});
        match oddity {
            Some(Oddity::Unready) => annotations[NEVER_READY] = "".into(),
            Some(Oddity::Succeeded) => annotations[PHASE] = "Succeeded".into(),
            _ => {}
        }
        let patch = json!({"metadata": {"annotations": annotations}});
        harness.patch("v1", "Pod", namespace, &pod.meta.name, patch).await?;
        if oddity == Some(&Oddity::Terminating) {
            harness.delete("v1", "Pod", namespace, &pod.meta.name).await?;
        }
    }
    eventually("every oddity to show", async || {
        let pods = listed::<Pod>(real, Kind::Pod, namespace).await?;
        let shows = |(pod, oddity): (&Arc<Pod>, &Oddity)| match oddity {
            Oddity::Unready => !pod.ready && pod.phase == Phase::Running,
            Oddity::Pending => pod.phase == Phase::Pending,
            Oddity::Succeeded => pod.phase == Phase::Succeeded,
            Oddity::Terminating => pod.is_terminating(),
        };
        Ok(pods.iter().zip(&case.oddities).all(shows).then_some(()))
    })
    .await?;
    for (index, limit) in case.budgets.iter().enumerate() {
        let mut budget = objects::budget(namespace, &format!("budget{index}"), limit.clone());
        let all = json!({"matchLabels": {"tier": "all"}});
        budget["spec"]["selector"] = limit.get("selector").cloned().unwrap_or(all);
        harness.apply(budget).await?;
    }
    Ok(())
}

/// The model is given no budget's status, so it has to work each one out.
async fn copy(real: &dyn Cluster) -> Result<World> {
    let mut objects = Vec::new();
    use Kind::{DaemonSet, Deployment, Node, Pdb, Pod, ReplicaSet, StatefulSet};
    for kind in [Node, Pod, Pdb, Deployment, ReplicaSet, StatefulSet, DaemonSet] {
        objects.extend(real.list(&Query::all(kind)).await?);
    }
    for object in &mut objects {
        if let Object::Pdb(budget) = object {
            Arc::make_mut(budget).status = PdbStatus::default();
        }
    }
    let mut settings = Settings::real_time();
    (settings.timings.pod_start, settings.timings.pod_stop) = (HOUR, HOUR);
    Ok(World::from_inventory(settings, Inventory { objects, ..Inventory::default() }))
}

/// Gives the real controller time to catch up, then insists that the two agree.
async fn compare_budgets(
    real: &dyn Cluster,
    model: &dyn Cluster,
    space: &str,
    case: &Case,
) -> Result<()> {
    let statuses = async |cluster| {
        let budgets = listed::<Pdb>(cluster, Kind::Pdb, space).await?;
        let counts = budgets.iter().map(|budget| {
            let it = &budget.status;
            let failed = it.sync_failure.is_some();
            let seen = failed || !budget.is_stale();
            (seen, failed, it.disruptions_allowed, it.current_healthy, it.desired_healthy)
        });
        anyhow::Ok(Vec::from_iter(counts))
    };
    let expected = statuses(model).await?;
    let agreement = async || Ok((statuses(real).await? == expected).then_some(()));
    if timeout(Duration::from_secs(60), eventually("agreement", agreement)).await.is_err() {
        assert_eq!(statuses(real).await?, expected, "real, then modelled, for {case:?}");
    }
    Ok(())
}

/// Evicts every pod in turn, and one that does not exist. No replacement becomes Ready.
async fn play(
    real: &dyn Cluster,
    model: &dyn Cluster,
    space: &str,
    case: &Case,
) -> Result<Vec<Eviction>> {
    let pods = listed::<Pod>(model, Kind::Pod, space).await?;
    let names = pods.iter().map(|pod| (pod.meta.name.to_string(), pod.meta.uid.to_string()));
    let mut answers = Vec::new();
    for (name, uid) in names.chain([("absent".to_owned(), "1".to_owned())]) {
        compare_budgets(real, model, space, case).await?;
        let removal = Removal { namespace: space.to_owned(), name, uid, grace_seconds: Some(3600) };
        let answer = eventually("an eviction that loses no race", async || {
            match real.evict(&removal).await {
                Err(error) if error.fault == Fault::Conflict => Ok(None),
                answer => Ok(Some(answer?)),
            }
        })
        .await?;
        assert_eq!(
            answer,
            model.evict(&removal).await?,
            "real, then modelled: {removal:?} {case:?}"
        );
        answers.push(answer);
    }
    Ok(answers)
}

#[tokio::test]
async fn the_model_counts_budgets_and_answers_evictions_as_kubernetes_does() -> Result<()> {
    let harness = Kubernetes::start(Options::default()).await?;
    harness.add_node(NodeSpec::named(NODE)).await?;
    let connection = Connection::like_kubectl(Some(&harness.kubeconfig(User::Noderoll)), None)?;
    let real = noderoll_kubernetes::cluster::cluster(connection);
    let mut rng = fastrand::Rng::with_seed(1);
    let cases = written_cases().into_iter().chain((0..25).map(|_| drawn_case(&mut rng)));
    let cases: Vec<_> =
        cases.enumerate().map(|(index, case)| (format!("case{index}"), case)).collect();

    let builds = stream::iter(&cases).map(|(space, case)| build(&harness, &*real, space, case));
    builds.buffer_unordered(8).try_collect::<()>().await?;
    harness.set_delays(HOUR, HOUR);
    let model = copy(&*real).await?.cluster();

    let plays = stream::iter(&cases).map(|(space, case)| play(&*real, &*model, space, case));
    let answers: Vec<_> = plays.buffer_unordered(8).try_concat().await?;
    let kinds: HashSet<_> = answers.iter().map(std::mem::discriminant).collect();
    assert_eq!(kinds.len(), 4, "the cases should be accepted, gone, blocked and overlapping");
    Ok(())
}
