//! What the template, the policy files and `rbac.yaml` allow.

use noderoll_harness::{
    call_log::CALLER,
    iam::ACCOUNT,
    process::{REGION, repository},
    stack::{TEMPLATE, policies_of},
};
use serde_json::{Value, json};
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

/// With each placeholder replaced.
pub fn policy_file(name: &str, values: &[(&str, &str)]) -> Value {
    let text = std::fs::read_to_string(repository().join(name)).unwrap();
    let text =
        values.iter().fold(text, |text, (placeholder, value)| text.replace(placeholder, value));
    serde_json::from_str(&text).unwrap()
}

/// The logical id of each function's role, by its image's name and also by its deployed name.
pub fn roles() -> BTreeMap<String, &'static str> {
    let resources = TEMPLATE["Resources"].as_object().unwrap().values();
    let mut roles = BTreeMap::new();
    for function in resources.filter(|resource| resource["Type"] == "AWS::Serverless::Function") {
        let role = function["Properties"]["Role"]["Fn::If"][1]["Fn::GetAtt"][0].as_str().unwrap();
        let deployed = function["Properties"]["FunctionName"]["Fn::Sub"].as_str().unwrap();
        roles.insert(deployed.replace("${AWS::StackName}", "noderoll"), role);
        roles.insert(function["Metadata"]["DockerBuildTarget"].as_str().unwrap().to_owned(), role);
    }
    roles
}

/// The parameters that switch on every permission.
pub fn everything() -> Value {
    json!({
        "EksClusterName": "shop", "GroupTag": "roll", "NodeRoleScope": "shop-nodes", "AuthMap": "true",
        "NodeEvents": "true", "TypeRegistrar": "true", "ClusterVersion": "current", "SubnetIds": "subnet-1",
        "KubeconfigSecret": format!("arn:aws:secretsmanager:{REGION}:{ACCOUNT}:secret:kubeconfig-id"),
        "AWS::Partition": "aws", "AWS::Region": REGION, "AWS::AccountId": ACCOUNT,
        "AWS::StackName": "noderoll", "AWS::URLSuffix": "amazonaws.com",
        "Logs.Arn": format!("arn:aws:logs:{REGION}:{ACCOUNT}:log-group:noderoll-Logs-id:*"),
        "Rollouts.Arn": format!("arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/noderoll-Rollouts-id"),
        "EventQueue.Arn": format!("arn:aws:sqs:{REGION}:{ACCOUNT}:noderoll-EventQueue-id"),
    })
}

pub fn by_function() -> BTreeMap<String, Actions> {
    let of_role = |(function, role)| (function, actions(&policies_of(role, &everything()).into()));
    let caller = (CALLER.to_owned(), actions(&policy_file("caller-policy.json", &[])));
    roles().into_iter().map(of_role).chain([caller]).collect()
}

/// Each group, verb and resource.
pub fn rbac() -> BTreeSet<[String; 3]> {
    let read = |name| std::fs::read_to_string(repository().join(name)).unwrap();
    let text = ["rbac.yaml", "rbac-run.yaml", "rbac-upgrade.yaml"].map(read).join("---\n");
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    let mut granted = BTreeSet::new();
    // Each role is named after the group that it is for.
    for role in &documents {
        let group = role["metadata"]["name"].as_str().unwrap().split("-upgrade").next().unwrap();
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
