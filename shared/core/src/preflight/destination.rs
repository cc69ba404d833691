//! Whether the pods of a move fit its destination: its labels, taints, zones and maximum size.

use super::{
    Group, MOST_OBJECTS, NAMED, Outlook,
    room::{Needs, is_recreated},
    scene::{Displaced, Scene, must_leave},
    volumes::is_local_to,
};
use crate::{
    Code, Finding, Severity, counted,
    group_move::Destination,
    health::{Demand, successor},
    kube::{HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, Kind, Node, Pod, PodSpec, Resources, ZONE_LABEL},
    scheduling::{Filter, Layout, Objection, Shape, Simulation},
    some_of,
};
use foldhash::HashMap;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// The nodes that a move's pods can go to.
struct Hosts<'a> {
    scene: &'a Scene<'a>,
    destination: &'a Destination,
    /// The destination's own, if it has any that is ready.
    present: Vec<&'a Node>,
    /// In neither a source nor the destination.
    others: Vec<&'a Node>,
    /// Each of the destination's zones, with some node that is there.
    zones: BTreeMap<&'a str, Option<&'a Node>>,
    /// Each instance type, and what it offers if that is known.
    types: Vec<(Option<&'a str>, Option<Resources>)>,
}

/// Where a pod can run afterwards, if it is not sure to run on the destination.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    Nowhere,
    Waived,
    Elsewhere,
    IfLabelled,
}

type Doubts<'a> = BTreeMap<Doubt, Vec<(&'a Pod, Objection)>>;

pub(super) fn check<'a>(
    scene: &'a Scene<'a>,
    group: &Group,
    destination: &'a Destination,
    outlook: &mut Outlook,
) -> Vec<Finding> {
    let old = scene.doomed_in(group);
    let Some(&first) = old.first() else { return Vec::new() };
    let hosts = Hosts::new(scene, destination, &old);
    let mut findings = super::changes::check(group, destination, &old, &hosts.present);
    if hosts.present.is_empty() {
        // A rehearsal gives new nodes every label that some pod may be counting on.
        let mut all = first.clone();
        // Of two values the later one stays, so the first node goes last.
        all.meta.labels = old.iter().rev().flat_map(|node| node.meta.labels.iter()).collect();
        outlook.described_nodes =
            hosts.new_nodes(&all, Destination::likely_node).into_iter().map(|it| it.0).collect();
        let name = &destination.group.name;
        let message = format!("{name} has no ready node, so it was judged by its description.");
        findings.push(
            Finding::note(
                Code::DestinationEmpty,
                message,
                "It is judged again when its first node joins, before any pod moves.",
            )
            .about([name.to_string()]),
        );
    }
    let sure = hosts.new_nodes(first, Destination::sure_node);
    let (fitting, doubtful) = hosts.sort_pods(&sure);
    findings.extend(doubtful.into_iter().map(|(doubt, pods)| hosts.unfitting(doubt, &pods)));
    findings.extend(hosts.lack_of_room(group, &old, &sure, &fitting));
    findings.extend(
        [HOSTNAME_LABEL, ZONE_LABEL]
            .map(|key| hosts.kept_apart(group, key, &old, &fitting))
            .into_iter()
            .flatten(),
    );
    findings
}

