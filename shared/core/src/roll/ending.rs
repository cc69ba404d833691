//! How a run turns from its work to a rollback, or to putting settings back.

use super::{
    settings::OnFailure,
    spec::GroupSpec,
    state::{Ending, RollStage, Run},
};
use crate::{Cause, Code, Status, clip};
use jiff::Timestamp;

/// Outside text must not swell the record or crowd the fix out of a reason.
pub(crate) const REASON_BYTES: usize = 900;

/// Why the rollout cannot go on.
pub(crate) struct Failure(pub Blame, pub Cause);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blame {
    /// New nodes do not work, so `OnFailure` applies.
    NewNodes,
    /// Instances that are missing will not come.
    Launches,
    Other,
}

pub(crate) type Checked<T = ()> = Result<T, Failure>;

pub(super) fn end(run: &mut Run, mut ending: Ending, now: Timestamp) {
    ending.distrust_new |= run.canary().is_some() || run.is_rolling_back();
    run.enter(RollStage::Restoring(ending), now);
}

pub(super) fn stop(run: &mut Run, spec: &GroupSpec, replaced: u32, now: Timestamp) {
    let (subject, total) = (spec.subject(), run.total);
    let (cause, status) = match &run.stage {
        RollStage::RollingBack { cause } => {
            let unfinished = "The rollback was stopped before it ended.";
            (cause.clone().between(&format!("{subject}:"), unfinished), Status::Failed)
        }
        _ => {
            let message =
                format!("{subject} was stopped with {replaced} of {total} nodes replaced.");
            (Cause::new(Code::Stopped, message), Status::Stopped)
        }
    };
    end(run, Ending::new(cause.about([subject]).ends(status)), now);
}

pub(super) fn fail(
    run: &mut Run,
    spec: &GroupSpec,
    Failure(blame, cause): Failure,
    now: Timestamp,
) {
    let (subject, distrust_new) = (spec.subject(), blame == Blame::NewNodes);
    let cause = Cause { message: clip(&cause.message, REASON_BYTES), ..cause };
    let cause = match (&run.stage, &run.switch) {
        (RollStage::RollingBack { cause: first }, _) => {
            let unfinished = format!("The rollback did not finish: {}", cause.message);
            first.clone().between("", &unfinished).about(cause.objects)
        }
        (_, Some(_)) if distrust_new && spec.settings.on_failure == OnFailure::Rollback => {
            return run.enter(RollStage::RollingBack { cause }, now);
        }
        (_, None) if distrust_new => {
            let advice = format!(
                "The group still uses {}, which noderoll did not set: revert the stack that owns \
                 the group.",
                run.goal
            );
            cause.between("", &advice)
        }
        _ => cause,
    };
    // Evening out the zones takes launches, which must be able to give working nodes.
    run.keep_zones_even &= blame == Blame::Other || (distrust_new && run.switch.is_some());
    let outcome = cause.between(&format!("{subject}:"), "").about([subject]).ends(Status::Failed);
    let await_capacity = blame == Blame::Other;
    end(run, Ending { distrust_new, await_capacity, ..Ending::new(outcome) }, now);
}
