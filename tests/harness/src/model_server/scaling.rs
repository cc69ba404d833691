//! EC2 Auto Scaling.

use super::{
    Server, invalid,
    query::{Form, Refusal, reply},
};
use axum::response::Response;
use jiff::Timestamp;
use noderoll_core::fleet::{
    Activity, LaunchSource, LifecycleAction, LifecycleHook, Member, Override, ScalingGroup,
    TemplateRef,
};
use noderoll_ports::{Call, CallError, Fault, OrAbsent};
use serde_json::{Value, json};

pub const VERSION: &str = "2011-01-01";
const GROUP: &str = "AutoScalingGroupName";
const MIXED: &str = "MixedInstancesPolicy.LaunchTemplate";

pub async fn answer(server: &Server, form: &Form) -> Response {
    let result = match form.action().starts_with("Describe") {
        true => read(server, form).await,
        false => write(server, form).await,
    };
    let result = result.map_err(|error| refusal(form, error));
    reply(form, "http://autoscaling.amazonaws.com/doc/2011-01-01/", result)
}

fn refusal(form: &Form, error: CallError) -> Refusal {
    let (group, instance) = (form.get(GROUP).unwrap_or("null"), form.get("InstanceId"));
    let missing = match instance {
        Some(id) if form.get("LifecycleHookName").is_some() => {
            format!("No active Lifecycle Action found with instance ID {id}")
        }
        Some(id) => {
            format!("Instance Id not found - No managed instance found for instance ID: {id}")
        }
        None => format!("AutoScalingGroup name not found - {group}"),
    };
    match error.fault {
        Fault::NotFound => Refusal::new(400, "ValidationError", &missing),
        Fault::Conflict if form.action() == "SetInstanceProtection" => {
            Refusal::new(400, "ValidationError", super::words(&error))
        }
        Fault::Conflict => Refusal::new(400, "ScalingActivityInProgress", super::words(&error)),
        _ => error.into(),
    }
}

async fn read(server: &Server, form: &Form) -> Call<Value> {
    let (field, most) = match form.action() {
        "DescribeAutoScalingGroups" => ("AutoScalingGroups", 100),
        "DescribeWarmPool" => ("Instances", 50),
        "DescribeScalingActivities" => ("Activities", 100),
        "DescribeInstanceRefreshes" => ("InstanceRefreshes", 100),
        "DescribeLifecycleHooks" => {
            let hooks = server.cloud.scaling.hooks(form.required(GROUP)?).await?;
            return Ok(json!({ "LifecycleHooks": hooks.iter().map(hook).collect::<Value>() }));
        }
        other => return Err(invalid(format!("The model has no {other}"))),
    };
    form.limit("MaxRecords", most)?;
    let page = server.pages.page(form.get("NextToken"), listing(server, form, field)).await?;
    Ok(json!({ field: page.items, "NextToken": page.next }))
}

async fn listing(server: &Server, form: &Form, field: &str) -> Call<Vec<Value>> {
    let scaling = &server.cloud.scaling;
    if field == "AutoScalingGroups" {
        let created = server.cloud.clock.now();
        return Ok(groups(server, form).await?.iter().map(|one| group(one, created)).collect());
    }
    let name = form.required(GROUP)?;
    match field {
        "Instances" => Ok(scaling.warm_pool(name).await?.iter().map(member).collect()),
        "Activities" => {
            let since = match form.get("Filters.member.1.Name") {
                Some("StartTimeLowerBound") => form.parsed("Filters.member.1.Values.member.1")?,
                _ => None,
            };
            let found = scaling.activities_since(name, since.unwrap_or_default()).await?;
            Ok(found.iter().map(|one| activity(name, one)).collect())
        }
        _ => {
            let active = scaling.active_refresh(name).await?.map(|id| (id, "InProgress"));
            let refreshes = [("an-earlier-refresh".to_owned(), "Successful")].into_iter();
            let refresh = |(id, status)| json!({ "InstanceRefreshId": id, "Status": status });
            Ok(refreshes.chain(active).map(refresh).collect())
        }
    }
}

