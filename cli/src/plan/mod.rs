//! `noderoll plan`.

pub mod source;
pub mod target;

use crate::{
    markdown::{Markdown, SummaryArgs},
    output::{Exit, Globals, Problem, finding_lines},
};
use noderoll_core::{
    Code, Finding, Severity, counted,
    rollout::{Plan, Verdict},
    sentences, some_of, span,
    stack::LONGEST_WAIT_SECONDS,
};
use noderoll_engine::{preflight::no_cluster_access, rollout::prove_access};
use source::SourceArgs;
use target::TargetArgs;

const FINDINGS_SHOWN: usize = 40;
const INSTANCES_SHOWN: usize = 6;

/// Says what a rollout would replace, and what would stop it. Changes nothing
#[derive(clap::Args)]
#[command(override_usage = target::usage("plan"))]
#[command(after_help = "Examples:
  noderoll plan --cluster shop --nodegroup workers --template-version 7
  noderoll plan --cluster shop --cluster-version 1.34
  noderoll plan --asg workers --max-surge 25% --snapshot ./shop")]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    source: SourceArgs,
    /// Plan as a stack with ClusterAccess=none would, if the cluster cannot be read
    #[arg(long, conflicts_with = "snapshot")]
    no_cluster_access: bool,
    #[command(flatten)]
    summary: SummaryArgs,
}

pub async fn run(args: Args, globals: &Globals) -> Exit {
    let summary = args.summary.open("plan")?;
    let plan =
        plan(&args, globals).await.inspect_err(|problem| summary.add_problem(problem, globals))?;
    show(&plan, &summary, globals)
}

/// Prints the plan as the command's result.
pub fn show(plan: &Plan, summary: &Markdown, globals: &Globals) -> Exit {
    summary.add(
        &verdict(plan),
        &plan.steps,
        [plan.caveats.clone(), findings(plan)].concat(),
        globals,
    );
    globals.print(plan, lines(plan));
    Ok(plan.verdict != Verdict::Refused)
}

async fn plan(args: &Args, globals: &Globals) -> Result<Plan, Problem> {
    let mut spec = args.target.spec()?;
    let mut source = args.source.open(&mut spec, globals).await?;
    if let Some(cluster) = source.cluster.clone().filter(|_| args.source.is_live())
        && let Err(error) = prove_access(&*cluster).await
    {
        (source.cluster, source.unreachable) = (None, Some(error));
    }
    let mut plan = source.plan(&spec).await?;
    if let Some(error) = &source.unreachable {
        let fix = "Pass --cluster or --kubeconfig, as someone who can read the cluster, or else --no-cluster-access.";
        let refusal = Finding { fix: fix.to_owned(), ..no_cluster_access(error) };
        plan.note_unseen_cluster(refusal, args.no_cluster_access);
    }
    let overrun = plan.overrun(LONGEST_WAIT_SECONDS);
    plan.findings.extend(overrun.map(|finding| Finding { severity: Severity::Warning, ..finding }));
    plan.findings.extend(source.remarks);
    plan.findings.sort_by_key(|finding| finding.severity);
    Ok(plan)
}

fn findings(plan: &Plan) -> Vec<String> {
    let (shown, hidden) = plan.findings.split_at(plan.findings.len().min(FINDINGS_SHOWN));
    let mut lines = finding_lines(shown);
    if !hidden.is_empty() {
        lines.push(format!("--output json lists {}.", counted(hidden.len(), "more finding")));
    }
    lines
}

pub fn lines(plan: &Plan) -> Vec<String> {
    let mut lines = findings(plan);
    if !lines.is_empty() {
        lines.push(String::new());
    }
    for step in &plan.steps {
        let (nodes, time) = (counted(step.nodes as usize, "node"), span(step.estimate_seconds));
        if step.task.is_some() && step.nodes == 0 {
            lines.push(format!("{}: {}, in about {time}", step.group, step.change()));
            continue;
        }
        lines.push(format!("{}: {nodes} to replace, in about {time}", step.group));
        lines.push(format!("    {}", step.change()));
    }
    if plan.standing.is_some() && !plan.steps.is_empty() {
        lines.push(format!(
            "In all: {}, in about {}",
            counted(plan.steps.len(), "step"),
            span(plan.estimate_seconds)
        ));
    }
    if !plan.replace.is_empty() {
        lines.push(format!("Instances: {}", some_of(&plan.replace, INSTANCES_SHOWN)));
    }
    lines.push(sentences([&verdict(plan), &plan.caveats.join(" ")]));
    lines
}

/// In our own words alone.
fn verdict(plan: &Plan) -> String {
    let count = |severity, noun| {
        counted(plan.findings.iter().filter(|finding| finding.severity == severity).count(), noun)
    };
    let unchecked = plan.findings.iter().any(|it| it.code == Code::NotRun);
    let unchecked = if unchecked { "Some checks did not run." } else { "" };
    let verdict = match plan.verdict {
        Verdict::Refused => format!("Refused: {}.", count(Severity::Blocker, "blocker")),
        Verdict::Ready => {
            format!("Ready, with {}. {unchecked}", count(Severity::Warning, "warning"))
        }
        Verdict::NothingToDo if plan.caveats.is_empty() => {
            format!("Nothing to do: already at the target. {unchecked}")
        }
        Verdict::NothingToDo => "Nothing to do, as far as can be seen.".to_owned(),
    };
    verdict.trim_end().to_owned()
}
