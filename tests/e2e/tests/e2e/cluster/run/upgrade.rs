//! An upgrade of the whole cluster, in which a real control plane is replaced at each hop.

use anyhow::Result;
use noderoll_core::{
    Minor,
    upgrade::{REMOVED_APIS, Topic},
};
use noderoll_harness::{
    cli,
    kubernetes::{Kubernetes, NodeSpec, Options, User, objects},
    model_server,
    process::eventually,
    roll::{Joined, Observer},
};
use noderoll_kubernetes::{cluster::cluster, connect::Connection};
use noderoll_ports::Fault;
use noderoll_sim::world::{Group, Managed, Settings, TemplateSpec, World};
use serde_json::{Value, json};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// The group `own` is for the pods under a budget, since the model's EKS cannot evict a real pod.
pub fn world() -> World {
    let world =
        World::new(Settings { kubernetes: false, version: Minor(31), ..Settings::real_time() });
    world.add_usual_addons();
    for version in [31, 34] {
        let image = TemplateSpec::image(&format!("ami-{version}")).kubelet(Minor(version));
        world.add_template_version("own", image);
    }
    world.add_group(Group::new("own", 2).template("own", 1));
    world
}

/// With the real kubectl, as a user's pipeline would.
pub fn apply_flow_schema(harness: &Kubernetes, version: &str) -> Result<()> {
    let subjects = json!([{"kind": "Group", "group": {"name": "batch"}}]);
    let rules = json!([{"subjects": subjects, "nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/healthz"]}]}]);
    let schema = json!({
        "apiVersion": format!("flowcontrol.apiserver.k8s.io/{version}"),
        "kind": "FlowSchema",
        "metadata": {"name": "batch"},
        "spec": {"priorityLevelConfiguration": {"name": "workload-low"}, "rules": rules},
    });
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, schema.to_string())?;
    let applied = harness.kubectl()?.args(["apply", "-f"]).arg(file.path()).output()?;
    anyhow::ensure!(applied.status.success(), "{applied:?}");
    Ok(())
}

/// As the API server and the nodes say themselves.
pub async fn assert_all_at(harness: &Kubernetes, minor: &str) -> Result<()> {
    assert_eq!(harness.admin.apiserver_version().await?.minor, minor);
    eventually("the last old node to go", async || {
        let nodes = harness.list("v1", "Node", "").await?;
        let kubelets = BTreeSet::from_iter(
            nodes.iter().map(|it| it["status"]["nodeInfo"]["kubeletVersion"].to_string()),
        );
        Ok((kubelets == [format!("\"v1.{minor}.0\"")].into()).then_some(()))
    })
    .await
}

/// Karpenter's kinds, with a schema that takes anything, and a pool that has one node.
async fn add_node_pool(harness: &Kubernetes) -> Result<()> {
    for (group, kind, plural) in [
        ("karpenter.sh", "NodePool", "nodepools"),
        ("karpenter.k8s.aws", "EC2NodeClass", "ec2nodeclasses"),
    ] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        let spec = json!({"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": versions});
        let metadata = json!({"name": format!("{plural}.{group}")});
        harness.apply(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})).await?;
    }
    let template =
        json!({"spec": {"nodeClassRef": {"group": "karpenter.k8s.aws", "name": "spot"}}});
    for (api_version, kind, spec) in [
        (
            "karpenter.k8s.aws/v1",
            "EC2NodeClass",
            json!({"amiSelectorTerms": [{"alias": "al2023@latest"}]}),
        ),
        (
            "karpenter.sh/v1",
            "NodePool",
            json!({"template": template, "disruption": {"budgets": own_budgets()}}),
        ),
    ] {
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "spot"}, "spec": spec});
        eventually("the kind to be served", async || Ok(harness.apply(object.clone()).await.ok()))
            .await?;
    }
    harness.add_node(pool_node("spot-old", 31)).await
}

fn own_budgets() -> Value {
    json!([{"nodes": "20%"}, {"nodes": "0", "schedule": "0 9 * * *", "duration": "1h", "reasons": ["Empty"]}])
}

