//! Plans and writes until a fresh look finds nothing left to do.

use super::{
    entry,
    survey::{AT_ONCE, survey},
};
use futures::{StreamExt, stream};
use noderoll_core::{
    Finding,
    access::{AccessPlan, Change, Wish},
};
use noderoll_ports::{Call, CallError, Fault, access::Site, backoff};
use std::{collections::BTreeSet, time::Duration};
use tokio::time::{Instant, sleep};

/// Long enough for a new access entry to take effect, and short enough to report a dead route soon.
const PATIENCE: Duration = Duration::from_secs(10);
/// An entry or a role that was just made may not be found yet.
const IAM_SPREADS: Duration = Duration::from_secs(60);

/// Filled in along the way, so that it also describes work that was cut short.
#[derive(Default)]
pub struct Report {
    pub changes: BTreeSet<Change>,
    pub findings: BTreeSet<Finding>,
    pub last_error: Option<CallError>,
}

/// Ends when the mappings are right or refused. The caller bounds how long that may take.
pub async fn converge(
    site: &Site,
    wish: &Wish<'_>,
    earlier: &BTreeSet<String>,
    report: &mut Report,
) -> Call<()> {
    let mut failing_since = None;
    let mut pauses = std::iter::once(Duration::ZERO).chain(backoff());
    loop {
        let started = Instant::now();
        match round(site, wish, earlier, report).await {
            Ok(true) => return Ok(()),
            Ok(false) => failing_since = None,
            Err(error) => {
                let give_up = match error.fault {
                    Fault::Conflict | Fault::Throttled => false,
                    Fault::NotFound => {
                        failing_since.get_or_insert(started).elapsed() >= IAM_SPREADS
                    }
                    Fault::Unavailable | Fault::Credentials | Fault::Denied => {
                        failing_since.get_or_insert(started).elapsed() >= PATIENCE
                    }
                    Fault::Rejected | Fault::Unreadable | Fault::NotInSnapshot => true,
                };
                if give_up {
                    return Err(error);
                }
                tracing::info!(%error, "looking again");
                report.last_error = Some(error);
            }
        }
        sleep(pauses.next().unwrap_or_default()).await;
    }
}

/// True when there was nothing to write.
async fn round(
    site: &Site,
    wish: &Wish<'_>,
    earlier: &BTreeSet<String>,
    report: &mut Report,
) -> Call<bool> {
    let (_, plan) = survey(site, wish, earlier).await?;
    report.findings.extend(plan.findings.iter().cloned());
    if plan.writes_nothing() {
        return Ok(true);
    }
    write(site, wish, &plan).await?;
    for change in plan.changes {
        let Change { place, principal, before, after } = &change;
        tracing::info!(place, principal, before, after, "changed a mapping");
        report.changes.insert(change);
    }
    Ok(false)
}

async fn write(site: &Site, wish: &Wish<'_>, plan: &AccessPlan) -> Call<()> {
    // The guards judged the end. On the way there, nothing is taken before all is given.
    let entries = async |taking: bool| {
        let changes = plan.entries.iter().filter(|change| change.takes_away() == taking);
        let writes = stream::iter(changes).map(|change| entry::write(site, wish.owner, change));
        // Each write runs to its end, which gives up its lock.
        writes.buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect::<Call<()>>()
    };
    entries(false).await?;
    if let Some(map) = &plan.map {
        site.cluster.write(map).await?;
    }
    entries(true).await
}
