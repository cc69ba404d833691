//! The real authmap binary on a model of EKS access entries.

use super::{FOREIGN, mapping, role, says, succeeded};
use anyhow::Result;
use futures::future::try_join_all;
use noderoll_harness::access::AccessHarness;
use serde_json::{Value, json};

fn policy(name: &str) -> String {
    format!("arn:aws:eks::aws:cluster-access-policy/AmazonEKS{name}Policy")
}

/// Another tool's entry.
fn add_foreign(harness: &AccessHarness, name: &str, policy_name: &str, scope: Value) {
    let entry = json!({"principalArn": role(name), "username": "theirs", "kubernetesGroups": ["theirs"], "tags": {"team": "a"}});
    harness.account().add_entry("shop", &entry);
    harness.account().policies.insert(("shop".into(), role(name), policy(policy_name)), scope);
}

fn entry(harness: &AccessHarness, name: &str) -> Value {
    harness.account().entries.get(&("shop".to_owned(), role(name))).cloned().unwrap_or_default()
}

fn scope(harness: &AccessHarness, name: &str, policy_name: &str) -> Value {
    let key = ("shop".to_owned(), role(name), policy(policy_name));
    harness.account().policies.get(&key).cloned().unwrap_or_default()
}

fn everything(harness: &AccessHarness) -> String {
    let account = harness.account();
    format!("{:#?} {:#?}", account.entries, account.policies)
}

fn in_cluster() -> Value {
    json!({"type": "cluster"})
}

#[tokio::test]
async fn mappings_follow_the_cluster_to_access_entries() -> Result<()> {
    let harness = AccessHarness::start("CONFIG_MAP").await?;
    harness.set_aws_auth(json!({"mapRoles": FOREIGN})).await?;
    let mut resource = harness.resource("a", &[]).await?;
    let properties = json!({
        "RoleMappings": [
            {"arn": role("path/ops"), "username": "ops", "groups": ["system:masters", "ops"]},
            {"arn": role("admin"), "groups": ["audit"]},
        ],
        "NodeRoles": [{"arn": role("win"), "type": "windows"}],
    });
    succeeded(resource.deploy(properties.clone()).await?);

    harness.account().authentication_mode = "API_AND_CONFIG_MAP";
    add_foreign(&harness, "creator", "ClusterAdmin", in_cluster());
    let before = everything(&harness);
    says(resource.deploy(properties.clone()).await?, "SUCCESS", "[entry-would-override]");
    let ops = entry(&harness, "path/ops");
    assert_eq!((&ops["username"], &ops["kubernetesGroups"]), (&json!("ops"), &json!(["ops"])));
    assert_eq!(scope(&harness, "path/ops", "ClusterAdmin"), in_cluster());
    assert_eq!(entry(&harness, "win")["type"], "EC2_WINDOWS");
    assert_eq!(entry(&harness, "admin"), Value::Null);
    assert_eq!(harness.mapped("mapRoles").await?.len(), 4);

    harness.account().authentication_mode = "API";
    let map = harness.aws_auth().await?;
    assert_eq!(succeeded(resource.deploy(properties).await?), "Changed 1 mapping.");
    assert_eq!(entry(&harness, "admin")["kubernetesGroups"], json!(["audit"]));
    succeeded(resource.delete().await?);
    assert_eq!((everything(&harness), harness.aws_auth().await?), (before, map));
    Ok(())
}

