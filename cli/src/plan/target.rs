//! The flags that say which groups to bring to what.

use crate::output::Problem;
use clap::builder::NonEmptyStringValueParser;
use noderoll_core::{
    Amount, BadProperty, GroupName, Minor, Properties, Release, Target, TemplateVersion,
    group_move::MoveTo,
    rollout::{GroupTag, RolloutSpec},
    upgrade::ClusterVersion,
};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// Properties that say what to replace, and the flags that stand for them.
const TARGET_FLAGS: [(&str, &str); 13] = [
    ("ClusterName", "--cluster"),
    ("KubeconfigSecret", "--kubeconfig"),
    ("NodeGroups", "--nodegroup"),
    ("AutoScalingGroups", "--asg"),
    ("GroupTag", "--tag"),
    ("LaunchTemplate", "--template"),
    ("LaunchTemplateVersion", "--template-version"),
    ("KubernetesVersion", "--kubernetes-version"),
    ("ReleaseVersion", "--release-version"),
    ("MoveTo", "--move-to"),
    ("ClusterVersion", "--cluster-version"),
    ("DowngradeClusterTo", "--downgrade-cluster-to"),
    ("Addons", "--addon"),
];

/// The stack's parameters that `start` takes over for any group. Those that waive a check are left
/// out, since each was accepted for some other rollout.
const INHERITED: [&str; 6] = [
    "MaxUnavailable",
    "MoveSingleReplicas",
    "EmptyDirPods",
    "PodReadyTimeoutSeconds",
    "BakeSeconds",
    "Alarms",
];
const INHERITED_IF_SELF_MANAGED: [&str; 5] =
    ["MaxSurge", "OnFailure", "JoinTimeoutSeconds", "DrainTimeoutSeconds", "VolumeWaitSeconds"];

/// clap would put all five ways to name a target on one line, which no terminal has room for.
pub fn usage(command: &str) -> String {
    let targets = [
        "--nodegroup <NAME[:V]>",
        "--asg <NAME[:V]>",
        "--tag <KEY[=VALUE]>",
        "--cluster-version <MINOR>",
        "--downgrade-cluster-to <MINOR>",
    ];
    targets.map(|target| format!("noderoll {command} [OPTIONS] {target}")).join("\n       ")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
#[command(group = clap::ArgGroup::new("groups").required(true).multiple(true))]
pub struct TargetArgs {
    /// The EKS cluster. Leave it out for another kind of cluster
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    cluster: Option<String>,
    /// An EKS managed node group, perhaps with its own template version. Repeat for several
    #[arg(long, value_name = "NAME[:V]", group = "groups")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    nodegroup: Vec<String>,
    /// A self-managed Auto Scaling group, perhaps with its own version. Repeat for several
    #[arg(long, value_name = "NAME[:V]", group = "groups")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    asg: Vec<String>,
    /// Every Auto Scaling group with this tag
    #[arg(long, value_name = "KEY[=VALUE]", group = "groups")]
    tag: Option<GroupTag>,
    /// The launch template that the groups must be using, by name or id
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
    /// A number, $Latest or $Default
    #[arg(long, value_name = "V")]
    template_version: Option<TemplateVersion>,
    /// Such as 1.34
    #[arg(long, value_name = "V")]
    kubernetes_version: Option<Minor>,
    /// An EKS AMI release, or latest
    #[arg(long, value_name = "V")]
    release_version: Option<Release>,
    /// Empty the groups into this one, of either kind, and take them to zero
    #[arg(long, value_name = "NAME")]
    move_to: Option<MoveTo>,
    /// Take the whole cluster to this minor, or with current up to its control plane
    #[arg(long, value_name = "MINOR", group = "groups")]
    cluster_version: Option<ClusterVersion>,
    /// Take the whole cluster back one minor, within seven days of its upgrade
    #[arg(long, value_name = "MINOR", group = "groups")]
    downgrade_cluster_to: Option<Minor>,
    /// An add-on's version in an upgrade of the cluster, or keep. Repeat for several
    #[arg(long, value_name = "NAME=V")]
    addon: Vec<String>,

    /// Nodes that may be out at once: a count or a percentage
    #[arg(long, value_name = "AMOUNT", help_heading = "Settings")]
    max_unavailable: Option<Amount>,
    /// Extra nodes that a self-managed group may run
    #[arg(long, value_name = "AMOUNT", help_heading = "Settings")]
    max_surge: Option<Amount>,
    /// When a drain times out, delete the pods that are left, against their budgets
    #[arg(long, help_heading = "Settings")]
    force: bool,
    /// Start a single-replica Deployment's new pod before its old one goes [default: true]
    #[arg(long, value_name = "BOOL", help_heading = "Settings")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    move_single_replicas: Option<bool>,
    /// Let one version number take some of several groups back to a lower version
    #[arg(long, help_heading = "Settings")]
    allow_downgrade: bool,
    /// Whether blockers refuse the rollout
    #[arg(long, value_parser = ["enforce", "warn", "off"], help_heading = "Settings")]
    preflight: Option<String>,
    /// Accept a finding for one object, or every finding with its code. Repeat for several
    #[arg(long, value_name = "CODE[:OBJECT]", help_heading = "Settings")]
    waive: Vec<String>,
    /// Any other property of Custom::EKSNodeUpdate, such as DrainTimeoutSeconds=1800
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting, help_heading = "Settings")]
    set: Vec<(String, String)>,
}

