//! Karpenter's node pools: whether they follow the control plane, and how their drift is held.
//!
//! Every hop makes a node drift whose AMI comes from an alias. A budget that allows no drift keeps
//! the nodes until the last hop.

use super::{ClusterFacts, Goal, Task, facts::Metadata};
use crate::{
    Code, Finding, GroupName, Minor, clip, inventory::SupportDates, preflight::LAST_AL2,
    rollout::Step,
};
use jiff::{ToSpan, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const QUOTED_BYTES: usize = 200;
/// AMIs for a Kubernetes version are built some time before EKS releases it.
const BUILT_DAYS_AHEAD: i64 = 60;
const GITOPS_MARKS: [&str; 4] = [
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodePool {
    pub name: String,
    pub resource_version: String,
    pub is_auto_mode: bool,
    pub class: String,
    /// As the API holds them, so that a write loses no field.
    pub budgets: Vec<Value>,
    /// It has our annotation, so one budget that allows no drift is ours.
    pub is_marked: bool,
    /// Argo CD or Flux owns it, and may undo a hold.
    pub is_synced: bool,
    /// Why it is not Ready.
    pub trouble: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeClass {
    pub name: String,
    /// Such as `al2023@latest`. Absent if it selects AMIs in another way.
    pub alias: Option<String>,
    /// The names of the AMIs that Karpenter has found for it.
    #[serde(default)]
    pub images: Vec<String>,
}

fn hold() -> Value {
    json!({"nodes": "0", "reasons": ["Drifted"]})
}

impl NodePool {
    pub const HOLD_ANNOTATION: &str = "noderoll.io/drift-held";

    pub(super) fn read(json: &[u8]) -> serde_json::Result<(Self, Metadata)> {
        let whole: Value = serde_json::from_slice(json)?;
        let (metadata, spec) = (Metadata::deserialize(&whole["metadata"])?, &whole["spec"]);
        let class = &spec["template"]["spec"]["nodeClassRef"];
        let mut conditions = whole["status"]["conditions"].as_array().into_iter().flatten();
        let unready = conditions.find(|it| it["type"] == "Ready" && it["status"] == "False");
        let pool = Self {
            name: metadata.name.clone(),
            resource_version: metadata.resource_version.clone().unwrap_or_default(),
            is_auto_mode: class["group"] == "eks.amazonaws.com",
            class: class["name"].as_str().unwrap_or_default().to_owned(),
            budgets: spec["disruption"]["budgets"]
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![json!({"nodes": "10%"})]),
            is_marked: metadata.annotation(Self::HOLD_ANNOTATION).is_some(),
            is_synced: GITOPS_MARKS
                .iter()
                .any(|key| metadata.label(key).or(metadata.annotation(key)).is_some()),
            trouble: unready
                .map(|it| clip(it["message"].as_str().unwrap_or("no reason given"), QUOTED_BYTES)),
        };
        Ok((pool, metadata))
    }

    pub fn reference(&self) -> String {
        GroupName::NodePool(self.name.clone()).to_string()
    }

    /// A tool that owns the pool may have taken our budget away, and left our annotation.
    pub fn is_held(&self) -> bool {
        self.is_marked && self.budgets.contains(&hold())
    }

    /// The pool as it is to be written. Absent if it is so already.
    pub fn with_hold(&self, is_on: bool) -> Option<Self> {
        let mut budgets = self.own_budgets();
        budgets.extend(is_on.then(hold));
        let is_change = if is_on { !self.is_held() } else { self.is_marked };
        is_change.then(|| Self { budgets, is_marked: is_on, ..self.clone() })
    }

    fn own_budgets(&self) -> Vec<Value> {
        let mut budgets = self.budgets.clone();
        let ours = budgets.iter().rposition(|it| self.is_marked && *it == hold());
        ours.map(|at| budgets.remove(at));
        budgets
    }

    /// The user's budgets that allow no drift, always or on a schedule.
    pub(super) fn closed_budgets(&self) -> Vec<Value> {
        let mut budgets = self.own_budgets();
        budgets.retain(|budget| {
            let reasons = budget["reasons"].as_array();
            matches!(budget["nodes"].as_str(), Some("0" | "0%"))
                && reasons.is_none_or(|all| all.is_empty() || all.iter().any(|it| it == "Drifted"))
        });
        budgets
    }

    fn class_in<'a>(&self, classes: &'a [NodeClass]) -> Option<&'a NodeClass> {
        classes.iter().find(|it| it.name == self.class)
    }

    /// Whether its AMIs are known to be for that version. The names of AWS's own say so.
    pub(super) fn launches(&self, classes: &[NodeClass], version: Minor) -> bool {
        let images = self.class_in(classes).map_or(&[][..], |it| &it.images);
        !images.is_empty() && images.iter().all(|name| name.contains(&format!("-{version}-")))
    }

    /// What to do, if its nodes would not follow the control plane.
    pub(super) fn why_fixed(&self, classes: &[NodeClass], goal: Goal) -> Option<String> {
        let Some(class) = self.class_in(classes) else {
            return Some(format!(
                "EC2NodeClass/{} was not found. Create it, or add it to the snapshot.",
                self.class
            ));
        };
        match &class.alias {
            None => Some(format!(
                "Give EC2NodeClass/{} an AMI with the new kubelet, or an alias.",
                self.class
            )),
            Some(alias) if alias.starts_with("al2@") && goal.version > LAST_AL2 => Some(format!(
                "Give EC2NodeClass/{} an alias of AL2023 or Bottlerocket.",
                self.class
            )),
            Some(_) => (self.closed_budgets().iter().any(|it| it["schedule"].is_null()))
                .then(|| "Its disruption budgets allow no drift, so loosen them.".to_owned()),
        }
    }
}

