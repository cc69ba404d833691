//! SQS calling `nodeevents`: a message comes back until an invocation has dealt with it.

use super::seconds;
use noderoll_core::nodeevents::Settings;
use noderoll_engine::stack::nodeevents::{Message, handle};
use noderoll_sim::stack::Stack;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

/// The function's time limit, and the queue's visibility timeout.
const LIMIT: Duration = seconds(30);

pub(super) async fn deliver(stack: Stack, delivery: usize, body: String) {
    let cluster = stack.world().cluster_name();
    let variable = |name: &str| match name {
        "CLUSTER_NAME" => Some(cluster.clone()),
        "MOVE_SINGLE_REPLICAS" => Some("true".to_owned()),
        _ => None,
    };
    let settings = Settings::from_environment(variable).expect("settings that can be read");
    for attempt in 0.. {
        let (name, visible) = (format!("NodeEvents-{delivery}.{attempt}"), Instant::now() + LIMIT);
        let (host, settings) = (stack.host(&name), settings.clone());
        let messages = [Message { id: "1".to_owned(), body: body.clone() }];
        let work = async move { handle(&host, &settings, &messages, LIMIT).await };
        if stack.run_process(&name, LIMIT, work).await.is_some_and(|failed| failed.is_empty()) {
            return;
        }
        sleep_until(visible).await;
    }
}
