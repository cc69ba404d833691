//! Ctrl-C, SIGTERM and a closed terminal.

use crate::output::Problem;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    streams: [Signal; 3],
    any_received: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Received {
    CtrlC,
    Other,
}

impl Signals {
    /// From this call on, none of them ends the process.
    pub fn listen() -> Result<Self, Problem> {
        let catch = |kind| {
            signal(kind)
                .map_err(|error| Problem::Failed(format!("Signals cannot be caught: {error}.")))
        };
        let streams = [
            catch(SignalKind::interrupt())?,
            catch(SignalKind::terminate())?,
            catch(SignalKind::hangup())?,
        ];
        Ok(Self { streams, any_received: false })
    }

    pub fn any_received(&self) -> bool {
        self.any_received
    }

    /// For work that changes nothing, and so can be dropped.
    pub async fn unless_received<T>(
        &mut self,
        work: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        tokio::select! {
            biased;
            _ = self.next() => Err(Problem::Failed("Interrupted. Nothing was changed.".to_owned())),
            done = work => done,
        }
    }

    pub async fn next(&mut self) -> Received {
        let [interrupt, terminate, hangup] = &mut self.streams;
        let received = tokio::select! {
            _ = interrupt.recv() => Received::CtrlC,
            _ = terminate.recv() => Received::Other,
            _ = hangup.recv() => Received::Other,
        };
        self.any_received = true;
        received
    }
}
