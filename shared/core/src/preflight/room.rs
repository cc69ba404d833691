//! Whether displaced pods have somewhere to go.
//!
//! A new node is taken to be a copy of the one that it replaces, under another name. That does
//! not hold for a move, which has checks of its own.

use super::{
    Group, NAMED,
    scene::{Displaced, Scene, must_leave},
    volumes::is_local_to,
};
use crate::{
    Code, Finding, counted,
    kube::{HOSTNAME_LABEL, Node, Pod, Resources, UNSCHEDULABLE_TAINT, Volume},
    some_of,
};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn check(scene: &Scene) -> Vec<Finding> {
    if scene.subject.groups.iter().any(|group| group.destination.is_some()) {
        return Vec::new();
    }
    let mut hosts = Hosts::new(scene);
    let pinned = pinned(scene, &hosts);
    let mut findings = Vec::from_iter(stranded(scene, &pinned));
    for group in &scene.subject.groups {
        findings.extend(shortage(scene, &mut hosts, group, &pinned));
    }
    findings
}

fn stranded<'a>(scene: &Scene<'a>, pinned: &BTreeMap<String, Displaced<'a>>) -> Option<Finding> {
    // A volume on the node's own disk has a finding of its own.
    let has_local_volume = |it: &Displaced<'a>| {
        scene.anchors_of(it.pod).iter().any(|volume| is_local_to(volume, it.node))
    };
    let pinned: Vec<_> = pinned.values().filter(|it| !has_local_volume(it)).collect();
    let open: Vec<_> =
        pinned.iter().copied().filter(|it| !scene.is_waived(Code::PodPinned, it.pod)).collect();
    let named = if open.is_empty() { &pinned } else { &open };
    let sources: BTreeSet<String> = named.iter().map(|it| scene.source_of(it.pod)).collect();
    let nodes: BTreeSet<String> = named.iter().map(|it| it.node.reference()).collect();
    let pods = || named.iter().map(|it| it.pod.reference());
    let message = format!(
        "Their selectors or volumes match no node that will exist afterwards: {}.",
        some_of(pods(), NAMED)
    );
    let finding =
        Finding::blocker(Code::PodPinned, message, "Loosen the selector or move the data.")
            .waivable_for(sources)
            .about(pods().chain(nodes));
    (!pinned.is_empty()).then(|| if open.is_empty() { finding.waived() } else { finding })
}

/// What a pod's successor asks of a node, apart from room.
pub(super) struct Needs<'a> {
    pub pod: &'a Pod,
    anchors: Vec<&'a Volume>,
}

impl<'a> Needs<'a> {
    pub fn of(scene: &Scene<'a>, pod: &'a Pod) -> Self {
        Self { pod, anchors: scene.anchors_of(pod) }
    }

    pub fn reach(&self, node: &Node) -> bool {
        self.pod.spec.placement.selects(node)
            && self.anchors.iter().all(|volume| volume.reaches(node))
    }

    pub fn avoid(&self, neighbour: &Pod) -> bool {
        let terms = self.pod.spec.placement.anti_affinity.iter();
        (terms.filter(|term| term.topology_key == HOSTNAME_LABEL))
            .filter_map(|term| term.selector.as_ref())
            .any(|selector| {
                neighbour.meta.namespace == self.pod.meta.namespace
                    && selector.matches(&neighbour.meta.labels)
            })
    }
}

struct Host<'a> {
    node: &'a Node,
    free: Resources,
    /// The pods that a simulation has put here.
    guests: Vec<&'a Pod>,
    /// What will replace the node, if it goes and its zone is still one of its group's.
    successor: Option<Node>,
}

/// Sorted so that similar nodes are neighbours, and a search from a pod's own node ends soon.
struct Hosts<'a> {
    all: Vec<Host<'a>>,
    position: HashMap<&'a str, usize>,
}

impl<'a> Hosts<'a> {
    fn new(scene: &Scene<'a>) -> Self {
        let mut nodes = scene.nodes.clone();
        nodes.sort_by_cached_key(|node| {
            (scene.replacer(&node.meta.name).map(|group| &group.name), &node.taints, node.zone())
        });
        let all = nodes.iter().map(|&node| Host {
            node,
            free: (node.allocatable)
                .saturating_sub(scene.pods_on(node).iter().map(|pod| pod.footprint()).sum()),
            guests: Vec::new(),
            successor: scene.replacer(&node.meta.name).and_then(|group| successor(node, group)),
        });
        let position = nodes.iter().enumerate().map(|(at, node)| (&*node.meta.name, at)).collect();
        Self { all: all.collect(), position }
    }

    fn starting_at(&self, node: &Node) -> impl Iterator<Item = usize> + use<> {
        let start = self.position[&*node.meta.name];
        (start..self.all.len()).chain(0..start)
    }
}

/// In the same zone, and with every taint but the cordon's.
fn successor(node: &Node, group: &Group) -> Option<Node> {
    let zones = group.zones();
    if !zones.is_empty() && node.zone().is_some_and(|own| !zones.contains(own)) {
        return None;
    }
    let mut new = Node { unschedulable: false, ready: true, ..node.clone() };
    new.meta.name = "new".into();
    new.meta.labels.insert(HOSTNAME_LABEL, "new");
    new.taints.retain(|taint| taint.key != UNSCHEDULABLE_TAINT);
    Some(new)
}

pub(super) fn is_recreated(pod: &Pod) -> bool {
    must_leave(pod) && !pod.is_bare() && !pod.is_terminating()
}

