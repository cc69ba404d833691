//! Reads the node roles of the groups whose template version a rollout will set.

use noderoll_core::{
    Finding, GroupName,
    rollout::{Plan, unnamed_node_roles},
};
use noderoll_ports::{Call, access::InstanceRoles, cloud::Cloud};
use std::sync::Arc;

const SAMPLED_INSTANCES: usize = 20;

#[derive(Clone)]
pub struct NodeRoles {
    /// The `NodeRoleScope` parameter.
    pub scope: String,
    pub roles: Arc<dyn InstanceRoles>,
}

impl NodeRoles {
    pub(super) async fn check(&self, cloud: &Cloud, plan: &Plan) -> Call<Vec<Finding>> {
        let mut findings = Vec::new();
        for step in plan.steps.iter().filter(|step| step.target.template_version.is_some()) {
            let GroupName::SelfManaged(name) = &step.group else { continue };
            let members = cloud.scaling.group(name).await?.members.into_iter();
            let ids: Vec<String> =
                members.take(SAMPLED_INSTANCES).map(|member| member.id).collect();
            let roles = self.roles.of(&ids).await?.into_values().collect();
            findings.extend(unnamed_node_roles(&self.scope, &step.group, &roles));
        }
        Ok(findings)
    }
}
