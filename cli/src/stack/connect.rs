//! Finds a stack's table and schedule, and the rollouts that the user means.

use crate::output::{Globals, Problem, tell};
use clap::builder::NonEmptyStringValueParser;
use noderoll_aws::stack::{CloudFormation, DynamoTable, EventBridge};
use noderoll_core::{rollout::Record, some_of};
use noderoll_engine::{
    rollout::store::{OPEN, Store, Unreadable},
    stack::Remote,
};
use noderoll_ports::{Clock, SystemClock};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct StackArgs {
    /// The stack that was deployed from noderoll's template
    #[arg(long, value_name = "NAME", env = "NODEROLL_STACK", value_parser = NonEmptyStringValueParser::new())]
    pub stack: String,
}

#[derive(clap::Args)]
pub struct WhichRollout {
    #[command(flatten)]
    pub stack: StackArgs,
    /// A rollout's id or the stack's UpdateID, or the start of either
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub rollout: Option<String>,
}

pub struct Deployed {
    pub remote: Remote,
    pub cloudformation: CloudFormation,
    pub cluster: Option<String>,
    pub kubeconfig_secret: Option<String>,
}

impl StackArgs {
    pub async fn connect(&self, globals: &Globals) -> Result<Deployed, Problem> {
        let config = globals.aws().await?;
        let cloudformation = CloudFormation::new(&config);
        let Some(stack) = cloudformation.installation(&self.stack).await? else {
            let problem = format!(
                "Stack {} has no noderoll table. Name the stack made from noderoll's template.",
                self.stack
            );
            return Err(Problem::BadInput(problem));
        };
        let clock: Arc<dyn Clock> = Arc::new(SystemClock);
        let store = Store::for_this_process(
            Arc::new(DynamoTable::new(&config, stack.table)),
            clock.clone(),
        );
        let events = Arc::new(EventBridge::new(&config, stack.name, stack.rule));
        Ok(Deployed {
            remote: Remote { store, events, clock },
            cloudformation,
            cluster: stack.cluster,
            kubeconfig_secret: stack.kubeconfig_secret,
        })
    }
}

impl WhichRollout {
    /// The one that is named, or else those that are open, or else the latest.
    pub async fn select(&self, remote: &Remote) -> Result<Vec<Record>, Problem> {
        let (mut records, unreadable) = remote.rollouts().await?;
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

    pub async fn select_one(&self, remote: &Remote) -> Result<Record, Problem> {
        match <[Record; 1]>::try_from(self.select(remote).await?) {
            Ok([record]) => Ok(record),
            Err(none) if none.is_empty() => {
                Err(Problem::Failed("This stack has had no rollout in 90 days.".to_owned()))
            }
            Err(several) => {
                let ids = some_of(several.iter().map(|record| &record.id), 5);
                Err(Problem::BadInput(format!("Choose one with --rollout: {ids}.")))
            }
        }
    }
}