async fn groups(server: &Server, form: &Form) -> Call<Vec<ScalingGroup>> {
    let scaling = &server.cloud.scaling;
    if let Some(filter) = form.get("Filters.member.1.Name") {
        let value = form.required("Filters.member.1.Values.member.1")?;
        return match filter.strip_prefix("tag:") {
            Some(key) => scaling.groups_tagged(key, Some(value)).await,
            None if filter == "tag-key" => scaling.groups_tagged(value, None).await,
            None => Err(invalid(format!("The model has no filter {filter}"))),
        };
    }
    let mut groups = Vec::new();
    for name in form.list("AutoScalingGroupNames.member") {
        groups.extend(scaling.group(&name).await.or_absent()?);
    }
    Ok(groups)
}

async fn write(server: &Server, form: &Form) -> Call<Value> {
    let scaling = &server.cloud.scaling;
    let process = || form.required("ScalingProcesses.member.1");
    let waiting = || -> Call<_> {
        Ok(LifecycleAction {
            group: form.required(GROUP)?.to_owned(),
            hook: form.required("LifecycleHookName")?.to_owned(),
            instance: form.required("InstanceId")?.to_owned(),
        })
    };
    match form.action() {
        "UpdateAutoScalingGroup" => update(server, form).await?,
        "SuspendProcesses" => scaling.suspend(form.required(GROUP)?, process()?).await?,
        "ResumeProcesses" => scaling.resume(form.required(GROUP)?, process()?).await?,
        "TerminateInstanceInAutoScalingGroup" => {
            let instance = form.required("InstanceId")?;
            let decrement = form.required("ShouldDecrementDesiredCapacity")? == "true";
            scaling.terminate(instance, decrement).await?;
            let description = format!("Terminating EC2 instance: {instance}");
            let begun =
                Activity { started: server.cloud.clock.now(), description, ..Activity::default() };
            return Ok(json!({ "Activity": activity("", &begun) }));
        }
        "SetInstanceProtection" => {
            let (ids, on) =
                (form.list("InstanceIds.member"), form.required("ProtectedFromScaleIn")? == "true");
            return done(scaling.protect(form.required(GROUP)?, &ids, on).await);
        }
        "RecordLifecycleActionHeartbeat" => return done(scaling.heartbeat(&waiting()?).await),
        "CompleteLifecycleAction" if form.get("LifecycleActionResult") == Some("CONTINUE") => {
            return done(scaling.complete(&waiting()?).await);
        }
        other => return Err(invalid(format!("The model cannot answer this {other}"))),
    }
    Ok(Value::Null)
}

fn done(result: Call<()>) -> Call<Value> {
    result.map(|()| json!({}))
}

async fn update(server: &Server, form: &Form) -> Call<()> {
    let (scaling, name) = (&server.cloud.scaling, form.required(GROUP)?);
    let mut with_id = form.names().filter_map(|key| key.strip_suffix(".LaunchTemplateId"));
    if with_id.any(|path| form.get(&format!("{path}.LaunchTemplateName")).is_some()) {
        let message = "Valid requests must contain either launchTemplateId or LaunchTemplateName";
        return Err(invalid(message));
    }
    let mixed = form.parsed(&format!("{MIXED}.LaunchTemplateSpecification.Version"))?;
    if let Some(version) = form.parsed("LaunchTemplate.Version")?.or(mixed) {
        // A `Cloud` cannot lose its policy, so a request that would lose it is refused.
        if let LaunchSource::Mixed { overrides, .. } = scaling.group(name).await?.source {
            let last = format!("{MIXED}.Overrides.member.{}.", overrides.len());
            let kept = overrides.is_empty() || form.names().any(|key| key.starts_with(&last));
            if mixed.is_none() || !kept {
                return Err(invalid("The request would change the mixed instances policy"));
            }
        }
        scaling.set_template_version(name, version).await?;
    }
    if let Some(on) = form.parsed("NewInstancesProtectedFromScaleIn")? {
        scaling.protect_launches(name, on).await?;
    }
    match (form.parsed("MinSize")?, form.parsed("MaxSize")?, form.parsed("DesiredCapacity")?) {
        (None, None, None) => Ok(()),
        (min, max, desired) => scaling.resize(name, min, max, desired).await,
    }
}

