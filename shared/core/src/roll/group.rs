//! One observation of the group, by instance. Nothing here changes while a decision is made.

use super::{
    observation::{Cluster, Observation},
    spec::GroupSpec,
};
use crate::{
    Cause, Code, Directive, after,
    cache::CachedNode,
    cordon::ROLLOUT_MARK,
    fleet::Member,
    health::{Nodes, Scope},
    mark::{Marker, Retirement},
    step::Context,
};
use jiff::Timestamp;
use std::{fmt, rc::Rc};

pub(crate) struct Group<'a> {
    pub rollout: &'a str,
    pub spec: &'a GroupSpec,
    pub seen: &'a Observation,
    pub cluster: Cluster<'a>,
    pub context: Context<'a>,
    /// Those that hold capacity or run pods, in order of id.
    pub instances: Vec<InstanceStatus<'a>>,
    /// What the health check needs to know of them, and of the step's other groups.
    pub nodes: Rc<Nodes<'a>>,
    /// Pods are being moved to new nodes, and not back.
    pub is_forward: bool,
}

pub(crate) struct InstanceStatus<'a> {
    pub member: &'a Member,
    pub node: Option<&'a CachedNode>,
    /// Launched from the settings that this rollout brings in.
    pub new: bool,
    /// To be replaced: an old one, in a rollback a new one, or one that a node event has closed.
    pub unwanted: bool,
    /// Taken out of service by this rollout.
    pub retiring: Option<&'a Retirement>,
    pub not_ready: Option<NotReadyReason<'a>>,
}

/// Why an instance does not count as capacity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NotReadyReason<'a> {
    NoNode,
    NodeNotReady,
    Interrupted,
    Tainted(&'a str),
    Daemon(&'a str),
    State(&'a str),
    Unhealthy,
    UnknownImage,
    Target(&'a str, &'a str),
    ApiServer(&'a str),
}

impl NotReadyReason<'_> {
    /// No watch will tell us when it passes.
    pub fn needs_polling(self) -> bool {
        use NotReadyReason::{ApiServer, State, Target, Unhealthy, UnknownImage};
        matches!(self, State(_) | Unhealthy | UnknownImage | Target(..) | ApiServer(_))
    }
}

impl fmt::Display for NotReadyReason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNode => f.write_str("has not joined the cluster"),
            Self::NodeNotReady => f.write_str("is not Ready"),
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

pub(crate) fn target_group_name(arn: &str) -> String {
    format!("TargetGroup/{}", arn.split('/').nth(1).unwrap_or(arn))
}

impl<'a> InstanceStatus<'a> {
    pub fn id(&self) -> &'a str {
        &self.member.id
    }

    pub fn units(&self) -> u32 {
        self.member.units()
    }

    pub fn node_name(&self) -> Option<&'a str> {
        self.node.map(CachedNode::name)
    }

    /// A node event has closed it.
    pub fn is_interrupted(&self) -> bool {
        self.not_ready == Some(NotReadyReason::Interrupted)
    }

    /// It is being drained to give the surge back.
    pub fn is_surplus(&self) -> bool {
        self.retiring.is_some_and(|retirement| retirement.surplus)
    }

    pub fn serves(&self) -> bool {
        self.not_ready.is_none() && self.retiring.is_none()
    }

    /// It is meant to stay, and does not count yet.
    pub fn is_awaited(&self) -> bool {
        !self.unwanted && self.not_ready.is_some() && !self.is_interrupted()
    }

    /// What a mark that cannot be read lists could not be put back.
    pub fn check_mark(&self) -> Result<(), Cause> {
        let Some(known) = self.node.filter(|known| known.mark.is_err()) else { return Ok(()) };
        let message = format!(
            "{self} has a {ROLLOUT_MARK} annotation that this release cannot read. \
             Upgrade noderoll, or remove the annotation."
        );
        Err(Cause::new(Code::MarkUnreadable, message).about([known.node.reference()]))
    }

    /// A sentence without its full stop.
    pub fn complaint(&self) -> String {
        self.not_ready.map_or_else(|| self.to_string(), |reason| format!("{self} {reason}"))
    }
}

