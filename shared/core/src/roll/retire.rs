//! Taking one node out of service: cordon, drain, leave the load balancers, terminate.

use super::{
    action::{Action, Output},
    balancers::{HealthyTargets, ingresses_on, to_deregister},
    group::{Group, InstanceStatus},
    memory::{Drain, Memory},
    quorum::can_spare,
    readiness::NodeRules,
    state::Run,
};
use crate::{
    Cause, after,
    cache::CachedNode,
    drain::Edit,
    health::Role,
    mark::{Registration, Retirement},
};
use jiff::Timestamp;
use std::collections::BTreeSet;

/// An older proof that a node is empty is obtained again before the node is terminated.
const PROOF_SECONDS: u32 = 10;
/// A drain that resumes after its deadline still gets the time to look.
pub const LAST_LOOK_SECONDS: u32 = 30;
/// Each decrement is written in the record before it is sent.
const MOST_TERMINATIONS: usize = 50;
/// Keeps each batch of actions short, so that a pause or a stop is obeyed soon.
pub(crate) const MOST_EDITS: usize = 500;

/// Cordons the instance's node. `surplus` says that it goes to give the surge back.
pub(crate) fn retire(
    group: &Group,
    rules: &NodeRules,
    memory: &mut Memory,
    it: &InstanceStatus,
    surplus: bool,
) -> Option<Action> {
    let known = it.node?;
    let (targets, is_ingress) =
        (to_deregister(group, it.id()), !ingresses_on(group, rules, known.name()).is_empty());
    let edit = group.marker(known).retire(group.now(), surplus, targets, is_ingress).keep();
    let node = known.name().to_owned();
    if it.retiring.is_some() {
        return Some(Action::Mark { node, edit });
    }
    memory.workloads.note_drain(group.scope()?, &node, true);
    // A node event has drained some of it already.
    if known.leaving {
        memory.workloads.forget_drain(&node);
    }
    Some(Action::Retire { instance: it.id().to_owned(), node, edit })
}

/// Writes a node's mark. If that calls off a retirement, the node returns to service.
pub(crate) fn rewrite(
    group: &Group,
    memory: &mut Memory,
    known: &CachedNode,
    in_group: bool,
    edit: Edit,
) -> Action {
    let node = known.name().to_owned();
    let Some(retirement) = known.mark().and_then(|mark| mark.retiring.as_ref()) else {
        return Action::Mark { node, edit };
    };
    memory.drains.remove(&node);
    // A node can edit its own annotations, so only the group's own target groups are believed.
    let ours = |it: &&Registration| in_group && group.seen.targets.contains_key(&it.target_group);
    let targets = retirement.targets.iter().filter(ours).cloned().collect();
    let instance = known.node.instance_id().unwrap_or_default().to_owned();
    Action::Release { instance, node, targets, edit }
}

/// Where some retiring instances stand.
#[derive(Default)]
pub(crate) struct Retirements<'g> {
    /// Empty, and out of their load balancers.
    pub finished: Vec<&'g InstanceStatus<'g>>,
    /// The first whose drain has failed, with the cause.
    pub blocked: Option<(&'g str, Cause)>,
}

/// Drives the drains and deregistrations of `instances`.
pub(crate) fn tend<'g>(
    group: &'g Group,
    rules: &NodeRules,
    memory: &mut Memory,
    instances: impl Iterator<Item = &'g InstanceStatus<'g>>,
    out: &mut Output,
) -> Retirements<'g> {
    let (mut healthy, mut all) = (HealthyTargets::count(group, memory), Retirements::default());
    for it in instances {
        let Some((node, retirement)) = it.node_name().zip(it.retiring) else { continue };
        match (healthy.leave(group, rules, memory, it, out), memory.drains.get(node)) {
            (_, None) => start_drain(group, rules, memory, it),
            (_, Some(Drain::Blocked(cause))) => {
                all.blocked.get_or_insert((it.id(), cause.clone()));
            }
            (_, Some(Drain::Running(blocker))) => {
                out.blocked_until(blocker.clone(), drain_deadline(group, rules, retirement))
            }
            (_, Some(Drain::Due(_) | Drain::Recheck(_))) => {}
            (None, Some(Drain::Done { .. })) => all.finished.push(it),
            (Some(balancer), Some(Drain::Done { .. })) => {
                out.blocked(format!("{it} is still leaving {balancer}."));
                out.by(after(retirement.since, rules.balancer_seconds), group.now());
            }
        }
    }
    all
}

