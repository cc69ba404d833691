//! Takes 100 nodes up three minors on the model, at once and with everything upgraded at each minor.

use anyhow::{Context, Result, ensure};
use noderoll_core::{
    Amount, Code, Minor,
    managed::{REPORTED_BATCH_PAUSE, REPORTED_PHASES},
};
use noderoll_quick::command;
use noderoll_sim::{
    stack::Stack,
    world::{App, Managed, Settings, Timings, World},
};
use serde_json::json;

const NODES: u32 = 100;
const PODS_PER_NODE: u32 = 30;
const REPLICAS: u32 = 10;

#[derive(Clone, Copy, Debug)]
enum Nodes {
    /// With its `maxUnavailable`.
    Managed(Amount),
    Karpenter,
}

/// Gives the virtual seconds and the pod moves.
async fn measure(nodes: Nodes, versions: &[&str]) -> Result<(f64, f64)> {
    let usual = Timings::default();
    let (eks_overhead, eks_node_overhead) =
        (REPORTED_PHASES / 2, REPORTED_BATCH_PAUSE - usual.eks_settle);
    let timings = Timings { eks_overhead, eks_node_overhead, ..usual };
    let world = World::new(Settings {
        version: Minor(31),
        timings,
        logs_calls: false,
        ..Settings::default()
    });
    world.add_usual_addons();
    match nodes {
        Nodes::Managed(at_once) => {
            drop(world.add_managed(Managed::new("general", NODES).max_unavailable(at_once)))
        }
        Nodes::Karpenter => world.add_node_pool("general", NODES),
    }
    for app in 0..NODES * PODS_PER_NODE / REPLICAS {
        world.add_app(App::deployment(&format!("app-{app}"), REPLICAS).max_unavailable(2));
    }
    let stack = Stack::new(&world);
    for version in versions {
        let spec = command::spec(&world, json!({"ClusterVersion": version}));
        let outcome =
            command::run(&stack.terminal(version), &spec).await?.outcome.context("no outcome")?;
        ensure!(
            outcome.cause.code == Code::Upgraded && outcome.left_behind.is_empty(),
            "{outcome}"
        );
    }
    let account = world.account();
    ensure!(account.harms().is_empty(), "{:?}", account.harms());
    Ok((world.elapsed().as_secs_f64(), account.pod_moves as f64))
}

pub fn run() -> Result<()> {
    println!(
        "{NODES} nodes with {PODS_PER_NODE} pods each and three add-ons, from 1.31 to 1.34. Times are virtual minutes.\n"
    );
    println!(
        "| Nodes | At once | At each minor | Ratio | Moves at once | At each minor | Ratio |\n{}|",
        "|---".repeat(7)
    );
    for (name, nodes) in [
        ("Managed, 1 at a time", Nodes::Managed(Amount::Count(1))),
        ("Managed, 10% at a time", Nodes::Managed(Amount::Percent(10))),
        ("Karpenter, 10% at a time", Nodes::Karpenter),
    ] {
        let play = |versions| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_time().start_paused(true).build()?.block_on(measure(nodes, versions))
        };
        let ((seconds, moves), (each_seconds, each_moves)) =
            (play(&["1.34"])?, play(&["1.32", "1.33", "1.34"])?);
        println!(
            "| {name} | {:.0} | {:.0} | {:.2} | {moves} | {each_moves} | {:.3} |",
            seconds / 60.0,
            each_seconds / 60.0,
            seconds / each_seconds,
            moves / each_moves,
        );
    }
    Ok(())
}
