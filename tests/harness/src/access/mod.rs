//! The AWS calls that authmap makes, served on loopback around a real API server.

mod eks;
mod query;

use crate::{
    kubernetes::{Kubernetes, Options, User},
    lambda::{Function, Inbox},
    process::serve,
};
use anyhow::{Result, ensure};
use axum::routing::post;
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

/// The names of the clusters that exist. Both are the one API server.
pub const CLUSTERS: [&str; 2] = ["shop", "staging"];
pub const OWN_ROLE: &str = "arn:aws:iam::111122223333:role/authmap";

#[derive(Default)]
pub struct Account {
    pub endpoint: String,
    pub certificate_authority: String,
    pub authentication_mode: &'static str,
    /// `None` denies DescribeStacks.
    pub stack_status: Option<&'static str>,
    /// By cluster and principal, as DescribeAccessEntry gives them.
    pub entries: BTreeMap<(String, String), Value>,
    /// By cluster, principal and policy: the access scope.
    pub policies: BTreeMap<(String, String, String), Value>,
    /// The name of each instance's role.
    pub instance_roles: BTreeMap<String, String>,
    /// After this many more writes to EKS, the rest are rejected.
    pub writes_left: Option<usize>,
}

type Shared = Arc<Mutex<Account>>;

/// A cluster in which authmap has only what `rbac.yaml` gives it.
pub struct AccessHarness {
    pub kubernetes: Kubernetes,
    pub inbox: Inbox,
    pub url: String,
    account: Shared,
}

impl AccessHarness {
    pub async fn start(authentication_mode: &'static str) -> Result<Self> {
        let options = Options { api_only: true, audit: true, ..Options::default() };
        let kubernetes = Kubernetes::start(options).await?;
        kubernetes.take_eks_tokens_as(User::AuthMap);
        let account = Arc::new(Mutex::new(Account {
            endpoint: kubernetes.endpoint(),
            certificate_authority: kubernetes.certificate_authority(),
            authentication_mode,
            stack_status: Some("UPDATE_IN_PROGRESS"),
            ..Account::default()
        }));
        let router = axum::Router::new().route("/", post(query::answer)).fallback(eks::answer);
        let url = serve(router.with_state(Arc::clone(&account))).await?;
        Ok(Self { kubernetes, inbox: Inbox::start().await?, url, account })
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }

    /// One stack's resource, served by a real authmap process of its own.
    pub async fn resource(
        &self,
        stack: &str,
        environment: &[(&str, &str)],
    ) -> Result<Resource<'_>> {
        let ours = [("AWS_ENDPOINT_URL", self.url.as_str()), ("ROLE_ARN", OWN_ROLE)];
        Ok(Resource {
            function: Function::start("authmap", &[&ours, environment].concat()).await?,
            stack_id: format!("arn:aws:cloudformation:us-east-1:111122223333:stack/{stack}/1"),
            physical_id: Value::Null,
            properties: Value::Null,
            earlier: Value::Null,
            harness: self,
        })
    }

    /// Replaces the keys given.
    pub async fn set_aws_auth(&self, data: Value) -> Result<()> {
        let metadata =
            json!({"namespace": "kube-system", "name": "aws-auth", "labels": {"a": "b"}});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        self.kubernetes.apply(map).await.map(drop)
    }

    /// Null if there is none.
    pub async fn aws_auth(&self) -> Result<Value> {
        let found = self.kubernetes.get("v1", "ConfigMap", "kube-system", "aws-auth").await?;
        Ok(found.unwrap_or_default())
    }

    /// One list of aws-auth, read by kubectl, whose YAML library the authenticator uses too.
    pub async fn mapped(&self, list: &str) -> Result<Vec<Value>> {
        let text = self.aws_auth().await?["data"][list].as_str().unwrap_or_default().to_owned();
        let file = tempfile::NamedTempFile::new()?;
        let start = "apiVersion: test/v1\nkind: Text\nmetadata: {name: a}\nlist:";
        let gap = if text.starts_with('[') { ' ' } else { '\n' };
        std::fs::write(&file, format!("{start}{gap}{text}"))?;
        let mut kubectl = self.kubernetes.kubectl()?;
        kubectl.args(["label", "--local", "a=b", "-o", "json", "-f"]).arg(file.path());
        let output = tokio::process::Command::from(kubectl).output().await?;
        ensure!(output.status.success(), "{}\n{text}", String::from_utf8_lossy(&output.stderr));
        let read: Value = serde_json::from_slice(&output.stdout)?;
        Ok(read["list"].as_array().cloned().unwrap_or_default())
    }
}

/// Sends requests as CloudFormation does, and gives the answers.
pub struct Resource<'a> {
    pub function: Function,
    pub physical_id: Value,
    stack_id: String,
    properties: Value,
    earlier: Value,
    harness: &'a AccessHarness,
}

impl Resource<'_> {
    /// A Create, or else an Update. `ClusterName` defaults to the first cluster.
    pub async fn deploy(&mut self, mut properties: Value) -> Result<Value> {
        properties["ServiceToken"] = "arn".into();
        if properties["ClusterName"].is_null() {
            properties["ClusterName"] = CLUSTERS[0].into();
        }
        self.earlier = std::mem::replace(&mut self.properties, properties);
        self.send(if self.physical_id.is_null() { "Create" } else { "Update" }).await
    }

    pub async fn roll_back(&mut self) -> Result<Value> {
        std::mem::swap(&mut self.properties, &mut self.earlier);
        let status = self.harness.account().stack_status.replace("UPDATE_ROLLBACK_IN_PROGRESS");
        let answer = self.send("Update").await;
        self.harness.account().stack_status = status;
        answer
    }

    pub async fn delete(&mut self) -> Result<Value> {
        let answer = self.send("Delete").await?;
        if answer["Status"] == "SUCCESS" {
            self.physical_id = Value::Null;
        }
        Ok(answer)
    }

    async fn send(&mut self, kind: &str) -> Result<Value> {
        let mut request =
            self.harness.inbox.request(kind, "Custom::EKSAuthMap", self.properties.clone());
        request["StackId"] = self.stack_id.as_str().into();
        request["PhysicalResourceId"] = self.physical_id.clone();
        if kind == "Update" {
            request["OldResourceProperties"] = self.earlier.clone();
        }
        let answer = self.harness.inbox.answer(&mut self.function, &request).await?;
        self.physical_id = answer["PhysicalResourceId"].clone();
        Ok(answer)
    }
}
