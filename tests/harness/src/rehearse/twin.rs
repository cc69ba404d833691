//! One rollout twice: rehearsed from the live cluster, then run on it.
//!
//! Kubernetes is real. AWS is the model both times, in real time for the second.

use super::{
    answer, call,
    scenes::{ASG, GROUP},
};
use crate::{
    kubernetes::{Kubernetes, Options, User, objects},
    model_server,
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
    world::{Flaw, Group, Settings, Timings, WhatIf, World},
};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

const NAMESPACE: &str = "default";
const ID: &str = "twin";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Story {
    /// Four nodes, two at a time, under a budget that spares one of twelve pods.
    Paced,
    /// A budget that allows nothing, with preflight only warning.
    Blocked,
    /// No workload becomes ready on the new image.
    BrokenPods,
}

#[derive(Debug, Clone, Copy)]
pub struct Times {
    pub boot: Duration,
    pub pod_start: Duration,
    pub pod_stop: Duration,
    /// The limit that a story which goes wrong runs into.
    pub limit_seconds: u32,
}

#[derive(Debug)]
pub struct Run {
    pub outcome: String,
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

impl Story {
    fn nodes(self) -> u32 {
        if self == Self::Paced { 4 } else { 2 }
    }

    /// A name, replicas and a budget.
    fn workload(self) -> (&'static str, u32, Value) {
        match self {
            Self::Paced => ("web", 12, json!({"maxUnavailable": 1})),
            Self::Blocked => ("ledger", 1, json!({"minAvailable": 1})),
            Self::BrokenPods => ("web", 2, json!({"maxUnavailable": 1})),
        }
    }

    fn settings(self, times: Times) -> Vec<(&'static str, String)> {
        let limit = times.limit_seconds.to_string();
        match self {
            Self::Paced => vec![("MaxSurge", "2".to_owned())],
            Self::Blocked => vec![
                ("Preflight", "warn".to_owned()),
                ("DrainTimeoutSeconds", limit),
                ("MoveSingleReplicas", "false".to_owned()),
            ],
            Self::BrokenPods => vec![("PodReadyTimeoutSeconds", limit)],
        }
    }
}

pub async fn run(story: Story, times: Times) -> Result<Twins> {
    let Times { boot, pod_start, pod_stop, .. } = times;
    let options = Options { start_delay: pod_start, stop_delay: pod_stop, ..Options::default() };
    let harness = Arc::new(Kubernetes::start(options).await?);
    let timings = Timings { boot, shutdown: pod_stop, ..Timings::default() };
    let world = World::new(Settings { kubernetes: false, timings, ..Settings::real_time() });
    world.add_template(GROUP, &["ami-old", "ami-new"]);
    world.add_group(Group::new(GROUP, story.nodes()).template(GROUP, 1));
    let _joined = Joined::start(&world, &harness).await?;
    let (app, replicas, budget) = story.workload();
    harness.apply(objects::deployment(NAMESPACE, app, replicas)).await?;
    harness.apply(objects::budget(NAMESPACE, app, budget)).await?;
    harness.wait_for_deployment(NAMESPACE, app).await?;
    harness.wait_for_budget(NAMESPACE, app, replicas.into()).await?;

    let rehearsed = rehearse(&world, &harness, story, times).await?;
    ensure!(world.machines().len() == story.nodes() as usize, "the rehearsal launched an instance");
    if story == Story::BrokenPods {
        world.what_if(WhatIf::BadImage(Flaw::BreaksPods), &[GROUP]);
    }
    Ok(Twins { rehearsed, real: roll(&world, &harness, story, times).await? })
}

async fn rehearse(world: &World, harness: &Kubernetes, story: Story, times: Times) -> Result<Run> {
    let aws = model_server::start(world.cloud()).await?;
    let mut call = call(&format!("{ASG} --cluster {}", world.cluster_name()))?;
    call.envs(model_server::environment(&aws))
        .arg("--kubeconfig")
        .arg(harness.kubeconfig(User::Admin));
    for (flag, time) in [
        ("--boot-time", times.boot),
        ("--pod-start-time", times.pod_start),
        ("--pod-stop-time", times.pod_stop),
        ("--shutdown-time", times.pod_stop),
    ] {
        call.arg(format!("{flag}={}ms", time.as_millis()));
    }
    call.args(story.settings(times).iter().map(|(name, value)| format!("--set={name}={value}")));
    call.args((story == Story::BrokenPods).then_some("--what-if=broken-pods"));
    let (_, document) = answer(call).await?;
    told(&document, document["seconds"].as_f64().with_context(|| document.to_string())?)
}

/// Through the `status` handler, with only the shipped Kubernetes permissions.
async fn roll(world: &World, harness: &Kubernetes, story: Story, times: Times) -> Result<Run> {
    let mut properties: Value = story.settings(times).into_iter().collect();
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
    told(&json!({"outcome": outcome.status, "reason": outcome.to_string()}), took.as_secs_f64())
}

fn told(document: &Value, seconds: f64) -> Result<Run> {
    let text = |field: &str| document[field].as_str().map(str::to_owned).context("no verdict");
    Ok(Run { outcome: text("outcome")?, reason: text("reason")?, seconds })
}

struct Always(Arc<dyn Cluster>);

#[async_trait]
impl Connector for Always {
    async fn connect(&self, _: Option<&str>, _: Option<&str>) -> Call<Arc<dyn Cluster>> {
        Ok(self.0.clone())
    }
}
