//! The signals that end a drain, held back while a write that would need undoing is on its way.

use async_trait::async_trait;
use noderoll_engine::drain::Fence;
use noderoll_ports::{LeaseLost, Pinned};
use std::{
    io,
    sync::atomic::{AtomicBool, Ordering},
};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Default)]
pub struct Interrupt {
    pins: Pinned,
    signalled: AtomicBool,
}

impl Interrupt {
    /// The signals are caught from this call on. The future ends once it is safe to clean up.
    pub fn listen(&self) -> io::Result<impl Future<Output = ()>> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        Ok(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
            self.signalled.store(true, Ordering::Relaxed);
            while self.pins.is_shared() {
                self.pins.let_go().await;
            }
        })
    }
}

#[async_trait]
impl Fence for Interrupt {
    /// No write begins after a signal.
    async fn check(&self) -> Result<(), LeaseLost> {
        match self.signalled.load(Ordering::Relaxed) {
            true => std::future::pending().await,
            false => Ok(()),
        }
    }

    async fn pin(&self) -> Result<Pinned, LeaseLost> {
        self.check().await.map(|()| self.pins.clone())
    }
}
