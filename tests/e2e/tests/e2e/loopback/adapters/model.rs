//! Through the adapters and the model server, a caller must see what the model itself says.

use anyhow::Result;
use aws_config::retry::RetryConfig;
use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use jiff::Timestamp;
use noderoll_core::{
    Amount, Minor, TemplateVersion, digest,
    fleet::{
        AuthenticationMode, EksProblem, Insight, LaunchSource, LifecycleAction, Override,
        SizeChange, Sizes, TemplateRef, UpdateConfig, UpdateStatus, VersionChange,
    },
};
use noderoll_harness::{
    model_server,
    process::{eventually, sdk_config},
};
use noderoll_ports::{Call, Fault, cloud::Cloud};
use noderoll_sim::world::{Group, Managed, Script, Settings, Trouble, World};
use std::{collections::BTreeMap, time::Duration};

pub const CLUSTER: &str = "demo";
/// Breaks a form, a URL or XML that is put together without escaping.
pub const AWKWARD: &str = "R&D <a+b> 100% é";

pub struct Scene {
    pub world: World,
    pub url: String,
    wire: Cloud,
    pub template: String,
    pub target_group: String,
    pub instances: Vec<String>,
    pub alarms: Vec<String>,
}

impl Scene {
    /// Nothing in it changes unasked while a test runs.
    pub async fn new() -> Result<Self> {
        Self::with(Settings::default()).await
    }

    async fn with(settings: Settings) -> Result<Self> {
        let world = World::new(Settings { kubernetes: false, ..settings });
        let template = world.add_template("lt-managed", &["", ""]);
        world.add_template("workers", &["ami-1", "ami-2"]);
        world.set_parameter("/golden", "ami-3");
        let arm = world.add_template("arm", &["resolve:ssm:/golden"]);
        let target_group = world.add_target_group("web", Duration::from_secs(45));
        let workers = Group::new("workers", 5).behind(&target_group).hook("drain", 300);
        world.add_group(Group { warm_pool: 3, ..workers.tag("team", AWKWARD).tag("rolled", "") });
        let arm = TemplateRef { id: arm, name: "arm".into(), version: TemplateVersion::Latest };
        let sized = |name: &str, weight| Override {
            instance_type: Some(name.to_owned()),
            weight: Some(weight),
            ..Override::default()
        };
        world.add_group(Group {
            overrides: vec![
                sized("m5.large", 1),
                Override { template: Some(arm), ..sized("m7g.xlarge", 2) },
            ],
            suspended: vec!["AZRebalance".to_owned()],
            protected: true,
            ..Group::new(AWKWARD, 3).template("workers", 1).tag("rolled", "yes")
        });
        world.add_configuration("old", noderoll_sim::world::TemplateSpec::image("ami-4"));
        world.add_group(Group::new("windows", 2).configuration("old").windows().tag("rolled", ""));
        world.add_managed(Managed::new("blue", 2).template("lt-managed", 1));
        world.add_managed(Managed::new("green", 1).max_unavailable(Amount::Percent(25)));
        world.edit_node_group("green", |group| {
            let (code, message) = ("ANewCode".to_owned(), AWKWARD.to_owned());
            group.health_issues.push(EksProblem { code, message, resources: vec!["i-1".into()] });
        });
        world.edit_cluster(|cluster| cluster.authentication_mode = AuthenticationMode::Api);
        for status in ["PASSING", "ERROR"] {
            world.add_insight(Insight {
                name: format!("Deprecated APIs {status}"),
                kubernetes_version: Some(Minor(35)),
                status: status.to_owned(),
                reason: AWKWARD.to_owned(),
            });
        }
        let alarms = [("calm", false), (AWKWARD, true), ("a composite", true), ("logged", true)];
        for (name, firing) in alarms {
            world.set_alarm(name, firing);
        }
        let url = model_server::start(world.cloud()).await?;
        let retries = RetryConfig::standard().with_initial_backoff(Duration::from_millis(1));
        let config = sdk_config(&url).into_builder().retry_config(retries).build();
        Ok(Self {
            wire: noderoll_aws::cloud::cloud(&config),
            instances: world.group("workers").members.into_iter().map(|one| one.id).collect(),
            alarms: alarms.map(|(name, _)| name.to_owned()).to_vec(),
            world,
            url,
            template,
            target_group,
        })
    }

