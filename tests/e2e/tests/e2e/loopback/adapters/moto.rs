//! The adapters against moto, an emulator that we did not write.
//!
//! moto has no node group updates, insights, scaling activities, instance refreshes, lifecycle
//! actions, warm instances, composite alarms or EKS AMI parameters.

use super::botocore::{Botocore, text};
use anyhow::Result;
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use noderoll_aws::cloud::cloud;
use noderoll_core::{
    Minor, TemplateVersion,
    fleet::{LaunchSource, Sizes},
};
use noderoll_harness::process::{Process, command, free_port, sdk_config, tool};
use noderoll_ports::{Fault, cloud::Cloud};
use serde_json::{Value, json};

const GROUP: &str = "nodes.cluster.example.com";
/// From moto's catalogue, where the first is a Windows image.
const IMAGES: [&str; 2] = ["ami-03cf127a", "ami-12c6146b"];

struct Account {
    url: String,
    aws: Botocore,
    cloud: Cloud,
    subnet: String,
    template: String,
    target_group: String,
}

/// One test, because moto takes seconds to start.
#[tokio::test]
async fn the_adapters_work_against_moto() -> Result<()> {
    let port = free_port()?;
    let mut server = command(tool("moto_server")?);
    let mut moto = Process::start(server.args(["-H", "127.0.0.1", "-p", &port.to_string()]))?;
    moto.wait_for_port(port).await?;
    let mut account = Account::fill(format!("http://127.0.0.1:{port}")).await?;
    account.groups_and_instances_are_read().await?;
    account.targets_leave_and_return().await?;
    account.a_group_is_rolled().await?;
    account.a_mixed_policy_survives_a_new_version().await?;
    account.eks_and_alarms_are_read().await?;
    account.signatures_are_accepted().await
}

impl Account {
    async fn fill(url: String) -> Result<Self> {
        let mut aws = Botocore::start([("AWS_ENDPOINT_URL", url.as_str())])?;
        let vpc = aws.call("ec2 create_vpc", json!({"CidrBlock": "10.0.0.0/16"})).await?;
        let vpc = text(&vpc, "/Vpc/VpcId");
        let subnet =
            json!({"VpcId": vpc, "CidrBlock": "10.0.0.0/24", "AvailabilityZone": "us-east-1a"});
        let subnet = text(&aws.call("ec2 create_subnet", subnet).await?, "/Subnet/SubnetId");
        let [first, second] = IMAGES.map(|image| {
            let data = json!({"ImageId": image, "InstanceType": "m5.large"});
            json!({"LaunchTemplateName": "lt-nodes", "LaunchTemplateData": data})
        });
        let template = aws.call("ec2 create_launch_template", first).await?;
        let template = text(&template, "/LaunchTemplate/LaunchTemplateId");
        aws.call("ec2 create_launch_template_version", second).await?;
        let targets = json!({"Name": "api", "Protocol": "TCP", "Port": 443, "VpcId": vpc});
        let targets = aws.call("elbv2 create_target_group", targets).await?;
        let target_group = text(&targets, "/TargetGroups/0/TargetGroupArn");
        let group = json!({
            "AutoScalingGroupName": GROUP, "MinSize": 1, "MaxSize": 3, "DesiredCapacity": 2,
            "LaunchTemplate": {"LaunchTemplateId": template, "Version": "1"},
            "VPCZoneIdentifier": subnet, "TargetGroupARNs": [target_group],
            "Tags": [{"Key": "managed", "Value": "", "PropagateAtLaunch": true}],
        });
        aws.call("autoscaling create_auto_scaling_group", group).await?;
        let hook = json!({
            "AutoScalingGroupName": GROUP, "LifecycleHookName": "drain", "HeartbeatTimeout": 300,
            "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
        });
        aws.call("autoscaling put_lifecycle_hook", hook).await?;
        Ok(Self { cloud: cloud(&sdk_config(&url)), url, aws, subnet, template, target_group })
    }

    async fn members(&self) -> Result<Vec<String>> {
        Ok(self.cloud.scaling.group(GROUP).await?.members.into_iter().map(|one| one.id).collect())
    }

    async fn described(&mut self, name: &str) -> Result<Value> {
        let names = json!({"AutoScalingGroupNames": [name]});
        let mut reply = self.aws.call("autoscaling describe_auto_scaling_groups", names).await?;
        Ok(reply["AutoScalingGroups"][0].take())
    }

