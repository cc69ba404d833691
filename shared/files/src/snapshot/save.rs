//! Writes a snapshot in the shapes that kubectl and the AWS CLI print.
//!
//! Every field is written by name from our own types, which hold no user data, container or
//! environment value, so nothing else can reach a file.

use super::{FACTS, FORMAT, MANIFEST, Snapshot, aws::SSM_PREFIX};
use crate::BadFile;
use noderoll_core::{
    Amount,
    fleet::*,
    kube::{Kind, Object, without_blanks},
};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufWriter, ErrorKind, Write},
    path::{Path, PathBuf},
};

impl Snapshot {
    /// Refuses a folder that holds anything, so that two snapshots are never mixed.
    pub fn check_destination(folder: &Path) -> Result<(), BadFile> {
        match fs::read_dir(folder).map(|mut entries| entries.next().is_none()) {
            Ok(true) => Ok(()),
            Ok(false) => Err(BadFile::new(folder, "it is not empty; name a new folder")),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            Err(cause) => Err(BadFile::new(folder, cause)),
        }
    }

    /// Gives the files written. If one fails, none is left.
    pub fn save(&self, folder: &Path) -> Result<Vec<PathBuf>, BadFile> {
        Self::check_destination(folder)?;
        let mut written = Vec::new();
        if let Err(cause) = self.write_files(folder, &mut written) {
            written.iter().for_each(|path| drop(fs::remove_file(path)));
            return Err(BadFile::new(folder, cause));
        }
        Ok(written)
    }

    fn write_files(&self, folder: &Path, written: &mut Vec<PathBuf>) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut create = |name: &str| -> io::Result<_> {
            let file = File::create_new(folder.join(name))?;
            written.push(folder.join(name));
            Ok(BufWriter::new(file))
        };
        for (name, documents) in self.documents().into_iter().filter(|(_, all)| !all.is_empty()) {
            let mut file = create(name)?;
            documents.iter().try_for_each(|document| writeln!(file, "{document:#}"))?;
            file.flush()?;
        }
        for (kind, objects) in &self.objects {
            write_list(create(&format!("{}.json", kind.plural()))?, *kind, objects)?;
        }
        Ok(())
    }

    fn documents(&self) -> [(&'static str, Vec<Value>); 13] {
        let about = json!({"format": FORMAT, "taken": self.taken, "remarks": self.remarks});
        let manifest = json!({MANIFEST.1: about});
        let aws_auth = self.aws_auth.iter().map(|data| {
            let metadata = json!({"namespace": "kube-system", "name": "aws-auth"});
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        });
        let version = self.kubernetes_version.iter();
        let insights = self.insights.iter().map(|all| all.iter().map(insight).collect::<Vec<_>>());
        let instances = listing("Instances", self.instances.values().map(instance));
        let node_groups = self.node_groups.iter().map(|((owner, _), it)| node_group(owner, it));
        let groups = self.scaling_groups.values().map(scaling_group);
        let versions = self.templates.values().map(template_version);
        [
            (MANIFEST.0, vec![manifest]),
            ("aws-auth.json", aws_auth.collect()),
            (
                "version.json",
                version.map(|v| json!({"serverVersion": {"gitVersion": v}})).collect(),
            ),
            ("cluster.json", self.clusters.values().map(cluster).collect()),
            ("nodegroups.json", node_groups.collect()),
            ("insights.json", insights.map(|all| json!({"insights": all})).collect()),
            ("addons.json", self.catalogue.documents()),
            (
                "upgrade.json",
                Vec::from_iter(
                    (!self.topics.is_empty()).then(|| json!({FACTS: (&self.topics, &self.facts)})),
                ),
            ),
            ("scaling-groups.json", listing("AutoScalingGroups", groups)),
            ("template-versions.json", listing("LaunchTemplateVersions", versions)),
            ("instances.json", listing("Reservations", instances.into_iter())),
            ("subnets.json", listing("Subnets", self.subnets.values().map(subnet))),
            ("target-health.json", self.targets.iter().map(target_health).collect()),
        ]
    }
}

