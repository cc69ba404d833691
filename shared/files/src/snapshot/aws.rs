//! Reads the AWS CLI's output, which its top-level key identifies.

use super::{Snapshot, json::explain};
use jiff::Timestamp;
use noderoll_core::{
    Amount, Minor, TemplateVersion, fleet,
    fleet::{AuthenticationMode, LaunchSource, Sizes, TemplateRef},
    kube::{Effect, Taint},
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::Value;
use std::{collections::BTreeMap, fmt::Display, str::FromStr, sync::Arc};

pub(super) const SSM_PREFIX: &str = "resolve:ssm:";

/// Whether the document is one that we know.
pub(super) fn read(into: &mut Snapshot, document: &Value) -> Result<bool, String> {
    let Some(fields) = document.as_object() else { return Ok(false) };
    let mut known = false;
    for (key, value) in fields {
        known |= section(into, key, value, document).map_err(|cause| format!("{key}: {cause}"))?;
    }
    Ok(known)
}

fn section(into: &mut Snapshot, key: &str, value: &Value, whole: &Value) -> Result<bool, String> {
    match key {
        "cluster" if value.is_object() => {
            let cluster = parse::<Cluster>(value)?.convert();
            keep(&mut into.clusters, cluster.name.clone(), cluster)?;
        }
        "nodegroup" if value.is_object() => {
            let group: NodeGroup = parse(value)?;
            let key = (group.cluster_name.clone(), group.nodegroup_name.clone());
            keep(&mut into.node_groups, key, group.convert())?;
        }
        "insights" => keep_insights(into, parse(value)?),
        "insight" if value.is_object() => keep_insights(into, vec![parse(value)?]),
        "AutoScalingGroups" => {
            for group in parse::<Vec<ScalingGroup>>(value)? {
                let group = group.convert()?;
                keep(&mut into.scaling_groups, group.name.clone(), group)?;
            }
        }
        "LaunchTemplateVersions" => {
            for version in parse::<Vec<Version>>(value)?.into_iter().map(Version::convert) {
                keep(&mut into.templates, (version.id.clone(), version.number), version)?;
            }
        }
        "Reservations" => {
            for raw in parse::<Vec<Reservation>>(value)?.into_iter().flat_map(|it| it.instances) {
                keep(&mut into.instances, raw.instance_id.clone(), raw.convert())?;
            }
        }
        "Subnets" => {
            for raw in parse::<Vec<Subnet>>(value)? {
                let (id, zone) = (raw.subnet_id, raw.availability_zone);
                let free_addresses = raw.available_ip_address_count;
                keep(&mut into.subnets, id.clone(), fleet::Subnet { id, zone, free_addresses })?;
            }
        }
        "TargetHealthDescriptions" => {
            let arn = whole["TargetGroupArn"].as_str().unwrap_or_default().to_owned();
            let targets = parse::<Vec<TargetDescription>>(value)?.into_iter().map(|raw| {
                let Target { id, port } = raw.target;
                fleet::TargetHealth { instance: id, port, state: raw.target_health.state }
            });
            into.targets.entry(arn).or_default().extend(targets);
        }
        _ => return into.catalogue.read(key, value),
    }
    Ok(true)
}

fn keep_insights(into: &mut Snapshot, all: Vec<Insight>) {
    let kept = into.insights.get_or_insert_default();
    let ours =
        all.into_iter().filter(|it| it.category.as_ref().is_none_or(|c| c == "UPGRADE_READINESS"));
    for insight in ours.map(Insight::convert) {
        kept.extend(Some(insight).filter(|it| !kept.contains(it)));
    }
}

/// Goes through text, because an error from a `Value` does not say where it is.
pub(super) fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    let json = value.to_string();
    serde_json::from_str(&json).map_err(|error| explain(&error, json.as_bytes()))
}

pub(super) fn keep<K: Ord + std::fmt::Debug, V: PartialEq>(
    map: &mut BTreeMap<K, V>,
    key: K,
    value: V,
) -> Result<(), String> {
    if map.get(&key).is_some_and(|earlier| *earlier != value) {
        return Err(format!("{key:?} is described twice, differently; remove the older file"));
    }
    map.insert(key, value);
    Ok(())
}

/// Text, or a whole number that a YAML editor has unquoted. 1.30 would have become 1.3.
#[derive(Clone, Copy)]
pub(super) struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            Value::Number(number) if number.is_u64() => number.to_string(),
            other => return Err(D::Error::custom(format!("put {other} in quotes"))),
        };
        text.parse().map(Self).map_err(|cause| D::Error::custom(format!("{text:?}: {cause}")))
    }
}

