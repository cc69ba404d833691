//! `run --move-to` a managed group, with the model's AWS and a real control plane.

use super::{apply_rbac, kill_between_writes};
use anyhow::{Context, Result};
use noderoll_core::fleet::Sizes;
use noderoll_harness::{
    cli,
    kubernetes::{Kubernetes, Options, User, objects},
    model_server,
    process::{Process, eventually},
    roll::{Joined, Observer},
};
use noderoll_sim::world::{Flaw, Group, Managed, Settings, TemplateSpec, World};
use serde_json::{Value, json};
use std::{process::Command, sync::Arc, time::Duration};

const NODES: u32 = 4;
const REPLICAS: usize = 8;
/// In seconds. A move can be undone until its last bake ends, so a test has this long to step in.
const LONG_BAKE: u32 = 15;

#[derive(Clone, Copy)]
enum Source {
    Managed,
    SelfManaged,
}

struct Site {
    world: World,
    source: Source,
    old_nodes: Vec<String>,
    aws: String,
    observer: Observer,
    joined: Joined,
    harness: Arc<Kubernetes>,
}

impl Site {
    /// The group `old` runs `web` under a budget, and the group `new` is empty.
    async fn start(source: Source, flaw: Option<Flaw>) -> Result<Self> {
        let world = World::new(Settings { kubernetes: false, ..Settings::real_time() });
        world.edit_cluster(|cluster| cluster.name = "shop".into());
        world.add_template("nodes", &["ami-1"]);
        world.add_template_version("nodes", TemplateSpec { flaw, ..TemplateSpec::image("ami-2") });
        let managed = |group| world.add_managed(Managed::of(group));
        let old = Group::new("old", NODES).template("nodes", 1).bounds(1, 6);
        match source {
            Source::Managed => drop(managed(old)),
            Source::SelfManaged => world.add_group(old),
        }
        managed(Group::new("new", 0).template("nodes", 2).bounds(0, 9));

        let delay = Duration::from_millis(300);
        let options = Options { start_delay: delay, stop_delay: delay, ..Options::default() };
        let harness = Arc::new(Kubernetes::start(options).await?);
        let joined = Joined::start(&world, &harness).await?;
        apply_rbac(&harness).await?;
        let budget = objects::budget("default", "web", json!({"maxUnavailable": 1}));
        harness.apply_all([objects::deployment("default", "web", REPLICAS as u32), budget]).await?;
        harness.wait_for_budget("default", "web", REPLICAS as u64).await?;
        Ok(Self {
            old_nodes: nodes_of(&world, "old"),
            aws: model_server::start(world.cloud()).await?,
            observer: Observer::start(&harness.admin).await?,
            world,
            source,
            joined,
            harness,
        })
    }

    /// As someone who has only the shipped permissions.
    fn noderoll(&self, words: &str) -> Result<Command> {
        let mut call = cli::noderoll(&format!("{words} --cluster shop -o json"))?;
        call.arg("--kubeconfig").arg(self.harness.kubeconfig(User::Runner));
        call.env("AWS_ENDPOINT_URL", &self.aws);
        Ok(call)
    }

    /// One node at a time, so that there is a halfway.
    fn mover(&self, bake_seconds: u32) -> Result<Command> {
        let flag = match self.source {
            Source::Managed => "--nodegroup",
            Source::SelfManaged => "--asg",
        };
        self.noderoll(&format!(
            "run {flag} old --move-to new --yes --set MaxSurge=1 --set BakeSeconds={bake_seconds} \
             --set PodReadyTimeoutSeconds=30"
        ))
    }

    async fn web_pods(&self) -> Result<Vec<Value>> {
        self.harness.list("v1", "Pod", "default").await
    }

    async fn until_halfway(&self, process: &Process) -> Result<()> {
        let is_halfway = async || {
            let is_moved = |pod: &&Value| {
                pod["spec"]["nodeName"]
                    .as_str()
                    .is_some_and(|it| !self.old_nodes.iter().any(|old| old == it))
            };
            let moved = self.web_pods().await?.iter().filter(is_moved).count();
            Ok((moved >= REPLICAS / 2).then_some(()))
        };
        eventually("half the pods to move", is_halfway).await.with_context(|| process.log())
    }

    async fn assert_moved(&self) -> Result<()> {
        let sizes =
            [Sizes { min: 0, desired: 0, max: 6 }, Sizes { min: 0, desired: NODES, max: 9 }];
        self.assert_whole_on(&nodes_of(&self.world, "new"), sizes).await
    }

