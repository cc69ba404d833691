//! Turns the end of an EKS update into a reason that names the cause and the fix.

use crate::{
    Cause, Code, Finding, GroupName, Outcome, Status, clip,
    fleet::{EksProblem, NodeGroup, Update, UpdateStatus},
    sentences, some_of,
};

const PROBLEMS_SHOWN: usize = 2;
const MESSAGE_BYTES: usize = 240;

/// `blocker` names the pod and the budget, where Kubernetes could be asked.
pub fn failure(group: &str, update: &Update, blocker: Option<&Finding>) -> Outcome {
    let advice = update.errors.iter().find_map(|problem| advice(&problem.code, blocker));
    let message = sentences([
        &ended(update, &format!("node group {group}")),
        blocker.map_or("", |blocker| &blocker.message),
        advice.unwrap_or("Some nodes may be new. Fix the cause and deploy again."),
    ]);
    let cause =
        Cause::new(Code::EksUpdateFailed, message).about([GroupName::Managed(group.into())]);
    cause.about(blocker.iter().flat_map(|blocker| &blocker.objects)).ends(Status::Failed)
}

/// That an update of `subject` did not succeed, with EKS's own reasons.
pub(crate) fn ended(update: &Update, subject: &str) -> String {
    let ending = if update.status == UpdateStatus::Cancelled { "was cancelled" } else { "failed" };
    sentences([&format!("EKS update {} of {subject} {ending}.", update.id), &quote(&update.errors)])
}

pub(crate) fn quote(problems: &[EksProblem]) -> String {
    Vec::from_iter(problems.iter().take(PROBLEMS_SHOWN).map(describe)).join(" ")
}

fn describe(problem: &EksProblem) -> String {
    let message = clip(problem.message.trim_end_matches('.'), MESSAGE_BYTES);
    match problem.resources.as_slice() {
        [] => format!("{}: {message}.", problem.code),
        resources => format!("{}: {message} ({}).", problem.code, some_of(resources, 3)),
    }
}

/// Force is never advised: the pod that a budget holds is often a database's primary.
fn advice<'a>(code: &str, blocker: Option<&'a Finding>) -> Option<&'a str> {
    Some(match code {
        "PodEvictionFailure" => {
            blocker.map_or("Run noderoll plan to find the pod.", |blocker| &blocker.fix)
        }
        "NodeCreationFailure" => {
            "EKS gives a new node 15 minutes to join, even a healthy one: check the AMI, the user \
             data and how long it runs, and the node role's access."
        }
        "InsufficientFreeAddresses" => "Free addresses in the group's subnets and deploy again.",
        "AdmissionRequestDenied" => {
            "An admission webhook refused EKS: exempt nodes and evictions from it."
        }
        _ => return None,
    })
}

/// "template version 3, Kubernetes 1.34, release 1.34.2-20261120".
pub fn configuration(group: &NodeGroup) -> String {
    let template = group.template.as_ref().map(|t| format!("template version {}, ", t.version));
    let image = match group.has_custom_ami() {
        true => format!("AMI {}", group.release),
        false => format!("Kubernetes {}, release {}", group.version, group.release),
    };
    template.unwrap_or_default() + &image
}
