//! Rolls a self-managed group on the model, in virtual time, and compares it with the floor.

use anyhow::{Result, ensure};
use noderoll_core::Amount;
use noderoll_quick::harness::DriverHarness;
use noderoll_sim::{
    floor::Floor,
    world::{App, Group, Settings, Timings, World},
};
use std::time::{Duration, Instant};

const SIZES: [u32; 4] = [10, 100, 1000, 5000];
const PODS_PER_NODE: u32 = 30;
const REPLICAS: u32 = 10;
const GROUP: &str = "workers";

/// Each tool's fixed waits for one node or batch, in seconds, from its source or documentation.
const PEER_WAITS: [(&str, u32); 5] =
    [("Karpenter", 5), ("kops", 30), ("CLM", 30), ("EKS managed", 60), ("cyclops", 70)];

#[derive(Clone, Copy)]
struct Scenario {
    nodes: u32,
    surge_percent: u32,
    balancer_seconds: u64,
    bake_seconds: u32,
}

impl Scenario {
    fn surge(self) -> u32 {
        (self.nodes * self.surge_percent).div_ceil(100)
    }

    /// The canary's, and the others'.
    fn waves(self) -> u32 {
        1 + (self.nodes - 1).div_ceil(self.surge())
    }

    fn floor(self) -> Duration {
        let timings = Timings::default();
        let checks = if self.balancer_seconds > 0 { timings.health_check } else { Duration::ZERO };
        let floor = Floor {
            nodes: self.nodes,
            surge: self.surge(),
            // DaemonSet pods start while the load balancer checks the node.
            boot: timings.scaling + timings.boot + timings.pod_start.max(checks),
            drain: timings.pod_stop,
            balancer: Duration::from_secs(self.balancer_seconds),
            // Moved pods start while the evicted ones stop.
            bake: timings.pod_start.saturating_sub(timings.pod_stop)
                + Duration::from_secs(self.bake_seconds.into()),
            ..Floor::default()
        };
        floor.self_managed()
    }

    fn world(self) -> World {
        let world = World::new(Settings::default());
        world.add_template(GROUP, &["ami-1", "ami-2"]);
        let mut group = Group::new(GROUP, self.nodes).bounds(self.nodes, self.nodes);
        if self.balancer_seconds > 0 {
            let delay = Duration::from_secs(self.balancer_seconds);
            group = group.behind(&world.add_target_group("web", delay));
        }
        world.add_group(group);
        world.add_app(App::daemon_set("agent"));
        for app in 0..self.nodes * PODS_PER_NODE / REPLICAS {
            world.add_app(App::deployment(&format!("app-{app}"), REPLICAS));
        }
        world
    }

    async fn measure(self) -> Result<()> {
        let (world, started) = (self.world(), Instant::now());
        let mut harness =
            DriverHarness::to_version(&world, GROUP, 2).surge(Amount::Percent(self.surge_percent));
        harness.settings.bake_seconds = self.bake_seconds;
        let outcome = harness.run().await;
        let (seconds, calls) = (world.elapsed().as_secs_f64(), world.count("*"));
        ensure!(outcome.is_success(), "{outcome:?}");
        ensure!(world.versions(GROUP) == vec![2; self.nodes as usize], "old nodes are left");
        let damage = harness.damage().await;
        ensure!(damage.is_empty(), "{damage:?}");

        let (floor, nodes) = (self.floor().as_secs_f64(), f64::from(self.nodes));
        let own = seconds - floor;
        println!(
            "| {} | {}% | {} | {} | {floor:.0} | {seconds:.0} | {:.3} | {:.3} | {:.2} | {:.1} | {} | {:.1} | {} | {:.1} |",
            self.nodes,
            self.surge_percent,
            self.balancer_seconds,
            self.bake_seconds,
            seconds / floor,
            world.account().moves_per_pod(),
            own / nodes,
            own / f64::from(self.waves()),
            world.machines().len() as u32 - 2 * self.nodes,
            (calls - world.count("create pods/eviction")) as f64 / nodes,
            harness.journal.largest_state_bytes(),
            started.elapsed().as_secs_f64(),
        );
        Ok(())
    }
}

pub fn run() -> Result<()> {
    let plain = |nodes| Scenario { nodes, surge_percent: 10, balancer_seconds: 0, bake_seconds: 0 };
    let balanced = |nodes| Scenario { balancer_seconds: 300, bake_seconds: 300, ..plain(nodes) };
    let wide = Scenario { surge_percent: 50, ..plain(5000) };

    println!(
        "floor = (boot + drain + bake) + ceil((nodes - 1) / surge) x (boot + max(drain, balancer)),"
    );
    println!("or ceil(nodes / surge) such waves if that is longer. Times are virtual seconds.");
    println!("{PODS_PER_NODE} pods on each node, no disruption budgets, three zones.\n");
    println!(
        "| Nodes | Surge | Balancer | Bake | Floor | Taken | Ratio | Moves per pod | Own delay per node \
         | Per wave | Extra nodes | Calls per node, without evictions | State bytes | Real seconds |"
    );
    println!("{}|", "|---".repeat(14));
    for scenario in SIZES.map(plain).into_iter().chain(SIZES.map(balanced)).chain([wide]) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build()?.block_on(scenario.measure())?;
    }

    let scenario = plain(100);
    let (floor, waves) = (scenario.floor().as_secs_f64(), scenario.waves());
    println!(
        "\nModelled, not run: the floor of {floor:.0} s for 100 nodes, plus each tool's least"
    );
    println!(
        "fixed wait once in each of the {waves} waves. Some of those waits protect connections.\n"
    );
    println!("| Tool | Wait | Modelled | Ratio |\n|---|---|---|---|");
    for (tool, wait) in PEER_WAITS {
        let seconds = floor + f64::from(wait * waves);
        println!("| {tool} | {wait} | {seconds:.0} | {:.3} |", seconds / floor);
    }
    Ok(())
}
