//! The real authmap binary on the aws-auth ConfigMap.

use super::{FOREIGN, mapping, role, says, succeeded};
use anyhow::Result;
use futures::future::try_join_all;
use noderoll_harness::{
    access::AccessHarness,
    kubernetes::{AUTHMAP_GROUP, NodeSpec},
    lambda::SIGNATURE,
};
use serde_json::{Value, json};
use std::collections::BTreeSet;

async fn harness() -> Result<AccessHarness> {
    let harness = AccessHarness::start("CONFIG_MAP").await?;
    harness.set_aws_auth(json!({"mapRoles": FOREIGN, "other": "kept"})).await?;
    Ok(harness)
}

#[tokio::test]
async fn create_update_rollback_and_delete_leave_the_map_as_it_was() -> Result<()> {
    let harness = harness().await?;
    let (original, foreign) = (harness.aws_auth().await?, harness.mapped("mapRoles").await?);
    let mut resource = harness.resource("a", &[]).await?;

    let awkward = [
        "{{SessionName}}",
        "a: b",
        "no",
        "0o7",
        "1:30",
        "\"q'\n- rolearn: x",
        "\u{85}\u{2028}é",
        "2001-01-01",
    ];
    let users = awkward.iter().enumerate().map(|(n, name)| {
        json!({"arn": format!("arn:aws:iam::111122223333:user/path/{n}"), "username": name, "groups": [name]})
    });
    let created = json!({
        "RoleMappings": [{"arn": role("path/Dev"), "username": "dev:{{SessionName}}", "groups": ["dev"]}],
        "UserMappings": users.collect::<Vec<_>>(),
        "Accounts": ["012345670123"],
    });
    assert_eq!(succeeded(resource.deploy(created.clone()).await?), "Changed 10 mappings.");
    let id = resource.physical_id.clone();
    let dev = json!({"rolearn": role("Dev"), "username": "dev:{{SessionName}}", "groups": ["dev"]});
    assert_eq!(harness.mapped("mapRoles").await?, [&foreign[..], &[dev]].concat());
    assert_eq!(harness.mapped("mapAccounts").await?, ["012345670123"]);
    let users = harness.mapped("mapUsers").await?;
    let read: Vec<_> =
        users.iter().map(|user| json!([user["username"], user["groups"][0]])).collect();
    assert_eq!(read, awkward.map(|name| json!([name, name])));
    let previous =
        harness.kubernetes.get("v1", "ConfigMap", "kube-system", "noderoll-aws-auth-previous");
    assert_eq!(previous.await?.unwrap()["data"], original["data"]);

    let after_create = harness.aws_auth().await?;
    assert_eq!(succeeded(resource.deploy(created).await?), "Changed 0 mappings.");
    assert_eq!(harness.aws_auth().await?, after_create);

    succeeded(
        resource.deploy(json!({"NodeRoles": [{"arn": role("pods"), "type": "fargate"}]})).await?,
    );
    let groups = ["system:bootstrappers", "system:node-proxier", "system:nodes"];
    let pods = json!({"rolearn": role("pods"), "username": "system:node:{{SessionName}}", "groups": groups});
    assert_eq!(harness.mapped("mapRoles").await?, [&foreign[..], &[pods]].concat());
    assert!(harness.mapped("mapUsers").await?.is_empty());

    succeeded(resource.roll_back().await?);
    assert_eq!(
        (&harness.aws_auth().await?["data"], &resource.physical_id),
        (&after_create["data"], &id)
    );

    succeeded(resource.delete().await?);
    let end = harness.aws_auth().await?;
    assert_eq!(end["data"], original["data"]);
    assert_eq!(
        (&end["metadata"]["labels"], &end["metadata"]["annotations"]),
        (&json!({"a": "b"}), &Value::Null)
    );

    let log = resource.function.process.log();
    assert!(
        log.contains("changed a mapping")
            && !log.contains(SIGNATURE)
            && !log.contains("k8s-aws-v1")
    );
    let calls = harness.kubernetes.calls()?;
    assert!(calls.iter().all(|call| call.allowed && call.caller == AUTHMAP_GROUP));
    let used: BTreeSet<_> =
        calls.iter().map(|call| format!("{} {}", call.verb, call.resource)).collect();
    let granted = [
        "create configmaps",
        "get configmaps",
        "list clusterrolebindings",
        "list nodes",
        "update configmaps",
    ];
    assert_eq!(Vec::from_iter(used), granted);
    Ok(())
}