    async fn assert_undone(&self) -> Result<()> {
        let sizes =
            [Sizes { min: 1, desired: NODES, max: 6 }, Sizes { min: 0, desired: 0, max: 9 }];
        self.assert_whole_on(&self.old_nodes, sizes).await
    }

    /// Only those nodes are left, with nothing of ours on them, and no workload was harmed.
    async fn assert_whole_on(&self, names: &[String], sizes: [Sizes; 2]) -> Result<()> {
        let groups = ["old", "new"].map(|name| self.world.group(name));
        assert_eq!(groups.each_ref().map(|it| it.sizes), sizes);
        assert!(groups.iter().flat_map(|it| &it.members).all(|it| !it.protected), "{groups:#?}");
        let settled = async || {
            let nodes = self.harness.list("v1", "Node", "").await?;
            Ok((nodes.len() == NODES as usize).then_some(nodes))
        };
        for node in eventually("the emptied nodes to go", settled).await? {
            let (meta, spec) = (&node["metadata"], &node["spec"]);
            assert!(names.iter().any(|name| meta["name"] == **name), "{node}");
            let kept = format!("{}{}{spec}", meta["labels"], meta["annotations"]);
            for mark in ["noderoll", "scale-down", "exclude-from", "unschedulable"] {
                assert!(!kept.contains(mark), "{kept}");
            }
        }
        let landings = self.joined.landings();
        assert_eq!(landings.len(), NODES as usize);
        assert!(landings.iter().all(|it| it.pods_left.is_empty()), "{landings:?}");
        assert_eq!(self.observer.pods()["web"], REPLICAS - 1, "the budget allows one pod down");
        self.harness.wait_for_deployment("default", "web").await
    }
}

fn nodes_of(world: &World, group: &str) -> Vec<String> {
    world.running(group).into_iter().map(|machine| machine.node_name).collect()
}

/// Runs the story from both kinds of source at once.
async fn from_each(flaw: Option<Flaw>, story: impl AsyncFn(&Site) -> Result<()>) -> Result<()> {
    let from = async |source| story(&Site::start(source, flaw).await?).await;
    tokio::try_join!(from(Source::Managed), from(Source::SelfManaged)).map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_workloads_move_and_the_source_goes_to_zero() -> Result<()> {
    from_each(None, async |site| {
        let ran = cli::run(site.mover(1)?).await?;
        assert_eq!((ran.code, &ran.json()["code"]), (0, &json!("moved")), "{ran:?}");
        site.assert_moved().await
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn pods_that_crash_on_the_destination_return_to_their_old_nodes() -> Result<()> {
    from_each(Some(Flaw::BreaksPods), async |site| {
        let ran = cli::run(site.mover(1)?).await?;
        assert_eq!((ran.code, &ran.json()["state"]), (1, &json!("rolled-back")), "{ran:?}");
        assert!(ran.out.contains("Deployment/default/web"), "{ran:?}");
        site.assert_undone().await
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abort_halfway_returns_the_pods_and_the_capacity() -> Result<()> {
    from_each(None, async |site| {
        let mut mover = Process::start(&mut site.mover(LONG_BAKE)?)?;
        site.until_halfway(&mover).await?;
        let aborted = cli::run(site.noderoll("abort")?).await?;
        assert_eq!((aborted.code, &aborted.json()["code"]), (0, &json!("aborted")), "{aborted:?}");
        assert_eq!(mover.exit_status().await?, 1, "{}", mover.log());
        site.assert_undone().await
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_halfway_the_same_command_finishes_the_move() -> Result<()> {
    from_each(None, async |site| {
        let mut first = Process::start(&mut site.mover(LONG_BAKE)?)?;
        site.until_halfway(&first).await?;
        kill_between_writes(&site.harness, &mut first).await?;
        assert_eq!(nodes_of(&site.world, "old"), site.old_nodes);
        let second = cli::run(site.mover(LONG_BAKE)?).await?;
        assert_eq!((second.code, &second.json()["code"]), (0, &json!("moved")), "{second:?}");
        let history = cli::run(site.noderoll("history")?).await?.json();
        assert_eq!(history["rollouts"].as_array().map(Vec::len), Some(1), "{history}");
        site.assert_moved().await
    })
    .await
}
