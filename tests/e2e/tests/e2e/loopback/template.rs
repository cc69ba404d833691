//! What `template.yaml` promises, read from the file itself.

use noderoll_core::{rollout::RolloutSpec, stack::LONGEST_WAIT_SECONDS};
use noderoll_harness::{process::repository, stack::template_as_json};
use serde_json::{Value, json};
use std::{collections::BTreeSet, sync::LazyLock};

static TEMPLATE: LazyLock<Value> = LazyLock::new(|| template_as_json("template.yaml").unwrap());

/// Evaluates a condition or a value, with the parameters' defaults under `given`.
fn evaluate(node: &Value, given: &Value) -> Value {
    let Some((function, argument)) = node.as_object().and_then(|map| map.iter().next()) else {
        return node.clone();
    };
    let at = |index: usize| evaluate(&argument[index], given);
    let text = |value: Value| value.as_str().unwrap().to_owned();
    let mut each =
        argument.as_array().into_iter().flatten().map(|item| evaluate(item, given) == true);
    match function.as_str() {
        "Ref" => {
            let name = argument.as_str().unwrap();
            [&given[name], &TEMPLATE["Parameters"][name]["Default"], argument]
                .into_iter()
                .find(|v| !v.is_null())
                .unwrap()
                .clone()
        }
        "Condition" => evaluate(&TEMPLATE["Conditions"][argument.as_str().unwrap()], given),
        "Fn::If" => {
            at(if evaluate(&json!({"Condition": argument[0]}), given) == true { 1 } else { 2 })
        }
        "Fn::Equals" => json!(at(0) == at(1)),
        "Fn::Not" => json!(at(0) == false),
        "Fn::And" => json!(each.all(|holds| holds)),
        "Fn::Or" => json!(each.any(|holds| holds)),
        "Fn::Select" => at(1)[argument[0].as_u64().unwrap() as usize].clone(),
        "Fn::Split" => json!(text(at(1)).split(&text(at(0))).collect::<Vec<_>>()),
        "Fn::Join" => {
            let parts = at(1)
                .as_array()
                .unwrap()
                .iter()
                .map(|part| text(evaluate(part, given)))
                .collect::<Vec<_>>();
            json!(parts.join(&text(at(0))))
        }
        "Fn::Contains" => json!(at(0).as_array().unwrap().contains(&at(1))),
        "Fn::Sub" => {
            let pieces = argument.as_str().unwrap().split(['{', '}']).enumerate();
            let piece = |(index, piece): (usize, &str)| match index % 2 {
                0 => piece.trim_end_matches('$').to_owned(),
                _ => text(evaluate(&json!({ "Ref": piece }), given)),
            };
            json!(pieces.map(piece).collect::<String>())
        }
        other => panic!("{other} is not evaluated here"),
    }
}

fn resources_of_type(kind: &str) -> impl Iterator<Item = (&'static String, &'static Value)> {
    TEMPLATE["Resources"]
        .as_object()
        .unwrap()
        .iter()
        .filter(move |(_, resource)| resource["Type"] == kind)
}

/// The resources that `node` names, under any condition.
fn mentioned(node: &Value, found: &mut BTreeSet<String>) {
    for (key, value) in node.as_object().into_iter().flatten() {
        let names = match (key.as_str(), value) {
            ("Ref" | "DependsOn", Value::String(_)) => std::slice::from_ref(value),
            ("DependsOn", Value::Array(names)) => names,
            ("Fn::GetAtt", Value::Array(parts)) => &parts[..1],
            _ => &[],
        };
        for name in names.iter().filter_map(Value::as_str) {
            if found.insert(name.to_owned()) {
                mentioned(&TEMPLATE["Resources"][name], found);
            }
        }
        mentioned(value, found);
    }
    node.as_array().into_iter().flatten().for_each(|item| mentioned(item, found));
}

fn created_before(resource: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    mentioned(&TEMPLATE["Resources"][resource], &mut found);
    found
}

#[test]
fn exactly_one_wait_is_on_and_the_custom_resource_gets_its_handle() {
    let numbered = (1..=120).map(|number: u32| (number.to_string(), number % 10));
    for (version, digit) in
        numbered.chain(["$Latest", "$Default", ""].map(|alias| (alias.to_owned(), 0)))
    {
        for (slot, wait, shift) in
            [("a", "true", Some(0)), ("b", "true", Some(5)), ("a", "false", None)]
        {
            let given = json!({"EksNodeGroup": "g", "EKSNodeGroupTemplateVersion": version, "WaitSlot": slot, "Wait": wait});
            let is_on = |resource: &Value| {
                evaluate(&json!({"Condition": resource["Condition"]}), &given) == true
            };
            let waits = resources_of_type("AWS::CloudFormation::WaitCondition")
                .filter(|(_, wait)| is_on(wait));
            let handles: Vec<Value> =
                waits.map(|(_, wait)| evaluate(&wait["Properties"]["Handle"], &given)).collect();
            let expected = shift.map(|shift| json!(format!("WaitHandle{}", (digit + shift) % 10)));
            assert_eq!(handles, expected.as_slice(), "{given}");
            let passed =
                &TEMPLATE["Resources"]["EKSNodeUpdateFunction"]["Properties"]["WaitHandle"];
            assert_eq!(evaluate(passed, &given), expected.unwrap_or(json!("")), "{given}");
        }
    }
}

