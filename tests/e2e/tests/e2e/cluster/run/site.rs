//! An Auto Scaling group that moto serves, whose instances are the nodes of a real control plane.

use crate::loopback::adapters::botocore::{Botocore, text};
use anyhow::{Context, Result};
use noderoll_core::{TemplateVersion, fleet::ScalingGroup};
use noderoll_harness::{
    cli::{self, Ran},
    kubernetes::{Kubernetes, NodeSpec, Options, User, objects},
    process::{Process, command, free_port, repository, sdk_config, tool},
    roll::{Landing, Observer},
};
use noderoll_ports::cloud::Cloud;
use serde_json::{Value, json};
use std::{cell::RefCell, collections::BTreeSet, process::Command, time::Duration};
use tokio::time::sleep;

pub const GROUP: &str = "workers";
pub const NODES: usize = 3;
pub const REPLICAS: usize = 6;

pub struct Moto {
    pub url: String,
    pub aws: Botocore,
    pub subnet: String,
    _process: Process,
}

impl Moto {
    /// With only a subnet.
    pub async fn empty() -> Result<Self> {
        let (port, mut server) = (free_port()?, command(tool("python")?));
        server.arg(repository().join("tests/tools/moto_for_rollouts.py"));
        let mut process =
            Process::start(server.args(["-H", "127.0.0.1", "-p", &port.to_string()]))?;
        process.wait_for_port(port).await?;
        let url = format!("http://127.0.0.1:{port}");
        let mut aws = Botocore::start([("AWS_ENDPOINT_URL", url.as_str())])?;
        let vpc = text(
            &aws.call("ec2 create_vpc", json!({"CidrBlock": "10.0.0.0/16"})).await?,
            "/Vpc/VpcId",
        );
        let subnet =
            json!({"VpcId": vpc, "CidrBlock": "10.0.0.0/24", "AvailabilityZone": "us-east-1a"});
        let subnet = text(&aws.call("ec2 create_subnet", subnet).await?, "/Subnet/SubnetId");
        Ok(Self { url, aws, subnet, _process: process })
    }

    /// With one group at version 1 of a template that has two.
    pub async fn start() -> Result<Self> {
        let mut moto = Self::empty().await?;
        let Self { aws, subnet, .. } = &mut moto;
        for call in ["ec2 create_launch_template", "ec2 create_launch_template_version"] {
            let data = json!({"ImageId": "ami-12c6146b", "InstanceType": "m5.large"});
            aws.call(call, json!({"LaunchTemplateName": GROUP, "LaunchTemplateData": data}))
                .await?;
        }
        let group = json!({
            "AutoScalingGroupName": GROUP, "MinSize": 1, "MaxSize": NODES, "DesiredCapacity": NODES,
            "LaunchTemplate": {"LaunchTemplateName": GROUP, "Version": "1"}, "VPCZoneIdentifier": subnet,
        });
        aws.call("autoscaling create_auto_scaling_group", group).await?;
        Ok(moto)
    }
}

pub struct Site {
    pub harness: Kubernetes,
    moto: Moto,
    cloud: Cloud,
    before: ScalingGroup,
    observer: Observer,
    nodes: RefCell<BTreeSet<String>>,
    landings: RefCell<Vec<Landing>>,
}

impl Site {
    pub async fn start() -> Result<Self> {
        Self::on(Moto::start().await?).await
    }

    pub async fn on(moto: Moto) -> Result<Self> {
        let delay = Duration::from_millis(300);
        let harness = Kubernetes::start(Options {
            start_delay: delay,
            stop_delay: delay,
            ..Options::default()
        })
        .await?;
        let cloud = noderoll_aws::cloud::cloud(&sdk_config(&moto.url));
        let before = cloud.scaling.group(GROUP).await?;
        let mut nodes = BTreeSet::new();
        for member in &before.members {
            harness.add_node(NodeSpec::instance(&member.id, &member.zone, &member.id)).await?;
            nodes.insert(member.id.clone());
        }
        super::apply_rbac(&harness).await?;
        let budget = objects::budget("default", "web", json!({"maxUnavailable": 1}));
        harness.apply_all([objects::deployment("default", "web", REPLICAS as u32), budget]).await?;
        harness.wait_for_budget("default", "web", REPLICAS as u64).await?;
        let observer = Observer::start(&harness.admin).await?;
        Ok(Self {
            harness,
            moto,
            cloud,
            before,
            observer,
            nodes: nodes.into(),
            landings: RefCell::default(),
        })
    }

