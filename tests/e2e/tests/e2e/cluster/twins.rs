//! A rehearsal of a live cluster says what the rollout then does on real Kubernetes.
//!
//! The benchmark compares their durations.

use anyhow::Result;
use noderoll_harness::rehearse::{
    stories::Story,
    twin::{self, Times, Twins},
};
use std::time::Duration;

const BRISK: Times = Times {
    boot: Duration::from_secs(1),
    pod_start: Duration::from_millis(300),
    pod_stop: Duration::from_millis(200),
};

async fn agree(story: Story, outcome: &str, named: &str) -> Result<()> {
    let Twins { rehearsed, real } = twin::run(&story, BRISK).await?;
    assert_eq!(real.outcome, outcome, "{real:?}");
    assert!(real.reason.contains(named), "{real:?}");
    assert_eq!((&rehearsed.outcome, rehearsed.gist()), (&real.outcome, real.gist()));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn both_succeed_under_a_tight_budget() -> Result<()> {
    agree(Story::paced(), "succeeded", "workers").await
}

#[tokio::test(flavor = "multi_thread")]
async fn both_halt_at_the_same_budget() -> Result<()> {
    agree(Story::blocked(), "failed", "default/ledger").await
}

#[tokio::test(flavor = "multi_thread")]
async fn both_roll_back_for_the_same_workload() -> Result<()> {
    agree(Story::broken_pods(), "rolled-back", "default/web").await
}
