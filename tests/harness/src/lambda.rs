//! Runs a real function binary against the Lambda Runtime API, and receives what it PUTs.

use crate::{
    call_log,
    process::{Process, binary, command, eventually, serve},
};
use anyhow::{Result, anyhow, bail};
use axum::{
    Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
    routing::{get, post, put},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::{
    collections::VecDeque,
    process::Command,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};
use tokio::sync::{Mutex as AsyncMutex, mpsc, watch};

/// Marks the secret part of the URLs that `Inbox` hands out, so that tests can search logs for it.
pub const SIGNATURE: &str = "X-Amz-Signature=5ec2e7";

/// Tells the one program which function it is.
pub const FUNCTION_VARIABLE: &str = "NODEROLL_FUNCTION";

/// The program of the function `name`, as its image starts it.
pub fn program(name: &str) -> Result<Command> {
    let mut program = command(binary("bootstrap")?);
    program.env(FUNCTION_VARIABLE, name);
    Ok(program)
}

struct RuntimeApi {
    events: AsyncMutex<mpsc::UnboundedReceiver<(Value, Duration)>>,
    results: mpsc::UnboundedSender<Result<Value>>,
    first_asked: watch::Sender<Option<Instant>>,
}

/// One execution environment: it takes one event at a time.
pub struct Function {
    pub process: Process,
    /// From the start of the process to its first request for an event.
    pub start_up: Duration,
    events: mpsc::UnboundedSender<(Value, Duration)>,
    results: mpsc::UnboundedReceiver<Result<Value>>,
}

impl Function {
    pub async fn start(name: &str, environment: &[(&str, &str)]) -> Result<Self> {
        Self::start_command(program(name)?.envs(environment.iter().copied())).await
    }

    pub async fn start_command(command: &mut Command) -> Result<Self> {
        let (events, queued) = mpsc::unbounded_channel();
        let (finished, results) = mpsc::unbounded_channel();
        let (first_asked, mut asked) = watch::channel(None);
        let api = RuntimeApi { events: AsyncMutex::new(queued), results: finished, first_asked };
        let router = Router::new()
            .route("/2018-06-01/runtime/invocation/next", get(next_event))
            .route("/2018-06-01/runtime/invocation/{id}/{ending}", post(take_result))
            .with_state(Arc::new(api));
        let url = serve(router).await?;
        command.envs([
            ("AWS_LAMBDA_RUNTIME_API", url.trim_start_matches("http://")),
            ("AWS_LAMBDA_FUNCTION_NAME", "function"),
            ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "256"),
            ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST"),
        ]);
        call_log::tap_endpoints(command).await?;
        let started = Instant::now();
        let mut process = Process::start(command)?;
        let ready = eventually("the function to ask for an event", async || {
            process.check_running()?;
            Ok(*asked.borrow_and_update())
        })
        .await?;
        Ok(Self { process, start_up: ready - started, events, results })
    }

    /// The function's response. Its error, its exit and its timeout are errors.
    pub async fn invoke(&mut self, event: Value, timeout: Duration) -> Result<Value> {
        self.events.send((event, timeout))?;
        let started = Instant::now();
        while started.elapsed() < timeout {
            let glance = Duration::from_millis(200);
            if let Ok(Some(result)) = tokio::time::timeout(glance, self.results.recv()).await {
                return result;
            }
            self.process.check_running()?;
        }
        bail!("the function timed out:\n{}", self.process.log())
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        call_log::inspect(&self.process.log());
    }
}

async fn next_event(State(api): State<Arc<RuntimeApi>>) -> impl IntoResponse {
    api.first_asked.send_modify(|first| *first = first.or(Some(Instant::now())));
    let Some((event, timeout)) = api.events.lock().await.recv().await else {
        return std::future::pending().await;
    };
    let deadline = (SystemTime::now() + timeout).duration_since(UNIX_EPOCH).unwrap_or_default();
    let headers = [
        ("Lambda-Runtime-Aws-Request-Id", format!("{:032x}", fastrand::u128(..))),
        ("Lambda-Runtime-Deadline-Ms", deadline.as_millis().to_string()),
        (
            "Lambda-Runtime-Invoked-Function-Arn",
            "arn:aws:lambda:us-east-1:111122223333:function:function".to_owned(),
        ),
    ];
    (headers, event.to_string())
}

