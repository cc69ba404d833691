//! How long `noderoll rehearse` takes, and how well it foretells a rollout on real Kubernetes.

use anyhow::{Result, ensure};
use noderoll_core::span;
use noderoll_harness::rehearse::{
    rehearse,
    scenes::{ASG, NODEGROUP, PODS_PER_NODE, crowded, managed, saved, self_managed},
    twin::{self, Story, Times, Twins},
};
use noderoll_sim::world::World;
use std::time::{Duration, Instant};

const NODES: u32 = 1000;
const RUNS: usize = 3;
/// Far shorter than on AWS, which makes the model's errors weigh more.
const TIMES: Times = Times {
    boot: Duration::from_secs(5),
    pod_start: Duration::from_secs(2),
    pod_stop: Duration::from_secs(1),
    limit_seconds: 15,
};

#[tokio::main]
pub async fn run() -> Result<()> {
    speed().await?;
    println!();
    agreement().await
}

async fn speed() -> Result<()> {
    println!("| Group | Flags | Nodes | Pods | Rollout | Floor | Seconds |");
    println!("|---|---|---|---|---|---|---|");
    type Scene = fn(u32) -> World;
    let cases: [(_, Scene, _, _); 3] = [
        ("self-managed", self_managed, ASG, ""),
        ("managed", managed, NODEGROUP, "--max-unavailable 10%"),
        ("managed", managed, NODEGROUP, ""),
    ];
    for (kind, scene, target, flags) in cases {
        let folder = saved(&crowded(scene(NODES))).await?;
        let report = tempfile::NamedTempFile::new()?;
        let all = format!("{target} {flags} --report {}", report.path().display());
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            let started = Instant::now();
            let (status, found) = rehearse(folder.path(), &all).await?;
            let took = started.elapsed();
            ensure!(status == 0 && found["replaced"] == NODES, "{}", found["reason"]);
            let time = |field: &str| span(found[field].as_u64().unwrap_or_default());
            runs.push((took, time("seconds"), time("floor_seconds")));
        }
        runs.sort();
        let (took, rollout, floor) = &runs[RUNS / 2];
        let (pods, took) = (NODES * PODS_PER_NODE, took.as_secs_f64());
        println!("| {kind} | {flags} | {NODES} | {pods} | {rollout} | {floor} | {took:.1} |");
    }
    println!(
        "Median of {RUNS} runs, from reading the snapshot to writing the report. Target: 10 s."
    );
    Ok(())
}

async fn agreement() -> Result<()> {
    println!("| Scenario | Outcome | Same outcome and reason | Rehearsed, s | Real, s | Error |");
    println!("|---|---|---|---|---|---|");
    for story in [Story::Paced, Story::Blocked, Story::BrokenPods] {
        let Twins { rehearsed, real } = twin::run(story, TIMES).await?;
        let same = rehearsed.outcome == real.outcome && rehearsed.gist() == real.gist();
        let error = (rehearsed.seconds / real.seconds - 1.0) * 100.0;
        println!(
            "| {story:?} | {} | {same} | {:.0} | {:.1} | {error:+.1}% |",
            real.outcome, rehearsed.seconds, real.seconds
        );
    }
    println!("One run each, with {TIMES:?}. Target: within 15%.");
    Ok(())
}
