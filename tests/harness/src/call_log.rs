//! Records every call that the functions make during a test run, to compare with their permissions.
//!
//! It is on when `NODEROLL_CALL_LOG` names a file, as it does under `scripts/test`.

use crate::{lambda::SIGNATURE, process::serve};
use anyhow::{Context, Result};
use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, env, fs::File, io::Write, sync::Mutex};

const VARIABLE: &str = "NODEROLL_CALL_LOG";
/// The parts of a signed URL or token that only a leak would put in a log or an answer.
const SECRETS: [&str; 4] = [SIGNATURE, "X-Amz-Signature=", "k8s-aws-v1.aHR0", "PRIVATE KEY-----"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Entry {
    Aws { function: String, action: String },
    Kubernetes { group: String, verb: String, resource: String },
    Inspected { leak: Option<String> },
}

pub fn is_on() -> bool {
    env::var_os(VARIABLE).is_some()
}

pub fn record(entry: Entry) {
    static WRITTEN: Mutex<BTreeSet<Entry>> = Mutex::new(BTreeSet::new());
    let Some(path) = env::var_os(VARIABLE) else { return };
    let line = format!("{}\n", serde_json::json!(entry));
    if WRITTEN.lock().unwrap().insert(entry) {
        File::options()
            .create(true)
            .append(true)
            .open(path)
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
    }
}

/// Looks through a log, an answer or an event for a signed URL or a token.
pub fn inspect(text: &str) {
    let leak = text.lines().find(|line| SECRETS.iter().any(|secret| line.contains(secret)));
    record(Entry::Inspected { leak: leak.map(str::to_owned) });
}

pub fn read() -> Result<BTreeSet<Entry>> {
    let path = env::var_os(VARIABLE).context("there is no ledger: run scripts/test")?;
    Ok(std::fs::read_to_string(path)?
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?)
}

/// A URL that records each call and passes it on to `upstream`.
///
/// Without a `function`, the caller's session token is taken to be its name.
pub async fn tap(function: Option<&str>, upstream: &str) -> Result<String> {
    if !is_on() || upstream.ends_with(":9") {
        return Ok(upstream.to_owned());
    }
    let (function, upstream) = (function.map(str::to_owned), upstream.to_owned());
    let client = reqwest::Client::builder().no_proxy().build()?;
    let pass_on = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
        let token = || header(&headers, "x-amz-security-token").map(str::to_owned);
        if let Some((function, action)) =
            function.or_else(token).zip(action(&method, &uri, &headers, &body))
        {
            if action == "events:PutEvents" {
                inspect(&String::from_utf8_lossy(&body));
            }
            record(Entry::Aws { function, action });
        }
        let request =
            client.request(method, format!("{upstream}{uri}")).headers(headers).body(body);
        relay(request).await.unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response())
    };
    serve(Router::new().fallback(pass_on).layer(DefaultBodyLimit::disable())).await
}

async fn relay(request: reqwest::RequestBuilder) -> reqwest::Result<Response> {
    let answer = request.send().await?;
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    headers.remove("transfer-encoding");
    Ok((status, headers, answer.bytes().await?).into_response())
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The IAM action, read from the request itself and not from what the adapter calls it.
fn action(method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Option<String> {
    let service = header(headers, "authorization")?.split('/').nth(3)?;
    let by_target = header(headers, "x-amz-target").and_then(|target| target.rsplit('.').next());
    let by_form = url::form_urlencoded::parse(body).find(|(name, _)| name == "Action");
    let operation = by_target.or(by_form.as_ref().map(|(_, value)| &**value));
    let prefix = if service == "monitoring" { "cloudwatch" } else { service };
    Some(format!("{prefix}:{}", operation.unwrap_or_else(|| eks_operation(method, uri))))
}

fn eks_operation<'a>(method: &Method, uri: &'a Uri) -> &'a str {
    let path: Vec<&str> = uri.path().split('/').skip(1).collect();
    let under_cluster = path.get(2..).filter(|_| path[0] == "clusters");
    match (method.as_str(), under_cluster) {
        ("POST", None) if path[0] == "tags" => "TagResource",
        ("DELETE", None) if path[0] == "tags" => "UntagResource",
        ("GET", Some([])) => "DescribeCluster",
        ("POST", Some(["insights"])) => "ListInsights",
        ("GET", Some(["updates"])) => "ListUpdates",
        ("GET", Some(["updates", _])) => "DescribeUpdate",
        ("GET", Some(["node-groups", _])) => "DescribeNodegroup",
        ("POST", Some(["node-groups", _, "update-version"])) => "UpdateNodegroupVersion",
        ("POST", Some(["node-groups", _, "update-config"])) => "UpdateNodegroupConfig",
        ("GET", Some(["access-entries"])) => "ListAccessEntries",
        ("POST", Some(["access-entries"])) => "CreateAccessEntry",
        ("GET", Some(["access-entries", _])) => "DescribeAccessEntry",
        ("POST", Some(["access-entries", _])) => "UpdateAccessEntry",
        ("DELETE", Some(["access-entries", _])) => "DeleteAccessEntry",
        ("GET", Some(["access-entries", _, "access-policies"])) => "ListAssociatedAccessPolicies",
        ("POST", Some(["access-entries", _, "access-policies"])) => "AssociateAccessPolicy",
        ("DELETE", Some(["access-entries", _, "access-policies", _])) => "DisassociateAccessPolicy",
        // No policy grants this, so an unknown route fails the comparison.
        _ => uri.path(),
    }
}