    pub fn second_version(&self) -> VersionChange {
        VersionChange {
            template: Some((self.template.clone(), 2)),
            version: Some(Minor(34)),
            release: Some(self.world.node_group("blue").release),
            force: true,
        }
    }
}

/// An IAM action, and the call's answer as text.
type Probe<'a> = (&'static str, LocalBoxFuture<'a, Call<String>>);

macro_rules! probes {
    ($($action:literal => $call:expr,)*) => {
        vec![$(($action, async move { $call.await.map(|v| format!("{v:#?}")) }.boxed_local())),*]
    };
}

fn reads<'a>(scene: &'a Scene, cloud: &'a Cloud, update: &'a str) -> Vec<Probe<'a>> {
    let Cloud { eks, scaling, compute, balancers, alarms, .. } = cloud;
    let windows = move || scene.world.group("windows").members[0].id.clone();
    probes! {
        "eks:DescribeCluster" => eks.cluster(CLUSTER),
        "eks:ListNodegroups" => eks.node_group_names(CLUSTER),
        "eks:DescribeNodegroup" => eks.node_group(CLUSTER, "blue"),
        "eks:DescribeNodegroup" => eks.node_group(CLUSTER, "green"),
        "eks:ListUpdates" => eks.update_ids(CLUSTER, "blue"),
        "eks:ListUpdates" => eks.update_ids(CLUSTER, "green"),
        "eks:DescribeUpdate" => eks.update(CLUSTER, "blue", update).map(|u| u.map(|u| u.id)),
        "eks:ListInsights" => eks.upgrade_insights(CLUSTER),
        "ssm:GetParameter" => eks.latest_release("AL2023_x86_64_STANDARD", Minor(34)),
        "ssm:GetParameter" => eks.latest_release("AL2_ARM_64", Minor(34)),
        "ssm:GetParameter" => eks.latest_release("BOTTLEROCKET_ARM_64_NVIDIA", Minor(34)),
        "ssm:GetParameter" => eks.latest_release("WINDOWS_CORE_2022_x86_64", Minor(34)),
        "autoscaling:DescribeAutoScalingGroups" => scaling.group("workers"),
        "autoscaling:DescribeAutoScalingGroups" => scaling.group(AWKWARD),
        "autoscaling:DescribeAutoScalingGroups" => scaling.groups_tagged("rolled", None),
        "autoscaling:DescribeAutoScalingGroups" => scaling.groups_tagged("rolled", Some("")),
        "autoscaling:DescribeAutoScalingGroups" => scaling.groups_tagged("team", Some(AWKWARD)),
        "autoscaling:DescribeAutoScalingGroups" => scaling.groups_tagged("unused", None),
        "autoscaling:DescribeWarmPool" => scaling.warm_pool("workers"),
        "autoscaling:DescribeWarmPool" => scaling.warm_pool("windows"),
        "autoscaling:DescribeScalingActivities" => scaling.activities_since("workers", Timestamp::UNIX_EPOCH),
        "autoscaling:DescribeInstanceRefreshes" => scaling.active_refresh("workers"),
        "autoscaling:DescribeInstanceRefreshes" => scaling.active_refresh("windows"),
        "autoscaling:DescribeLifecycleHooks" => scaling.hooks("workers"),
        "autoscaling:DescribeLifecycleHooks" => scaling.hooks("windows"),
        "ec2:DescribeLaunchTemplateVersions" => compute.template_version("lt-managed", TemplateVersion::Latest),
        "ec2:DescribeLaunchTemplateVersions" => compute.template_version(&scene.template, TemplateVersion::Default),
        "ec2:DescribeLaunchTemplateVersions" => compute.template_version("arm", TemplateVersion::Number(1)),
        "ec2:DescribeInstances" => compute.instances(&scene.instances),
        "ec2:DescribeInstances" => compute.instances(&[windows(), "i-unknown".to_owned()]),
        "ec2:DescribeSubnets" => compute.subnets(&scene.world.group("workers").subnets),
        "elasticloadbalancing:DescribeTargetHealth" => balancers.targets(&scene.target_group),
        "elasticloadbalancing:DescribeTargetGroupAttributes" => balancers.deregistration_delay_seconds(&scene.target_group),
        "cloudwatch:DescribeAlarms" => alarms.firing(&scene.alarms),
    }
}

