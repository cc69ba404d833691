//! An AWS client that shares no code with ours.

use anyhow::{Context, Result, ensure};
use noderoll_harness::process::{command, tool};
use serde_json::{Value, json};
use std::process::Stdio;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

pub struct Botocore {
    child: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Botocore {
    pub fn start<'a>(environment: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut python = Command::from(command(tool("python")?));
        python.args(["-c", include_str!("botocore_calls.py")]).envs(environment);
        let python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = python.spawn()?;
        let replies = BufReader::new(child.stdout.take().context("a pipe")?).lines();
        Ok(Self { child, replies })
    }

    /// Every page of the reply to `call`, such as `eks list_updates`, or its `Error`.
    pub async fn reply(&mut self, call: &str, parameters: Value) -> Result<Value> {
        let (service, operation) = call.split_once(' ').context("a service and an operation")?;
        let line = format!("{}\n", json!([service, operation, parameters]));
        self.child.stdin.as_mut().context("a pipe")?.write_all(line.as_bytes()).await?;
        let reply = self.replies.next_line().await?.with_context(|| format!("{call} crashed"))?;
        Ok(serde_json::from_str(&reply)?)
    }

    pub async fn call(&mut self, call: &str, parameters: Value) -> Result<Value> {
        let reply = self.reply(call, parameters).await?;
        ensure!(reply["Error"].is_null(), "{call}: {}", reply["Error"]);
        Ok(reply)
    }
}

/// The text at a JSON pointer.
pub fn text(reply: &Value, pointer: &str) -> String {
    let found = reply.pointer(pointer).and_then(Value::as_str);
    found.unwrap_or_else(|| panic!("no {pointer} in {reply}")).to_owned()
}
