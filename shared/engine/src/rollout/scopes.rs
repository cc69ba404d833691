//! Refuses, before anything changes, the self-managed groups that our own role could not roll.

use crate::SAMPLED_INSTANCES;
use noderoll_core::{
    Finding, GroupName,
    fleet::ScalingGroup,
    rollout::{Plan, group_out_of_scope, unnamed_node_roles},
};
use noderoll_ports::{Call, access::InstanceRoles};
use std::{collections::BTreeSet, sync::Arc};

/// The stack's parameters that limit its roles.
#[derive(Clone)]
pub struct Scopes {
    pub node_roles: String,
    pub groups: String,
    pub cluster: String,
    pub roles: Arc<dyn InstanceRoles>,
}

impl Scopes {
    pub(super) async fn check(&self, plan: &Plan) -> Call<Vec<Finding>> {
        let mut findings = Vec::new();
        for (step, planned) in plan.steps.iter().zip(&plan.groups) {
            if let Some(destination) = &planned.destination {
                // A move protects the instances of managed groups too, and launches from no new template.
                let groups = planned.scaling_groups.iter().chain(&destination.group.scaling_group);
                findings.extend(
                    groups.filter_map(|it| group_out_of_scope(&self.groups, &self.cluster, it)),
                );
            }
            let (GroupName::SelfManaged(_), [group]) = (&step.group, &planned.scaling_groups[..])
            else {
                continue;
            };
            findings.extend(group_out_of_scope(&self.groups, &self.cluster, group));
            if step.target.template_version.is_some() {
                let roles = node_roles(&*self.roles, group).await?;
                findings.extend(unnamed_node_roles(&self.node_roles, &step.group, &roles));
            }
        }
        Ok(findings)
    }
}

/// The ARNs that a sample of the group's instances have.
pub async fn node_roles(roles: &dyn InstanceRoles, group: &ScalingGroup) -> Call<BTreeSet<String>> {
    let sample = group.members.iter().take(SAMPLED_INSTANCES);
    let ids: Vec<String> = sample.map(|member| member.id.clone()).collect();
    Ok(roles.of(&ids).await?.into_values().collect())
}
