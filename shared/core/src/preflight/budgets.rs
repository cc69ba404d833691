//! Disruption budgets that stand in the way of a pod that must leave.

use super::{
    NAMED,
    allowance::{Allowance, rule, spends_budget},
    scene::{Displaced, Scene, listed},
};
use crate::{
    Amount, Code, Finding, Severity,
    closed_budgets::unready,
    counted,
    kube::{Kind, Object, Pdb, Pod},
    some_of,
};
use std::collections::BTreeMap;

pub(super) fn check(scene: &Scene) -> Vec<Finding> {
    let coverage = &scene.coverage;
    let mut guarded = BTreeMap::<Vec<usize>, Vec<&Pod>>::new();
    for &Displaced { pod, .. } in &scene.displaced {
        let budgets = coverage.of(pod);
        if !(budgets.is_empty() || pod.bypasses_budgets() || scene.will_move(pod)) {
            guarded.entry(budgets).or_default().push(pod);
        }
    }
    let mut selected = vec![Vec::new(); coverage.budgets.len()];
    for pod in listed!(scene.inventory, Pod: Pod) {
        coverage.of(pod).into_iter().for_each(|index| selected[index].push(pod));
    }
    let findings = guarded.iter().filter_map(|(budgets, pods)| match budgets[..] {
        [only] => check_one(scene, coverage.budgets[only], &selected[only], pods),
        _ => Some(overlap(&budgets.iter().map(|i| coverage.budgets[*i]).collect::<Vec<_>>(), pods)),
    });
    let mut findings: Vec<Finding> = findings.collect();
    for finding in findings.iter_mut().filter(|it| scene.subject.drain.force && it.blocks()) {
        finding.severity = Severity::Warning;
        finding.message += " Force is on, so the pods will be deleted once the drain times out.";
    }
    findings
}

pub(super) fn overlap(budgets: &[&Pdb], pods: &[&Pod]) -> Finding {
    let references = || budgets.iter().map(|budget| budget.reference());
    let message = format!(
        "Kubernetes refuses to evict {}, because more than one budget selects it: {}.",
        named(pods),
        some_of(references(), NAMED)
    );
    let fix = "Delete all but one of the budgets, or narrow their selectors.";
    Finding::blocker(Code::BudgetOverlap, message, fix)
        .about(references().chain(pods.iter().map(|pod| pod.reference())))
}

fn check_one<'a>(
    scene: &Scene<'a>,
    budget: &Pdb,
    selected: &[&'a Pod],
    leaving: &[&'a Pod],
) -> Option<Finding> {
    let allowance = Allowance::of(budget, selected, scene);
    let held: Vec<&Pod> =
        leaving.iter().copied().filter(|pod| spends_budget(pod, budget, &allowance.now)).collect();
    // Nothing replaces a bare pod, so each one that goes takes its share of the budget for good.
    let lost = held.iter().filter(|pod| pod.is_bare() && pod.ready).count();
    let finding = if held.is_empty() {
        return None;
    } else if i64::from(allowance.slack()) < lost.max(1) as i64 {
        never(scene, budget, &allowance, selected, &held, lost)
    } else if allowance.now.disruptions_allowed <= 0 {
        exhausted(budget, &allowance, selected, &held)
    } else {
        return None;
    };
    Some(finding.about([budget.reference()]).about(held.iter().map(|pod| pod.reference())))
}

fn never<'a>(
    scene: &Scene<'a>,
    budget: &Pdb,
    allowance: &Allowance,
    selected: &[&Pod],
    held: &[&'a Pod],
    lost: usize,
) -> Finding {
    let Allowance { most_healthy, must_stay, .. } = *allowance;
    let needs = format!("{} needs {must_stay} of {most_healthy} pods to stay", rule(budget));
    let (cause, fix) = match &allowance.defect {
        Some(defect) => (
            defect.clone(),
            "Give it a whole number as minAvailable, or narrow its selector.".to_owned(),
        ),
        None if allowance.slack() > 0 => (
            format!("{needs}, and nothing replaces the {} that must go", counted(lost, "bare pod")),
            "Run the pods from a Deployment, or lower the budget.".to_owned(),
        ),
        None => (needs, loosen(scene, budget, held[0])),
    };
    let is_job = |pod: &&Pod| pod.meta.is_owned_by("Job") && !pod.is_finished();
    let jobs_hold_it = allowance.defect.is_some()
        && selected.iter().any(is_job)
        && !selected
            .iter()
            .any(|pod| pod.is_daemon() || pod.meta.is_owned_by("Job") && !is_job(pod));
    let doubt = if held.iter().all(is_job) || jobs_hold_it {
        Some("That can change when the Job ends.")
    } else if allowance.operated {
        Some("An operator runs these pods, and may move them itself once the node is cordoned.")
    } else if allowance.now.disruptions_allowed >= lost.max(1) as i32 {
        Some("It allows an eviction for the moment, while extra pods run.")
    } else {
        None
    };
    let message = format!("{} can never let {} go: {cause}.", budget.reference(), named(held));
    match doubt {
        Some(doubt) => Finding::warning(Code::BudgetNeverAllows, format!("{message} {doubt}"), fix),
        None => Finding::blocker(Code::BudgetNeverAllows, message, fix),
    }
}

fn loosen<'a>(scene: &Scene<'a>, budget: &Pdb, pod: &'a Pod) -> String {
    let mut ways = vec!["Set the budget to maxUnavailable 1".to_owned()];
    let more_pods_help = budget.max_unavailable.is_none()
        && !matches!(budget.min_available, Some(Amount::Percent(100..)));
    if let Some(workload) = scene.workload_of(pod).filter(|_| more_pods_help) {
        ways.push(match scene.autoscaler_of(workload) {
            Some(it) => {
                format!("raise minReplicas of {}", it.meta.reference(Kind::Hpa.name()))
            }
            None => format!("scale up {}", workload.reference()),
        });
    }
    if scene.is_movable(pod) && !scene.subject.drain.move_single_replicas {
        ways.push("set MoveSingleReplicas=true".to_owned());
    }
    ways.join(", or ") + "."
}

fn exhausted(budget: &Pdb, allowance: &Allowance, selected: &[&Pod], held: &[&Pod]) -> Finding {
    let message = format!(
        "{} allows no eviction now, so {} must wait: {} healthy, {} needed.",
        budget.reference(),
        named(held),
        allowance.now.current_healthy,
        allowance.now.desired_healthy
    );
    let sick = unready(budget, selected.iter().copied());
    let mut fix = if sick.is_empty() {
        "Let its pods finish starting".to_owned()
    } else {
        format!(
            "Bring {} back to ready",
            some_of(sick.iter().map(|pod| pod.reference_with_trouble()), NAMED)
        )
    };
    if held.iter().any(|pod| !pod.ready) {
        fix += ", or set unhealthyPodEvictionPolicy: AlwaysAllow";
    }
    Finding::warning(Code::BudgetExhausted, message, fix + ".")
}

fn named(pods: &[&Pod]) -> String {
    some_of(pods.iter().map(|pod| pod.reference()), 1)
}