#[tokio::test]
async fn twenty_writers_at_once_lose_nothing() -> Result<()> {
    let harness = AccessHarness::start("CONFIG_MAP").await?;
    let names: Vec<String> = (10..30).map(|n| format!("team-{n}")).collect();
    let mut resources = try_join_all(names.iter().map(|name| harness.resource(name, &[]))).await?;
    let deploys = resources.iter_mut().zip(&names).map(|(resource, name)| {
        let own = json!({"arn": role(name), "username": name});
        resource.deploy(json!({"RoleMappings": [own, {"arn": role("shared"), "groups": [name]}]}))
    });
    try_join_all(deploys).await?.into_iter().for_each(|answer| drop(succeeded(answer)));

    let expect = async |names: &[String]| {
        let roles = harness.mapped("mapRoles").await?;
        let sorted = |values: Vec<&Value>| {
            BTreeSet::from_iter(values.into_iter().filter_map(Value::as_str).map(str::to_owned))
        };
        let usernames = sorted(roles.iter().map(|one| &one["username"]).collect());
        let groups =
            sorted(roles.iter().filter_map(|one| one["groups"].as_array()).flatten().collect());
        assert_eq!((roles.len(), &usernames), (names.len() + 1, &groups));
        assert_eq!(Vec::from_iter(groups), names);
        anyhow::Ok(())
    };
    expect(&names).await?;
    let deletes = resources[1..].iter_mut().map(|resource| resource.delete());
    try_join_all(deletes).await?.into_iter().for_each(|answer| drop(succeeded(answer)));
    expect(&names[..1]).await
}

/// https://github.com/aws-quickstart/quickstart-amazon-eks-cluster-resource-provider/issues/17
#[tokio::test]
async fn a_map_in_json_is_merged_and_a_broken_one_is_never_written() -> Result<()> {
    let harness = harness().await?;
    let foreign = harness.mapped("mapRoles").await?;
    harness.set_aws_auth(json!({"mapRoles": json!(foreign).to_string()})).await?;
    let mut resource = harness.resource("a", &[]).await?;
    succeeded(resource.deploy(mapping("dev", &["dev"])).await?);
    assert_eq!(harness.mapped("mapRoles").await?[..2], foreign);

    let broken = json!({"data": {"mapUsers": "- userarn: a\n- userarn: b\n  groups: admins\n"}});
    harness.kubernetes.patch("v1", "ConfigMap", "kube-system", "aws-auth", broken).await?;
    let before = harness.aws_auth().await?;
    let why = "mapUsers in aws-auth does not parse: groups must be a list of texts at line 2";
    says(resource.deploy(mapping("dev", &["ops"])).await?, "FAILED", why);
    says(resource.roll_back().await?, "SUCCESS", why);
    says(resource.delete().await?, "FAILED", why);
    assert_eq!(harness.aws_auth().await?, before);
    Ok(())
}

/// https://github.com/eksctl-io/eksctl/issues/1703
#[tokio::test]
async fn a_role_that_nodes_or_another_stack_use_is_not_removed() -> Result<()> {
    let harness = harness().await?;
    harness.kubernetes.add_node(NodeSpec::instance("ip-1", "us-east-1a", "i-1")).await?;
    harness.account().instance_roles.insert("i-1".into(), "shared".into());
    let nodes = |names: &[&str]| {
        let roles: Value = names.iter().map(|name| json!({"arn": role(name)})).collect();
        json!({"NodeRoles": roles})
    };
    let (mut first, mut second) =
        (harness.resource("a", &[]).await?, harness.resource("b", &[]).await?);
    succeeded(first.deploy(nodes(&["shared", "idle"])).await?);
    let data = harness.aws_auth().await?["data"].clone();

    // A Create that was refused, one that cannot be read, and one that shares both roles.
    let renamed = json!({"RoleMappings": [{"arn": role("shared"), "username": "other"}]});
    says(second.deploy(renamed).await?, "FAILED", "username-conflict");
    succeeded(second.delete().await?);
    says(second.deploy(json!({"NodeRole": []})).await?, "FAILED", "Did you mean NodeRoles?");
    succeeded(second.delete().await?);
    succeeded(second.deploy(nodes(&["shared", "nodes"])).await?);
    succeeded(second.delete().await?);
    assert_eq!(harness.aws_auth().await?["data"], data);

    says(first.deploy(nodes(&["idle"])).await?, "FAILED", "role/shared: ip-1");
    succeeded(first.roll_back().await?);
    assert_eq!(harness.aws_auth().await?["data"], data);
    says(first.delete().await?, "SUCCESS", "Left in place: Running nodes need");
    let left: Vec<_> =
        harness.mapped("mapRoles").await?.iter().map(|one| one["rolearn"].clone()).collect();
    assert_eq!(left, ["nodes", "admin", "shared"].map(role));
    Ok(())
}