fn writes(scene: &Scene) -> Vec<Probe<'_>> {
    let Cloud { eks, scaling, compute, balancers, .. } = &scene.wire;
    let (id, target_group) = (&scene.instances[0], &scene.target_group);
    let token = || digest(&["token"]);
    let config = || UpdateConfig { max_unavailable: Amount::Count(2), strategy: None };
    probes! {
        "eks:UpdateNodegroupVersion" => eks.update_version(CLUSTER, "blue", &scene.second_version(), &token()),
        "eks:UpdateNodegroupConfig" => eks.update_config(CLUSTER, "blue", &config(), &token()),
        "eks:UpdateNodegroupConfig" => eks.resize(CLUSTER, "blue", SizeChange { max: Some(9), ..SizeChange::default() }, &token()),
        "autoscaling:UpdateAutoScalingGroup" => scaling.resize("workers", None, Some(9), None),
        "autoscaling:UpdateAutoScalingGroup" => scaling.set_template_version("workers", TemplateVersion::Latest),
        "autoscaling:SuspendProcesses" => scaling.suspend("workers", "AZRebalance"),
        "autoscaling:ResumeProcesses" => scaling.resume("workers", "AZRebalance"),
        "autoscaling:SetInstanceProtection" => scaling.protect("workers", std::slice::from_ref(id), true),
        "autoscaling:UpdateAutoScalingGroup" => scaling.protect_launches("workers", true),
        "autoscaling:TerminateInstanceInAutoScalingGroup" => scaling.terminate(id, true),
        "autoscaling:RecordLifecycleActionHeartbeat" => scaling.heartbeat(&in_hook(id)),
        "autoscaling:CompleteLifecycleAction" => scaling.complete(&in_hook(id)),
        "ec2:TerminateInstances" => compute.terminate_instance(id),
        "elasticloadbalancing:DeregisterTargets" => balancers.deregister(target_group, id, None),
        "elasticloadbalancing:RegisterTargets" => balancers.register(target_group, id, None),
    }
}

fn in_hook(instance: &str) -> LifecycleAction {
    LifecycleAction { group: "workers".into(), hook: "drain".into(), instance: instance.into() }
}

fn fault<T>(result: Call<T>) -> Option<Fault> {
    result.err().map(|error| error.fault)
}

#[tokio::test]
async fn every_read_crosses_the_wire_unchanged() -> Result<()> {
    let scene = Scene::new().await?;
    let update = scene.world.start_update("blue", &scene.second_version())?.id;
    scene.world.start_refresh("windows", Duration::from_secs(3600));
    let model = scene.world.cloud();
    let pairs = reads(&scene, &model, &update).into_iter().zip(reads(&scene, &scene.wire, &update));
    for ((action, direct), (_, wired)) in pairs {
        assert_eq!(wired.await?, direct.await?, "{action}");
    }
    Ok(())
}

