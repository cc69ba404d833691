//! Every kind of pod, on a real API server with the real controllers.

use super::{
    AMPLE, annotated, apps_on, drain, drainer, harness, job, objects, pods_on, started, with,
};
use anyhow::Result;
use futures::future::join;
use noderoll_core::{
    Code,
    drain::{Job, Status, Verdict},
};
use noderoll_engine::drain::Unfenced;
use noderoll_harness::{
    kubernetes::{
        NEVER_READY, NEVER_STOPS, NodeSpec, PHASE,
        objects::{budget, daemon_set, deployment, pod, stateful_set},
    },
    nodeevents::Availability,
    process::eventually,
};
use serde_json::{Value, json};
use std::{pin::pin, sync::Mutex, time::Duration};
use tokio::time::timeout;

fn bare(name: &str) -> Value {
    pod("default", name, "old")
}

/// As with `BarePods=evict` and `MoveSingleReplicas=false`.
fn evicting() -> Job {
    let mut job = job(AMPLE);
    (job.options.keep_bare_pods, job.options.move_single_replicas) = (false, false);
    job
}

#[tokio::test]
async fn each_kind_of_pod_is_moved_left_or_reported_and_no_budget_breaks() -> Result<()> {
    let harness = harness().await?;
    let scratch = json!([{"name": "scratch", "emptyDir": {}}]);
    let critical = json!("system-cluster-critical");
    harness
        .apply_all([
            deployment("default", "web", 4),
            budget("default", "web", json!({"maxUnavailable": 1})),
            stateful_set("default", "db", 1),
            daemon_set("default", "agent"),
            with(deployment("default", "dns", 1), "spec/template/spec/priorityClassName", critical),
            with(bare("cache"), "spec/volumes", scratch),
            annotated(bare("done"), PHASE, "Succeeded"),
            annotated(bare("pending"), PHASE, "Pending"),
            budget("default", "pending", json!({"minAvailable": 1})),
            annotated(bare("unready"), NEVER_READY, ""),
            budget(
                "default",
                "unready",
                json!({"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}),
            ),
        ])
        .await?;
    harness.add_mirror_pod("old", "static").await?;
    started(&harness, 11).await?;
    harness.wait_for_budget("default", "web", 4).await?;
    harness.add_node(NodeSpec::named("new")).await?;

    let availability = Availability::watch(&harness).await?;
    let report = drain(&harness, &evicting()).await?;
    assert_eq!((report.verdict, report.evicted), (Verdict::Drained, 9), "{report:?}");
    assert_eq!(apps_on(&harness, "old").await?, ["agent", "done", "static"]);
    assert_eq!(availability.lowest("web"), 3);
    assert_eq!(objects(&report, Code::BarePod).len(), 3);
    assert_eq!(objects(&report, Code::LocalData), ["Pod/default/cache"]);
    assert_eq!(report.workloads.len(), 3);

    let calls = harness.calls()?;
    assert!(calls.iter().all(|call| call.allowed));
    let evictions: Vec<_> = calls.iter().filter(|call| call.resource == "pods/eviction").collect();
    assert!(evictions.last().is_some_and(|call| call.name.starts_with("dns-")), "critical is last");
    Ok(())
}

#[tokio::test]
async fn a_missed_deadline_names_each_pod_and_why_and_only_force_deletes_them() -> Result<()> {
    let harness = harness().await?;
    harness
        .apply_all([
            stateful_set("default", "db", 2),
            budget("default", "db", json!({"minAvailable": 2})),
            annotated(bare("training"), "karpenter.sh/do-not-disrupt", "true"),
            annotated(bare("expired"), "karpenter.sh/do-not-disrupt", "1s"),
        ])
        .await?;
    started(&harness, 4).await?;
    harness.wait_for_budget("default", "db", 2).await?;

    let mut careful = job(2);

    let blockers = Mutex::new(Vec::new());
    let tell = |status: &Status| blockers.lock().unwrap().extend(status.blocker.clone());
    let report = drainer(&harness)?.drain(&careful, &Unfenced, &tell).await?;
    assert_eq!((report.verdict, report.evicted), (Verdict::Blocked, 0));
    let held = ["Pod/default/db-0", "Pod/default/db-1", "PodDisruptionBudget/default/db"];
    assert_eq!(objects(&report, Code::BudgetClosed), held);
    assert!(held.iter().all(|object| report.reason().contains(object)), "{}", report.reason());
    assert_eq!(objects(&report, Code::DoNotDisrupt), ["Pod/default/training"]);
    assert_eq!(objects(&report, Code::BarePod), ["Pod/default/expired"]);
    assert!(blockers.lock().unwrap().iter().any(|blocker| blocker.contains(held[2])));
    assert_eq!(pods_on(&harness, "old").await?.len(), 4);

    careful.options.force = true;
    let report = drain(&harness, &careful).await?;
    assert_eq!(report.verdict, Verdict::Drained, "{report:?}");
    assert_eq!(objects(&report, Code::PodDeleted).len(), 4);
    assert_eq!(pods_on(&harness, "old").await?.len(), 0);

    let gone = drain(&harness, &Job { node: "missing".into(), ..job(AMPLE) }).await?;
    assert_eq!(gone.verdict, Verdict::NodeGone);
    Ok(())
}

/// https://github.com/kubernetes-sigs/aws-ebs-csi-driver/issues/758
#[tokio::test]
async fn a_pod_that_tolerates_the_cordon_is_evicted_once_and_overlapping_budgets_fail_early()
-> Result<()> {
    let harness = harness().await?;
    let everything = json!([{"operator": "Exists"}]);
    harness
        .apply(with(deployment("default", "csi", 1), "spec/template/spec/tolerations", everything))
        .await?;
    started(&harness, 1).await?;
    let report = drain(&harness, &job(AMPLE)).await?;
    assert_eq!((report.verdict, report.evicted), (Verdict::Drained, 1), "{report:?}");
    let evictions = harness.calls()?.iter().filter(|call| call.resource == "pods/eviction").count();
    assert_eq!(evictions, 1);
    started(&harness, 1).await?;

    let limit = budget("default", "csi", json!({"maxUnavailable": 1}));
    harness.apply_all([limit.clone(), with(limit, "metadata/name", json!("again"))]).await?;
    let day = job(86_400);
    let report = timeout(Duration::from_secs(AMPLE as u64), drain(&harness, &day)).await??;
    let named = objects(&report, Code::BudgetOverlap);
    assert_eq!(
        named[1..],
        ["PodDisruptionBudget/default/again", "PodDisruptionBudget/default/csi"]
    );
    Ok(())
}

#[tokio::test]
async fn a_pod_stuck_terminating_is_reported_and_no_longer_waited_for() -> Result<()> {
    let harness = harness().await?;
    let brief = with(bare("stuck"), "spec/terminationGracePeriodSeconds", json!(1));
    harness.apply(annotated(brief, NEVER_STOPS, "")).await?;
    started(&harness, 1).await?;
    harness.delete("v1", "Pod", "default", "stuck").await?;
    let report = drain(&harness, &job(1)).await?;
    assert_eq!(objects(&report, Code::StillTerminating), ["Pod/default/stuck"]);

    struct Later;
    impl noderoll_ports::Clock for Later {
        fn now(&self) -> jiff::Timestamp {
            jiff::Timestamp::now() + Duration::from_secs(60)
        }
    }
    let cluster = super::connect(&harness, super::User::Noderoll)?;
    let later = super::Drainer::new(cluster, std::sync::Arc::new(Later));
    let report = later.drain(&job(AMPLE), &Unfenced, &|_| ()).await?;
    assert_eq!(report.verdict, Verdict::Drained);
    assert_eq!(objects(&report, Code::StuckTerminating), ["Pod/default/stuck"]);
    Ok(())
}

/// https://github.com/aws/aws-node-termination-handler/issues/651
#[tokio::test]
async fn volumes_are_waited_for_within_a_bound_and_an_uncordon_meanwhile_is_undone() -> Result<()> {
    let harness = harness().await?;
    let attachment = noderoll_harness::nodeevents::attachment;
    harness.apply_all([attachment("data", "old"), attachment("other", "new"), bare("db")]).await?;
    let mut brief = evicting();
    brief.options.volume_wait_seconds = 6;
    let report = drain(&harness, &brief).await?;
    assert_eq!(report.verdict, Verdict::Drained);
    assert_eq!(objects(&report, Code::VolumesAttached), ["VolumeAttachment/data"]);

    let patient = evicting();
    let mut draining = pin!(drain(&harness, &patient));
    assert!(timeout(Duration::from_secs(2), &mut draining).await.is_err(), "it did not wait");
    harness.patch("v1", "Node", "", "old", json!({"spec": {"unschedulable": false}})).await?;
    harness.apply(bare("newcomer")).await?;
    let detach = harness.delete("storage.k8s.io/v1", "VolumeAttachment", "", "data");
    let (report, detached) = join(draining, detach).await;
    let (report, ()) = (report?, detached?);
    assert_eq!((report.verdict, report.evicted), (Verdict::Drained, 1));
    assert_eq!(objects(&report, Code::VolumesAttached), [""; 0]);
    eventually("the cordon", async || {
        Ok(harness
            .get("v1", "Node", "", "old")
            .await?
            .filter(|n| n["spec"]["unschedulable"] == true))
    })
    .await?;
    Ok(())
}
