//! Moves a group's workloads on the model, in virtual time, and compares that with the floor.

use anyhow::{Context, Result, ensure};
use noderoll_core::Code;
use noderoll_quick::command;
use noderoll_sim::{
    floor::Floor,
    stack::Stack,
    world::{App, Group, Managed, Settings, TemplateSpec, Timings, World},
};
use serde_json::json;
use std::time::Duration;

const SIZES: [u32; 3] = [10, 100, 1000];
const PODS_PER_NODE: u32 = 30;
const REPLICAS: u32 = 10;
const ZONES: u32 = 3;

#[derive(Clone, Copy)]
struct Scenario {
    nodes: u32,
    is_managed: bool,
    balancer_seconds: u64,
    bake_seconds: u32,
}

impl Scenario {
    fn floor(self) -> Duration {
        let timings = Timings::default();
        let checks = if self.balancer_seconds > 0 { timings.health_check } else { Duration::ZERO };
        let floor = Floor {
            nodes: self.nodes,
            unavailable: self.nodes.div_ceil(10).max(ZONES),
            boot: timings.scaling + timings.boot + timings.pod_start.max(checks),
            drain: timings.pod_stop,
            balancer: Duration::from_secs(self.balancer_seconds),
            // Moved pods start while the evicted ones stop.
            bake: timings.pod_start.saturating_sub(timings.pod_stop)
                + Duration::from_secs(self.bake_seconds.into()),
            ..Floor::default()
        };
        // A managed group is resized through EKS: the destination first, and the source last.
        floor.moved() + timings.eks_step * if self.is_managed { 2 } else { 0 }
    }

    fn world(self) -> World {
        let world = World::new(Settings::default());
        world.add_template("nodes", &["ami-1"]);
        // No node of the cluster shows what this type offers.
        let instance_type = Some("m7i.2xlarge".to_owned());
        world.add_template_version(
            "nodes",
            TemplateSpec { instance_type, ..TemplateSpec::image("ami-2") },
        );
        let delay = Duration::from_secs(self.balancer_seconds);
        let balancer = (self.balancer_seconds > 0).then(|| world.add_target_group("web", delay));
        for (name, nodes, version) in [("old", self.nodes, 1), ("new", 0, 2)] {
            let group = Group::new(name, nodes).template("nodes", version).bounds(0, self.nodes);
            let group = balancer.iter().fold(group, |group, it| group.behind(it));
            match self.is_managed {
                true => drop(world.add_managed(Managed::of(group))),
                false => world.add_group(group),
            }
        }
        world.add_app(App::daemon_set("agent"));
        for app in 0..self.nodes * PODS_PER_NODE / REPLICAS {
            world.add_app(App::deployment(&format!("app-{app}"), REPLICAS));
        }
        world
    }

    async fn measure(self) -> Result<()> {
        let world = self.world();
        let (key, kind) = match self.is_managed {
            true => ("NodeGroups", "Managed"),
            false => ("AutoScalingGroups", "Self-managed"),
        };
        let properties =
            json!({key: "old", "MoveTo": "new", "BakeSeconds": self.bake_seconds.to_string()});
        let (stack, spec) = (Stack::new(&world), command::spec(&world, properties));
        let record = command::run(&stack.terminal("run"), &spec).await?;
        let (seconds, floor) = (world.elapsed().as_secs_f64(), self.floor().as_secs_f64());
        let (outcome, account) = (record.outcome.context("no outcome")?, world.account());
        ensure!(outcome.cause.code == Code::Moved && outcome.left_behind.is_empty(), "{outcome}");
        ensure!(account.harms().is_empty(), "{:?}", account.harms());
        println!(
            "| {kind} | {} | {} | {} | {floor:.0} | {seconds:.0} | {:.3} | {:.3} | {} |",
            self.nodes,
            self.balancer_seconds,
            self.bake_seconds,
            seconds / floor,
            account.moves_per_pod(),
            world.machines().len() as u32 - 2 * self.nodes,
        );
        Ok(())
    }
}

pub fn run() -> Result<()> {
    println!("floor = boot + (drain + bake) + ceil((nodes - 1) / window) x drain");
    println!(
        "+ max(bake, balancer - drain), + two EKS updates if managed. Times are virtual seconds."
    );
    println!("{PODS_PER_NODE} pods on each node, no disruption budgets, three zones.\n");
    println!(
        "| Groups | Nodes | Balancer | Bake | Floor | Taken | Ratio | Moves per pod | Extra nodes |\n{}|",
        "|---".repeat(9)
    );
    for (is_managed, balancer_seconds, bake_seconds) in
        [(true, 0, 60), (false, 0, 60), (true, 300, 300), (false, 300, 300)]
    {
        for nodes in SIZES {
            let scenario = Scenario { nodes, is_managed, balancer_seconds, bake_seconds };
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_time().start_paused(true).build()?.block_on(scenario.measure())?;
        }
    }
    Ok(())
}
