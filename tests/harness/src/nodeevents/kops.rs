//! A cluster of kops' shape: real Kubernetes, the model's instances, and the real functions.

use crate::{
    kubernetes::{Kubernetes, NodeSpec, Options, User},
    lambda::Function,
    model_server,
    process::eventually,
    stack::Ministack,
};
use anyhow::{Context, Result};
use aws_sdk_eventbridge::types::Target;
use noderoll_core::fleet::LifecycleAction;
use noderoll_quick::kops::{CLUSTER, WORKERS, kops_world};
use noderoll_sim::world::{Settings, World};
use serde_json::{Value, json};
use std::{
    process::Command,
    thread::{self, JoinHandle},
    time::Duration,
};
use tokio::{
    runtime,
    sync::oneshot,
    task::{LocalSet, spawn_local},
};

const SECRET: &str = "kubeconfig";

pub struct Kops {
    _status: Waker,
    pub world: World,
    pub kubernetes: Kubernetes,
    pub ministack: Ministack,
    /// Instance ids, which kops also uses as node names. None has joined yet.
    pub workers: Vec<String>,
    environment: Vec<(&'static str, String)>,
}

impl Kops {
    pub async fn start(workers: u32, options: Options) -> Result<Self> {
        let kubernetes = Kubernetes::start(options).await?;
        let ministack = Ministack::start(&[]).await?;
        let world = kops_world(Settings { kubernetes: false, ..Settings::real_time() }, workers);
        world.edit_timings(|timings| timings.spot_notice = Duration::from_secs(120));
        let model = model_server::start(world.cloud()).await?;
        store_secret(&ministack, SECRET, &kubernetes.kubeconfig_text(User::Noderoll)).await?;

        let environment = (ministack.bare_resources().await?.into_iter())
            .chain(model_server::environment(&model))
            .chain([("CLUSTER_NAME", CLUSTER), ("KUBECONFIG_SECRET", SECRET)]);
        let environment: Vec<_> = environment.map(|(name, text)| (name, text.to_owned())).collect();
        let status = wake_status(&ministack, environment.clone()).await?;
        let workers = world.running(WORKERS).into_iter().map(|machine| machine.id).collect();
        Ok(Self { world, kubernetes, ministack, workers, environment, _status: status })
    }

    pub async fn join(&self, instance: &str) -> Result<()> {
        self.kubernetes.add_node(NodeSpec::instance(instance, "us-east-1a", instance)).await
    }

    pub async fn function(&self, settings: &[(&str, &str)]) -> Result<Function> {
        let mut program = program("nodeevents", &self.environment)?;
        Function::start_command(program.envs(settings.iter().copied())).await
    }

    /// Auto Scaling begins to remove the instance, and its hook waits.
    pub async fn remove(&self, instance: &str) -> Result<LifecycleAction> {
        self.world.mark_unhealthy(instance);
        let waiting = || self.world.waiting_hooks().into_iter().find(|a| a.instance == instance);
        eventually("the hook to wait", async || Ok(waiting())).await
    }

    pub async fn node(&self, name: &str) -> Result<Value> {
        self.kubernetes.get("v1", "Node", "", name).await?.context("no such node")
    }
}

fn program(name: &str, environment: &[(&str, String)]) -> Result<Command> {
    let mut program = crate::lambda::program(name)?;
    program.envs(environment.iter().cloned());
    Ok(program)
}

/// Calls the real `status` once for each event that asks for it, as the stack's rule does.
async fn wake_status(
    ministack: &Ministack,
    environment: Vec<(&'static str, String)>,
) -> Result<Waker> {
    let sqs = aws_sdk_sqs::Client::new(&ministack.config());
    let url = sqs.create_queue().queue_name("wake").send().await?.queue_url.context("no URL")?;
    let events = aws_sdk_eventbridge::Client::new(&ministack.config());
    let pattern = json!({"detail-type": ["Work Waiting"]}).to_string();
    let rule = events.put_rule().name("wake").event_pattern(pattern).send().await?;
    let rule = rule.rule_arn.context("no ARN")?.replace(":events:", ":sqs:");
    let target = Target::builder().id("queue").arn(rule.replace("rule/", "")).build()?;
    events.put_targets().rule("wake").targets(target).send().await?;
    let config = ministack.config();
    let serve = async move || -> Result<()> {
        let sqs = aws_sdk_sqs::Client::new(&config);
        loop {
            let receive = sqs.receive_message().queue_url(&url).max_number_of_messages(10);
            let woken = receive.wait_time_seconds(1).visibility_timeout(3600).send().await?;
            for _ in woken.messages() {
                let mut program = program("status", &environment)?;
                spawn_local(async move {
                    let mut status = Function::start_command(&mut program).await?;
                    status.invoke(json!({}), Duration::from_secs(900)).await
                });
            }
        }
    };
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let (stop, stopped) = oneshot::channel();
    let thread = thread::spawn(move || {
        LocalSet::new().block_on(&runtime, async {
            tokio::select! {
                _ = stopped => {}
                Err(error) = serve() => eprintln!("status is no longer woken: {error:#}"),
            }
        });
    });
    Ok(Waker(Some((stop, thread))))
}

/// Dropping it ends every `status` that it started.
struct Waker(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Drop for Waker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Gives its ARN.
pub async fn store_secret(ministack: &Ministack, name: &str, text: &str) -> Result<String> {
    let request = reqwest::Client::builder().no_proxy().build()?.post(&ministack.url);
    let request = request
        .header("x-amz-target", "secretsmanager.CreateSecret")
        .header("content-type", "application/x-amz-json-1.1")
        .body(json!({"Name": name, "SecretString": text}).to_string());
    let created: Value = request.send().await?.error_for_status()?.json().await?;
    Ok(created["ARN"].as_str().context("no ARN")?.to_owned())
}

/// Invokes `nodeevents` with one batch, and gives the positions of the messages that failed.
pub async fn deliver(function: &mut Function, bodies: &[String]) -> Result<Vec<usize>> {
    let record = |(position, body): (usize, &String)| {
        let id = position.to_string();
        json!({"messageId": id, "body": body, "eventSource": "aws:sqs"})
    };
    let event = json!({"Records": bodies.iter().enumerate().map(record).collect::<Vec<_>>()});
    let response = function.invoke(event, Duration::from_secs(30)).await?;
    let failures = response["batchItemFailures"].as_array().context("no batchItemFailures")?;
    let position = |failure: &Value| failure["itemIdentifier"].as_str()?.parse().ok();
    let mut failed: Vec<usize> =
        failures.iter().map(position).collect::<Option<_>>().context("no id")?;
    failed.sort_unstable();
    Ok(failed)
}
