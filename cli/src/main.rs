//! The `noderoll` command.

mod access;
mod connect;
mod demo;
mod drain;
mod duration;
mod init;
mod inventory;
mod markdown;
mod meter;
mod output;
mod plan;
mod rehearse;
mod report;
mod rollouts;
mod run;
mod signals;
mod snapshot;
mod terminal;
mod virtual_time;

use clap::{CommandFactory, Parser, Subcommand};
use noderoll_core::is_unprintable;
use output::{Exit, Format, Globals};
use std::{
    io::{Write, stdout},
    process::ExitCode,
};

/// A rehearsal makes millions of small allocations, at which the C libraries' allocators are slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Upgrades Kubernetes nodes, and whole EKS clusters, on AWS.
///
/// Exit status: 0 fine, 1 refused or failed, 2 wrong call or unreadable input.
#[derive(Parser)]
#[command(name = "noderoll", version)]
#[command(after_help = "Examples:
  noderoll demo
  noderoll plan --cluster shop --nodegroup workers --template-version 7
  noderoll run --cluster shop --nodegroup workers --template-version 7
  noderoll run --cluster shop --cluster-version 1.34
  noderoll watch --stack noderoll")]
struct Call {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Init(init::Args),
    Inventory(inventory::Args),
    Plan(plan::Args),
    Rehearse(rehearse::Args),
    Run(run::Args),
    Snapshot(snapshot::Args),
    Drain(drain::Args),
    Access(access::Args),
    #[command(flatten)]
    Rollouts(rollouts::Command),
    /// Prints a shell's completion script
    #[command(after_help = "Example:\n  source <(noderoll completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Call { globals, command } = Call::try_parse().unwrap_or_else(|error| refuse(&error));
    let ended: Exit = match command {
        Command::Demo(args) => demo::run(args, &globals).await,
        Command::Init(args) => init::run(args, &globals).await,
        Command::Inventory(args) => inventory::run(args, &globals).await,
        Command::Plan(args) => plan::run(args, &globals).await,
        Command::Rehearse(args) => rehearse::run(args, &globals).await,
        Command::Snapshot(args) => snapshot::run(args, &globals).await,
        Command::Drain(args) => drain::run(args, &globals).await,
        Command::Access(args) => access::run(args, &globals).await,
        Command::Run(args) => run::run(args, &globals).await,
        Command::Rollouts(command) => rollouts::run(command, &globals).await,
        Command::Completions { shell } => completions(shell, &globals),
    };
    globals.finish(ended)
}

/// clap quotes a wrong argument as it was given.
fn refuse(error: &clap::Error) -> ! {
    if std::env::args_os().any(|word| word.to_string_lossy().contains(is_unprintable)) {
        error.to_string().lines().for_each(terminal::tell);
        std::process::exit(error.exit_code());
    }
    error.exit()
}

fn completions(shell: clap_complete::Shell, globals: &Globals) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Call::command(), "noderoll", &mut script);
    let script = String::from_utf8_lossy(&script);
    match globals.output {
        Format::Json => globals.print(&serde_json::json!({ "script": script }), []),
        // Ours, and tabs in it matter, so it is not escaped.
        Format::Text => drop(write!(stdout(), "{script}")),
    }
    Ok(true)
}