impl fmt::Display for InstanceStatus<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node_name() {
            Some(name) => write!(f, "Node/{name} ({})", self.id()),
            None => write!(f, "Instance/{}", self.id()),
        }
    }
}

impl<'a> Group<'a> {
    /// With no instance sorted in yet.
    pub fn new(
        rollout: &'a str,
        spec: &'a GroupSpec,
        (seen, cluster): (&'a Observation, Cluster<'a>),
        context: Context<'a>,
    ) -> Self {
        let (instances, nodes, is_forward) = Default::default();
        Self { rollout, spec, seen, cluster, context, instances, nodes, is_forward }
    }

    pub fn now(&self) -> Timestamp {
        self.context.now
    }

    /// The moment by which a stop must have finished, if one was asked for.
    pub fn stop_by(&self) -> Option<Timestamp> {
        self.context.directive.stop_by()
    }

    pub fn has_time(&self, seconds: u32) -> bool {
        self.stop_by().is_none_or(|by| by >= after(self.now(), seconds))
    }

    pub fn is_paused(&self) -> bool {
        self.context.directive == Directive::Pause
    }

    pub fn get(&self, id: &str) -> Option<&InstanceStatus<'a>> {
        self.instances.binary_search_by_key(&id, |it| it.id()).ok().map(|at| &self.instances[at])
    }

    pub fn units(&self, of: impl Fn(&InstanceStatus<'a>) -> bool) -> u32 {
        self.instances.iter().filter(|it| of(it)).map(InstanceStatus::units).sum()
    }

    pub fn capacity(&self) -> u32 {
        self.units(|_| true)
    }

    pub fn available(&self) -> u32 {
        self.units(InstanceStatus::serves)
    }

    pub fn retiring(&self) -> impl Iterator<Item = &InstanceStatus<'a>> + Clone {
        self.instances.iter().filter(|it| it.retiring.is_some())
    }

    pub fn awaited(&self) -> impl Iterator<Item = &InstanceStatus<'a>> {
        self.instances.iter().filter(|it| it.is_awaited())
    }

    pub fn unwanted(&self) -> impl Iterator<Item = &InstanceStatus<'a>> {
        self.instances.iter().filter(|it| it.unwanted)
    }

    pub fn has_unwanted(&self) -> bool {
        self.unwanted().next().is_some()
    }

    pub fn has_retiring(&self) -> bool {
        self.retiring().next().is_some()
    }

    pub fn has_new_node(&self) -> bool {
        self.instances.iter().any(|it| it.new && it.serves())
    }

    /// Absent while Kubernetes cannot be seen.
    pub fn scope(&self) -> Option<Scope<'_>> {
        let (pods, waivers) = (&self.cluster.ok()?.pods, &self.spec.drain.waivers);
        Some(Scope { pods, nodes: &self.nodes, waivers, now: self.now() })
    }

    /// Until then, nobody can say where a pod with a claim could run.
    pub fn knows_volumes(&self) -> bool {
        self.cluster.is_ok_and(|cache| !cache.pods.lacks_volumes())
    }

    /// How many ready pods of workloads a drain would move off the instance.
    pub fn workloads_on(&self, instance: &InstanceStatus) -> usize {
        let found = self.cluster.ok().zip(instance.node_name());
        found.map_or(0, |(cache, node)| cache.pods.workloads_on(node).count())
    }

    pub fn marker<'n>(&self, known: &'n CachedNode) -> Marker<'n> {
        Marker::new(&known.node, known.mark(), self.rollout, &self.spec.group)
    }

    /// It is in service, and no taint of ours steers pods away from it.
    pub fn is_reopened(&self, known: &CachedNode) -> bool {
        known.mark().is_none_or(|mark| mark.holds(&known.node, self.rollout, None))
    }
}