fn pool_node(name: &str, minor: u32) -> NodeSpec {
    let node = NodeSpec::named(name).label("karpenter.sh/nodepool", "spot").taint(
        "spot",
        "",
        "NoSchedule",
    );
    NodeSpec { kubelet_version: format!("v1.{minor}.0"), ..node }
}

/// Replaces the pool's node at the first moment at which Karpenter could. Gives the cluster's version then.
async fn drift(world: &World, harness: &Kubernetes) -> Result<Minor> {
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let version = world.cluster_version();
        let status =
            json!({"status": {"amis": [{"name": format!("amazon-eks-node-al2023-{version}-v1")}]}});
        harness.patch("karpenter.k8s.aws/v1", "EC2NodeClass", "", "spot", status).await.ok();
        let pool = harness.get("karpenter.sh/v1", "NodePool", "", "spot").await.ok().flatten();
        if version > Minor(31)
            && pool.is_some_and(|it| it["spec"]["disruption"]["budgets"] == own_budgets())
        {
            harness.add_node(pool_node("spot-new", version.0)).await?;
            return harness.remove_node("spot-old").await.map(|()| version);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn run_takes_a_real_cluster_from_1_31_to_1_34_once_its_old_api_is_gone() -> Result<()> {
    let (world, delay) = (world(), Duration::from_millis(300));
    world.add_managed(Managed::new("workers", 2));
    let options = Options {
        version: Some(Minor(31)),
        start_delay: delay,
        stop_delay: delay,
        ..Options::default()
    };
    let harness = Arc::new(Kubernetes::start(options).await?);
    harness.take_eks_tokens_as(User::Runner);
    let _joined = Joined::start(&world, &harness).await?;
    super::apply_rbac(&harness).await?;
    add_node_pool(&harness).await?;
    apply_flow_schema(&harness, "v1beta3")?;
    let aws = model_server::start(world.cloud()).await?;
    let noderoll = async |words: &str| -> Result<_> {
        let mut call = cli::noderoll(words)?;
        call.env("AWS_ENDPOINT_URL", &aws);
        cli::run(call).await
    };
    let upgrade = "--cluster demo --cluster-version 1.34 --asg own:2 --set BakeSeconds=1 -o json";

    let denied = noderoll(&format!("plan {upgrade}")).await?;
    assert!(
        denied.code == 1 && denied.out.contains("kubectl apply -f rbac-upgrade.yaml"),
        "{denied:?}"
    );
    harness.apply_file("rbac-upgrade.yaml").await?;
    let mut web = objects::deployment("default", "web", 4);
    let unmanaged = json!({"key": "eks.amazonaws.com/nodegroup", "operator": "DoesNotExist"});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [unmanaged]}]});
    web["spec"]["template"]["spec"]["affinity"] =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    harness
        .apply_all([web, objects::budget("default", "web", json!({"maxUnavailable": 1}))])
        .await?;
    harness.wait_for_budget("default", "web", 4).await?;

    let folder = tempfile::tempdir()?;
    let snapshot = folder.path().join("demo").display().to_string();
    assert_eq!(noderoll(&format!("snapshot --cluster demo {snapshot}")).await?.code, 0);
    for words in [format!("run {upgrade} --yes"), format!("plan {upgrade} --snapshot {snapshot}")] {
        let refused = noderoll(&words).await?;
        let findings = refused.json()["findings"].as_array().cloned().unwrap_or_default();
        let removed = findings
            .iter()
            .filter(|it| it["code"] == "removed-api")
            .map(|it| json!([it["severity"], it["objects"], it["version"]]));
        let expected = json!([
            ["blocker", ["FlowSchema/batch"], "1.32"],
            ["warning", ["Resource/flowschemas"], "1.32"]
        ]);
        assert_eq!((refused.code, Value::from_iter(removed)), (1, expected), "{refused:?}");
    }
    assert_eq!(world.version_updates(), []);

    apply_flow_schema(&harness, "v1")?;
    let report = folder.path().join("report.html");
    let rehearsed = noderoll(&format!("rehearse {upgrade} --report {}", report.display())).await?;
    assert_eq!(rehearsed.json()["code"], "upgraded", "{rehearsed:?}");
    let observer = Observer::start(&harness.admin).await?;
    let words = format!("run {upgrade} --yes");
    let (ran, drifted_at) = tokio::try_join!(
        async { noderoll(&words).await.inspect(|ran| assert_eq!(ran.code, 0, "{ran:?}")) },
        drift(&world, &harness),
    )?;
    let stages = |ran: &cli::Ran| {
        let all = ran.json()["stages"].as_array().cloned().unwrap_or_default();
        Vec::from_iter(all.iter().map(|it| (it["group"]["kind"].to_string(), it["to"].to_string())))
    };
    let kinds =
        Vec::from_iter(stages(&ran).into_iter().map(|it| it.0).filter(|it| it != "\"addon\""));
    assert_eq!(
        kinds.join(" ").replace('"', ""),
        "control-plane control-plane control-plane managed self-managed nodepool"
    );
    assert_eq!(
        (stages(&rehearsed), drifted_at, &ran.json()["left_behind"]),
        (stages(&ran), Minor(34), &json!([]))
    );
    let page = std::fs::read_to_string(report)?;
    assert_eq!(page.matches("row lane step").count(), stages(&ran).len());
    assert!(page.contains("<title>ControlPlane/demo from 1.32 to 1.33: "), "each step has its bar");
    assert_all_at(&harness, "34").await?;
    assert_eq!(observer.pods()["web"], 3, "the budget allows one pod down");
    assert!(world.addon("vpc-cni").role.is_some());
    let pool = harness.get("karpenter.sh/v1", "NodePool", "", "spot").await?;
    assert!(!json!(pool).to_string().contains("drift-held"), "{pool:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shipped_rights_cover_every_removed_api_and_no_secret() -> Result<()> {
    let harness = Kubernetes::start(Options { api_only: true, ..Options::default() }).await?;
    harness.apply_file("rbac-upgrade.yaml").await?;
    let connect =
        |user| Connection::like_kubectl(Some(&harness.kubeconfig(user)), None).map(cluster);
    let ours = connect(User::Noderoll)?;
    ours.facts(Topic::NodePools).await?;
    for api in &REMOVED_APIS {
        assert_eq!(ours.facts(Topic::RemovedIn(api.removed_in)).await?.api_uses, []);
    }
    assert_eq!(ours.facts(Topic::HelmReleases).await.unwrap_err().fault, Fault::Denied);
    let metadata = json!({"name": "release", "labels": {"owner": "helm", "status": "deployed"}});
    harness.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"release": "hunter2"}})).await?;
    let facts = connect(User::Admin)?.facts(Topic::HelmReleases).await?;
    assert_eq!(Vec::from_iter(&facts.unreadable), ["Secret/default/release"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn objects_are_listed_through_an_old_api_whose_successor_is_not_served() -> Result<()> {
    let options = Options { api_only: true, version: Some(Minor(31)), ..Options::default() };
    let harness = Kubernetes::start(options).await?;
    // 1.31 serves no version of this group, so a custom resource can stand in for the beta.
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let spec = json!({
        "group": "resource.k8s.io",
        "scope": "Cluster",
        "names": {"kind": "DeviceClass", "plural": "deviceclasses"},
        "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
    });
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": "deviceclasses.resource.k8s.io",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        },
        "spec": spec,
    });
    harness.apply(definition).await?;
    // With a label, its writer has a managed field.
    let class = json!({
        "apiVersion": "resource.k8s.io/v1beta1",
        "kind": "DeviceClass",
        "metadata": {"name": "gpu", "labels": {"team": "ml"}},
    });
    eventually("the kind to be served", async || Ok(harness.apply(class.clone()).await.ok()))
        .await?;
    let admin = cluster(Connection::like_kubectl(Some(&harness.kubeconfig(User::Admin)), None)?);
    let uses = admin.facts(Topic::RemovedIn(Minor(38))).await?.api_uses;
    assert_eq!(
        Vec::from_iter(uses.iter().map(|it| (&*it.object, &*it.api_version))),
        [("DeviceClass/gpu", "resource.k8s.io/v1beta1")]
    );
    Ok(())
}
