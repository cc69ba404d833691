//! The next move for a managed group, from its state and one fresh reading.

use super::{Restore, Sighting, State, Step, change_for, configuration, has_applied, leads_to};
use crate::{
    code::Code,
    fleet::{NodeGroup, UpdateConfig},
    outcome::{Outcome, Status},
    progress::Directive,
    text::{counted, some_of},
};
use jiff::{SignedDuration, Timestamp};

/// How long reads may lag EKS's report of success.
pub const VERIFY_LIMIT: SignedDuration = SignedDuration::from_mins(5);
pub const RESTORE_LIMIT: SignedDuration = SignedDuration::from_mins(5);
/// A denial or a "not found" must last this long to count: new permissions and updates spread slowly.
pub const REFUSAL_PATIENCE: SignedDuration = SignedDuration::from_secs(45);
/// Until then, a group that shows its earlier setting may not have taken ours yet.
const WRITE_LAG: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Move {
    /// Look again shortly. The text says what is in the way.
    Wait(Option<String>),
    /// Save this step.
    Go(Step),
    /// Restore settings, then end.
    End(Outcome),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Start {
    Move(Move),
    /// Save `restore`, then write `config`.
    Tune {
        config: UpdateConfig,
        restore: Restore,
    },
}

pub fn start(state: &State, until: Timestamp, seen: &Sighting, now: Timestamp) -> Start {
    let (group, current) = (&seen.group, seen.group.update_config.max_unavailable);
    match (instead_of_starting(state, until, seen, now), state.max_unavailable) {
        (Some(next), _) => Start::Move(next),
        (None, Some(wrote)) if wrote != current => {
            // A value that we wrote earlier is not the user's own.
            let earlier = state.restore.as_ref();
            let before = earlier.filter(|r| r.wrote == current).map_or(current, |r| r.before);
            let (cluster, name) = (state.cluster.clone(), state.group.clone());
            Start::Tune {
                config: UpdateConfig { max_unavailable: wrote, ..group.update_config.clone() },
                restore: Restore { cluster, group: name, before, wrote, written: now },
            }
        }
        (None, _) => {
            let change = change_for(group, &state.target, state.force);
            Start::Move(Move::Go(Step::Requesting { change, until }))
        }
    }
}

fn instead_of_starting(
    state: &State,
    until: Timestamp,
    seen: &Sighting,
    now: Timestamp,
) -> Option<Move> {
    let (group, name) = (&seen.group, &state.group);
    if let Some(update) = seen.running_update().filter(|u| leads_to(u, group, &state.target)) {
        return Some(Move::Go(Step::Following { update: update.id.clone() }));
    }
    if seen.is_at(&state.target) {
        let reason = format!("Node group {name} already runs {}.", configuration(group));
        return Some(Move::End(state.outcome(Status::Succeeded, Code::NothingToDo, reason)));
    }
    let busy = seen.is_busy().then(|| match seen.running_update() {
        Some(update) => format!("EKS update {} is running on node group {name}.", update.id),
        None => format!("Node group {name} is {}.", group.status),
    });
    if now >= until {
        let cause = busy.unwrap_or_else(|| format!("EKS kept node group {name} busy."));
        let reason = format!("The update never started. {cause} Deploy again once it has ended.");
        return Some(Move::End(state.outcome(Status::Failed, Code::GroupBusy, reason)));
    }
    busy.map(|blocker| Move::Wait(Some(blocker)))
}

/// Checks EKS's report of success against the group itself.
pub fn verify(
    state: &State,
    update: &str,
    until: Timestamp,
    seen: &Sighting,
    now: Timestamp,
) -> Move {
    let (name, runs) = (&state.group, configuration(&seen.group));
    let stragglers: Vec<&str> = seen.stragglers().map(|member| member.id.as_str()).collect();
    let doubt = if !has_applied(&seen.group, &change_for(&seen.group, &state.target, false)) {
        format!("node group {name} reports {runs}")
    } else if !stragglers.is_empty() {
        format!("node group {name} still has old instances: {}", some_of(stragglers, 3))
    } else {
        let nodes = counted(seen.members().count(), "node");
        return Move::End(state.outcome(
            Status::Succeeded,
            Code::Replaced,
            format!("Node group {name} runs {runs} on {nodes} (EKS update {update})."),
        ));
    };
    let doubt = format!("EKS calls update {update} successful, but {doubt}.");
    match now < until {
        true => Move::Wait(Some(doubt)),
        false => Move::End(state.outcome(
            Status::Failed,
            Code::UpdateUnconfirmed,
            format!("{doubt} Deploy again to retry."),
        )),
    }
}

/// How a directive ends the work at this step, if it does. EKS cannot stop or pause an update.
pub fn interruption(state: &State, directive: Directive) -> Option<Outcome> {
    let name = &state.group;
    let left = match (&state.step, directive) {
        (Step::Starting { .. }, Directive::Stop { .. } | Directive::WindDown) => {
            format!("No update of node group {name} was started.")
        }
        (Step::Requesting { .. }, Directive::Stop { .. }) => {
            format!("EKS did not confirm the update of node group {name}, and may be running it.")
        }
        (Step::Following { update }, Directive::Stop { .. }) => format!(
            "EKS was still working on update {update} of node group {name} when last seen, and \
             cannot be stopped."
        ),
        (Step::Verifying { update, .. }, Directive::Stop { .. }) => {
            format!(
                "EKS has finished update {update}, but node group {name} could not be confirmed at the target."
            )
        }
        _ => return None,
    };
    Some(state.outcome(Status::Stopped, Code::Stopped, left))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PutBack {
    Done,
    Wait,
    Write(UpdateConfig),
}

/// A setting goes back only if it still holds what we wrote.
pub fn put_back(restore: &Restore, group: &NodeGroup, now: Timestamp) -> PutBack {
    let config = &group.update_config;
    if group.status == "UPDATING" {
        PutBack::Wait
    } else if config.max_unavailable == restore.wrote {
        PutBack::Write(UpdateConfig { max_unavailable: restore.before, ..config.clone() })
    } else if now < restore.written + WRITE_LAG {
        PutBack::Wait
    } else {
        PutBack::Done
    }
}
