//! Workloads whose ready pods EKS or Karpenter may evict all at once. Our own drains keep one.

use super::{
    MOST_OBJECTS, NAMED,
    scene::{Scene, listed, must_leave},
};
use crate::{
    Code, Finding,
    kube::{Kind, Object, Pod},
    some_of,
};
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn check(scene: &Scene) -> Vec<Finding> {
    let Some(evictor) = scene.subject.groups.iter().find_map(|group| group.evictor()) else {
        return Vec::new();
    };
    let mut workloads = BTreeMap::<_, Vec<&Pod>>::new();
    let serving = listed!(scene.inventory, Pod: Pod).filter(|pod| pod.is_healthy());
    for pod in serving.filter(|pod| pod.is_kept_running() && must_leave(pod)) {
        workloads.entry((&pod.meta.namespace, pod.workload())).or_default().push(pod);
    }
    // A single replica has a finding of its own.
    let exposed = workloads.values().filter(|pods| pods.len() > 1 && go_together(scene, pods));
    let sources: Vec<String> = exposed.map(|pods| scene.source_of(pods[0])).collect();
    let message = format!(
        "{evictor} may evict every ready pod of these at once, since no budget keeps one up: {}.",
        some_of(&sources, NAMED)
    );
    let fix = "Give each a budget with maxUnavailable 1.";
    let finding = Finding::warning(Code::LastReadyPod, message, fix);
    Vec::from_iter(
        (!sources.is_empty()).then(|| finding.about(sources.into_iter().take(MOST_OBJECTS))),
    )
}

/// Whether one batch that we do not drain can take them all.
fn go_together<'a>(scene: &Scene<'a>, pods: &[&'a Pod]) -> bool {
    let nodes = pods.iter().filter_map(|pod| pod.node.as_deref());
    fit_one_batch(scene, nodes)
        && !pods.iter().any(|pod| scene.is_kept_by_budget(pod, pods.len() as i32))
}

pub(super) fn fit_one_batch<'n>(scene: &Scene, nodes: impl Iterator<Item = &'n str>) -> bool {
    let nodes: BTreeSet<&str> = nodes.collect();
    let group = nodes.first().and_then(|node| scene.replacer(node));
    group.is_some_and(|group| {
        let is_its = |node: &&str| scene.replacer(node).is_some_and(|it| std::ptr::eq(it, group));
        group.evictor().is_some()
            && nodes.len() <= group.at_once.max(1) as usize
            && nodes.iter().all(is_its)
    })
}
