//! One observation of all the groups of a move, by instance.

use super::{
    memory::Memory,
    route::Route,
    state::{MoveStage, Run, Unfinished},
};
use crate::{
    fleet::Update,
    health::{Health, Nodes, Role},
    roll::{
        self, GroupSpec,
        group::{Group, InstanceStatus},
        readiness::{add_leaving, admit, first_look},
    },
};
use foldhash::{HashMap, HashMapExt};
use jiff::Timestamp;
use std::rc::Rc;

/// What was read of one side.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    /// The move's settings, with this side's Auto Scaling group as their group.
    pub spec: GroupSpec,
    pub seen: roll::Observation,
    /// EKS is at work on it. That is read only where the state needs it.
    pub is_updating: bool,
    /// The last change of its sizes that EKS ended without success, while that is tried again.
    pub failed_resize: Option<Update>,
    /// What an earlier move left on its Lease.
    pub inherited: Option<Unfinished>,
}

pub(super) struct Sides<'a> {
    pub route: &'a Route,
    pub all: Vec<Group<'a>>,
    /// For each, whether the sizes and members that were read can be acted on.
    pub settled: Vec<bool>,
}

impl<'a> Sides<'a> {
    /// The destination's index.
    pub fn last(&self) -> usize {
        self.all.len() - 1
    }

    pub fn sources(&self) -> &[Group<'a>] {
        &self.all[..self.last()]
    }

    pub fn destination(&self) -> &Group<'a> {
        &self.all[self.last()]
    }

    /// Every instance of the sources, with its group.
    pub fn old(&self) -> impl Iterator<Item = (&Group<'a>, &InstanceStatus<'a>)> + Clone {
        self.sources().iter().flat_map(|group| group.instances.iter().map(move |it| (group, it)))
    }

    /// The names of the destination's nodes.
    pub fn new_nodes(&self) -> impl Iterator<Item = &str> {
        self.destination().instances.iter().filter_map(|it| it.node_name())
    }

    pub fn now(&self) -> Timestamp {
        self.destination().now()
    }

    pub fn subject(&self) -> String {
        self.route.subject().to_string()
    }

    /// Absent while Kubernetes cannot be seen.
    pub fn health<'s>(&'s self, memory: &'s Memory) -> Option<Health<'s>> {
        Some(self.destination().scope()?.health(&memory.nodes.workloads.baseline))
    }

    /// How many pods a drain would move off the instance.
    pub fn load(&self, it: &InstanceStatus) -> usize {
        let found = self.destination().cluster.ok().zip(it.node_name());
        found.map_or(0, |(cache, node)| cache.pods.load(node))
    }

    /// Fills in each group's instances, and what the health check is to make of their nodes.
    pub fn classify(&mut self, run: &Run, memory: &mut Memory) {
        let last = self.last();
        for (side, group) in self.all.iter_mut().enumerate() {
            sort_members(group, side == last, run, &mut memory.nodes);
        }
        if let Some(undoing) = run.undoing() {
            let size = undoing.size().unwrap_or(run.destination().original.desired);
            self.pick_launched(size, |id| {
                !(run.growth.kept.contains(id) || undoing.spared.contains(id))
            });
        }
        let nodes =
            Rc::new(Nodes::new(self.roles(memory), &self.destination().seen.group.zones, false));
        self.all.iter_mut().for_each(|group| group.nodes = Rc::clone(&nodes));
    }

    /// Marks as unwanted as many instances as take the destination down to `size`.
    fn pick_launched(&mut self, size: u32, may_go: impl Fn(&str) -> bool) {
        let (last, instances) = (self.last(), &self.destination().instances);
        let mut order =
            Vec::from_iter((0..instances.len()).filter(|at| may_go(instances[*at].id())));
        order.sort_by_cached_key(|at| {
            let it = &instances[*at];
            (!it.is_surplus(), it.not_ready.is_none(), self.load(it))
        });
        let mut excess = self.destination().capacity().saturating_sub(size);
        for at in order {
            let it = &mut self.all[last].instances[at];
            it.unwanted = it.units() <= excess;
            excess -= if it.unwanted { it.units() } else { 0 };
        }
    }

    fn roles(&self, memory: &Memory) -> HashMap<&'a str, Role> {
        let mut roles = HashMap::with_capacity(self.all.iter().map(|it| it.instances.len()).sum());
        self.all.iter().for_each(|group| add_leaving(group, &mut roles));
        roles.extend(self.all.iter().flat_map(|group| &group.instances).filter_map(|it| {
            let node = it.node_name()?;
            let role = match it.retiring {
                _ if memory.given_up.contains(it.id()) => Role::Ending,
                Some(_) if it.is_surplus() && memory.nodes.is_drained(node) => Role::Ending,
                Some(_) => Role::Draining,
                None if it.is_interrupted() => Role::Draining,
                None if it.unwanted => Role::Outdated,
                None if it.new => Role::New,
                None => Role::Other,
            };
            Some((node, role))
        }));
        roles
    }
}

fn sort_members(group: &mut Group, is_destination: bool, run: &Run, memory: &mut roll::Memory) {
    group.is_forward = run.is_forward();
    for member in group.seen.group.members.iter().filter(|member| member.holds_capacity()) {
        if memory.terminated.contains(&member.id) {
            continue;
        }
        let mut it = InstanceStatus { new: is_destination, ..first_look(group, member) };
        it.unwanted =
            run.is_forward() && (!is_destination || run.joins.join_timed_out.contains(it.id()));
        if let Some(node) = it.node.filter(|_| it.serves() && !it.unwanted) {
            it.not_ready =
                admit(group, &run.rules, (member, node), run.stage == MoveStage::Canary, memory);
        }
        group.instances.push(it);
    }
    group.instances.sort_by_key(InstanceStatus::id);
}
