//! The model as the engine sees AWS.

use crate::world::{
    World,
    state::{Cause, Refusal, absent},
};
use async_trait::async_trait;
use jiff::Timestamp;
use noderoll_core::{
    Minor, TemplateVersion,
    fleet::{
        Activity, EksCluster, Insight, Instance, LaunchTemplateVersion, LifecycleAction,
        LifecycleHook, Member, NodeGroup, ScalingGroup, SizeChange, Subnet, TargetHealth, Update,
        UpdateConfig, VersionChange,
    },
};
use noderoll_ports::{
    Call, Fault,
    cloud::{Alarms, Cloud, Compute, Eks, Scaling, TargetGroups},
};
use std::sync::Arc;

pub(super) struct Port(pub World);

impl World {
    pub fn cloud(&self) -> Cloud {
        let port = Arc::new(Port(self.clone()));
        Cloud {
            clock: self.clock(),
            eks: port.clone(),
            versions: port.clone(),
            scaling: port.clone(),
            compute: port.clone(),
            balancers: port.clone(),
            alarms: port,
        }
    }
}

#[async_trait]
impl Eks for Port {
    async fn cluster(&self, cluster: &str) -> Call<EksCluster> {
        let action = "eks:DescribeCluster";
        self.0.read(action, cluster, |state| state.aws.eks.find_cluster(cluster).cloned()).await
    }

    async fn node_group_names(&self, cluster: &str) -> Call<Vec<String>> {
        let answer = self.0.read("eks:ListNodegroups", cluster, |state| {
            state.aws.eks.find_cluster(cluster)?;
            Ok(state.aws.eks.groups.keys().cloned().collect())
        });
        answer.await
    }

    async fn node_group(&self, cluster: &str, group: &str) -> Call<NodeGroup> {
        let answer = self.0.read("eks:DescribeNodegroup", group, |state| {
            state.aws.eks.find_group(cluster, group)?;
            Ok(state.describe_node_group(group))
        });
        answer.await
    }

    async fn update_ids(&self, cluster: &str, group: &str) -> Call<Vec<String>> {
        let answer = self.0.read("eks:ListUpdates", group, |state| {
            state.aws.eks.find_group(cluster, group)?;
            let updates = state.aws.eks.updates.iter().filter(|record| record.group == group);
            let mut ids: Vec<_> = updates.map(|record| record.update.id.clone()).collect();
            fastrand::Rng::with_seed(ids.len() as u64).shuffle(&mut ids);
            Ok(ids)
        });
        answer.await
    }

    async fn update(&self, cluster: &str, group: &str, id: &str) -> Call<Update> {
        let answer = self.0.read("eks:DescribeUpdate", id, |state| {
            state.aws.eks.find_group(cluster, group)?;
            let found =
                state.aws.eks.updates.iter().find(|r| r.group == group && r.update.id == id);
            found.map(|record| record.update.clone()).ok_or_else(|| absent("update", id))
        });
        answer.await
    }

    async fn update_version(
        &self,
        cluster: &str,
        group: &str,
        change: &VersionChange,
        token: &str,
    ) -> Call<Update> {
        let action = "eks:UpdateNodegroupVersion";
        self.0
            .about(group)
            .write(action, |state| state.update_version(cluster, group, change, token))
            .await
    }

    async fn update_config(
        &self,
        cluster: &str,
        group: &str,
        config: &UpdateConfig,
        token: &str,
    ) -> Call<Update> {
        let action = "eks:UpdateNodegroupConfig";
        let world = self.0.about(format!("{group} {}", config.max_unavailable));
        world.write(action, |state| state.update_config(cluster, group, config, token)).await
    }

    async fn resize(
        &self,
        cluster: &str,
        group: &str,
        change: SizeChange,
        token: &str,
    ) -> Call<Update> {
        let world = self.0.about(format!("{group} {change:?}"));
        world
            .write("eks:UpdateNodegroupConfig", |state| {
                state.resize_node_group(cluster, group, change, token)
            })
            .await
    }

    async fn upgrade_insights(&self, cluster: &str) -> Call<Vec<Insight>> {
        let answer = self.0.read("eks:ListInsights", cluster, |state| {
            state.aws.eks.find_cluster(cluster)?;
            Ok(state.aws.eks.insights.clone())
        });
        answer.await
    }

