//! Running invocations, and the ways in which one can be cut off.

use super::{Stack, lock};
use futures::{
    FutureExt,
    future::{AbortHandle, abortable},
};
use std::{
    collections::BTreeMap,
    future::poll_fn,
    panic::AssertUnwindSafe,
    pin::Pin,
    sync::{Arc, Mutex},
    task::ready,
    time::Duration,
};
use tokio::time::{Instant, Sleep, sleep, timeout};

type Stall = Arc<Mutex<Option<Pin<Box<Sleep>>>>>;

#[derive(Default)]
pub(super) struct Processes {
    running: BTreeMap<String, (AbortHandle, Stall)>,
    panics: Vec<String>,
    dismantled: bool,
}

impl Stack {
    /// Runs `work` so that it can be crashed or stalled by name. `None` if it did not finish.
    pub async fn run_process<T>(
        &self,
        name: &str,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        if lock(&self.processes).dismantled {
            return None;
        }
        let (mut work, stall) = (Box::pin(work), Stall::default());
        let stalled = stall.clone();
        let stallable = poll_fn(move |context| {
            if let Some(rest) = lock(&stalled).as_mut() {
                ready!(rest.as_mut().poll(context));
            }
            work.as_mut().poll(context)
        });
        let (work, crash) = abortable(AssertUnwindSafe(stallable).catch_unwind());
        lock(&self.processes).running.insert(name.to_owned(), (crash, stall));
        let ended = timeout(limit, work).await;
        let mut processes = lock(&self.processes);
        processes.running.remove(name);
        ended.ok()?.ok()?.map_err(|_| processes.panics.push(name.to_owned())).ok()
    }

    pub fn running(&self) -> Vec<String> {
        lock(&self.processes).running.keys().cloned().collect()
    }

    /// The invocations that panicked.
    pub fn panics(&self) -> Vec<String> {
        lock(&self.processes).panics.clone()
    }

    /// Ends the invocation of this name wherever it is.
    pub fn crash(&self, name: &str) {
        if let Some((task, _)) = lock(&self.processes).running.get(name) {
            task.abort();
        }
    }

    /// Freezes the invocation of this name, unless it is frozen. A request that has not arrived yet
    /// arrives afterwards.
    pub fn stall(&self, name: &str, length: Duration) {
        if let Some((_, stall)) = lock(&self.processes).running.get(name) {
            // A new timer would not know whom to wake.
            let (mut stall, rest) = (lock(stall), sleep(length));
            match stall.as_mut() {
                Some(earlier) if earlier.deadline() >= Instant::now() => {}
                Some(earlier) => earlier.as_mut().reset(rest.deadline()),
                None => *stall = Some(Box::pin(rest)),
            }
        }
    }

    /// Deletes the functions, as follows a Delete or a failed Create.
    pub fn dismantle(&self) {
        let mut processes = lock(&self.processes);
        processes.dismantled = true;
        processes.running.values().for_each(|(task, _)| task.abort());
    }
}
