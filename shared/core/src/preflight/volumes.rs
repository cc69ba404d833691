//! Persistent volumes whose data ends with a node.

use super::{
    MOST_OBJECTS, NAMED,
    scene::{Scene, listed},
};
use crate::{
    Code, Finding,
    kube::{HOSTNAME_LABEL, Kind, Node, NodeTerm, Object, Operator, Pvc, Volume},
    some_of,
};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn check(scene: &Scene) -> Vec<Finding> {
    let doomed: Vec<&Node> = scene
        .nodes
        .iter()
        .copied()
        .filter(|node| scene.replacer(&node.meta.name).is_some())
        .collect();
    let by_name: HashMap<&str, &Node> =
        doomed.iter().flat_map(|node| names(node).map(move |name| (name, *node))).collect();
    // A hostPath volume without an affinity is wherever its pod is.
    let mut used_on = HashMap::default();
    for node in &scene.nodes {
        for pod in scene.pods_on(node) {
            for claim in &pod.claims {
                let hosts: &mut Vec<&Node> =
                    used_on.entry((&pod.meta.namespace, claim)).or_default();
                hosts.push(node);
            }
        }
    }

    let host = |claim: &Pvc| {
        let volume = scene.volume_of(claim)?;
        let named = named_values(volume).filter_map(|name| by_name.get(name).copied());
        let others = match used_on.get(&(&claim.meta.namespace, &claim.meta.name)) {
            _ if !volume.on_node_disk => &[][..],
            Some(hosts) if volume.node_terms.is_empty() => hosts,
            _ => &doomed,
        };
        let mut hosts = named.chain(others.iter().copied());
        hosts.find(|node| scene.replacer(&node.meta.name).is_some() && is_local_to(volume, node))
    };
    let mut lost = BTreeMap::<bool, BTreeMap<String, String>>::new();
    // A claim that a pod owns is scratch space, which ends with the pod anyway.
    for claim in listed!(scene.inventory, Pvc: Pvc).filter(|it| !it.meta.is_owned_by("Pod")) {
        if let Some(node) = host(claim) {
            let claim = claim.meta.reference(Kind::Pvc.name());
            let waived = scene.waivers.covers(Code::LocalVolume, &claim);
            lost.entry(waived).or_default().insert(claim, node.reference());
        }
    }
    let findings = lost.into_iter().map(|(waived, claims)| {
        let places = claims.iter().map(|(claim, node)| format!("{claim} on {node}"));
        let message =
            format!("Data on a node's own disk ends with the node: {}.", some_of(places, NAMED));
        let finding =
            Finding::blocker(Code::LocalVolume, message, "Move the data, or delete the claim.")
                .waivable_for(claims.keys().take(MOST_OBJECTS))
                .about(claims.keys().cloned())
                .about(claims.into_values().collect::<BTreeSet<_>>());
        if waived { finding.waived() } else { finding }
    });
    findings.collect()
}

/// The node can mount the volume, and its successor will not have the data.
///
/// A CSI driver for local disks ties a volume to the node's name, under a key of its own.
pub(super) fn is_local_to(volume: &Volume, node: &Node) -> bool {
    let is_tied = || named_values(volume).any(|value| names(node).any(|name| name == value));
    is_tied() || (volume.on_node_disk && NodeTerm::any_matches(&volume.node_terms, node))
}

fn names(node: &Node) -> impl Iterator<Item = &str> {
    [Some(&*node.meta.name), node.meta.labels.get(HOSTNAME_LABEL), node.instance_id()]
        .into_iter()
        .flatten()
}

/// Values that an affinity allows no alternative to. Shared storage lists all of its nodes.
fn named_values(volume: &Volume) -> impl Iterator<Item = &str> {
    let terms = if volume.node_terms.len() == 1 { &volume.node_terms[..] } else { &[] };
    let required = terms.iter().flat_map(|term| term.expressions.iter().chain(&term.fields));
    let sole = required.filter(|it| it.operator == Operator::In && it.values.len() == 1);
    sole.map(|it| it.values[0].as_str())
}
