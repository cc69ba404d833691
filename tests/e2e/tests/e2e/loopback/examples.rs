//! The example templates, read by cfn-lint and by the functions that they call.

use anyhow::Result;
use noderoll_core::{Minor, access::Mappings};
use noderoll_harness::{
    process::{command, repository, tool},
    stack::template_as_json,
};
use noderoll_sim::{
    stack::Stack,
    world::{Managed, Settings, World},
};
use serde_json::{Value, json};

const REGISTER_TYPE: &str = "examples/register-type/template.yaml";
const EKS_CLUSTER: &str = "examples/eks-cluster/template.yaml";

/// Every value under `key`, at any depth.
fn under<'a>(value: &'a Value, key: &str) -> Vec<&'a Value> {
    match value {
        Value::Object(map) => {
            map.get(key).into_iter().chain(map.values().flat_map(|one| under(one, key))).collect()
        }
        Value::Array(items) => items.iter().flat_map(|one| under(one, key)).collect(),
        _ => Vec::new(),
    }
}

/// Puts the `known` values in place of `Ref` and `Fn::GetAtt`.
fn resolved(value: &Value, known: &Value) -> Value {
    let attribute = value["Fn::GetAtt"].get(1).and_then(Value::as_str);
    match (value["Ref"].as_str().or(attribute), value) {
        (Some(name), _) => known.get(name).unwrap_or_else(|| panic!("no value for {name}")).clone(),
        (_, Value::Object(map)) => map.iter().map(|(k, v)| (k, resolved(v, known))).collect(),
        (_, Value::Array(items)) => items.iter().map(|one| resolved(one, known)).collect(),
        _ => value.clone(),
    }
}

#[test]
fn cfn_lint_finds_nothing_in_either_example() -> Result<()> {
    let mut lint = command(tool("cfn-lint")?);
    let report = lint.current_dir(repository()).args([REGISTER_TYPE, EKS_CLUSTER]).output()?;
    assert!(report.status.success(), "{}", String::from_utf8_lossy(&report.stdout));
    Ok(())
}

#[test]
fn the_examples_import_only_what_the_template_exports() -> Result<()> {
    let template = template_as_json("template.yaml")?;
    let exports = under(&template["Outputs"], "Name");
    for path in [REGISTER_TYPE, EKS_CLUSTER] {
        let example = template_as_json(path)?;
        let imports = under(&example, "Fn::ImportValue");
        assert!(!imports.is_empty());
        for import in imports {
            let name = import.to_string().replace("NoderollStack", "AWS::StackName");
            assert!(exports.iter().any(|export| export.to_string() == name), "{path}: {import}");
        }
    }
    Ok(())
}

#[test]
fn every_role_takes_the_boundary_and_no_iam_action_has_a_wildcard() -> Result<()> {
    for (path, role_count) in [(REGISTER_TYPE, 3), (EKS_CLUSTER, 2)] {
        let example = template_as_json(path)?;
        let resources = example["Resources"].as_object().unwrap().values();
        let roles: Vec<_> = resources.filter(|one| one["Type"] == "AWS::IAM::Role").collect();
        assert_eq!(roles.len(), role_count);
        for role in roles {
            let boundary = &role["Properties"]["PermissionsBoundary"]["Fn::If"][1];
            assert_eq!(boundary["Ref"], "PermissionsBoundary", "{role}");
        }
        for statement in under(&example, "Statement").iter().flat_map(|s| s.as_array().unwrap()) {
            let [actions, targets] = ["Action", "Resource"].map(|key| statement[key].to_string());
            assert!(!actions.contains('*'), "{statement}");
            assert!(!(actions.contains("iam:") && targets.contains('*')), "{statement}");
        }
    }
    Ok(())
}

#[test]
fn authmap_accepts_the_cluster_examples_admins() -> Result<()> {
    let example = template_as_json(EKS_CLUSTER)?;
    let known = json!({"Cluster": "shop", "AdminRoleArn": "arn:aws:iam::111122223333:role/ops"});
    let admins = Mappings::read(&resolved(&example["Resources"]["Admins"]["Properties"], &known))?;
    assert_eq!((&*admins.cluster, admins.wanted.len()), ("shop", 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_cluster_examples_rollout_follows_its_parameters() -> Result<()> {
    let rollout = template_as_json(EKS_CLUSTER)?["Resources"]["Rollout"]["Properties"].take();
    let world = World::new(Settings::default());
    let mut known = json!({
        "Cluster": world.cluster_name(),
        "NodegroupName": "nodes",
        "NodeTemplate": world.add_template("nodes", &["", ""]),
        "LatestVersionNumber": "1",
        "KubernetesVersion": "1.34",
    });
    world.add_managed(Managed::new("nodes", 3).template("nodes", 1));
    let stack = Stack::new(&world);
    for (name, value, updates) in [
        ("NodeCount", "3", 0),
        ("LatestVersionNumber", "2", 1),
        ("NodeCount", "4", 1),
        ("KubernetesVersion", "1.35", 2),
    ] {
        known[name] = json!(value);
        let version = known["KubernetesVersion"].as_str().and_then(Minor::leading).unwrap();
        world.edit_cluster(|cluster| cluster.version = version);
        let deployed = stack.deploy(resolved(&rollout, &known)).await;
        assert!(deployed.succeeded(), "{name}: {}", deployed.reason);
        assert_eq!(world.updates().len(), updates, "{name}");
    }
    assert_eq!(
        (world.versions("nodes"), world.node_group("nodes").version),
        (vec![2; 3], Minor(35))
    );
    Ok(())
}