#[tokio::test]
async fn every_failure_keeps_its_meaning_and_names_the_iam_action() -> Result<()> {
    let scene = Scene::new().await?;
    for fault in [Fault::Throttled, Fault::Unavailable, Fault::Denied, Fault::Rejected] {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for (action, call) in reads(&scene, &scene.wire, "any").into_iter().chain(writes(&scene)) {
            calls.entry(action).or_default().push(call);
        }
        for (action, calls) in calls {
            scene.world.heal();
            scene.world.inject(Trouble::fail(action, fault));
            for result in join_all(calls).await {
                let error = result.expect_err(action);
                assert_eq!((error.action.as_str(), error.fault), (action, fault), "{error}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn what_does_not_exist_is_not_found_however_its_service_says_so() -> Result<()> {
    let scene = Scene::new().await?;
    let Cloud { eks, scaling, compute, balancers, alarms, .. } = &scene.wire;
    let (id, latest) = (&scene.instances[0], TemplateVersion::Latest);
    let probes: Vec<Probe> = probes! {
        "cluster" => eks.cluster("gone"),
        "node group" => eks.node_group(CLUSTER, "gone"),
        "update" => eks.update(CLUSTER, "blue", "gone"),
        "group" => scaling.group("gone"),
        "group to resize" => scaling.resize("gone", Some(1), None, None),
        "group to suspend" => scaling.suspend("gone", "Launch"),
        "member" => scaling.terminate("i-gone", false),
        "action to extend" => scaling.heartbeat(&in_hook(id)),
        "action to complete" => scaling.complete(&in_hook(id)),
        "template" => compute.template_version("gone", latest),
        "template version" => compute.template_version("workers", TemplateVersion::Number(9)),
        "instance" => compute.terminate_instance("i-gone"),
        "target group" => balancers.targets("arn:gone"),
        "alarm" => alarms.firing(&["calm".to_owned(), "gone".to_owned()]),
    };
    for (what, call) in probes {
        assert_eq!(fault(call.await), Some(Fault::NotFound), "{what}");
    }
    Ok(())
}

#[tokio::test]
async fn an_update_is_started_once_and_its_failure_comes_back_whole() -> Result<()> {
    let scene = Scene::with(Settings::real_time()).await?;
    let (eks, change) = (&scene.wire.eks, scene.second_version());
    scene.world.script_update("blue", Script::fail_after(0, "PodEvictionFailure", AWKWARD));
    let first = eks.update_version(CLUSTER, "blue", &change, &digest(&["a"])).await?;
    let again = eks.update_version(CLUSTER, "blue", &change, &digest(&["a"])).await?;
    assert_eq!((&again.id, scene.world.updates().len()), (&first.id, 1));
    assert!(first.replaces_nodes);
    assert_eq!((first.template_version, first.version), (Some(2), change.version));
    assert_eq!(first.release, change.release);

    let ended = eventually("the update to end", async || {
        let update = eks.update(CLUSTER, "blue", &first.id).await?;
        Ok((update.status != UpdateStatus::InProgress).then_some(update))
    })
    .await?;
    let truth = scene.world.cloud().eks.update(CLUSTER, "blue", &first.id).await?;
    assert_eq!((ended.status, &ended.errors), (UpdateStatus::Failed, &truth.errors));
    assert!(ended.created.duration_since(truth.created).abs().as_millis() <= 1);
    Ok(())
}

#[tokio::test]
async fn a_busy_group_is_a_conflict_and_its_limit_can_be_changed() -> Result<()> {
    let scene = Scene::with(Settings::real_time()).await?;
    let config =
        UpdateConfig { max_unavailable: Amount::Percent(50), strategy: Some("MINIMAL".into()) };
    let (eks, token) = (&scene.wire.eks, digest(&["a"]));
    assert!(!eks.update_config(CLUSTER, "green", &config, &token).await?.replaces_nodes);
    let applied =
        async || Ok((scene.world.node_group("green").update_config == config).then_some(()));
    eventually("the new limit", applied).await?;

    scene.world.script_update("blue", Script::stall_after(0, Duration::from_secs(3600)));
    scene.world.start_update("blue", &scene.second_version())?;
    let second =
        eks.update_version(CLUSTER, "blue", &scene.second_version(), &digest(&["b"])).await;
    assert_eq!(fault(second), Some(Fault::Conflict));
    Ok(())
}

#[tokio::test]
async fn writes_to_a_group_change_only_what_they_name() -> Result<()> {
    let scene = Scene::new().await?;
    let (scaling, world) = (&scene.wire.scaling, &scene.world);
    let mut expected = world.group(AWKWARD);
    scaling.resize(AWKWARD, None, Some(11), None).await?;
    scaling.suspend(AWKWARD, "ScheduledActions").await?;
    scaling.resume(AWKWARD, "AZRebalance").await?;
    scaling.set_template_version(AWKWARD, TemplateVersion::Number(2)).await?;
    expected.sizes.max = 11;
    expected.suspended = ["ScheduledActions".to_owned()].into();
    let LaunchSource::Mixed { template, .. } = &mut expected.source else { panic!("not mixed") };
    template.version = TemplateVersion::Number(2);
    assert_eq!(world.group(AWKWARD), expected);

    let on_configuration = scaling.set_template_version("windows", TemplateVersion::Latest).await;
    assert_eq!(fault(on_configuration), Some(Fault::Rejected));
    Ok(())
}

#[tokio::test]
async fn an_instance_waits_in_its_hook_until_it_is_completed() -> Result<()> {
    let scene = Scene::with(Settings::real_time()).await?;
    scene.world.add_group(Group::new("hooked", 2).template("workers", 1).hook("drain", 300));
    let (scaling, id) = (&scene.wire.scaling, scene.world.group("hooked").members.remove(0).id);
    let before = scene.world.clock().now();
    scaling.terminate(&id, true).await?;
    let action = eventually("the hook", async || Ok(scene.world.waiting_hooks().pop())).await?;
    scaling.heartbeat(&action).await?;
    scaling.complete(&action).await?;
    assert_eq!(fault(scaling.complete(&action).await), Some(Fault::NotFound));
    let activities = scaling.activities_since("hooked", before).await?;
    assert!(matches!(&activities[..], [one] if one.description.contains(&id)), "{activities:?}");

    let last = scene.world.group("hooked").members.into_iter().find(|one| one.id != id).unwrap();
    assert_eq!(fault(scaling.terminate(&last.id, true).await), Some(Fault::Rejected));
    Ok(())
}

#[tokio::test]
async fn only_calls_that_are_safe_to_repeat_are_repeated() -> Result<()> {
    let scene = Scene::new().await?;
    // The SDK has one allowance of retries per region and process, which other tests spend.
    let config = sdk_config(&scene.url).into_builder().retry_config(RetryConfig::standard());
    let wire =
        noderoll_aws::cloud::cloud(&config.region(aws_config::Region::new("eu-north-1")).build());
    let (Cloud { scaling, compute, .. }, world) = (&wire, &scene.world);
    for action in ["autoscaling:Terminate*", "autoscaling:Update*", "autoscaling:Suspend*"] {
        world.inject(Trouble::lose_reply(action).times(1));
    }
    world.inject(Trouble::throttle("ec2:DescribeInstances").times(1));
    assert_eq!(fault(scaling.terminate(&scene.instances[0], true).await), Some(Fault::Unavailable));
    assert_eq!(
        fault(scaling.resize("workers", None, Some(7), None).await),
        Some(Fault::Unavailable)
    );
    assert_eq!(world.group("workers").sizes, Sizes { min: 1, max: 7, desired: 4 });
    scaling.suspend("workers", "AZRebalance").await?;
    compute.instances(&scene.instances).await?;
    let counts = ["autoscaling:Terminate*", "autoscaling:Update*", "autoscaling:Suspend*", "ec2:*"];
    assert_eq!(counts.map(|action| world.count(action)), [1, 1, 2, 2]);
    Ok(())
}

#[tokio::test]
async fn long_lists_go_in_batches_and_empty_ones_make_no_call() -> Result<()> {
    let scene = Scene::new().await?;
    let (Cloud { compute, alarms, .. }, world) = (&scene.wire, &scene.world);
    assert!(compute.instances(&[]).await?.is_empty() && compute.subnets(&[]).await?.is_empty());
    assert!(alarms.firing(&[]).await?.is_empty() && world.calls().is_empty());

    world.add_group(Group::new("large", 401).template("workers", 1));
    let ids: Vec<String> = world.group("large").members.into_iter().map(|one| one.id).collect();
    let found = compute.instances(&ids).await?;
    assert_eq!(found.into_iter().map(|instance| instance.id).collect::<Vec<_>>(), ids);
    assert_eq!(world.count("ec2:DescribeInstances"), 3);

    let mut with_a_lost_one = ids[..2].to_vec();
    with_a_lost_one.insert(1, "i-0123456789abcdef0".to_owned());
    assert_eq!(compute.instances(&with_a_lost_one).await?.len(), 2);

    let names: Vec<String> = (0..150).map(|n| format!("alarm {n}")).collect();
    names.iter().for_each(|name| world.set_alarm(name, name == "alarm 149"));
    assert_eq!(alarms.firing(&names).await?, ["alarm 149"]);
    Ok(())
}
