//! Pods that are tied to a zone in which a managed group may end with fewer nodes.
//!
//! EKS leaves its scale-down to Auto Scaling, which evens out the zones and knows no volume. Our
//! own rollouts choose each node that goes, and keep a zone's as long as its pods need them.

use super::{
    Group, NAMED,
    room::{Needs, is_recreated},
    scene::{Scene, must_leave},
};
use crate::{
    Code, Finding, counted,
    kube::{Node, Pod, Resources},
    some_of,
};
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn check(scene: &Scene) -> Vec<Finding> {
    let managed = scene.subject.groups.iter().filter(|group| group.is_managed());
    managed.filter_map(|group| check_group(scene, group)).collect()
}

fn check_group(scene: &Scene, group: &Group) -> Option<Finding> {
    let (zones, nodes) = (group.zones(), scene.doomed_in(group));
    let certain = nodes.len().checked_div(zones.len())?;
    let mut by_zone = BTreeMap::<&str, Vec<&Node>>::new();
    for node in nodes.iter().copied() {
        if let Some(zone) = node.zone().filter(|zone| zones.contains(zone)) {
            by_zone.entry(zone).or_default().push(node);
        }
    }
    let (mut thinned, mut sources) = (Vec::<&str>::new(), BTreeSet::new());
    for (zone, nodes) in by_zone.iter().filter(|(_, nodes)| nodes.len() > certain) {
        let left_over = left_over(scene, group, zone, nodes, certain);
        thinned.extend((!left_over.is_empty()).then_some(*zone));
        sources.extend(left_over.into_iter().map(|pod| scene.source_of(pod)));
    }
    let message = format!(
        "{} has {} for {}, so it may end with only {certain} in {}. Pods of {} can run in no other \
         zone, and would then have no room.",
        group.reference(),
        counted(nodes.len(), "node"),
        counted(zones.len(), "zone"),
        some_of(&thinned, NAMED),
        some_of(&sources, NAMED),
    );
    let fix = "First raise the group's size until each zone is sure to keep enough nodes, or give \
               those pods a group for each zone.";
    let finding = Finding::warning(Code::ZoneAtRisk, message, fix);
    (!sources.is_empty()).then(|| finding.about(sources).about([group.reference()]))
}

/// The zone's own pods that fit neither on `kept` new nodes there nor on a node of another group.
fn left_over<'a>(
    scene: &Scene<'a>,
    group: &Group,
    zone: &str,
    nodes: &[&'a Node],
    kept: usize,
) -> Vec<&'a Pod> {
    let host = |node: &'a Node, stays: fn(&Pod) -> bool| {
        let pods: Vec<&Pod> =
            scene.pods_on(node).iter().copied().filter(|pod| stays(pod)).collect();
        let used: Resources = pods.iter().map(|pod| pod.footprint()).sum();
        (node, node.allocatable.saturating_sub(used), pods)
    };
    let others = scene.nodes.iter().filter(|node| {
        let is_own = scene.replacer(&node.meta.name).is_some_and(|it| std::ptr::eq(it, group));
        !is_own && node.zone() == Some(zone) && node.ready && !node.unschedulable
    });
    let new = nodes[..kept].iter().map(|node| host(node, |pod| !must_leave(pod)));
    let mut hosts: Vec<_> = new.chain(others.map(|node| host(node, |_| true))).collect();

    let mut left_over = Vec::new();
    for &node in nodes {
        let moved = in_another_zone(node, zone, group);
        let needs = scene
            .pods_on(node)
            .iter()
            .filter(|pod| is_recreated(pod))
            .map(|pod| Needs::of(scene, pod));
        for needs in needs.filter(|it| it.reach(node) && !moved.iter().any(|moved| it.reach(moved)))
        {
            let size = needs.pod.footprint();
            let found = hosts.iter_mut().find(|(node, free, pods)| {
                size.fits_in(*free)
                    && needs.pod.spec.placement.untolerated(node).is_none()
                    && needs.reach(node)
                    && !pods.iter().any(|other| needs.avoid(other))
            });
            match found {
                Some((_, free, pods)) => {
                    *free = free.saturating_sub(size);
                    pods.push(needs.pod);
                }
                None => left_over.push(needs.pod),
            }
        }
    }
    left_over
}

/// The node as it would be in each of the group's other zones. Drivers repeat the zone in labels.
///
/// Unlike [`crate::health::successor`], it drops labels such as the zone's id: the other zone may
/// have no node to copy them from, and the old value would hide that a volume is tied to it.
fn in_another_zone(node: &Node, own: &str, group: &Group) -> Vec<Node> {
    let moved = group.zones().into_iter().filter(|zone| *zone != own).map(|zone| {
        let labels =
            node.meta.labels.iter().filter(|(key, value)| *value == own || !key.contains("zone"));
        let mut moved = node.clone();
        moved.meta.labels =
            labels.map(|(key, value)| (key, if value == own { zone } else { value })).collect();
        moved
    });
    moved.collect()
}
