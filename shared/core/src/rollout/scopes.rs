//! Whether the stack's policies let us change a self-managed group, and pass its node role to EC2.

use crate::{Code, Finding, GroupName, fleet::ScalingGroup, ownership::cluster_tag, some_of};
use std::collections::BTreeSet;
use wildmatch::WildMatch;

/// `scope` is the `AutoScalingGroupScope` parameter. Without one, the tag of `cluster` decides.
pub fn group_out_of_scope(scope: &str, cluster: &str, group: &ScalingGroup) -> Option<Finding> {
    let (name, tag) = (&group.name, cluster_tag(cluster));
    let (allowed, fix) = match scope {
        "" if group.tags.contains_key(&tag) => return None,
        "" => (
            format!("have the tag {tag}"),
            format!("Tag the group, or deploy with AutoScalingGroupScope={name}"),
        ),
        _ if scope.split(',').any(|pattern| WildMatch::new(pattern).matches(name)) => return None,
        _ => {
            (format!("match {scope}"), format!("Deploy with AutoScalingGroupScope={scope},{name}"))
        }
    };
    let subject = GroupName::SelfManaged(name.clone()).to_string();
    let message =
        format!("The stack may change only groups that {allowed}, and {subject} does not.");
    Some(Finding::blocker(Code::GroupNotInScope, message, fix).about([subject]))
}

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
    fn a_group_needs_its_name_in_the_scope_or_else_the_clusters_tag() {
        let tags = [(cluster_tag("shop"), "owned".to_owned())].into();
        let group = ScalingGroup { name: "gpu-a".into(), tags, ..ScalingGroup::default() };
        let fix = |scope, cluster| group_out_of_scope(scope, cluster, &group).map(|it| it.fix);
        assert_eq!((fix("", "shop"), fix("web,gpu-*", "other")), (None, None));
        assert!(fix("", "other").unwrap().starts_with("Tag the group"));
        assert_eq!(fix("web", "shop").unwrap(), "Deploy with AutoScalingGroupScope=web,gpu-a");
    }

    #[test]
    fn a_lone_wildcard_names_no_role() {
        assert_eq!(fix("*", &["nodes"]).unwrap(), "Deploy with NodeRoleScope=nodes");
        assert!(fix("*", &[]).is_some() && fix("nodes", &[]).is_none());
    }
}
