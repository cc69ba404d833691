//! `noderoll drain`.

mod interrupt;
mod nodes;

use crate::{
    connect::KubeconfigArgs,
    duration::seconds,
    meter::giving_up,
    output::{Exit, Globals, Problem, finding_lines},
    signals::Signals,
    terminal::tell,
};
use clap::builder::NonEmptyStringValueParser;
use futures::{StreamExt, TryStreamExt, stream};
use interrupt::Interrupt;
use jiff::Timestamp;
use noderoll_core::{
    Properties, Waivers, after, counted,
    drain::{Edit, Job, Options, Preview, Report, Status, Verdict},
};
use noderoll_engine::drain::{Drainer, MovesOff, Unfenced, undone};
use noderoll_kubernetes::cluster::KubeCluster;
use noderoll_ports::{
    Call, Fence, OrAbsent, SystemClock,
    cluster::{Cluster, Subject},
    retry_for,
};
use nodes::NodeArgs;
use serde::Serialize;
use serde_json::json;
use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

const PATIENCE: Duration = Duration::from_secs(5);
const CALLS_AT_ONCE: usize = 16;

/// Cordons nodes and evicts their pods, as fast as disruption budgets allow
///
/// The nodes stay cordoned, however it ends. Running it again carries on.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  noderoll drain ip-10-0-1-7.ec2.internal --timeout 5m
  noderoll drain --cluster shop --nodegroup workers --dry-run")]
pub struct Args {
    #[command(flatten)]
    nodes: NodeArgs,
    /// Reach this EKS cluster with your AWS credentials, in place of the kubeconfig's
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["kubeconfig", "context"])]
    cluster: Option<String>,
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
    /// List the pods that would go, and what holds any of them now. Changes nothing
    #[arg(long)]
    dry_run: bool,
    /// For each node, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = timeout)]
    timeout: u32,
    /// At the timeout, delete the pods that are left, against their budgets
    #[arg(long)]
    force: bool,
    /// Start a single-replica Deployment's new pod before its old one goes
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    move_single_replicas: bool,
    /// What to do with pods that no controller would start again
    #[arg(long, value_enum, default_value_t = Handling::Wait)]
    bare_pods: Handling,
    /// What to do with pods whose emptyDir data would be lost
    #[arg(long, value_enum, default_value_t = Handling::Evict)]
    empty_dir_pods: Handling,
    /// Let a pod go that the drain would keep, as its report says. Repeat for several
    #[arg(long, value_name = "CODE[:OBJECT]")]
    waive: Vec<String>,
    /// How long to wait for volumes to detach
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = seconds)]
    volume_wait: u32,
    /// How many nodes to drain at once. All are cordoned first
    #[arg(long, value_name = "COUNT", default_value = "10")]
    parallel: NonZeroUsize,
}

