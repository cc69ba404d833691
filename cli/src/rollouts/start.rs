//! `noderoll start`. The stack's functions plan and run it, with their access and not the user's.

use super::{
    site::Deployed,
    watch::{conclude, follow},
};
use crate::{
    output::{Exit, Globals, Problem},
    plan::target::TargetArgs,
    terminal::tell,
};
use noderoll_aws::stack::EventBridge;
use noderoll_core::{
    rollout::{Overlap, Record, RolloutSpec, START_OWNER},
    some_of,
};
use noderoll_engine::{rollout::store::Store, stack::Remote};
use std::{sync::Arc, time::Duration};

/// Enough for a tick and a large preflight. The rollout goes on without us after it.
const PLAN_WAIT: Duration = Duration::from_secs(420);

pub async fn run(stack: &str, target: &TargetArgs, watch: bool, globals: &Globals) -> Exit {
    let asked = target.spec()?.cluster;
    let deployed = Deployed::find(stack, globals).await?;
    let (store, parameters) = (&deployed.store, &deployed.stack.parameters);
    let [cluster, kubeconfig_secret] =
        ["EksClusterName", "KubeconfigSecret"].map(|it| parameters.get(it).cloned());
    if let Some(asked) = asked.filter(|asked| Some(asked) != cluster.as_ref()) {
        return Err(Problem::BadInput(format!(
            "Stack {stack} was not deployed for cluster {asked}."
        )));
    }
    let (spec, taken) = target.spec_in_stack(parameters)?;
    let is_set = |name| parameters.get(name).is_some_and(|it| !it.is_empty());
    if spec.upgrade.is_asked() && !is_set("ClusterVersion") && !is_set("IAMStackName") {
        return Err(Problem::BadInput(format!(
            "Stack {stack} has no right to upgrade the cluster. Deploy it with ClusterVersion set."
        )));
    }
    if !taken.is_empty() {
        tell(&format!("From the stack: {}.", some_of(&taken, taken.len())));
    }
    let spec = RolloutSpec { cluster, kubeconfig_secret, ..spec };
    let record = match already_open(store, &spec).await? {
        Some(record) => {
            tell(&format!("Rollout {} is doing this already, so no other was started.", record.id));
            record
        }
        None => admit(&deployed, spec, globals).await?,
    };
    let leave_at = store.clock.now() + PLAN_WAIT;
    let enough = |record: &Record| !watch && (record.planned || store.clock.now() > leave_at);
    conclude(&follow(store, record, enough).await?, globals)
}

/// A second rollout would wait behind the first, and carry on where someone had aborted that.
async fn already_open(store: &Store, spec: &RolloutSpec) -> Result<Option<Record>, Problem> {
    for record in store.open_records().await?.into_iter().filter(Record::is_rollout) {
        match record.overlap(spec, &[]) {
            None => {}
            Some(_) if store.is_ending(&record).await? => {}
            Some(Overlap::Same) => return Ok(Some(record)),
            Some(_) => {
                return Err(Problem::Failed(format!(
                    "Rollout {} has the same target, with other settings. Let it end, or run noderoll abort.",
                    record.id
                )));
            }
        }
    }
    Ok(None)
}

async fn admit(
    deployed: &Deployed,
    spec: RolloutSpec,
    globals: &Globals,
) -> Result<Record, Problem> {
    let Deployed { account, stack, store, .. } = deployed;
    let record =
        Record::unplanned(store.id_for(&spec).await?, START_OWNER, store.clock.now(), spec);
    let record =
        Record { started_by: Some(deployed.caller()), acts_on: globals.acts_on(), ..record };
    let events =
        Arc::new(EventBridge::new(&account.config, stack.name.clone(), stack.rule.clone()));
    let remote = Remote { store: store.clone(), events };
    remote.admit(&record).await?;
    remote.wake().await;
    tell(&format!(
        "Rollout {} is being checked. It goes on if you leave; noderoll abort stops it.",
        record.id
    ));
    Ok(record)
}