/// A typed list, so that even an empty one says which kind it has none of.
fn write_list(mut file: impl Write, kind: Kind, objects: &[Object]) -> io::Result<()> {
    write!(file, r#"{{"apiVersion":"{}","kind":"{kind}List","items":["#, kind.api_version())?;
    for (index, object) in objects.iter().enumerate() {
        write!(file, "{}\n{}", if index == 0 { "" } else { "," }, object.to_json())?;
    }
    writeln!(file, "\n]}}")?;
    file.flush()
}

fn listing(key: &str, items: impl Iterator<Item = Value>) -> Vec<Value> {
    let items: Vec<Value> = items.collect();
    if items.is_empty() { Vec::new() } else { vec![json!({key: items})] }
}

fn cluster(it: &EksCluster) -> Value {
    without_blanks(json!({"cluster": {
        "name": it.name,
        "version": it.version.to_string(),
        "status": it.status,
        "accessConfig": {"authenticationMode": it.authentication_mode},
        "resourcesVpcConfig": {"subnetIds": it.subnets},
        "upgradePolicy": {"supportType": (!it.takes_extended_support).then_some("STANDARD")},
    }}))
}

fn node_group(cluster: &str, it: &NodeGroup) -> Value {
    let (limit, amount) = match it.update_config.max_unavailable {
        Amount::Count(count) => ("maxUnavailable", count),
        Amount::Percent(percent) => ("maxUnavailablePercentage", percent),
    };
    let template = (it.template.as_ref())
        .map(|it| json!({"id": it.id, "name": it.name, "version": it.version.to_string()}));
    let issues = (it.health_issues.iter())
        .map(|it| json!({"code": it.code, "message": it.message, "resourceIds": it.resources}));
    let groups = it.scaling_groups.iter().map(|name| json!({"name": name}));
    let taints = (it.nodes.taints.iter())
        .map(|it| json!({"key": it.key, "value": it.value, "effect": it.effect.in_eks()}));
    let Sizes { min, max, desired } = it.sizes;
    without_blanks(json!({"nodegroup": {
        "nodegroupName": it.name,
        "clusterName": cluster,
        "status": it.status,
        "version": it.version.to_string(),
        "releaseVersion": it.release,
        "amiType": it.ami_type,
        "nodeRole": it.node_role,
        "launchTemplate": template,
        "scalingConfig": {"minSize": min, "maxSize": max, "desiredSize": desired},
        "resources": {"autoScalingGroups": Value::from_iter(groups)},
        "subnets": it.subnets,
        "updateConfig": {limit: amount, "updateStrategy": it.update_config.strategy},
        "health": {"issues": Value::from_iter(issues)},
        "labels": it.nodes.labels,
        "taints": Value::from_iter(taints),
        "instanceTypes": it.nodes.instance_types,
        "capacityType": it.nodes.capacity_type,
    }}))
}

fn insight(it: &Insight) -> Value {
    without_blanks(json!({
        "name": it.name,
        "kubernetesVersion": it.kubernetes_version.map(|version| version.to_string()),
        "insightStatus": {"status": it.status, "reason": it.reason},
    }))
}

fn template(it: &TemplateRef) -> Value {
    let version = it.version.to_string();
    json!({"LaunchTemplateId": it.id, "LaunchTemplateName": it.name, "Version": version})
}

fn tags(tags: &BTreeMap<String, String>) -> Value {
    tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
}

fn scaling_group(it: &ScalingGroup) -> Value {
    let (key, source) = match &it.source {
        LaunchSource::Configuration(name) => ("LaunchConfigurationName", json!(name)),
        LaunchSource::Template(source) => ("LaunchTemplate", template(source)),
        LaunchSource::Mixed { template: base, overrides } => {
            let overrides = overrides.iter().map(|it| {
                json!({
                    "InstanceType": it.instance_type,
                    "LaunchTemplateSpecification": it.template.as_ref().map(template),
                    "ImageId": it.image,
                    "WeightedCapacity": it.weight.map(|weight| weight.to_string()),
                })
            });
            let policy = json!({"LaunchTemplate": {
                "LaunchTemplateSpecification": template(base),
                "Overrides": Value::from_iter(overrides),
            }});
            ("MixedInstancesPolicy", policy)
        }
    };
    let suspended = it.suspended.iter().map(|name| json!({"ProcessName": name}));
    let mut group = without_blanks(json!({
        "AutoScalingGroupName": it.name,
        key: source,
        "MinSize": it.sizes.min,
        "MaxSize": it.sizes.max,
        "DesiredCapacity": it.sizes.desired,
        "AvailabilityZones": it.zones,
        "VPCZoneIdentifier": it.subnets.join(","),
        "TargetGroupARNs": it.target_groups,
        "LoadBalancerNames": it.classic_balancers,
        "SuspendedProcesses": Value::from_iter(suspended),
        "Tags": tags(&it.tags),
        "WarmPoolConfiguration": it.has_warm_pool.then(|| json!({})),
        "NewInstancesProtectedFromScaleIn": it.protects_new,
        "HealthCheckType": if it.checks_targets { "ELB" } else { "EC2" },
        "Status": it.deleting.then_some("Delete in progress"),
    }));
    group["Instances"] = it.members.iter().map(member).collect();
    group
}

fn member(it: &Member) -> Value {
    without_blanks(json!({
        "InstanceId": it.id,
        "AvailabilityZone": it.zone,
        "InstanceType": it.instance_type,
        "LifecycleState": it.state,
        "HealthStatus": if it.healthy { "Healthy" } else { "Unhealthy" },
        "ProtectedFromScaleIn": it.protected,
        "WeightedCapacity": it.weight.map(|weight| weight.to_string()),
        "LaunchTemplate": it.template.as_deref().map(template),
        "LaunchConfigurationName": it.configuration,
    }))
}

fn template_version(it: &LaunchTemplateVersion) -> Value {
    let image = it.image.as_deref();
    let (named, resolved) =
        if it.image_from_ssm { (Some(SSM_PREFIX), image) } else { (image, None) };
    without_blanks(json!({
        "LaunchTemplateId": it.id,
        "LaunchTemplateName": it.name,
        "VersionNumber": it.number,
        "DefaultVersion": it.is_default,
        "LaunchTemplateData":
            {"ImageId": named, "ResolvedImageId": resolved, "InstanceType": it.instance_type},
    }))
}

fn instance(it: &Instance) -> Value {
    without_blanks(json!({
        "InstanceId": it.id,
        "ImageId": it.image,
        "State": {"Name": it.state},
        "LaunchTime": it.launched,
        "Platform": it.windows.then_some("windows"),
        "PrivateDnsName": it.private_dns_name,
        "IamInstanceProfile": it.instance_profile.as_ref().map(|arn| json!({"Arn": arn})),
        "Tags": tags(&it.tags),
    }))
}

fn subnet(Subnet { id, zone, free_addresses }: &Subnet) -> Value {
    json!({"SubnetId": id, "AvailabilityZone": zone, "AvailableIpAddressCount": free_addresses})
}

fn target_health((arn, targets): (&String, &Vec<TargetHealth>)) -> Value {
    let targets = targets.iter().map(|TargetHealth { instance, port, state }| {
        json!({"Target": {"Id": instance, "Port": port}, "TargetHealth": {"State": state}})
    });
    json!({"TargetGroupArn": arn, "TargetHealthDescriptions": Value::from_iter(targets)})
}