fn drain_deadline(group: &Group, rules: &NodeRules, retirement: &Retirement) -> Timestamp {
    after(retirement.since.max(rules.resumed).min(group.now()), group.spec.drain.timeout_seconds)
}

pub(crate) fn start_drain(
    group: &Group,
    rules: &NodeRules,
    memory: &mut Memory,
    it: &InstanceStatus,
) {
    // A drain cordons its node, which a write whose reply was lost may just have released.
    let retiring = it.node_name().zip(it.retiring).filter(|_| !memory.nodes_in_doubt);
    let (Some((node, retirement)), now) = (retiring, group.now()) else { return };
    let deadline = drain_deadline(group, rules, retirement).max(after(now, LAST_LOOK_SECONDS));
    let drain = match memory.drains.get(node) {
        Some(Drain::Done { returned: 1.., .. }) => Drain::Recheck(deadline),
        _ => Drain::Due(deadline),
    };
    memory.drains.insert(node.to_owned(), drain);
}

/// Whether there is a fresh proof that the instance runs no pod. If not, it asks for one.
pub(crate) fn may_terminate(
    group: &Group,
    rules: &NodeRules,
    memory: &mut Memory,
    it: &InstanceStatus,
    out: &mut Output,
) -> bool {
    let sent = out.actions.iter().filter(|action| matches!(action, Action::Terminate { .. }));
    if !out.settled || sent.count() >= MOST_TERMINATIONS || !can_spare(group, it, out) {
        return false;
    }
    let Some(known) = it.node else {
        if !group.seen.listed {
            out.ask_for_listing();
        }
        return group.seen.listed;
    };
    let drain = memory.drains.get_mut(known.name());
    if let Some(other) = ending_with_like_pods(group, known.name(), &out.actions) {
        out.blocked(format!("{it} has pods that came back, and waits until Node/{other} is gone."));
        // The proof has to come after that.
        if let Some(Drain::Done { at, .. }) = drain {
            *at = Timestamp::UNIX_EPOCH;
        }
        return false;
    }
    let is_proven = match drain {
        Some(Drain::Done { at, .. }) => {
            known.node.unschedulable && group.now() <= after(*at, PROOF_SECONDS)
        }
        _ => false,
    };
    if !is_proven {
        start_drain(group, rules, memory, it);
    }
    is_proven
}

/// Pods that came back to a drained node end with it. The drain has weighed them against their
/// budgets, which holds only if no other node is about to end with pods of those namespaces.
fn ending_with_like_pods(group: &Group, node: &str, actions: &[Action]) -> Option<String> {
    let cache = group.cluster.ok()?;
    let namespaces: BTreeSet<_> = cache.pods.namespaces_on(node).collect();
    namespaces.first()?;
    let just_ended = actions.iter().filter_map(|action| match action {
        Action::Terminate { node, .. } => node.as_deref(),
        _ => None,
    });
    let ending = group.nodes.roles.iter().filter(|(name, role)| {
        let instance = cache.node_named(name).and_then(|known| known.node.instance_id());
        **role == Role::Ending && instance.is_none_or(|id| group.get(id).is_none())
    });
    let mut others = just_ended.chain(ending.map(|(name, _)| *name));
    others
        .find(|it| cache.pods.namespaces_on(it).any(|it| namespaces.contains(it)))
        .map(str::to_owned)
}

pub(super) fn terminate(
    group: &Group,
    run: &mut Run,
    it: &InstanceStatus,
    decrement: bool,
) -> Action {
    let (instance, node) = (it.id().to_owned(), it.node_name().map(str::to_owned));
    run.last_termination = group.now();
    if it.member.is_warm() {
        return Action::DiscardWarm { instance };
    }
    if decrement {
        run.capacity.will_decrement(&instance, it.units(), group.now());
    }
    Action::Terminate { instance, node, decrement }
}
