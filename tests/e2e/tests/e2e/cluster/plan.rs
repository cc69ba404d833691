//! `noderoll plan` and `noderoll snapshot` on a live cluster.

use crate::loopback::plan::{MANAGED, example, offline};
use anyhow::Result;
use noderoll_engine::preflight::blocker_now;
use noderoll_files::Snapshot;
use noderoll_harness::{
    cli::{self, with_code},
    kubernetes::{Kubernetes, NodeSpec, Options, User, objects},
    model_server,
    process::eventually,
};
use noderoll_kubernetes::{cluster::cluster, connect::Connection};
use noderoll_sim::world::{Inventory, Settings, World};
use serde_json::{Value, json};
use std::{fs, path::PathBuf};

/// `paths` follow `words`. `aws` is the endpoint of AWS's stand-in.
async fn noderoll(words: &str, paths: &[&PathBuf], aws: &str) -> Result<(i32, Value)> {
    let mut call = cli::noderoll(&format!("--output json {words}"))?;
    call.args(paths).envs(model_server::environment(aws));
    let ran = cli::run(call).await?;
    Ok((ran.code, ran.json()))
}

const JOB_WITH_NO_RETRY: &str = "
apiVersion: batch/v1
kind: Job
metadata: {namespace: default, name: backup}
spec:
  backoffLimit: 0
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: app}]}}
";

const UNSERVED_WEBHOOK: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: guard}
webhooks:
  - name: guard.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: default, name: guard}}
    rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
";

/// https://github.com/kubernetes-sigs/aws-ebs-csi-driver/issues/758
/// https://github.com/DataDog/datadog-agent/issues/13207
#[tokio::test]
async fn a_closed_budget_and_a_returning_pod_are_named_live_and_from_a_snapshot() -> Result<()> {
    let harness = Kubernetes::start(Options::default()).await?;
    harness.add_node(NodeSpec::instance("old", "eu-west-1a", "i-0a11ce0000000a001")).await?;
    let mut agent = objects::deployment("default", "agent", 1);
    agent["spec"]["strategy"] = json!({"type": "Recreate"});
    let container = &mut agent["spec"]["template"]["spec"]["containers"][0];
    container["env"] = json!([{"name": "KEY", "value": "hunter2"}]);
    container["args"] = json!(["--key=hunter2"]);
    agent["metadata"]["annotations"] = json!({"example.com/token": "hunter2"});
    let mut csi = objects::deployment("default", "csi", 2);
    csi["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    harness
        .apply_all([agent, csi, objects::budget("default", "agent", json!({"minAvailable": 1}))])
        .await?;
    harness.wait_for_deployment("default", "csi").await?;
    harness.wait_for_budget("default", "agent", 1).await?;
    harness.apply_yaml(JOB_WITH_NO_RETRY).await?;
    let has_started = async || {
        let pods = harness.list("v1", "Pod", "default").await?;
        Ok((pods.iter().filter(|pod| pod["status"]["phase"] == "Running").count() == 4)
            .then_some(()))
    };
    eventually("the Job's pod", has_started).await?;
    harness.apply_yaml(UNSERVED_WEBHOOK).await?;

    let account = Snapshot::load(&example("managed"))?;
    let inventory = Inventory {
        cluster: account.clusters.values().next().cloned(),
        node_groups: account.node_groups.values().cloned().collect(),
        scaling_groups: account.scaling_groups.values().cloned().collect(),
        templates: account.templates.values().cloned().collect(),
        subnets: account.subnets.values().cloned().collect(),
        ..Inventory::default()
    };
    let world = World::from_inventory(Settings::default(), inventory);
    let aws = model_server::start(world.cloud()).await?;
    harness.apply_file("rbac-plan.yaml").await?;
    let kubeconfig = harness.kubeconfig(User::Planner);
    let words = format!("{MANAGED} --cluster store --kubeconfig");
    let folder = tempfile::tempdir()?;
    let (ours, theirs) = (folder.path().join("ours"), folder.path().join("theirs"));
    let (status, saved) =
        noderoll("snapshot --cluster store --kubeconfig", &[&kubeconfig, &ours], &aws).await?;
    assert_eq!((status, &saved["nodes"], &saved["pods"]), (0, &json!(1), &json!(4)), "{saved:#}");
    for file in fs::read_dir(&ours)? {
        assert!(!fs::read_to_string(file?.path())?.contains("hunter2"));
    }

    fs::create_dir(&theirs)?;
    fs::copy(ours.join("nodegroups.json"), theirs.join("nodegroups.json"))?;
    fs::copy(ours.join("scaling-groups.json"), theirs.join("groups.json"))?;
    for (kinds, format) in [("nodes,pods", "json"), ("deploy,rs,jobs,pdb,pods", "yaml")] {
        let mut kubectl = tokio::process::Command::from(harness.kubectl()?);
        let printed = kubectl.args(["get", kinds, "-A", "--show-managed-fields", "-o", format]);
        fs::write(theirs.join(format), printed.output().await?.stdout)?;
    }

    let live = noderoll(&words, &[&kubeconfig], &aws).await?;
    let as_a_function = noderoll(&words, &[&harness.kubeconfig(User::Noderoll)], &aws).await?;
    for (_, plan) in [&live, &as_a_function] {
        assert_eq!(with_code(plan, "webhook-at-risk").len(), 1, "{plan:#}");
    }
    let saved = [offline(MANAGED, &ours).await?, offline(MANAGED, &theirs).await?];
    for (status, plan) in [live, as_a_function].into_iter().chain(saved) {
        assert_eq!((status, &plan["verdict"]), (1, &json!("refused")), "{plan:#}");
        let named = &with_code(&plan, "budget-never-allows")[0]["objects"];
        assert_eq!(named[0], "PodDisruptionBudget/default/agent");
        assert!(named[1].as_str().is_some_and(|pod| pod.starts_with("Pod/default/agent-")));
        assert_eq!(with_code(&plan, "pod-returns")[0]["objects"][0], "Deployment/default/csi");
        assert_eq!(with_code(&plan, "job-will-fail")[0]["objects"], json!(["Job/default/backup"]));
    }

    let stranger = harness.kubeconfig(User::Nobody);
    for (flag, expected) in
        [("", (1, "no-cluster-access")), ("--no-cluster-access", (0, "rolled-blind"))]
    {
        let words = format!("{MANAGED} {flag} --cluster store --kubeconfig");
        let (status, plan) = noderoll(&words, &[&stranger], &aws).await?;
        assert_eq!(
            (status, &plan["findings"][0]["code"]),
            (expected.0, &json!(expected.1)),
            "{plan:#}"
        );
    }

    let cluster = cluster(Connection::like_kubectl(Some(&kubeconfig), None)?);
    let held = blocker_now(&*cluster, &["old".to_owned()], jiff::Timestamp::now()).await?;
    let message = held.map(|finding| finding.message).unwrap_or_default();
    assert!(
        message.contains("on Node/old is held by PodDisruptionBudget/default/agent"),
        "{message}"
    );
    Ok(())
}
