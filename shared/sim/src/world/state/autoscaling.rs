//! Auto Scaling groups and target groups, as the model holds them.

use super::ec2::Novelty;
use jiff::Timestamp;
use noderoll_core::{
    fleet::{Activity, LifecycleHook, Member, ScalingGroup, TargetHealth},
    kube::{Resources, Taint},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub(crate) const PENDING: &str = "Pending";

pub(crate) const IN_SERVICE: &str = "InService";

pub(crate) const STANDBY: &str = "Standby";

pub(crate) const WARM: &str = "Warmed:Stopped";

pub(crate) struct AutoScalingGroup {
    /// Its member list stays empty; see `members`.
    pub view: ScalingGroup,
    pub members: BTreeMap<String, Member>,
    /// Each kind of member so far, without an id.
    pub sorts: Vec<Member>,
    pub warm: BTreeMap<String, Member>,
    pub warm_size: usize,
    pub hooks: Vec<LifecycleHook>,
    /// When each wait, by instance and hook, began and will time out.
    pub waits: BTreeMap<(String, String), (Timestamp, Timestamp)>,
    pub activities: Vec<Activity>,
    pub refresh: Option<String>,
    pub launch_failure: Option<String>,
    /// Launches there fail, and Auto Scaling tries the next zone.
    pub full_zones: BTreeSet<String>,
    /// A hook abandons the next launch after this long.
    pub abandons_after: Option<Duration>,
    /// What the next activity will give as its cause.
    pub cause: String,
    pub windows: bool,
    pub labels: BTreeMap<String, String>,
    /// Further labels whose value is the node's zone.
    pub zone_labels: Vec<String>,
    /// By zone, the labels that every node has, but with values that differ.
    pub varying_labels: BTreeMap<String, BTreeMap<String, String>>,
    pub taints: Vec<Taint>,
    /// A new node has these until its DaemonSets' pods are ready.
    pub startup_taints: Vec<Taint>,
    /// In place of the world's boot time.
    pub boot: Option<Duration>,
    /// For launches that name no instance type.
    pub usual_type: Option<String>,
    pub profile: Option<String>,
    pub novelty: Option<Novelty>,
    /// What a node offers, by instance type. The empty type stands for any other.
    pub allocatable: BTreeMap<String, Resources>,
    /// The EKS node group that owns it.
    pub node_group: Option<String>,
    pub launches: usize,
    /// An instance launched to even out the zones, ahead of the one that it will replace.
    pub rebalancer: Option<String>,
    pub review_planned: bool,
    pub retry_planned: bool,
}

impl AutoScalingGroup {
    pub fn new(view: ScalingGroup) -> Self {
        Self {
            view,
            members: BTreeMap::new(),
            sorts: Vec::new(),
            warm: BTreeMap::new(),
            warm_size: 0,
            hooks: Vec::new(),
            waits: BTreeMap::new(),
            activities: Vec::new(),
            refresh: None,
            launch_failure: None,
            full_zones: BTreeSet::new(),
            abandons_after: None,
            cause: String::new(),
            windows: false,
            labels: BTreeMap::new(),
            zone_labels: Vec::new(),
            varying_labels: BTreeMap::new(),
            taints: Vec::new(),
            startup_taints: Vec::new(),
            boot: None,
            usual_type: None,
            profile: None,
            novelty: None,
            allocatable: BTreeMap::new(),
            node_group: None,
            launches: 0,
            rebalancer: None,
            review_planned: false,
            retry_planned: false,
        }
    }

    /// Members that are alike share their memory, which makes a large group much quicker to read.
    pub fn register(&mut self, member: Member) {
        let id = member.id.clone();
        let member = Member { id: String::new(), ..member };
        let known = self.sorts.iter().find(|sort| **sort == member).cloned();
        self.sorts.extend(known.is_none().then(|| member.clone()));
        self.members.insert(id.clone(), Member { id, ..known.unwrap_or(member) });
    }

    pub fn describe(&self) -> ScalingGroup {
        ScalingGroup { members: self.members.values().cloned().collect(), ..self.view.clone() }
    }

    pub fn allows(&self, process: &str) -> bool {
        !self.view.suspended.contains(process)
    }

    /// The members that count towards the desired capacity.
    pub fn active(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|m| m.state == IN_SERVICE || m.state == PENDING)
    }

    pub fn capacity(&self) -> u32 {
        self.active().map(units).fold(0, u32::saturating_add)
    }

    /// Capacity still to be launched. A review that could launch has left none.
    pub fn missing(&self) -> u32 {
        let may_be_short = self.review_planned || self.retry_planned || !self.allows("Launch");
        if may_be_short { self.view.sizes.desired.saturating_sub(self.capacity()) } else { 0 }
    }

    /// Instances in each of `view.zones`.
    pub fn spread(&self) -> Vec<usize> {
        let mut counts = vec![0; self.view.zones.len()];
        for member in self.active() {
            if let Some(index) = self.view.zones.iter().position(|zone| member.zone == *zone) {
                counts[index] += 1;
            }
        }
        counts
    }
}

pub(crate) fn units(member: &Member) -> u32 {
    member.weight.unwrap_or(1).max(1)
}

#[derive(Default)]
pub(crate) struct TargetGroup {
    pub delay: Duration,
    /// Only nodes with a ready pod of this app pass its health check.
    pub app: Option<String>,
    pub targets: BTreeMap<(String, u16), Target>,
}

pub(crate) struct Target {
    pub state: &'static str,
    pub since: Timestamp,
}

impl TargetGroup {
    pub fn describe(&self) -> Vec<TargetHealth> {
        let health = |((instance, port), target): (&(String, u16), &Target)| TargetHealth {
            instance: instance.clone(),
            port: Some(*port),
            state: target.state.to_owned(),
        };
        self.targets.iter().map(health).collect()
    }

    pub fn of(&self, id: &str) -> impl Iterator<Item = (u16, &Target)> {
        let ports = (id.to_owned(), 0)..=(id.to_owned(), u16::MAX);
        self.targets.range(ports).map(|((_, port), target)| (*port, target))
    }

    /// Whether it routes to the instance. With no healthy target it routes to unhealthy ones.
    pub fn routes_to(&self, id: &str) -> bool {
        self.of(id).any(|(_, target)| {
            target.state == "healthy"
                || target.state == "unhealthy"
                    && self.targets.values().all(|t| t.state != "healthy")
        })
    }
}
