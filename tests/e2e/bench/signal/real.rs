//! The same lag with the `status` binary over HTTP. Short invocations make many hand-overs.

use anyhow::{Context, Result};
use futures::future::try_join;
use noderoll_aws::stack::DynamoTable;
use noderoll_core::{
    GroupName, Secret, Target, TemplateVersion,
    rollout::{Record, RolloutSpec, Waiter, kubernetes_not_checked},
};
use noderoll_engine::rollout::{
    prepare,
    store::{OPEN, Store},
};
use noderoll_harness::{
    lambda::{Function, Inbox},
    model_server,
    process::eventually,
    stack::Ministack,
};
use noderoll_ports::Clock;
use noderoll_sim::world::{Managed, Script, Settings, World};
use serde_json::json;
use std::{sync::Arc, time::Duration};
use tokio::time::sleep;

const ROLLOUTS: u32 = 20;
const STEP: Duration = Duration::from_millis(2300);
/// A worker stops after three quarters of this.
const INVOCATION: Duration = Duration::from_secs(12);

pub struct Measured {
    pub lags: Vec<f64>,
    pub hand_overs: u32,
    pub peak_megabytes: f64,
}

#[tokio::main]
pub async fn run() -> Result<Measured> {
    let (ministack, inbox) = (Ministack::start(&[]).await?, Inbox::start().await?);
    let world = World::new(Settings::real_time());
    let model_url = model_server::start(world.cloud()).await?;
    let environment =
        [&ministack.bare_resources().await?[..], &model_server::environment(&model_url)].concat();
    let table = DynamoTable::new(&ministack.config(), "rollouts".to_owned());
    let store = Store::new(Arc::new(table), world.clock(), "benchmark".to_owned());
    world.add_template("workers", &["", ""]);
    for number in 0..ROLLOUTS {
        let name = format!("group{number}");
        world.add_managed(Managed::new(&name, 2).template("workers", 1));
        world.script_update(&name, Script::stall_after(1, STEP * number));
        let spec = RolloutSpec {
            cluster: Some(world.cluster_name()),
            groups: vec![GroupName::Managed(name.clone())],
            target: Target {
                template_version: Some(TemplateVersion::Number(2)),
                ..Target::default()
            },
            ..RolloutSpec::default()
        };
        let mut plan = prepare(&world.cloud(), None, &spec).await?;
        // As with ClusterAccess=none.
        plan.note_unseen_cluster(kubernetes_not_checked(), true);
        let wait = (Waiter::Condition(Secret::new(inbox.url(&name))), Some(3600));
        let record = Record::new(name.clone(), name.clone(), world.now(), spec, &plan, wait);
        store.write((OPEN, &name), &record, None).await?;
    }

    // Two execution environments take turns, each arriving while the other still works.
    let take_turns = async |delay: Duration| {
        let (mut function, mut turns) = (Function::start("status", &environment).await?, 0);
        sleep(delay).await;
        while !store.open_records().await?.is_empty() {
            function.invoke(json!({}), INVOCATION).await?;
            turns += 1;
        }
        anyhow::Ok((turns, function.process.peak_megabytes()?))
    };
    let (first, second) =
        try_join(take_turns(Duration::ZERO), take_turns(INVOCATION * 3 / 8)).await?;

    let mut lags = Vec::new();
    for update in world.updates() {
        let arrived =
            eventually("the signal", async || Ok(inbox.first_arrival(&update.group))).await?;
        lags.push(
            arrived.duration_since(update.finished.context("EKS never finished")?).as_secs_f64(),
        );
    }
    Ok(Measured { lags, hand_overs: first.0 + second.0 - 1, peak_megabytes: first.1.max(second.1) })
}
