//! Whether the stack lets us pass a group's node role to EC2, as changing its template needs.

use crate::{Code, Finding, GroupName, some_of};
use std::collections::BTreeSet;
use wildmatch::WildMatch;

/// `scope` is the `NodeRoleScope` parameter. `roles` are the ARNs that the group's instances have.
pub fn unnamed_node_roles(
    scope: &str,
    group: &GroupName,
    roles: &BTreeSet<String>,
) -> Option<Finding> {
    let patterns: Vec<&str> = scope.split(',').filter(|it| !matches!(*it, "" | "*")).collect();
    let names = roles.iter().filter_map(|arn| Some(arn.split_once(":role/")?.1));
    let missing: Vec<&str> =
        names.filter(|name| !patterns.iter().any(|it| WildMatch::new(it).matches(name))).collect();
    let fix = match (&missing[..], &patterns[..]) {
        ([], []) => "Deploy with NodeRoleScope set to the name of the role in its launch template."
            .to_owned(),
        ([], _) => return None,
        _ => format!("Deploy with NodeRoleScope={}", [&patterns[..], &missing].concat().join(",")),
    };
    let role = if missing.is_empty() { "its node role".to_owned() } else { some_of(&missing, 3) };
    let message = format!(
        "AWS lets noderoll set the template version of {group} only if the stack names {role}."
    );
    let roles = missing.iter().map(|name| format!("Role/{name}"));
    Some(
        Finding::blocker(Code::NodeRoleNotNamed, message, fix)
            .about([group.to_string()])
            .about(roles),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fix(scope: &str, roles: &[&str]) -> Option<String> {
        let roles = roles.iter().map(|name| format!("arn:aws:iam::111122223333:role/{name}"));
        unnamed_node_roles(scope, &GroupName::SelfManaged("a".into()), &roles.collect())
            .map(|it| it.fix)
    }

    #[test]
    fn the_fix_keeps_the_roles_that_are_named_and_adds_the_missing_one_with_its_path() {
        assert_eq!(fix("gpu,eks/shop-*", &["eks/shop-nodes", "gpu"]), None);
        assert_eq!(
            fix("gpu", &["eks/nodes", "gpu"]).unwrap(),
            "Deploy with NodeRoleScope=gpu,eks/nodes"
        );
    }

    #[test]
    fn a_lone_wildcard_names_no_role() {
        assert_eq!(fix("*", &["nodes"]).unwrap(), "Deploy with NodeRoleScope=nodes");
        assert!(fix("*", &[]).is_some() && fix("nodes", &[]).is_none());
    }
}
