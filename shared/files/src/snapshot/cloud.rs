//! A snapshot as an AWS account that can only be read.

use super::{Snapshot, absent, read_only};
use async_trait::async_trait;
use jiff::Timestamp;
use noderoll_core::{Minor, TemplateVersion, fleet::*};
use noderoll_ports::{
    Call, Clock,
    cloud::{Alarms, Cloud, Compute, Eks, Scaling, TargetGroups},
};
use std::{collections::BTreeMap, sync::Arc};

impl Snapshot {
    /// Its clock stands still at the moment when the snapshot was taken.
    pub fn cloud(self: &Arc<Self>) -> Cloud {
        Cloud {
            clock: self.clone(),
            eks: self.clone(),
            versions: self.clone(),
            scaling: self.clone(),
            compute: self.clone(),
            balancers: self.clone(),
            alarms: self.clone(),
        }
    }
}

fn one<T: Clone>(held: &BTreeMap<String, T>, action: &str, noun: &str, name: &str) -> Call<T> {
    held.get(name).cloned().ok_or_else(|| absent(action, format_args!("{noun} {name}")))
}

impl Clock for Snapshot {
    fn now(&self) -> Timestamp {
        self.taken
    }
}

#[async_trait]
impl Eks for Snapshot {
    async fn cluster(&self, cluster: &str) -> Call<EksCluster> {
        one(&self.clusters, "eks:DescribeCluster", "cluster", cluster)
    }

    async fn node_group_names(&self, cluster: &str) -> Call<Vec<String>> {
        let own = self.node_groups.keys().filter(|(owner, _)| owner == cluster);
        let names: Vec<String> = own.map(|(_, name)| name.clone()).collect();
        if names.is_empty() { Err(absent("eks:ListNodegroups", "node groups")) } else { Ok(names) }
    }

    async fn node_group(&self, cluster: &str, group: &str) -> Call<NodeGroup> {
        (self.node_groups.get(&(cluster.to_owned(), group.to_owned())).cloned()).ok_or_else(|| {
            absent("eks:DescribeNodegroup", format_args!("node group {group} of {cluster}"))
        })
    }

    async fn update_ids(&self, _: &str, _: &str) -> Call<Vec<String>> {
        Err(absent("eks:ListUpdates", "updates"))
    }

    async fn update(&self, _: &str, _: &str, _: &str) -> Call<Update> {
        Err(absent("eks:DescribeUpdate", "updates"))
    }

    async fn update_version(&self, _: &str, _: &str, _: &VersionChange, _: &str) -> Call<Update> {
        Err(read_only("eks:UpdateNodegroupVersion"))
    }

    async fn update_config(&self, _: &str, _: &str, _: &UpdateConfig, _: &str) -> Call<Update> {
        Err(read_only("eks:UpdateNodegroupConfig"))
    }

    async fn resize(&self, _: &str, _: &str, _: SizeChange, _: &str) -> Call<Update> {
        Err(read_only("eks:UpdateNodegroupConfig"))
    }

    async fn upgrade_insights(&self, _: &str) -> Call<Vec<Insight>> {
        self.insights.clone().ok_or_else(|| absent("eks:ListInsights", "insights"))
    }

    async fn latest_release(&self, _: &str, _: Minor) -> Call<Option<String>> {
        Err(absent("ssm:GetParameter", "list of AMI releases"))
    }
}

const DESCRIBE_GROUPS: &str = "autoscaling:DescribeAutoScalingGroups";

#[async_trait]
impl Scaling for Snapshot {
    async fn group(&self, name: &str) -> Call<ScalingGroup> {
        one(&self.scaling_groups, DESCRIBE_GROUPS, "Auto Scaling group", name)
    }

    async fn groups_tagged(&self, key: &str, value: Option<&str>) -> Call<Vec<ScalingGroup>> {
        if self.scaling_groups.is_empty() {
            return Err(absent(DESCRIBE_GROUPS, "Auto Scaling groups"));
        }
        let tagged = self.scaling_groups.values().filter(|group| {
            group.tags.get(key).is_some_and(|held| value.is_none_or(|value| held == value))
        });
        Ok(tagged.cloned().collect())
    }

    async fn warm_pool(&self, group: &str) -> Call<Vec<Member>> {
        match self.scaling_groups.get(group) {
            Some(group) if !group.has_warm_pool => Ok(Vec::new()),
            _ => Err(absent("autoscaling:DescribeWarmPool", "warm pools")),
        }
    }

