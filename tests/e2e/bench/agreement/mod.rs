//! How well `noderoll rehearse` foretells a rollout on real Kubernetes.

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use noderoll_harness::rehearse::{
    stories::Story,
    twin::{self, Times, Twins},
};
use std::time::Duration;

const CLUSTERS: u64 = 20;
/// Far shorter than on AWS, which makes the model's errors weigh more.
const TIMES: Times = Times {
    boot: Duration::from_secs(5),
    pod_start: Duration::from_secs(2),
    pod_stop: Duration::from_secs(1),
};
const BRISK: Times = Times {
    boot: Duration::from_secs(2),
    pod_start: Duration::from_millis(500),
    pod_stop: Duration::from_millis(300),
};

#[tokio::main]
pub async fn outcomes() -> Result<()> {
    println!("| Seed | Group | Nodes | It has | Rehearsed | `noderoll run` | Same |");
    println!("|---|---|---|---|---|---|---|");
    let runs = (0..CLUSTERS).map(|seed| async move {
        let story = Story::generated(seed);
        (seed, twin::run(&story, BRISK).await, story)
    });
    let (mut runs, mut differing) = (stream::iter(runs).buffered(2), Vec::new());
    while let Some((seed, twins, story)) = runs.next().await {
        let Twins { rehearsed, real } = twins?;
        let [foretold, seen] = [&rehearsed, &real].map(|it| format!("{}, {}", it.outcome, it.code));
        let (kind, traits) =
            (if story.is_managed { "managed" } else { "self-managed" }, story.traits.join(", "));
        let same = foretold == seen;
        println!("| {seed} | {kind} | {} | {traits} | {foretold} | {seen} | {same} |", story.nodes);
        if !same {
            differing.push(format!(
                "Seed {seed}, {:?}\n  {}\n  {}",
                story.settings, rehearsed.reason, real.reason
            ));
        }
    }
    ensure!(differing.is_empty(), "some rehearsals were wrong:\n{}", differing.join("\n"));
    Ok(())
}

#[tokio::main]
pub async fn durations() -> Result<()> {
    println!("| Scenario | Outcome | Same outcome and reason | Rehearsed, s | Real, s | Error |");
    println!("|---|---|---|---|---|---|");
    for (name, story) in [
        ("paced", Story::paced()),
        ("blocked", Story::blocked()),
        ("broken pods", Story::broken_pods()),
    ] {
        let Twins { rehearsed, real } = twin::run(&story, TIMES).await?;
        let same = rehearsed.outcome == real.outcome && rehearsed.gist() == real.gist();
        let error = (rehearsed.seconds / real.seconds - 1.0) * 100.0;
        println!(
            "| {name} | {} | {same} | {:.0} | {:.1} | {error:+.1}% |",
            real.outcome, rehearsed.seconds, real.seconds
        );
    }
    println!("One run each, with {TIMES:?}. Target: within 15%.");
    Ok(())
}
