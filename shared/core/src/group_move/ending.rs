//! How a move turns from its work to the undo or the close, and the outcome that it then has.

use super::{
    close::CLOSING_SECONDS,
    memory::Memory,
    route::Route,
    sides::Sides,
    state::{Closing, MoveStage, Run, Undoing},
};
use crate::{
    Cause, Code, Directive, Leftover, Outcome, Status, after, clip, counted,
    roll::{self, GroupSpec, ending::REASON_BYTES},
    span,
    step::{CallFailure, Context},
};
use jiff::Timestamp;

pub(super) fn is_stopping(context: Context) -> bool {
    matches!(context.directive, Directive::Stop { .. } | Directive::WindDown)
}

/// Keeps the two deadlines, and gives the failure if one has passed.
pub(super) fn overdue(
    run: &mut Run,
    spec: &GroupSpec,
    Context { now, directive, failure }: Context,
    blocker: &Option<String>,
) -> Option<Cause> {
    let patience = spec.node_seconds(&run.rules) + spec.settings.bake_seconds;
    // A pause is no stall. This is kept only to the minute, since each change costs a write.
    if directive == Directive::Pause && run.can_be_undone() && now >= after(run.last_progress, 60) {
        run.last_progress = now;
    }
    if run.denied_since.is_final(failure, now) {
        return failure.map(CallFailure::cause);
    }
    let stalled = || {
        format!(
            "Nothing moved for {}. {}",
            span(patience.into()),
            blocker.as_deref().unwrap_or_default()
        )
    };
    (now >= after(run.last_progress, patience))
        .then(|| Cause::new(Code::Stalled, stalled().trim_end()))
}

/// After `trouble` or a stop: turns from the work to the undo, or from either to the close.
pub(super) fn turn_if_due(
    route: &Route,
    run: &mut Run,
    memory: &mut Memory,
    trouble: Option<Cause>,
    context: Context,
) {
    let now = context.now;
    let trouble =
        trouble.map(|cause| Cause { message: clip(&cause.message, REASON_BYTES), ..cause });
    let is_late = context.directive.stop_by().is_some_and(|by| after(now, CLOSING_SECONDS) >= by);
    let late = || is_late.then(|| Cause::new(Code::Stopped, "The time for it ran out."));
    match &mut run.stage {
        MoveStage::Canary | MoveStage::Draining if trouble.is_some() || is_stopping(context) => {
            let undoing = Undoing { failure: trouble, since: now, ..Undoing::default() };
            run.enter(MoveStage::Undoing(undoing), now);
            forget_stage(memory);
        }
        MoveStage::Canary | MoveStage::Draining => {}
        MoveStage::Finishing => {
            let Some(cause) = trouble.or_else(late) else { return };
            let lead = format!(
                "The workloads have moved to {}, but {} did not reach zero.",
                route.destination,
                route.named_sources()
            );
            let outcome = cause.between(&lead, "").about(route.groups()).ends(Status::Failed);
            start_closing(run, memory, outcome, now);
        }
        MoveStage::Undoing(undoing) => {
            let (Some(cause), undoing) = (trouble.or_else(late), undoing.clone()) else { return };
            start_closing(run, memory, undone(route, run, &undoing, None, Some(cause)), now);
        }
        MoveStage::Closing(closing) if trouble.is_some() => {
            closing.deadline.get_or_insert(after(now, roll::state::CLOSING_SECONDS));
        }
        MoveStage::Closing(_) => {}
    }
}

fn forget_stage(memory: &mut Memory) {
    memory.nodes.drains.clear();
    memory.nodes.workloads.short_since.clear();
    (memory.handled, memory.selections) = Default::default();
}

pub(super) fn start_closing(run: &mut Run, memory: &mut Memory, outcome: Outcome, now: Timestamp) {
    run.enter(MoveStage::Closing(Closing { outcome, deadline: None }), now);
    forget_stage(memory);
    memory.given_up.clear();
}

pub(super) fn moved(sides: &Sides, run: &Run) -> Outcome {
    let (route, size) = (sides.route, run.destination().held.desired);
    let message = format!(
        "The workloads of {} have moved to {}, whose desired size is now {size}. Now delete {}, or \
         whatever created it or scales it may start nodes there again. In a stack, also empty \
         MoveTo and name the new group.",
        counted(run.total as usize, "node"),
        route.destination,
        route.named_sources(),
    );
    Cause::new(Code::Moved, message).about(route.groups()).ends(Status::Succeeded)
}

/// `remaining` names the workloads that still have pods on the destination. `cut_short` says why
/// the undo did not run to its end.
pub(super) fn undone(
    route: &Route,
    run: &Run,
    undoing: &Undoing,
    remaining: Option<String>,
    cut_short: Option<Cause>,
) -> Outcome {
    let (bounds, sources) = (run.destination(), route.named_sources());
    let wanted = undoing.size().unwrap_or(bounds.held.desired.saturating_sub(bounds.added()));
    let why = cut_short.map(|cause| cause.message).or(undoing.stuck.clone());
    let is_larger = bounds.held.desired > wanted && bounds.added() > 0;
    let left = is_larger.then(|| Leftover::DesiredCapacity {
        now: bounds.held.desired,
        wanted,
        why: why.clone(),
    });
    let mut result = match &why {
        _ if !run.is_protected => "No node was touched.".to_owned(),
        None => format!("The move was undone: {sources} is back in service."),
        Some(why) if left.is_none() => format!(
            "{sources} is back in service, but not every pod has returned: {}.",
            why.trim_end_matches('.')
        ),
        Some(_) => format!("{sources} is back in service, but not every pod has returned."),
    };
    if let Some(workloads) = remaining {
        result += &format!(" Pods of {workloads} still run in {}.", route.destination);
    }
    if wanted > bounds.original.desired {
        result += &format!(
            " Others grew {} meanwhile, so it keeps a size of {wanted}.",
            route.destination
        );
    }
    let (cause, status) = match &undoing.failure {
        None => (Cause::new(Code::Stopped, result), Status::Stopped),
        Some(cause) => {
            let is_undone = why.is_none() && run.is_protected;
            (
                cause.clone().between(&format!("{}:", route.subject()), &result),
                if is_undone { Status::RolledBack } else { Status::Failed },
            )
        }
    };
    cause.about([route.subject()]).ends(status).leaving(&route.destination, left)
}
