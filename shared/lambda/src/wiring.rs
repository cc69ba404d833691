//! Joins the engine to AWS, from the environment that the template sets.

use crate::{aws_config, cluster, setting};
use async_trait::async_trait;
use noderoll_aws::{
    access::ProfileRoles,
    stack::{DynamoTable, EventBridge, HttpCourier},
};
use noderoll_engine::{
    rollout::{Engine, Scopes, store::Store},
    stack::StackHost,
};
use noderoll_ports::{
    Call,
    cloud::Eks,
    cluster::Cluster,
    stack::{Connector, Invocation},
};
use std::sync::Arc;

pub async fn host(invocation: Invocation) -> Result<StackHost, String> {
    let (table, stack, rule) =
        (setting("TABLE_NAME")?, setting("STACK_NAME")?, setting("SCHEDULE_RULE")?);
    let config = aws_config().await;
    let cloud = noderoll_aws::cloud::cloud(config);
    let engine = Engine {
        worker_id: invocation.request_id,
        store: Store::for_this_process(
            Arc::new(DynamoTable::new(config, table)),
            cloud.clock.clone(),
        ),
        connector: Arc::new(ClusterConnector(cloud.eks.clone())),
        may_roll_blind: setting("CLUSTER_ACCESS").is_ok_and(|value| value == "none"),
        scopes: setting("NODE_ROLE_SCOPE").ok().map(|node_roles| Scopes {
            node_roles,
            groups: setting("GROUP_SCOPE").unwrap_or_default(),
            cluster: setting("CLUSTER_NAME").unwrap_or_default(),
            roles: Arc::new(ProfileRoles::new(config)),
        }),
        links: Default::default(),
        cloud,
    };
    let events = Arc::new(EventBridge::new(config, stack, rule));
    Ok(StackHost {
        engine,
        deadline: invocation.deadline,
        events,
        courier: Arc::new(HttpCourier::default()),
    })
}

struct ClusterConnector(Arc<dyn Eks>);

#[async_trait]
impl Connector for ClusterConnector {
    async fn connect(&self, name: Option<&str>, secret: Option<&str>) -> Call<Arc<dyn Cluster>> {
        cluster::connect(&*self.0, name, secret).await.map(noderoll_kubernetes::cluster::cluster)
    }
}
