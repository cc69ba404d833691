//! One stack from `template.yaml`. Only the packaging is swapped, from image to zip.

use super::{
    Ministack,
    template::{packager, run_packager},
};
use crate::{
    call_log,
    cli::{self, Ran},
    model_server,
    process::{Process, binary, command, eventually, repository, tool},
};
use anyhow::{Context, Result, ensure};
use aws_sdk_cloudformation::{Client, types::StackEvent};
use jiff::Timestamp;
use noderoll_aws::stack::CloudFormation;
use noderoll_ports::cloud::Cloud;
use std::{collections::BTreeMap, process::Command};
use tempfile::TempDir;

/// From `samconfig.toml`.
const NAME: &str = "noderoll";

pub struct DeployedStack {
    pub ministack: Ministack,
    /// Serves EKS, Auto Scaling, EC2 and the load balancers.
    pub model_url: String,
    client: Client,
    folder: TempDir,
}

#[derive(Debug)]
pub struct Deployed {
    pub status: String,
    /// The reasons of this deployment's failed resources.
    pub failures: String,
    /// When CloudFormation called the stack complete, or began to roll it back.
    pub decided: Timestamp,
    pub sam_output: String,
}

impl DeployedStack {
    /// Nothing is deployed yet.
    pub async fn start(cloud: Cloud) -> Result<Self> {
        let model_url = model_server::start(cloud).await?;
        let ministack = Ministack::start(&model_server::environment(&model_url)).await?;
        let folder = tempfile::tempdir()?;
        std::fs::copy(repository().join("samconfig.toml"), folder.path().join("samconfig.toml"))?;
        let stack = Self { client: Client::new(&ministack.config()), ministack, model_url, folder };
        stack.use_checkout().await.map(|()| stack)
    }

    /// The next deploy takes the template and the program of this checkout.
    pub async fn use_checkout(&self) -> Result<()> {
        let mut packager = packager("template.yaml")?;
        packager.arg("--program").arg(binary("bootstrap")?);
        self.package(packager).await
    }

    /// The next deploy takes the release that `scripts/check-release upgrade` has built.
    pub async fn use_release(&self) -> Result<()> {
        let (released, mut packager) =
            (repository().join("target/format-1"), command(tool("python")?));
        packager.args(
            ["tests/tools/package.py", "template.yaml"].map(|it| released.join("source").join(it)),
        );
        packager.arg("--binaries").arg(released.join("debug"));
        self.package(packager).await
    }

    async fn package(&self, mut packager: Command) -> Result<()> {
        packager.env("AWS_ENDPOINT_URL", &self.ministack.url);
        let template = tokio::task::spawn_blocking(move || run_packager(&mut packager)).await??;
        Ok(std::fs::write(self.folder.path().join("template.json"), template.to_string())?)
    }

    /// Runs `sam deploy` to its end. A parameter left out keeps its value.
    pub async fn deploy(&self, parameters: &[(&str, &str)]) -> Result<Deployed> {
        self.deploy_with(&[], parameters).await
    }

    pub async fn deploy_with(
        &self,
        flags: &[&str],
        parameters: &[(&str, &str)],
    ) -> Result<Deployed> {
        self.sam_deploy(parameters.iter().map(|(name, value)| format!("{name}=\"{value}\"")), flags)
            .await
    }

    pub async fn deploy_file(&self, yaml: &str) -> Result<Deployed> {
        std::fs::write(self.folder.path().join("parameters.yaml"), yaml)?;
        self.sam_deploy(["file://parameters.yaml".to_owned()], &[]).await
    }

    /// From the next deploy on, each link hands on at the first tick after its request.
    pub fn shorten_links(&self) -> Result<()> {
        let path = self.folder.path().join("template.json");
        let template = std::fs::read_to_string(&path)?;
        Ok(std::fs::write(path, template.replace("\"HandOnSeconds\":3000", "\"HandOnSeconds\":1"))?)
    }

    /// When CloudFormation last finished an update of this resource.
    pub async fn updated(&self, logical_id: &str) -> Result<Timestamp> {
        let is_update = |event: &&StackEvent| {
            event.logical_resource_id() == Some(logical_id)
                && event.resource_status().is_some_and(|it| it.as_str() == "UPDATE_COMPLETE")
        };
        let last = self.events().await?.iter().rfind(is_update).and_then(|event| event.timestamp);
        Ok(Timestamp::from_nanosecond(last.context("it was never updated")?.as_nanos())?)
    }

