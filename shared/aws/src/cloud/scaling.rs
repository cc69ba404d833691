//! EC2 Auto Scaling.

use super::{Lazy, present, saturated, timestamp, unsigned, word};
use crate::During;
use async_trait::async_trait;
use aws_config::retry::RetryConfig;
use aws_sdk_autoscaling::{
    Client, Config, config,
    operation::describe_auto_scaling_groups::builders::DescribeAutoScalingGroupsFluentBuilder,
    types as sdk,
};
use jiff::Timestamp;
use noderoll_core::{
    TemplateVersion,
    fleet::{
        Activity, LaunchSource, LifecycleAction, LifecycleHook, Member, Override, ScalingGroup,
        Sizes, TemplateRef,
    },
};
use noderoll_ports::{Call, CallError, Fault, cloud::Scaling};
use std::sync::Arc;

const DESCRIBE: &str = "autoscaling:DescribeAutoScalingGroups";
const UPDATE: &str = "autoscaling:UpdateAutoScalingGroup";
const LARGEST_PAGE: i32 = 100;
const LARGEST_WARM_POOL_PAGE: i32 = 50;
const DEFAULT_HEARTBEAT_SECONDS: u32 = 3600;

pub struct AutoScaling(pub Lazy<Client>);

#[async_trait]
impl Scaling for AutoScaling {
    async fn group(&self, name: &str) -> Call<ScalingGroup> {
        read_group(&self.describe(name).await?)
    }

    async fn groups_tagged(&self, key: &str, value: Option<&str>) -> Call<Vec<ScalingGroup>> {
        // The value is compared here, where an empty one is sure to mean what it says.
        let filter = sdk::Filter::builder().name("tag-key").values(key).build();
        let groups = every_page(self.0.describe_auto_scaling_groups().filters(filter)).await?;
        let wanted = |tag: &sdk::TagDescription| {
            tag.key() == Some(key) && value.is_none_or(|value| word(tag.value()) == value)
        };
        groups.iter().filter(|group| group.tags().iter().any(wanted)).map(read_group).collect()
    }

    async fn warm_pool(&self, group: &str) -> Call<Vec<Member>> {
        const ACTION: &str = "autoscaling:DescribeWarmPool";
        let request = self.0.describe_warm_pool().auto_scaling_group_name(group);
        let pages = request.max_records(LARGEST_WARM_POOL_PAGE).into_paginator();
        let instances = pages.items().send().try_collect().await.during(ACTION).map_err(sorted)?;
        present(instances.iter().map(read_member).collect(), ACTION, "instance id")
    }

    async fn activities_since(&self, group: &str, since: Timestamp) -> Call<Vec<Activity>> {
        let bound = since.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let request = (self.0.describe_scaling_activities())
            .auto_scaling_group_name(group)
            .filters(sdk::Filter::builder().name("StartTimeLowerBound").values(bound).build())
            .max_records(LARGEST_PAGE);
        let listed = request.into_paginator().items().send().try_collect().await;
        let listed = listed.during("autoscaling:DescribeScalingActivities").map_err(sorted)?;
        Ok(listed.iter().filter_map(read_activity).filter(|one| one.started >= since).collect())
    }

    async fn active_refresh(&self, group: &str) -> Call<Option<String>> {
        use sdk::InstanceRefreshStatus::*;
        let request = self.0.describe_instance_refreshes().auto_scaling_group_name(group);
        let pages = request.max_records(LARGEST_PAGE).into_paginator().send().try_collect().await;
        let pages = pages.during("autoscaling:DescribeInstanceRefreshes").map_err(sorted)?;
        let active = pages.iter().flat_map(|page| page.instance_refreshes()).find(|refresh| {
            !matches!(
                refresh.status(),
                Some(Successful | Failed | Cancelled | RollbackFailed | RollbackSuccessful)
            )
        });
        Ok(active.map(|refresh| word(refresh.instance_refresh_id())))
    }

