//! One rollout twice: rehearsed from the live cluster, then run on it.
//!
//! Kubernetes is real. AWS is the model both times, in real time for the second.

use super::{
    answer,
    scenes::{ASG, GROUP, NODEGROUP},
    stories::{Host, NAMESPACE, Story},
};
use crate::{
    cli,
    kubernetes::{Kubernetes, Options, User},
    model_server,
    process::eventually,
    roll::Joined,
};
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use noderoll_core::{
    Properties,
    rollout::{Record, RolloutSpec, Waiter},
};
use noderoll_engine::{rollout::prepare, stack::tick};
use noderoll_kubernetes::{cluster::cluster, connect::Connection};
use noderoll_ports::{Call, Clock, cluster::Cluster, stack::Connector};
use noderoll_sim::{
    stack::Stack,
    world::{Group, Managed, Settings, Timings, World},
};
use serde_json::{Value, json};
use std::{
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

const ID: &str = "twin";

#[derive(Debug, Clone, Copy)]
pub struct Times {
    pub boot: Duration,
    pub pod_start: Duration,
    pub pod_stop: Duration,
}

#[derive(Debug)]
pub struct Run {
    pub outcome: String,
    pub code: String,
    pub reason: String,
    pub seconds: f64,
}

pub struct Twins {
    pub rehearsed: Run,
    pub real: Run,
}

impl Run {
    /// The reason, with the made-up ends of pod, node and instance names cut off.
    pub fn gist(&self) -> String {
        let stem = |word: &str| match word.split_once('-') {
            Some((stem, _)) if word.contains(|c: char| c == '/' || c.is_ascii_digit()) => {
                format!("{stem}-*")
            }
            _ => word.to_owned(),
        };
        // The stand-in kubelet gives no cause for a pod that is not ready.
        let words = self.reason.split(' ').filter(|word| *word != "(CrashLoopBackOff)");
        words.map(stem).collect::<Vec<_>>().join(" ")
    }
}

pub async fn run(story: &Story, times: Times) -> Result<Twins> {
    let Times { boot, pod_start, pod_stop } = times;
    let options = Options { start_delay: pod_start, stop_delay: pod_stop, ..Options::default() };
    let harness = Arc::new(Kubernetes::start(options).await?);
    let usual = if story.is_managed { Timings::brisk() } else { Timings::default() };
    let timings = Timings { boot, shutdown: pod_stop, ..usual };
    let world = World::new(Settings { kubernetes: false, timings, ..Settings::real_time() });
    world.add_template(GROUP, &["", ""]);
    match story.is_managed {
        true => drop(world.add_managed(Managed::new(GROUP, story.nodes).template(GROUP, 1))),
        false => world.add_group(Group::new(GROUP, story.nodes).template(GROUP, 1)),
    }
    let _joined = Joined::start(&world, &harness).await?;
    set_up(&harness, story).await?;

    let rehearsed = rehearse(&world, &harness, story, times).await?;
    ensure!(world.machines().len() == story.nodes as usize, "the rehearsal launched an instance");
    story.mishap.iter().for_each(|(_, what_if)| world.what_if(*what_if, &[GROUP]));
    let real = match story.host {
        Host::Stack => in_a_stack(&world, &harness, story).await?,
        Host::Terminal => at_a_terminal(&world, &harness, story).await?,
    };
    Ok(Twins { rehearsed, real })
}

/// Returns when every pod is ready or has been turned down, and the budgets have counted them.
async fn set_up(harness: &Kubernetes, story: &Story) -> Result<()> {
    // Kubernetes tells only one of a pod's budgets about a change, so the budgets come last.
    let (budgets, workloads): (Vec<Value>, Vec<Value>) =
        story.objects.iter().cloned().partition(|it| it["kind"] == "PodDisruptionBudget");
    harness.apply_all(workloads).await?;
    let has_settled = |pod: &Value| {
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|it| {
            it["reason"] == "Unschedulable" || it["type"] == "Ready" && it["status"] == "True"
        })
    };
    let settled = async || {
        let pods = harness.list("v1", "Pod", NAMESPACE).await?;
        Ok((pods.len() >= story.pods() && pods.iter().all(has_settled)).then_some(pods))
    };
    let pods = eventually("the pods to settle", settled).await?;
    for budget in budgets {
        harness.apply(budget.clone()).await?;
        let app = &budget["spec"]["selector"]["matchLabels"]["app"];
        let running = pods.iter().filter(|it| {
            it["metadata"]["labels"]["app"] == *app && it["status"]["phase"] == "Running"
        });
        let name = budget["metadata"]["name"].as_str().context("no name")?;
        harness.wait_for_budget(NAMESPACE, name, running.count() as u64).await?;
    }
    Ok(())
}

