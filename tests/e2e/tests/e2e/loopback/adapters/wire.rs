//! botocore reads the model server, so that it and the adapters cannot share a mistake.

use super::{
    botocore::{Botocore, text},
    model::{AWKWARD, CLUSTER, Scene},
};
use anyhow::Result;
use noderoll_harness::model_server::environment;
use noderoll_ports::Fault;
use noderoll_sim::world::Trouble;
use serde_json::{Value, json};

#[tokio::test]
async fn botocore_finds_the_models_values_in_every_reply() -> Result<()> {
    let scene = Scene::new().await?;
    let mut aws = Botocore::start(environment(&scene.url))?;
    let blue = json!({"clusterName": CLUSTER, "nodegroupName": "blue"});
    let mut change = blue.clone();
    change["launchTemplate"] = json!({"id": scene.template, "version": "2"});
    let update = text(&aws.call("eks update_nodegroup_version", change).await?, "/update/id");
    let refresh = scene.world.start_refresh("windows", std::time::Duration::from_secs(3600));
    let (ids, subnets) = (&scene.instances, scene.world.group("workers").subnets);
    let group = |name: &str| json!({"AutoScalingGroupName": name});
    let filter =
        |name: &str, values: &[String]| json!({"Filters": [{"Name": name, "Values": values}]});
    let targets = json!({"TargetGroupArn": scene.target_group});
    let release = "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/release_version";
    let mixed = "/AutoScalingGroups/0/MixedInstancesPolicy/LaunchTemplate/Overrides/1";

    // Each listing is checked at its last item, which is on its last page.
    let expectations = [
        (
            "eks describe_cluster",
            json!({"name": CLUSTER}),
            json!({
                "/cluster/version": "1.34",
                "/cluster/accessConfig/authenticationMode": "API",
            }),
        ),
        (
            "eks list_nodegroups",
            json!({"clusterName": CLUSTER}),
            json!({"/nodegroups": ["blue", "green"]}),
        ),
        (
            "eks describe_nodegroup",
            blue,
            json!({
                "/nodegroup/status": "UPDATING",
                "/nodegroup/launchTemplate/name": "lt-managed",
                "/nodegroup/updateConfig/maxUnavailable": 1,
                "/nodegroup/scalingConfig/minSize": 1,
            }),
        ),
        (
            "eks list_updates",
            json!({"name": CLUSTER, "nodegroupName": "blue"}),
            json!({"/updateIds": [update]}),
        ),
        (
            "eks describe_update",
            json!({"name": CLUSTER, "nodegroupName": "blue", "updateId": update}),
            json!({
                "/update/status": "InProgress",
                "/update/params/0": {"type": "LaunchTemplateVersion", "value": "2"},
            }),
        ),
        (
            "eks list_insights",
            json!({"clusterName": CLUSTER}),
            json!({
                "/insights/1/insightStatus": {"status": "ERROR", "reason": AWKWARD},
            }),
        ),
        (
            "ssm get_parameter",
            json!({"Name": release}),
            json!({"/Parameter/Value": "1.34.2-20261120"}),
        ),
        (
            "autoscaling describe_auto_scaling_groups",
            json!({"AutoScalingGroupNames": [AWKWARD, "workers"]}),
            json!({
                format!("{mixed}/WeightedCapacity"): "2",
                format!("{mixed}/LaunchTemplateSpecification/Version"): "$Latest",
                "/AutoScalingGroups/0/SuspendedProcesses/0/ProcessName": "AZRebalance",
                "/AutoScalingGroups/0/Instances/0/ProtectedFromScaleIn": true,
                "/AutoScalingGroups/1/DesiredCapacity": 5,
                "/AutoScalingGroups/1/TargetGroupARNs": [scene.target_group],
                "/AutoScalingGroups/1/Tags/2": {"Key": "team", "Value": AWKWARD},
                "/AutoScalingGroups/1/Instances/4/InstanceId": ids[4],
            }),
        ),
        (
            "autoscaling describe_warm_pool",
            group("workers"),
            json!({"/Instances/2/LaunchTemplate/Version": "1"}),
        ),
        (
            "autoscaling describe_instance_refreshes",
            group("windows"),
            json!({"/InstanceRefreshes/0/Status": "Successful"}),
        ),
        (
            "autoscaling describe_lifecycle_hooks",
            group("workers"),
            json!({"/LifecycleHooks/0/HeartbeatTimeout": 300}),
        ),
        (
            "ec2 describe_launch_template_versions",
            json!({"LaunchTemplateName": "arm", "Versions": ["$Latest"], "ResolveAlias": true}),
            json!({
                "/LaunchTemplateVersions/0/VersionNumber": 1,
                "/LaunchTemplateVersions/0/DefaultVersion": true,
                "/LaunchTemplateVersions/0/LaunchTemplateData/ImageId": "ami-3",
            }),
        ),
        (
            "ec2 describe_instances",
            filter("instance-id", ids),
            json!({
                "/Reservations/2/Instances/0/InstanceId": ids[4],
                "/Reservations/2/Instances/0/State/Name": "running",
            }),
        ),
        (
            "ec2 describe_subnets",
            filter("subnet-id", &subnets),
            json!({"/Subnets/2/SubnetId": subnets[2]}),
        ),
        (
            "elbv2 describe_target_health",
            targets.clone(),
            json!({
                "/TargetHealthDescriptions/4/Target/Id": ids[4],
                "/TargetHealthDescriptions/4/TargetHealth/State": "healthy",
            }),
        ),
        ("elbv2 describe_target_group_attributes", targets, json!({"/Attributes/1/Value": "45"})),
        (
            "cloudwatch describe_alarms",
            json!({"AlarmNames": scene.alarms, "AlarmTypes": ["MetricAlarm", "CompositeAlarm"]}),
            json!({
                "/MetricAlarms/1": {"AlarmName": AWKWARD, "StateValue": "ALARM"},
                "/CompositeAlarms/0/AlarmName": "a composite",
            }),
        ),
        (
            "autoscaling terminate_instance_in_auto_scaling_group",
            json!({"InstanceId": ids[0], "ShouldDecrementDesiredCapacity": true}),
            json!({
                "/Activity/Description": format!("Terminating EC2 instance: {}", ids[0]),
            }),
        ),
        (
            "autoscaling describe_scaling_activities",
            group("workers"),
            json!({"/Activities/0/AutoScalingGroupName": "workers"}),
        ),
        (
            "ec2 terminate_instances",
            json!({"InstanceIds": [ids[1]]}),
            json!({"/TerminatingInstances/0/InstanceId": ids[1]}),
        ),
    ];
    for (call, parameters, expected) in expectations {
        let reply = aws.call(call, parameters).await?;
        for (pointer, value) in expected.as_object().unwrap() {
            assert_eq!(reply.pointer(pointer), Some(value), "{call} {pointer}: {reply}");
        }
    }

    // botocore has no paginator for this listing.
    let mut next = group("windows");
    next["NextToken"] =
        aws.call("autoscaling describe_instance_refreshes", next.clone()).await?["NextToken"]
            .take();
    let page = aws.call("autoscaling describe_instance_refreshes", next).await?;
    assert_eq!(text(&page, "/InstanceRefreshes/0/InstanceRefreshId"), refresh);
    Ok(())
}