impl TargetArgs {
    /// The cluster is left out if the user named none: a snapshot or a stack may know it.
    pub fn spec(&self) -> Result<RolloutSpec, Problem> {
        self.spec_over(Map::new())
    }

    /// With the stack's settings where no flag gives one. Also lists those that made a difference.
    pub fn spec_in_stack(
        &self,
        parameters: &BTreeMap<String, String>,
    ) -> Result<(RolloutSpec, Vec<String>), Problem> {
        let is_self_managed = !self.asg.is_empty() || self.tag.is_some() || self.move_to.is_some();
        let names =
            INHERITED.iter().chain(INHERITED_IF_SELF_MANAGED.iter().filter(|_| is_self_managed));
        let (mut spec, mut inherited, mut taken) = (self.spec()?, Map::new(), Vec::new());
        for (name, value) in names.filter_map(|name| parameters.get_key_value(*name)) {
            inherited.insert(name.clone(), value.clone().into());
            if std::mem::replace(&mut spec, self.spec_over(inherited.clone())?) != spec {
                taken.push(format!("{name}={value}"));
            }
        }
        Ok((spec, taken))
    }

    fn spec_over(&self, inherited: Map<String, Value>) -> Result<RolloutSpec, Problem> {
        let settings = self.settings(inherited).map_err(|error| Problem::BadInput(error.0))?;
        let mut spec = RolloutSpec {
            cluster: self.cluster.clone(),
            tag: self.tag.clone(),
            target: Target {
                template: self.template.clone(),
                template_version: self.template_version,
                kubernetes_version: self.kubernetes_version,
                release: self.release_version.clone(),
            },
            move_to: self.move_to.clone(),
            ..settings
        };
        let bad = |flag| move |problem| Problem::BadInput(format!("{flag} {problem}."));
        spec.add_groups(&self.nodegroup, GroupName::Managed).map_err(bad("--nodegroup"))?;
        spec.add_groups(&self.asg, GroupName::SelfManaged).map_err(bad("--asg"))?;
        (spec.upgrade.version, spec.upgrade.downgrade_to) =
            (self.cluster_version, self.downgrade_cluster_to);
        spec.upgrade.add_addons(&self.addon).map_err(bad("--addon"))?;
        spec.drain.force |= self.force;
        Ok(spec)
    }

    /// Read as the stack reads them, so that both accept the same.
    fn settings(&self, mut inherited: Map<String, Value>) -> Result<RolloutSpec, BadProperty> {
        let flags = [
            ("MaxUnavailable", self.max_unavailable.map(|amount| amount.to_string())),
            ("MaxSurge", self.max_surge.map(|amount| amount.to_string())),
            ("MoveSingleReplicas", self.move_single_replicas.map(|flag| flag.to_string())),
            ("AllowDowngrade", self.allow_downgrade.then(|| "true".to_owned())),
            ("Preflight", self.preflight.clone()),
            ("Waive", (!self.waive.is_empty()).then(|| self.waive.join(","))),
        ];
        let flags = flags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        let mut properties = Map::new();
        for (name, value) in flags.chain(self.set.iter().cloned()) {
            if properties.insert(name.clone(), value.into()).is_some() {
                return Err(BadProperty(format!("{name} is given twice: keep one.")));
            }
        }
        inherited.extend(properties);
        RolloutSpec::read(&Properties::read(&Value::Object(inherited), &RolloutSpec::properties())?)
    }
}

fn setting(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    match TARGET_FLAGS.iter().find(|(property, _)| *property == name) {
        Some((_, flag)) => Err(format!("use {flag}")),
        None => Ok((name.to_owned(), value.to_owned())),
    }
}
