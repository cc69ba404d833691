//! Reads a template with the SAM translator's own YAML parser.

use crate::process::{command, repository, tool};
use anyhow::{Result, ensure};
use serde_json::Value;
use std::process::Command;

/// `path` is relative to the repository.
pub fn template_as_json(path: &str) -> Result<Value> {
    run_packager(&mut packager(path)?)
}

pub(super) fn packager(path: &str) -> Result<Command> {
    let mut packager = command(tool("python")?);
    packager.arg(repository().join("tests/tools/package.py")).arg(repository().join(path));
    Ok(packager)
}

pub(super) fn run_packager(packager: &mut Command) -> Result<Value> {
    let output = packager.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}
