//! Pods that will not leave, will come back, or lose something by leaving.

use super::{
    NAMED, Outlook,
    obstacle::STOP_ALLOWANCE_SECONDS,
    scene::{Displaced, Scene},
};
use crate::{Code, Finding, Severity, kube::Pod, some_of};
use std::collections::{BTreeMap, BTreeSet};

pub(super) const NARROW_TOLERATIONS: &str =
    "Give each toleration a key, and leave out node.kubernetes.io/unschedulable.";

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Pods with the same concern share one finding.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Concern {
    waived: bool,
    severity: Severity,
    code: Code,
    lead: &'static str,
    /// Follows the lead, in place of the pods' sources.
    detail: Option<String>,
    fix: &'static str,
}

fn warning(code: Code, lead: &'static str, fix: &'static str) -> Concern {
    Concern { waived: false, severity: Severity::Warning, code, lead, detail: None, fix }
}

impl Concern {
    fn blocking_if(self, certain: bool) -> Self {
        Self { severity: if certain { Severity::Blocker } else { self.severity }, ..self }
    }

    fn noted(self) -> Self {
        Self { severity: Severity::Note, ..self }
    }
}

pub(super) fn check(scene: &Scene, outlook: &mut Outlook) -> Vec<Finding> {
    let mut concerns = BTreeMap::<Concern, Vec<&Pod>>::new();
    for it in &scene.displaced {
        if is_waited_for(scene, *it) {
            outlook.finishing.insert(it.pod.meta.key(), it.pod.workload_reference());
        }
        for concern in concerns_of(scene, *it, outlook) {
            let waived = scene.is_waived(concern.code, it.pod);
            concerns.entry(Concern { waived, ..concern }).or_default().push(it.pod);
        }
    }
    let findings = concerns.into_iter().map(|(concern, pods)| {
        let sources: BTreeSet<String> = pods.iter().map(|pod| scene.source_of(pod)).collect();
        let detail = concern.detail.unwrap_or_else(|| some_of(&sources, NAMED));
        let message = format!("{}: {detail}.", concern.lead);
        let owned = pods.iter().filter(|pod| !pod.is_bare()).map(|pod| pod.reference());
        let finding = Finding::new(concern.severity, concern.code, message, concern.fix)
            .waivable_for(sources.iter().take(super::MOST_OBJECTS))
            .about(sources.into_iter().chain(owned).take(super::MOST_OBJECTS));
        if concern.waived { finding.waived() } else { finding }
    });
    findings.collect()
}

fn concerns_of<'a>(scene: &Scene<'a>, it: Displaced<'a>, outlook: &Outlook) -> Vec<Concern> {
    if it.pod.is_terminating() {
        return Vec::from_iter(stuck(scene, it));
    }
    let asks_in_vain = cannot_be_waited_for(scene, it, outlook);
    let concerns = [
        returns(scene, it),
        bare(scene, it, asks_in_vain),
        local_data(scene, it, asks_in_vain),
        do_not_disrupt(scene, it, asks_in_vain),
        not_safe_to_evict(it.pod),
        slow_to_stop(scene, it),
        single_replica(scene, it),
    ];
    concerns.into_iter().flatten().collect()
}

/// If the pod asks to be waited for. EKS waits only for a closed budget, and our own drain would
/// wait in vain unless the pod ends by itself. Force says to go ahead all the same.
fn cannot_be_waited_for(scene: &Scene, it: Displaced, outlook: &Outlook) -> bool {
    let is_in_vain = match it.group.is_managed() {
        true => !outlook.finishing.contains_key(&it.pod.meta.key()),
        false => !it.pod.spec.ends_by_itself && (it.pod.is_bare() || it.pod.is_kept_running()),
    };
    is_in_vain && !scene.subject.drain.force
}

/// Our own drain leaves the pod alone, and it will finish.
fn is_waited_for<'a>(scene: &Scene<'a>, Displaced { pod, group, .. }: Displaced<'a>) -> bool {
    let drain = &scene.subject.drain;
    let asks = [
        (Code::BarePod, drain.keep_bare_pods && pod.is_bare()),
        (Code::LocalData, drain.keep_empty_dir_pods && pod.spec.has_empty_dir),
        (Code::DoNotDisrupt, pod.do_not_disrupt().is_some_and(|it| it.until.is_none())),
    ];
    !group.is_managed()
        && pod.will_finish()
        && asks.into_iter().any(|(code, asks)| asks && !scene.is_waived(code, pod))
}

fn returns<'a>(scene: &Scene<'a>, it: Displaced<'a>) -> Option<Concern> {
    if scene.owner_of(&it.pod.meta).is_some_and(|workload| workload.template.node.is_some()) {
        let concern = warning(
            Code::PodReturns,
            "A template that sets nodeName puts its pod back on the node, and nowhere else \
             afterwards",
            "Replace nodeName with a node selector.",
        );
        return Some(concern.blocking_if(!scene.subject.drain.force));
    }
    let lead = if it.group.destination.is_some() {
        "Pods that tolerate the cordon move last, when the move can no longer be undone, so the \
         canary does not try them"
    } else if it.group.is_managed() {
        "Pods that tolerate the cordon can return to a drained node, and EKS then fails with \
         PodEvictionFailure"
    } else {
        "Pods that tolerate the cordon can return to a drained node, and then end with it"
    };
    (it.pod.spec.placement.tolerates_cordon() && !it.pod.is_bare())
        .then(|| warning(Code::PodReturns, lead, NARROW_TOLERATIONS))
}

