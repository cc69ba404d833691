//! EKS clusters and managed node groups.

use super::{Lazy, present, releases, saturated, signed::SignedClient, timestamp, unsigned, word};
use crate::During;
use async_trait::async_trait;
use aws_sdk_eks::{Client, types as sdk};
use noderoll_core::{
    Amount, Minor, TemplateVersion,
    fleet::{
        AuthenticationMode, EksCluster, EksProblem, Insight, NodeGroup, NodeSettings, SizeChange,
        Sizes, TemplateRef, Update, UpdateConfig, UpdateStatus, VersionChange,
    },
    kube::{Effect, Taint},
};
use noderoll_ports::{Call, cloud::Eks};
use std::sync::Arc;

pub struct EksApi {
    pub client: Lazy<Client>,
    pub ssm: Arc<SignedClient>,
}

impl EksApi {
    pub(super) async fn insights(
        &self,
        cluster: &str,
        category: sdk::Category,
    ) -> Call<Vec<Insight>> {
        let filter = sdk::InsightsFilter::builder().categories(category);
        let request = self.client.list_insights().cluster_name(cluster).filter(filter.build());
        let insights = request.into_paginator().items().send().try_collect().await;
        Ok(insights.during("eks:ListInsights")?.iter().map(read_insight).collect())
    }
}

#[async_trait]
impl Eks for EksApi {
    async fn cluster(&self, cluster: &str) -> Call<EksCluster> {
        const ACTION: &str = "eks:DescribeCluster";
        let reply = self.client.describe_cluster().name(cluster).send().await.during(ACTION)?;
        present(reply.cluster.and_then(read_cluster), ACTION, "cluster with a version")
    }

    async fn node_group_names(&self, cluster: &str) -> Call<Vec<String>> {
        let pages = self.client.list_nodegroups().cluster_name(cluster).into_paginator();
        pages.items().send().try_collect().await.during("eks:ListNodegroups")
    }

    async fn node_group(&self, cluster: &str, group: &str) -> Call<NodeGroup> {
        const ACTION: &str = "eks:DescribeNodegroup";
        let request = self.client.describe_nodegroup().cluster_name(cluster).nodegroup_name(group);
        let reply = request.send().await.during(ACTION)?;
        present(reply.nodegroup().and_then(read_group), ACTION, "group with a version and sizes")
    }

    async fn update_ids(&self, cluster: &str, group: &str) -> Call<Vec<String>> {
        let pages = self.client.list_updates().name(cluster).nodegroup_name(group).into_paginator();
        pages.items().send().try_collect().await.during("eks:ListUpdates")
    }

    async fn update(&self, cluster: &str, group: &str, id: &str) -> Call<Update> {
        const ACTION: &str = "eks:DescribeUpdate";
        let request = self.client.describe_update().name(cluster).nodegroup_name(group);
        let reply = request.update_id(id).send().await.during(ACTION)?;
        present(reply.update().and_then(read_update), ACTION, "update")
    }

    async fn update_version(
        &self,
        cluster: &str,
        group: &str,
        change: &VersionChange,
        token: &str,
    ) -> Call<Update> {
        const ACTION: &str = "eks:UpdateNodegroupVersion";
        let template = change.template.as_ref().map(|(id, number)| {
            sdk::LaunchTemplateSpecification::builder().id(id).version(number.to_string()).build()
        });
        let request = (self.client.update_nodegroup_version())
            .cluster_name(cluster)
            .nodegroup_name(group)
            .set_launch_template(template)
            .set_version(change.version.map(|version| version.to_string()))
            .set_release_version(change.release.clone())
            .force(change.force)
            .client_request_token(token);
        let reply = request.send().await.during(ACTION)?;
        present(reply.update().and_then(read_update), ACTION, "update")
    }

    async fn update_config(
        &self,
        cluster: &str,
        group: &str,
        config: &UpdateConfig,
        token: &str,
    ) -> Call<Update> {
        const ACTION: &str = "eks:UpdateNodegroupConfig";
        let wanted = sdk::NodegroupUpdateConfig::builder()
            .set_update_strategy(config.strategy.as_deref().map(Into::into));
        let wanted = match config.max_unavailable {
            Amount::Count(count) => wanted.max_unavailable(saturated(count)),
            Amount::Percent(percent) => wanted.max_unavailable_percentage(saturated(percent)),
        };
        let request = (self.client.update_nodegroup_config())
            .cluster_name(cluster)
            .nodegroup_name(group)
            .update_config(wanted.build())
            .client_request_token(token);
        let reply = request.send().await.during(ACTION)?;
        present(reply.update().and_then(read_update), ACTION, "update")
    }

    async fn resize(
        &self,
        cluster: &str,
        group: &str,
        change: SizeChange,
        token: &str,
    ) -> Call<Update> {
        const ACTION: &str = "eks:UpdateNodegroupConfig";
        let sizes = sdk::NodegroupScalingConfig::builder()
            .set_min_size(change.min.map(saturated))
            .set_max_size(change.max.map(saturated))
            .set_desired_size(change.desired.map(saturated));
        let request = (self.client.update_nodegroup_config())
            .cluster_name(cluster)
            .nodegroup_name(group)
            .scaling_config(sizes.build())
            .client_request_token(token);
        let reply = request.send().await.during(ACTION)?;
        present(reply.update().and_then(read_update), ACTION, "update")
    }

