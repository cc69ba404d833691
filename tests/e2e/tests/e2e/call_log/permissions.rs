//! The calls that the other tests recorded, against what we ship.
//!
//! Those that read the call log are marked `ignore` only to order them: `scripts/test` runs them last.

use super::grants::{self, Actions};
use noderoll_harness::{
    call_log::{self, CALLER, Entry},
    stack::policies_of,
};
use std::collections::BTreeSet;

/// It needs no permission.
pub const FREE: &str = "sts:GetCallerIdentity";
/// AWS uses or checks these on a function's behalf, so no test can see them called.
const USED_BY_AWS: [&str; 15] = [
    "iam:GetRole",
    "kms:Decrypt",
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:UnassignPrivateIpAddresses",
    "logs:CreateLogStream",
    "logs:PutLogEvents",
    "sqs:DeleteMessage",
    "sqs:ReceiveMessage",
    "ec2:CreateTags",
    "ec2:RunInstances",
    "iam:PassRole",
    "ssm:GetParameters",
];

fn aws_calls() -> BTreeSet<(String, String)> {
    let call = |entry| match entry {
        Entry::Aws { function, action, .. }
            if !USED_BY_AWS.contains(&action.as_str()) && action != FREE =>
        {
            Some((function, action))
        }
        _ => None,
    };
    call_log::read().unwrap().into_iter().filter_map(call).collect()
}

#[test]
#[ignore = "reads the call log"]
fn each_functions_role_allows_every_call_that_it_made() {
    let granted = grants::by_function();
    let lacking: Vec<_> = aws_calls()
        .into_iter()
        .filter(|(function, action)| !granted[function].contains(action))
        .collect();
    assert_eq!(lacking, []);
}

#[test]
#[ignore = "reads the call log"]
fn no_action_is_granted_that_nothing_uses() {
    let used: Actions = aws_calls()
        .into_iter()
        .map(|(_, action)| action)
        .chain(USED_BY_AWS.map(str::to_owned))
        .collect();
    let granted: Actions = grants::by_function().into_values().flatten().collect();
    assert_eq!(granted.difference(&used).collect::<Vec<_>>(), [] as [&String; 0]);
}

#[test]
#[ignore = "reads the call log"]
fn the_shipped_rbac_is_exactly_what_was_asked_of_kubernetes() {
    let call = |entry| match entry {
        Entry::Kubernetes { group, verb, resource } => Some([group, verb, resource]),
        _ => None,
    };
    let used: BTreeSet<_> = call_log::read().unwrap().into_iter().filter_map(call).collect();
    assert_eq!(used, grants::rbac());
}

#[test]
#[ignore = "reads the call log"]
fn no_log_answer_output_or_event_held_a_signed_url_or_a_token() {
    let inspected = call_log::read()
        .unwrap()
        .into_iter()
        .filter(|entry| matches!(entry, Entry::Inspected { .. }));
    assert_eq!(inspected.collect::<Vec<_>>(), [Entry::Inspected { leak: None }]);
}

#[test]
fn a_stack_may_change_the_clusters_version_only_if_it_names_one() {
    for (version, is_granted) in [("", false), ("1.34", true)] {
        let mut given = grants::everything();
        given["ClusterVersion"] = version.into();
        let actions = grants::actions(&policies_of("StatusRole", &given).into());
        assert_eq!(
            ["eks:UpdateClusterVersion", "eks:UpdateAddon"].map(|it| actions.contains(it)),
            [is_granted; 2]
        );
    }
}

#[test]
fn the_imported_roles_policy_has_what_the_stacks_own_roles_have() {
    let shipped = grants::actions(&grants::policy_file("imported-role-policy.json", &[]));
    let roles = grants::by_function().into_iter().filter(|(function, _)| function != CALLER);
    let own: Actions = roles.flat_map(|(_, actions)| actions).collect();
    assert_eq!(shipped.symmetric_difference(&own).collect::<Vec<_>>(), [] as [&String; 0]);
    assert!(own.iter().all(|action| !action.contains('*')));
}
