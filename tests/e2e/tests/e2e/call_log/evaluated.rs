//! An IAM evaluator that we did not write judges our policies, with resources and conditions.

use super::{
    grants::{everything, policy_file, roles},
    permissions::FREE,
};
use noderoll_harness::{
    call_log::{self, CALLER, Entry},
    iam::{ACCOUNT, IamRequest},
    process::{REGION, command, repository, tool},
    stack::policies_of,
};
use serde_json::{Value, json};
use std::{collections::BTreeSet, io::Seek};

const IMPORTED: &str = "the imported role";
const OWN_TAG: &str = "aws:ResourceTag/kubernetes.io/cluster/shop";
const GROUP_TAG: &str = "aws:ResourceTag/aws:autoscaling:groupName";

#[derive(Debug, Clone)]
struct Case {
    /// A role's logical id, the imported role or the caller.
    who: &'static str,
    /// The `AutoScalingGroupScope` parameter.
    scope: String,
    action: String,
    resource: String,
    context: Value,
}

impl Case {
    fn policies(&self) -> Vec<Value> {
        let values = [
            ("CLUSTER", "shop"),
            ("STACK", "noderoll"),
            ("NODE_ROLE", "shop-nodes"),
            ("TARGET_GROUP", "web"),
            ("KUBECONFIG_SECRET", "kubeconfig"),
        ];
        let mut given = everything();
        given["AutoScalingGroupScope"] = json!(self.scope);
        match self.who {
            CALLER => vec![policy_file("caller-policy.json", &values)],
            IMPORTED => vec![policy_file("imported-role-policy.json", &values)],
            role => policies_of(role, &given),
        }
    }
}

/// The cases whose verdict is not `expected`.
fn surprises(cases: &[Case], expected: &str) -> Vec<String> {
    let simulation = |case: &Case| {
        let Case { action, resource, context, .. } = case;
        json!({"policies": case.policies(), "action": action, "resource": resource, "account": ACCOUNT, "context": context})
    };
    let mut input = tempfile::tempfile().unwrap();
    serde_json::to_writer(
        std::io::BufWriter::new(&mut input),
        &Vec::from_iter(cases.iter().map(simulation)),
    )
    .unwrap();
    input.rewind().unwrap();
    let mut judge = command(tool("node").unwrap());
    let output =
        judge.arg(repository().join(".tools/iam/judge.mjs")).stdin(input).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let verdicts: Vec<String> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(verdicts.len(), cases.len());
    let wrong = cases.iter().zip(verdicts).filter(|(_, verdict)| verdict != expected);
    wrong.map(|(case, verdict)| format!("{verdict}: {case:?}")).collect()
}

/// Each test has its own cluster, table and queue, which stand for those of the one stack here.
fn in_this_stack(resource: &str) -> String {
    let Some((start, name)) = resource.split_once(&format!(":{ACCOUNT}:")) else {
        return resource.to_owned();
    };
    let name = match (start.split(':').nth(2), &name.split('/').collect::<Vec<_>>()[..]) {
        (Some("eks"), [kind, _, rest @ ..]) => [&[*kind, "shop"], rest].concat().join("/"),
        (Some("dynamodb"), _) => "table/noderoll-Rollouts-id".to_owned(),
        (Some("sqs"), _) => "noderoll-EventQueue-id".to_owned(),
        (Some("secretsmanager"), _) => "secret:kubeconfig-id".to_owned(),
        (Some("events"), ["rule", "tick"]) => "rule/noderoll-upgrade-event".to_owned(),
        (_, ["stack", ..]) => "stack/noderoll/id".to_owned(),
        (_, ["targetgroup", ..]) => "targetgroup/web/id".to_owned(),
        _ => name.to_owned(),
    };
    format!("{start}:{ACCOUNT}:{name}")
}

