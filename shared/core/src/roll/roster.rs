//! Each instance of the group, with its node and whether it counts as capacity.

use super::{
    Goal, Memory, Spec, View,
    balancers::{PodTargets, pod_target_lack, target_group_name, target_lack},
    census::KnownNode,
    mark::Retirement,
    state::{Run, Stage},
};
use crate::fleet::Member;
use std::{
    collections::{BTreeSet, HashSet},
    fmt,
};

pub(super) struct Seat<'a> {
    pub member: &'a Member,
    pub node: Option<&'a KnownNode>,
    /// Launched from the settings that this rollout brings in.
    pub new: bool,
    /// To be replaced: an old one, in a rollback a new one, or one that a node event has closed.
    pub unwanted: bool,
    /// Taken out of service by this rollout.
    pub retiring: Option<&'a Retirement>,
    pub lack: Option<Lack<'a>>,
}

/// Why an instance does not count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lack<'a> {
    NoNode,
    NotReady,
    Interrupted,
    Tainted(&'a str),
    Daemon(&'a str),
    /// The rest only polling shows.
    State(&'a str),
    Unhealthy,
    UnknownImage,
    Target(&'a str, &'a str),
    ApiServer(&'a str),
}

impl Lack<'_> {
    pub fn needs_polling(self) -> bool {
        !matches!(
            self,
            Self::NoNode | Self::NotReady | Self::Interrupted | Self::Tainted(_) | Self::Daemon(_)
        )
    }
}

impl fmt::Display for Lack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNode => f.write_str("has not joined the cluster"),
            Self::NotReady => f.write_str("is not Ready"),
            Self::Interrupted => f.write_str("is being interrupted"),
            Self::Tainted(key) => write!(f, "still has the start-up taint {key}"),
            Self::Daemon(set) => write!(f, "has no ready pod of {set}"),
            Self::State(state) => write!(f, "is {state} in Auto Scaling"),
            Self::Unhealthy => f.write_str("is unhealthy in Auto Scaling"),
            Self::UnknownImage => f.write_str("is not known to EC2"),
            Self::Target(group, state) => write!(f, "is {state} in {}", target_group_name(group)),
            Self::ApiServer(why) => write!(f, "has no ready API server ({why})"),
        }
    }
}

impl<'a> Seat<'a> {
    pub fn id(&self) -> &'a str {
        &self.member.id
    }

    pub fn units(&self) -> u32 {
        self.member.units()
    }

    pub fn node_name(&self) -> Option<&'a str> {
        self.node.map(KnownNode::name)
    }

    /// A node event has closed it.
    pub fn is_interrupted(&self) -> bool {
        self.lack == Some(Lack::Interrupted)
    }

    pub fn reference(&self) -> String {
        format!("Instance/{}", self.id())
    }

    pub fn serves(&self) -> bool {
        self.lack.is_none() && self.retiring.is_none()
    }

    /// It is meant to stay, and does not count yet.
    pub fn is_awaited(&self) -> bool {
        !self.unwanted && self.lack.is_some_and(|lack| lack != Lack::Interrupted)
    }

    /// A sentence without its full stop.
    pub fn complaint(&self) -> String {
        self.lack.map_or_else(|| self.to_string(), |lack| format!("{self} {lack}"))
    }
}

impl fmt::Display for Seat<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node_name() {
            Some(name) => write!(f, "Node/{name} ({})", self.id()),
            None => write!(f, "Instance/{}", self.id()),
        }
    }
}

pub(super) struct Roster<'a> {
    /// In order of instance id.
    pub seats: Vec<Seat<'a>>,
}

impl<'a> Roster<'a> {
    pub fn call(spec: &Spec, run: &Run, memory: &mut Memory, view: &'a View<'a>) -> Self {
        let mut seats = Vec::with_capacity(view.group.members.len());
        // A warm instance that has joined the cluster runs pods, and is drained like any other.
        let has_joined = |member: &&Member| {
            let node = view.cluster.ok().and_then(|census| census.node_of(&member.id));
            member.is_warm()
                && !member.is_leaving()
                && node.is_some_and(|known| known.node.ready)
                && run.judge(member, view).1
                && !view.group.members.iter().any(|other| other.id == member.id)
        };
        let members = view.group.members.iter().filter(|member| member.holds_capacity());
        for member in members.chain(view.warm_pool.iter().filter(has_joined)) {
            if memory.terminated.contains(&member.id) {
                continue;
            }
            let (new, outdated) = run.judge(member, view);
            let node = view.cluster.ok().and_then(|census| {
                let dns_name = || view.instances.get(&member.id)?.private_dns_name.as_deref();
                census.node_of(&member.id).or_else(|| census.unclaimed_node(dns_name()?))
            });
            let ours = node.and_then(KnownNode::mark).filter(|mark| mark.rollout == view.rollout);
            let retiring = ours.and_then(|mark| mark.retiring.as_ref());
            let mut lack = basic_lack(spec, member, node, view);
            let is_replacing = !matches!(run.stage, Stage::Restoring(_));
            let unwanted = outdated || (is_replacing && lack == Some(Lack::Interrupted));
            let on_trial =
                matches!(&run.stage, Stage::Canary(t) if t.canary.as_ref() == Some(&member.id));
            if let Some(node) = node
                && lack.is_none()
                && !unwanted
                && retiring.is_none()
                && (on_trial || !memory.admitted.contains(&member.id))
            {
                let unknown = new.is_none().then_some(Lack::UnknownImage);
                let exempt = (&run.excused, &run.pod_targets);
                lack = unknown.or_else(|| entry_lack(member, node, exempt, view));
                if lack.is_none() && memory.admitted.insert(member.id.clone()) {
                    memory.last_arrival = view.now;
                }
            }
            if let Some(node) = node.filter(|_| lack.is_none() && !unwanted && retiring.is_none()) {
                lack = pod_target_lack(member, node, &run.pod_targets, view);
            }
            seats.push(Seat { member, node, new: new == Some(true), unwanted, retiring, lack });
        }
        seats.sort_by_key(Seat::id);
        Self { seats }
    }

