//! Jobs that an eviction would fail for good.

use super::{
    NAMED, Outlook,
    scene::{Scene, listed},
};
use crate::{
    Code, Finding,
    kube::{Kind, Object},
    some_of,
};
use foldhash::HashMap;

pub(super) fn check(scene: &Scene, outlook: &Outlook) -> Option<Finding> {
    let mut evicted = HashMap::<(&str, &str), u32>::default();
    for pod in scene.displaced.iter().map(|it| it.pod) {
        if let Some(("Job", name)) = pod.workload()
            && !(pod.is_terminating() || outlook.finishing.contains_key(&pod.meta.key()))
        {
            *evicted.entry((&pod.meta.namespace, name)).or_default() += 1;
        }
    }
    let doomed = listed!(scene.inventory, Job: Job).filter(|job| {
        let pods = evicted.get(&(&*job.meta.namespace, &*job.meta.name));
        !job.ignores_disruption && pods.is_some_and(|pods| *pods > job.retries)
    });
    let mut jobs: Vec<String> = doomed.map(|job| job.meta.reference(Kind::Job.name())).collect();
    jobs.sort();
    let message = format!(
        "An evicted pod counts as failed, and these have too few retries left: {}.",
        some_of(&jobs, NAMED)
    );
    let fix =
        "Start when they are done, or give them a podFailurePolicy that ignores DisruptionTarget.";
    (!jobs.is_empty()).then(|| Finding::warning(Code::JobWillFail, message, fix).about(jobs))
}
