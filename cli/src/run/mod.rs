//! `noderoll run`: the engine in this process, with its record in the cluster.

mod confirm;
mod finish;
mod safety;

pub use finish::finish;
pub use safety::check_may_carry_on;

use crate::{
    connect::{Account, KubeconfigArgs, unusable},
    markdown::{Markdown, SummaryArgs},
    output::{Exit, Globals, Problem},
    plan::{
        self,
        source::{Source, require_cluster},
        target::TargetArgs,
    },
    rollouts::{
        site::InCluster,
        summary::{ID_SHOWN, Summary},
        watch::conclude,
    },
    signals::Signals,
    terminal::tell,
};
use confirm::Consent;
use jiff::Timestamp;
use noderoll_core::{
    GroupName,
    rollout::{Control, Overlap, Plan, Record, RolloutSpec, Step, Verdict},
    span,
};
use noderoll_engine::{
    foreground::{Earlier, Foreground},
    rollout::prove_access,
};
use std::time::Duration;

/// A plan that waited longer than this for an answer is made again.
const PLAN_KEEPS: Duration = Duration::from_secs(300);

/// Runs a rollout in this process, with your credentials and no stack
///
/// It shows the plan and asks. Its record lives in the cluster, so after a crash the same command
/// carries on, from any machine. Ctrl-C stops the rollout and puts its settings back.
#[derive(clap::Args)]
#[command(override_usage = crate::plan::target::usage("run"))]
#[command(after_help = "Examples:
  noderoll run --cluster shop --nodegroup workers --template-version 7
  noderoll run --cluster shop --cluster-version 1.34
  noderoll run --kubeconfig ./kops.yaml --asg nodes:12 --yes")]
pub struct Args {
    /// Do not ask. Needed where there is no terminal
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
    #[command(flatten)]
    summary: SummaryArgs,
    #[command(flatten)]
    target: TargetArgs,
}

/// One call of the command.
struct Run<'a> {
    spec: RolloutSpec,
    account: Account,
    source: Source,
    site: InCluster,
    consent: Consent,
    globals: &'a Globals,
}

enum Ending {
    /// It was refused, or had nothing to do.
    Plan(Box<Plan>),
    Rollout(Box<Record>),
}

pub async fn run(args: Args, globals: &Globals) -> Exit {
    let markdown = args.summary.open("run")?;
    let ending = async { Run::connect(&args, globals).await?.until_the_end().await };
    match ending.await.inspect_err(|problem| markdown.add_problem(problem, globals))? {
        Ending::Plan(plan) => plan::show(&plan, &markdown, globals),
        Ending::Rollout(record) => {
            summarise(&record, &markdown, globals);
            conclude(&record, globals)
        }
    }
}

impl<'a> Run<'a> {
    async fn connect(args: &Args, globals: &'a Globals) -> Result<Self, Problem> {
        let mut spec = args.target.spec()?;
        require_cluster(&spec)?;
        // The record is in the cluster, so it would be out of reach while the API is down.
        spec.roll.allow_control_plane_downtime = false;
        let (consent, account) = (Consent::new(args.yes)?, Account::open(globals).await?);
        let connection =
            args.kubeconfig.connect(&account, spec.cluster.as_deref(), globals).await?;
        let connection = connection.map_err(unusable)?;
        let (source, site) =
            (Source::live(&account, Ok(connection.clone())), InCluster::new(connection));
        prove_access(&*site.cluster).await?;
        Ok(Self { spec, account, source, site, consent, globals })
    }

    async fn until_the_end(&self) -> Result<Ending, Problem> {
        let (mut signals, mut groups) = (Signals::listen()?, self.spec.groups.clone());
        loop {
            let host = self.site.host(&self.account);
            let record = match signals.unless_received(self.earlier(&host, &groups)).await? {
                Some(Earlier::Ending(record)) => {
                    tell(&format!("Rollout {} is ending, and has to clean up first.", record.id));
                    let ended = finish(&self.site, &host, record, &mut signals).await?;
                    tell(&ended.reason().unwrap_or_default());
                    if signals.any_received() {
                        // The other rollout's success must not pass for this one's.
                        let message = "Interrupted. The rollout that you asked for did not begin.";
                        return Err(Problem::Failed(message.to_owned()));
                    }
                    continue;
                }
                Some(Earlier::Going(record, _)) => record,
                None => {
                    let plan = signals.unless_received(self.plan()).await?;
                    // A tag's groups are known only now, and another command may have begun meanwhile.
                    groups.extend(plan.steps.iter().flat_map(Step::groups).cloned());
                    if host.earlier(&self.spec, &groups).await?.is_some() {
                        continue;
                    } else if plan.verdict != Verdict::Ready {
                        return Ok(Ending::Plan(plan.into()));
                    }
                    let shown = Timestamp::now();
                    signals
                        .unless_received(self.consent.ask(plan::lines(&plan), "Start the rollout?"))
                        .await?;
                    if Timestamp::now() > shown + PLAN_KEEPS {
                        tell("The cluster may have changed since, so here is the plan again.");
                        continue;
                    }
                    host.open(&self.spec, &plan, &self.site.caller().await, self.globals.acts_on())
                        .await?
                }
            };
            return Ok(Ending::Rollout(Box::new(
                finish(&self.site, &host, record, &mut signals).await?,
            )));
        }
    }

    /// The open rollout that this call has to see to its end, once the user has agreed.
    async fn earlier(
        &self,
        host: &Foreground,
        groups: &[GroupName],
    ) -> Result<Option<Earlier>, Problem> {
        let Some(earlier) = host.earlier(&self.spec, groups).await? else { return Ok(None) };
        let (Earlier::Ending(record) | Earlier::Going(record, _)) = &earlier;
        check_may_carry_on(&self.site, record, &self.account).await?;
        let Earlier::Going(_, overlap) = &earlier else { return Ok(Some(earlier)) };
        let control = self.site.store.control(&record.id).await?;
        let lines = Summary::of(record, &control, Timestamp::now()).overview().collect();
        let difference = match overlap {
            Overlap::Same => {
                return self
                    .consent
                    .ask(lines, "This rollout is open. Carry on with it?")
                    .await
                    .map(|()| Some(earlier));
            }
            Overlap::OtherSettings => "other settings",
            Overlap::OtherGoal => "another target",
        };
        lines.iter().for_each(|line| tell(line));
        Err(Problem::Failed(format!(
            "Rollout {} is open on the same nodes, with {difference}. Carry on with the command that \
             began it, or end it with noderoll abort.",
            record.id.get(..ID_SHOWN).unwrap_or(&record.id)
        )))
    }

    async fn plan(&self) -> Result<Plan, Problem> {
        let mut plan = self.source.plan(&self.spec).await?;
        safety::add_refusals(&self.site, &mut plan).await?;
        Ok(plan)
    }
}

fn summarise(record: &Record, markdown: &Markdown, globals: &Globals) {
    let (now, (replaced, total)) = (Timestamp::now(), record.nodes());
    let status =
        record.outcome.as_ref().map(|outcome| outcome.status.to_string()).unwrap_or_default();
    let took = span(now.duration_since(record.created).as_secs().unsigned_abs());
    let headline = format!("{status} after {took}, with {replaced} of {total} nodes replaced.");
    markdown.add(
        &headline,
        &record.steps,
        Summary::of(record, &Control::default(), now).details(),
        globals,
    );
}
