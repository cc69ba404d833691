//! The control plane's and the add-ons' versions, as the model holds them.

use jiff::Timestamp;
use noderoll_core::{
    Minor,
    fleet::{Addon, AddonVersion, Insight, Update},
};
use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct Versions {
    pub addons: BTreeMap<String, Addon>,
    pub offered: BTreeMap<(String, Minor), Vec<AddonVersion>>,
    pub rollback_insights: Vec<Insight>,
    pub updates: Vec<VersionUpdate>,
    /// Each client token's request, and the index of its update.
    pub tokens: BTreeMap<String, (String, usize)>,
    pub faults: Vec<UpgradeFault>,
    pub busy_until: Timestamp,
    pub rollback_until: Timestamp,
    /// What an image is taken to hold if its template does not say, in place of the cluster's.
    pub image_version: Option<Minor>,
    /// A hop ends only when told to, as when a real control plane stands behind it.
    pub awaits_hops: bool,
}

/// An update of the control plane, or of an add-on.
#[derive(Debug, Clone, PartialEq)]
pub struct VersionUpdate {
    pub addon: Option<String>,
    pub to: String,
    pub force: bool,
    pub update: Update,
}

#[derive(Debug, Clone, PartialEq)]
pub enum UpgradeFault {
    /// The next hop to this version fails, and leaves the old one.
    HopFails(Minor),
    /// The app's pods stop being ready once the control plane runs this version.
    HopBreaksApp(Minor, &'static str),
    /// The add-on is DEGRADED once the control plane runs this version.
    HopDegradesAddon(Minor, &'static str),
    /// The add-on's next update succeeds, and leaves it DEGRADED.
    AddonDegrades(&'static str),
    AddonUpdateFails(&'static str),
    /// EKS does not recognise a repeated token.
    TokensForgotten,
    /// EKS refuses a hop without `force` while an insight is an ERROR.
    InsightsEnforced,
    /// No pod gets ready on Karpenter's new nodes.
    NewPoolNodesBreakPods,
}
