//! `noderoll inventory`, on the model's groups, a real control plane and a scripted version list.

use crate::loopback::adapters::botocore::Botocore;
use anyhow::Result;
use axum::{
    Json, Router,
    extract::{Path, Query},
    http::StatusCode,
    routing::get,
};
use expect_test::expect_file;
use noderoll_core::Minor;
use noderoll_harness::{
    cli,
    kubernetes::{Kubernetes, NodeSpec, Options, User},
    model_server,
    process::serve,
    roll::Joined,
};
use noderoll_sim::world::{Group, Managed, Settings, World};
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc};

type Asked = Query<BTreeMap<String, String>>;

/// 2020-01-01 and 2099-01-01, so that today is always between them.
const LONG_AGO: u64 = 1_577_836_800;
const FAR_OFF: u64 = 4_070_908_800;

/// One item on each page.
fn page(key: &str, items: &[Value], asked: &Asked) -> Json<Value> {
    let at = asked.get("nextToken").map_or(0, |token| token.parse().unwrap());
    Json(
        json!({key: [items[at]], "nextToken": (at + 1 < items.len()).then(|| (at + 1).to_string())}),
    )
}

async fn cluster_versions(asked: Asked) -> Json<Value> {
    let version = |minor, standard| json!({"clusterVersion": minor, "endOfStandardSupportDate": standard, "endOfExtendedSupportDate": FAR_OFF});
    page("clusterVersions", &[version("1.36", FAR_OFF), version("1.34", LONG_AGO)], &asked)
}

async fn addon_versions(asked: Asked) -> Json<Value> {
    let offer = |version: &str, default_for: &str| {
        let fits = ["1.35", "1.34"]
            .map(|it| json!({"clusterVersion": it, "defaultVersion": it == default_for}));
        json!({"addonName": asked["addonName"], "addonVersions": [{"addonVersion": version, "compatibilities": fits}]})
    };
    page(
        "addons",
        &[offer("v1.20.1-eksbuild.10", "1.35"), offer("v1.20.1-eksbuild.3", "1.34")],
        &asked,
    )
}

async fn addon(Path((_, name)): Path<(String, String)>) -> Json<Value> {
    let (version, status) = match &*name {
        "vpc-cni" => ("v1.20.1-eksbuild.10", "ACTIVE"),
        _ => ("v1.9.3-eksbuild.1", "DEGRADED"),
    };
    Json(json!({"addon": {"addonName": name, "addonVersion": version, "status": status}}))
}

/// The model's cluster `shop`, and one that the caller may not read.
async fn region(world: &World) -> Result<String> {
    let names = |key: &'static str, names: [&str; 2]| {
        let names = names.map(Value::from);
        get(move |asked: Asked| async move { page(key, &names, &asked) })
    };
    let denial = (
        StatusCode::FORBIDDEN,
        [("x-amzn-errortype", "AccessDeniedException")],
        r#"{"message": "Not yours."}"#,
    );
    let routes = Router::new()
        .route("/clusters", names("clusters", ["shop", "locked"]))
        .route("/clusters/locked", get(move || async move { denial }))
        .route("/cluster-versions", get(cluster_versions))
        .route("/addons/supported-versions", get(addon_versions))
        .route("/clusters/{cluster}/addons", names("addons", ["coredns", "vpc-cni"]))
        .route("/clusters/{cluster}/addons/{addon}", get(addon));
    serve(routes.fallback_service(model_server::router(world.cloud()))).await
}

fn shop() -> World {
    let world = World::new(Settings { kubernetes: false, ..Settings::real_time() });
    world.edit_cluster(|cluster| cluster.name = "shop".into());
    world.add_template("nodes", &["ami-1", "ami-2", "ami-3"]);
    world.add_managed(Managed::new("general", 2));
    world.add_managed(Managed::new("legacy", 0).version(Minor(31)));
    world.edit_node_group("legacy", |group| group.ami_type = "AL2_x86_64".into());
    world.add_group(
        Group::new("batch", 1).template("nodes", 1).tag("kubernetes.io/cluster/shop", "owned"),
    );
    world
}

