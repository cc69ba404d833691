//! The `status` binary checking and rolling large clusters, with everything served over HTTP.

mod api;

use anyhow::{Context, Result, ensure};
use noderoll_aws::stack::DynamoTable;
use noderoll_core::{
    Code, GroupName, Target, TemplateVersion,
    rollout::{Record, RolloutSpec},
};
use noderoll_engine::rollout::store::{DONE, OPEN, Store};
use noderoll_harness::{
    lambda::Function,
    model_server,
    nodeevents::store_secret,
    process::{binary, command, serve},
    stack::{Ministack, template_as_json},
};
use noderoll_ports::Clock;
use noderoll_sim::world::{App, Group, Settings, World};
use serde_json::json;
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

/// Groups, each with its own rollout, and the nodes in each.
const SCENARIOS: [(u32, u32); 3] = [(1, 500), (50, 10), (1, 5000)];
const PODS_PER_NODE: u32 = 30;
const INVOCATION: Duration = Duration::from_secs(900);
const LAMBDAS_OPEN_FILES: &str = "--nofile=1024";

const MEGABYTES_PER_CORE: f64 = 1769.0;
/// At most: marking, retiring and terminating, each with its intent, its write guard and its result.
const RECORD_WRITES_PER_NODE: f64 = 9.0;
/// us-east-1's prices for x86 Lambda and on-demand DynamoDB.
const DOLLARS_PER_GB_SECOND: f64 = 0.000_016_666_7;
const DOLLARS_PER_KB_WRITTEN: f64 = 0.625e-6;
const DOLLARS_PER_READ: f64 = 0.125e-6;

pub fn run() -> Result<()> {
    println!(
        "{PODS_PER_NODE} pods of 5 KB on each node, and a budget for every {PODS_PER_NODE} pods"
    );
    println!(
        "rollouts  nodes  peak MB  record KB  AWS calls/node  Kubernetes calls/node  CPU s  wall s  on AWS: minutes  dollars"
    );
    SCENARIOS.into_iter().try_for_each(|(groups, nodes)| measure(groups, nodes))
}

fn scene(groups: u32, nodes: u32) -> World {
    let world = World::new(Settings::real_time());
    world.add_template("pool", &["ami-1", "ami-2"]);
    for group in 0..groups {
        world.add_group(Group::new(&format!("pool{group}"), nodes).template("pool", 1));
    }
    for app in 0..groups * nodes {
        world.add_app(
            App::deployment(&format!("app{app}"), PODS_PER_NODE).max_unavailable(PODS_PER_NODE / 3),
        );
    }
    world
}

#[tokio::main]
async fn measure(groups: u32, nodes: u32) -> Result<()> {
    let (ministack, world) = (Ministack::start(&[]).await?, scene(groups, nodes));
    let (aws, kubernetes) =
        (model_server::start(world.cloud()).await?, serve(api::router(world.cluster())).await?);
    let environment =
        [&ministack.bare_resources().await?[..], &model_server::environment(&aws)].concat();
    let kubeconfig = json!({
        "clusters": [{"name": "model", "cluster": {"server": kubernetes}}],
        "users": [{"name": "model", "user": {"token": "model"}}],
        "contexts": [{"name": "model", "context": {"cluster": "model", "user": "model"}}],
    });
    let secret = store_secret(&ministack, "kubeconfig", &kubeconfig.to_string()).await?;
    let table = DynamoTable::new(&ministack.config(), "rollouts".to_owned());
    let store = Store::for_this_process(Arc::new(table), world.clock());
    for name in (0..groups).map(|group| format!("pool{group}")) {
        let spec = RolloutSpec {
            kubeconfig_secret: Some(secret.clone()),
            groups: vec![GroupName::SelfManaged(name.clone())],
            target: Target {
                template_version: Some(TemplateVersion::Number(2)),
                ..Target::default()
            },
            ..RolloutSpec::default()
        };
        store
            .write(
                (OPEN, &name),
                &Record::unplanned(name.clone(), "benchmark", world.now(), spec),
                None,
            )
            .await?;
    }

    let mut limited = command("prlimit");
    limited
        .arg(LAMBDAS_OPEN_FILES)
        .arg(binary("bootstrap")?)
        .envs(environment)
        .env(noderoll_harness::lambda::FUNCTION_VARIABLE, "status");
    let (mut status, started, mut record_bytes) =
        (Function::start_command(&mut limited).await?, Instant::now(), 0);
    let roll = async {
        while !store.open_records().await?.is_empty() {
            status.invoke(json!({}), INVOCATION).await?;
        }
        anyhow::Ok(())
    };
    let weigh_records = async {
        while let Ok(open) = store.open_records().await {
            record_bytes = open
                .iter()
                .map(|record| json!(record).to_string().len())
                .fold(record_bytes, usize::max);
            sleep(Duration::from_secs(2)).await;
        }
    };
    tokio::select! {
        rolled = roll => rolled?,
        () = weigh_records => anyhow::bail!("the table stopped answering"),
    }
    let (wall, cpu) = (started.elapsed().as_secs_f64(), status.process.cpu_seconds()?);

    let mut estimate = 0;
    let closed = store.read_all::<Record>(DONE).await?;
    ensure!(closed.len() >= groups as usize, "only {} rollouts were closed", closed.len());
    for record in closed.into_iter().map(|it| it.value) {
        let outcome = record.outcome.context("no outcome")?;
        ensure!(
            outcome.is_success() && record.findings.iter().all(|it| it.code != Code::NotRun),
            "{outcome:?}\n{}",
            status.process.log()
        );
        estimate = record.steps.iter().map(|step| step.estimate_seconds).fold(estimate, u64::max);
    }
    let running = world.machines().into_iter().filter(|it| it.is_running());
    let renewed = running.filter(|it| it.template_version() == Some(2)).count();
    ensure!(renewed == (groups * nodes) as usize, "only {renewed} nodes are new");
    ensure!(world.account().harms().is_empty(), "{:?}", world.account().harms());
    let per_node = |aws: bool| {
        let calls =
            world.call_counts().into_iter().filter(|(action, _)| action.contains(':') == aws);
        calls.map(|(_, count)| count).sum::<u64>() as f64 / f64::from(groups * nodes)
    };
    let template = template_as_json("template.yaml")?;
    let memory = &template["Resources"]["StatusFunction"]["Properties"]["MemorySize"];
    let megabytes = memory.as_f64().context("status has no MemorySize")?;
    // Real nodes boot slowly, and Lambda gives CPU in proportion to memory. The slower sets the bill.
    let seconds = (estimate as f64).max(cpu * MEGABYTES_PER_CORE / megabytes);
    let kilobytes = record_bytes as f64 / 1000.0;
    let per_write = kilobytes.ceil() * DOLLARS_PER_KB_WRITTEN;
    // A renewal every 8 s, and a look for a pause every 2 s.
    let table_per_second = f64::from(groups) * (per_write / 8.0 + DOLLARS_PER_READ / 2.0);
    let dollars = seconds * (megabytes / 1024.0 * DOLLARS_PER_GB_SECOND + table_per_second)
        + f64::from(groups * nodes) * RECORD_WRITES_PER_NODE * per_write;
    println!(
        "{groups:>8}{:>7}{:>9.0}{kilobytes:>11.1}{:>16.1}{:>23.1}{cpu:>7.1}{wall:>8.0}{:>17.0}{dollars:>9.3}",
        groups * nodes,
        status.process.peak_megabytes()?,
        per_node(true),
        per_node(false),
        seconds / 60.0,
    );
    Ok(())
}