    pub fn get(&self, id: &str) -> Option<&Seat<'a>> {
        self.seats.binary_search_by_key(&id, |seat| seat.id()).ok().map(|at| &self.seats[at])
    }

    pub fn units(&self, of: impl Fn(&Seat<'a>) -> bool) -> u32 {
        self.seats.iter().filter(|seat| of(seat)).map(Seat::units).sum()
    }

    pub fn capacity(&self) -> u32 {
        self.units(|_| true)
    }

    pub fn available(&self) -> u32 {
        self.units(Seat::serves)
    }

    pub fn retiring(&self) -> impl Iterator<Item = &Seat<'a>> {
        self.seats.iter().filter(|seat| seat.retiring.is_some())
    }

    pub fn awaited(&self) -> impl Iterator<Item = &Seat<'a>> {
        self.seats.iter().filter(|seat| seat.is_awaited())
    }

    pub fn unwanted(&self) -> impl Iterator<Item = &Seat<'a>> {
        self.seats.iter().filter(|seat| seat.unwanted)
    }

    pub fn node_names(&self, of: impl Fn(&Seat<'a>) -> bool) -> HashSet<&'a str> {
        self.seats.iter().filter(|seat| of(seat)).filter_map(Seat::node_name).collect()
    }
}

impl Run {
    /// Whether a member is new, if that can be told yet, and whether it has to go.
    pub fn judge(&self, member: &Member, view: &View) -> (Option<bool>, bool) {
        // Most goals are settled without the instance, and every turn judges every member.
        let meets = |goal: &Goal| {
            let by_image = || goal.is_met_by(member, view.instances.get(&member.id));
            goal.is_met_by(member, None).or_else(by_image)
        };
        let new = meets(&self.goal);
        let unwanted = match (&self.stage, &self.switch) {
            (Stage::Restoring(_), _) => false,

            // An override with a template of its own meets both goals, and stays.
            (Stage::RollingBack { .. }, Some(switch)) => {
                new == Some(true) && meets(&switch.fallback) == Some(false)
            }
            _ => new == Some(false) || self.condemned.contains(&member.id),
        };
        (new, unwanted)
    }
}

/// A cordon is no lack: the node still runs its pods, and they need somewhere to go.
pub(super) fn basic_lack<'a>(
    spec: &Spec,
    member: &'a Member,
    node: Option<&KnownNode>,
    view: &View<'a>,
) -> Option<Lack<'a>> {
    let Some(known) = node else { return Some(Lack::NoNode) };
    if known.leaving {
        Some(Lack::Interrupted)
    } else if !known.usable {
        Some(Lack::NotReady)
    } else if member.state != "InService" {
        Some(Lack::State(&member.state))
    } else if !member.healthy {
        Some(Lack::Unhealthy)
    } else if spec.control_plane.is_some() {
        let probe = view.api_servers.get(known.name());
        probe.map_or(Some("not asked yet"), Option::as_deref).map(Lack::ApiServer)
    } else {
        None
    }
}

/// What a node must pass once before it counts.
pub(super) fn entry_lack<'a>(
    member: &Member,
    node: &'a KnownNode,
    (excused, pod_targets): (&BTreeSet<String>, &PodTargets),
    view: &View<'a>,
) -> Option<Lack<'a>> {
    let taint = node.startup_taint().filter(|key| !excused.contains(*key)).map(Lack::Tainted);
    let mut daemons = view.cluster.ok()?.absent_daemons(&node.node);
    let daemon = daemons.find(|set| !excused.contains(*set)).map(Lack::Daemon);
    let mut groups = view
        .targets
        .keys()
        .filter(|arn| !excused.contains(*arn) && !pod_targets.contains_key(*arn));
    daemon.or(taint).or_else(|| groups.find_map(|arn| target_lack(member, arn, view)))
}