#[test]
fn a_rollout_starts_after_everything_that_status_needs_and_stops_before_it_goes() {
    let needs = [
        "StatusFunction",
        "StatusRole",
        "StatusAccess",
        "NodeUpdateAccess",
        "RecordPolicy",
        "RolloutPolicy",
        "SelfManagedPolicy",
        "Rollouts",
        "Logs",
        "Tick",
        "TickPermission",
        "Wake",
        "WakePermission",
        "Daily",
        "DailyStatusPermission",
        "RouteCheck",
    ];
    for resource in ["EKSNodeUpdateFunction", "StackGuard"] {
        let before = created_before(resource);
        assert_eq!(
            needs.iter().filter(|need| !before.contains(**need)).collect::<Vec<_>>(),
            [] as [&&str; 0]
        );
    }
    for (name, wait) in resources_of_type("AWS::CloudFormation::WaitCondition") {
        assert!(created_before(name).contains("EKSNodeUpdateFunction"));
        assert_eq!(wait["Properties"]["Timeout"], LONGEST_WAIT_SECONDS.to_string());
    }
}

#[test]
fn every_setting_is_a_parameter_and_every_role_has_the_boundary() {
    let passed = &TEMPLATE["Resources"]["EKSNodeUpdateFunction"]["Properties"];
    for property in RolloutSpec::properties() {
        assert!(passed[property].to_string().contains("Ref"), "{property}");
    }
    for (name, role) in resources_of_type("AWS::IAM::Role") {
        let given = json!({"PermissionsBoundary": "fence", "IAMStackName": "iam"});
        assert_eq!(evaluate(&role["Properties"]["PermissionsBoundary"], &given), "fence", "{name}");
        assert_eq!(evaluate(&json!({"Condition": role["Condition"]}), &given), false, "{name}");
    }
}

#[test]
fn every_function_has_an_image_a_daily_call_and_the_imported_role() {
    let dockerfile = std::fs::read_to_string(repository().join("Dockerfile")).unwrap();
    let given = json!({"IAMStackName": "iam", "ImageRepository": "ecr/dataplane"});
    for (name, function) in resources_of_type("AWS::Serverless::Function") {
        let target = function["Metadata"]["DockerBuildTarget"].as_str().unwrap();
        assert!(dockerfile.contains(&format!("FROM runtime AS {target}\n")), "{name}");
        let image = if target == "nodeupdate" { "nodegroup" } else { target };
        assert_eq!(
            evaluate(&function["Properties"]["ImageUri"], &given),
            format!("ecr/dataplane/{image}:1.0.0")
        );
        let import = &function["Properties"]["Role"]["Fn::If"][2]["Fn::ImportValue"];
        assert_eq!(evaluate(import, &given), "iam-lambda-execution-role-arn");
        assert!(created_before("Daily").contains(name), "{name}");
    }
}

#[test]
fn sam_watches_for_as_long_as_the_stack_can_wait() {
    let config = std::fs::read_to_string(repository().join("samconfig.toml")).unwrap();
    let minutes =
        config.lines().find_map(|line| line.strip_prefix("max_wait_duration = ")).unwrap();
    assert!(minutes.parse::<u32>().unwrap() * 60 > LONGEST_WAIT_SECONDS + 3600);
}

#[test]
fn access_entries_are_made_by_default_but_never_for_an_imported_role() {
    for (access, imported, expected) in [
        (None, "", 3),
        (Some("none"), "", 0),
        (Some("manual"), "", 0),
        (Some("admin"), "", 3),
        (Some("admin"), "iam", 0),
    ] {
        let given = json!({"EksClusterName": "shop", "NodeEvents": "true", "ClusterAccess": access, "IAMStackName": imported});
        let is_on =
            |entry: &&Value| evaluate(&json!({"Condition": entry["Condition"]}), &given) == true;
        let entries: Vec<_> = resources_of_type("AWS::EKS::AccessEntry")
            .map(|(_, entry)| entry)
            .filter(is_on)
            .collect();
        assert_eq!(entries.len(), expected, "{given}");
        for entry in entries {
            assert_eq!(
                evaluate(&entry["Properties"]["AccessPolicies"], &given).is_array(),
                access == Some("admin")
            );
        }
    }
}

