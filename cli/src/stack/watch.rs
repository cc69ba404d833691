//! `noderoll status` and `noderoll watch`.

use super::{connect::WhichRollout, expect::expected_rollout, summary::Summary};
use crate::{
    meter::Meter,
    output::{Exit, Globals, Problem, tell},
};
use noderoll_core::rollout::{Control, Record};
use noderoll_engine::stack::Remote;
use serde_json::json;
use std::time::Duration;
use tokio::time::sleep;

const REFRESH: Duration = Duration::from_secs(1);

pub async fn status(which: &WhichRollout, globals: &Globals) -> Exit {
    let remote = which.stack.connect(globals).await?.remote;
    let mut summaries = Vec::new();
    for record in which.select(&remote).await? {
        summaries.push(Summary::of(
            &record,
            &remote.store.control(&record.id).await?,
            remote.clock.now(),
        ));
    }
    let none = summaries.is_empty().then(|| "This stack has had no rollout in 90 days.".to_owned());
    globals.print(
        &json!({ "rollouts": summaries }),
        summaries.iter().flat_map(Summary::lines).chain(none),
    );
    Ok(true)
}

pub async fn run(which: &WhichRollout, start_timeout: u32, globals: &Globals) -> Exit {
    let deployed = which.stack.connect(globals).await?;
    let record = match which.rollout {
        Some(_) => which.select_one(&deployed.remote).await?,
        None => {
            expected_rollout(which, &deployed, Duration::from_secs(start_timeout.into())).await?
        }
    };
    let remote = deployed.remote;
    let ended = follow(&remote, record, |_| false).await?;
    conclude(&remote, &ended, globals)
}

/// Shows progress until the rollout has an outcome or `enough` holds.
pub async fn follow(
    remote: &Remote,
    mut record: Record,
    enough: impl Fn(&Record) -> bool,
) -> Result<Record, Problem> {
    let mut meter = Meter::new();
    while record.outcome.is_none() && !enough(&record) {
        if record.planned {
            meter.show(&record, remote.clock.now());
        }
        sleep(REFRESH).await;
        match remote.store.find(&record.id).await {
            Ok(Some(fresh)) => record = fresh,
            Ok(None) => {
                return Err(Problem::Failed(format!(
                    "Rollout {} is no longer on record.",
                    record.id
                )));
            }
            Err(error) if error.is_temporary() => tell(&format!("Still watching: {error}")),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(record)
}

pub fn conclude(remote: &Remote, record: &Record, globals: &Globals) -> Exit {
    let summary = Summary::of(record, &Control::default(), remote.clock.now());
    globals.print(&summary, summary.lines());
    Ok(record.outcome.as_ref().is_none_or(|outcome| outcome.is_success()))
}
