//! What a user can choose about node events, and which instances are ours.

use super::{marks::Marking, notice::Cause};
use crate::{
    Parsed, Properties, drain,
    ownership::{is_tagged_for, managing_node_group},
};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

const EKS_HOOK: &str = "Terminate-LC-Hook";
const HANDLER_TAG: &str = "aws-node-termination-handler/managed";

/// Each stack parameter, and the environment variable that carries it.
const VARIABLES: [(&str, &str); 15] = [
    ("ClusterName", "CLUSTER_NAME"),
    ("KubeconfigSecret", "KUBECONFIG_SECRET"),
    ("OnRebalance", "ON_REBALANCE"),
    ("OnScheduledChange", "ON_SCHEDULED_CHANGE"),
    ("ManagedTag", "MANAGED_TAG"),
    ("RequireManagedTag", "REQUIRE_MANAGED_TAG"),
    ("TaintNodes", "TAINT_NODES"),
    ("ExcludeFromLoadBalancers", "EXCLUDE_FROM_LOAD_BALANCERS"),
    ("OutOfServiceTaint", "OUT_OF_SERVICE_TAINT"),
    ("DrainTimeoutSeconds", "DRAIN_TIMEOUT_SECONDS"),
    ("MoveSingleReplicas", "MOVE_SINGLE_REPLICAS"),
    ("VolumeWaitSeconds", "VOLUME_WAIT_SECONDS"),
    ("BarePods", "BARE_PODS"),
    ("EmptyDirPods", "EMPTY_DIR_PODS"),
    ("Waive", "WAIVE"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reaction {
    Drain,
    Cordon,
    Ignore,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub cluster: String,
    pub kubeconfig_secret: Option<String>,
    pub on_rebalance: Reaction,
    pub on_scheduled_change: Reaction,
    /// Absent: every instance of the cluster is handled.
    pub managed_tag: Option<String>,
    pub marking: Marking,
    pub drain: drain::Options,
}

impl Settings {
    pub fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Parsed<Self> {
        let given = VARIABLES.iter().filter_map(|(name, from)| Some((*name, variable(from)?)));
        let given: Map<_, _> = given.map(|(name, text)| (name.to_owned(), text.into())).collect();
        Self::read(&Properties::read(&Value::Object(given), &VARIABLES.map(|(name, _)| name))?)
    }

    fn read(properties: &Properties) -> Parsed<Self> {
        let reactions = [
            ("drain", Reaction::Drain),
            ("cordon", Reaction::Cordon),
            ("ignore", Reaction::Ignore),
        ];
        let reaction = |name| Ok(properties.choice(name, &reactions)?.unwrap_or(Reaction::Drain));
        let flag = |name| Ok(properties.flag(name)?.unwrap_or_default());
        let tag = properties.optional("ManagedTag")?.unwrap_or_else(|| HANDLER_TAG.to_owned());
        Ok(Self {
            cluster: properties.required("ClusterName")?,
            kubeconfig_secret: properties.optional("KubeconfigSecret")?,
            on_rebalance: reaction("OnRebalance")?,
            on_scheduled_change: reaction("OnScheduledChange")?,
            managed_tag: properties.flag("RequireManagedTag")?.unwrap_or(true).then_some(tag),
            marking: Marking {
                taint: flag("TaintNodes")?,
                exclude_from_load_balancers: flag("ExcludeFromLoadBalancers")?,
                out_of_service_taint: flag("OutOfServiceTaint")?,
            },
            drain: drain::Options::read(properties)?,
        })
    }

    /// Why a notice about an instance with these tags is not ours to answer, if it is not.
    pub fn disowns(&self, tags: &BTreeMap<String, String>, cause: &Cause) -> Option<&'static str> {
        let is_eks_hook = matches!(cause, Cause::Hook { hook, .. } if hook == EKS_HOOK);
        if is_eks_hook && managing_node_group(tags).is_some() {
            Some("EKS answers its own hook")
        } else if self.is_ours(tags) == Some(false) {
            Some("the instance belongs to another cluster")
        } else {
            (!self.is_managed(tags)).then_some("the instance lacks the managed tag")
        }
    }

    /// The tags can be on the group alone, as older versions of the handler allowed.
    pub fn needs_group_tags(&self, tags: &BTreeMap<String, String>) -> bool {
        self.is_ours(tags).is_none_or(|is_ours| is_ours && !self.is_managed(tags))
    }

    /// By presence: kops gives the tag an empty value.
    fn is_managed(&self, tags: &BTreeMap<String, String>) -> bool {
        self.managed_tag.as_ref().is_none_or(|tag| tags.contains_key(tag))
    }

    /// Absent if the tags name no cluster at all.
    pub fn is_ours(&self, tags: &BTreeMap<String, String>) -> Option<bool> {
        is_tagged_for(tags, &self.cluster)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Parsed<Settings> {
        let variables = BTreeMap::from_iter(variables.iter().copied());
        Settings::from_environment(|name| variables.get(name).map(|text| (*text).to_owned()))
    }

    #[test]
    fn a_wrong_setting_is_named_as_the_parameter_that_the_user_set() {
        let error = read(&[("CLUSTER_NAME", "shop"), ("ON_REBALANCE", "evict")]).unwrap_err();
        assert_eq!(error.0, "OnRebalance is \"evict\": use one of drain, cordon, ignore.");
    }

    #[test]
    fn a_cluster_whose_name_only_starts_like_ours_is_not_ours() {
        let settings = read(&[("CLUSTER_NAME", "shop")]).unwrap();
        for (key, value, ours) in [
            ("kubernetes.io/cluster/shop", "owned", Some(true)),
            ("KubernetesCluster", "shop", Some(true)),
            ("kubernetes.io/cluster/shop-test", "owned", Some(false)),
            ("eks:cluster-name", "Shop", Some(false)),
            ("Name", "shop", None),
        ] {
            assert_eq!(settings.is_ours(&[(key.into(), value.into())].into()), ours, "{key}");
        }
    }
}
