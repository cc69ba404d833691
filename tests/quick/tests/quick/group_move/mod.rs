//! Moves to another group.

mod forward;
mod neighbours;
mod plan;
mod undo;

use noderoll_core::{
    Outcome, Phase,
    fleet::Sizes,
    rollout::{Plan, Record, RolloutSpec, Steer},
};
use noderoll_engine::rollout::prepare;
use noderoll_quick::command;
use noderoll_sim::{
    stack::Stack,
    world::{App, Flaw, Group, Managed, Settings, TemplateSpec, World},
};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

const OLD: &str = "old";
const NEW: &str = "new";
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Managed,
    SelfManaged,
}

const KINDS: [Kind; 2] = [Kind::Managed, Kind::SelfManaged];

struct Site {
    world: World,
    stack: Stack,
    properties: Value,
}

fn old(nodes: u32) -> Group {
    Group::new(OLD, nodes).template("nodes", 1)
}

/// It runs version 2 of the template, which has the site's flaw.
fn new(nodes: u32, most: u32) -> Group {
    Group::new(NEW, nodes).template("nodes", 2).bounds(0, most)
}

fn sizes(min: u32, desired: u32, max: u32) -> Sizes {
    Sizes { min, max, desired }
}

impl Site {
    /// A source with two pods of `web` for each node, under a budget.
    fn with(kind: Kind, source: Group, flaw: Option<Flaw>) -> Self {
        let world = World::new(Settings::default());
        world.add_template("nodes", &["ami-1"]);
        world.add_template_version("nodes", TemplateSpec { flaw, ..TemplateSpec::image("ami-2") });
        let key = if kind == Kind::Managed { "NodeGroups" } else { "AutoScalingGroups" };
        let (site, nodes) = (
            Self { stack: Stack::new(&world), world, properties: json!({key: OLD, "MoveTo": NEW}) },
            source.sizes.desired,
        );
        site.add(kind, source);
        site.world.add_app(App::daemon_set("agent"));
        site.world.add_app(App::deployment("web", 2 * nodes).max_unavailable(1));
        site
    }

    /// Six nodes, and an empty destination.
    fn between(from: Kind, to: Kind, flaw: Option<Flaw>) -> Self {
        let site = Self::with(from, old(6), flaw);
        site.add(to, new(0, 20));
        site
    }

    fn add(&self, kind: Kind, group: Group) {
        match kind {
            Kind::Managed => drop(self.world.add_managed(Managed::of(group))),
            Kind::SelfManaged => self.world.add_group(group),
        }
    }

    fn set(mut self, name: &str, value: &str) -> Self {
        self.properties[name] = value.into();
        self
    }

    fn spec(&self) -> RolloutSpec {
        command::spec(&self.world, self.properties.clone())
    }

    async fn plan(&self) -> Plan {
        prepare(&self.world.cloud(), Some(&self.world.cluster()), &self.spec()).await.unwrap()
    }

    async fn run(&self) -> Outcome {
        command::run(&self.stack.terminal("run"), &self.spec()).await.unwrap().outcome.unwrap()
    }

    async fn run_while(&self, meanwhile: impl Future<Output = ()>) -> Outcome {
        let mut run = Box::pin(self.run());
        tokio::select! {
            biased;
            outcome = &mut run => panic!("it ended before it was disturbed: {outcome}"),
            () = meanwhile => run.await,
        }
    }

    async fn until(&self, holds: impl Fn(&Record) -> bool) -> Record {
        loop {
            sleep(SECOND).await;
            if let Some(record) = self.stack.open_records().into_iter().find(&holds) {
                return record;
            }
        }
    }

    async fn halfway(&self) -> Record {
        self.until(|it| it.progress.phase == Phase::Replacing && it.progress.replaced >= 2).await
    }

    async fn last_bake(&self) -> Record {
        self.until(|it| {
            it.progress.phase == Phase::Baking && it.progress.replaced == it.progress.total
        })
        .await
    }

    async fn steer(&self, action: Steer) {
        let id = &self.stack.open_records()[0].id;
        self.stack.terminal("steer").engine.store.steer(id, action, "ada").await.unwrap();
    }

    fn sizes(&self) -> [Sizes; 2] {
        [OLD, NEW].map(|name| self.world.group(name).sizes)
    }

    fn ids(&self, group: &str) -> Vec<String> {
        self.world.running(group).into_iter().map(|it| it.id).collect()
    }

    /// How many ready pods of the app run in the group.
    fn ready_in(&self, group: &str, app: &str) -> usize {
        let nodes = Vec::from_iter(self.world.running(group).into_iter().map(|it| it.node_name));
        self.world
            .pods_of(app)
            .iter()
            .filter(|pod| pod.is_healthy() && nodes.iter().any(|it| pod.is_on(it)))
            .count()
    }

    /// No budget was broken and no pod lost, and no mark, protection or Lease of ours is left.
    async fn assert_tidy(&self) {
        sleep(600 * SECOND).await;
        let world = &self.world;
        assert_eq!(world.account().harms(), [] as [String; 0]);
        for node in world.nodes() {
            let kept =
                format!("{:?} {:?} {:?}", node.meta.annotations, node.meta.labels, node.taints);
            assert!(
                !node.unschedulable
                    && !["noderoll", "scale-down", "exclude"].iter().any(|it| kept.contains(it)),
                "{kept}"
            );
        }
        assert!(world.groups().iter().flat_map(|it| &it.members).all(|it| !it.protected));
        assert!(
            world
                .leases()
                .iter()
                .all(|it| it.holder.is_none() && !it.annotations.contains_key("noderoll.io/move"))
        );
    }
}