    async fn latest_release(&self, ami_type: &str, version: Minor) -> Call<Option<String>> {
        let (action, key) = ("ssm:GetParameter", format!("{ami_type} {version}"));
        self.0.read(action, &key, |state| Ok(state.aws.eks.latest_release(ami_type, version))).await
    }
}

#[async_trait]
impl Scaling for Port {
    async fn group(&self, name: &str) -> Call<ScalingGroup> {
        let action = "autoscaling:DescribeAutoScalingGroups";
        self.0.read(action, name, |state| Ok(state.find_group(name)?.describe())).await
    }

    async fn groups_tagged(&self, key: &str, value: Option<&str>) -> Call<Vec<ScalingGroup>> {
        let filter = format!("tag {key} {value:?}");
        let answer = self.0.read("autoscaling:DescribeAutoScalingGroups", &filter, |state| {
            let tagged = state.aws.groups.values().filter(|group| {
                group.view.tags.get(key).is_some_and(|has| value.is_none_or(|value| value == has))
            });
            Ok(tagged.map(|group| group.describe()).collect())
        });
        answer.await
    }

    async fn warm_pool(&self, group: &str) -> Call<Vec<Member>> {
        let answer = self.0.read("autoscaling:DescribeWarmPool", group, |state| {
            Ok(state.find_group(group)?.warm.values().cloned().collect())
        });
        answer.await
    }

    async fn activities_since(&self, group: &str, since: Timestamp) -> Call<Vec<Activity>> {
        let key = format!("{group} {since}");
        let answer = self.0.read("autoscaling:DescribeScalingActivities", &key, |state| {
            let newest_first = state.find_group(group)?.activities.iter().rev();
            Ok(newest_first.take_while(|activity| activity.started >= since).cloned().collect())
        });
        answer.await
    }

    async fn active_refresh(&self, group: &str) -> Call<Option<String>> {
        let action = "autoscaling:DescribeInstanceRefreshes";
        self.0.read(action, group, |state| Ok(state.find_group(group)?.refresh.clone())).await
    }

    async fn hooks(&self, group: &str) -> Call<Vec<LifecycleHook>> {
        let action = "autoscaling:DescribeLifecycleHooks";
        self.0.read(action, group, |state| Ok(state.find_group(group)?.hooks.clone())).await
    }

    async fn resize(
        &self,
        group: &str,
        min: Option<u32>,
        max: Option<u32>,
        desired: Option<u32>,
    ) -> Call<()> {
        let action = "autoscaling:UpdateAutoScalingGroup";
        let world = self.0.about(format!("{group} max {max:?}, desired {desired:?}"));
        world.write(action, |state| state.resize(group, min, max, desired)).await
    }

    async fn set_template_version(&self, group: &str, version: TemplateVersion) -> Call<()> {
        let action = "autoscaling:UpdateAutoScalingGroup";
        let world = self.0.about(format!("{group} version {version}"));
        world.write(action, |state| state.set_version(group, version)).await
    }

    async fn suspend(&self, group: &str, process: &str) -> Call<()> {
        let action = "autoscaling:SuspendProcesses";
        let world = self.0.about(format!("{group} {process}"));
        world.write(action, |state| state.set_suspended(group, process, true)).await
    }

    async fn resume(&self, group: &str, process: &str) -> Call<()> {
        let action = "autoscaling:ResumeProcesses";
        let world = self.0.about(format!("{group} {process}"));
        world.write(action, |state| state.set_suspended(group, process, false)).await
    }

    async fn protect(&self, group: &str, instances: &[String], on: bool) -> Call<()> {
        let world = self.0.about(format!("{group} {on} for {}", instances.len()));
        world
            .write("autoscaling:SetInstanceProtection", |state| {
                state.set_protection(group, instances, on)
            })
            .await
    }

    async fn protect_launches(&self, group: &str, on: bool) -> Call<()> {
        let world = self.0.about(format!("{group} protects new instances {on}"));
        let answer = world.write("autoscaling:UpdateAutoScalingGroup", |state| {
            state.find_group(group)?.view.protects_new = on;
            Ok(())
        });
        answer.await
    }