/// One of EKS's words, such as `DEGRADED`. The checks would take another spelling for healthy.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Status(pub String);

impl TryFrom<String> for Status {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        match word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_') {
            true => Ok(Self(word)),
            false => Err(format!("{word:?} is not a status; spell it as EKS does")),
        }
    }
}

/// Fields marked `#[serde(default)]` or typed `Option` may be absent.
macro_rules! shapes {
    ($case:literal; $($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Deserialize)]
        #[serde(rename_all = $case, expecting = "a mapping")]
        struct $name {
            $($(#[$attribute])* $field: $type),*
        }
    )*};
}
pub(super) use shapes;

shapes! {
    "camelCase";
    Cluster {
        name: String,
        version: Parsed<Minor>,
        status: Status,
        endpoint: Option<String>,
        certificate_authority: Option<Authority>,
        access_config: Option<AccessConfig>,
        resources_vpc_config: Option<VpcConfig>,
        upgrade_policy: Option<UpgradePolicy>,
    }
    VpcConfig { #[serde(default)] subnet_ids: Vec<String> }
    UpgradePolicy { support_type: Option<String> }
    Authority { data: Option<String> }
    AccessConfig { authentication_mode: Option<AuthenticationMode> }
    NodeGroup {
        nodegroup_name: String,
        cluster_name: String,
        status: Status,
        version: Parsed<Minor>,
        #[serde(default)] release_version: String,
        #[serde(default)] ami_type: String,
        #[serde(default)] node_role: String,
        launch_template: Option<GroupTemplate>,
        scaling_config: ScalingConfig,
        resources: Option<Resources>,
        #[serde(default)] subnets: Vec<String>,
        update_config: Option<UpdateConfig>,
        health: Option<Health>,
        labels: Option<BTreeMap<String, Parsed<String>>>,
        taints: Option<Vec<GroupTaint>>,
        instance_types: Option<Vec<String>>,
        capacity_type: Option<String>,
    }
    GroupTaint { key: String, value: Option<Parsed<String>>, effect: String }
    GroupTemplate {
        #[serde(default)] id: String,
        #[serde(default)] name: String,
        version: Option<Parsed<TemplateVersion>>,
    }
    ScalingConfig { min_size: u32, max_size: u32, desired_size: u32 }
    Resources { #[serde(default)] auto_scaling_groups: Vec<Named> }
    Named { name: String }
    UpdateConfig {
        max_unavailable: Option<u32>,
        max_unavailable_percentage: Option<u32>,
        update_strategy: Option<String>,
    }
    Health { #[serde(default)] issues: Vec<Issue> }
    Issue {
        code: String,
        #[serde(default)] message: String,
        #[serde(default)] resource_ids: Vec<String>,
    }
    Insight {
        name: String,
        category: Option<String>,
        kubernetes_version: Option<Parsed<Minor>>,
        insight_status: InsightStatus,
    }
    InsightStatus { status: Status, #[serde(default)] reason: String }
}

shapes! {
    "PascalCase";
    ScalingGroup {
        auto_scaling_group_name: String,
        launch_configuration_name: Option<String>,
        launch_template: Option<Template>,
        mixed_instances_policy: Option<MixedPolicy>,
        min_size: u32,
        max_size: u32,
        desired_capacity: u32,
        #[serde(default)] availability_zones: Vec<String>,
        #[serde(default, rename = "VPCZoneIdentifier")] subnets: String,
        #[serde(default, rename = "TargetGroupARNs")] target_groups: Vec<String>,
        #[serde(default)] load_balancer_names: Vec<String>,
        #[serde(default)] suspended_processes: Vec<Process>,
        #[serde(default)] tags: Vec<Tag>,
        warm_pool_configuration: Option<Value>,
        #[serde(default)] new_instances_protected_from_scale_in: bool,
        #[serde(default)] health_check_type: String,
        status: Option<String>,
        #[serde(default)] instances: Vec<Member>,
    }
    Template {
        #[serde(default)] launch_template_id: String,
        #[serde(default)] launch_template_name: String,
        version: Option<Parsed<TemplateVersion>>,
    }
    MixedPolicy { launch_template: MixedTemplate }
    MixedTemplate {
        launch_template_specification: Template,
        #[serde(default)] overrides: Vec<Override>,
    }
    Override {
        instance_type: Option<String>,
        launch_template_specification: Option<Template>,
        image_id: Option<String>,
        weighted_capacity: Option<Parsed<u32>>,
    }
    Process { process_name: String }
    Tag { key: String, #[serde(default)] value: String }
    Member {
        instance_id: String,
        #[serde(default)] availability_zone: String,
        #[serde(default)] instance_type: String,
        lifecycle_state: String,
        health_status: Option<String>,
        #[serde(default)] protected_from_scale_in: bool,
        weighted_capacity: Option<Parsed<u32>>,
        launch_template: Option<Template>,
        launch_configuration_name: Option<String>,
    }
    Version {
        launch_template_id: String,
        launch_template_name: String,
        version_number: Parsed<u64>,
        #[serde(default)] default_version: bool,
        launch_template_data: Option<TemplateData>,
    }
    TemplateData {
        image_id: Option<String>,
        resolved_image_id: Option<String>,
        instance_type: Option<String>,
    }
    Reservation { instances: Vec<Instance> }
    Instance {
        instance_id: String,
        image_id: String,
        state: State,
        launch_time: Timestamp,
        platform: Option<String>,
        private_dns_name: Option<String>,
        iam_instance_profile: Option<Profile>,
        #[serde(default)] tags: Vec<Tag>,
    }
    State { name: String }
    Profile { arn: String }
    Subnet {
        subnet_id: String,
        #[serde(default)] availability_zone: String,
        available_ip_address_count: u32,
    }
    TargetDescription { target: Target, target_health: TargetHealth }
    Target { id: String, port: Option<u16> }
    TargetHealth { state: String }
}

impl Cluster {
    fn convert(self) -> fleet::EksCluster {
        let mode = self.access_config.and_then(|config| config.authentication_mode);
        fleet::EksCluster {
            name: self.name,
            version: self.version.0,
            status: self.status.0,
            endpoint: self.endpoint,
            certificate_authority: self.certificate_authority.and_then(|it| it.data),
            authentication_mode: mode.unwrap_or_default(),
            subnets: self.resources_vpc_config.map(|it| it.subnet_ids).unwrap_or_default(),
            takes_extended_support: self
                .upgrade_policy
                .and_then(|it| it.support_type)
                .is_none_or(|it| it != "STANDARD"),
        }
    }
}

impl NodeGroup {
    fn convert(self) -> fleet::NodeGroup {
        let ScalingConfig { min_size: min, max_size: max, desired_size: desired } =
            self.scaling_config;
        let update = self.update_config.as_ref();
        let percent = update.and_then(|it| it.max_unavailable_percentage).map(Amount::Percent);
        let count = Amount::Count(update.and_then(|it| it.max_unavailable).unwrap_or(1));
        let groups = self.resources.into_iter().flat_map(|it| it.auto_scaling_groups);
        let issues = self.health.into_iter().flat_map(|it| it.issues).map(|it| fleet::EksProblem {
            code: it.code,
            message: it.message,
            resources: it.resource_ids,
        });
        fleet::NodeGroup {
            name: self.nodegroup_name,
            status: self.status.0,
            version: self.version.0,
            release: self.release_version,
            ami_type: self.ami_type,
            node_role: self.node_role,
            template: self.launch_template.map(|it| template(it.id, it.name, it.version)),
            sizes: Sizes { min, max, desired },
            scaling_groups: groups.map(|group| group.name).collect(),
            subnets: self.subnets,
            update_config: fleet::UpdateConfig {
                max_unavailable: percent.unwrap_or(count),
                strategy: self.update_config.and_then(|it| it.update_strategy),
            },
            health_issues: issues.collect(),
            nodes: fleet::NodeSettings {
                labels: self
                    .labels
                    .into_iter()
                    .flatten()
                    .map(|(key, value)| (key, value.0))
                    .collect(),
                taints: (self.taints.into_iter().flatten())
                    .map(|it| {
                        Taint::new(
                            it.key,
                            it.value.map(|it| it.0).unwrap_or_default(),
                            Effect::from_eks(&it.effect),
                        )
                    })
                    .collect(),
                instance_types: self.instance_types.unwrap_or_default(),
                capacity_type: self.capacity_type,
            },
        }
    }
}

impl Insight {
    fn convert(self) -> fleet::Insight {
        let InsightStatus { status: Status(status), reason } = self.insight_status;
        let kubernetes_version = self.kubernetes_version.map(|it| it.0);
        fleet::Insight { name: self.name, kubernetes_version, status, reason }
    }
}

fn template(id: String, name: String, version: Option<Parsed<TemplateVersion>>) -> TemplateRef {
    TemplateRef { id, name, version: version.map_or(TemplateVersion::Default, |it| it.0) }
}

impl Template {
    fn convert(self) -> TemplateRef {
        template(self.launch_template_id, self.launch_template_name, self.version)
    }
}

fn tags(tags: Vec<Tag>) -> BTreeMap<String, String> {
    tags.into_iter().map(|tag| (tag.key, tag.value)).collect()
}

impl ScalingGroup {
    fn convert(self) -> Result<fleet::ScalingGroup, String> {
        let name = self.auto_scaling_group_name;
        let mixed = self.mixed_instances_policy.map(|policy| policy.launch_template);
        let source = match (mixed, self.launch_template, self.launch_configuration_name) {
            (Some(mixed), ..) => LaunchSource::Mixed {
                template: mixed.launch_template_specification.convert(),
                overrides: mixed.overrides.into_iter().map(Override::convert).collect(),
            },
            (None, Some(template), _) => LaunchSource::Template(template.convert()),
            (None, None, Some(configuration)) => LaunchSource::Configuration(configuration),
            (None, None, None) => return Err(format!("{name} has nothing to launch from")),
        };
        let subnets = self.subnets.split(',').map(str::trim).filter(|id| !id.is_empty());
        Ok(fleet::ScalingGroup {
            name,
            source,
            sizes: Sizes { min: self.min_size, max: self.max_size, desired: self.desired_capacity },
            zones: self.availability_zones,
            subnets: subnets.map(str::to_owned).collect(),
            target_groups: self.target_groups,
            classic_balancers: self.load_balancer_names,
            suspended: self.suspended_processes.into_iter().map(|it| it.process_name).collect(),
            tags: tags(self.tags),
            has_warm_pool: self.warm_pool_configuration.is_some(),
            protects_new: self.new_instances_protected_from_scale_in,
            checks_targets: self.health_check_type.contains("ELB"),
            // Auto Scaling gives a status only while it deletes the group.
            deleting: self.status.is_some_and(|status| !status.is_empty()),
            members: self.instances.into_iter().map(Member::convert).collect(),
        })
    }
}

impl Override {
    fn convert(self) -> fleet::Override {
        fleet::Override {
            instance_type: self.instance_type,
            template: self.launch_template_specification.map(Template::convert),
            image: self.image_id,
            weight: self.weighted_capacity.map(|it| it.0),
        }
    }
}

impl Member {
    fn convert(self) -> fleet::Member {
        fleet::Member {
            id: self.instance_id,
            zone: self.availability_zone.into(),
            instance_type: self.instance_type.into(),
            state: self.lifecycle_state.into(),
            healthy: self.health_status.is_none_or(|word| word.eq_ignore_ascii_case("healthy")),
            protected: self.protected_from_scale_in,
            weight: self.weighted_capacity.map(|it| it.0),
            template: self.launch_template.map(Template::convert).map(Arc::new),
            configuration: self.launch_configuration_name,
        }
    }
}

impl Version {
    fn convert(self) -> fleet::LaunchTemplateVersion {
        let (named, resolved, instance_type) = (self.launch_template_data)
            .map(|data| (data.image_id, data.resolved_image_id, data.instance_type))
            .unwrap_or_default();
        let image_from_ssm = named.as_ref().is_some_and(|image| image.starts_with(SSM_PREFIX));
        fleet::LaunchTemplateVersion {
            id: self.launch_template_id,
            name: self.launch_template_name,
            number: self.version_number.0,
            is_default: self.default_version,
            image: if image_from_ssm { resolved } else { named },
            image_from_ssm,
            instance_type,
        }
    }
}

impl Instance {
    fn convert(self) -> fleet::Instance {
        fleet::Instance {
            id: self.instance_id,
            image: self.image_id,
            state: self.state.name,
            launched: self.launch_time,
            windows: self.platform.is_some_and(|name| name.eq_ignore_ascii_case("windows")),
            private_dns_name: self.private_dns_name.filter(|name| !name.is_empty()),
            instance_profile: self.iam_instance_profile.map(|profile| profile.arn),
            tags: tags(self.tags),
        }
    }
}
