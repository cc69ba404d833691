//! What `template.yaml` promises, read from the file itself.

use noderoll_core::{
    rollout::RolloutSpec,
    stack::{LINK_SECONDS, LONGEST_WAIT_SECONDS, NodeUpdate},
};
use noderoll_harness::{
    process::repository,
    stack::{TEMPLATE, evaluate, policies_of},
};
use serde_json::{Value, json};
use std::collections::BTreeSet;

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
        "NamedGroupsPolicy",
        "TaggedGroupsPolicy",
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
        assert!(
            dockerfile
                .contains(&format!("FROM runtime AS {target}\nENV NODEROLL_FUNCTION={target}\n")),
            "{name}"
        );
        let image = if target == "nodeupdate" { "nodegroup" } else { target };
        assert_eq!(
            evaluate(&function["Properties"]["ImageUri"], &given),
            format!("ecr/dataplane/{image}:2.0.0")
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
fn the_first_request_has_two_minutes_and_no_delete_to_hang_on() {
    let check = &TEMPLATE["Resources"]["RouteCheck"];
    assert!(check["Condition"].is_null(), "an image can fail to start outside a VPC too");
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

fn statements(role: &str, given: &Value) -> Vec<Value> {
    let documents = policies_of(role, given).into_iter();
    documents.flat_map(|document| document["Statement"].as_array().unwrap().clone()).collect()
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
    let passable = |scope: Option<&str>| {
        let all = statements("StatusRole", &json!({"NodeRoleScope": scope, "GroupTag": "roll"}));
        all.into_iter().find(|it| it["Action"] == "iam:PassRole").map(|it| it["Resource"].clone())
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
    for (asked, expected) in [(None, false), (Some("true"), true)] {
        let given = json!({"EksClusterName": "shop", "ClusterAccess": "rbac", "AuthMap": asked});
        let writes =
            json!(statements("AuthMapRole", &given)).to_string().contains("eks:CreateAccessEntry");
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
    let own =
        &TEMPLATE["Resources"]["NodeEventsFunction"]["Properties"]["Environment"]["Variables"];
    let global = &TEMPLATE["Globals"]["Function"]["Environment"]["Variables"];
    let drain = |given: Value| {
        let variable = |name: &str| {
            evaluate(own.get(name).unwrap_or(&global[name]), &given).as_str().map(str::to_owned)
        };
        Settings::from_environment(variable).unwrap().drain
    };
    assert_eq!(drain(json!({"EksClusterName": "shop"})), Options::default());
    let changed =
        drain(json!({"EksClusterName": "shop", "BarePods": "evict", "EmptyDirPods": "wait"}));
    assert_eq!((changed.keep_bare_pods, changed.keep_empty_dir_pods), (false, true));
}

#[test]
fn the_chain_follows_every_wait_condition_outlasts_the_rollout_and_ends() {
    let (mut before, mut seconds) = ("EKSNodeUpdateFunction".to_owned(), 0);
    let count = resources_of_type("Custom::RolloutWait").count();
    for number in 1..=count {
        let name = format!("RolloutWait{number}");
        let link = &TEMPLATE["Resources"][&name]["Properties"];
        assert_eq!(link["Rollout"], json!({"Fn::GetAtt": [before, "Pending"]}));
        assert_eq!(link["HandOnSeconds"], json!((number < count).then_some(LINK_SECONDS)));
        (before, seconds) = (name, seconds + LINK_SECONDS);
    }
    assert!(seconds > LONGEST_WAIT_SECONDS);
    let first = created_before("RolloutWait1");
    assert!(resources_of_type("AWS::CloudFormation::WaitCondition").all(|it| first.contains(it.0)));
}

#[test]
fn self_managed_groups_need_a_scope_or_a_clusters_name() {
    assert!(objections(&json!({"GroupTag": "roll"})).contains("KubernetesClusterName"));
    for limit in ["EksClusterName", "KubernetesClusterName", "AutoScalingGroupScope"] {
        assert_eq!(objections(&json!({"GroupTag": "roll", limit: "shop"})), "");
    }
}

#[test]
fn the_consoles_form_places_and_labels_every_parameter_once() {
    let form = &TEMPLATE["Metadata"]["AWS::CloudFormation::Interface"];
    let groups = form["ParameterGroups"].as_array().unwrap();
    let placed = groups.iter().flat_map(|group| group["Parameters"].as_array().unwrap());
    let mut placed: Vec<&str> = placed.map(|name| name.as_str().unwrap()).collect();
    assert_eq!(placed[..2], ["EksClusterName", "EksNodeGroup"]);
    placed.sort_unstable();
    let names = |map: &'static Value| {
        Vec::from_iter(map.as_object().unwrap().keys().collect::<BTreeSet<_>>())
    };
    assert_eq!(placed, names(&TEMPLATE["Parameters"]));
    assert_eq!(placed, names(&form["ParameterLabels"]));
}

#[test]
fn the_form_takes_the_numbers_that_the_function_takes() {
    let numeric = RolloutSpec::properties().into_iter();
    for name in numeric.filter(|it| it.ends_with("Seconds") || it.starts_with("Max")) {
        let pattern = TEMPLATE["Parameters"][name]["AllowedPattern"].as_str().expect(name);
        let pattern = regex_lite::Regex::new(&format!("^(?:{pattern})$")).unwrap();
        let numbers =
            (0..=44_000).step_by(100).chain([1, 9999, 43_199, 43_201]).map(|it| it.to_string());
        for value in
            numbers.chain(["", "-1", "1.5", "5m", "25%", "100%", "101%"].map(str::to_owned))
        {
            let properties = json!({"ClusterName": "shop", "NodeGroups": "a", name: value});
            assert_eq!(
                pattern.is_match(&value),
                NodeUpdate::read(&properties).is_ok(),
                "{name}={value}"
            );
        }
    }
}