    async fn activities_since(&self, _: &str, _: Timestamp) -> Call<Vec<Activity>> {
        Err(absent("autoscaling:DescribeScalingActivities", "scaling activities"))
    }

    async fn active_refresh(&self, _: &str) -> Call<Option<String>> {
        Err(absent("autoscaling:DescribeInstanceRefreshes", "instance refreshes"))
    }

    async fn hooks(&self, _: &str) -> Call<Vec<LifecycleHook>> {
        Err(absent("autoscaling:DescribeLifecycleHooks", "lifecycle hooks"))
    }

    async fn resize(&self, _: &str, _: Option<u32>, _: Option<u32>, _: Option<u32>) -> Call<()> {
        Err(read_only("autoscaling:UpdateAutoScalingGroup"))
    }

    async fn set_template_version(&self, _: &str, _: TemplateVersion) -> Call<()> {
        Err(read_only("autoscaling:UpdateAutoScalingGroup"))
    }

    async fn suspend(&self, _: &str, _: &str) -> Call<()> {
        Err(read_only("autoscaling:SuspendProcesses"))
    }

    async fn resume(&self, _: &str, _: &str) -> Call<()> {
        Err(read_only("autoscaling:ResumeProcesses"))
    }

    async fn protect(&self, _: &str, _: &[String], _: bool) -> Call<()> {
        Err(read_only("autoscaling:SetInstanceProtection"))
    }

    async fn protect_launches(&self, _: &str, _: bool) -> Call<()> {
        Err(read_only("autoscaling:UpdateAutoScalingGroup"))
    }

    async fn terminate(&self, _: &str, _: bool) -> Call<()> {
        Err(read_only("autoscaling:TerminateInstanceInAutoScalingGroup"))
    }

    async fn heartbeat(&self, _: &LifecycleAction) -> Call<()> {
        Err(read_only("autoscaling:RecordLifecycleActionHeartbeat"))
    }

    async fn complete(&self, _: &LifecycleAction) -> Call<()> {
        Err(read_only("autoscaling:CompleteLifecycleAction"))
    }
}

#[async_trait]
impl Compute for Snapshot {
    async fn template_version(
        &self,
        template: &str,
        version: TemplateVersion,
    ) -> Call<LaunchTemplateVersion> {
        let mut newest_first = self.templates.values().rev();
        let found = newest_first.find(|it| {
            (it.id == template || it.name == template)
                && match version {
                    TemplateVersion::Number(number) => it.number == number,
                    TemplateVersion::Default => it.is_default,
                    TemplateVersion::Latest => true,
                }
        });
        found.cloned().ok_or_else(|| {
            let what = format!("version {version} of launch template {template}");
            absent("ec2:DescribeLaunchTemplateVersions", what)
        })
    }

    async fn instances(&self, ids: &[String]) -> Call<Vec<Instance>> {
        if self.instances.is_empty() && !ids.is_empty() {
            return Err(absent("ec2:DescribeInstances", "EC2 instances"));
        }
        Ok(ids.iter().filter_map(|id| self.instances.get(id)).cloned().collect())
    }

    async fn subnets(&self, ids: &[String]) -> Call<Vec<Subnet>> {
        ids.iter().map(|id| one(&self.subnets, "ec2:DescribeSubnets", "subnet", id)).collect()
    }

    async fn terminate_instance(&self, _: &str) -> Call<()> {
        Err(read_only("ec2:TerminateInstances"))
    }
}

#[async_trait]
impl TargetGroups for Snapshot {
    async fn targets(&self, target_group: &str) -> Call<Vec<TargetHealth>> {
        let action = "elasticloadbalancing:DescribeTargetHealth";
        one(&self.targets, action, "target group", target_group)
            .or_else(|error| self.targets.get("").cloned().ok_or(error))
    }

    async fn deregistration_delay_seconds(&self, _: &str) -> Call<u32> {
        Err(absent("elasticloadbalancing:DescribeTargetGroupAttributes", "target group attributes"))
    }

    async fn deregister(&self, _: &str, _: &str, _: Option<u16>) -> Call<()> {
        Err(read_only("elasticloadbalancing:DeregisterTargets"))
    }

    async fn register(&self, _: &str, _: &str, _: Option<u16>) -> Call<()> {
        Err(read_only("elasticloadbalancing:RegisterTargets"))
    }
}

#[async_trait]
impl Alarms for Snapshot {
    async fn firing(&self, _: &[String]) -> Call<Vec<String>> {
        Err(absent("cloudwatch:DescribeAlarms", "alarms"))
    }
}
