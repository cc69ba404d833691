//! Managed node groups and their updates, as the model holds them.

use super::{
    calls::{Answer, Refusal},
    versions::Versions,
};
use crate::world::settings::Settings;
use jiff::Timestamp;
use noderoll_core::{
    Minor, TemplateVersion,
    fleet::{
        AuthenticationMode, EksCluster, EksProblem, Insight, LaunchSource, NodeGroup, TemplateRef,
        Update, VersionChange,
    },
};
use noderoll_ports::Fault;
use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

pub(crate) const LAST_AL2: Minor = Minor(32);

pub(crate) struct Service {
    pub cluster: EksCluster,
    /// False for a cluster that something else, such as kops, runs.
    pub exists: bool,
    pub groups: BTreeMap<String, ManagedGroup>,
    pub updates: Vec<UpdateRecord>,
    pub insights: Vec<Insight>,
    pub versions: Versions,
    /// Releases newer than the two that every version has, oldest first.
    pub published: Vec<String>,
    /// A snapshot does not say which releases exist.
    pub accepts_any_release: bool,
    /// By the id and version of EKS's copy of a template.
    pub editions: BTreeMap<(String, TemplateVersion), Edition>,
    /// Each client token's request, and the index of its update.
    pub tokens: BTreeMap<String, (String, usize)>,
}

pub(crate) struct ManagedGroup {
    pub view: NodeGroup,
    pub scripts: VecDeque<Script>,
    /// Every change of its sizes is accepted, and then fails with this.
    pub resize_error: Option<EksProblem>,
    pub rollover: Option<Rollover>,
}

/// What EKS puts on the nodes of one configuration.
pub(crate) struct Edition {
    /// Absent for a custom AMI that does not say.
    pub version: Option<Minor>,
    pub labels: BTreeMap<String, String>,
}

impl Service {
    pub fn new(settings: &Settings) -> Self {
        Self {
            cluster: EksCluster {
                name: settings.cluster.clone(),
                version: settings.version,
                status: "ACTIVE".to_owned(),
                endpoint: None,
                certificate_authority: None,
                authentication_mode: AuthenticationMode::ApiAndConfigMap,
                subnets: Vec::new(),
                takes_extended_support: true,
            },
            exists: true,
            groups: BTreeMap::new(),
            updates: Vec::new(),
            insights: Vec::new(),
            versions: Versions::default(),
            published: Vec::new(),
            accepts_any_release: false,
            editions: BTreeMap::new(),
            tokens: BTreeMap::new(),
        }
    }

    pub fn find_cluster(&self, name: &str) -> Answer<&EksCluster> {
        let found = self.exists && self.cluster.name == name;
        found.then_some(&self.cluster).ok_or_else(|| absent("cluster", name))
    }

    pub fn find_group(&self, cluster: &str, name: &str) -> Answer<&ManagedGroup> {
        self.find_cluster(cluster)?;
        self.groups.get(name).ok_or_else(|| absent("node group", name))
    }

    /// Oldest first.
    pub fn releases(&self, version: Minor) -> Vec<String> {
        let later = self.published.iter().filter(|name| Minor::leading(name) == Some(version));
        let usual = [format!("{version}.1-20261001"), format!("{version}.2-20261120")];
        usual.into_iter().chain(later.cloned()).collect()
    }

    pub fn latest_release(&self, ami_type: &str, version: Minor) -> Option<String> {
        let ended = ami_type == "CUSTOM" || ami_type.starts_with("AL2_") && version > LAST_AL2;
        self.releases(version).pop().filter(|_| !ended)
    }
}

pub(crate) fn absent(kind: &str, name: &str) -> Refusal {
    let text = format!("No {kind} found for name: {name}.");
    Refusal::new(Fault::NotFound, "ResourceNotFoundException", text)
}

#[derive(Debug, Clone, PartialEq)]
pub struct UpdateRecord {
    pub group: String,
    pub update: Update,
    /// The request as it was sent. `None` for a configuration update.
    pub change: Option<VersionChange>,
    pub finished: Option<Timestamp>,
}

/// Makes one version update end in a given way.
#[derive(Debug, Clone, PartialEq)]
pub struct Script {
    /// How many old nodes it replaces first.
    pub after_nodes: usize,
    pub ending: Ending,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Failed {
        code: String,
        message: String,
    },
    Cancelled,
    /// It makes no progress for this long, and then carries on.
    Stalls(Duration),
    /// It succeeds without putting the maximum back, as when the autoscaler is busy.
    LeavesSizesRaised,
}

impl Script {
    pub fn fail_after(after_nodes: usize, code: &str, message: &str) -> Self {
        let ending = Ending::Failed { code: code.to_owned(), message: message.to_owned() };
        Self { after_nodes, ending }
    }

    pub fn cancel_after(after_nodes: usize) -> Self {
        Self { after_nodes, ending: Ending::Cancelled }
    }

    pub fn stall_after(after_nodes: usize, span: Duration) -> Self {
        Self { after_nodes, ending: Ending::Stalls(span) }
    }
}

/// A node group's configuration.
#[derive(Debug, Clone)]
pub(crate) struct Wanted {
    pub template: Option<TemplateRef>,
    pub version: Minor,
    pub release: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Setup,
    ScaleUp,
    Upgrade,
    Stalled,
    ScaleDown,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Replacement {
    Draining { since: Timestamp },
    Settling { until: Timestamp },
}

pub(crate) struct Rollover {
    pub index: usize,
    pub scaling_group: String,
    pub wanted: Wanted,
    pub force: bool,
    pub script: Option<Script>,
    pub phase: Phase,
    pub earlier_source: LaunchSource,
    pub at_once: usize,
    /// What it added to the maximum, and what it has yet to take back from the desired capacity.
    pub raised: u32,
    pub surplus: u32,
    /// Old instances, the next one last.
    pub waiting: Vec<String>,
    pub in_flight: BTreeMap<String, Replacement>,
    pub replaced: usize,
    /// New instances, oldest first, and the launch times of those that are not Ready.
    pub launched: Vec<String>,
    pub booting: BTreeMap<String, Timestamp>,
    pub short_since: Option<Timestamp>,
    pub next_look: Option<Timestamp>,
    /// Many nodes can turn Ready in one moment, and one look does for them all.
    pub looking_now: bool,
}
