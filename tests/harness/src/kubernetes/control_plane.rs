//! Starts etcd, kube-apiserver, kube-controller-manager and kube-scheduler.

use super::{Options, User, audit};
use crate::process::{Process, command, eventually, free_port, server_tool};
use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use kube::{Client, Config, config::Kubeconfig};
use noderoll_core::Minor;
use serde_json::{Value, json};
use std::{
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};
use tempfile::TempDir;

/// The API server makes this key for TLS before it looks for a service account key.
const KEY: &str = "apiserver.key";
const ATTEMPTS: usize = 3;

pub(super) struct ControlPlane {
    pub certificate_authority: String,
    port: u16,
    /// Part of every token, since other users of the machine can reach the port.
    password: u128,
    api_flags: Vec<String>,
    api: Mutex<Option<Process>>,
    controllers: Mutex<Vec<Process>>,
    etcd: Option<Process>,
    version: Mutex<Option<Minor>>,
    folder: TempDir,
}

impl ControlPlane {
    pub async fn start(options: &Options, webhook: &str) -> Result<Self> {
        // Another test can take a port between our finding it free and the server binding it.
        for _ in 1..ATTEMPTS {
            match Self::attempt(options, webhook).await {
                Err(error) if format!("{error:#}").contains("address already in use") => {}
                ended => return ended,
            }
        }
        Self::attempt(options, webhook).await
    }

    async fn attempt(options: &Options, webhook: &str) -> Result<Self> {
        let (port, etcd_port) = (free_port()?, free_port()?);
        let mut plane = Self {
            certificate_authority: String::new(),
            port,
            password: fastrand::u128(..),
            api_flags: api_flags(port, etcd_port, options.audit),
            api: Mutex::new(None),
            controllers: Mutex::default(),
            etcd: None,
            version: options.version.into(),
            folder: tempfile::Builder::new().prefix("noderoll-harness").tempdir()?,
        };
        plane.write_api_files(webhook)?;

        let mut etcd = plane.run("etcd", &etcd_flags(etcd_port, free_port()?))?;
        etcd.wait_for_port(etcd_port).await?;
        plane.etcd = Some(etcd);

        let mut api = plane.run("kube-apiserver", &plane.api_flags)?;
        let certificate = plane.folder().join("apiserver.crt");
        eventually("the API server's certificate", async || {
            api.check_running()?;
            Ok(plane.folder().join(KEY).exists().then_some(()))
        })
        .await?;
        plane.certificate_authority = STANDARD.encode(fs::read(certificate)?);
        plane.adopt_when_ready(api).await?;
        for user in User::ALL {
            fs::write(plane.kubeconfig_path(user), plane.kubeconfig(user).to_string())?;
        }
        if !options.api_only {
            plane.start_controllers()?;
        }
        Ok(plane)
    }

    fn write_api_files(&self, webhook: &str) -> Result<()> {
        let tokens = User::ALL.map(|user| {
            let (token, identity) = (self.token(user), user.identity());
            format!("{token},{0},{0},\"{1}\"\n", identity.username, identity.groups.join(","))
        });
        let webhook = kubeconfig(json!({"server": webhook}), json!({}));
        fs::write(self.folder().join("tokens.csv"), tokens.concat())?;
        fs::write(self.folder().join("webhook.json"), webhook.to_string())?;
        fs::write(self.folder().join("audit.json"), audit::policy().to_string())?;
        Ok(())
    }

    fn start_controllers(&self) -> Result<()> {
        let common = [
            format!("--kubeconfig={}", self.kubeconfig_path(User::Admin).display()),
            "--secure-port=0".to_owned(),
            "--leader-elect=false".to_owned(),
            "--kube-api-qps=500".to_owned(),
            "--kube-api-burst=1000".to_owned(),
        ];
        let manager = [
            // The stand-in kubelet sends no heartbeats.
            "--controllers=*,-node-lifecycle-controller".to_owned(),
            format!("--service-account-private-key-file={KEY}"),
            "--flex-volume-plugin-dir=volume-plugins".to_owned(),
        ];
        let manager = self.run("kube-controller-manager", &[&common[..], &manager].concat())?;
        let scheduler = self.run("kube-scheduler", &common)?;
        *self.controllers.lock().unwrap() = vec![manager, scheduler];
        Ok(())
    }

