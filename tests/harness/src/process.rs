//! Finds and starts the programs that tests need, cut off from real AWS.

use anyhow::{Context, Result, bail, ensure};
use noderoll_core::Minor;
use rustix::process::{Pid, kill_process};
use std::{
    env,
    fs::File,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};
use tokio::time::{Instant, sleep};

pub use rustix::process::Signal;

pub const REGION: &str = "us-east-1";
/// A rollout that is stuck would wait out its own limits, which are most of an hour.
pub(crate) const HANGS_AFTER: Duration = Duration::from_secs(600);
/// Nothing listens on the discard port, so a call that no test routed fails.
const NOWHERE: &str = "http://127.0.0.1:9";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A program that `scripts/test` installed.
pub fn tool(name: &str) -> Result<PathBuf> {
    let tools = repository().join(".tools");
    let assets = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
    let folders = assets
        .into_iter()
        .chain(["kubernetes", "python", "tofu", "node"].map(|name| tools.join(name).join("bin")));
    let found = folders.map(|folder| folder.join(name)).find(|path| path.exists());
    found.with_context(|| format!("{name} is not installed: run scripts/test"))
}

/// A program of that version's control plane.
pub fn server_tool(name: &str, version: Option<Minor>) -> Result<PathBuf> {
    let Some(version) = version.filter(|it| *it != Minor(34)) else { return tool(name) };
    let path = repository().join(format!(".tools/kubernetes-{version}/bin/{name}"));
    Some(path)
        .filter(|it| it.exists())
        .with_context(|| format!("{name} {version} is not installed: run scripts/test"))
}

/// One of this workspace's binaries, from the profile that is running.
pub fn binary(name: &str) -> Result<PathBuf> {
    let running = env::current_exe()?;
    let mut folders = running.ancestors().skip(1).take(2);
    let found = folders.find_map(|folder| Some(folder.join(name)).filter(|path| path.is_file()));
    found.with_context(|| format!("{name} is not built: run cargo build --workspace"))
}

/// A command with fake credentials, a loopback endpoint and none of the caller's settings.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    let kept = ["PATH", "TMPDIR"].into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(kept).stdin(Stdio::null()).envs([
        ("AWS_ACCESS_KEY_ID", "testing"),
        ("AWS_SECRET_ACCESS_KEY", "testing"),
        ("AWS_REGION", REGION),
        ("AWS_DEFAULT_REGION", REGION),
        ("AWS_ENDPOINT_URL", NOWHERE),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ("KUBECONFIG", "/dev/null"),
        ("SAM_CLI_TELEMETRY", "0"),
        ("LANG", "C.UTF-8"),
    ]);
    command
}

/// SDK settings with fake credentials, for a server on loopback.
pub fn sdk_config(endpoint: &str) -> noderoll_aws::SdkConfig {
    use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
    let credentials = Credentials::new("testing", "testing", None, None, "tests");
    noderoll_aws::SdkConfig::builder()
        .behavior_version(aws_config::BehaviorVersion::latest())
        .region(aws_config::Region::new(REGION))
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .endpoint_url(endpoint)
        .build()
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// Serves `router` on loopback until the runtime ends, and gives its URL.
pub async fn serve(router: axum::Router) -> Result<String> {
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move { axum::serve(listener, router).await });
    Ok(url)
}

/// A running program, killed when dropped.
pub struct Process {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let log = tempfile::NamedTempFile::new()?;
        let output = || File::options().append(true).open(log.path());
        command.stdout(output()?).stderr(output()?);
        Ok(Self { child: Self::spawn(command)?, log })
    }

    /// With the command's own standard streams, and so with an empty log.
    pub fn start_as_it_is(command: &mut Command) -> Result<Self> {
        Ok(Self { child: Self::spawn(command)?, log: tempfile::NamedTempFile::new()? })
    }

    fn spawn(command: &mut Command) -> Result<Child> {
        command.spawn().with_context(|| format!("starting {:?}", command.get_program()))
    }

    /// Does nothing to a process that has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    pub async fn exit_status(&mut self) -> Result<i32> {
        let ended = eventually("the process to end", async || Ok(self.child.try_wait()?)).await;
        ended.with_context(|| self.log())?.code().context("a signal ended it")
    }

    pub async fn wait_for_log(&mut self, words: &str) -> Result<()> {
        let logged = eventually(words, async || {
            // Asked first, since a process may print the words and end at once.
            let running = self.check_running();
            if self.log().contains(words) { Ok(Some(())) } else { running.map(|()| None) }
        });
        logged.await.with_context(|| self.log())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// The most memory that it has held, by Linux's count.
    pub fn peak_megabytes(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
    }

    /// User and system time together.
    pub fn cpu_seconds(&self) -> Result<f64> {
        const TICKS_PER_SECOND: f64 = 100.0;
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let after_name = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        let ticks = after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        Ok(ticks / TICKS_PER_SECOND)
    }

    pub fn check_running(&mut self) -> Result<()> {
        let status = self.child.try_wait()?;
        ensure!(status.is_none(), "the process ended with {status:?}:\n{}", self.log());
        Ok(())
    }

    pub async fn wait_for_port(&mut self, port: u16) -> Result<()> {
        eventually("the server to listen", async || {
            self.check_running()?;
            Ok(tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.ok().map(drop))
        })
        .await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Polls until `probe` gives a value. The limit only stops a hang: it is no speed target.
pub async fn eventually<T>(
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let give_up = Instant::now() + HANGS_AFTER;
    loop {
        if let Some(value) = probe().await? {
            return Ok(value);
        }
        if Instant::now() > give_up {
            bail!("gave up waiting for {what}");
        }
        sleep(Duration::from_millis(100)).await;
    }
}