impl NodeClass {
    pub(super) fn read(json: &[u8]) -> serde_json::Result<(Self, Metadata)> {
        let whole: Value = serde_json::from_slice(json)?;
        let metadata = Metadata::deserialize(&whole["metadata"])?;
        let alias = whole["spec"]["amiSelectorTerms"][0]["alias"].as_str().map(str::to_owned);
        let images = whole["status"]["amis"].as_array().into_iter().flatten();
        let images = images.filter_map(|it| Some(it["name"].as_str()?.to_owned())).collect();
        Ok((Self { name: metadata.name.clone(), alias, images }, metadata))
    }
}

/// What may keep a pool from drifting when its step comes, or make it drift before.
pub fn check_drift<'a>(
    pools: &[NodePool],
    steps: impl Iterator<Item = &'a Step> + Clone,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for pool in pools {
        let (object, mut steps) = (pool.reference(), steps.clone());
        let is_replaced = |it: &Step| it.nodes > 0 && it.group.to_string() == object;
        let holds = |it: &Step| match &it.task {
            Some(Task::Hop { pools, .. }) => pools.contains(&pool.name),
            _ => false,
        };
        let mut warn = |message: &str, fix: &str| {
            let finding = Finding::warning(Code::DriftControl, format!("{object} {message}"), fix);
            findings.push(finding.about([object.clone()]));
        };
        if !pool.closed_budgets().is_empty() && steps.clone().any(is_replaced) {
            warn(
                "has a budget that allows no drift, and its step fails if that applies then.",
                "Loosen it, or run the upgrade while it does not apply.",
            );
        }
        if pool.is_synced && steps.any(holds) {
            warn(
                "belongs to Argo CD or Flux, which may undo the hold on its drift.",
                "Suspend its sync during the upgrade.",
            );
        }
    }
    findings
}

/// An alias that has no AMI for the control plane's version stops Karpenter from launching any node.
pub fn check_pools(facts: &ClusterFacts, hops: &[Minor], dates: &[SupportDates]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let used =
        facts.classes.iter().filter(|class| facts.pools.iter().any(|it| it.class == class.name));
    for (class, alias) in
        used.filter_map(|it| Some((format!("EC2NodeClass/{}", it.name), it.alias.as_deref()?)))
    {
        let (family, pin) = alias.split_once('@').unwrap_or((alias, "latest"));
        let built = Date::strptime("v%Y%m%d", pin)
            .ok()
            .and_then(|it| it.checked_add(BUILT_DAYS_AHEAD.days()).ok());
        let is_too_old = |hop: &&Minor| {
            let released = dates.iter().find(|it| it.version == **hop).and_then(|it| it.released);
            built
                .zip(released)
                .is_some_and(|(built, released)| built < released.to_zoned(TimeZone::UTC).date())
        };
        let lacks = |hop: Minor, how: &str| {
            format!(
                "{class} selects {alias}, which {how} AMI for {hop}, so Karpenter could launch no node."
            )
        };
        let finding = match (
            hops.iter().find(|it| family == "al2" && **it > LAST_AL2),
            hops.iter().find(is_too_old),
            hops.first(),
        ) {
            (Some(&hop), ..) => Finding::blocker(
                Code::Al2Ended,
                lacks(hop, "has no"),
                "Change the alias to AL2023 or Bottlerocket, and let the nodes drift first.",
            )
            .at(hop),
            (_, Some(&hop), _) => Finding::blocker(
                Code::AmiPinned,
                lacks(hop, "is too old to have an"),
                "Move the pin to a release that has an AMI for every version on the way.",
            )
            .at(hop),
            (.., Some(&hop)) if pin != "latest" => Finding::warning(
                Code::AmiPinned,
                lacks(hop, "may have no"),
                "Check that it has an AMI for every version on the way.",
            )
            .at(hop),
            _ => continue,
        };
        findings.push(finding.about([class]));
    }
    findings
}
