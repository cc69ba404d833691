//! `noderoll access plan`: what `Custom::EKSAuthMap` would write.

mod source;

use crate::output::{Exit, Globals, Problem, finding_lines};
use noderoll_core::{
    Finding,
    access::{Change, Mappings, MayLeave, Owner, Principal, Wish},
};
use serde::Serialize;
use std::{collections::BTreeMap, path::PathBuf};

/// Works with the mappings that say who may use a cluster
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Shows what Custom::EKSAuthMap would change, and writes nothing
    #[command(after_help = "Example:\n  noderoll access plan mappings.yaml")]
    Plan(PlanArgs),
}

#[derive(clap::Args)]
struct PlanArgs {
    /// The resource's properties, in YAML or JSON
    mappings_file: PathBuf,
    /// Read this folder, and contact nothing
    #[arg(long, value_name = "DIR")]
    snapshot: Option<PathBuf>,
    /// Plan an update of the deployed resource with this physical id, not a new resource
    #[arg(long, value_name = "PHYSICAL_ID", value_parser = owner)]
    resource: Option<Owner>,
    /// The authmap function's role, to check that it keeps its access
    #[arg(long, value_name = "ARN")]
    function_role: Option<Principal>,
    /// Reach Kubernetes through this file, not with your AWS credentials
    #[arg(long, value_name = "FILE", conflicts_with = "snapshot")]
    kubeconfig: Option<PathBuf>,
    /// Reach Kubernetes through this context of your kubeconfig
    #[arg(long, conflicts_with = "snapshot")]
    context: Option<String>,
}

fn owner(physical_id: &str) -> Result<Owner, &'static str> {
    Owner::from_physical_id(physical_id).ok_or("the id starts with authmap-, as the stack shows it")
}

#[derive(Serialize)]
struct Document {
    verdict: &'static str,
    /// aws-auth's data as it would be written, or as it stays.
    data: BTreeMap<String, String>,
    changes: Vec<Change>,
    findings: Vec<Finding>,
}

pub async fn run(args: Args, globals: &Globals) -> Exit {
    let Command::Plan(args) = args.command;
    let properties = noderoll_files::read_document(&args.mappings_file);
    let properties = properties.map_err(|error| Problem::BadInput(error.to_string()))?;
    let mappings = Mappings::read(&properties)
        .map_err(|error| Problem::BadInput(format!("{}: {error}", args.mappings_file.display())))?;

    let owner = args.resource.clone().unwrap_or_else(|| Owner::new("", ""));
    let own_role = args.function_role.as_ref().map(Principal::key);
    let wish = Wish {
        owner: &owner,
        wanted: &mappings.wanted,
        own_role: own_role.as_deref(),
        may_leave: MayLeave::Nothing,
    };
    let (observed, plan) = match &args.snapshot {
        Some(folder) => source::snapshot(folder, &mappings.cluster, &wish, globals)?,
        None => source::live(&args, globals, &mappings.cluster, &wish).await?,
    };

    let refused = plan.is_refused();
    let document = Document {
        verdict: match (refused, plan.writes_nothing()) {
            (true, _) => "refused",
            (_, true) => "nothing-to-do",
            _ => "ready",
        },
        data: plan.map.unwrap_or(observed.map).data,
        changes: plan.changes,
        findings: plan.findings,
    };
    globals.print(&document, lines(&document));
    Ok(!refused)
}

fn lines(document: &Document) -> Vec<String> {
    let mut lines = Vec::new();
    for Change { place, principal, before, after } in &document.changes {
        lines.push(format!("{principal} ({place})"));
        lines.extend(before.iter().map(|grant| format!("  - {grant}")));
        lines.extend(after.iter().map(|grant| format!("  + {grant}")));
    }
    lines.extend(finding_lines(&document.findings));
    let verdict = match (document.verdict, document.changes.is_empty()) {
        ("refused", _) => "Refused: nothing would be written.",
        ("ready", true) => "Ready: no access would change, only the record of who owns it.",
        ("ready", false) => "Ready. Nothing was written.",
        _ => "Nothing to do.",
    };
    lines.push(verdict.to_owned());
    lines
}