    async fn hooks(&self, group: &str) -> Call<Vec<LifecycleHook>> {
        let reply = self.0.describe_lifecycle_hooks().auto_scaling_group_name(group).send().await;
        let reply = reply.during("autoscaling:DescribeLifecycleHooks").map_err(sorted)?;
        let hooks = reply.lifecycle_hooks().iter().map(|hook| LifecycleHook {
            name: word(hook.lifecycle_hook_name()),
            on_terminate: hook.lifecycle_transition()
                == Some("autoscaling:EC2_INSTANCE_TERMINATING"),
            heartbeat_seconds: unsigned(hook.heartbeat_timeout)
                .unwrap_or(DEFAULT_HEARTBEAT_SECONDS),
        });
        Ok(hooks.collect())
    }

    async fn resize(
        &self,
        group: &str,
        min: Option<u32>,
        max: Option<u32>,
        desired: Option<u32>,
    ) -> Call<()> {
        let request = (self.0.update_auto_scaling_group())
            .auto_scaling_group_name(group)
            .set_min_size(min.map(saturated))
            .set_max_size(max.map(saturated))
            .set_desired_capacity(desired.map(saturated));
        // A late repeat could undo an autoscaler's rise, and so terminate undrained nodes.
        let reply = request.customize().config_override(single_attempt()).send().await;
        reply.during(UPDATE).map(drop).map_err(sorted)
    }

    async fn set_template_version(&self, group: &str, version: TemplateVersion) -> Call<()> {
        let described = self.describe(group).await?;
        let (mut policy, mut template) =
            (described.mixed_instances_policy, described.launch_template);
        let own = match policy.as_mut().and_then(|policy| policy.launch_template.as_mut()) {
            Some(mixed) => {
                template = None;
                let overrides = mixed.overrides.iter_mut().flatten();
                overrides.filter_map(|o| o.launch_template_specification.as_mut()).for_each(by_id);
                mixed.launch_template_specification.as_mut()
            }
            None => template.as_mut(),
        };
        let Some(own) = own else {
            let message = format!("{group} has no launch template whose version could be set");
            return Err(CallError::new(UPDATE, Fault::Rejected, message));
        };
        by_id(own);
        own.version = Some(version.to_string());
        let request = (self.0.update_auto_scaling_group())
            .auto_scaling_group_name(group)
            .set_mixed_instances_policy(policy)
            .set_launch_template(template);
        request.send().await.during(UPDATE).map(drop).map_err(sorted)
    }

    async fn suspend(&self, group: &str, process: &str) -> Call<()> {
        let request = self.0.suspend_processes().auto_scaling_group_name(group);
        let reply = request.scaling_processes(process).send().await;
        reply.during("autoscaling:SuspendProcesses").map(drop).map_err(sorted)
    }

    async fn resume(&self, group: &str, process: &str) -> Call<()> {
        let request = self.0.resume_processes().auto_scaling_group_name(group);
        let reply = request.scaling_processes(process).send().await;
        reply.during("autoscaling:ResumeProcesses").map(drop).map_err(sorted)
    }

    async fn protect(&self, group: &str, instances: &[String], on: bool) -> Call<()> {
        let request = (self.0.set_instance_protection())
            .auto_scaling_group_name(group)
            .set_instance_ids(Some(instances.to_vec()))
            .protected_from_scale_in(on);
        request.send().await.during("autoscaling:SetInstanceProtection").map(drop).map_err(sorted)
    }

    async fn protect_launches(&self, group: &str, on: bool) -> Call<()> {
        let request = self.0.update_auto_scaling_group().auto_scaling_group_name(group);
        let reply = request.new_instances_protected_from_scale_in(on).send().await;
        reply.during(UPDATE).map(drop).map_err(sorted)
    }

    async fn terminate(&self, instance: &str, decrement: bool) -> Call<()> {
        let request = (self.0.terminate_instance_in_auto_scaling_group())
            .instance_id(instance)
            .should_decrement_desired_capacity(decrement);
        let reply = request.customize().config_override(single_attempt()).send().await;
        reply.during("autoscaling:TerminateInstanceInAutoScalingGroup").map(drop).map_err(sorted)
    }

