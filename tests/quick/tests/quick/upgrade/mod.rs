//! Upgrades of a whole cluster.

mod downgrade;
mod failures;
mod path;
mod pods;
mod pools;
mod refusals;

use noderoll_core::{
    Code, Finding, Minor, Outcome, Phase,
    rollout::{Plan, Record, Steer, Step},
};
use noderoll_engine::rollout::prepare;
use noderoll_quick::{command, skew};
use noderoll_sim::{
    stack::Stack,
    world::{App, Managed, Settings, World},
};
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::sleep;

const POOL_LABEL: &str = "karpenter.sh/nodepool";

struct Site {
    world: World,
    stack: Stack,
    out_of_skew: Arc<Mutex<Vec<String>>>,
}

fn to(version: &str) -> Value {
    json!({"ClusterVersion": version})
}

fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

/// With the add-ons left out.
fn outline(steps: &[Step]) -> String {
    let shown = steps.iter().filter(|it| !it.group.to_string().starts_with("Addon/")).map(|it| {
        match &it.task {
            Some(_) if it.nodes == 0 && it.group.name() == "demo" => it.to.clone().unwrap(),
            _ => it.group.to_string(),
        }
    });
    Vec::from_iter(shown).join(" ")
}

fn outcome(record: &Record) -> &Outcome {
    record.outcome.as_ref().expect("a rollout that has ended")
}

#[track_caller]
fn found(plan: &Plan, code: Code) -> &Finding {
    plan.findings
        .iter()
        .find(|it| it.code == code)
        .unwrap_or_else(|| panic!("no {code} in {:#?}", plan.findings))
}

impl Site {
    /// The usual add-ons, and a managed group that runs `web` under a budget.
    fn at(version: u32) -> Self {
        let world = World::new(Settings { version: Minor(version), ..Settings::default() });
        world.add_usual_addons();
        world.add_managed(Managed::new("general", 3));
        world.add_app(
            App::deployment("web", 6)
                .max_unavailable(1)
                .select("eks.amazonaws.com/nodegroup", "general"),
        );
        let out_of_skew = Arc::<Mutex<Vec<String>>>::default();
        let seen = out_of_skew.clone();
        tokio::spawn(skew::watch(world.clone(), true, move |it| seen.lock().unwrap().push(it)));
        Self { stack: Stack::new(&world), world, out_of_skew }
    }

    /// A pool of Karpenter's that runs `app`.
    fn with_pool(self, nodes: u32, app: App) -> Self {
        self.world.add_node_pool("spot", nodes);
        self.world.add_app(app.select(POOL_LABEL, "spot"));
        self
    }

    async fn plan(&self, properties: Value) -> Plan {
        let spec = command::spec(&self.world, properties);
        prepare(&self.world.cloud(), Some(&self.world.cluster()), &spec).await.unwrap()
    }

    async fn run(&self, properties: Value) -> Record {
        let name = format!("run-{}", self.world.elapsed().as_millis());
        command::run(&self.stack.terminal(&name), &command::spec(&self.world, properties))
            .await
            .unwrap()
    }

    /// Until the open rollout is in that phase of a step whose subject begins so.
    async fn reaches(&self, subject: &str, phase: Phase) {
        let is_there = |it: &Record| {
            it.progress.phase == phase
                && it.step().is_some_and(|it| it.group.to_string().starts_with(subject))
        };
        while !self.stack.open_records().iter().any(is_there) {
            assert!(self.world.elapsed() < minutes(6000), "it never got there");
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn steer(&self, action: Steer) {
        let id = self.stack.open_records().remove(0).id;
        self.stack
            .terminal(&format!("{action:?}"))
            .engine
            .store
            .steer(&id, action, "ada")
            .await
            .unwrap();
    }

    /// Fires the alarm `errors` between two hops, and returns once the second waits for it.
    async fn alarm_before_second_hop(&self) {
        self.reaches("ControlPlane", Phase::Updating).await;
        self.steer(Steer::Pause).await;
        self.reaches("ControlPlane", Phase::Paused).await;
        self.world.set_alarm("errors", true);
        self.steer(Steer::Resume).await;
        self.reaches("ControlPlane", Phase::Waiting).await;
        sleep(minutes(1)).await;
    }

    fn kubelets(&self) -> BTreeSet<u32> {
        let nodes = self.world.nodes().into_iter().filter(|it| it.ready && !it.unschedulable);
        nodes.map(|it| it.kubelet_minor().unwrap().0).collect()
    }

    #[track_caller]
    fn assert_unharmed_at(&self, version: u32, record: &Record) {
        assert_eq!(
            (outcome(record).cause.code, &outcome(record).left_behind),
            (Code::Upgraded, &Vec::new()),
            "{:?}",
            record.reason()
        );
        assert_eq!((self.world.cluster_version().0, self.kubelets()), (version, [version].into()));
        assert_eq!(
            [self.world.account().harms(), self.out_of_skew.lock().unwrap().clone()].concat(),
            [] as [String; 0]
        );
        assert!(self.world.leases().iter().all(|it| it.holder.is_none()));
    }
}
