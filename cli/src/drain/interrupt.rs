//! The signals that end a drain, held back while a write that would need undoing is on its way.

use async_trait::async_trait;
use noderoll_ports::{Fence, LeaseLost, WriteGuard};
use std::{
    io,
    sync::atomic::{AtomicBool, Ordering},
};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Default)]
pub struct Interrupt {
    write_guards: WriteGuard,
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
            while self.write_guards.is_shared() {
                self.write_guards.let_go().await;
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

    async fn guard_write(&self) -> Result<WriteGuard, LeaseLost> {
        self.check().await.map(|()| self.write_guards.clone())
    }
}
