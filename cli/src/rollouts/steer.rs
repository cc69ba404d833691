//! `noderoll pause`, `resume` and `abort`.

use super::{
    select::WhichRollout,
    site::{InCluster, Site},
    summary::Summary,
};
use crate::{
    connect::Account,
    output::{Exit, Globals, Problem},
    run,
    signals::Signals,
    terminal::tell,
};
use noderoll_core::rollout::{Record, Steer, Waiter};
use serde_json::json;

pub async fn run(which: &WhichRollout, steer: Steer, globals: &Globals) -> Exit {
    let site = which.site.connect(globals).await?;
    let store = site.store();
    let mut record = which.select_one(store).await?;
    if let Some(reason) = record.reason() {
        return Err(Problem::Failed(format!("Rollout {} has already ended. {reason}", record.id)));
    }
    if steer != Steer::Abort && store.control(&record.id).await?.stop.is_some() {
        return Err(Problem::Failed(format!(
            "Rollout {} is stopping, which cannot be undone.",
            record.id
        )));
    }
    store.steer(&record.id, steer, &site.caller().await).await?;
    let mut notes = notes(&record, steer);
    if let (Site::Cluster(in_cluster), Steer::Abort) = (&site, steer) {
        notes.drain(..).for_each(|note| tell(&note));
        record = clean_up(in_cluster, record, globals).await?;
    }
    let summary = Summary::of(&record, &store.control(&record.id).await?, store.clock.now());
    let mut document = json!(summary);
    document["notes"] = json!(notes);
    let lines = if record.outcome.is_some() { summary.lines() } else { vec![summary.headline()] };
    globals.print(&document, lines.into_iter().chain(notes));
    Ok(record.outcome.is_none_or(|outcome| outcome.left_behind.is_empty()))
}

/// The process that began the rollout may be gone, and then nobody else would.
async fn clean_up(site: &InCluster, record: Record, globals: &Globals) -> Result<Record, Problem> {
    let cannot = |problem| {
        Problem::Failed(format!(
            "Rollout {} is told to stop, and its own process obeys if it still runs. This one cannot \
             clean up in its place. {problem}",
            record.id
        ))
    };
    let account = Account::open(globals).await.map_err(cannot)?;
    run::check_may_carry_on(site, &record, &account).await.map_err(cannot)?;
    run::finish(site, &site.host(&account), record, &mut Signals::listen()?).await
}

fn notes(record: &Record, steer: Steer) -> Vec<String> {
    let by_eks = record.step().is_some_and(|step| step.group.is_updated_by_eks());
    let is_move = record.step().is_some_and(|step| step.route.is_some());
    let effect = match (steer, by_eks) {
        (Steer::Abort, _) if is_move => {
            "The pods return to their old nodes, unless the last bake has passed."
        }
        (Steer::Resume, _) => "It goes on within seconds.",
        (Steer::Pause, true) => {
            "EKS cannot pause an update: one that has begun runs on, and the pause takes effect \
             between steps."
        }
        (Steer::Pause, false) => "Nodes in flight finish, and no new one starts.",
        (Steer::Abort, true) => {
            "EKS cannot stop an update: one that has begun runs on, but no further step starts."
        }
        (Steer::Abort, false) => "Drains stop and settings are put back.",
    };
    let stack = match steer {
        _ if record.waiter == Waiter::Nobody => None,
        Steer::Resume => None,
        Steer::Pause => Some(format!(
            "The stack's clock keeps running: the rollout fails if it has not ended by {:.0}.",
            record.stop_at
        )),
        Steer::Abort => Some("The stack that waits for it will fail and roll back.".to_owned()),
    };
    std::iter::once(effect.to_owned()).chain(stack).collect()
}
