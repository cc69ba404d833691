//! Single replicas, with the real Deployment and ReplicaSet controllers.

use super::{AMPLE, apps_on, drain, drainer, harness, job, objects, started, with};
use anyhow::{Context, Result};
use noderoll_core::{
    Code,
    drain::{Options, Verdict, moves::LABEL},
    inventory::ComputeKind,
};
use noderoll_engine::drain::{MovesOff, Unfenced};
use noderoll_harness::{
    cli,
    kubernetes::{
        Kubernetes, NodeSpec, User,
        objects::{budget, deployment, stateful_set},
    },
    nodeevents::Availability,
    process::{Process, command, eventually},
};
use serde_json::json;

/// Its replicas, and whether it is marked.
async fn state(harness: &Kubernetes, name: &str) -> Result<(u64, bool)> {
    let found =
        harness.get("apps/v1", "Deployment", "default", name).await?.context("no Deployment")?;
    let replicas = found["spec"]["replicas"].as_u64().context("no replicas")?;
    Ok((replicas, found["metadata"]["labels"][LABEL].is_string()))
}

#[tokio::test]
async fn a_single_replica_is_never_down_and_one_that_cannot_move_says_why() -> Result<()> {
    let harness = harness().await?;
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"},
        "spec": {
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
            "hostPath": {"path": "/data"}, "claimRef": {"namespace": "default", "name": "data"},
        },
    });
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    let mount = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    harness
        .apply_all([
            volume,
            claim,
            deployment("default", "api", 1),
            budget("default", "api", json!({"maxUnavailable": 0})),
            with(deployment("default", "cron", 1), "spec/strategy/type", json!("Recreate")),
            with(deployment("default", "store", 1), "spec/template/spec/volumes", mount),
        ])
        .await?;
    started(&harness, 3).await?;
    harness.wait_for_deployment("default", "api").await?;
    harness.add_node(NodeSpec::named("new")).await?;

    let availability = Availability::watch(&harness).await?;
    let report = drain(&harness, &job(AMPLE)).await?;
    assert_eq!((report.verdict, report.evicted), (Verdict::Drained, 3), "{report:?}");
    assert_eq!((availability.lowest("api"), availability.lowest("cron")), (1, 0));
    assert_eq!((availability.highest("cron"), availability.highest("store")), (1, 1));
    assert_eq!(state(&harness, "api").await?, (1, false));
    let causes: Vec<_> = report.findings.iter().map(|finding| &finding.message).collect();
    assert!(causes[0].contains("Recreate") && causes[1].contains("ReadWriteOnce"), "{causes:?}");
    assert!(harness.calls()?.iter().all(|call| call.allowed));
    Ok(())
}

#[tokio::test]
async fn a_move_that_cannot_finish_is_undone_and_one_that_was_dropped_is_resumed() -> Result<()> {
    let harness = harness().await?;
    harness.apply(deployment("default", "api", 1)).await?;
    harness.wait_for_deployment("default", "api").await?;
    let drop_once_scaled_up = async || -> Result<()> {
        let job = job(AMPLE);
        let scaled = async || Ok((state(&harness, "api").await? == (2, true)).then_some(()));
        tokio::select! {
            report = drain(&harness, &job) => panic!("{report:?}"),
            seen = eventually("the second replica", scaled) => seen,
        }
    };

    // There is no other node, so the replacement stays Pending.
    drop_once_scaled_up().await?;
    drainer(&harness)?.undo_moves(MovesOff::Provider(ComputeKind::Other, ""), &Unfenced).await??;
    assert_eq!(state(&harness, "api").await?, (1, false));
    drop_once_scaled_up().await?;
    let report = drain(&harness, &job(10)).await?;
    assert_eq!(
        objects(&report, Code::ReplacementNotReady).last().unwrap(),
        "Deployment/default/api"
    );
    assert_eq!(state(&harness, "api").await?, (1, false));
    assert_eq!(apps_on(&harness, "old").await?, ["api"]);

    drop_once_scaled_up().await?;
    let availability = Availability::watch(&harness).await?;
    harness.add_node(NodeSpec::named("new")).await?;
    let deadline = job(AMPLE).deadline;
    assert_eq!(
        drainer(&harness)?
            .move_single_replicas("old", &Options::default(), deadline, &Unfenced)
            .await?,
        []
    );
    harness.wait_for_deployment("default", "api").await?;
    assert_eq!(apps_on(&harness, "new").await?, ["api"]);
    assert_eq!((state(&harness, "api").await?, availability.lowest("api")), ((1, false), 1));
    assert!(harness.calls()?.iter().all(|call| call.resource != "pods/eviction"));
    Ok(())
}

#[tokio::test]
async fn a_signal_undoes_the_commands_move_and_a_later_drain_undoes_what_a_kill_left() -> Result<()>
{
    let harness = harness().await?;
    harness.apply(deployment("default", "api", 1)).await?;
    harness.wait_for_deployment("default", "api").await?;
    let config = harness.kubeconfig(User::Noderoll);
    let drain = |flags: &str| {
        cli::noderoll(&format!("drain old {flags} --kubeconfig {}", config.display()))
    };
    // There is no other node, so each move waits for its replacement.
    for (signal, left) in
        [("TERM", (1, false)), ("HUP", (1, false)), ("INT", (1, false)), ("KILL", (2, true))]
    {
        let mut running = Process::start(&mut drain("--move-single-replicas")?)?;
        eventually("the second replica", async || {
            Ok((state(&harness, "api").await? == (2, true)).then_some(()))
        })
        .await?;
        command("kill").args(["-s", signal, &running.id().to_string()]).status()?;
        eventually("its end", async || Ok(running.check_running().err())).await?;
        assert_eq!(state(&harness, "api").await?, left, "{signal}: {}", running.log());
    }
    harness.add_node(NodeSpec::named("new")).await?;
    let ran = cli::run(drain("--move-single-replicas=false")?).await?;
    assert!(
        ran.code == 0
            && ran.out.contains("[move-undone]")
            && ran.out.contains("Deployment/default/api"),
        "{ran:?}"
    );
    assert_eq!(state(&harness, "api").await?, (1, false));
    Ok(())
}

#[tokio::test]
async fn two_replicas_with_no_budget_on_one_node_are_never_both_down() -> Result<()> {
    let harness = harness().await?;
    harness
        .apply_all([deployment("default", "web", 2), stateful_set("default", "cache", 2)])
        .await?;
    started(&harness, 4).await?;
    harness.wait_for_deployment("default", "web").await?;
    harness.add_node(NodeSpec::named("new")).await?;
    let availability = Availability::watch(&harness).await?;
    assert_eq!(drain(&harness, &job(AMPLE)).await?.verdict, Verdict::Drained);
    assert_eq!((availability.lowest("web"), availability.lowest("cache")), (1, 1));
    Ok(())
}