fn bare(scene: &Scene, it: Displaced, asks_in_vain: bool) -> Option<Concern> {
    if !it.pod.is_bare() {
        return None;
    }
    let keeps = scene.subject.drain.keep_bare_pods;
    let lead = match (it.group.is_managed(), it.pod.spec.ends_by_itself) {
        (false, true) if keeps => "The drain waits for pods without a controller to finish",
        (true, true) => {
            "EKS will not wait for a pod without a controller, and nothing will start it again"
        }
        _ => "Nothing will start a pod again that has no controller",
    };
    let fix = "Run it from a Deployment or a Job, or delete it when it is done.";
    Some(warning(Code::BarePod, lead, fix).blocking_if(keeps && asks_in_vain))
}

fn local_data(scene: &Scene, it: Displaced, asks_in_vain: bool) -> Option<Concern> {
    if !it.pod.spec.has_empty_dir {
        None
    } else if scene.subject.drain.keep_empty_dir_pods {
        let lead = match it.group.is_managed() {
            true => "EmptyDirPods is wait, but EKS evicts pods with emptyDir volumes",
            false => "EmptyDirPods is wait, so the drain will not evict pods with emptyDir volumes",
        };
        let concern = warning(Code::LocalData, lead, "Move the pods, or set EmptyDirPods=evict.");
        Some(concern.blocking_if(asks_in_vain))
    } else {
        let fix = "If any of it matters, keep it on a persistent volume.";
        Some(warning(Code::LocalData, "Data in emptyDir volumes ends with its pod", fix).noted())
    }
}

fn do_not_disrupt(scene: &Scene, it: Displaced, asks_in_vain: bool) -> Option<Concern> {
    let hold = it.pod.do_not_disrupt().filter(|hold| hold.applies_at(scene.now))?;
    let lead = match it.group.is_managed() {
        true => "EKS evicts pods despite their do-not-disrupt annotation",
        false => "The drain will not evict pods with a do-not-disrupt annotation",
    };
    let fix = "Let the pods finish, or remove the annotation.";
    let outlasts = hold.until.is_none() || it.group.is_managed();
    Some(warning(Code::DoNotDisrupt, lead, fix).blocking_if(outlasts && asks_in_vain))
}

fn not_safe_to_evict(pod: &Pod) -> Option<Concern> {
    let lead = "Only Cluster Autoscaler heeds safe-to-evict: false, so these will be evicted";
    let fix = "To have one waited for, give it a budget, or in a self-managed group the annotation \
               noderoll.io/do-not-disrupt: \"true\".";
    (pod.meta.annotations.get(SAFE_TO_EVICT) == Some("false") && pod.do_not_disrupt().is_none())
        .then(|| warning(Code::NotSafeToEvict, lead, fix))
}

fn slow_to_stop<'a>(scene: &Scene<'a>, it: Displaced<'a>) -> Option<Concern> {
    let limit = it.group.drain_limit(&scene.subject.drain);
    let fix = match it.group.is_managed() {
        true => "Lower terminationGracePeriodSeconds below EKS's 15 minutes.",
        false => "Raise DrainTimeoutSeconds, or lower terminationGracePeriodSeconds.",
    };
    let lead = "A grace period is longer than a node's drain may take";
    (it.pod.spec.grace_seconds > limit).then(|| warning(Code::SlowToStop, lead, fix))
}

fn stuck<'a>(scene: &Scene<'a>, it: Displaced<'a>) -> Option<Concern> {
    let late = scene.now.duration_since(it.pod.meta.deleted?).as_secs() > STOP_ALLOWANCE_SECONDS;
    let lead = "Pods are still terminating after their grace period";
    late.then(|| warning(Code::SlowToStop, lead, "Look at their finalizers and their kubelets."))
}

fn single_replica<'a>(scene: &Scene<'a>, it: Displaced<'a>) -> Option<Concern> {
    let workload = scene.workload_of(it.pod).filter(|workload| workload.replicas == 1)?;
    let down = "A single replica is down while its pod moves";
    let add = "Add a replica, or accept the gap.";
    Some(match (scene.subject.drain.move_single_replicas, scene.why_unmovable(it.pod, workload)) {
        (true, None) if it.group.is_managed() && !scene.is_kept_by_budget(it.pod, 1) => {
            let lead =
                "EKS may evict a single replica before the second pod that we start is ready";
            let fix = "Add a replica, or a budget with minAvailable 1, which makes EKS wait.";
            warning(Code::SingleReplica, lead, fix)
        }
        (true, None) => {
            let lead = "A second pod will be started before a single replica is removed";
            warning(Code::SingleReplica, lead, "Check that two copies can run at once.").noted()
        }
        (true, detail) => {
            let lead = "A single replica cannot be moved, and is down until its pod starts again";
            Concern { detail, ..warning(Code::SingleReplica, lead, add) }
        }
        (false, None) => {
            let fix = "Add a replica, or set MoveSingleReplicas=true to start its successor first.";
            warning(Code::SingleReplica, down, fix)
        }
        (false, Some(_)) => warning(Code::SingleReplica, down, add),
    })
}