async fn inventory(url: &str, words: &str) -> Result<cli::Ran> {
    let mut call = cli::noderoll(&format!("inventory {words}"))?;
    call.env("AWS_ENDPOINT_URL", url).env("COLUMNS", "80");
    cli::run(call).await
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_compute_is_listed_and_a_denied_cluster_hides_no_other() -> Result<()> {
    let (world, harness) = (shop(), Arc::new(Kubernetes::start(Options::default()).await?));
    harness.take_eks_tokens_as(User::Admin);
    let _joined = Joined::start(&world, &harness).await?;
    let (pool, kind) = ("karpenter.sh/nodepool", "eks.amazonaws.com/compute-type");
    for (node, minor) in [
        (NodeSpec::named("spot-1").label(pool, "spot"), 33),
        (NodeSpec::named("spot-2").label(pool, "spot"), 34),
        (NodeSpec::named("auto").label(pool, "system").label(kind, "auto"), 34),
        (NodeSpec::named("fargate-1").label(kind, "fargate"), 32),
        (NodeSpec::named("rack").label(kind, "hybrid"), 30),
        (NodeSpec::named("pet"), 34),
    ] {
        harness
            .add_node(NodeSpec { kubelet_version: format!("v1.{minor}.2-eks-1"), ..node })
            .await?;
    }
    let url = region(&world).await?;
    let all = inventory(&url, "").await?;
    assert_eq!(all.code, 1, "{all:?}");
    expect_file!["../golden/inventory.txt"].assert_eq(&all.out);

    let one = inventory(&url, "--cluster shop -o json").await?;
    let shop = &one.json()["clusters"][0];
    assert_eq!((one.code, &shop["support"]["phase"]), (0, &json!("extended")), "{one:?}");
    assert_eq!(shop["addons"][0]["default_version"], "v1.20.1-eksbuild.3");

    let wrong = inventory(&url, "--cluster shob").await?;
    assert!(
        wrong.code == 1 && wrong.err.contains("no EKS cluster shob") && wrong.err.contains("shop"),
        "{wrong:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_is_out_of_reach_still_has_its_groups_listed() -> Result<()> {
    let world = shop();
    world.edit_cluster(|cluster| cluster.endpoint = Some("https://127.0.0.1:9".into()));
    let ran = inventory(&region(&world).await?, "--cluster shop -o json").await?;
    let shop = &ran.json()["clusters"][0];
    assert!(ran.code == 0 && shop["nodes_unread"].is_string(), "{ran:?}");
    let groups = shop["compute"].as_array().into_iter().flatten();
    let versions = Value::from_iter(
        groups.map(|it| json!([it["name"], it["nodes"], it["kubernetes_versions"]])),
    );
    assert_eq!(
        versions,
        json!([["general", 2, ["1.34"]], ["legacy", 0, ["1.31"]], ["batch", 1, []]])
    );
    Ok(())
}

#[tokio::test]
async fn botocore_reads_the_scripted_replies_as_the_adapter_does() -> Result<()> {
    let url = region(&shop()).await?;
    let mut aws = Botocore::start([("AWS_ENDPOINT_URL", url.as_str())])?;
    let coredns = json!({"clusterName": "shop", "addonName": "coredns"});
    for (call, parameters, pointer, wanted) in [
        (
            "describe_cluster_versions",
            json!({"includeAll": true}),
            "/clusterVersions/1/endOfStandardSupportDate",
            "2020-01-01",
        ),
        ("list_addons", json!({"clusterName": "shop"}), "/addons/1", "vpc-cni"),
        ("describe_addon", coredns, "/addon/addonVersion", "v1.9.3"),
        (
            "describe_addon_versions",
            json!({"addonName": "coredns"}),
            "/addons/1/addonVersions/0/compatibilities/1/defaultVersion",
            "true",
        ),
    ] {
        let reply = aws.call(&format!("eks {call}"), parameters).await?;
        assert!(
            reply.pointer(pointer).is_some_and(|it| it.to_string().contains(wanted)),
            "{reply}"
        );
    }
    Ok(())
}