#[tokio::test]
async fn the_last_member_of_a_group_bound_to_cluster_admin_stays() -> Result<()> {
    let harness = AccessHarness::start("CONFIG_MAP").await?;
    harness
        .kubernetes
        .apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "ops"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": "ops"}],
        }))
        .await?;
    let mut resource = harness.resource("a", &[]).await?;
    succeeded(resource.deploy(mapping("ann", &["ops"])).await?);
    says(resource.deploy(mapping("ann", &["view"])).await?, "FAILED", "[last-admin]");
    succeeded(resource.roll_back().await?);
    succeeded(resource.deploy(mapping("bob", &["system:masters"])).await?);
    assert_eq!(
        harness.mapped("mapRoles").await?,
        [json!({"rolearn": role("bob"), "groups": ["system:masters"]})]
    );

    // Asked twice, because a refusal that gave up its claim would let the second through.
    for _ in 0..2 {
        says(resource.delete().await?, "FAILED", "[last-admin]");
    }
    harness.account().stack_status = Some("DELETE_IN_PROGRESS");
    says(resource.delete().await?, "SUCCESS", "Left in place");
    assert_eq!(harness.mapped("mapRoles").await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_delete_that_is_denied_fails_and_works_once_it_is_allowed() -> Result<()> {
    let harness = harness().await?;
    let mut resource = harness.resource("a", &[]).await?;
    succeeded(resource.deploy(mapping("dev", &["dev"])).await?);
    harness.account().stack_status = Some("DELETE_IN_PROGRESS");
    harness.kubernetes.revoke("kube-system", "noderoll-authmap").await?;
    says(resource.delete().await?, "FAILED", "DeletionPolicy: Retain");
    harness.kubernetes.apply_file("rbac.yaml").await?;
    succeeded(resource.delete().await?);
    assert_eq!(harness.mapped("mapRoles").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_is_down_fails_a_delete_but_no_rollback_and_one_that_is_gone_fails_neither()
-> Result<()> {
    let harness = harness().await?;
    let mut all = try_join_all(["a", "b", "c"].map(|name| harness.resource(name, &[]))).await?;
    let [updated, deleted, gone] = &mut all[..] else { unreachable!() };
    succeeded(updated.deploy(mapping("dev", &["dev"])).await?);
    succeeded(deleted.deploy(mapping("ops", &["ops"])).await?);
    says(gone.deploy(json!({"ClusterName": "typo"})).await?, "FAILED", "No cluster found");
    succeeded(gone.delete().await?);

    harness.kubernetes.stop_api();
    let (update, delete) = tokio::join!(updated.deploy(mapping("dev", &[])), deleted.delete());
    says(update?, "FAILED", "network: ");
    says(delete?, "FAILED", "--retain-resources Resource");
    says(updated.roll_back().await?, "SUCCESS", "network: ");
    Ok(())
}

#[tokio::test]
async fn a_stack_that_mapped_the_first_admin_can_roll_back_its_creation() -> Result<()> {
    let harness = AccessHarness::start("CONFIG_MAP").await?;
    let mut resource = harness.resource("a", &[]).await?;
    succeeded(resource.deploy(mapping("bob", &["system:masters"])).await?);
    harness.account().stack_status = Some("ROLLBACK_IN_PROGRESS");
    says(resource.delete().await?, "SUCCESS", "Left in place");
    assert_eq!(harness.mapped("mapRoles").await?.len(), 1);
    Ok(())
}
