//! What `noderoll rehearse` costs, and how that grows with the cluster.

use anyhow::{Context, Result, ensure};
use noderoll_core::{
    Amount,
    kube::{Meta, Pdb, Selector, ZONE_LABEL},
    span,
};
use noderoll_harness::rehearse::{
    rehearse,
    scenes::{ASG, GROUP, NODEGROUP, PODS_PER_NODE, crowded, empty, managed, saved, self_managed},
};
use noderoll_sim::world::{App, Group, World};
use std::time::Instant;

const RUNS: usize = 3;
const NODES_PER_GROUP: u32 = 10;

struct Case {
    name: &'static str,
    scene: fn(u32) -> World,
    flags: String,
    /// Each is also run at a tenth of the size.
    nodes: &'static [u32],
}

#[tokio::main]
pub async fn run() -> Result<()> {
    let case = |name, scene, flags: &str, nodes| Case { name, scene, flags: flags.into(), nodes };
    let tenth = format!("{NODEGROUP} --max-unavailable 10%");
    let cases = [
        case("Self-managed", |it| crowded(self_managed(it)), ASG, &[1000, 5000]),
        case("Managed, 10% at a time", |it| crowded(managed(it)), &tenth, &[1000, 5000]),
        case("Managed, one at a time", |it| crowded(managed(it)), NODEGROUP, &[1000]),
        case("Budgets that share labels", shared_labels, ASG, &[1000]),
        case("Anti-affinity and spread", spread_out, ASG, &[1000]),
        case("Groups of ten", many_groups, "--tag rolled --template-version 2", &[1000]),
    ];
    println!("| Cluster | Nodes | Rollout | Seconds | CPU seconds | CPU at a tenth | Ratio |");
    println!("|---|---|---|---|---|---|---|");
    for case in &cases {
        for &nodes in case.nodes {
            let (small, large) = (measure(case, nodes / 10).await?, measure(case, nodes).await?);
            let (Cost { rollout, seconds, cpu }, ratio) = (&large, large.cpu / small.cpu);
            println!(
                "| {} | {nodes} | {rollout} | {seconds:.1} | {cpu:.1} | {:.2} | {ratio:.1}x |",
                case.name, small.cpu
            );
        }
    }
    println!(
        "{PODS_PER_NODE} pods, one workload and one budget for each node. Median of {RUNS} runs, from \
         reading the snapshot to writing the report. Targets: 3 s, 20 s and 13x."
    );
    Ok(())
}

struct Cost {
    rollout: String,
    seconds: f64,
    cpu: f64,
}

async fn measure(case: &Case, nodes: u32) -> Result<Cost> {
    let folder = saved(&(case.scene)(nodes)).await?;
    let report = tempfile::NamedTempFile::new()?;
    let flags = format!("{} --report {}", case.flags, report.path().display());
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let (started, used) = (Instant::now(), cpu_of_children()?);
        let (status, found) = rehearse(folder.path(), &flags).await?;
        let (seconds, cpu) = (started.elapsed().as_secs_f64(), cpu_of_children()? - used);
        ensure!(status == 0 && found["replaced"] == nodes, "{}", found["reason"]);
        runs.push(Cost {
            rollout: span(found["seconds"].as_u64().unwrap_or_default()),
            seconds,
            cpu,
        });
    }
    runs.sort_by(|one, other| one.cpu.total_cmp(&other.cpu));
    Ok(runs.swap_remove(RUNS / 2))
}

/// In seconds, of the processes that have ended. Linux counts hundredths.
fn cpu_of_children() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(") ").context("an unknown format")?.1.split(' ');
    Ok(fields.skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

/// One namespace, in which every selector begins with the same two of Helm's labels.
fn shared_labels(nodes: u32) -> World {
    let world = self_managed(nodes);
    for number in 0..nodes {
        let name = format!("app-{number}");
        let labels = [
            ("app.kubernetes.io/component", "server"),
            ("app.kubernetes.io/instance", "production"),
            ("app.kubernetes.io/name", name.as_str()),
        ];
        world.add_budget(Pdb {
            meta: Meta::named("default", &name),
            selector: Some(Selector::of(labels)),
            max_unavailable: Some(Amount::Count(1)),
            ..Pdb::default()
        });
        let app = App::deployment(&name, PODS_PER_NODE);
        world.add_app(labels.into_iter().fold(app, |app, (key, value)| app.label(key, value)));
    }
    world
}

/// A fifth of the workloads keep their pods on different nodes, and a fifth even over the zones.
fn spread_out(nodes: u32) -> World {
    let world = self_managed(nodes);
    for number in 0..nodes {
        let app = App::deployment(&format!("app-{number}"), PODS_PER_NODE).max_unavailable(1);
        let app = app.namespace(&format!("team-{}", number % 20));
        world.add_app(match number % 5 {
            0 => app.one_per_node(),
            1 => app.spread_over(ZONE_LABEL),
            _ => app,
        });
    }
    world
}

fn many_groups(nodes: u32) -> World {
    let world = empty();
    for number in 0..nodes / NODES_PER_GROUP {
        let group = Group::new(&format!("group-{number}"), NODES_PER_GROUP);
        world.add_group(group.template(GROUP, 1).tag("rolled", "yes"));
    }
    crowded(world)
}