    async fn upgrade_insights(&self, cluster: &str) -> Call<Vec<Insight>> {
        self.insights(cluster, sdk::Category::UpgradeReadiness).await
    }

    async fn latest_release(&self, ami_type: &str, version: Minor) -> Call<Option<String>> {
        releases::latest(&self.ssm, ami_type, version).await
    }
}

pub fn read_cluster(cluster: sdk::Cluster) -> Option<EksCluster> {
    let mode = cluster.access_config.and_then(|access| access.authentication_mode);
    Some(EksCluster {
        name: cluster.name?,
        version: Minor::leading(&cluster.version?)?,
        status: word(cluster.status),
        endpoint: cluster.endpoint,
        subnets: cluster.resources_vpc_config.and_then(|it| it.subnet_ids).unwrap_or_default(),
        takes_extended_support: cluster.upgrade_policy.and_then(|it| it.support_type)
            != Some(sdk::SupportType::Standard),
        certificate_authority: cluster.certificate_authority.and_then(|authority| authority.data),
        authentication_mode: match mode {
            None | Some(sdk::AuthenticationMode::ConfigMap) => AuthenticationMode::ConfigMap,
            Some(sdk::AuthenticationMode::ApiAndConfigMap) => AuthenticationMode::ApiAndConfigMap,
            // Modes only move away from aws-auth, so a newer one is taken to ignore it too.
            Some(_) => AuthenticationMode::Api,
        },
    })
}

fn read_group(group: &sdk::Nodegroup) -> Option<NodeGroup> {
    let sizes = group.scaling_config()?;
    let scaling_groups = group.resources().map(|all| all.auto_scaling_groups()).unwrap_or_default();
    let issues = group.health().map(|health| health.issues()).unwrap_or_default();
    Some(NodeGroup {
        name: group.nodegroup_name.clone()?,
        status: word(group.status()),
        version: Minor::leading(group.version()?)?,
        release: word(group.release_version()),
        ami_type: word(group.ami_type()),
        node_role: word(group.node_role()),
        template: group.launch_template().map(|template| TemplateRef {
            id: word(template.id()),
            name: word(template.name()),
            version: word(template.version()).parse().unwrap_or(TemplateVersion::Default),
        }),
        sizes: Sizes {
            min: unsigned(sizes.min_size)?,
            max: unsigned(sizes.max_size)?,
            desired: unsigned(sizes.desired_size)?,
        },
        scaling_groups: scaling_groups.iter().filter_map(|group| group.name.clone()).collect(),
        subnets: group.subnets().to_vec(),
        update_config: read_update_config(group.update_config()),
        health_issues: (issues.iter())
            .map(|issue| EksProblem {
                code: word(issue.code()),
                message: word(issue.message()),
                resources: issue.resource_ids().to_vec(),
            })
            .collect(),
        nodes: NodeSettings {
            labels: group.labels.clone().into_iter().flatten().collect(),
            taints: (group.taints().iter())
                .map(|it| {
                    Taint::new(
                        word(it.key()),
                        word(it.value()),
                        Effect::from_eks(&word(it.effect())),
                    )
                })
                .collect(),
            instance_types: group.instance_types().to_vec(),
            capacity_type: group.capacity_type().map(ToString::to_string),
        },
    })
}

fn read_update_config(config: Option<&sdk::NodegroupUpdateConfig>) -> UpdateConfig {
    let percent = config.and_then(|config| unsigned(config.max_unavailable_percentage));
    let count = config.and_then(|config| unsigned(config.max_unavailable)).unwrap_or(1);
    UpdateConfig {
        max_unavailable: percent.map_or(Amount::Count(count), Amount::Percent),
        strategy: config.and_then(|config| Some(config.update_strategy()?.as_str().to_owned())),
    }
}

pub(super) fn read_update(update: &sdk::Update) -> Option<Update> {
    let parameter = |kind: sdk::UpdateParamType| {
        update.params().iter().find(|parameter| parameter.r#type() == Some(&kind))?.value()
    };
    Some(Update {
        id: update.id.clone()?,
        replaces_nodes: update.r#type() == Some(&sdk::UpdateType::VersionUpdate),
        status: match update.status() {
            Some(sdk::UpdateStatus::Successful) => UpdateStatus::Successful,
            Some(sdk::UpdateStatus::Failed) => UpdateStatus::Failed,
            Some(sdk::UpdateStatus::Cancelled) => UpdateStatus::Cancelled,
            _ => UpdateStatus::InProgress,
        },
        created: timestamp(update.created_at()?)?,
        template_version: parameter(sdk::UpdateParamType::LaunchTemplateVersion)
            .and_then(|number| number.parse().ok()),
        version: parameter(sdk::UpdateParamType::Version).and_then(Minor::leading),
        release: parameter(sdk::UpdateParamType::ReleaseVersion).map(str::to_owned),
        errors: (update.errors().iter())
            .map(|error| EksProblem {
                code: word(error.error_code()),
                message: word(error.error_message()),
                resources: error.resource_ids().to_vec(),
            })
            .collect(),
    })
}

fn read_insight(insight: &sdk::InsightSummary) -> Insight {
    let verdict = insight.insight_status();
    Insight {
        name: word(insight.name()),
        kubernetes_version: insight.kubernetes_version().and_then(Minor::leading),
        status: verdict.and_then(|v| v.status()).map_or("UNKNOWN", |s| s.as_str()).to_owned(),
        reason: word(verdict.and_then(|verdict| verdict.reason())),
    }
}
