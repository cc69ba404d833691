//! `noderoll start`. The stack's functions plan and run it, with their access and not the user's.

use super::{
    connect::{Deployed, StackArgs},
    watch::{conclude, follow},
};
use crate::{
    output::{Exit, Globals, Problem, tell},
    plan::target::TargetArgs,
};
use noderoll_core::{
    digest,
    rollout::{Record, RolloutSpec},
};
use std::time::Duration;

pub const OWNER: &str = "command";
/// Enough for a tick and a large preflight. The rollout goes on without us after it.
const PLAN_WAIT: Duration = Duration::from_secs(420);

pub async fn run(stack: &StackArgs, target: &TargetArgs, watch: bool, globals: &Globals) -> Exit {
    let spec = target.spec()?;
    let Deployed { remote, cluster, kubeconfig_secret, .. } = stack.connect(globals).await?;
    if let Some(asked) = spec.cluster.as_ref().filter(|_| spec.cluster != cluster) {
        let problem = format!("Stack {} was not deployed for cluster {asked}.", stack.stack);
        return Err(Problem::BadInput(problem));
    }
    let id = digest(&[&remote.store.first_revision().writer]);
    let record = Record::unplanned(
        id,
        OWNER,
        remote.clock.now(),
        RolloutSpec { cluster, kubeconfig_secret, ..spec },
    );
    remote.admit(&record).await?;
    remote.wake().await;
    tell(&format!(
        "Rollout {} is being checked. It goes on if you leave; noderoll abort stops it.",
        record.id
    ));
    let leave_at = record.created + PLAN_WAIT;
    let record = follow(&remote, record, |record| {
        !watch && (record.planned || remote.clock.now() > leave_at)
    })
    .await?;
    conclude(&remote, &record, globals)
}
