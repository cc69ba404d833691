//! Finds the rollout that `watch` is meant for, which may not have begun yet.
//!
//! An earlier rollout's success says nothing about a deploy that is starting beside us.

use super::{select::WhichRollout, site::Site};
use crate::{output::Problem, terminal::tell};
use jiff::SignedDuration;
use noderoll_core::rollout::{Record, START_OWNER};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const REFRESH: Duration = Duration::from_secs(2);
/// `noderoll start` may have ended in the moment before its `watch` began.
const JUST_NOW: SignedDuration = SignedDuration::from_secs(30);

pub async fn expected_rollout(
    which: &WhichRollout,
    site: &Site,
    patience: Duration,
) -> Result<Record, Problem> {
    let store = site.store();
    let (arrived, give_up) = (store.clock.now(), Instant::now() + patience);
    let (mut deploy, mut first_seen, mut earlier) = (None, None, None);
    loop {
        // The stack is read first, so that a deploy that has ended has left its record.
        let (began, is_deploying) = match site {
            Site::Stack(it) => it.cloudformation.latest_deploy(&it.stack.name).await?,
            Site::Cluster(_) => Default::default(),
        };
        if is_deploying || *first_seen.get_or_insert(began) != began {
            deploy.get_or_insert(began);
        }
        let records = which.select(store).await?;
        let is_first_look = earlier.is_none();
        let earlier = earlier.get_or_insert_with(|| {
            Vec::from_iter(
                records.iter().filter(|it| it.finished.is_some()).map(|it| it.id.clone()),
            )
        });
        let is_meant = |record: &&Record| {
            let (is_new, by_start) = (!earlier.contains(&record.id), record.owner == START_OWNER);
            match deploy {
                Some(began) => is_new && !by_start && record.created >= began,
                None => is_new || (by_start && record.finished > Some(arrived - JUST_NOW)),
            }
        };
        if let Some(record) = records.iter().find(is_meant) {
            return match deploy {
                Some(_) => Ok(record.clone()),
                None => which.select_one(store).await,
            };
        }
        if !is_deploying && (deploy.is_some() || Instant::now() >= give_up) {
            let what = match deploy {
                Some(_) => {
                    "The deploy has ended, and started no rollout that was still open. \
                    The stack's events say how it went."
                }
                None => "No rollout is open, and none began.",
            };
            let latest =
                records.first().map(|it| format!(" For the latest, pass --rollout {}.", it.id));
            return Err(Problem::Failed(format!("{what}{}", latest.unwrap_or_default())));
        }
        if is_first_look {
            tell("Waiting for a rollout to begin.");
        }
        sleep(REFRESH).await;
    }
}
