//! The commands that work against a deployed stack.

mod connect;
mod expect;
mod history;
mod start;
mod steer;
mod summary;
mod watch;

use crate::{
    output::{Exit, Globals},
    plan::target::TargetArgs,
};
use connect::{StackArgs, WhichRollout};
use std::path::PathBuf;
use steer::Steer;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Starts a rollout in a deployed stack, without a stack update
    #[command(
        after_help = "Example:\n  noderoll start --stack noderoll --nodegroup workers --release-version latest --watch"
    )]
    Start {
        #[command(flatten)]
        stack: StackArgs,
        /// Follow it to its end
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        target: Box<TargetArgs>,
    },
    /// Shows the open rollouts, or else the latest
    #[command(after_help = "Example:\n  noderoll status --stack noderoll --output json")]
    Status(WhichRollout),
    /// Follows a rollout to its end, and exits 1 unless it succeeded
    #[command(after_help = "Example:\n  noderoll watch --stack noderoll")]
    Watch {
        #[command(flatten)]
        which: WhichRollout,
        /// With no rollout open and no deploy running, how long to wait for either
        #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = crate::duration::seconds)]
        start_timeout: u32,
    },
    /// Starts no new node until `resume`
    ///
    /// EKS cannot pause a managed update, so there a pause takes effect between groups. The
    /// WaitCondition's clock keeps running.
    #[command(after_help = "Example:\n  noderoll pause --stack noderoll")]
    Pause(WhichRollout),
    /// Lets a paused rollout go on
    #[command(after_help = "Example:\n  noderoll resume --stack noderoll")]
    Resume(WhichRollout),
    /// Stops a rollout and puts its settings back. A stack that waits for it fails
    #[command(after_help = "Example:\n  noderoll abort --stack noderoll")]
    Abort(WhichRollout),
    /// Lists the last 90 days' rollouts, or shows what happened in one
    #[command(
        after_help = "Examples:\n  noderoll history --stack noderoll\n  noderoll history --stack noderoll --rollout 3f2a --report rollout.html"
    )]
    History {
        #[command(flatten)]
        which: WhichRollout,
        /// Write one rollout, by default the latest, as a page
        #[arg(long, value_name = "FILE.html")]
        report: Option<PathBuf>,
    },
}

pub async fn run(command: Command, globals: &Globals) -> Exit {
    match command {
        Command::Start { stack, watch, target } => {
            start::run(&stack, &target, watch, globals).await
        }
        Command::Status(which) => watch::status(&which, globals).await,
        Command::Watch { which, start_timeout } => watch::run(&which, start_timeout, globals).await,
        Command::Pause(which) => steer::run(&which, Steer::Pause, globals).await,
        Command::Resume(which) => steer::run(&which, Steer::Resume, globals).await,
        Command::Abort(which) => steer::run(&which, Steer::Abort, globals).await,
        Command::History { which, report } => {
            history::run(&which, report.as_deref(), globals).await
        }
    }
}