/// The pods that no node will suit, however empty, and where they run now.
fn pinned<'a>(scene: &Scene<'a>, hosts: &Hosts<'a>) -> BTreeMap<String, Displaced<'a>> {
    let is_stranded = |Displaced { pod, node, .. }: &&Displaced<'a>| {
        let needs = Needs::of(scene, pod);
        // A pod that its own node does not suit tells us that labels are missing from our input.
        is_recreated(pod)
            && needs.reach(node)
            && !hosts.starting_at(node).map(|at| &hosts.all[at]).any(|host| match &host.successor {
                Some(successor) => needs.reach(successor),
                None => scene.replacer(&host.node.meta.name).is_none() && needs.reach(host.node),
            })
    };
    // Each one that is found has cost a look at every node. Waived ones must not use up the limit.
    let (waived, others): (Vec<_>, Vec<_>) =
        scene.displaced.iter().partition(|it| scene.is_waived(Code::PodPinned, it.pod));
    let stranded =
        [waived, others].map(|pods| pods.into_iter().filter(is_stranded).take(super::MOST_OBJECTS));
    stranded.into_iter().flatten().map(|it| (it.pod.reference(), *it)).collect()
}

/// Tries each wave of nodes in turn, and reports the first whose pods do not all fit.
fn shortage<'a>(
    scene: &Scene<'a>,
    hosts: &mut Hosts<'a>,
    group: &Group,
    pinned: &BTreeMap<String, Displaced>,
) -> Option<Finding> {
    // EKS adds nodes in every zone. Auto Scaling adds them wherever it has the fewest.
    let zone_is_open = !group.is_managed() && group.zones().len() > 1;
    if group.unavailable == 0 && !zone_is_open {
        return None;
    }
    let width = group.surge.saturating_add(group.unavailable).max(1) as usize;
    let (wave, unplaceable) = scene.doomed_in(group).chunks(width).find_map(|wave| {
        let mut unplaceable = Vec::new();
        let mut simulation = Wave::new(scene, hosts, wave);
        for (rank, &node) in wave.iter().enumerate() {
            let replaced_first = group.unavailable == 0 || rank < group.surge as usize;
            let mut pods = scene.pods_on(node).to_vec();
            pods.retain(|pod| is_recreated(pod));
            pods.sort_by_key(|pod| (std::cmp::Reverse(pod.spec.requests), &pod.meta.name));
            for needs in pods.into_iter().map(|pod| Needs::of(scene, pod)) {
                let fits_new = replaced_first && (needs.anchors.is_empty() || !zone_is_open);
                if !(fits_new
                    || unplaceable.len() >= super::MOST_OBJECTS
                    || simulation.place(&needs, node)
                    || pinned.contains_key(&needs.pod.reference()))
                {
                    unplaceable.push(needs.pod.reference());
                }
            }
        }
        (!unplaceable.is_empty()).then(|| (wave.to_vec(), unplaceable))
    })?;
    let (cause, fix) = if group.unavailable == 0 {
        ("a new node may start in another zone than their volumes", "Keep spare room in each zone.")
    } else if group.is_managed() {
        ("its nodes go before new ones are ready", "Use the DEFAULT update strategy, or add nodes.")
    } else {
        (
            "its nodes go before new ones are ready",
            "Set MaxUnavailable=0 with a surge, or add nodes.",
        )
    };
    let message = format!(
        "No other node has room for {} while {} drains {}, and {cause}.",
        some_of(&unplaceable, NAMED),
        group.reference(),
        counted(wave.len(), "node"),
    );
    let objects = [group.reference()].into_iter().chain(unplaceable);
    Some(Finding::warning(Code::NoRoom, message, fix).about(objects))
}

/// One wave's pods, placed on the nodes outside the wave. Dropping it gives the room back.
struct Wave<'t, 'a> {
    scene: &'t Scene<'a>,
    hosts: &'t mut Hosts<'a>,
    draining: BTreeSet<usize>,
    used: Vec<usize>,
}

impl<'t, 'a> Wave<'t, 'a> {
    fn new(scene: &'t Scene<'a>, hosts: &'t mut Hosts<'a>, wave: &[&Node]) -> Self {
        let draining = wave.iter().map(|node| hosts.position[&*node.meta.name]).collect();
        Self { scene, hosts, draining, used: Vec::new() }
    }

    fn place(&mut self, needs: &Needs<'a>, from: &Node) -> bool {
        let size = needs.pod.footprint();
        let found = self.hosts.starting_at(from).find(|at| {
            let Host { node, free, guests, .. } = &self.hosts.all[*at];
            size.fits_in(*free)
                && node.ready
                && !self.draining.contains(at)
                && (!node.unschedulable || needs.pod.spec.placement.tolerates_cordon())
                && needs.pod.spec.placement.untolerated(node).is_none()
                && needs.reach(node)
                && !self.scene.pods_on(node).iter().chain(guests).any(|other| needs.avoid(other))
        });
        let Some(at) = found else { return false };
        let host = &mut self.hosts.all[at];
        host.free = host.free.saturating_sub(size);
        host.guests.push(needs.pod);
        self.used.push(at);
        true
    }
}

impl Drop for Wave<'_, '_> {
    fn drop(&mut self) {
        for &at in &self.used {
            let host = &mut self.hosts.all[at];
            host.free = host.free + host.guests.drain(..).map(Pod::footprint).sum();
        }
    }
}
