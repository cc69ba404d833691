//! Where a snapshot's own objects show that others are missing from it.

use super::{Inventory, MOST_OBJECTS, NAMED, coverage::Coverage, scene::listed};
use crate::{
    Code, Finding, counted,
    fleet::ScalingGroup,
    kube::{Kind, Object, PdbStatus, Pod, WorkloadKind},
    some_of,
};
use foldhash::HashSet;
use std::collections::BTreeSet;

pub fn gaps<'a>(
    objects: &Inventory,
    groups: impl Iterator<Item = &'a ScalingGroup>,
) -> Vec<Finding> {
    let empty = groups.filter(|group| group.sizes.desired > 0 && group.members.is_empty());
    let mut findings = Vec::from_iter(gap(
        "has a desired capacity but no instances for",
        empty.map(|group| format!("AutoScalingGroup/{}", group.name)),
        "Save the groups again without --no-include-instances.",
    ));
    if !objects.contains_key(&Kind::Pod) {
        return findings;
    }
    let pods: Vec<&Pod> = listed!(objects, Pod: Pod).collect();
    // Siblings are neighbours, and one stands for the others.
    let mut samples = pods.clone();
    samples.dedup_by(|one, other| {
        (&one.meta.namespace, &one.meta.owner, &one.meta.labels)
            == (&other.meta.namespace, &other.meta.owner, &other.meta.labels)
    });
    let again = "Save every kind again, whole, with kubectl get -A -o json.";
    let found = [
        gap("has desired replicas but no pods for", without_pods(objects, &samples), again),
        gap(
            "has none of the pods of",
            idle_budgets(objects, &samples),
            "Check each budget's namespace, and save the pods of all namespaces.",
        ),
        gap("has pods on these nodes, but not the nodes:", absent_nodes(objects, &pods), again),
        gap("has pods of these, but not the objects:", absent_owners(objects, &samples), again),
    ];
    findings.extend(found.into_iter().flatten());
    // A real cluster has pods of its own in kube-system, and its users' elsewhere.
    if let [first, ..] = pods[..]
        && pods.iter().all(|pod| pod.meta.namespace == first.meta.namespace)
    {
        let (pods, namespace) = (counted(pods.len(), "pod"), &first.meta.namespace);
        let message = format!("The snapshot has only {pods}, all in namespace {namespace}.");
        findings.push(Finding::note(Code::SnapshotIncomplete, message, again));
    }
    findings
}

fn gap(what: &str, objects: impl IntoIterator<Item = String>, fix: &str) -> Option<Finding> {
    let objects: BTreeSet<String> = objects.into_iter().collect();
    let message = format!("The snapshot {what} {}.", some_of(&objects, NAMED));
    let finding = Finding::warning(Code::SnapshotIncomplete, message, fix);
    (!objects.is_empty()).then(|| finding.about(objects.into_iter().take(MOST_OBJECTS)))
}

fn without_pods(objects: &Inventory, pods: &[&Pod]) -> Vec<String> {
    let mut running = HashSet::default();
    for pod in pods {
        let direct = pod.meta.owner.as_deref().map(|it| (&*it.kind, &*it.name));
        running.extend(
            [direct, pod.workload()].into_iter().flatten().map(|it| (&pod.meta.namespace, it)),
        );
    }
    for set in listed!(objects, Workload: ReplicaSet) {
        if let Some(owner) = &set.meta.owner
            && running.contains(&(&set.meta.namespace, ("ReplicaSet", &*set.meta.name)))
        {
            running.insert((&set.meta.namespace, (&*owner.kind, &*owner.name)));
        }
    }
    let empty =
        listed!(objects, Workload: Deployment, StatefulSet, DaemonSet, ReplicaSet).filter(|it| {
            // Its own status may say that it has none, as under a quota.
            let has_none = it.status.observed_generation > 0 && it.status.replicas == 0;
            it.replicas > 0
                && !(has_none || it.meta.is_owned_by("Deployment"))
                && !running.contains(&(&it.meta.namespace, (it.kind.kind().name(), &*it.meta.name)))
        });
    empty.map(|it| it.reference()).collect()
}

/// Those that select no pod, though their status counts some or they never were in a cluster.
fn idle_budgets(objects: &Inventory, pods: &[&Pod]) -> Vec<String> {
    let coverage = Coverage::new(listed!(objects, Pdb: Pdb));
    let used: HashSet<usize> = pods.iter().flat_map(|pod| coverage.of(pod)).collect();
    let idle = coverage.budgets.iter().enumerate().filter(|(at, budget)| {
        let status = &budget.status;
        !used.contains(at) && (status.current_healthy > 0 || *status == PdbStatus::default())
    });
    idle.map(|(_, budget)| budget.reference()).collect()
}

fn absent_nodes(objects: &Inventory, pods: &[&Pod]) -> Vec<String> {
    let known: HashSet<&str> = listed!(objects, Node: Node).map(|node| &*node.meta.name).collect();
    let hosts = pods.iter().filter(|pod| pod.is_healthy()).filter_map(|pod| pod.node.as_deref());
    let absent = hosts.filter(|node| !known.is_empty() && !known.contains(node));
    absent.map(|node| format!("Node/{node}")).collect()
}

/// Only of kinds that the snapshot has some of. Any other is reported as a check that did not run.
fn absent_owners(objects: &Inventory, pods: &[&Pod]) -> Vec<String> {
    let known: HashSet<_> = listed!(objects, Workload: ReplicaSet, StatefulSet, DaemonSet)
        .map(|it| (it.kind, &it.meta.namespace, &it.meta.name))
        .collect();
    let absent = pods.iter().filter(|pod| pod.is_healthy()).filter_map(|pod| {
        let owner = pod.meta.owner.as_deref()?;
        let kind = WorkloadKind::of(owner)
            .filter(|it| objects.get(&it.kind()).is_some_and(|all| !all.is_empty()))?;
        (!known.contains(&(kind, &pod.meta.namespace, &owner.name)))
            .then(|| pod.meta.owner_reference())?
    });
    absent.collect()
}