#[test]
#[ignore = "reads the call log"]
fn every_role_allows_every_request_that_was_made_in_its_name() {
    let (roles, mut cases, mut judged) = (roles(), Vec::new(), BTreeSet::new());
    for entry in call_log::read().unwrap() {
        let Entry::Aws { function, action, request: Some(IamRequest { resource, context }) } =
            entry
        else {
            continue;
        };
        let (who, resource) =
            (roles.get(&function).copied().unwrap_or(CALLER), in_this_stack(&resource));
        // The evaluator cannot judge a public SSM parameter, whose ARN has no account.
        let is_public = resource.contains("::parameter/aws/service/");
        if action == FREE || is_public || !judged.insert((who, action.clone(), resource.clone())) {
            continue;
        }
        let group = resource.split_once("autoScalingGroupName/").map_or("workers", |it| it.1);
        let (scope, mut context) = (format!("other,{group}"), json!(context));
        (context[OWN_TAG], context[GROUP_TAG]) = (json!("owned"), json!(group));
        let case = Case { who, scope: String::new(), action, resource, context };
        cases.extend((who != CALLER).then(|| Case { who: IMPORTED, ..case.clone() }));
        cases.extend([Case { scope, ..case.clone() }, case]);
    }
    let heard: BTreeSet<&str> = judged.iter().map(|(who, ..)| *who).collect();
    assert_eq!(heard, roles.into_values().chain([CALLER]).collect());
    println!("{} distinct requests", judged.len());
    assert_eq!(surprises(&cases, "Allowed"), [] as [String; 0]);
}

