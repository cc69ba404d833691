//! Small made-up clusters that a plan or a rehearsal is apt to get wrong.

use super::{super::plan::offline, text, with_code};
use anyhow::Result;
use noderoll_harness::{
    cli,
    process::repository,
    rehearse::scenes::{ASG, NODEGROUP},
};
use serde_json::{Value, json};
use std::path::PathBuf;

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures/snapshots").join(name)
}

async fn ask(name: &str, words: &str) -> Result<Value> {
    Ok(offline(words, &fixture(name)).await?.1)
}

/// The last line of the text.
async fn verdict(name: &str, words: &str) -> Result<String> {
    let mut call = cli::noderoll(&format!("{words} --snapshot"))?;
    call.arg(fixture(name));
    let printed = cli::run(call).await?.out;
    assert!(!printed.contains("Force"), "{printed}");
    Ok(printed.lines().last().unwrap_or_default().to_owned())
}

#[track_caller]
fn assert_warns(found: &Value, code: &str, named: &str) {
    let warning = with_code(found, code).into_iter().find(|it| it["severity"] == "warning");
    assert!(warning.is_some_and(|it| text(&it["message"]).contains(named)), "{found:#}");
}

#[tokio::test]
async fn uneven_zones_and_zonal_disks_cost_no_pod() -> Result<()> {
    for (name, ready) in [("uneven-zones", 8), ("two-disks-in-one-zone", 4)] {
        let found = ask(name, &format!("rehearse {ASG}")).await?;
        assert_eq!(
            (text(&found["outcome"]), &found["workloads"][0]["ready_after"]),
            ("succeeded", &json!(ready))
        );
        assert!(with_code(&found, "pods-not-drained").is_empty(), "{found:#}");
    }
    Ok(())
}

#[tokio::test]
async fn broken_pods_cost_no_old_node() -> Result<()> {
    for name in ["one-node", "canary-ran-nothing"] {
        let found = ask(name, &format!("rehearse {ASG} --what-if broken-pods")).await?;
        assert_eq!((text(&found["outcome"]), &found["order"]), ("rolled-back", &json!([])));
        assert_eq!(found["workloads"][0]["ready_after"], 1, "{found:#}");
    }
    Ok(())
}

#[tokio::test]
async fn a_what_if_that_cannot_apply_says_so() -> Result<()> {
    for (name, what_if, why) in [
        ("partly-new", "bad-image", "already run the target"),
        ("uneven-zones", "broken-daemons", "no such thing"),
        ("uneven-zones", "unhealthy-targets", "no such thing"),
    ] {
        let said = verdict(name, &format!("rehearse {ASG} --what-if {what_if}")).await?;
        assert!(said.contains("did not apply") && said.contains(why), "{said}");
    }
    Ok(())
}

#[tokio::test]
async fn a_zone_that_may_lose_its_node_is_named_and_is_no_success() -> Result<()> {
    for verb in ["plan", "rehearse"] {
        let found = ask("more-zones-than-nodes", &format!("{verb} {NODEGROUP}")).await?;
        assert_warns(&found, "zone-at-risk", "StatefulSet/default/search");
        assert_ne!(found["outcome"], "succeeded");
    }
    let even = ask("operator-closes-budget", &format!("plan {NODEGROUP}")).await?;
    assert!(with_code(&even, "zone-at-risk").is_empty(), "{even:#}");
    Ok(())
}

