//! The calls of a cluster's upgrade: what we send and what the model answers, by botocore's model of EKS.

use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Method, Uri},
    response::IntoResponse,
};
use noderoll_core::{
    Minor,
    fleet::{Addon, Insight, UpdateStatus},
};
use noderoll_harness::{
    model_server,
    process::{command, eventually, repository, sdk_config, serve, tool},
};
use noderoll_ports::Fault;
use noderoll_sim::world::{Settings, UpgradeFault, World};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

const TOKEN: &str = "a-token-that-is-long-enough-for-eks";

/// Passes each call on to `upstream`, and keeps it with its reply.
async fn recorded(upstream: String, calls: Arc<Mutex<Vec<Value>>>) -> Result<String> {
    let client = reqwest::Client::builder().no_proxy().build()?;
    let pass_on = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
        let request = client
            .request(method.clone(), format!("{upstream}{uri}"))
            .headers(headers)
            .body(body.clone());
        let answer = request.send().await.unwrap();
        let (status, headers, reply) =
            (answer.status(), answer.headers().clone(), answer.bytes().await.unwrap());
        let [body, parsed] = [&body, &reply].map(|it| serde_json::from_slice::<Value>(it).ok());
        let call = json!({"method": method.as_str(), "uri": uri.to_string(), "body": body, "reply": parsed.filter(|_| status.is_success())});
        calls.lock().unwrap().push(call);
        (status, headers, reply).into_response()
    };
    serve(Router::new().fallback(pass_on)).await
}

/// The operations that the calls were, or what is wrong with one.
fn judge(calls: &[Value]) -> Result<Result<Vec<String>, String>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, json!(calls).to_string())?;
    let judged = command(tool("python")?)
        .arg(repository().join("tests/tools/judge_eks_calls.py"))
        .arg(file.path())
        .output()?;
    Ok(serde_json::from_slice(&judged.stdout)
        .map_err(|_| String::from_utf8_lossy(&judged.stderr).into_owned()))
}

#[tokio::test(flavor = "multi_thread")]
async fn every_request_and_reply_has_the_shape_that_eks_documents() -> Result<()> {
    let world =
        World::new(Settings { kubernetes: false, version: Minor(32), ..Settings::real_time() });
    world.add_usual_addons();
    world.add_upgrade_fault(UpgradeFault::AddonDegrades("vpc-cni"));
    world.add_upgrade_fault(UpgradeFault::HopFails(Minor(34)));
    world.add_addon(Addon {
        pod_identities: vec!["arn:identity".to_owned()],
        ..world.addon("vpc-cni")
    });
    let (name, status, reason) = ("Skew".to_owned(), "WARNING".to_owned(), "Close.".to_owned());
    world.add_rollback_insight(Insight {
        name,
        kubernetes_version: Some(Minor(32)),
        status,
        reason,
    });
    let calls = Arc::default();
    let url = recorded(model_server::start(world.cloud()).await?, Arc::clone(&calls)).await?;
    let (cloud, direct) = (noderoll_aws::cloud::cloud(&sdk_config(&url)), world.cloud());
    let (ours, theirs) = (&cloud.versions, &direct.versions);
    let ended = async |addon: Option<&str>, id: &str| {
        eventually("the update to end", async || {
            Ok(Some(ours.update("demo", addon, id).await?)
                .filter(|it| it.status != UpdateStatus::InProgress))
        })
        .await
    };

    for (minor, status, is_upgrade) in [
        (33, UpdateStatus::Successful, true),
        (34, UpdateStatus::Failed, true),
        (32, UpdateStatus::Successful, false),
    ] {
        let started =
            ours.update_cluster("demo", Minor(minor), false, &format!("{TOKEN}{minor}")).await?;
        let update = ended(None, &started.id).await?;
        assert_eq!(
            (update.version, update.status, update.replaces_nodes),
            (Some(Minor(minor)), status, is_upgrade)
        );
    }
    assert_eq!(
        ours.update_cluster("demo", Minor(34), true, TOKEN).await.unwrap_err().fault,
        Fault::Rejected
    );
    let wanted =
        Addon { version: "v1.18.2-eksbuild.10".to_owned(), ..ours.addon("demo", "vpc-cni").await? };
    ended(Some("vpc-cni"), &ours.update_addon("demo", &wanted, TOKEN).await?.id).await?;
    let addon = ours.addon("demo", "vpc-cni").await?;
    assert_eq!(
        addon,
        Addon {
            status: "DEGRADED".to_owned(),
            health_issues: world.addon("vpc-cni").health_issues,
            ..wanted
        }
    );
    assert_eq!(cloud.eks.cluster("demo").await?, direct.eks.cluster("demo").await?);
    assert_eq!(ours.support_dates().await?, theirs.support_dates().await?);
    assert_eq!(ours.addon_names("demo").await?, theirs.addon_names("demo").await?);
    assert_eq!(
        ours.addon_versions("coredns", Minor(33)).await?,
        theirs.addon_versions("coredns", Minor(33)).await?
    );
    assert_eq!(ours.rollback_insights("demo").await?, theirs.rollback_insights("demo").await?);
    assert_eq!(ours.update_ids("demo").await?, theirs.update_ids("demo").await?);

    let mut calls: Vec<Value> = calls.lock().unwrap().clone();
    let operations = "DescribeAddon DescribeAddonVersions DescribeCluster DescribeClusterVersions DescribeUpdate ListAddons ListInsights ListUpdates UpdateAddon UpdateClusterVersion";
    assert_eq!(judge(&calls)?.map(|it| it.join(" ")), Ok(operations.to_owned()));
    calls[0]["reply"]["update"]["status"] = json!("Running");
    assert!(judge(&calls)?.is_err_and(|it| it.contains("Running")), "the judge can say no");
    Ok(())
}
