//! `noderoll demo`: the real handlers, on a model of AWS and Kubernetes.

use crate::{
    meter::Meter,
    output::{Exit, Format, Globals},
    terminal::tell,
    virtual_time,
};
use noderoll_core::{Minor, counted, span};
use noderoll_ports::Clock;
use noderoll_sim::{
    stack::{Deployment, Function, Stack},
    world::{App, Managed, Settings, Timings, World},
};
use serde::Serialize;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

const GROUP: &str = "workers";
const FRAME: Duration = Duration::from_secs(5);
/// On a terminal, how long each frame stays.
const FRAME_SHOWN_FOR: Duration = Duration::from_millis(25);
const DAY: Duration = Duration::from_secs(86_400);

/// Shows a stack that rolls nodes and upgrades a cluster, with no AWS account
///
/// Creates the stack, updates it, shows an update that fails, and then takes the whole cluster up
/// three minors. The real functions run against a built-in model of AWS and Kubernetes, on a fast clock.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  noderoll demo\n  noderoll demo --output json")]
pub struct Args {}

#[derive(Default, Serialize)]
struct Summary {
    signals: Vec<Signal>,
    /// The stack's status after each deployment.
    stacks: Vec<String>,
    status_invocations_per_idle_day: usize,
}

#[derive(Serialize)]
struct Signal {
    status: String,
    reason: String,
    /// From EKS finishing to the signal arriving.
    lag_seconds: Option<f64>,
}

pub async fn run(_args: Args, globals: &Globals) -> Exit {
    let paced = globals.output == Format::Text;
    let summary = virtual_time::run(move || play(paced)).await?;
    let lags = summary.signals.iter().filter_map(|signal| signal.lag_seconds);
    let lines = [
        String::new(),
        format!(
            "The stack heard each result at most {:.1} s after EKS had it, which includes the \
             health check and a minute's bake.",
            lags.fold(0.0, f64::max)
        ),
        format!(
            "An idle day then cost {} of the status function.",
            counted(summary.status_invocations_per_idle_day, "call")
        ),
        "All of this ran on a model. README.md shows how to deploy it.".to_owned(),
    ];
    globals.print(&summary, lines);
    Ok(summary.stacks
        == ["CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE", "UPDATE_COMPLETE"])
}

async fn play(paced: bool) -> Summary {
    let world = World::new(Settings {
        version: Minor(31),
        timings: Timings { jitter: 0.2, ..Timings::default() },
        ..Settings::default()
    });
    world.add_template(GROUP, &[""; 4]);
    world.add_managed(Managed::new(GROUP, 3).template(GROUP, 1));
    world.add_usual_addons();
    world.add_app(App::deployment("web", 6).max_unavailable(1));
    let mut demo = Demo { stack: Stack::new(&world), paced, summary: Summary::default() };
    tell("A cluster on 1.31, whose node group workers has 3 nodes on template version 1.");

    heading("1. Create the stack. The first deploy rolls.", "EKSNodeGroupTemplateVersion=2");
    demo.deploy(json!({ "NodeGroups": GROUP, "LaunchTemplateVersion": "2" })).await;

    heading("2. Update it.", "EKSNodeGroupTemplateVersion=3");
    demo.deploy(json!({ "LaunchTemplateVersion": "3" })).await;

    heading(
        "3. Update it again, while someone deploys a pod that can never be evicted.",
        "EKSNodeGroupTemplateVersion=4",
    );
    let mistake = async {
        sleep(Duration::from_secs(5)).await;
        world.add_app(App::deployment("ledger", 1).recreate().min_available(1));
    };
    tokio::join!(demo.deploy(json!({ "LaunchTemplateVersion": "4" })), mistake);

    heading(
        "4. With a second replica of that pod, upgrade the whole cluster.",
        "ClusterVersion=1.34",
    );
    world.scale("ledger", 2);
    sleep(Duration::from_secs(60)).await;
    demo.deploy(json!({ "ClusterVersion": "1.34" })).await;

    let calls =
        || demo.stack.invocations().iter().filter(|call| call.function == Function::Status).count();
    sleep(Duration::from_secs(300)).await;
    let before = calls();
    sleep(DAY).await;
    Summary { status_invocations_per_idle_day: calls() - before, ..demo.summary }
}

fn heading(title: &str, parameter: &str) {
    tell("");
    tell(title);
    tell(&format!("  $ sam deploy --parameter-overrides {parameter}"));
}

struct Demo {
    stack: Stack,
    paced: bool,
    summary: Summary,
}

impl Demo {
    async fn deploy(&mut self, changes: Value) {
        let (world, started) = (self.stack.world(), self.stack.world().now());
        let Deployment { status, reason, signal, decided, .. } = tokio::select! {
            biased;
            deployment = self.stack.deploy(changes) => deployment,
            never = self.show_progress() => match never {},
        };
        let took = span(decided.duration_since(started).as_secs().unsigned_abs());
        tell(&format!("  {status} after {took}: {reason}"));
        let finished = world.updates().last().and_then(|update| update.finished);
        self.summary.stacks.push(status);
        self.summary.signals.extend(signal.map(|signal| Signal {
            lag_seconds:
                finished.map(|at| signal.at.duration_since(at).as_millis() as f64 / 1000.0),
            status: signal.status,
            reason: signal.reason,
        }));
    }

    async fn show_progress(&self) -> std::convert::Infallible {
        let mut meter = Meter::new();
        loop {
            let record = self.stack.open_records().pop();
            record.iter().for_each(|record| meter.show(record, self.stack.world().now()));
            // An upgrade of the cluster takes most of an hour, so it is played faster.
            sleep(if record.is_some_and(|it| it.standing.is_some()) { FRAME * 3 } else { FRAME })
                .await;
            if self.paced && meter.is_live() {
                // This holds the model's clock too, which is the point.
                std::thread::sleep(FRAME_SHOWN_FOR);
            }
        }
    }
}
