//! What the template, the imported role's policy and `rbac.yaml` allow.

use noderoll_harness::{process::repository, stack::template_as_json};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

pub type Actions = BTreeSet<String>;

/// Every action in a policy, under any condition.
pub fn actions(node: &Value) -> Actions {
    match node {
        Value::Object(statement)
            if statement.contains_key("Effect") && !statement.contains_key("Principal") =>
        {
            texts(&statement["Action"]).collect()
        }
        Value::Object(map) => map.values().flat_map(actions).collect(),
        Value::Array(items) => items.iter().flat_map(actions).collect(),
        _ => Actions::new(),
    }
}

fn texts(value: &Value) -> impl Iterator<Item = String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).map(str::to_owned)
}

/// By the function's binary, and also by the end of its deployed name.
pub fn by_function() -> BTreeMap<String, Actions> {
    let template = template_as_json("template.yaml").unwrap();
    let resources = template["Resources"].as_object().unwrap();
    let names = |list: &Value, name: &str| {
        list.as_array().is_some_and(|list| list.iter().any(|item| item["Ref"] == name))
    };
    let mut granted = BTreeMap::new();
    for function in
        resources.values().filter(|resource| resource["Type"] == "AWS::Serverless::Function")
    {
        let role = function["Properties"]["Role"]["Fn::If"][1]["Fn::GetAtt"][0].as_str().unwrap();
        let attached = resources.iter().filter(|(name, policy)| {
            *name == role
                || names(&resources[role]["Properties"]["ManagedPolicyArns"], name)
                || names(&policy["Properties"]["Roles"], role)
        });
        let allowed: Actions = attached.flat_map(|(_, policy)| actions(policy)).collect();
        let deployed = function["Properties"]["FunctionName"]["Fn::Sub"].as_str().unwrap();
        granted.insert(deployed.replace("${AWS::StackName}", "noderoll"), allowed.clone());
        granted.insert(
            function["Metadata"]["DockerBuildTarget"].as_str().unwrap().to_owned(),
            allowed,
        );
    }
    granted
}

/// Each group, verb and resource.
pub fn rbac() -> BTreeSet<[String; 3]> {
    let read = |name| std::fs::read_to_string(repository().join(name)).unwrap();
    let text = ["rbac.yaml", "rbac-run.yaml"].map(read).join("---\n");
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    let mut granted = BTreeSet::new();
    // Each role has the name of the one group that it is bound to.
    for role in &documents {
        let group = role["metadata"]["name"].as_str().unwrap();
        for rule in role["rules"].as_array().into_iter().flatten() {
            for resource in texts(&rule["resources"]).chain(texts(&rule["nonResourceURLs"])) {
                granted.extend(
                    texts(&rule["verbs"]).map(|verb| [group.to_owned(), verb, resource.clone()]),
                );
            }
        }
    }
    granted
}
