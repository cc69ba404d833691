//! EKS, Auto Scaling, EC2 and load balancing. Every listing covers all its pages.

use crate::{Call, Clock};
use async_trait::async_trait;
use jiff::Timestamp;
use noderoll_core::{
    Minor, TemplateVersion,
    fleet::{
        Activity, Addon, AddonVersion, EksCluster, Insight, Instance, LaunchTemplateVersion,
        LifecycleAction, LifecycleHook, Member, NodeGroup, ScalingGroup, SizeChange, Subnet,
        TargetHealth, Update, UpdateConfig, VersionChange,
    },
    inventory::SupportDates,
};
use std::sync::Arc;

#[derive(Clone)]
pub struct Cloud {
    pub clock: Arc<dyn Clock>,
    pub eks: Arc<dyn Eks>,
    pub versions: Arc<dyn Versions>,
    pub scaling: Arc<dyn Scaling>,
    pub compute: Arc<dyn Compute>,
    pub balancers: Arc<dyn TargetGroups>,
    pub alarms: Arc<dyn Alarms>,
}

#[async_trait]
pub trait Eks: Send + Sync {
    async fn cluster(&self, cluster: &str) -> Call<EksCluster>;
    async fn node_group_names(&self, cluster: &str) -> Call<Vec<String>>;
    async fn node_group(&self, cluster: &str, group: &str) -> Call<NodeGroup>;
    /// In no promised order.
    async fn update_ids(&self, cluster: &str, group: &str) -> Call<Vec<String>>;
    async fn update(&self, cluster: &str, group: &str, id: &str) -> Call<Update>;
    /// A repeated `token` gives the first update again. A busy group is a `Conflict`.
    async fn update_version(
        &self,
        cluster: &str,
        group: &str,
        change: &VersionChange,
        token: &str,
    ) -> Call<Update>;
    async fn update_config(
        &self,
        cluster: &str,
        group: &str,
        config: &UpdateConfig,
        token: &str,
    ) -> Call<Update>;
    /// UpdateNodegroupConfig, with only the sizes given. They change some time after it answers.
    async fn resize(
        &self,
        cluster: &str,
        group: &str,
        change: SizeChange,
        token: &str,
    ) -> Call<Update>;
    async fn upgrade_insights(&self, cluster: &str) -> Call<Vec<Insight>>;
    /// The newest AMI release, from SSM. `None` where AWS publishes none.
    async fn latest_release(&self, ami_type: &str, version: Minor) -> Call<Option<String>>;
}

/// The versions of an EKS control plane and of its add-ons.
#[async_trait]
pub trait Versions: Send + Sync {
    /// Those that are out of support too.
    async fn support_dates(&self) -> Call<Vec<SupportDates>>;
    async fn addon_names(&self, cluster: &str) -> Call<Vec<String>>;
    async fn addon(&self, cluster: &str, name: &str) -> Call<Addon>;
    /// In no promised order.
    async fn addon_versions(&self, name: &str, kubernetes: Minor) -> Call<Vec<AddonVersion>>;
    async fn rollback_insights(&self, cluster: &str) -> Call<Vec<Insight>>;
    /// The cluster's own, in no promised order.
    async fn update_ids(&self, cluster: &str) -> Call<Vec<String>>;
    /// An update of `addon`, or without one, of the cluster.
    async fn update(&self, cluster: &str, addon: Option<&str>, id: &str) -> Call<Update>;
    /// The minor before the cluster's is a rollback. A busy cluster is a `Conflict`.
    async fn update_cluster(
        &self,
        cluster: &str,
        version: Minor,
        force: bool,
        token: &str,
    ) -> Call<Update>;
    /// Sends the version, role and configuration of `wanted`. It keeps the pod identities, and what
    /// was edited in the cluster.
    async fn update_addon(&self, cluster: &str, wanted: &Addon, token: &str) -> Call<Update>;
}

#[async_trait]
pub trait Scaling: Send + Sync {
    async fn group(&self, name: &str) -> Call<ScalingGroup>;
    /// Without a value, the tag's presence is enough.
    async fn groups_tagged(&self, key: &str, value: Option<&str>) -> Call<Vec<ScalingGroup>>;
    async fn warm_pool(&self, group: &str) -> Call<Vec<Member>>;
    async fn activities_since(&self, group: &str, since: Timestamp) -> Call<Vec<Activity>>;
    /// The id of an instance refresh that is still active.
    async fn active_refresh(&self, group: &str) -> Call<Option<String>>;
    async fn hooks(&self, group: &str) -> Call<Vec<LifecycleHook>>;
    /// One write, of only the sizes given.
    async fn resize(
        &self,
        group: &str,
        min: Option<u32>,
        max: Option<u32>,
        desired: Option<u32>,
    ) -> Call<()>;
    /// Keeps the rest of a mixed instances policy.
    async fn set_template_version(&self, group: &str, version: TemplateVersion) -> Call<()>;
    async fn suspend(&self, group: &str, process: &str) -> Call<()>;
    async fn resume(&self, group: &str, process: &str) -> Call<()>;
    /// Scale-in protection, for up to 50 instances. A `Conflict`, and no change, unless each of
    /// them is in service or on standby.
    async fn protect(&self, group: &str, instances: &[String], on: bool) -> Call<()>;

    /// Whether the instances that it launches from now on get scale-in protection.
    async fn protect_launches(&self, group: &str, on: bool) -> Call<()>;

    /// Sent once and never retried: a repeated decrement would cost a second node.
    async fn terminate(&self, instance: &str, decrement: bool) -> Call<()>;
    /// `NotFound` once the action has finished or expired.
    async fn heartbeat(&self, action: &LifecycleAction) -> Call<()>;
    /// Completes with `CONTINUE`. `NotFound` once the action has finished or expired.
    async fn complete(&self, action: &LifecycleAction) -> Call<()>;
}

#[async_trait]
pub trait Compute: Send + Sync {
    /// `template` is a name or an id.
    async fn template_version(
        &self,
        template: &str,
        version: TemplateVersion,
    ) -> Call<LaunchTemplateVersion>;
    /// Ids that EC2 does not know are left out.
    async fn instances(&self, ids: &[String]) -> Call<Vec<Instance>>;
    async fn subnets(&self, ids: &[String]) -> Call<Vec<Subnet>>;
    /// For warm pool instances, which Auto Scaling will not terminate by id.
    async fn terminate_instance(&self, id: &str) -> Call<()>;
}

#[async_trait]
pub trait TargetGroups: Send + Sync {
    async fn targets(&self, target_group: &str) -> Call<Vec<TargetHealth>>;
    async fn deregistration_delay_seconds(&self, target_group: &str) -> Call<u32>;
    async fn deregister(&self, target_group: &str, instance: &str, port: Option<u16>) -> Call<()>;
    async fn register(&self, target_group: &str, instance: &str, port: Option<u16>) -> Call<()>;
}

#[async_trait]
pub trait Alarms: Send + Sync {
    /// Those of `names` that are in ALARM. An alarm that does not exist is `NotFound`.
    async fn firing(&self, names: &[String]) -> Call<Vec<String>>;
}