impl Args {
    fn options(&self) -> Result<Options, Problem> {
        let given = json!({"Waive": self.waive});
        let waivers = Properties::read(&given, &["Waive"]).and_then(|it| Waivers::read(&it));
        Ok(Options {
            timeout_seconds: self.timeout,
            force: self.force,
            move_single_replicas: self.move_single_replicas,
            keep_bare_pods: self.bare_pods == Handling::Wait,
            keep_empty_dir_pods: self.empty_dir_pods == Handling::Wait,
            volume_wait_seconds: self.volume_wait,
            waivers: waivers.map_err(|error| Problem::BadInput(error.0))?,
            ..Options::default()
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Handling {
    Evict,
    Wait,
}

#[derive(Serialize)]
struct Document {
    outcome: Verdict,
    seconds: f64,
    nodes: Vec<Report>,
}

pub async fn run(args: Args, globals: &Globals) -> Exit {
    let started = Instant::now();
    if globals.profile.is_some() && args.cluster.is_none() {
        let problem = "drain takes its credentials from the kubeconfig, so --profile would do nothing. Pass --cluster or --context, or set AWS_PROFILE.";
        return Err(Problem::BadInput(problem.to_owned()));
    }
    let (options, mut signals) = (args.options()?, Signals::listen()?);
    let (connection, place) = signals
        .unless_received(args.kubeconfig.connect_alone(args.cluster.as_deref(), globals))
        .await?;
    globals.announce(place);
    let cluster = Arc::new(KubeCluster::new(connection));
    let names = signals.unless_received(args.nodes.find(&cluster)).await?;
    let drainer = Drainer::new(cluster, Arc::new(SystemClock));
    if args.dry_run {
        return signals.unless_received(preview(&drainer, &names, &options, globals)).await;
    }

    let (interrupt, mut ended) = (Interrupt::default(), Vec::new());
    let work = async {
        cordon_all(drainer.cluster(), &names).await?;
        let drains = stream::iter(&names).map(|node| drain(&drainer, node, &options, &interrupt));
        let mut reports = drains.buffer_unordered(args.parallel.get());
        while let Some(report) = reports.try_next().await? {
            ended.push(report);
        }
        Ok::<_, Problem>(())
    };
    let is_interrupted = tokio::select! {
        done = work => done.map(|()| false)?,
        () = interrupt.wait(signals) => true,
    };
    if is_interrupted {
        clean_up(&drainer, &names).await;
    }
    let report = |node: &String| {
        let unfinished =
            || Report { node: node.clone(), verdict: Verdict::Interrupted, ..Report::default() };
        ended.iter().find(|report| report.node == *node).cloned().unwrap_or_else(unfinished)
    };
    let nodes: Vec<Report> = names.iter().map(report).collect();
    let outcome = match nodes.iter().all(Report::is_done) {
        true => Verdict::Drained,
        false if is_interrupted => Verdict::Interrupted,
        false => Verdict::Blocked,
    };
    let lines: Vec<_> = nodes.iter().flat_map(lines).collect();
    globals.print(&Document { outcome, seconds: started.elapsed().as_secs_f64(), nodes }, lines);
    Ok(outcome == Verdict::Drained)
}

async fn preview(
    drainer: &Drainer,
    names: &[String],
    options: &Options,
    globals: &Globals,
) -> Exit {
    let one = async |node: &String| drainer.preview(&job(node, options)).await;
    let nodes: Vec<Preview> =
        stream::iter(names).map(one).buffered(CALLS_AT_ONCE).try_collect().await?;
    let lines = nodes.iter().flat_map(|Preview { node, pods, findings }| {
        let headline = format!(
            "Node {node} would be cordoned, and {} would leave it.",
            counted(pods.len(), "pod")
        );
        [headline]
            .into_iter()
            .chain(pods.iter().map(|pod| format!("  {pod}")))
            .chain(finding_lines(findings))
    });
    let document = json!({"outcome": "dry-run", "nodes": nodes});
    globals.print(&document, lines.chain(["Nothing was changed.".to_owned()]));
    Ok(nodes.iter().all(|it| it.findings.is_empty()))
}

fn job(node: &str, options: &Options) -> Job {
    let deadline = after(Timestamp::now(), options.timeout_seconds);
    Job { node: node.to_owned(), deadline, node_ends: false, options: options.clone() }
}

/// All before any eviction, so that no pod moves to a node that is next.
async fn cordon_all(cluster: &dyn Cluster, nodes: &[String]) -> Call<()> {
    let edit = Edit { cordon: Some(true), ..Edit::default() };
    let cordon = async |node: &String| {
        retry_for(PATIENCE, || cluster.edit(Subject::Node(node), &edit)).await.or_absent().map(drop)
    };
    stream::iter(nodes).map(cordon).buffered(CALLS_AT_ONCE).try_collect().await
}

async fn drain(
    drainer: &Drainer,
    node: &str,
    options: &Options,
    fence: &dyn Fence,
) -> Result<Report, Problem> {
    let (job, last_told) = (job(node, options), Mutex::new(None));
    let limit = giving_up(job.deadline, options.force);
    let progress = |status: &Status| {
        let Ok(mut last) = last_told.lock() else { return };
        let is_new = status.blocker.is_some() && Some(&status.blocker) != last.as_ref();
        if is_new || last.is_none() {
            let blocker =
                status.blocker.as_ref().map(|text| format!(" Waiting for {text} {limit}"));
            let left = counted(status.pods_left, "pod");
            tell(&format!("{node}: {left} to go.{}", blocker.unwrap_or_default()));
            *last = Some(status.blocker.clone());
        }
    };
    drainer.drain(&job, fence, &progress).await.map_err(|e| Problem::Failed(e.to_string()))
}

async fn clean_up(drainer: &Drainer, nodes: &[String]) {
    let undo = async |node: &String| {
        let finding =
            drainer.undo_moves(MovesOff::Node(node), &Unfenced).await.ok().and_then(undone);
        finding.into_iter().for_each(|finding| tell(&format!("{node}: {finding}")));
    };
    stream::iter(nodes).for_each_concurrent(CALLS_AT_ONCE, undo).await;
    tell(
        "Interrupted. The nodes stay cordoned: run this again to carry on, or kubectl uncordon them.",
    );
}

fn lines(report: &Report) -> Vec<String> {
    let headline = match report.verdict {
        Verdict::Blocked => format!("Node {} was not drained, and stays cordoned.", report.node),
        _ => report.reason(),
    };
    [headline].into_iter().chain(finding_lines(&report.findings)).collect()
}

fn timeout(text: &str) -> Result<u32, String> {
    let needed = || "every drain has a deadline: give at least 1s".to_owned();
    Some(seconds(text)?).filter(|seconds| *seconds > 0).ok_or_else(needed)
}
