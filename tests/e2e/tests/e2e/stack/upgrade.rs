//! `ClusterVersion` in the stack, with a real control plane that is replaced at each hop.

use super::site::{Site, VERSION};
use crate::cluster::run::upgrade::{apply_flow_schema, assert_all_at, world};
use anyhow::Result;

#[tokio::test(flavor = "multi_thread")]
async fn one_parameter_takes_a_real_cluster_from_1_31_to_1_34() -> Result<()> {
    let world = world();
    let site = Site::start(&world).await;
    site.harness.apply_file("rbac-upgrade.yaml").await?;
    apply_flow_schema(&site.harness, "v1beta3")?;
    let parameters = [
        ("EksClusterName", "demo"),
        ("ClusterVersion", "current"),
        ("BakeSeconds", "1"),
        ("AutoScalingGroups", "own"),
        ("NodeRoleScope", "own"),
        (VERSION, "1"),
    ];
    let created = site.stack.deploy(&parameters).await?;
    assert_eq!(created.status, "CREATE_COMPLETE", "{created:#?}");

    let upgrade = [("ClusterVersion", "1.34"), (VERSION, "2")];
    let refused = site.stack.deploy(&upgrade).await?;
    assert_eq!(refused.status, "UPDATE_ROLLBACK_COMPLETE", "{refused:#?}");
    assert!(
        refused.failures.contains("FlowSchema/batch") && world.version_updates().is_empty(),
        "{refused:#?}"
    );

    apply_flow_schema(&site.harness, "v1")?;
    let upgraded = site.stack.deploy(&upgrade).await?;
    assert_eq!(upgraded.status, "UPDATE_COMPLETE", "{upgraded:#?}");
    assert_all_at(&site.harness, "34").await?;
    assert_eq!(world.addon("kube-proxy").version, "v1.34.0-eksbuild.2");
    assert_eq!(site.lowest_web(), 5, "the budget allows one pod down");
    site.harness.wait_for_deployment("default", "web").await
}