#[tokio::test]
async fn botocore_reads_each_services_errors() -> Result<()> {
    let scene = Scene::new().await?;
    let mut aws = Botocore::start(environment(&scene.url))?;
    let parameter = "/aws/service/bottlerocket/aws-k8s-1.34/arm64/latest/image_version";
    let calls: [(&str, Value, [&str; 3]); 6] = [
        (
            "eks describe_cluster",
            json!({"name": CLUSTER}),
            [
                "400 InvalidRequestException",
                "403 AccessDeniedException",
                "404 ResourceNotFoundException",
            ],
        ),
        (
            "autoscaling describe_lifecycle_hooks",
            json!({"AutoScalingGroupName": "workers"}),
            ["400 Throttling", "403 AccessDenied", "400 ValidationError"],
        ),
        (
            "ec2 terminate_instances",
            json!({"InstanceIds": ["i-1"]}),
            [
                "503 RequestLimitExceeded",
                "403 UnauthorizedOperation",
                "400 InvalidInstanceID.NotFound",
            ],
        ),
        (
            "elbv2 describe_target_health",
            json!({"TargetGroupArn": "arn"}),
            ["400 Throttling", "403 AccessDenied", "400 TargetGroupNotFound"],
        ),
        (
            "ssm get_parameter",
            json!({"Name": parameter}),
            ["400 ThrottlingException", "400 AccessDeniedException", "400 ParameterNotFound"],
        ),
        (
            "cloudwatch describe_alarms",
            json!({"AlarmNames": ["calm"]}),
            ["400 Throttling", "403 AccessDenied", "no error"],
        ),
    ];
    for (column, fault) in
        [Fault::Throttled, Fault::Denied, Fault::NotFound].into_iter().enumerate()
    {
        scene.world.heal();
        scene.world.inject(Trouble::fail("*", fault));
        for (call, parameters, expected) in &calls {
            let reply = aws.reply(call, parameters.clone()).await?;
            let status = &reply["ResponseMetadata"]["HTTPStatusCode"];
            let seen = reply["Error"]["Code"].as_str().map(|code| format!("{status} {code}"));
            assert_eq!(seen.as_deref().unwrap_or("no error"), expected[column], "{call}");
        }
    }
    Ok(())
}
