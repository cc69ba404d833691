//! What the tests and the benchmark of `noderoll rehearse` share.

pub mod browser;
pub mod scenes;
pub mod stories;
pub mod twin;

use crate::{cli, process::HANGS_AFTER};
use anyhow::{Context, Result};
use serde_json::Value;
use std::{path::Path, process::Command};

/// `noderoll rehearse` with these flags.
pub fn call(flags: &str) -> Result<Command> {
    cli::noderoll(&format!("rehearse {flags}"))
}

/// The exit status and the JSON document.
pub async fn answer(mut call: Command) -> Result<(i32, Value)> {
    call.args(["--output", "json"]);
    let output = tokio::process::Command::from(call).kill_on_drop(true).output();
    let output = tokio::time::timeout(HANGS_AFTER, output).await??;
    let document = serde_json::from_slice(&output.stdout);
    let document =
        document.with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
    Ok((output.status.code().unwrap_or(-1), document))
}

pub async fn rehearse(snapshot: &Path, flags: &str) -> Result<(i32, Value)> {
    let mut call = call(flags)?;
    call.arg("--snapshot").arg(snapshot);
    answer(call).await
}
