//! `noderoll rehearse`: the real engine on a copy of a cluster, in virtual time.

mod caveats;
mod copy;
mod floor;
mod play;
mod rehearsal;
mod scenario;
mod show;

use crate::{
    output::{Exit, Globals, Problem},
    plan::{
        source::{Source, SourceArgs},
        target::TargetArgs,
    },
    report,
    snapshot::capture::{Purpose, capture},
    virtual_time,
};
use noderoll_core::{
    GroupName,
    preflight::{Mode, Outlook, Policy},
    rollout::RolloutSpec,
};
use noderoll_files::Snapshot;
use noderoll_ports::OrAbsent;
use scenario::Scenario;
use std::{path::PathBuf, sync::Arc};

/// Tries a rollout on a copy of the cluster, in virtual time. Changes nothing
///
/// Runs the same code as the stack, against a model of AWS and Kubernetes. Says how the rollout
/// would end, how long it would take, how low each workload would drop, and where it would stall.
#[derive(clap::Args)]
#[command(override_usage = crate::plan::target::usage("rehearse"))]
#[command(after_help = "Examples:
  noderoll rehearse --cluster shop --nodegroup workers --template-version 7
  noderoll rehearse --asg workers --snapshot ./shop --report rollout.html
  noderoll rehearse --asg workers --snapshot ./shop --what-if bad-image
  noderoll rehearse --asg workers --snapshot ./shop --preflight warn")]
pub struct Args {
    /// Also write a self-contained page with a timeline of every node
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    scenario: Scenario,
}

pub async fn run(args: Args, globals: &Globals) -> Exit {
    let Args { report, target, source, scenario } = args;
    scenario.check().map_err(Problem::BadInput)?;
    let mut spec = RolloutSpec { times: scenario.given_times(), ..target.spec()? };
    let snapshot = snapshot(&source, &mut spec, globals).await?;
    // The model answers every call, so only the snapshot can say which checks had no input.
    let mut plan = Source::of(&snapshot).plan(&spec).await?;
    plan.findings.extend(snapshot.remarks.iter().cloned());
    if !spec.preflight.runs_checks() {
        // The model needs what the checks learn, even where their findings are not wanted.
        let preflight = Policy { mode: Mode::Warn, ..spec.preflight.clone() };
        let checked =
            Source::of(&snapshot).plan(&RolloutSpec { preflight, ..spec.clone() }).await?;
        plan.outlook = Outlook { annotated: plan.outlook.annotated, ..checked.outlook };
    }
    let played = virtual_time::run(move || play::play(snapshot, spec, plan, scenario));
    let rehearsal = played.await??;
    if let Some(path) = &report {
        report::write(path, &show::page(&rehearsal))?;
    }
    globals.print(&rehearsal, show::lines(&rehearsal, report.as_deref()));
    Ok(rehearsal.outcome == rehearsal::Ending::Succeeded)
}

async fn snapshot(
    source: &SourceArgs,
    spec: &mut RolloutSpec,
    globals: &Globals,
) -> Result<Arc<Snapshot>, Problem> {
    if let Some(snapshot) = source.load(spec, globals)? {
        return Ok(snapshot);
    }
    let live = source.open(spec, globals).await?;
    let named = spec.groups.iter().filter(|group| matches!(group, GroupName::SelfManaged(_)));
    let mut groups: Vec<String> = named.map(|group| group.name().to_owned()).collect();
    // An empty destination has no node to be found by.
    if let Some(name) = spec.move_to.as_ref().map(|it| it.name()) {
        groups.extend(live.cloud.scaling.group(name).await.or_absent()?.map(|group| group.name));
    }
    if let Some(tag) = &spec.tag {
        let tagged = live.cloud.scaling.groups_tagged(&tag.key, tag.value.as_deref()).await?;
        groups.extend(tagged.into_iter().map(|group| group.name));
    }
    let purpose = if spec.upgrade.is_asked() { Purpose::Upgrade } else { Purpose::Groups };
    Ok(Arc::new(capture(live, spec.cluster.as_deref(), &groups, purpose).await?))
}