/// The command, with the story's target and settings.
async fn noderoll(
    verb: &str,
    world: &World,
    harness: &Kubernetes,
    story: &Story,
) -> Result<Command> {
    let aws = model_server::start(world.cloud()).await?;
    let target = if story.is_managed { NODEGROUP } else { ASG };
    let mut call = cli::noderoll(&format!("{verb} {target} --cluster {}", world.cluster_name()))?;
    call.envs(model_server::environment(&aws))
        .arg("--kubeconfig")
        .arg(harness.kubeconfig(User::Admin));
    call.args(story.settings.iter().map(|(name, value)| format!("--set={name}={value}")));
    Ok(call)
}

async fn at_a_terminal(world: &World, harness: &Kubernetes, story: &Story) -> Result<Run> {
    let (call, began) = (noderoll("run --yes", world, harness, story).await?, Instant::now());
    let (_, mut document) = answer(call).await?;
    // A refusal prints the plan.
    if document["verdict"] == "refused" {
        let blocker = &document["findings"][0];
        document =
            json!({"state": "refused", "code": blocker["code"], "reason": blocker["message"]});
    }
    document["outcome"] = document["state"].clone();
    told(&document, began.elapsed().as_secs_f64())
}

async fn rehearse(world: &World, harness: &Kubernetes, story: &Story, times: Times) -> Result<Run> {
    let mut call = noderoll("rehearse", world, harness, story).await?;
    for (flag, time) in [
        ("--boot-time", times.boot),
        ("--pod-start-time", times.pod_start),
        ("--pod-stop-time", times.pod_stop),
        ("--shutdown-time", times.pod_stop),
    ] {
        call.arg(format!("{flag}={}ms", time.as_millis()));
    }
    call.args(story.mishap.map(|(name, _)| format!("--what-if={name}")));
    let (_, document) = answer(call).await?;
    told(&document, document["seconds"].as_f64().with_context(|| document.to_string())?)
}

/// Through the `status` handler, with only the shipped Kubernetes permissions.
async fn in_a_stack(world: &World, harness: &Kubernetes, story: &Story) -> Result<Run> {
    let mut properties: Value = story.settings.iter().cloned().collect();
    properties["ClusterName"] = world.cluster_name().into();
    properties["AutoScalingGroups"] = GROUP.into();
    properties["LaunchTemplateVersion"] = "2".into();
    let spec = RolloutSpec::read(&Properties::read(&properties, &RolloutSpec::properties())?)?;
    let real = cluster(Connection::like_kubectl(Some(&harness.kubeconfig(User::Noderoll)), None)?);
    let plan = prepare(&world.cloud(), Some(&real), &spec).await?;
    ensure!(plan.refusal().is_none(), "{:?}", plan.refusal());

    let mut host = Stack::new(world).host(ID);
    host.engine.connector = Arc::new(Always(real));
    let record =
        Record::new(ID.into(), ID.into(), world.now(), spec, &plan, (Waiter::Nobody, None));
    host.remote().admit(&record).await?;
    tick(&host, &json!({})).await?;
    let record = host.store.closed(ID).await?.context("the rollout is still open")?;
    let took = record.finished.context("no end")?.duration_since(record.created);
    let outcome = record.outcome.context("no outcome")?;
    told(
        &json!({"outcome": outcome.status, "code": outcome.cause.code, "reason": outcome.to_string()}),
        took.as_secs_f64(),
    )
}

fn told(document: &Value, seconds: f64) -> Result<Run> {
    let text = |field: &str| {
        document[field]
            .as_str()
            .map(str::to_owned)
            .with_context(|| format!("no {field} in {document}"))
    };
    Ok(Run { outcome: text("outcome")?, code: text("code")?, reason: text("reason")?, seconds })
}

struct Always(Arc<dyn Cluster>);

#[async_trait]
impl Connector for Always {
    async fn connect(&self, _: Option<&str>, _: Option<&str>) -> Call<Arc<dyn Cluster>> {
        Ok(self.0.clone())
    }
}