    async fn heartbeat(&self, action: &LifecycleAction) -> Call<()> {
        let request = (self.0.record_lifecycle_action_heartbeat())
            .auto_scaling_group_name(&action.group)
            .lifecycle_hook_name(&action.hook)
            .instance_id(&action.instance);
        let reply = request.send().await;
        reply.during("autoscaling:RecordLifecycleActionHeartbeat").map(drop).map_err(sorted)
    }

    async fn complete(&self, action: &LifecycleAction) -> Call<()> {
        let request = (self.0.complete_lifecycle_action())
            .auto_scaling_group_name(&action.group)
            .lifecycle_hook_name(&action.hook)
            .instance_id(&action.instance)
            .lifecycle_action_result("CONTINUE");
        let reply = request.send().await;
        reply.during("autoscaling:CompleteLifecycleAction").map(drop).map_err(sorted)
    }
}

impl AutoScaling {
    /// An unknown name is answered with an empty list.
    async fn describe(&self, name: &str) -> Call<sdk::AutoScalingGroup> {
        let request = self.0.describe_auto_scaling_groups().auto_scaling_group_names(name);
        let mut groups = every_page(request).await?.into_iter();
        groups.find(|group| group.auto_scaling_group_name() == Some(name)).ok_or_else(|| {
            let message = format!("no Auto Scaling group is named {name}");
            CallError::new(DESCRIBE, Fault::NotFound, message)
        })
    }
}

async fn every_page(
    request: DescribeAutoScalingGroupsFluentBuilder,
) -> Call<Vec<sdk::AutoScalingGroup>> {
    let pages = request.max_records(LARGEST_PAGE).into_paginator();
    pages.items().send().try_collect().await.during(DESCRIBE)
}

fn single_attempt() -> config::Builder {
    Config::builder().retry_config(RetryConfig::disabled())
}

/// Auto Scaling reports a template's id and name, and refuses a request that has both.
fn by_id(template: &mut sdk::LaunchTemplateSpecification) {
    if template.launch_template_id.is_some() {
        template.launch_template_name = None;
    }
}

/// Auto Scaling has no code for a missing object: only the words of a `ValidationError` tell.
fn sorted(mut error: CallError) -> CallError {
    const GONE: [&str; 4] = [
        "instance id not found",
        "group name not found",
        "no active lifecycle action found",
        "no lifecycle hook found",
    ];
    const MOVED_ON: [&str; 2] = ["is not in inservice", "is not part of auto scaling group"];
    let message = error.message.to_ascii_lowercase();
    if let Some(words) = message.strip_prefix("validationerror: ") {
        let no_group = words.starts_with("group ") && words.contains(" not found");
        if no_group || GONE.iter().any(|phrase| words.contains(phrase)) {
            error.fault = Fault::NotFound;
        } else if MOVED_ON.iter().any(|phrase| words.contains(phrase)) {
            error.fault = Fault::Conflict;
        }
    }
    error
}

fn read_group(group: &sdk::AutoScalingGroup) -> Call<ScalingGroup> {
    let sizes = || {
        Some(Sizes {
            min: unsigned(group.min_size)?,
            max: unsigned(group.max_size)?,
            desired: unsigned(group.desired_capacity)?,
        })
    };
    let subnets = group.vpc_zone_identifier().unwrap_or_default().split(',').map(str::trim);
    let suspended = group.suspended_processes().iter();
    let members = group.instances().iter().map(read_member).collect();
    Ok(ScalingGroup {
        name: word(group.auto_scaling_group_name()),
        source: read_source(group),
        sizes: present(sizes(), DESCRIBE, "sizes")?,
        zones: group.availability_zones().to_vec(),
        subnets: subnets.filter(|id| !id.is_empty()).map(str::to_owned).collect(),
        target_groups: attached(group, group.target_group_arns(), "elbv2"),
        classic_balancers: attached(group, group.load_balancer_names(), "elb"),
        suspended: suspended.filter_map(|process| process.process_name.clone()).collect(),
        tags: group.tags().iter().map(|tag| (word(tag.key()), word(tag.value()))).collect(),
        has_warm_pool: group.warm_pool_configuration.is_some(),
        protects_new: group.new_instances_protected_from_scale_in.unwrap_or(false),
        checks_targets: word(group.health_check_type()).contains("ELB"),
        deleting: group.status().is_some_and(|status| status.starts_with("Delet")),
        members: present(members, DESCRIBE, "instance id")?,
    })
}