#[test]
fn in_a_vpc_the_first_request_has_two_minutes_and_no_delete_to_hang_on() {
    let check = &TEMPLATE["Resources"]["RouteCheck"];
    assert_eq!(
        (&check["Properties"]["ServiceTimeout"], &check["DeletionPolicy"]),
        (&json!(120), &json!("Retain"))
    );
    for (name, resource) in TEMPLATE["Resources"].as_object().unwrap() {
        let is_custom = resource["Type"].as_str().unwrap().starts_with("Custom::");
        assert!(
            !is_custom || name == "RouteCheck" || created_before(name).contains("RouteCheck"),
            "{name}"
        );
    }
}

/// The statements of a policy document that are in force.
fn statements(document: &Value, given: &Value) -> Vec<Value> {
    let in_force = |statement: &Value| match statement.get("Fn::If") {
        Some(choice) => choice
            [if evaluate(&json!({"Condition": choice[0]}), given) == true { 1 } else { 2 }]
        .clone(),
        None => statement.clone(),
    };
    document["Statement"].as_array().unwrap().iter().map(in_force).collect()
}

/// What the template's rules say against these parameters.
fn objections(given: &Value) -> String {
    let rules = TEMPLATE["Rules"].as_object().unwrap().values();
    let applied = rules.filter(|rule| evaluate(&rule["RuleCondition"], given) == true);
    let assertions = applied.flat_map(|rule| rule["Assertions"].as_array().unwrap());
    let broken = assertions.filter(|it| evaluate(&it["Assert"], given) == false);
    broken.map(|it| it["AssertDescription"].to_string()).collect()
}

#[test]
fn only_the_node_roles_that_are_named_can_be_passed() {
    let policy = &TEMPLATE["Resources"]["SelfManagedPolicy"]["Properties"]["PolicyDocument"];
    let passable = |scope: Option<&str>| {
        let given = json!({"NodeRoleScope": scope});
        let passing =
            statements(policy, &given).into_iter().find(|it| it["Action"] == "iam:PassRole");
        passing.map(|statement| evaluate(&statement["Resource"], &given))
    };
    assert_eq!([passable(None), passable(Some("*"))], [None, None]);
    assert_eq!(
        passable(Some("gpu,eks/shop-*")),
        Some(json!(["arn:*:iam::*:role/gpu", "arn:*:iam::*:role/eks/shop-*"]))
    );
    assert!(
        objections(&json!({"NodeRoleScope": "*", "GroupTag": "roll"}))
            .contains("Name the node roles")
    );
    assert_eq!(objections(&json!({"NodeRoleScope": "*", "EksNodeGroup": "workers"})), "");
}

#[test]
fn authmap_can_grant_access_only_in_a_stack_that_asks_for_it() {
    let policy =
        &TEMPLATE["Resources"]["AuthMapRole"]["Properties"]["Policies"][0]["PolicyDocument"];
    for (asked, expected) in [(None, false), (Some("true"), true)] {
        let given = json!({"EksClusterName": "shop", "ClusterAccess": "rbac", "AuthMap": asked});
        let writes =
            json!(statements(policy, &given)).to_string().contains("eks:CreateAccessEntry");
        let entry = json!({"Condition": TEMPLATE["Resources"]["AuthMapAccess"]["Condition"]});
        assert_eq!((writes, evaluate(&entry, &given)), (expected, json!(expected)));
    }
}

#[test]
fn a_patch_schedule_needs_groups() {
    let mut given = json!({"PatchSchedule": "cron(0 2 ? * SAT *)"});
    assert!(objections(&given).contains("no groups to patch"));
    given["EksNodeGroup"] = "workers".into();
    assert_eq!(objections(&given), "");
}

#[test]
fn the_proxys_url_is_hidden() {
    assert_eq!(TEMPLATE["Parameters"]["HttpsProxy"]["NoEcho"], true);
}

#[test]
fn the_defaults_are_the_codes_own_and_node_events_get_the_same_drain_settings() {
    use noderoll_core::{drain::Options, nodeevents::Settings};
    let variables =
        &TEMPLATE["Resources"]["NodeEventsFunction"]["Properties"]["Environment"]["Variables"];
    let drain = |given: Value| {
        let variable = |name: &str| evaluate(&variables[name], &given).as_str().map(str::to_owned);
        Settings::from_environment(variable).unwrap().drain
    };
    assert_eq!(drain(json!({"EksClusterName": "shop"})), Options::default());
    let changed =
        drain(json!({"EksClusterName": "shop", "BarePods": "evict", "EmptyDirPods": "wait"}));
    assert_eq!((changed.keep_bare_pods, changed.keep_empty_dir_pods), (false, true));
}
