//! Runs the real `noderoll` command.

use crate::process::{HANGS_AFTER, binary, command};
use anyhow::{Context, Result};
use serde_json::Value;
use std::process::{Command, Output};

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }
}

impl TryFrom<Output> for Ran {
    type Error = anyhow::Error;

    fn try_from(output: Output) -> Result<Self> {
        Ok(Self {
            code: output.status.code().context("a signal ended it")?,
            out: String::from_utf8(output.stdout)?,
            err: String::from_utf8(output.stderr)?,
        })
    }
}

/// `words` are split at spaces.
pub fn noderoll(words: &str) -> Result<Command> {
    let mut call = command(binary("noderoll")?);
    call.args(words.split_whitespace());
    Ok(call)
}

pub async fn run(mut call: Command) -> Result<Ran> {
    crate::call_log::tap_endpoints(&mut call).await?;
    let output = tokio::process::Command::from(call).kill_on_drop(true).output();
    tokio::time::timeout(HANGS_AFTER, output).await??.try_into()
}

/// The findings in a JSON document that have this code.
pub fn with_code<'a>(document: &'a Value, code: &str) -> Vec<&'a Value> {
    let findings = document["findings"].as_array().into_iter().flatten();
    findings.filter(|finding| finding["code"] == code).collect()
}
