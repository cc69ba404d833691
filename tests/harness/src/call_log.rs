//! Records every call that the functions make during a test run, to compare with their permissions.
//!
//! It is on when `NODEROLL_CALL_LOG` names a file, as it does under `scripts/test`.

use crate::{
    iam::{IamRequest, header, read_request},
    lambda::{FUNCTION_VARIABLE, SIGNATURE},
    process::serve,
};
use anyhow::{Context, Result};
use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsStr,
    fs::File,
    io::Write,
    process::Command,
    sync::Mutex,
};

/// In place of a function's name: whoever runs the command.
pub const CALLER: &str = "caller";
const VARIABLE: &str = "NODEROLL_CALL_LOG";
/// The parts of a signed URL or token that only a leak would put in a log or an answer.
const SECRETS: [&str; 4] = [SIGNATURE, "X-Amz-Signature=", "k8s-aws-v1.aHR0", "PRIVATE KEY-----"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Entry {
    /// The model's own calls were never requests, so they have no resource.
    Aws {
        function: String,
        action: String,
        request: Option<IamRequest>,
    },
    Kubernetes {
        group: String,
        verb: String,
        resource: String,
    },
    Inspected {
        leak: Option<String>,
    },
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
        if let Some((function, (action, request))) =
            function.or_else(token).zip(read_request(&method, &uri, &headers, &body))
        {
            if action == "events:PutEvents" {
                inspect(&String::from_utf8_lossy(&body));
            }
            record(Entry::Aws { function, action, request: Some(request) });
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

/// Taps all of a function's or the command's calls to AWS.
pub async fn tap_endpoints(command: &mut Command) -> Result<()> {
    let text = |text: &OsStr| text.to_string_lossy().into_owned();
    let variables = command.get_envs().filter_map(|(name, value)| Some((text(name), text(value?))));
    let variables: BTreeMap<String, String> = variables.collect();
    let function = variables.get(FUNCTION_VARIABLE).map_or(CALLER, String::as_str);
    for (name, url) in variables.iter().filter(|(name, _)| name.starts_with("AWS_ENDPOINT_URL")) {
        command.env(name, tap(Some(function), url).await?);
    }
    Ok(())
}