fn group(group: &ScalingGroup, created: Timestamp) -> Value {
    let tags = group.tags.iter().map(|(key, value)| json!({ "Key": key, "Value": value }));
    let suspended = group.suspended.iter().map(|name| json!({ "ProcessName": name }));
    let mut described = json!({
        GROUP: group.name,
        "MinSize": group.sizes.min,
        "MaxSize": group.sizes.max,
        "DesiredCapacity": group.sizes.desired,
        "DefaultCooldown": 300,
        "HealthCheckType": if group.checks_targets { "ELB" } else { "EC2" },
        "NewInstancesProtectedFromScaleIn": group.protects_new,
        "CreatedTime": created,
        "AvailabilityZones": group.zones,
        "VPCZoneIdentifier": group.subnets.join(","),
        "TargetGroupARNs": group.target_groups,
        "LoadBalancerNames": group.classic_balancers,
        "SuspendedProcesses": suspended.collect::<Value>(),
        "Tags": tags.collect::<Value>(),
        "WarmPoolConfiguration": group.has_warm_pool.then(|| json!({ "PoolState": "Stopped" })),
        "Status": group.deleting.then_some("Delete in progress"),
        "Instances": group.members.iter().map(member).collect::<Value>(),
    });
    match &group.source {
        LaunchSource::Configuration(name) => described["LaunchConfigurationName"] = json!(name),
        LaunchSource::Template(own) => described["LaunchTemplate"] = template(own),
        LaunchSource::Mixed { template: own, overrides } => {
            described["MixedInstancesPolicy"] = json!({ "LaunchTemplate": {
                "LaunchTemplateSpecification": template(own),
                "Overrides": overrides.iter().map(overriding).collect::<Value>(),
            }});
        }
    }
    described
}

fn overriding(one: &Override) -> Value {
    json!({
        "InstanceType": one.instance_type,
        "LaunchTemplateSpecification": one.template.as_ref().map(template),
        "ImageId": one.image,
        "WeightedCapacity": one.weight,
    })
}

fn template(template: &TemplateRef) -> Value {
    json!({
        "LaunchTemplateId": template.id,
        "LaunchTemplateName": template.name,
        "Version": template.version.to_string(),
    })
}

fn member(member: &Member) -> Value {
    json!({
        "InstanceId": member.id,
        "AvailabilityZone": member.zone,
        "InstanceType": member.instance_type,
        "LifecycleState": member.state,
        "HealthStatus": if member.healthy { "Healthy" } else { "Unhealthy" },
        "ProtectedFromScaleIn": member.protected,
        "WeightedCapacity": member.weight,
        "LaunchTemplate": member.template.as_deref().map(template),
        "LaunchConfigurationName": member.configuration,
    })
}

fn activity(group: &str, activity: &Activity) -> Value {
    json!({
        "ActivityId": activity.started.as_millisecond(),
        GROUP: group,
        "Description": activity.description,
        "Cause": activity.cause,
        "EndTime": activity.ended,
        "StartTime": activity.started,
        "StatusCode": if activity.failure.is_some() { "Failed" } else { "Successful" },
        "StatusMessage": activity.failure,
    })
}

fn hook(hook: &LifecycleHook) -> Value {
    let transition = if hook.on_terminate { "TERMINATING" } else { "LAUNCHING" };
    json!({
        "LifecycleHookName": hook.name,
        "LifecycleTransition": format!("autoscaling:EC2_INSTANCE_{transition}"),
        "HeartbeatTimeout": hook.heartbeat_seconds,
    })
}