    async fn groups_and_instances_are_read(&self) -> Result<()> {
        let Cloud { scaling, compute, .. } = &self.cloud;
        let group = scaling.group(GROUP).await?;
        assert_eq!(group.sizes, Sizes { min: 1, max: 3, desired: 2 });
        assert_eq!(
            (&group.subnets[0], &group.target_groups[0]),
            (&self.subnet, &self.target_group)
        );
        assert!(matches!(&group.source, LaunchSource::Template(own) if own.id == self.template));
        assert!(group.members.iter().all(|one| one.healthy && one.state == "InService"));
        assert_eq!(scaling.groups_tagged("managed", Some("")).await?, [group]);
        assert_eq!(scaling.groups_tagged("managed", Some("yes")).await?, []);
        assert_eq!(scaling.group("gone").await.unwrap_err().fault, Fault::NotFound);
        assert!(
            matches!(&scaling.hooks(GROUP).await?[..], [hook] if hook.name == "drain" && hook.on_terminate)
        );

        let mut ids = self.members().await?;
        ids.push("i-0123456789abcdef0".to_owned());
        let instances = compute.instances(&ids).await?;
        assert_eq!(instances.len(), 2);
        for instance in instances {
            assert_eq!((&*instance.image, &*instance.state), (IMAGES[0], "running"));
            assert_eq!((&*instance.tags["managed"], instance.windows), ("", true));
            assert_eq!(instance.tags["aws:autoscaling:groupName"], GROUP);
        }
        let subnet = compute.subnets(std::slice::from_ref(&self.subnet)).await?.remove(0);
        assert!(subnet.zone == "us-east-1a" && (240..=251).contains(&subnet.free_addresses));

        let latest = compute.template_version("lt-nodes", TemplateVersion::Latest).await?;
        assert_eq!((latest.number, latest.image.as_deref()), (2, Some(IMAGES[1])));
        let default = compute.template_version(&self.template, TemplateVersion::Default).await?;
        assert_eq!((default.number, default.is_default, &*default.name), (1, true, "lt-nodes"));
        let missing = compute.template_version("gone", TemplateVersion::Latest).await;
        assert_eq!(missing.unwrap_err().fault, Fault::NotFound);
        Ok(())
    }

    async fn targets_leave_and_return(&self) -> Result<()> {
        let (balancers, arn) = (&self.cloud.balancers, &self.target_group);
        assert_eq!(balancers.deregistration_delay_seconds(arn).await?, 300);
        let serving = async || -> Result<Vec<_>> {
            Ok(balancers
                .targets(arn)
                .await?
                .into_iter()
                .filter(|one| one.state == "healthy")
                .collect())
        };
        let first = serving().await?.remove(0);
        balancers.deregister(arn, &first.instance, first.port).await?;
        assert!(matches!(&serving().await?[..], [other] if other.instance != first.instance));
        balancers.register(arn, &first.instance, first.port).await?;
        assert!(serving().await?.contains(&first));
        assert_eq!(balancers.targets(&format!("{arn}0")).await.unwrap_err().fault, Fault::NotFound);
        Ok(())
    }

    async fn a_group_is_rolled(&mut self) -> Result<()> {
        let Cloud { scaling, compute, .. } = self.cloud.clone();
        let old = self.members().await?;
        scaling.suspend(GROUP, "AZRebalance").await?;
        scaling.protect_launches(GROUP, true).await?;
        scaling.protect(GROUP, &old, true).await?;
        scaling.set_template_version(GROUP, TemplateVersion::Number(2)).await?;
        scaling.resize(GROUP, None, Some(4), Some(4)).await?;
        let surged = scaling.group(GROUP).await?;
        assert!(surged.protects_new && surged.members.iter().all(|it| it.protected), "{surged:?}");
        assert_eq!(scaling.group(GROUP).await?.suspended, ["AZRebalance".to_owned()].into());
        for id in &old {
            scaling.terminate(id, true).await?;
        }
        scaling.protect_launches(GROUP, false).await?;
        scaling.protect(GROUP, &self.members().await?, false).await?;
        scaling.resume(GROUP, "AZRebalance").await?;
        let after = self.described(GROUP).await?;
        assert_eq!(after["NewInstancesProtectedFromScaleIn"], false);
        assert_eq!([0, 1].map(|at| &after["Instances"][at]["ProtectedFromScaleIn"]), [false; 2]);
        assert_eq!([&after["MinSize"], &after["MaxSize"], &after["DesiredCapacity"]], [1, 4, 2]);
        assert_eq!(after["LaunchTemplate"]["Version"], "2");
        assert_eq!(after["SuspendedProcesses"], json!([]));

        let new = self.members().await?;
        let images: Vec<_> =
            compute.instances(&new).await?.into_iter().map(|one| one.image).collect();
        assert_eq!(images, [IMAGES[1]; 2]);
        compute.terminate_instance(&new[0]).await?;
        assert_eq!(compute.instances(&new[..1]).await?[0].state, "terminated");
        Ok(())
    }

