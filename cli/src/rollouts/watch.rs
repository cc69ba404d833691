//! `noderoll status` and `noderoll watch`.

use super::{
    expect::expected_rollout,
    select::{NO_ROLLOUT, WhichRollout},
    summary::{DESERTED, Summary, is_deserted},
};
use crate::{
    meter::Meter,
    output::{Exit, Globals, Problem},
    terminal::tell,
};
use jiff::Timestamp;
use noderoll_core::rollout::{Control, Record};
use noderoll_engine::rollout::store::Store;
use serde_json::json;
use std::time::Duration;
use tokio::time::sleep;

const REFRESH: Duration = Duration::from_secs(1);

pub async fn status(which: &WhichRollout, globals: &Globals) -> Exit {
    let site = which.site.connect(globals).await?;
    let (store, mut summaries) = (site.store(), Vec::new());
    for record in which.select(store).await? {
        summaries.push(Summary::of(&record, &store.control(&record.id).await?, store.clock.now()));
    }
    let none = summaries.is_empty().then(|| NO_ROLLOUT.to_owned());
    globals.print(
        &json!({ "rollouts": summaries }),
        summaries.iter().flat_map(Summary::lines).chain(none),
    );
    Ok(true)
}

pub async fn run(which: &WhichRollout, start_timeout: u32, globals: &Globals) -> Exit {
    let site = which.site.connect(globals).await?;
    let record = match which.rollout {
        Some(_) => which.select_one(site.store()).await?,
        None => expected_rollout(which, &site, Duration::from_secs(start_timeout.into())).await?,
    };
    conclude(&follow(site.store(), record, |_| false).await?, globals)
}

/// Shows progress until the rollout has an outcome or `enough` holds.
pub async fn follow(
    store: &Store,
    mut record: Record,
    enough: impl Fn(&Record) -> bool,
) -> Result<Record, Problem> {
    let (mut meter, mut was_deserted) = (Meter::new(), false);
    while record.outcome.is_none() && !enough(&record) {
        let is_deserted = is_deserted(&record, store.clock.now());
        if is_deserted && !was_deserted {
            tell(DESERTED);
        }
        was_deserted = is_deserted;
        if record.planned {
            meter.show(&record, store.clock.now());
        }
        sleep(REFRESH).await;
        match store.find(&record.id).await {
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

pub fn conclude(record: &Record, globals: &Globals) -> Exit {
    let summary = Summary::of(record, &Control::default(), Timestamp::now());
    globals.print(&summary, summary.lines());
    Ok(record.outcome.as_ref().is_none_or(|outcome| outcome.is_success()))
}
