//! Headless Chromium, which can reach nothing but loopback.

use crate::process::command;
use anyhow::{Context, Result, ensure};
use std::{
    env,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::time::timeout;

const NAMES: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];
/// It only stops a hang.
const PATIENCE: Duration = Duration::from_secs(240);
const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // Lets whatever the page starts run to its end.
    "--virtual-time-budget=2000",
];

/// The document as it stands once the page has loaded.
pub async fn document(url: &str) -> Result<String> {
    open(url, &["--dump-dom".to_owned()]).await
}

pub async fn screenshot(
    url: &str,
    file: &Path,
    (width, height): (u32, u32),
    dark: bool,
) -> Result<()> {
    let flags = [
        format!("--screenshot={}", file.display()),
        format!("--window-size={width},{height}"),
        format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)),
    ];
    open(url, &flags).await.map(drop)
}

async fn open(url: &str, flags: &[String]) -> Result<String> {
    let profile = tempfile::tempdir()?;
    let mut call = command(chromium()?);
    call.args(FLAGS).args(flags).env("HOME", profile.path());
    call.arg(format!("--user-data-dir={}", profile.path().display()));
    // Chromium will not start its sandbox as root.
    let is_root = profile.path().metadata()?.uid() == 0;
    call.args(is_root.then_some("--no-sandbox")).arg(url);
    let mut call = tokio::process::Command::from(call);
    let output = timeout(PATIENCE, call.kill_on_drop(true).output()).await??;
    ensure!(output.status.success(), "Chromium: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn chromium() -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut usual = env::split_paths(&path).flat_map(|folder| NAMES.map(|name| folder.join(name)));
    let found =
        env::var_os("CHROMIUM").map(PathBuf::from).or_else(|| usual.find(|it| it.is_file()));
    found.context("Chromium is not on PATH: install it, or set CHROMIUM")
}
