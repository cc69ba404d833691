//! `noderoll pause`, `resume` and `abort`.

use super::{connect::WhichRollout, summary::Summary};
use crate::output::{Exit, Globals, Problem};
use noderoll_core::{
    Cause, Code, GroupName,
    rollout::{Record, Waiter},
};
use serde_json::json;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Steer {
    Pause,
    Resume,
    Abort,
}

pub async fn run(which: &WhichRollout, steer: Steer, globals: &Globals) -> Exit {
    let remote = which.stack.connect(globals).await?.remote;
    let record = which.select_one(&remote).await?;
    if let Some(reason) = record.reason() {
        return Err(Problem::Failed(format!("Rollout {} has already ended. {reason}", record.id)));
    }
    match steer {
        Steer::Abort => {
            let cause = Cause::new(Code::Aborted, "Someone ran noderoll abort.");
            remote.ask_to_stop(&record.id, &cause).await?
        }
        _ if remote.store.control(&record.id).await?.stop.is_some() => {
            return Err(Problem::Failed(format!(
                "Rollout {} is stopping, which cannot be undone.",
                record.id
            )));
        }
        Steer::Pause | Steer::Resume => {
            remote.set_paused(&record.id, steer == Steer::Pause).await?
        }
    }
    let summary =
        Summary::of(&record, &remote.store.control(&record.id).await?, remote.clock.now());
    let notes = notes(&record, steer);
    let mut document = json!(summary);
    document["notes"] = json!(notes);
    globals.print(&document, std::iter::once(summary.headline()).chain(notes));
    Ok(true)
}

fn notes(record: &Record, steer: Steer) -> Vec<String> {
    let managed = record.step().is_some_and(|step| matches!(step.group, GroupName::Managed(_)));
    let effect = match (steer, managed) {
        (Steer::Resume, _) => "It goes on within seconds.",
        (Steer::Pause, true) => {
            "EKS cannot pause a managed update: one that has begun runs on, and the pause takes effect between groups."
        }
        (Steer::Pause, false) => "Nodes in flight finish, and no new one starts.",
        (Steer::Abort, true) => {
            "EKS cannot stop a managed update: one that has begun runs on, but no further group starts."
        }
        (Steer::Abort, false) => {
            "Drains stop and settings are put back. noderoll watch follows that."
        }
    };
    let stack = match steer {
        _ if record.waiter == Waiter::Nobody => None,
        Steer::Resume => None,
        Steer::Pause => Some(format!(
            "The WaitCondition's clock keeps running: the rollout fails if it has not ended by {:.0}.",
            record.stop_at
        )),
        Steer::Abort => Some("The stack that waits for it will fail and roll back.".to_owned()),
    };
    std::iter::once(effect.to_owned()).chain(stack).collect()
}
