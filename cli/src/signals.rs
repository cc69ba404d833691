//! Ctrl-C, SIGTERM and a closed terminal.

use crate::output::Problem;
use std::io;
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};

#[cfg(unix)]
type Streams = (Signal, Signal, Signal);
#[cfg(windows)]
type Streams = (CtrlC, CtrlBreak, CtrlClose);

#[cfg(unix)]
fn streams() -> io::Result<Streams> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let [interrupt, terminate, hangup] = kinds.map(signal);
    Ok((interrupt?, terminate?, hangup?))
}

#[cfg(windows)]
fn streams() -> io::Result<Streams> {
    Ok((ctrl_c()?, ctrl_break()?, ctrl_close()?))
}

pub struct Signals {
    streams: Streams,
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
        let streams = streams()
            .map_err(|error| Problem::Failed(format!("Signals cannot be caught: {error}.")))?;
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
        let (interrupt, terminate, hangup) = &mut self.streams;
        let received = tokio::select! {
            _ = interrupt.recv() => Received::CtrlC,
            _ = terminate.recv() => Received::Other,
            _ = hangup.recv() => Received::Other,
        };
        self.any_received = true;
        received
    }
}