    async fn a_mixed_policy_survives_a_new_version(&mut self) -> Result<()> {
        let group = json!({
            "AutoScalingGroupName": "mixed", "MinSize": 0, "MaxSize": 4, "VPCZoneIdentifier": self.subnet,
            "MixedInstancesPolicy": {
                "InstancesDistribution": {"OnDemandBaseCapacity": 1, "OnDemandPercentageAboveBaseCapacity": 20},
                "LaunchTemplate": {
                    "LaunchTemplateSpecification": {"LaunchTemplateId": self.template, "Version": "1"},
                    "Overrides": [{"InstanceType": "m5.large", "WeightedCapacity": "1"}, {"InstanceType": "m5.xlarge", "WeightedCapacity": "2"}],
                },
            },
        });
        self.aws.call("autoscaling create_auto_scaling_group", group).await?;
        let mut expected = self.described("mixed").await?["MixedInstancesPolicy"].take();
        self.cloud.scaling.set_template_version("mixed", TemplateVersion::Number(2)).await?;
        expected["LaunchTemplate"]["LaunchTemplateSpecification"]["Version"] = json!("2");
        assert_eq!(self.described("mixed").await?["MixedInstancesPolicy"], expected);
        let source = self.cloud.scaling.group("mixed").await?.source;
        assert!(
            matches!(source, LaunchSource::Mixed { overrides, .. } if overrides[1].weight == Some(2))
        );
        Ok(())
    }

    async fn eks_and_alarms_are_read(&mut self) -> Result<()> {
        let Cloud { eks, alarms, .. } = &self.cloud;
        let role = "arn:aws:iam::123456789012:role/node";
        let cluster =
            json!({"name": "shop", "version": "1.34", "roleArn": role, "resourcesVpcConfig": {}});
        self.aws.call("eks create_cluster", cluster).await?;
        let group = json!({
            "clusterName": "shop", "nodegroupName": "blue", "nodeRole": role, "version": "1.33",
            "subnets": [self.subnet], "launchTemplate": {"id": self.template, "version": "2"},
            "scalingConfig": {"minSize": 1, "maxSize": 5, "desiredSize": 3},
        });
        self.aws.call("eks create_nodegroup", group).await?;
        assert_eq!(eks.cluster("shop").await?.version, Minor(34));
        assert_eq!(eks.node_group_names("shop").await?, ["blue"]);
        let group = eks.node_group("shop", "blue").await?;
        assert_eq!((group.version, group.sizes), (Minor(33), Sizes { min: 1, max: 5, desired: 3 }));
        assert_eq!(group.template.map(|own| own.version), Some(TemplateVersion::Number(2)));
        assert_eq!(eks.node_group("shop", "gone").await.unwrap_err().fault, Fault::NotFound);
        assert_eq!(eks.latest_release("AL2023_x86_64_STANDARD", Minor(34)).await?, None);

        let names = ["calm", "5xx & more"].map(String::from);
        for name in &names {
            let alarm = json!({
                "AlarmName": name, "Namespace": "Shop", "MetricName": "Errors", "Statistic": "Sum",
                "Period": 60, "EvaluationPeriods": 1, "Threshold": 1, "ComparisonOperator": "GreaterThanThreshold",
            });
            self.aws.call("cloudwatch put_metric_alarm", alarm).await?;
        }
        let fire = json!({"AlarmName": names[1], "StateValue": "ALARM", "StateReason": "test"});
        self.aws.call("cloudwatch set_alarm_state", fire).await?;
        assert_eq!(alarms.firing(&names).await?, names[1..]);
        assert_eq!(alarms.firing(&["gone".to_owned()]).await.unwrap_err().fault, Fault::NotFound);
        Ok(())
    }

    /// From here on moto checks each signature, and the caller's policy.
    async fn signatures_are_accepted(&mut self) -> Result<()> {
        let user = json!({"UserName": "reader"});
        // moto names an action after the signing name, where IAM says `cloudwatch`.
        let actions = ["ec2:DescribeSubnets", "monitoring:DescribeAlarms", "ssm:GetParameter"];
        let policy = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}]});
        let policy = json!({"UserName": "reader", "PolicyName": "read", "PolicyDocument": policy.to_string()});
        self.aws.call("iam create_user", user.clone()).await?;
        self.aws.call("iam put_user_policy", policy).await?;
        let key = self.aws.call("iam create_access_key", user).await?;
        let client = reqwest::Client::builder().no_proxy().build()?;
        let checking = client.post(format!("{}/moto-api/reset-auth", self.url));
        checking.body("0").send().await?.error_for_status()?;

        let signing_with = |secret: &str| {
            let keys =
                Credentials::new(text(&key, "/AccessKey/AccessKeyId"), secret, None, None, "tests");
            let config = sdk_config(&self.url).into_builder();
            cloud(&config.credentials_provider(SharedCredentialsProvider::new(keys)).build())
        };
        let reader = signing_with(&text(&key, "/AccessKey/SecretAccessKey"));
        let subnets = [self.subnet.clone()];
        assert_eq!(reader.compute.subnets(&subnets).await?.len(), 1);
        assert_eq!(reader.alarms.firing(&["5xx & more".to_owned()]).await?.len(), 1);
        assert_eq!(reader.eks.latest_release("BOTTLEROCKET_x86_64", Minor(34)).await?, None);
        let not_granted = reader.compute.terminate_instance("i-0123456789abcdef0").await;
        assert_eq!(not_granted.unwrap_err().fault, Fault::Denied);
        let mistyped = signing_with("mistyped").compute.subnets(&subnets).await;
        assert_eq!(mistyped.unwrap_err().fault, Fault::Denied);
        Ok(())
    }
}
