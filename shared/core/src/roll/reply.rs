//! Books the reply to each action.

use super::{
    action::{Action, Reply},
    memory::Memory,
    state::State,
};
use crate::{NodeEvent, NodeStep, READ_LAG_SECONDS, after, step::Decision};
use jiff::Timestamp;
use std::time::Duration;

/// For the watch to bring what someone else wrote first.
const AFTER_CONFLICT: Duration = Duration::from_millis(1);

pub fn acknowledge(
    state: &mut State,
    memory: &mut Memory,
    action: &Action,
    reply: Reply,
    now: Timestamp,
    decision: &mut Decision<Action>,
) {
    let Some(run) = &mut state.run else { return };
    remember(memory, action, reply, now, decision);
    let (done, is_over) = (reply == Reply::Done, reply.is_over());
    match action {
        Action::SetVersion(_) => run.switch.iter_mut().for_each(|it| it.applied = done),
        Action::RevertVersion(_) => run.switch.iter_mut().for_each(|it| it.reverted = done),
        Action::Suspend(process) if done => {
            run.suspended.0.insert(process.clone(), Some(now));
        }
        Action::Resume(process) if done => drop(run.suspended.0.remove(process)),
        Action::Resize { .. } => run.capacity.resized(reply.happened(), now),
        Action::Terminate { instance, decrement, .. } => {
            if *decrement {
                run.capacity.decremented(instance, reply.happened(), now);
            }
            if is_over {
                (run.terminations, run.last_progress) = (run.terminations + 1, now);
            }
        }
        Action::DiscardWarm { .. } if is_over => run.terminations += 1,
        _ => {}
    }
}

/// The part that is not stored, and the history.
pub(crate) fn remember<A>(
    memory: &mut Memory,
    action: &Action,
    reply: Reply,
    now: Timestamp,
    decision: &mut Decision<A>,
) {
    let done = reply == Reply::Done;
    decision.recheck = decision.recheck.min(if done { Duration::ZERO } else { AFTER_CONFLICT });
    memory.nodes_in_doubt |= reply == Reply::Lost && action.is_on_node();
    let mut note = |instance: &String, node: Option<&String>, step| {
        let event = NodeEvent { at: now, instance: instance.clone(), node: node.cloned(), step };
        decision.events.extend(done.then_some(event));
    };
    match action {
        Action::ProtectLaunches(on) => memory.protected_launches = done.then_some((*on, now)),
        Action::Protect { instances, on } if done => {
            memory.protected.extend(instances.iter().map(|id| (id.clone(), (*on, now))));
        }
        Action::Retire { instance, node, .. } => note(instance, Some(node), NodeStep::Draining),
        Action::Release { instance, node, .. } => {
            memory.admitted.remove(instance);
            memory.emptied.remove(instance);
            memory.deregistered.remove(instance);
            memory.workloads.forget_drain(node);
            note(instance, Some(node), NodeStep::Released);
        }
        Action::Deregister { instance, .. } if done => {
            memory.deregistered.insert(instance.clone(), now);
        }
        Action::Terminate { instance, node, .. } => {
            if reply.is_over() {
                memory.terminated.insert(instance.clone());
            } else if reply == Reply::Lost {
                memory.quiet_until = after(now, READ_LAG_SECONDS);
            }
            note(instance, node.as_ref(), NodeStep::Terminated);
        }
        Action::DiscardWarm { instance } if reply.is_over() => {
            memory.terminated.insert(instance.clone());
        }
        _ => {}
    }
}