#[tokio::test]
async fn an_entry_is_given_back_whichever_write_fails() -> Result<()> {
    let harness = AccessHarness::start("API").await?;
    add_foreign(&harness, "creator", "ClusterAdmin", in_cluster());
    add_foreign(&harness, "dev", "View", json!({"type": "namespace", "namespaces": ["a"]}));
    let original = everything(&harness);
    let version = |username: &str, name: &str, namespaces: &str| {
        let policies =
            json!([{"name": format!("AmazonEKS{name}Policy"), "namespaces": namespaces}]);
        let one = |name| json!({"arn": role(name), "username": username, "groups": [username], "policies": policies});
        json!({"RoleMappings": [one("dev"), one(username)]})
    };

    let mut resource = harness.resource("a", &[]).await?;
    for writes in 0.. {
        succeeded(resource.deploy(version("one", "View", "*")).await?);
        assert_eq!(scope(&harness, "dev", "View"), in_cluster());
        harness.account().writes_left = Some(writes);
        let answer = resource.deploy(version("two", "Edit", "b,c")).await?;
        harness.account().writes_left = None;
        succeeded(resource.roll_back().await?);
        assert_eq!(entry(&harness, "dev")["kubernetesGroups"], json!(["one", "theirs"]));
        assert_eq!(
            (entry(&harness, "two"), scope(&harness, "dev", "Edit")),
            (Value::Null, Value::Null)
        );
        succeeded(resource.delete().await?);
        assert_eq!(everything(&harness), original, "after {writes} writes");
        if answer["Status"] == "SUCCESS" {
            assert!(writes > 8);
            break;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_new_entry_whose_policy_is_refused_does_not_hide_aws_auth() -> Result<()> {
    let harness = AccessHarness::start("API_AND_CONFIG_MAP").await?;
    let policies = json!([{"name": "Misspelt", "namespaces": "*"}]);
    let properties = json!({"RoleMappings": [{"arn": role("ops"), "policies": policies}]});
    says(harness.resource("a", &[]).await?.deploy(properties).await?, "FAILED", "role/ops");
    assert_eq!((entry(&harness, "ops"), harness.aws_auth().await?), (Value::Null, Value::Null));
    Ok(())
}

#[tokio::test]
async fn stacks_that_share_an_entry_take_turns() -> Result<()> {
    let harness = AccessHarness::start("API").await?;
    let names: Vec<String> = (10..18).map(|n| format!("team-{n}")).collect();
    let mut resources = try_join_all(names.iter().map(|name| harness.resource(name, &[]))).await?;
    let deploys =
        resources.iter_mut().zip(&names).map(|(one, name)| one.deploy(mapping("shared", &[name])));
    try_join_all(deploys).await?.into_iter().for_each(|answer| drop(succeeded(answer)));
    assert_eq!(entry(&harness, "shared")["kubernetesGroups"], json!(names));

    let deletes = resources[1..].iter_mut().map(|resource| resource.delete());
    try_join_all(deletes).await?.into_iter().for_each(|answer| drop(succeeded(answer)));
    assert_eq!(entry(&harness, "shared")["kubernetesGroups"], json!(names[..1]));
    succeeded(resources[0].delete().await?);
    assert_eq!(entry(&harness, "shared"), Value::Null);

    // Another cluster makes it another resource, so CloudFormation deletes the old one.
    let moving = &mut resources[0];
    succeeded(moving.deploy(mapping("dev", &["dev"])).await?);
    let first_id = moving.physical_id.clone();
    let mut moved = mapping("dev", &["dev"]);
    moved["ClusterName"] = "staging".into();
    succeeded(moving.deploy(moved).await?);
    assert_ne!(moving.physical_id, first_id);
    assert_eq!(harness.account().entries.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_failed_move_is_undone_and_a_dead_writers_lock_is_cleared() -> Result<()> {
    let harness = AccessHarness::start("API").await?;
    add_foreign(&harness, "creator", "ClusterAdmin", in_cluster());
    let original = everything(&harness);
    for entry in harness.account().entries.values_mut() {
        entry["tags"]["noderoll:lock:authmap-0123456789"] = "2020-01-01T00:00:00Z".into();
    }
    let mut resource = harness.resource("a", &[]).await?;
    succeeded(resource.deploy(mapping("creator", &["dev"])).await?);
    let (id, deployed) = (resource.physical_id.clone(), everything(&harness));

    let roles = [json!({"arn": role("a")}), json!({"arn": role("b")})];
    harness.account().writes_left = Some(1);
    harness.account().stack_status = None;
    let answer = resource.deploy(json!({"ClusterName": "staging", "RoleMappings": roles})).await?;
    says(answer, "FAILED", "A rollback cannot be recognised: cloudformation:DescribeStacks");
    assert_eq!(harness.account().entries.len(), 2);
    harness.account().writes_left = None;
    succeeded(resource.roll_back().await?);
    assert_eq!((&resource.physical_id, everything(&harness)), (&id, deployed));
    succeeded(resource.delete().await?);
    assert_eq!(everything(&harness), original);
    Ok(())
}
