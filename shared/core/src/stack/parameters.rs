//! The stack's parameters for a cluster as it is now, chosen so that deploying them moves no node.

use crate::{GroupName, TemplateVersion, fleet::AuthenticationMode, rollout::MOST_GROUPS};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// The names must fit one IAM policy. Past this, the cluster's tag is the scope.
const MOST_SCOPE_BYTES: usize = 4000;
/// A name stands twice in that policy, once within an ARN.
const ARN_BYTES: usize = 70;
const MOST_PARAMETER_BYTES: usize = 4096;

pub struct FoundGroup {
    pub name: GroupName,
    /// Of its launch template.
    pub version: Option<TemplateVersion>,
    /// Why a deploy that named it would move nodes, or be refused.
    pub obstacle: Option<String>,
    /// The ARNs of a self-managed group's node roles.
    pub roles: BTreeSet<String>,
}

impl FoundGroup {
    /// As the lists of groups take it. An alias is left as it is, since a number would replace it.
    pub fn entry(&self) -> String {
        match self.version {
            Some(TemplateVersion::Number(number)) => format!("{}:{number}", self.name.name()),
            _ => self.name.name().to_owned(),
        }
    }
}

/// How the cluster's API is reached.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Endpoint {
    /// From any address, and so from a function outside the VPC.
    pub is_open: bool,
    pub is_private: bool,
    /// The cluster's own, whose members may reach the API.
    pub security_group: Option<String>,
    pub subnets: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Parameters {
    pub parameters: BTreeMap<&'static str, String>,
    /// What is left for a person to do or to know.
    pub notes: Vec<String>,
}

impl Parameters {
    pub fn new(cluster: &str, mode: AuthenticationMode, groups: &[FoundGroup]) -> Self {
        let mut all = Self::default();
        all.set("EksClusterName", [cluster]);
        let has_entries = mode != AuthenticationMode::ConfigMap;
        all.set("ClusterAccess", [if has_entries { "rbac" } else { "manual" }]);
        let note = if has_entries {
            "Before the deploy, run: kubectl apply -f rbac.yaml"
        } else {
            "This cluster uses only aws-auth. Apply rbac.yaml, and after the deploy map the \
             functions' roles as docs/access.md says."
        };
        all.notes.push(note.to_owned());
        all.name_groups(groups);
        all.limit_scopes(groups);
        all
    }

    fn set<T: AsRef<str>>(&mut self, name: &'static str, values: impl IntoIterator<Item = T>) {
        let values: Vec<String> = values.into_iter().map(|it| it.as_ref().to_owned()).collect();
        self.parameters.extend((!values.is_empty()).then(|| (name, values.join(","))));
    }

    fn name_groups(&mut self, groups: &[FoundGroup]) {
        let (mut managed, mut own, mut bytes) = (Vec::new(), Vec::new(), 0);
        for group in groups {
            let entry = group.entry();
            let is_full = managed.len() + own.len() == MOST_GROUPS
                || bytes + entry.len() > MOST_PARAMETER_BYTES;
            let obstacle = match &group.obstacle {
                _ if entry.contains(',') => "A list cannot hold its comma, so use GroupTag.",
                Some(obstacle) => obstacle,
                None if is_full => "One stack names no more.",
                None => {
                    bytes += entry.len() + 1;
                    let is_managed = matches!(group.name, GroupName::Managed(_));
                    if is_managed { &mut managed } else { &mut own }.push(entry);
                    continue;
                }
            };
            self.notes.push(format!("{} is left out. {obstacle}", group.name));
        }
        self.set("EksNodeGroup", managed);
        self.set("AutoScalingGroups", own);
    }

    /// They cover the groups that are left out too, so that naming one later is enough.
    fn limit_scopes(&mut self, groups: &[FoundGroup]) {
        let own = || groups.iter().filter(|it| matches!(it.name, GroupName::SelfManaged(_)));
        let names: Vec<&str> = own().map(|group| group.name.name()).collect();
        let is_exact = names.iter().all(|name| !name.contains([',', '*', '?']));
        if is_exact
            && names.iter().map(|name| 2 * name.len() + ARN_BYTES).sum::<usize>()
                <= MOST_SCOPE_BYTES
        {
            self.set("AutoScalingGroupScope", names);
        }
        let roles = own().flat_map(|group| &group.roles);
        let roles: BTreeSet<&str> =
            roles.filter_map(|arn| Some(arn.split_once(":role/")?.1)).collect();
        self.set("NodeRoleScope", roles);
        for group in own().filter(|group| group.roles.is_empty() && group.version.is_some()) {
            self.notes.push(format!(
                "No instance of {} shows its role. Add that to NodeRoleScope.",
                group.name
            ));
        }
    }

    /// `private_subnets` are ids with their zones, the best first.
    pub fn reach(&mut self, endpoint: &Endpoint, private_subnets: &[(String, String)]) {
        let by_zone: BTreeMap<_, _> =
            private_subnets.iter().rev().map(|(id, zone)| (zone, id)).collect();
        let note = match &endpoint.security_group {
            _ if endpoint.is_open => return,
            _ if !endpoint.is_private => {
                "The API takes only listed addresses, and the functions have no fixed one. \
                 Turn on its private endpoint and run this again, or set SubnetIds behind a NAT \
                 gateway that is listed."
            }
            Some(group) if !by_zone.is_empty() => {
                self.set("SubnetIds", by_zone.into_values());
                self.set("SecurityGroupIds", [group]);
                "The functions must run in the VPC. Their subnets need a NAT gateway, or the \
                 endpoints that docs/deploy.md lists."
            }
            _ => {
                "The functions must run in the VPC, and no private subnet or security group was \
                 found. Set SubnetIds and SecurityGroupIds as docs/deploy.md says."
            }
        };
        self.notes.push(note.to_owned());
    }
}
