//! The three ways to lock someone out.

use super::{
    Grant, Right,
    entries::CLUSTER_ADMIN,
    grant::{MASTERS, NODES, WINDOWS_PROXY},
};
use crate::{Code, Finding, Severity, kube::Node, some_of};
use std::collections::{BTreeMap, BTreeSet};

/// The group that `rbac.yaml` lets edit aws-auth.
const OUR_GROUP: &str = "noderoll-authmap";

/// What only a change that takes something away needs to know.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Facts {
    /// `None` if the bindings could not be listed. Then any group might be of admins.
    pub admins: Option<Admins>,
    /// `None` if they were not listed.
    pub nodes: Option<Vec<RunningNode>>,
    /// Why something could not be looked up.
    pub gap: Option<String>,
    /// A snapshot may lack anything, so what it leaves open is reported and does not block.
    pub from_snapshot: bool,
}

/// The subjects bound to `cluster-admin`, beside `system:masters`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Admins {
    pub groups: BTreeSet<String>,
    pub users: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunningNode {
    pub name: String,
    pub instance: Option<String>,
    pub fargate: bool,
    pub windows: bool,
    /// A `Principal::key`. A node whose role is unknown might use any.
    pub role: Option<String>,
}

/// What each principal gets in the end, by `Principal::key`.
pub(super) type Access = BTreeMap<String, Grant>;

impl Facts {
    fn why(&self) -> String {
        self.gap.as_ref().map(|gap| format!(" ({gap})")).unwrap_or_default()
    }
}

impl RunningNode {
    /// Without its role.
    pub fn of(node: &Node) -> Self {
        Self {
            name: node.meta.name.to_string(),
            instance: node.instance_id().map(str::to_owned),
            fargate: node.meta.labels.get("eks.amazonaws.com/compute-type") == Some("fargate"),
            windows: &*node.os == "windows",
            role: None,
        }
    }
}

impl Admins {
    fn include(&self, grant: &Grant) -> bool {
        let by_right = |right: &Right| match right {
            Right::Group(name) => name == MASTERS || self.groups.contains(name),
            Right::Policy { policy, namespace } => {
                namespace.is_none() && policy.rsplit('/').next() == Some(CLUSTER_ADMIN)
            }
        };
        grant.rights.iter().any(by_right)
            || grant.username.as_ref().is_some_and(|name| self.users.contains(name))
    }
}

pub(super) fn losers<'a>(
    before: &'a Access,
    after: &'a Access,
) -> impl Iterator<Item = (&'a String, &'a Grant)> {
    before.iter().filter(|(key, had)| after.get(*key).is_none_or(|has| !has.includes(had)))
}

/// Each refusal, with the principal whose change causes it.
pub(super) fn refusals(
    before: &Access,
    after: &Access,
    own_role: Option<&str>,
    facts: &Facts,
) -> Vec<(String, Finding)> {
    let nothing = Grant::default();
    let admins = facts.admins.clone().unwrap_or_default();
    // Nobody can sign in as our role or as a service's.
    let is_person = |key: &str| Some(key) != own_role && !key.contains(":role/awsservicerolefor");
    let might_be_admin = |grant: &Grant| {
        let in_groups = grant.groups().next().is_some() && !grant.has_group(NODES);
        admins.include(grant) || (facts.admins.is_none() && in_groups)
    };
    let mut admin_remains = after.iter().any(|(key, has)| is_person(key) && admins.include(has));
    let mut refusals = Vec::new();
    for (key, had) in losers(before, after) {
        let has = after.get(key).unwrap_or(&nothing);
        let mut refuse = |finding| refusals.push((key.clone(), finding));
        if !admin_remains && is_person(key) && might_be_admin(had) {
            admin_remains = admins.include(had);
            let is = if admin_remains { "is" } else { "may be" };
            let why = if admin_remains { String::new() } else { facts.why() };
            refuse(Finding::blocker(
                Code::LastAdmin,
                format!("{key} {is} the cluster's last mapped admin{why}."),
                "Map another admin first.",
            ));
        }
        if Some(key.as_str()) == own_role && !admins.include(has) && !has.has_group(OUR_GROUP) {
            refuse(Finding::blocker(
                Code::OwnAccess,
                format!("{key} is this function's own role, and would lose its access."),
                format!("Keep it in the group {OUR_GROUP}, or remove it by hand."),
            ));
        }
        if let Some(finding) = strands_nodes(key, before, has, facts) {
            refuse(finding);
        }
    }
    refusals
}

fn strands_nodes(key: &str, before: &Access, has: &Grant, facts: &Facts) -> Option<Finding> {
    let had = before.get(key)?;
    let lost = |group: &str| had.has_group(group) && !has.has_group(group);
    let needed = [NODES, "system:bootstrappers", "system:node-proxier"];
    let all_lose = had.username != has.username || needed.into_iter().any(lost);
    if !had.has_group(NODES) || !(all_lose || lost(WINDOWS_PROXY)) {
        return None;
    }
    let (mut certain, mut possible) = (Vec::new(), Vec::new());
    let node_roles: Vec<&Grant> = before.values().filter(|grant| grant.has_group(NODES)).collect();
    for node in facts.nodes.iter().flatten().filter(|node| all_lose || node.windows) {
        let is_only_choice =
            || node_roles.iter().filter(|grant| could_use(node, grant)).count() == 1;
        match &node.role {
            Some(role) if role == key => certain.push(&node.name),
            None if could_use(node, had) && is_only_choice() => certain.push(&node.name),
            None if could_use(node, had) => possible.push(&node.name),
            _ => {}
        }
    }
    let finding = if !certain.is_empty() {
        let message = format!("Running nodes need the mapping of {key}: {}.", some_of(&certain, 3));
        Finding::blocker(Code::RoleInUse, message, "Remove those nodes first.")
    } else if !possible.is_empty() || facts.nodes.is_none() {
        let who = if possible.is_empty() { "any node".to_owned() } else { some_of(&possible, 3) };
        let why = facts.why();
        Finding::new(
            if facts.from_snapshot { Severity::Warning } else { Severity::Blocker },
            Code::RoleMaybeInUse,
            format!("The mapping of {key} may be in use: the role of {who} is not known{why}."),
            "Remove those nodes first, or check and then change the mapping by hand.",
        )
    } else {
        return None;
    };
    Some(finding.about(certain.iter().chain(&possible).take(20).map(|name| format!("Node/{name}"))))
}

/// Fargate and hybrid nodes are named after their session, and EC2 nodes after their instance.
fn could_use(node: &RunningNode, grant: &Grant) -> bool {
    let by_session = grant.username.as_ref().is_some_and(|name| name.contains("{{SessionName"));
    if node.fargate { by_session } else { !by_session || node.instance.is_none() }
}