impl<'a> Hosts<'a> {
    fn new(scene: &'a Scene<'a>, destination: &'a Destination, old: &[&'a Node]) -> Self {
        let staying =
            scene.nodes.iter().copied().filter(|it| {
                it.ready && !it.unschedulable && scene.replacer(&it.meta.name).is_none()
            });
        let (present, others): (Vec<&Node>, _) =
            staying.partition(|it| destination.group.has_node(it));
        let mut zones = Vec::from_iter(
            destination.group.scaling_group.iter().flat_map(|it| &it.zones).map(String::as_str),
        );
        if zones.is_empty() {
            zones.extend(old.iter().chain(&present).map(|node| node.zone().unwrap_or_default()));
        }
        let in_zone: HashMap<&str, &Node> =
            scene.nodes.iter().filter_map(|it| Some((it.zone()?, *it))).collect();
        let named = destination.group.instance_types().into_iter();
        let mut types =
            Vec::from_iter(named.map(|it| (Some(it), Destination::allocatable(it, &scene.nodes))));
        types.extend(types.is_empty().then_some((None, None)));
        Self {
            scene,
            destination,
            present,
            others,
            zones: zones.into_iter().map(|it| (it, in_zone.get(it).copied())).collect(),
            types,
        }
    }

    /// What the node's own pods, and what all its others, take from it.
    fn load(&self, node: &Node) -> (Resources, Resources) {
        let of = |leaves| {
            self.scene
                .pods_on(node)
                .iter()
                .filter(|pod| must_leave(pod) == leaves)
                .map(|pod| pod.footprint())
                .sum()
        };
        (of(false), of(true))
    }

    /// A node of each kind in each zone, with its room. `old` and `described` count only while the
    /// destination has no node.
    fn new_nodes(
        &self,
        old: &Node,
        described: fn(&Destination, &Node, Option<&str>) -> Node,
    ) -> Vec<(Node, Resources)> {
        let mut kinds = BTreeMap::new();
        for node in &self.present {
            kinds
                .entry(node.meta.labels.get(INSTANCE_TYPE_LABEL))
                .or_insert_with(|| ((*node).clone(), self.load(node).0));
        }
        for (name, allocatable) in self.types.iter().filter(|_| self.present.is_empty()) {
            let node = Node {
                allocatable: allocatable.unwrap_or(old.allocatable),
                ..described(self.destination, old, *name)
            };
            kinds.insert(*name, (node, self.load(old).0));
        }
        let in_zones = kinds.values().flat_map(|(sample, overhead)| {
            self.zones.iter().map(|(zone, neighbour)| {
                let mut node = successor(sample, zone, *neighbour);
                node.taints.retain(|taint| !taint.awaits_agent());
                (node, sample.allocatable.saturating_sub(*overhead))
            })
        });
        in_zones.collect()
    }

    /// The pods that may run on the destination, and those about which there is a doubt.
    fn sort_pods(&self, sure: &[(Node, Resources)]) -> (Vec<&'a Pod>, Doubts<'a>) {
        let mut volumes = Layout::default();
        let stored = [Kind::Pvc, Kind::Volume]
            .into_iter()
            .filter_map(|kind| self.scene.inventory.get(&kind));
        stored.flatten().for_each(|object| volumes.put(object));
        let simulation = Simulation::new(&volumes);
        let nearest_miss = |filter: &Filter, nodes: &[(Node, Resources)]| {
            let objections = nodes.iter().map(|(node, room)| filter.lasting_objection(node, *room));
            objections.collect::<Option<Vec<_>>>()?.into_iter().max()
        };
        let judge = |&Displaced { pod, node, .. }: &Displaced<'a>| {
            let shape = Shape::of(pod);
            let filter = simulation.filter(&shape);
            let unsure = nearest_miss(&filter, sure)?;
            // If its own node does not suit the pod, labels are missing from our input. A volume on
            // the node's own disk has a finding of its own.
            if !Needs::of(self.scene, pod).reach(node)
                || self.scene.anchors_of(pod).iter().any(|it| is_local_to(it, node))
            {
                return None;
            }
            let objection = if self.present.is_empty() {
                match nearest_miss(&filter, &self.new_nodes(node, Destination::likely_node)) {
                    Some(objection) => objection,
                    None => return Some((Doubt::IfLabelled, unsure)),
                }
            } else {
                unsure
            };
            let is_welcome =
                self.others.iter().any(|it| filter.lasting_objection(it, it.allocatable).is_none());
            Some((if is_welcome { Doubt::Elsewhere } else { Doubt::Nowhere }, objection))
        };
        let (mut fitting, mut doubtful, mut judged) =
            (Vec::new(), BTreeMap::<_, Vec<_>>::new(), HashMap::<*const PodSpec, _>::default());
        for it in self.scene.displaced.iter().filter(|it| is_recreated(it.pod)) {
            let verdict = match it.pod.claims.is_empty() {
                true => {
                    judged.entry(Arc::as_ptr(&it.pod.spec)).or_insert_with(|| judge(it)).clone()
                }
                false => judge(it),
            };
            fitting.extend(
                verdict.as_ref().is_none_or(|it| it.0 == Doubt::IfLabelled).then_some(it.pod),
            );
            if let Some((doubt, objection)) = verdict {
                let is_waived =
                    doubt == Doubt::Nowhere && self.scene.is_waived(Code::PodPinned, it.pod);
                doubtful
                    .entry(if is_waived { Doubt::Waived } else { doubt })
                    .or_default()
                    .push((it.pod, objection));
            }
        }
        (fitting, doubtful)
    }

    fn unfitting(&self, doubt: Doubt, pods: &[(&'a Pod, Objection)]) -> Finding {
        let name = &self.destination.group.name;
        let sources: BTreeMap<String, &Objection> =
            pods.iter().map(|(pod, why)| (self.scene.source_of(pod), why)).collect();
        let reasons =
            some_of(sources.iter().map(|(source, why)| format!("for {source} it {why}")), NAMED);
        let fix = "Change the destination, or the pods' selectors, tolerations or requests. A \
                   volume needs a subnet in its zone.";
        let finding = match doubt {
            Doubt::Nowhere | Doubt::Waived => Finding::blocker(
                Code::PodPinned,
                format!("Some pods can run on no node of {name}, nor on any other: {reasons}."),
                fix,
            ),
            Doubt::Elsewhere => Finding::warning(
                Code::PodPinned,
                format!(
                    "Some pods need room in other groups, because a node of {name} does not suit \
                     them: {reasons}."
                ),
                fix,
            ),
            Doubt::IfLabelled => Finding::warning(
                Code::DestinationEmpty,
                format!(
                    "Going by its description, a node of {name} may not suit some pods: {reasons}."
                ),
                "Check that its user data adds the label. The move checks its first node, before \
                 any pod moves.",
            ),
        };
        let objects = sources.keys().cloned().chain(pods.iter().map(|(pod, _)| pod.reference()));
        let finding = finding
            .waivable_for(sources.keys().take(MOST_OBJECTS))
            .about(objects.take(MOST_OBJECTS));
        if doubt == Doubt::Waived { finding.waived() } else { finding }
    }

    fn lack_of_room(
        &self,
        group: &Group,
        old: &[&Node],
        new: &[(Node, Resources)],
        pods: &[&Pod],
    ) -> Option<Finding> {
        let room = new.iter().map(|(_, room)| *room).reduce(Resources::most)?;
        let most = self.destination.group.sizes().max;
        let demand = Demand {
            old_nodes: old.len() as u32,
            offered: old
                .iter()
                .map(|node| node.allocatable.saturating_sub(self.load(node).0))
                .sum(),
            moving: pods.iter().map(|pod| pod.footprint()).sum(),
            resident: self.present.iter().map(|node| self.load(node).1).sum(),
            apart: 0,
        };
        let takes_any = |node: &&&Node| {
            pods.iter().take(MOST_OBJECTS).any(|pod| {
                pod.spec.placement.untolerated(node).is_none() && pod.spec.placement.selects(node)
            })
        };
        let free =
            |node: &&Node| node.allocatable.saturating_sub(self.load(node).0 + self.load(node).1);
        let spare: Resources = self.others.iter().filter(takes_any).map(free).sum();
        let is_size_known = !self.present.is_empty() || self.types.iter().all(|it| it.1.is_some());
        let is_hopeless = is_size_known
            && Demand { moving: demand.moving.saturating_sub(spare), ..demand }.least(room) > most;
        let (least, wanted) = (demand.least(room), demand.wanted(room, self.zones.len() as u32));
        let (severity, need) = if least > most {
            let severity = if is_hopeless { Severity::Blocker } else { Severity::Warning };
            (severity, format!("the pods' requests need at least {least}"))
        } else if wanted > most {
            let need = format!(
                "it would take {wanted} to leave the workloads the headroom that they have"
            );
            (Severity::Note, need)
        } else {
            return None;
        };
        let message = format!(
            "{} may have {}, and {need}.",
            self.destination.group.name,
            counted(most as usize, "node")
        );
        let fix = format!("Raise its maximum size to {wanted} or more.");
        Some(Finding::new(severity, Code::NoRoom, message, fix).about([group.reference()]))
    }

    /// The workload that needs the most values of the topology `key`, if that is too many.
    fn kept_apart(
        &self,
        group: &Group,
        key: &str,
        old: &[&Node],
        pods: &[&'a Pod],
    ) -> Option<Finding> {
        let is_by_node = key == HOSTNAME_LABEL;
        let zones = BTreeSet::from_iter(
            self.zones.keys().copied().chain(self.others.iter().filter_map(|it| it.zone())),
        );
        let has_empty_domain =
            is_by_node || old.iter().filter_map(|it| it.zone()).any(|it| !zones.contains(it));
        let mut limited = BTreeMap::<String, (u32, u32)>::new();
        for pod in pods.iter().filter(|pod| pod.spec.placement.minds_neighbours()) {
            if let Some(most) = Shape::of(pod).most_together(key, has_empty_domain) {
                limited.entry(self.scene.source_of(pod)).or_insert((0, most)).0 += 1;
            }
        }
        let (needed, workload) = limited
            .into_iter()
            .map(|(workload, (pods, most))| (pods.div_ceil(most), workload))
            .max()?;
        let (name, most) = (&self.destination.group.name, self.destination.group.sizes().max);
        let (noun, own, all, usual) = match is_by_node {
            true => ("node", most, most.saturating_add(self.others.len() as u32), old.len() as u32),
            false => ("zone", self.zones.len() as u32, zones.len() as u32, u32::MAX),
        };
        let message = format!(
            "The pods of {workload} keep apart, and need {} while the emptied nodes are still in \
             the cluster. {name} can have {own}.",
            counted(needed as usize, noun)
        );
        let fix = "Give the destination more, or give a topology spread constraint \
                   nodeTaintsPolicy: Honor, so that cordoned nodes do not count.";
        let severity = if needed > all { Severity::Blocker } else { Severity::Warning };
        (needed > own.min(usual)).then(|| {
            Finding::new(severity, Code::NoRoom, message, fix).about([group.reference(), workload])
        })
    }
}
