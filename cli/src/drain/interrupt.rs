//! The signals that end a drain, held back while a write that would need undoing is on its way.

use crate::signals::Signals;
use async_trait::async_trait;
use noderoll_ports::{Fence, LeaseLost, WriteGuard};
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
pub struct Interrupt {
    write_guards: WriteGuard,
    signalled: AtomicBool,
}

impl Interrupt {
    /// Ends after a signal, once it is safe to clean up.
    pub async fn wait(&self, mut signals: Signals) {
        signals.next().await;
        self.signalled.store(true, Ordering::Relaxed);
        while self.write_guards.is_shared() {
            self.write_guards.let_go().await;
        }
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