    pub fn run(&self, program: &str, flags: &[String]) -> Result<Process> {
        let version = self.version.lock().unwrap().filter(|_| program != "etcd");
        Process::start(
            command(server_tool(program, version)?).args(flags).current_dir(self.folder()),
        )
    }

    async fn adopt_when_ready(&self, mut api: Process) -> Result<()> {
        let client = self.client(User::Admin)?;
        // The first namespaces appear a moment after the server calls itself ready.
        for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
            eventually("the API server to be ready", async || {
                api.check_running()?;
                Ok(client.request_text(http::Request::get(path).body(Vec::new())?).await.ok())
            })
            .await?;
        }
        *self.api.lock().unwrap() = Some(api);
        Ok(())
    }

    pub fn stop_api(&self) {
        *self.api.lock().unwrap() = None;
    }

    pub async fn start_api(&self) -> Result<()> {
        self.stop_api();
        self.adopt_when_ready(self.run("kube-apiserver", &self.api_flags)?).await
    }

    /// Replaces all but etcd, with the API server first.
    pub async fn change_version(&self, version: Minor) -> Result<()> {
        self.controllers.lock().unwrap().clear();
        *self.version.lock().unwrap() = Some(version);
        self.start_api().await?;
        self.start_controllers()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn endpoint(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    fn token(&self, user: User) -> String {
        format!("{}-{:x}", user.identity().username, self.password)
    }

    pub fn kubeconfig(&self, user: User) -> Value {
        let authority = &self.certificate_authority;
        let cluster = json!({"server": self.endpoint(), "certificate-authority-data": authority});
        kubeconfig(cluster, json!({"token": self.token(user)}))
    }

    pub fn kubeconfig_path(&self, user: User) -> PathBuf {
        self.folder().join(format!("{}.kubeconfig", user.identity().username))
    }

    pub fn client(&self, user: User) -> Result<Client> {
        let file: Kubeconfig = serde_json::from_value(self.kubeconfig(user))?;
        let mut config = Config::try_from(file)?;
        config.default_retry = false;
        config.proxy_url = None;
        Ok(Client::try_from(config)?)
    }
}

fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "harness",
        "clusters": [{"name": "harness", "cluster": cluster}],
        "users": [{"name": "harness", "user": user}],
        "contexts": [{"name": "harness", "context": {"cluster": "harness", "user": "harness"}}],
    })
}

fn etcd_flags(port: u16, peer_port: u16) -> Vec<String> {
    let (own, peer) = (format!("http://127.0.0.1:{port}"), format!("http://127.0.0.1:{peer_port}"));
    vec![
        format!("--listen-client-urls={own}"),
        format!("--advertise-client-urls={own}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
        "--data-dir=etcd".to_owned(),
        "--unsafe-no-fsync".to_owned(),
        "--log-level=error".to_owned(),
    ]
}

fn api_flags(port: u16, etcd_port: u16, audit: bool) -> Vec<String> {
    let mut flags = vec![
        format!("--secure-port={port}"),
        format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
        format!("--service-account-key-file={KEY}"),
        format!("--service-account-signing-key-file={KEY}"),
    ];
    let fixed = [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authentication-token-webhook-config-file=webhook.json",
        "--authentication-token-webhook-cache-ttl=0s",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://local",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--allow-privileged",
        // A pod need not wait for its namespace's account, and the kubelet sets a node's taints.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    ];
    flags.extend(fixed.map(str::to_owned));
    if audit {
        flags.push("--audit-policy-file=audit.json".to_owned());
        flags.push(format!("--audit-log-path={}", audit::LOG));
    }
    flags
}