    async fn terminate(&self, instance: &str, decrement: bool) -> Call<()> {
        let action = "autoscaling:TerminateInstanceInAutoScalingGroup";
        let world = self.0.about(format!("{instance} decrement {decrement}"));
        world.write(action, |state| state.terminate_member(instance, decrement)).await
    }

    async fn heartbeat(&self, action: &LifecycleAction) -> Call<()> {
        let name = "autoscaling:RecordLifecycleActionHeartbeat";
        self.0.write(name, |state| state.heartbeat(action)).await
    }

    async fn complete(&self, action: &LifecycleAction) -> Call<()> {
        let name = "autoscaling:CompleteLifecycleAction";
        self.0.write(name, |state| state.end_hook(action, false)).await
    }
}

#[async_trait]
impl Compute for Port {
    async fn template_version(
        &self,
        template: &str,
        version: TemplateVersion,
    ) -> Call<LaunchTemplateVersion> {
        let (action, key) = ("ec2:DescribeLaunchTemplateVersions", format!("{template} {version}"));
        self.0.read(action, &key, |state| state.aws.catalogue.describe(template, version)).await
    }

    async fn instances(&self, ids: &[String]) -> Call<Vec<Instance>> {
        let key = ids.join(" ");
        let answer = self.0.read("ec2:DescribeInstances", &key, |state| {
            let mut machines = ids.iter().filter_map(|id| state.aws.machines.get(id));
            if machines.any(|machine| state.aws.impaired_zone.as_ref() == Some(&machine.zone)) {
                return Err(Refusal::new(
                    Fault::Unavailable,
                    "InternalError",
                    "An internal error has occurred",
                ));
            }
            Ok(ids.iter().filter_map(|id| state.describe_instance(id)).collect())
        });
        answer.await
    }

    async fn subnets(&self, ids: &[String]) -> Call<Vec<Subnet>> {
        let key = ids.join(" ");
        let answer = self.0.read("ec2:DescribeSubnets", &key, |state| {
            Ok(ids.iter().filter_map(|id| state.aws.subnets.get(id).cloned()).collect())
        });
        answer.await
    }

    async fn terminate_instance(&self, id: &str) -> Call<()> {
        let answer = self.0.write("ec2:TerminateInstances", |state| {
            if !state.aws.machines.contains_key(id) {
                let text = format!("The instance ID '{id}' does not exist");
                return Err(Refusal::new(Fault::NotFound, "InvalidInstanceID.NotFound", text));
            }
            state.kill(id, Cause::Requested);
            Ok(())
        });
        answer.await
    }
}

#[async_trait]
impl TargetGroups for Port {
    async fn targets(&self, arn: &str) -> Call<Vec<TargetHealth>> {
        let action = "elasticloadbalancing:DescribeTargetHealth";
        self.0.read(action, arn, |state| Ok(state.find_target_group(arn)?.describe())).await
    }

    async fn deregistration_delay_seconds(&self, arn: &str) -> Call<u32> {
        let action = "elasticloadbalancing:DescribeTargetGroupAttributes";
        let delay = self.0.read(action, arn, |state| Ok(state.find_target_group(arn)?.delay));
        Ok(delay.await?.as_secs_f64().ceil() as u32)
    }

    async fn deregister(&self, arn: &str, instance: &str, port: Option<u16>) -> Call<()> {
        let action = "elasticloadbalancing:DeregisterTargets";
        self.0
            .about(instance)
            .write(action, |state| state.deregister_target(arn, instance, port))
            .await
    }

    async fn register(&self, arn: &str, instance: &str, port: Option<u16>) -> Call<()> {
        let action = "elasticloadbalancing:RegisterTargets";
        self.0
            .about(instance)
            .write(action, |state| state.register_target(arn, instance, port))
            .await
    }
}

#[async_trait]
impl Alarms for Port {
    async fn firing(&self, names: &[String]) -> Call<Vec<String>> {
        let key = names.join(" ");
        let answer = self.0.read("cloudwatch:DescribeAlarms", &key, |state| {
            let alarms = &state.aws.alarms;
            if let Some(name) = names.iter().find(|name| !alarms.contains_key(*name)) {
                let text = format!("there is no alarm named {name}");
                return Err(Refusal::new(Fault::NotFound, "ResourceNotFound", text));
            }
            Ok(names.iter().filter(|name| alarms[*name]).cloned().collect())
        });
        answer.await
    }
}
