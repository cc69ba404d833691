//! Lambda's asynchronous invocations, and the rules that make them.

use super::{Stack, lock};
use jiff::{SignedDuration, Timestamp};
use noderoll_cfn::serve;
use noderoll_engine::stack::{handle, tick};
use noderoll_ports::Clock;
use serde_json::{Value, json};
use std::{collections::VecDeque, time::Duration};
use tokio::time::sleep;

pub(super) const TIMEOUT: Duration = Duration::from_secs(900);
/// From an event to its handler's first line.
const DISPATCH: Duration = Duration::from_millis(400);
/// Lambda tries a failed event twice more.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(120)];
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    NodeUpdate,
    Status,
}

#[derive(Debug, Clone)]
pub struct Invocation {
    pub function: Function,
    /// The caller's name in the world's call log.
    pub name: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Lambda {
    events: u64,
    invocations: Vec<Invocation>,
    skews: VecDeque<SignedDuration>,
}

impl Lambda {
    pub fn next_skew(&mut self) -> SignedDuration {
        self.skews.rotate_left(self.skews.len().min(1));
        self.skews.back().copied().unwrap_or_default()
    }
}

impl Stack {
    pub(super) fn start_rules(&self) {
        let stack = self.clone();
        tokio::spawn(async move {
            loop {
                sleep(MINUTE).await;
                if stack.schedule_is_on() {
                    stack.invoke(Function::Status, json!({}));
                }
            }
        });
        let stack = self.clone();
        tokio::spawn(async move {
            loop {
                sleep(DAY).await;
                for function in [Function::NodeUpdate, Function::Status] {
                    stack.invoke(function, json!({ "occasion": "daily" }));
                }
            }
        });
    }

    /// Queues `event`, as EventBridge and CloudFormation do.
    pub fn invoke(&self, function: Function, event: Value) {
        let (stack, mut lambda) = (self.clone(), lock(&self.lambda));
        lambda.events += 1;
        // A copy of a request has the id of the first, so it cannot be told from a retry.
        let request_id = match event["RequestId"].as_str() {
            Some(id) => id.to_owned(),
            None => format!("event-{}", lambda.events),
        };
        tokio::spawn(async move {
            sleep(DISPATCH).await;
            let mut pauses = RETRY_PAUSES.into_iter();
            while !stack.attempt(function, &request_id, event.clone()).await {
                let Some(pause) = pauses.next() else { break };
                sleep(pause).await;
            }
        });
    }

    /// Whether the handler returned without an error.
    async fn attempt(&self, function: Function, request_id: &str, event: Value) -> bool {
        let index = lock(&self.lambda).invocations.len();
        let name = format!("{function:?}-{index}");
        let caller = self.caller(&name);
        let host = self.host_of(&caller, &name, request_id);
        let work = async move {
            match function {
                Function::Status => tick(&host, &event).await,
                Function::NodeUpdate => {
                    let handler = |request, allowed| handle(&*caller, Ok(host), request, allowed);
                    serve(&event, TIMEOUT, &*caller, handler).await
                }
            }
        };
        let started = self.world.now();
        lock(&self.lambda).invocations.push(Invocation {
            function,
            name: name.clone(),
            started,
            ended: None,
        });
        let ended = self.run_process(&name, TIMEOUT, work).await;
        lock(&self.lambda).invocations[index].ended = Some(self.world.now());
        ended == Some(Ok(()))
    }

    pub fn invocations(&self) -> Vec<Invocation> {
        lock(&self.lambda).invocations.clone()
    }

    /// Later invocations take these clock errors in turn.
    pub fn skew_clocks(&self, skews: impl IntoIterator<Item = SignedDuration>) {
        lock(&self.lambda).skews = skews.into_iter().collect();
    }
}
