//! `noderoll drain`.

mod interrupt;

use crate::{
    duration::seconds,
    output::{Exit, Globals, Problem, finding_lines, tell},
};
use futures::{StreamExt, TryStreamExt, stream};
use interrupt::Interrupt;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    Properties, Waivers, counted,
    drain::{Edit, Job, Options, Report, Status, Verdict},
    kube::Kind,
    some_of,
};
use noderoll_engine::drain::{Drainer, Unfenced, undone};
use noderoll_kubernetes::{cluster::cluster, connect::Connection};
use noderoll_ports::{
    Call, Fence, OrAbsent, SystemClock,
    cluster::{Cluster, Query, Subject},
    retry_for,
};
use serde::Serialize;
use std::{
    collections::BTreeSet,
    num::NonZeroUsize,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

const PATIENCE: Duration = Duration::from_secs(5);
const CALLS_AT_ONCE: usize = 16;
const NAME_BYTES: usize = 253;

/// Cordons nodes and evicts their pods, as fast as disruption budgets allow
///
/// The nodes stay cordoned, however it ends. Running it again carries on.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  noderoll drain ip-10-0-1-7.ec2.internal --timeout 5m")]
pub struct Args {
    #[arg(value_name = "NODE", required = true, value_parser = node_name)]
    nodes: Vec<String>,
    /// In place of KUBECONFIG and ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// In place of the kubeconfig's current context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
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
        let given = serde_json::json!({"Waive": self.waive});
        let waivers = Properties::read(&given, &["Waive"]).and_then(|it| Waivers::read(&it));
        Ok(Options {
            timeout_seconds: self.timeout,
            force: self.force,
            move_single_replicas: self.move_single_replicas,
            keep_bare_pods: self.bare_pods == Handling::Wait,
            keep_empty_dir_pods: self.empty_dir_pods == Handling::Wait,
            volume_wait_seconds: self.volume_wait,
            delete_broken_pods: false,
            waivers: waivers.map_err(|error| Problem::BadInput(error.0))?,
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

pub async fn run(mut args: Args, globals: &Globals) -> Exit {
    let started = Instant::now();
    if globals.profile.is_some() {
        let problem = "drain takes its credentials from the kubeconfig, so --profile would do nothing. Pass --context, or set AWS_PROFILE.";
        return Err(Problem::BadInput(problem.to_owned()));
    }
    let options = args.options()?;
    let mut seen = BTreeSet::new();
    args.nodes.retain(|node| seen.insert(node.clone()));
    let connection = Connection::like_kubectl(args.kubeconfig.as_deref(), args.context.as_deref());
    let cluster = cluster(connection.map_err(|error| Problem::BadInput(error.message))?);
    cordon_all(&*cluster, &args.nodes).await?;

    let drainer = Drainer::new(cluster, Arc::new(SystemClock));
    let interrupt = Interrupt::default();
    let interrupted = interrupt.listen().map_err(|error| Problem::Failed(error.to_string()))?;
    let drains = stream::iter(&args.nodes).map(|node| drain(&drainer, node, &options, &interrupt));
    let mut nodes: Vec<Report> = tokio::select! {
        reports = drains.buffer_unordered(args.parallel.get()).try_collect() => reports?,
        () = interrupted => return Err(clean_up(&drainer, &args.nodes).await),
    };
    nodes.sort_by_key(|report| args.nodes.iter().position(|node| *node == report.node));

    let is_done = nodes.iter().all(Report::is_done);
    let lines: Vec<_> = nodes.iter().flat_map(lines).collect();
    let outcome = if is_done { Verdict::Drained } else { Verdict::Blocked };
    globals.print(&Document { outcome, seconds: started.elapsed().as_secs_f64(), nodes }, lines);
    Ok(is_done)
}

/// All before any eviction, so that no pod moves to a node that is next.
async fn cordon_all(cluster: &dyn Cluster, nodes: &[String]) -> Result<(), Problem> {
    let missing = async |node: &String| -> Call<Option<String>> {
        let query = Query::all(Kind::Node).named(node);
        let found = retry_for(PATIENCE, || cluster.list(&query)).await?;
        Ok(found.is_empty().then(|| node.clone()))
    };
    let missing: Vec<_> =
        stream::iter(nodes).map(missing).buffered(CALLS_AT_ONCE).try_collect().await?;
    if missing.iter().any(Option::is_some) {
        return Err(Problem::Failed(format!(
            "The cluster has no node named {}. Nothing was changed. See kubectl get nodes.",
            some_of(missing.iter().flatten(), 5)
        )));
    }
    let edit = Edit { cordon: Some(true), ..Edit::default() };
    let cordon = async |node: &String| {
        retry_for(PATIENCE, || cluster.edit(Subject::Node(node), &edit)).await.or_absent().map(drop)
    };
    Ok(stream::iter(nodes).map(cordon).buffered(CALLS_AT_ONCE).try_collect().await?)
}

async fn drain(
    drainer: &Drainer,
    node: &str,
    options: &Options,
    fence: &dyn Fence,
) -> Result<Report, Problem> {
    let deadline = Timestamp::now() + SignedDuration::from_secs(options.timeout_seconds.into());
    let job = Job { node: node.to_owned(), deadline, node_ends: false, options: options.clone() };
    let last_told = Mutex::new(None);
    let progress = |status: &Status| {
        let Ok(mut last) = last_told.lock() else { return };
        let is_new = status.blocker.is_some() && Some(&status.blocker) != last.as_ref();
        if is_new || last.is_none() {
            let blocker = status.blocker.as_ref().map(|text| format!(" Waiting for {text}"));
            let left = counted(status.pods_left, "pod");
            tell(&format!("{node}: {left} to go.{}", blocker.unwrap_or_default()));
            *last = Some(status.blocker.clone());
        }
    };
    drainer.drain(&job, fence, &progress).await.map_err(|e| Problem::Failed(e.to_string()))
}

async fn clean_up(drainer: &Drainer, nodes: &[String]) -> Problem {
    let undo = async |node: &String| {
        let finding = drainer.undo_moves(Some(node), &Unfenced).await.ok().and_then(undone);
        finding.into_iter().for_each(|finding| tell(&format!("{node}: {finding}")));
    };
    stream::iter(nodes).for_each_concurrent(CALLS_AT_ONCE, undo).await;
    let advice = "The nodes stay cordoned: run this again to carry on, or kubectl uncordon them.";
    Problem::Failed(format!("Interrupted. {advice}"))
}

fn lines(report: &Report) -> Vec<String> {
    let headline = match report.verdict {
        Verdict::Blocked => format!("Node {} was not drained, and stays cordoned.", report.node),
        _ => report.reason(),
    };
    [headline].into_iter().chain(finding_lines(&report.findings)).collect()
}

/// Also takes what `kubectl get nodes -o name` prints.
fn node_name(text: &str) -> Result<String, String> {
    let name = text.strip_prefix("node/").unwrap_or(text);
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    match !name.is_empty() && name.len() <= NAME_BYTES && name.chars().all(is_allowed) {
        true => Ok(name.to_owned()),
        false => Err("a node's name has only lower-case letters, digits, - and .".to_owned()),
    }
}

fn timeout(text: &str) -> Result<u32, String> {
    let needed = || "every drain has a deadline: give at least 1s".to_owned();
    Some(seconds(text)?).filter(|seconds| *seconds > 0).ok_or_else(needed)
}