    async fn sam_deploy(
        &self,
        overrides: impl IntoIterator<Item = String>,
        flags: &[&str],
    ) -> Result<Deployed> {
        let known = self.events().await.unwrap_or_default();
        let mut sam = command(tool("sam")?);
        sam.current_dir(self.folder.path()).env("HOME", self.folder.path());
        sam.env("AWS_ENDPOINT_URL", &self.ministack.url).env("SAM_CLI_POLL_DELAY", "0.5");
        // Its check for a newer version would leave this machine.
        sam.env("HTTPS_PROXY", "http://127.0.0.1:9");
        sam.args([
            "deploy",
            "--template",
            "template.json",
            "--no-confirm-changeset",
            "--parameter-overrides",
        ]);
        sam.args(overrides).args(flags);
        let mut sam = Process::start(&mut sam)?;
        eventually("sam deploy to end", async || Ok(sam.check_running().err())).await?;
        self.settled(&known, sam.log()).await.with_context(|| sam.log())
    }

    /// The real command, pointed at this stack.
    pub async fn noderoll(&self, words: &str) -> Result<Ran> {
        let mut call = cli::noderoll(words)?;
        call.env("AWS_ENDPOINT_URL", &self.ministack.url).env("NODEROLL_STACK", NAME);
        call.envs(model_server::environment(&self.model_url));
        let ran = cli::run(call).await?;
        let leaks = |text: &String| text.contains('\x1b') || text.contains(&self.ministack.url);
        ensure!(!leaks(&ran.out) && !leaks(&ran.err), "{ran:?}");
        Ok(ran)
    }

    pub async fn delete(&self) -> Result<String> {
        let stacks = self.client.describe_stacks().stack_name(NAME).send().await?;
        let id = stacks.stacks().first().and_then(|stack| stack.stack_id()).context("no stack")?;
        self.client.delete_stack().stack_name(NAME).send().await?;
        self.final_status(id).await
    }

    pub async fn outputs(&self) -> Result<BTreeMap<String, String>> {
        Ok(CloudFormation::new(&self.ministack.config()).outputs(NAME).await?)
    }

    pub async fn wait_for_schedule_off(&self) -> Result<()> {
        let rule = &self.outputs().await?["ScheduleRule"];
        let is_off = async || Ok((!self.ministack.rule_is_on(rule).await?).then_some(()));
        eventually("the schedule to go off", is_off).await
    }

    async fn settled(&self, known: &[StackEvent], sam_output: String) -> Result<Deployed> {
        call_log::inspect(&sam_output);
        let status = self.final_status(NAME).await?;
        let mut events = self.events().await?;
        events.retain(|event| known.iter().all(|known| known.event_id != event.event_id));
        let word = |event: &StackEvent| {
            event.resource_status().map(ToString::to_string).unwrap_or_default()
        };
        let failed = events.iter().filter(|event| word(event).ends_with("FAILED"));
        let failures =
            failed.filter_map(StackEvent::resource_status_reason).collect::<Vec<_>>().join("\n");
        let decisive = |event: &&StackEvent| {
            event.logical_resource_id() == Some(NAME)
                && (word(event).contains("COMPLETE")
                    || word(event).contains("ROLLBACK")
                    || word(event).ends_with("FAILED"))
        };
        let decided = events
            .iter()
            .find(decisive)
            .and_then(StackEvent::timestamp)
            .context("nothing was deployed")?;
        let decided = Timestamp::from_nanosecond(decided.as_nanos())?;
        Ok(Deployed { status, failures, decided, sam_output })
    }

    async fn final_status(&self, stack: &str) -> Result<String> {
        use noderoll_ports::stack::Stacks;
        let stacks = CloudFormation::new(&self.ministack.config());
        let ended =
            async || Ok(Some(stacks.status(stack).await?).filter(|s| !s.ends_with("IN_PROGRESS")));
        eventually("the stack to settle", ended).await
    }

    /// Oldest first.
    async fn events(&self) -> Result<Vec<StackEvent>> {
        let pages = self.client.describe_stack_events().stack_name(NAME).into_paginator();
        let mut events = pages.items().send().try_collect().await?;
        events.reverse();
        Ok(events)
    }
}
