//! Finds the rollouts that the user means.

use super::site::SiteArgs;
use crate::{output::Problem, terminal::tell};
use clap::builder::NonEmptyStringValueParser;
use noderoll_core::{rollout::Record, some_of};
use noderoll_engine::rollout::store::{OPEN, Store, Unreadable};

pub const NO_ROLLOUT: &str = "There has been no rollout here in 90 days.";

#[derive(clap::Args)]
pub struct WhichRollout {
    #[command(flatten)]
    pub site: SiteArgs,
    /// A rollout's id or the stack's UpdateID, or the start of either
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub rollout: Option<String>,
}

impl WhichRollout {
    /// The one that is named, or else those that are open, or else the latest.
    pub async fn select(&self, store: &Store) -> Result<Vec<Record>, Problem> {
        let (mut records, unreadable) = store.rollouts().await?;
        // Any of these may be the one that is meant.
        let is_meant = |it: &&Unreadable| match &self.rollout {
            Some(start) => it.item.key.starts_with(start),
            None => it.item.partition == OPEN || records.is_empty(),
        };
        if let Some(unreadable) = unreadable.iter().find(is_meant) {
            return Err(Problem::Failed(unreadable.error.cause().to_string()));
        }
        unreadable.iter().for_each(|it| tell(&format!("warning: {}", it.error.cause())));
        match &self.rollout {
            Some(start) => {
                records.retain(|record| {
                    record.id.starts_with(start) || record.update_id().starts_with(start)
                });
                if records.is_empty() {
                    return Err(Problem::BadInput(format!(
                        "No rollout's id starts with {start}. noderoll history lists them."
                    )));
                }
            }
            None if records.iter().any(|record| record.finished.is_none()) => {
                records.retain(|record| record.finished.is_none())
            }
            None => records.truncate(1),
        }
        Ok(records)
    }

    pub async fn select_one(&self, store: &Store) -> Result<Record, Problem> {
        match <[Record; 1]>::try_from(self.select(store).await?) {
            Ok([record]) => Ok(record),
            Err(none) if none.is_empty() => Err(Problem::Failed(NO_ROLLOUT.to_owned())),
            Err(several) => {
                let ids = some_of(several.iter().map(|record| &record.id), 5);
                Err(Problem::BadInput(format!("Choose one with --rollout: {ids}.")))
            }
        }
    }
}
