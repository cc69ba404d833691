//! Disruption budgets that stand in the way of a pod that must leave.

use super::{
    NAMED, Outlook,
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
use std::collections::{BTreeMap, BTreeSet};

/// A budget that alone selects some pods that must leave. A closed one is timed as letting one go.
pub(super) struct Guarded<'a> {
    pub budget: &'a Pdb,
    /// How many can be away at once.
    pub slack: u32,
    pub leaving: Vec<&'a Pod>,
}

/// Why a budget that is closed may not stay so.
enum Doubt<'a> {
    Finishing(Vec<&'a Pod>),
    Operator(String),
    ExtraPods,
}

impl Doubt<'_> {
    fn soften(self, finding: Finding, budgets: &[&Pdb], outlook: &mut Outlook) -> Finding {
        let (doubt, fix) = match self {
            Self::Finishing(pods) => {
                let pods = pods.iter().map(|pod| (pod.meta.key(), pod.workload_reference()));
                let pods: BTreeMap<_, _> = pods.collect();
                let sources = some_of(pods.values().collect::<BTreeSet<_>>(), 1);
                outlook.finishing.extend(pods);
                let fix = "Give the drain as long as they need, or start when they are done.";
                (format!("That changes when {sources} finishes."), fix.to_owned())
            }
            Self::Operator(operator) => {
                outlook.operated.insert(budgets[0].meta.key(), operator.clone());
                outlook.redundant.extend(budgets[1..].iter().map(|it| it.meta.key()));
                (
                    format!("The operator of {operator} may open it, or move the pods itself."),
                    format!(
                        "Check that {operator} is healthy, and that its settings let a node drain."
                    ),
                )
            }
            Self::ExtraPods => {
                ("It allows an eviction for the moment, while extra pods run.".into(), finding.fix)
            }
        };
        let message = format!("{} {doubt}", finding.message);
        Finding { severity: Severity::Warning, message, fix, ..finding }
    }
}

pub(super) fn check<'a>(
    scene: &Scene<'a>,
    findings: &mut Vec<Finding>,
    outlook: &mut Outlook,
) -> Vec<Guarded<'a>> {
    let coverage = &scene.coverage;
    let mut by_budgets = BTreeMap::<Vec<usize>, Vec<&Pod>>::new();
    for &Displaced { pod, .. } in &scene.displaced {
        let budgets = coverage.of(pod);
        if !(budgets.is_empty() || pod.bypasses_budgets() || scene.will_move(pod)) {
            by_budgets.entry(budgets).or_default().push(pod);
        }
    }
    let mut selected = vec![Vec::new(); coverage.budgets.len()];
    for pod in listed!(scene.inventory, Pod: Pod) {
        coverage.of(pod).into_iter().for_each(|index| selected[index].push(pod));
    }
    let mut guarded = Vec::new();
    for (indexes, leaving) in by_budgets {
        let budgets: Vec<&Pdb> = indexes.iter().map(|at| coverage.budgets[*at]).collect();
        let found = if let [budget] = budgets[..] {
            let selected = &selected[indexes[0]];
            let allowance = Allowance::of(budget, selected, scene);
            let found = check_one(scene, budget, &allowance, selected, &leaving);
            let slack = allowance.slack().max(1).unsigned_abs();
            guarded.push(Guarded { budget, slack, leaving });
            found
        } else {
            Some((overlap(&budgets, &leaving), doubt_of_overlap(&budgets, leaving)))
        };
        let Some((mut finding, doubt)) = found else { continue };
        let is_forced = finding.blocks() && scene.subject.drain.force;
        if let Some(doubt) = doubt {
            finding = doubt.soften(finding, &budgets, outlook);
        }
        if is_forced {
            finding.severity = Severity::Warning;
            finding.message +=
                " Force is on, so the pods will be deleted once the drain times out.";
        }
        findings.push(finding);
    }
    guarded
}

/// An operator never removes a budget that someone else made.
fn doubt_of_overlap<'a>(budgets: &[&Pdb], pods: Vec<&'a Pod>) -> Option<Doubt<'a>> {
    if pods.iter().all(|pod| pod.will_finish()) {
        return Some(Doubt::Finishing(pods));
    }
    let is_one_operators = budgets.iter().all(|it| it.meta.owner == budgets[0].meta.owner);
    budgets[0].meta.owner_reference().filter(|_| is_one_operators).map(Doubt::Operator)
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
    allowance: &Allowance,
    selected: &[&'a Pod],
    leaving: &[&'a Pod],
) -> Option<(Finding, Option<Doubt<'a>>)> {
    let held: Vec<&Pod> =
        leaving.iter().copied().filter(|pod| spends_budget(pod, budget, &allowance.now)).collect();
    // Nothing replaces a bare pod, so each one that goes takes its share of the budget for good.
    let lost = held.iter().filter(|pod| pod.is_bare() && pod.ready).count();
    let (finding, doubt) = if held.is_empty() {
        return None;
    } else if i64::from(allowance.slack()) < lost.max(1) as i64 {
        let doubt = doubt(allowance, selected, &held, lost);
        (never(scene, budget, allowance, &held, lost, doubt.is_none()), doubt)
    } else if allowance.now.disruptions_allowed <= 0 {
        (exhausted(budget, allowance, selected, &held), None)
    } else {
        return None;
    };
    Some((finding.about([budget.reference()]).about(held.iter().map(|pod| pod.reference())), doubt))
}

fn never<'a>(
    scene: &Scene<'a>,
    budget: &Pdb,
    allowance: &Allowance,
    held: &[&'a Pod],
    lost: usize,
    is_certain: bool,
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
    let verb = if is_certain { "can never" } else { "does not" };
    let message = format!("{} {verb} let {} go: {cause}.", budget.reference(), named(held));
    Finding::blocker(Code::BudgetNeverAllows, message, fix)
}

fn doubt<'a>(
    allowance: &Allowance,
    selected: &[&'a Pod],
    held: &[&'a Pod],
    lost: usize,
) -> Option<Doubt<'a>> {
    // A finished Job's pod still keeps Kubernetes from counting the others.
    let unscalable = selected.iter().filter(|pod| pod.is_daemon() || pod.meta.is_owned_by("Job"));
    let unscalable: Vec<&Pod> =
        unscalable.copied().filter(|_| allowance.defect.is_some()).collect();
    let is_passing = |pod: &&Pod| pod.will_finish() && !pod.is_finished();
    if held.iter().all(is_passing) {
        Some(Doubt::Finishing(held.to_vec()))
    } else if !unscalable.is_empty() && unscalable.iter().all(is_passing) {
        Some(Doubt::Finishing(unscalable))
    } else if let Some(operator) = &allowance.operator {
        Some(Doubt::Operator(operator.clone()))
    } else {
        (allowance.now.disruptions_allowed >= lost.max(1) as i32).then_some(Doubt::ExtraPods)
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