#[tokio::test]
async fn a_budget_that_is_too_slow_for_eks_is_named() -> Result<()> {
    let rehearse = format!("rehearse {NODEGROUP} --pod-start-time");
    let slow = ask("slow-starters", &format!("{rehearse} 3m")).await?;
    let quick = ask("slow-starters", &format!("{rehearse} 2m")).await?;
    assert_warns(&slow, "budget-too-slow", "PodDisruptionBudget/default/app0");
    assert_eq!((text(&slow["outcome"]), text(&quick["outcome"])), ("failed", "succeeded"));
    assert!(with_code(&quick, "budget-too-slow").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_budget_that_an_operator_may_open_is_a_warning_and_a_caveat() -> Result<()> {
    for (name, operator) in [
        ("operator-moves-primary", "Cluster/default/pg"),
        ("operator-closes-budget", "Elasticsearch/default/logs"),
    ] {
        let plan = ask(name, &format!("plan {NODEGROUP}")).await?;
        assert_eq!(plan["verdict"], "ready");
        assert_warns(&plan, "budget-never-allows", operator);
        for mode in ["enforce", "off"] {
            let said = verdict(name, &format!("rehearse {NODEGROUP} --preflight {mode}")).await?;
            assert!(
                said.starts_with("Would succeed")
                    && said.contains(&format!("depends on the operator of {operator}")),
                "{said}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn pods_that_finish_are_a_warning_and_a_caveat() -> Result<()> {
    let flags = "--asg workers --set DrainTimeoutSeconds=14400";
    let plan = ask("pods-that-finish", &format!("plan {flags}")).await?;
    assert_eq!(plan["verdict"], "ready");
    assert_warns(&plan, "budget-never-allows", "finishes");
    let said = verdict("pods-that-finish", &format!("rehearse {flags}")).await?;
    assert!(
        said.starts_with("Would succeed") && said.contains("depends on Pod/default/ci-0"),
        "{said}"
    );
    Ok(())
}

#[tokio::test]
async fn each_pod_of_an_operator_keeps_its_own_disk() -> Result<()> {
    let found = ask("brokers-with-disks", "rehearse --asg workers").await?;
    let brokers = &found["workloads"][0];
    assert_eq!(
        (text(&found["outcome"]), &brokers["lowest_ready"], &brokers["ready_after"]),
        ("succeeded", &json!(2), &json!(3))
    );
    Ok(())
}

#[tokio::test]
async fn an_unknown_control_plane_fails_nothing() -> Result<()> {
    for target in ["--release-version latest", "--kubernetes-version 1.37"] {
        let said =
            verdict("group-file-alone", &format!("rehearse --nodegroup workers {target}")).await?;
        assert!(said.starts_with("Would succeed") && said.contains("on 2 nodes"), "{said}");
        assert!(said.contains("no workload was judged") && said.contains("made up"), "{said}");
    }
    Ok(())
}

#[tokio::test]
async fn a_node_without_a_provider_id_is_checked_and_drained() -> Result<()> {
    let name = "node-without-provider-id";
    for verb in ["plan", "rehearse"] {
        let found =
            ask(name, &format!("{verb} --asg workers --move-single-replicas=false")).await?;
        let first = &found["findings"][0];
        assert_eq!(
            (text(&first["severity"]), text(&first["code"])),
            ("blocker", "budget-never-allows")
        );
    }
    // By default the single replica is started elsewhere first, which its budget allows.
    let found = ask(name, "rehearse --asg workers").await?;
    let db = &found["workloads"][0];
    assert_eq!(
        (text(&found["outcome"]), &db["moves"], &db["lowest_ready"]),
        ("succeeded", &json!(1), &json!(1)),
        "{found:#}"
    );
    Ok(())
}

#[tokio::test]
async fn an_image_that_was_not_compared_is_named() -> Result<()> {
    let name = "image-from-a-parameter";
    assert_warns(&ask(name, "plan --asg workers").await?, "not-run", "image");
    for verb in ["plan", "rehearse"] {
        let said = verdict(name, &format!("{verb} --asg workers")).await?;
        assert!(said.contains("was not compared"), "{said}");
    }
    Ok(())
}

#[tokio::test]
async fn a_webhook_in_one_batch_and_a_job_with_no_retry_are_named() -> Result<()> {
    let (plan, name) = (format!("plan {NODEGROUP}"), "webhook-pods-in-one-wave");
    assert_warns(
        &ask(name, &plan).await?,
        "webhook-at-risk",
        "MutatingWebhookConfiguration/policy",
    );
    let one_by_one = ask(name, &format!("{plan} --max-unavailable 1")).await?;
    assert!(with_code(&one_by_one, "webhook-at-risk").is_empty(), "{one_by_one:#}");
    assert_warns(&ask("job-with-no-retry", &plan).await?, "job-will-fail", "Job/default/backup");
    Ok(())
}

#[tokio::test]
async fn what_the_model_assumes_is_called_that() -> Result<()> {
    let mut call = cli::noderoll(&format!("rehearse {ASG} --snapshot"))?;
    call.arg(fixture("uneven-zones"));
    let printed = cli::run(call).await?.out;
    assert!(printed.contains("It assumes:\n  - "), "{printed}");
    Ok(())
}
