//! `noderoll drain`, as a user runs it.

use super::{apps_on, harness, started};
use anyhow::{Context, Result};
use noderoll_harness::{
    kubernetes::{
        NodeSpec, User,
        objects::{budget, deployment},
    },
    process::{Process, Signal, binary, command},
};
use serde_json::{Value, json};
use std::path::Path;

/// The exit status, standard output and standard error.
fn run(kubeconfig: &Path, arguments: &[&str]) -> Result<(i32, String, String)> {
    let mut drain = command(binary("noderoll")?);
    let ended = drain.arg("drain").arg("--kubeconfig").arg(kubeconfig).args(arguments).output()?;
    let status = ended.status.code().context("no exit status")?;
    Ok((status, String::from_utf8(ended.stdout)?, String::from_utf8(ended.stderr)?))
}

#[tokio::test]
async fn the_exit_status_and_the_output_say_what_happened() -> Result<()> {
    let harness = harness().await?;
    let limit = |most: u32| budget("default", "web", json!({"maxUnavailable": most}));
    harness.apply_all([deployment("default", "web", 2), limit(0)]).await?;
    started(&harness, 2).await?;
    harness.wait_for_budget("default", "web", 2).await?;
    harness.add_node(NodeSpec::named("next")).await?;
    harness.add_node(NodeSpec::named("new")).await?;
    let config = harness.kubeconfig(User::Noderoll);

    let (status, _, errors) = run(&config, &["old", "odl"])?;
    assert!(status == 1 && errors.contains("no node named odl"), "{errors}");
    let old = harness.get("v1", "Node", "", "old").await?.context("no node")?;
    assert_eq!(old["spec"]["unschedulable"], Value::Null);
    let (status, _, errors) = run(&harness.kubeconfig(User::Nobody), &["old"])?;
    assert!(status == 1 && errors.contains("RBAC"), "{errors}");

    let (status, text, _) = run(&config, &["old", "--timeout", "2s"])?;
    assert!(status == 1 && text.contains("PodDisruptionBudget/default/web"), "{text}");

    harness.apply(limit(1)).await?;
    let (status, text, _) = run(&config, &["node/old", "next", "old", "--output", "json"])?;
    let document: Value = serde_json::from_str(&text)?;
    assert_eq!((status, &document["outcome"]), (0, &json!("drained")), "{text}");
    let evicted = document["nodes"].as_array().context("no nodes")?.iter().map(|n| &n["evicted"]);
    assert_eq!(evicted.collect::<Vec<_>>(), [2, 0], "no pod moves twice");
    assert_eq!(apps_on(&harness, "old").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_a_wait_and_a_report_name_the_sick_pod_and_sigterm_gives_json() -> Result<()> {
    let harness = harness().await?;
    harness.apply(deployment("default", "web", 2)).await?;
    started(&harness, 2).await?;
    harness.patch("v1", "Node", "", "old", json!({"metadata": {"labels": {"eks.amazonaws.com/nodegroup": "workers", "age": "old"}}})).await?;
    harness.add_node(NodeSpec::named("new")).await?;
    crate::cluster::run::close_a_budget(&harness, 2).await?;
    let (config, because) = (harness.kubeconfig(User::Noderoll), "because Pod/default/sick-");

    for chosen in [["--selector", "age in (old, older),!other"], ["--nodegroup", "workers"]] {
        let (status, text, _) =
            run(&config, &[&chosen[..], &["--dry-run", "-o", "json"]].concat())?;
        let nodes = &serde_json::from_str::<Value>(&text)?["nodes"];
        assert_eq!(
            (status, &nodes[0]["node"], &nodes[1]),
            (1, &json!("old"), &Value::Null),
            "{text}"
        );
        assert!(
            nodes[0]["pods"].to_string().contains("Pod/default/web-") && text.contains(because),
            "{text}"
        );
    }
    assert_eq!(
        harness.get("v1", "Node", "", "old").await?.context("no node")?["spec"]["unschedulable"],
        Value::Null
    );
    assert_eq!(
        (run(&config, &["-l", "age in old"])?.0, run(&config, &["-l", "age=young"])?.0),
        (2, 1)
    );
    let (status, text, _) = run(&config, &["old", "--timeout", "1s"])?;
    assert!(status == 1 && text.contains(because), "{text}");

    let mut drain = Process::start(
        command(binary("noderoll")?)
            .args(["drain", "-l", "age", "-o", "json", "--kubeconfig"])
            .arg(&config),
    )?;
    drain.wait_for_log("is not ready. Gives up at").await?;
    drain.signal(Signal::TERM)?;
    let (status, log) = (drain.exit_status().await?, drain.log());
    let document: Value = serde_json::from_str(&log[log.find("\n{").context("no JSON")?..])?;
    assert_eq!(
        (status, &document["outcome"], &document["nodes"][0]["verdict"]),
        (1, &json!("interrupted"), &json!("interrupted"))
    );
    Ok(())
}

#[test]
fn a_wrong_call_is_refused_with_its_cause() -> Result<()> {
    for (arguments, cause) in [
        (&["old", "--timeout", "soon"][..], "90s, 15m or 1h30m"),
        (&["old", "--timeout", "0"], "at least 1s"),
        (&["old", "--timeout", "13h"], "up to 12h"),
        (&["a,b"], "lower-case"),
        (&["--selector", " "], "would match every node"),
        (&["old", "--nodegroup", "workers"], "cannot be used with"),
        (&["old"], "no-such-file"),
    ] {
        let (status, _, errors) = run(Path::new("no-such-file"), arguments)?;
        assert!(status == 2 && errors.contains(cause), "{arguments:?}: {errors}");
    }
    Ok(())
}