    /// Nodes come and go with moto's instances for as long as `test` runs.
    pub async fn during(&self, test: impl Future<Output = Result<()>>) -> Result<()> {
        let follow = async {
            loop {
                self.follow_instances().await?;
                sleep(Duration::from_millis(300)).await;
            }
        };
        tokio::select! {
            ended = test => ended,
            failed = follow => failed,
        }
    }

    async fn follow_instances(&self) -> Result<()> {
        let (members, known) = (self.group().await?.members, self.nodes.borrow().clone());
        for member in members.iter().filter(|it| !known.contains(&it.id)) {
            self.harness.add_node(NodeSpec::instance(&member.id, &member.zone, &member.id)).await?;
        }
        for gone in known.iter().filter(|id| members.iter().all(|it| it.id != **id)) {
            let landing = Landing::of(&self.harness, GROUP, gone).await?;
            self.landings.borrow_mut().push(landing);
            self.harness.remove_node(gone).await?;
        }
        self.nodes.replace(members.into_iter().map(|it| it.id).collect());
        Ok(())
    }

    pub async fn group(&self) -> Result<ScalingGroup> {
        Ok(self.cloud.scaling.group(GROUP).await?)
    }

    /// As someone who has only the shipped permissions.
    pub fn noderoll(&self, words: &str) -> Result<Command> {
        let mut call = cli::noderoll(words)?;
        call.arg("--kubeconfig")
            .arg(self.harness.kubeconfig(User::Runner))
            .env("AWS_ENDPOINT_URL", &self.moto.url);
        Ok(call)
    }

    pub async fn ask(&self, words: &str) -> Result<Ran> {
        cli::run(self.noderoll(words)?).await
    }

    pub async fn rollouts(&self) -> Result<Vec<Value>> {
        self.ask("history -o json").await?.json()["rollouts"]
            .as_array()
            .cloned()
            .context("no rollouts")
    }

    pub fn terminations(&self) -> usize {
        self.landings.borrow().len()
    }

    /// The group is as it was but for its `version`, and no workload was harmed on the way.
    pub async fn assert_whole_at(&self, version: u64) -> Result<()> {
        let (group, version) = (self.group().await?, TemplateVersion::Number(version));
        assert_eq!(
            (group.sizes, &group.suspended, group.protects_new),
            (self.before.sizes, &self.before.suspended, false)
        );
        assert_eq!(group.source.own_template().map(|it| it.version), Some(version));
        assert!(
            group
                .members
                .iter()
                .all(|it| !it.protected
                    && it.template.as_ref().is_some_and(|it| it.version == version)),
            "{group:#?}"
        );
        let settled = async || {
            Ok(Some(self.harness.list("v1", "Node", "").await?)
                .filter(|nodes| nodes.len() == NODES))
        };
        for node in noderoll_harness::process::eventually("the last node to go", settled).await? {
            let kept = format!(
                "{}{}{}",
                node["metadata"]["labels"], node["metadata"]["annotations"], node["spec"]
            );
            assert!(!kept.contains("noderoll") && !kept.contains("unschedulable"), "{kept}");
        }
        assert!(
            self.landings.borrow().iter().all(|it| it.pods_left.is_empty()),
            "{:?}",
            self.landings
        );
        assert!(self.observer.pods()["web"] >= REPLICAS - 1, "the budget allows one pod down");
        self.harness.wait_for_deployment("default", "web").await
    }
}