fn cases_for(who: &[&'static str], requests: &[(&str, &str, Value)]) -> Vec<Case> {
    let mut cases = Vec::new();
    for (action, resource, context) in requests {
        let (service, name) = resource.split_once(' ').unwrap();
        let region = if matches!(service, "iam") { "" } else { REGION };
        let (resource, mut context) =
            (format!("arn:aws:{service}:{region}:{ACCOUNT}:{name}"), context.clone());
        context["aws:RequestedRegion"] = json!(REGION);
        for (who, scope) in who.iter().flat_map(|who| [(*who, ""), (*who, "workers,gpu-*")]) {
            let (action, resource, context) =
                ((*action).to_owned(), resource.clone(), context.clone());
            cases.push(Case { who, scope: scope.to_owned(), action, resource, context });
        }
    }
    cases
}

fn launch(via_aws: &str) -> Value {
    let template = format!("arn:aws:ec2:{REGION}:{ACCOUNT}:launch-template/lt-1");
    json!({"ec2:LaunchTemplate": template, "aws:ViaAWSService": via_aws})
}

#[test]
fn what_aws_checks_in_our_name_is_allowed() {
    let via_aws = json!({"aws:ViaAWSService": "true"});
    let requests = [
        ("ec2:RunInstances", "ec2 instance/i-1", launch("true")),
        ("ec2:RunInstances", "ec2 subnet/subnet-1", launch("true")),
        ("ec2:RunInstances", "ec2 secondary-subnet/ss-1", via_aws.clone()),
        ("ec2:RunInstances", "ec2 secondary-interface/si-1", via_aws.clone()),
        ("ec2:CreateTags", "ec2 instance/i-1", json!({"ec2:CreateAction": "RunInstances"})),
        ("iam:GetRole", "iam role/shop-nodes", via_aws),
        (
            "iam:PassRole",
            "iam role/shop-nodes",
            json!({"iam:PassedToService": "ec2.amazonaws.com"}),
        ),
        ("iam:PassRole", "iam role/vpc-cni", json!({"iam:PassedToService": "eks.amazonaws.com"})),
        // The tests end a warm pool's instance only on the model.
        (
            "ec2:TerminateInstances",
            "ec2 instance/i-1",
            json!({OWN_TAG: "owned", GROUP_TAG: "gpu-a"}),
        ),
    ];
    let cases = cases_for(&["StatusRole", IMPORTED, CALLER], &requests);
    assert_eq!(surprises(&cases, "Allowed"), [] as [String; 0]);
}

#[test]
fn no_role_may_do_any_of_these() {
    const THEIRS: &str = "autoscaling autoScalingGroup:id:autoScalingGroupName/theirs";
    let theirs =
        json!({"aws:ResourceTag/kubernetes.io/cluster/other": "owned", GROUP_TAG: "theirs"});
    let none = || json!({});
    let requests = [
        ("ec2:RunInstances", "ec2 instance/i-1", launch("false")),
        ("ec2:RunInstances", "ec2 instance/i-1", json!({"aws:ViaAWSService": "true"})),
        ("ec2:CreateTags", "ec2 instance/i-1", none()),
        ("ec2:CreateLaunchTemplateVersion", "ec2 launch-template/lt-1", none()),
        ("ec2:TerminateInstances", "ec2 instance/i-1", theirs.clone()),
        ("ec2:TerminateInstances", "ec2 instance/i-1", json!({OWN_TAG: "owned"})),
        ("autoscaling:TerminateInstanceInAutoScalingGroup", THEIRS, theirs.clone()),
        ("autoscaling:UpdateAutoScalingGroup", THEIRS, theirs.clone()),
        ("autoscaling:CompleteLifecycleAction", THEIRS, theirs),
        (
            "autoscaling:DeleteAutoScalingGroup",
            &THEIRS.replace("theirs", "workers"),
            json!({OWN_TAG: "owned"}),
        ),
        ("eks:CreateAccessEntry", "eks cluster/other", none()),
        ("eks:AssociateAccessPolicy", "eks access-entry/other/role/1/name/id", none()),
        ("eks:UpdateNodegroupVersion", "eks nodegroup/other/workers/id", none()),
        ("eks:DeleteNodegroup", "eks nodegroup/shop/workers/id", none()),
        ("eks:UpdateClusterConfig", "eks cluster/shop", none()),
        ("eks:UpdateClusterVersion", "eks cluster/other", none()),
        ("eks:UpdateAddon", "eks addon/other/coredns/id", none()),
        (
            "iam:PassRole",
            "iam role/admin",
            json!({"iam:PassedToService": "pods.eks.amazonaws.com"}),
        ),
        ("iam:PassRole", "iam role/admin", json!({"iam:PassedToService": "ec2.amazonaws.com"})),
        (
            "iam:PassRole",
            "iam role/shop-nodes",
            json!({"iam:PassedToService": "lambda.amazonaws.com"}),
        ),
        ("iam:AttachRolePolicy", "iam role/shop-nodes", none()),
        ("sts:AssumeRole", "iam role/admin", none()),
        ("ssm:GetParameter", "ssm parameter/shop/password", none()),
        ("ssm:GetParameters", "ssm parameter/shop/password", json!({"aws:ViaAWSService": "false"})),
        ("secretsmanager:GetSecretValue", "secretsmanager secret:password-id", none()),
        ("dynamodb:PutItem", "dynamodb table/other-Rollouts-id", none()),
        ("events:DisableRule", "events rule/other-upgrade-event", none()),
        ("events:PutEvents", "events event-bus/default", json!({"events:source": "shop"})),
        ("sqs:ReceiveMessage", "sqs orders", none()),
        ("lambda:InvokeFunction", "lambda function:noderoll-authmap", none()),
    ];
    let everyone: BTreeSet<&str> = roles().into_values().chain([IMPORTED, CALLER]).collect();
    let mut cases = cases_for(&Vec::from_iter(everyone), &requests);
    let admin = [("eks:CreateAccessEntry", "eks cluster/shop", none())];
    cases.extend(cases_for(
        &["NodeUpdateRole", "StatusRole", "NodeEventsRole", "RegistrarRole", CALLER],
        &admin,
    ));
    assert_eq!(surprises(&cases, "ImplicitlyDenied"), [] as [String; 0]);
}