async fn take_result(
    State(api): State<Arc<RuntimeApi>>,
    Path((_, ending)): Path<(String, String)>,
    body: String,
) -> StatusCode {
    call_log::inspect(&body);
    let _ = api.results.send(match ending.as_str() {
        "response" => serde_json::from_str(&body).map_err(Into::into),
        _ => Err(anyhow!("the function failed: {body}")),
    });
    StatusCode::ACCEPTED
}

#[derive(Default)]
struct Received {
    bodies: Vec<(String, Value, Timestamp)>,
    refusals: VecDeque<StatusCode>,
}

/// Stands in for the S3 bucket behind CloudFormation's signed URLs.
#[derive(Clone)]
pub struct Inbox {
    base: String,
    received: Arc<Mutex<Received>>,
}

impl Inbox {
    pub async fn start() -> Result<Self> {
        let received = Arc::default();
        let router = Router::new().route("/{key}", put(receive)).with_state(Arc::clone(&received));
        Ok(Self { base: serve(router).await?, received })
    }

    pub fn url(&self, key: &str) -> String {
        format!("{}/{key}?{SIGNATURE}", self.base)
    }

    /// Answers the next PUTs with these statuses.
    pub fn refuse(&self, statuses: impl IntoIterator<Item = StatusCode>) {
        self.received.lock().unwrap().refusals.extend(statuses);
    }

    pub fn received(&self, key: &str) -> Vec<Value> {
        let received = self.received.lock().unwrap();
        received.bodies.iter().filter(|(k, ..)| k == key).map(|(_, body, _)| body.clone()).collect()
    }

    pub fn first_arrival(&self, key: &str) -> Option<Timestamp> {
        self.received.lock().unwrap().bodies.iter().find(|(k, ..)| k == key).map(|(.., at)| *at)
    }

    /// A custom resource request whose answer arrives under its `RequestId`.
    pub fn request(&self, kind: &str, resource_type: &str, properties: Value) -> Value {
        let id = format!("{:032x}", fastrand::u128(..));
        json!({
            "RequestType": kind,
            "ResponseURL": self.url(&id),
            "StackId": "arn:aws:cloudformation:us-east-1:111122223333:stack/shop/1",
            "RequestId": id,
            "ResourceType": resource_type,
            "LogicalResourceId": "Resource",
            "ResourceProperties": properties,
        })
    }

    /// Invokes `function`, and gives the one answer that it sent.
    pub async fn answer(&self, function: &mut Function, request: &Value) -> Result<Value> {
        let key = request["RequestId"].as_str().unwrap_or_default();
        let earlier = self.received(key).len();
        function.invoke(request.clone(), Duration::from_secs(300)).await?;
        match &self.received(key)[earlier..] {
            [answer] => Ok(answer.clone()),
            answers => bail!("{} answers:\n{}", answers.len(), function.process.log()),
        }
    }
}

async fn receive(
    State(received): State<Arc<Mutex<Received>>>,
    Path(key): Path<String>,
    headers: HeaderMap,
    body: String,
) -> StatusCode {
    call_log::inspect(&body);
    let mut received = received.lock().unwrap();
    if headers.get("content-type").is_some_and(|value| !value.is_empty()) {
        return StatusCode::FORBIDDEN;
    }
    match (received.refusals.pop_front(), serde_json::from_str(&body)) {
        (Some(status), _) => status,
        (None, Ok(value)) if body.len() <= 4096 => {
            received.bodies.push((key, value, Timestamp::now()));
            StatusCode::OK
        }
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    }
}