/// A load balancer can be in its own kind's list, or among the traffic sources.
fn attached(group: &sdk::AutoScalingGroup, listed: &[String], kind: &str) -> Vec<String> {
    let mut all = listed.to_vec();
    for source in group.traffic_sources().iter().filter(|one| one.r#type() == Some(kind)) {
        let identifier = word(source.identifier());
        if !all.contains(&identifier) {
            all.push(identifier);
        }
    }
    all
}

fn read_source(group: &sdk::AutoScalingGroup) -> LaunchSource {
    let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
    if let Some(mixed) = mixed
        && let Some(template) = mixed.launch_template_specification()
    {
        let overrides = mixed.overrides().iter().map(|one| Override {
            instance_type: one.instance_type.clone(),
            template: one.launch_template_specification().map(read_template),
            image: one.image_id.clone(),
            weight: one.weighted_capacity().and_then(|weight| weight.parse().ok()),
        });
        LaunchSource::Mixed { template: read_template(template), overrides: overrides.collect() }
    } else if let Some(template) = group.launch_template() {
        LaunchSource::Template(read_template(template))
    } else {
        LaunchSource::Configuration(word(group.launch_configuration_name()))
    }
}

fn read_template(template: &sdk::LaunchTemplateSpecification) -> TemplateRef {
    TemplateRef {
        id: word(template.launch_template_id()),
        name: word(template.launch_template_name()),
        version: word(template.version()).parse().unwrap_or(TemplateVersion::Default),
    }
}

fn read_member(instance: &sdk::Instance) -> Option<Member> {
    Some(Member {
        id: instance.instance_id.clone()?,
        zone: word(instance.availability_zone()).into(),
        instance_type: word(instance.instance_type()).into(),
        state: word(instance.lifecycle_state()).into(),
        healthy: word(instance.health_status()).eq_ignore_ascii_case("healthy"),
        protected: instance.protected_from_scale_in.unwrap_or(false),
        weight: instance.weighted_capacity().and_then(|weight| weight.parse().ok()),
        template: instance.launch_template().map(read_template).map(Arc::new),
        configuration: instance.launch_configuration_name.clone().filter(|name| !name.is_empty()),
    })
}

fn read_activity(activity: &sdk::Activity) -> Option<Activity> {
    use sdk::ScalingActivityStatusCode::{Cancelled, Failed};
    let failed = activity.status_code().filter(|status| matches!(status, Failed | Cancelled));
    Some(Activity {
        started: timestamp(activity.start_time()?)?,
        ended: activity.end_time().and_then(timestamp),
        description: word(activity.description()),
        cause: word(activity.cause()),
        failure: failed
            .map(|status| activity.status_message().unwrap_or(status.as_str()).to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_group_instance_or_action_is_not_found() {
        for (words, fault) in [
            (
                "Instance Id not found - No managed instance found for instance ID: i-1",
                Fault::NotFound,
            ),
            ("AutoScalingGroup name not found - null", Fault::NotFound),
            ("Group workers not found", Fault::NotFound),
            (
                "The instance i-1 is not in InService or EnteringStandby or Standby.",
                Fault::Conflict,
            ),
            ("The instance i-1 is not part of Auto Scaling group workers.", Fault::Conflict),
            ("No active Lifecycle Action found with instance ID i-1", Fault::NotFound),
            ("Currently, desiredSize equals minSize (2).", Fault::Rejected),
            ("You must use a valid fully-formed launch template. Image not found", Fault::Rejected),
        ] {
            let error =
                CallError::new(UPDATE, Fault::Rejected, format!("ValidationError: {words}"));
            assert_eq!(sorted(error).fault, fault, "{words}");
        }
    }
}
